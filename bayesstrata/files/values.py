"""From columns of text to labels and numbers, settling the decimal mark on the way."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesstrata.core.errors import DataError, option
from bayesstrata.inputs.columns import cells_of, label_text, refuse
from bayesstrata.inputs.numerals import (
    CODE,
    PROBE,
    Spelling,
    looks_numeric,
    mostly_numbers,
    plain_numbers,
)

_SAMPLE = 20 * PROBE  # rows enough to show what a column holds
_MOST_SPELLINGS = 20_000  # rows searched for one number that is written in two ways
_EXACT_INTEGERS = 2**53  # beyond this, a float cannot hold every whole number


@dataclass(frozen=True)
class Reader:
    """Reads one table's columns, which are evidence for each other's decimal mark."""

    cells: dict[str, pd.Series]  # text, other than labels
    stored: dict[str, pd.Series]  # the cells that a workbook holds as numbers
    numbers: Collection[str]  # columns that must be numbers; others may turn out to be
    either: Collection[str]  # predictors, which the user could declare to be factors
    missing: Collection[str]
    decimal: str | None
    delimiter: str

    def read(self, names: Collection[str], notes: list[str]) -> dict[str, pd.Series]:
        """These columns as numbers or as text. What a user should know is added to `notes`."""
        with ThreadPoolExecutor() as threads:  # Arrow's work releases the GIL
            plain = dict(zip(names, threads.map(self._plain, names), strict=True))
        spellings = {name: self._spelling(name) for name in names if plain[name] is None}
        # A column that looks plain may still hold thousands: 2.364.
        if self._doubts_points or any(s and "," in s.marks for s in spellings.values()):
            spellings |= {n: self._spelling(n) for n in names if self._may_be_grouped(n, plain[n])}
        plain |= {name: self._spelt(name, s, notes) for name, s in spellings.items() if s}
        return {name: as_labels(self.cells[name]) if v is None else v for name, v in plain.items()}

    @property
    def _doubts_points(self) -> bool:
        """Between semicolons, or as text in a format that has numbers, 2.364 may be 2364."""
        return self.delimiter in (";", "")

    def _plain(self, name: str) -> pd.Series | None:
        """The quick way, for numbers or truth values as a program writes them."""
        cells = self.cells[name]
        start = tidy(cells.iloc[:PROBE], self.missing)
        if start.str.lower().isin(["true", "false"]).any():
            truth = tidy(cells, self.missing).str.lower().dropna()
            if truth.isin(["true", "false"]).all():
                return (truth == "true").reindex(cells.index)
        if self.decimal == "," or plain_numbers(_arrow(start)) is None:
            return None
        values = plain_numbers(_arrow(cells))
        if values is None:
            values = plain_numbers(_arrow(cells := tidy(cells, self.missing)))
        if values is None:
            return None
        # Only whole or huge numbers can be codes, and few of those are worth a regular expression.
        if values.dtype.kind == "i":
            start = cells[cells.str.startswith("0")]
        elif np.fmax.reduce(values) > _EXACT_INTEGERS:
            start = cells
        # In a column of numbers 01 is 1, but Arrow would also take 0x1F for 31.
        if start.str.contains("[xX]" if name in self.numbers else CODE).any():
            return None
        return pd.Series(values, cells.index, copy=False)

    def _may_be_grouped(self, name: str, values: pd.Series | None) -> bool:
        if values is None or values.dtype.kind != "f" or self.decimal:
            return False
        return "." not in Spelling.of(self._typed(name, PROBE)).marks

    def _typed(self, name: str, most: int | None = None) -> pd.Series:
        """The cells that were typed as text."""
        text = tidy(self.cells[name].iloc[:most], self.missing)
        return text.where(self.stored[name].iloc[:most].isna()) if self.stored else text

    def _spelling(self, name: str) -> Spelling | None:
        """How the column spells its numbers, or None if it is text."""
        if name not in self.numbers and not holds_numbers(self.cells[name], self.missing):
            return None
        spelling = Spelling.of(self._typed(name))
        has_codes = name not in self.numbers and spelling.text.str.contains(CODE).any()
        return None if has_codes else spelling

    def _spelt(self, name: str, spelling: Spelling, notes: list[str]) -> pd.Series | None:
        text = self._typed(name)
        mark = self._mark(name, spelling, notes)
        values = pd.Series(spelling.values(mark), text.index)
        odd = (text.notna() & values.isna()).to_numpy()
        if self.stored:
            values = values.fillna(self.stored[name])
        if not odd.any():
            whole = ((values % 1 == 0) & (values.abs() < _EXACT_INTEGERS)).all()
            return values.astype(int) if whole else values
        for row in text.index[text == name]:
            raise DataError(
                f"Row {row} repeats the heading {name!r}, as if there were several tables. Delete "
                f"it, or choose one with --last-row {row - 1} or {option('header_row', int(row))}."
            )
        remedy = f"The decimal mark here is {mark!r}: write every number with it."
        remedy = remedy if spelling.is_number[odd][0] else self._remedy(name, text[odd])
        if name in self.either:
            remedy += " If it holds categories, name it in --factors."
        if name in self.numbers or spelling.is_number[odd].any():
            refuse(odd, cells_of(text), f"Column {name!r} is not a number", remedy)
        # Labels, or numbers with a suppressed cell. Whoever uses it as numbers is told which cell.
        notes.append(f"Column {name!r} holds text in {cells_of(text[odd])(0)}. {remedy}")
        is_as_written = (pd.to_numeric(text, errors="coerce") == values)[values.notna()].all()
        return None if is_as_written else values.astype(object).where(~odd, text)

    def _mark(self, name: str, spelling: Spelling, notes: list[str]) -> str:
        """The decimal mark: as given, as the column shows it, or as the other columns do."""
        if self.decimal or spelling.marks:
            is_point = spelling.with_point.sum() >= spelling.with_comma.sum()
            return self.decimal or ("." if is_point else ",")
        if (either := spelling.either).empty:
            return "."
        (row, cell), marks = next(either.items()), self._marks_elsewhere
        if not marks and not self._doubts_points and not either.str.contains(",").any():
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
        starts = [Spelling.of(self._typed(name, _SAMPLE).dropna()) for name in self.cells]
        return set().union(*(s.marks for s in starts if 2 * s.is_number.sum() > len(s.text)))

    def _remedy(self, name: str, odd: pd.Series) -> str:
        """What to do about the cells that are no numbers."""
        row, cell = next(odd.items())
        if cell.endswith("%") and looks_numeric(cell):
            return "Remove the % signs, and keep estimates and standard errors in one unit."
        if flagged := re.fullmatch(r"(-?[\d.,]*\d) ([a-z]{1,3})", cell):
            return (
                f"Delete flags and units, so that {cell!r} becomes {flagged[1]}, and name any mark "
                f"that means no value, as in {option('missing', ':')}."
            )
        if not mostly_numbers(set(tidy(self.cells[name].iloc[:PROBE]).dropna()) - {cell}):
            return "It holds text. Choose a column of numbers, or leave only numbers in it."
        # Descriptions differ from one column to the next, as marks such as n/a do not.
        first = [str(c.iloc[0]) for c in self.cells.values() if holds_numbers(c.iloc[1:], ())]
        is_worded = len(set(first)) > 1 and not any(looks_numeric(each.strip()) for each in first)
        if is_worded and list(odd.index) == [self.cells[name].index[0]]:
            return (
                f"If row {row} describes the columns, skip it with {option('first_row', row + 1)}, "
                f"or take its names with --header-row {row}."
            )
        if any(map(str.isdigit, cell)) and not cell.startswith(("<", ">", "≤", "≥", "#")):
            return "Write it as a plain number, with a minus sign in front if it is negative."
        return f"Correct it, or if it means no value, say so with {option('missing', cell)}."


def _arrow(cells: pd.Series) -> pa.ChunkedArray:
    return pa.chunked_array(pa.array(cells))


def tidy(cells: pd.Series, missing: Collection[str] = ()) -> pd.Series:
    """Text without stray spaces, and missing where empty."""
    if pc.all(pc.string_is_ascii(_arrow(cells))).as_py():
        trimmed = pd.array(pc.ascii_trim_whitespace(_arrow(cells)), "str")
        text = pd.Series(trimmed, cells.index, copy=False)
    else:  # macOS writes an accent as a character of its own
        text = cells.str.strip().str.normalize("NFC")
    empty = text.isin(["", *missing]) if missing else text == ""
    return text.mask(empty) if empty.any() else text


def holds_numbers(column: pd.Series, missing: Collection[str]) -> bool:
    """Whether a column is one of numbers or truth values, going by its type or its first cells."""
    if column.dtype.kind != "O" or column.dtype == "category":
        return column.dtype.kind != "O"
    start = tidy(column.iloc[:_SAMPLE].astype("str"), missing).dropna().unique()[:PROBE]
    return set(label_text(start)) <= {"True", "False"} or mostly_numbers(start.tolist())


def as_labels(column: pd.Series, typed: bool = False) -> pd.Series:
    """A column as text, or as a factor if it is one."""
    if column.dtype == "category":
        return column
    if column.dtype != "str":
        codes, distinct = column.factorize()
        return pd.Series(label_text(distinct).array.take(codes, allow_fill=True), column.index)
    text = tidy(column)
    # pandas writes the codes 1 and 2 as 1.0 and 2.0 if it holds them as floats.
    floats = (part.dropna().str.fullmatch(r"-?\d+[.,](0|\d*[1-9])") for part in (text.head(), text))
    return text if typed or not all(map(np.all, floats)) else text.replace("[.,]0$", "", regex=True)


def without(column: pd.Series, missing: Collection[str]) -> pd.Series:
    """A column with its missing codes emptied. As a number, -99 is also -99.0."""
    codes = [pd.to_numeric(mark.replace(",", "."), errors="coerce") for mark in missing]
    if column.dtype.kind in "fiu":
        return column.mask(column.isin(codes))
    marked = label_text(distinct := column.dropna().unique()).isin(label_text(missing))
    return column.mask(column.isin(distinct[marked]))


def doubt(
    name: str, cells: pd.Series, values: pd.Series, missing: Collection[str]
) -> tuple[str, str] | None:
    """A label that would be wrong if this column were to group the rows, and the reason.

    Once the marks of `missing` values are declared, any other text is a label.
    """
    # Measurements, which do not repeat, are spared the search.
    if values.dtype.kind == "f" and (len(values) <= PROBE or not values.iloc[:PROBE].is_unique):
        step = len(cells) // _MOST_SPELLINGS + 1
        spellings = cells.iloc[::step].drop_duplicates()
        if len(spellings) == values.iloc[::step].nunique(dropna=False):
            return None
        spellings = tidy(spellings).drop_duplicates().dropna()
        numbers = pd.to_numeric(spellings.str.replace(",", "."), errors="coerce").dropna()
        for number in numbers[numbers.duplicated() & (numbers % 1 != 0)]:
            first, second = spellings[numbers.index[numbers == number][:2]]
            return label_text([number])[0], (
                f"Column {name!r} holds {first!r} and {second!r}, which were read as one number. "
                f"Keep them apart with read_table(..., labels={name!r}), or spell them alike."
            )
    for mark in ("NA", ".") if values.dtype == "str" and not missing else ():
        found = values.index[values == mark]
        # Among codes such as EU or 01, NA is one more. Elsewhere it is what R writes for no value.
        if found.size and not values[values != mark].str.fullmatch(r"[A-Z]{2,}|0\d+").any():
            return mark, (
                f"Column {name!r} has {mark!r} in row {found[0]}, which may mean no value. If so, "
                f"remove those rows. If it is a label, say so with {option('missing', '')}."
            )
    return None
