"""Matching column names, and naming options in messages."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from bayesstrata.core.errors import DataError, listed, unknown


def folded(name: str) -> str:
    """A name without its letter case, spaces and joining marks: "Std. Error" is "stderror"."""
    return re.sub(r"[\s\"_.\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def distinct(names: Sequence[str]) -> list[str]:
    """Repeated names get their position, so that each can be asked for: "Events (column 4)"."""
    counts = Counter(names)
    return [f"{n} (column {j + 1})" if counts[n] > 1 else n for j, n in enumerate(names)]


def heading(header: str) -> str:
    """A column's name as the file has it, folded."""
    return folded(re.sub(r" \(column \d+\)$", "", header))


def find_column(name: str, headers: Sequence[str]) -> str:
    """The one header that a name means. An exact match comes before a loose one."""
    found = [header for header in headers if header == name]
    found = found or [h for h in headers if folded(name) in (folded(h), heading(h))]
    if not found:
        raise unknown("column", name, headers)
    if len(found) > 1:
        raise DataError(f"Several columns match {name!r}: {listed(found)}. Name one of them so.")
    return found[0]


def option(name: str, value: str | int) -> str:
    """One option as the command line and as `read_table` spell it."""
    typed = value if re.fullmatch(r"\w+", str(value)) else repr(value)
    return f"--{name.replace('_', '-')} {typed} (in Python, {name}={value!r})"
