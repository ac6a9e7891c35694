"""A table found in a file, and its way to a frame of labels and numbers."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.errors import DataError, listed, unknown
from bayesstrata.files import layout
from bayesstrata.files.names import find_column, folded, option
from bayesstrata.files.values import Reader, tidy

_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_LABEL_NAMES = {"label", "stratum", "study"}  # text even when they hold 1.1 and 1.10
_END_ROWS = 2_000


@dataclass(frozen=True)
class Table:
    """Named columns, indexed by the file's row numbers. Text, unless the format has types."""

    names: list[str]
    columns: list[pd.Series]
    path: Path | None
    notes: list[str]
    stored: list[pd.Series] = field(default_factory=list)  # a workbook's numeric cells
    delimiter: str = ""
    typed: bool = False

    @property
    def row_names(self) -> str | None:
        """A first column with no heading, as R and pandas write, unless it holds row numbers."""
        if not re.fullmatch("index" if self.typed else r"column \d+", self.names[0]):
            return None
        names = _as_text(self.columns[0])
        are_names = names.is_unique and not names.hasnans and not names.str.isdigit().all()
        return self.names[0] if are_names else None

    def to_frame(
        self,
        labels: Sequence[str],
        numbers: Sequence[str],
        *,
        decimal: str | None = None,
        missing: Sequence[str] = (),
        total: str | None = None,
    ) -> pd.DataFrame:
        """The named columns, or all of them if no numbers are named. See `read_table`."""
        if decimal not in _MARKS:
            raise unknown("decimal mark", decimal, ["point", "comma"])
        if total not in (None, "drop", "keep"):
            raise unknown("way to treat a total", total, ["drop", "keep"])
        if not self.columns or self.columns[0].empty:
            raise DataError("The file has no rows of data.")
        headers = {name: find_column(name, self.names) for name in [*labels, *numbers]}
        numeric = {headers[name] for name in numbers}
        text = {headers[name] for name in labels} - numeric
        columns = dict(zip(_distinct(self.names), self.columns, strict=True))
        if not numbers:
            renamed = {header: name for name, header in headers.items()}
            headers = {renamed.get(header, header): header for header in columns}
            text |= {n for n in columns if folded(n) in _LABEL_NAMES and not self.typed}
        chosen, notes = set(headers.values()), list(self.notes)

        # Further right, "All" or "Combined" is more likely a category than a total.
        on_left = [c for j, (name, c) in enumerate(columns.items()) if j < 2 or name in text]
        if total != "keep" and (label := _column_with_totals(on_left)) is not None:
            named = layout.named_totals(label)
            _settle_totals(label, named, total, "", notes)
            columns = {name: column[~named] for name, column in columns.items()}
            total = "keep"
        label = columns[next((name for name in columns if name in text), next(iter(columns)))]

        missing = [mark.strip() for mark in missing]
        to_read = {
            name: column.astype("str")
            for name, column in columns.items()
            # A format with types has already said which columns are text.
            if name not in text
            and (not self.typed or (name in numeric and column.dtype.kind == "O"))
        }
        stored = {n: s.loc[label.index] for n, s in zip(columns, self.stored, strict=False)}
        reader = Reader(to_read, stored, numeric, missing, _MARKS[decimal], self.delimiter)
        with ThreadPoolExecutor() as threads:  # Arrow's work releases the GIL
            tidied = {name: threads.submit(_as_text, columns[name]) for name in chosen & text}
            values = reader.read([name for name in to_read if name in chosen], notes, threads)
        values |= {name: job.result() for name, job in tidied.items()}
        values |= {name: _as_typed(columns[name], missing) for name in chosen - set(values)}
        frame = pd.DataFrame({name: values[header] for name, header in headers.items()}, copy=False)

        if total != "keep":
            frame = _without_summed_total(frame, label, total, notes)
        frame.attrs = {"source": self.path and str(self.path), "notes": notes}
        return frame


def _distinct(names: list[str]) -> list[str]:
    """Repeated names get their position, so that none of them is taken for the only one."""
    repeated = pd.Index(names).duplicated(keep=False)
    return [f"{name} (column {j + 1})" if repeated[j] else name for j, name in enumerate(names)]


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f":  # Stata keeps codes as floats
        return column.astype("str").str.removesuffix(".0")
    return tidy(column.astype("str"), ())


def _as_typed(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """A column of a Parquet or Stata file, where a code such as -99 may mean no value."""
    if column.dtype == "str":
        return tidy(column, missing)
    return column.mask(_as_text(column).isin(missing)) if missing else column


def _column_with_totals(columns: list[pd.Series]) -> pd.Series | None:
    """The first column that names a total. Any table with subtotals has one near an end."""
    for column in columns:
        if column.dtype.kind == "O":
            ends = [column.iloc[:_END_ROWS], column.iloc[_END_ROWS:].iloc[-_END_ROWS:]]
            if layout.named_totals(pd.concat(ends).astype("str")).any():
                return _as_text(column)
    return None


def _settle_totals(
    label: pd.Series, found: NDArray[np.bool_], total: str | None, why: str, notes: list[str]
) -> None:
    rows = _as_text(label[found])
    places = ", ".join(map(str, rows.index[:8])) + (", ..." if len(rows) > 8 else "")
    which = f"{'rows' if len(rows) > 1 else 'row'} {places} ({listed(rows.fillna('').unique())})"
    if total is None:
        raise DataError(
            f"The table seems to have a total in {which}{why}, which would be counted as data. "
            f"Leave it out with {option('total', 'drop')}, or count it with --total keep."
        )
    notes.append(f"Left out the total in {which}.")


def _without_summed_total(
    frame: pd.DataFrame, label: pd.Series, total: str | None, notes: list[str]
) -> pd.DataFrame:
    unlabelled_end = bool(_as_text(label.iloc[-1:]).hasnans)
    for name in frame:
        position = layout.summed_total(frame, name, unlabelled_end)
        if position is not None:
            found = np.arange(len(frame)) == position
            _settle_totals(label, found, total, f", whose {name!r} is the sum of the rest", notes)
            return frame[~found]
    return frame
