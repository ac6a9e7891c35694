"""From columns of text to labels and numbers, settling the decimal mark on the way."""

from collections.abc import Collection
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesstrata.columns import refuse
from bayesstrata.errors import DataError
from bayesstrata.files.names import option
from bayesstrata.files.numerals import PROBE, Spelling, has_codes, plain_numbers
from bayesstrata.files.screening import is_tidy


@dataclass(frozen=True)
class Reader:
    """Reads one table's columns, which are evidence for each other's decimal mark."""

    cells: dict[str, pd.Series]  # text, other than labels
    stored: dict[str, pd.Series]  # the cells that a workbook holds as numbers
    numbers: Collection[str]  # columns that must be numbers; others may turn out to be
    missing: Collection[str]
    decimal: str | None
    delimiter: str

    def read(
        self, names: Collection[str], notes: list[str], threads: Executor
    ) -> dict[str, pd.Series]:
        """These columns as numbers or as text. What a user should know is added to `notes`."""
        plain = dict(zip(names, threads.map(self._plain, names), strict=True))
        unsettled = [name for name, values in plain.items() if values is None]
        spellings = {name: self._spelling(name) for name in unsettled}
        # A column that looks plain may still hold thousands, beside others with decimal commas.
        if self.delimiter == ";" or any(s and "," in s.marks for s in spellings.values()):
            spellings |= {
                n: self._spelling(n) for n in names if self._may_be_thousands(n, plain[n])
            }
        columns = {}
        for name in names:
            values, spelling = plain[name], spellings.get(name)
            if spelling is not None:
                values = self._spelt(name, spelling, notes)
            columns[name] = tidy(self.cells[name], self.missing) if values is None else values
        return columns

    def _plain(self, name: str) -> pd.Series | None:
        """The quick way, for a column as a program writes it."""
        column = self.cells[name]
        if self.missing or self.decimal == ",":
            return None
        cells = _arrow(column)
        values = plain_numbers(cells)
        if values is None and plain_numbers(_arrow(tidy(column.iloc[:PROBE], ()))) is not None:
            cells = _arrow(tidy(column, ()))
            values = plain_numbers(cells)
        if values is None:
            return None
        # In a column of numbers 01 is 1, but Arrow would also take 0x1F for 31.
        if has_codes(cells, values) and (
            name not in self.numbers or self.cells[name].str.contains("[xX]").any()
        ):
            return None
        return pd.Series(values, column.index, copy=False)

    def _may_be_thousands(self, name: str, values: pd.Series | None) -> bool:
        if values is None or values.dtype.kind != "f" or self.decimal:
            return False
        return "." not in Spelling.of(self._typed(name, PROBE)).marks

    def _typed(self, name: str, most: int | None = None) -> pd.Series:
        """The cells that were typed as text."""
        text = tidy(self.cells[name].iloc[:most], self.missing)
        return text.where(self.stored[name].iloc[:most].isna()) if self.stored else text

    def _spelling(self, name: str) -> Spelling | None:
        """How the column spells its numbers, or None if it is text."""
        if name in self.numbers:
            return Spelling.of(self._typed(name))
        start = tidy(self.cells[name].iloc[:PROBE], self.missing).dropna()
        if 2 * Spelling.of(start).is_number.sum() < len(start):
            return None
        spelling = Spelling.of(self._typed(name))
        return None if spelling.text.str.fullmatch(r"0\d+(\.\d+)?|\d{17,}").any() else spelling

    def _spelt(self, name: str, spelling: Spelling, notes: list[str]) -> pd.Series | None:
        text = self._typed(name)
        mark = self._mark(name, spelling, notes)
        values = pd.Series(spelling.values(mark), text.index)
        odd = (text.notna() & values.isna()).to_numpy()
        if self.stored:
            values = values.fillna(
                self.stored[name].where(tidy(self.cells[name], self.missing).notna())
            )
        if not odd.any():
            whole = ((values % 1 == 0) & (values.abs() < 2**53)).all()
            return values.astype(int) if whole else values
        if (repeats := text.index[text == name]).size:
            raise DataError(
                f"Row {repeats[0]} repeats the heading {name!r}, so the file seems to hold several "
                f"tables. Delete that row, or choose one table with --last-row or "
                f"{option('header_row', int(repeats[0]))}."
            )
        if name in self.numbers or spelling.is_number[odd].any():
            _refuse_text(name, text, odd, spelling, mark)
        # Labels, or numbers with a suppressed cell. Whoever uses it as numbers is told which cell.
        first = odd.argmax()
        notes.append(
            f"Column {name!r} holds text in row {text.index[first]} ({text.iloc[first]!r}). If "
            f"that means no value, use {option('missing', text.iloc[first])}."
        )
        as_written = pd.to_numeric(text, errors="coerce")
        if (as_written == values)[values.notna()].all():
            return None
        return values.astype(object).where(~odd, text)

    def _mark(self, name: str, spelling: Spelling, notes: list[str]) -> str:
        """The decimal mark: as given, as the column shows it, or as the other columns do."""
        if self.decimal:
            return self.decimal
        if spelling.marks:
            return "." if spelling.with_point.sum() >= spelling.with_comma.sum() else ","
        either = spelling.either
        if either.empty:
            return "."
        row, cell = either.index[0], either.iloc[0]
        marks = self._marks_elsewhere
        if not marks and self.delimiter != ";" and not either.str.contains(",").any():
            return "."
        if len(marks) != 1:
            raise DataError(
                f"Column {name!r} has {cell!r} in row {row}, which could be "
                f"{cell.replace(',', '.')} or {cell.replace(',', '').replace('.', '')}. Say which "
                f"is the decimal mark: {option('decimal', 'point')} or --decimal comma."
            )
        (mark,) = marks
        if mark not in cell:
            notes.append(
                f"In column {name!r}, {cell!r} is read as {cell.replace(cell[-4], '')}, since "
                f"other columns have {mark!r} as the decimal mark."
            )
        return mark

    @cached_property
    def _marks_elsewhere(self) -> set[str]:
        starts = [Spelling.of(self._typed(name, 20 * PROBE).dropna()) for name in self.cells]
        return {
            mark
            for start in starts
            if 2 * start.is_number.sum() > len(start.text)
            for mark in start.marks
        }


