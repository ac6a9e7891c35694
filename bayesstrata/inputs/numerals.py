"""Whether text is a number, as programs and people write them: 16,46 and 22 126 and −3."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesstrata.core.arrays import Array, Mask

_SPACES = " '’\u00a0\u2009\u202f"
_MINUS = "[−–‐‑]"
_SIGNS = "^(?:±|[+]/-) ?|^([+-]?)[$€£¥] ?|[ \xa0]?[$€£¥]$"  # of margins and of money
CODE = r"^0[0-9xX]|^[0-9]{17,}$"
"""Text that would lose something as a number: 01, 0x1F, a 20-digit identifier."""
PROBE = 500  # cells to try before a whole column is worked on


def _grammar(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+"
    indian = r"[1-9]\d?(,\d\d)+,\d{3}|" if thousands == "," else ""
    number = rf"[+-]?(({indian}{grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    return number.replace(r"\d", "[0-9]")  # \d would match other scripts' digits too


_WRITTEN = re.compile(
    rf"(?:± ?|[+]/- ?|[+-]|{_MINUS})?(?:[$€£¥] ?{_MINUS}?)?"
    rf"(?:{_grammar('.', ',')}|{_grammar(',', '.')})\s?[$€£¥%]?"
)


def looks_numeric(text: str) -> bool:
    """Whether this is meant as a number, even if its unit is in doubt, as that of 12% is."""
    return _WRITTEN.fullmatch(text) is not None


def mostly_numbers(texts: Collection[str]) -> bool:
    """Whether these distinct values are numbers, perhaps with a stray "n/a", and not levels."""
    return 2 * sum(map(looks_numeric, texts)) > len(texts)


def rounding_error(values: Array) -> Array:
    """Half a unit in the last decimal place that each value shows."""
    errors = np.zeros(values.shape)
    for places in range(8, -1, -1):
        errors[np.isclose(values, values.round(places), 1e-7, 0)] = 0.5 * 10.0**-places
    return errors


def plain_numbers(cells: pa.ChunkedArray) -> NDArray[np.number] | None:
    """The values, if every cell is a finite number as a program would write it."""
    for kind in (pa.int64(), pa.float64()):
        try:
            pc.cast(cells[:PROBE], kind)  # a cast that fails is slow, so fail on a few cells
            cast = pc.cast(cells, kind)
        except pa.ArrowInvalid:
            continue
        if not pc.all(pc.is_finite(cast), min_count=0).as_py():
            return None
        if cast.null_count or cast.num_chunks != 1:
            return np.require(cast, requirements="W")
        # Arrow's own view of its new numbers is read-only, and a copy is slow.
        return np.frombuffer(cast.chunk(0).buffers()[1], kind.to_pandas_dtype(), len(cast))
    return None


@dataclass(frozen=True)
class Spelling:
    """A column's cells, and which of them are numbers under each decimal mark."""

    text: pd.Series
    with_point: Mask
    with_comma: Mask

    @classmethod
    def of(cls, cells: pd.Series) -> "Spelling":
        text = cells.str.replace(_MINUS, "-", regex=True).str.replace(_SIGNS, r"\1", regex=True)
        point, comma = (
            text.str.fullmatch(_grammar(*marks)).to_numpy(bool, na_value=False)
            for marks in (".,", ",.")
        )
        return cls(text, point, comma)

    @property
    def is_number(self) -> Mask:
        return self.with_point | self.with_comma

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell rules in: 16,46 does, and 2,364 does not."""
        only = {".": self.with_point & ~self.with_comma, ",": self.with_comma & ~self.with_point}
        return {mark for mark, cells in only.items() if cells.any()}

    @property
    def either(self) -> pd.Series:
        """The cells whose value depends on the decimal mark, such as 2,364."""
        both = self.text[self.with_point & self.with_comma]
        return both[both.str.contains("[.,]")]

    def values(self, decimal: str) -> Array:
        """The numbers, with NaN for every other cell."""
        valid, thousands = (self.with_point, ",") if decimal == "." else (self.with_comma, ".")
        text = self.text.where(valid).str.replace(f"[{thousands}{_SPACES}]", "", regex=True)
        plain = pa.array(text.str.replace(",", "."), pa.large_string())
        return np.array(pc.cast(plain, pa.float64()))
