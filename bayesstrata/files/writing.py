"""Tables to CSV and Excel. Text stays text: a spreadsheet never sees it as a formula."""

import io
import math
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from bayesstrata.core import limits
from bayesstrata.core.errors import DataError, as_path
from bayesstrata.files.atomic import PathLike, atomic_write
from bayesstrata.inputs.columns import as_frame, is_frame

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
_FORMULA = re.compile(r"(?![+-][\d.]+$)(\s*[=+\-@＝＋－＠]|[\t\r])")


def write_tables(tables: Any, path: PathLike) -> list[Path]:
    """Write tables to `.xlsx` or `.csv`, and return the paths written.

    `tables` is a result such as a fit, a dict of frames by name, or one frame. A workbook gets a
    sheet for each. With `out.csv` the first goes there and each other to `out.<name>.csv`.

    >>> import tempfile
    >>> import bayesstrata as bs
    >>> tables = {"plans": bs.datasets.medicaid(), "schools": bs.datasets.eight_schools()}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in bs.write_tables(tables, f"{folder}/out.csv")]
    ['out.csv', 'out.schools.csv']
    """
    path, named = as_path(path), _named(tables)
    inputs = [table.attrs["source"] for table in named.values() if table.attrs.get("source")]
    if path.suffix.lower() == ".xlsx":
        contents = {path: _workbook(named)}
    elif path.suffix.lower() == ".csv":
        further = [path.with_stem(f"{path.stem}.{name}") for name in _safe_names(named)[1:]]
        contents = dict(zip([path, *further], map(_csv, named.values()), strict=True))
    else:
        raise DataError(f"Cannot write tables to {path}: the name must end in .csv or .xlsx.")
    with ExitStack() as drafts:  # no file is replaced until every one is written
        for target, content in contents.items():
            drafts.enter_context(atomic_write(target, inputs=inputs)).write_bytes(content)
    return list(contents)


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with one row of headings, and its row labels, if it has any, as columns."""
    if isinstance(table.columns, pd.MultiIndex):
        table = table.set_axis([" ".join(map(str, c)).strip() for c in table.columns], axis=1)
    unlabelled = table.index.names == [None] and table.index.dtype.kind == "i"
    names = ["name" if name is None else name for name in table.index.names]
    return table.reset_index(drop=unlabelled, names=names, allow_duplicates=True)


def _named(tables: Any) -> Mapping[str, pd.DataFrame]:
    named = {"table": tables} if is_frame(tables) else getattr(tables, "tables", lambda: tables)()
    if not isinstance(named, Mapping) or not named or not all(map(is_frame, named.values())):
        raise DataError("Give a result, a DataFrame, or a dict of DataFrames by name.")
    return {name: as_frame(frame) for name, frame in named.items()}


def _safe_names(named: Mapping[str, pd.DataFrame]) -> list[str]:
    """Distinct names that both file systems and Excel's sheet tabs accept."""
    names: dict[str, str] = {}
    for name in named:
        safe = re.sub(r"\W+", "_", str(name))[:31] or "table"
        while safe.lower() in names:
            safe = f"{safe[:20]}_{len(names) + len(safe)}"
        names[safe.lower()] = safe
    return list(names.values())


def _as_text(value: Any) -> Any:
    """A leading apostrophe is the only way that CSV has to say "not a formula"."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _csv(table: pd.DataFrame) -> bytes:
    table = flat(table).rename(columns=_as_text)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, table.iloc[:, position].map(_as_text))
    text = table.to_csv(index=False, lineterminator="\r\n")
    # Without a byte-order mark Excel takes UTF-8 for a local encoding.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _workbook(named: Mapping[str, pd.DataFrame]) -> bytes:
    import xlsxwriter

    tables = [flat(table) for table in named.values()]
    for table in tables:
        limits.check(len(table) + 1, _EXCEL_ROWS, "rows in a sheet", "Write a .csv file.")
        limits.check(table.shape[1], _EXCEL_COLUMNS, "columns in a sheet", "Write a .csv file.")
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for name, table in zip(_safe_names(named), tables, strict=True):
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            sheet.set_row(0, None, bold)
            for column, (heading, values) in enumerate(table.items()):
                cells = [str(heading), *values.tolist()]
                longest = max(len(cell) for cell in cells if isinstance(cell, str))
                limits.check(longest, _EXCEL_CHARACTERS, "characters in a cell", "Write a .csv.")
                sheet.set_column(column, column, min(max(longest + 2, 12), 60))
                for row, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell)
    return content.getvalue()


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    if pd.api.types.is_bool(cell):
        sheet.write_boolean(row, column, bool(cell))
    elif pd.api.types.is_number(cell) and math.isfinite(cell):
        sheet.write_number(row, column, cell)
    elif pd.isna(cell) is not True:
        sheet.write_string(row, column, str(cell))