def _arrow(cells: pd.Series) -> pa.ChunkedArray:
    return pa.chunked_array(pa.array(cells))


def tidy(cells: pd.Series, missing: Collection[str]) -> pd.Series:
    """Text without stray spaces, and missing where empty."""
    if not missing and is_tidy(_arrow(cells)):
        return cells
    if pc.all(pc.string_is_ascii(_arrow(cells))).as_py():
        trimmed = pd.array(pc.ascii_trim_whitespace(_arrow(cells)), "str")
        text = pd.Series(trimmed, cells.index, copy=False)
    else:  # macOS writes an accent as a character of its own
        text = cells.str.strip().str.normalize("NFC")
    empty = text.isin(["", *missing]) if missing else text == ""
    return text.mask(empty) if empty.any() else text


def _refuse_text(
    name: str, text: pd.Series, odd: np.ndarray, spelling: Spelling, mark: str
) -> None:
    cell = text.iloc[odd.argmax()]
    if spelling.is_number[odd.argmax()]:
        remedy = f"The decimal mark here is {mark!r}: write every number with it."
    elif cell.endswith("%"):
        remedy = "Remove the % signs, and keep estimates and standard errors in one unit."
    else:
        remedy = (
            f"Replace the text with a number, or read it as empty by {option('missing', cell)}."
        )
    refuse(
        odd,
        lambda position: f"row {text.index[position]} ({text.iloc[position][:60]!r})",
        f"Column {name!r} is not a number",
        remedy,
    )
