"""Which rows of a sheet are the header, the data and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from bayesstrata.inputs.headings import folded, heading
from bayesstrata.inputs.numerals import looks_numeric

type Row = list[str]

DELIMITERS = "\t;|,"
"""In order of preference: a comma is the likeliest to be part of a heading."""

_NOTE = re.compile(
    r"(data )?(sources?|(foot)?notes?|nb|abbreviations?|key|legend|quelle|fuente|fonte|notas?"
    r"|anmerkung(en)?|hinweis)\s*(:|\.\s)|(foot)?notes?$"
    r"|(generated|exported|printed|downloaded|retrieved|extracted|prepared|created|(last )?updated)"
    r"(:| (on|at|by|from|\d))"
    r"|heterogeneity:|test for (overall|subgroup)|```|©|copyright\b|page \d+( of \d+)?$"
    r"|end of (report|table|data|file)|\(?\d+ (rows|records)\b",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(r"([*†‡§#]+|[¹²³]|\(\w\)|\[\w\])(\s+\S|(\S+\s+){3})")
_VERB = re.compile(r"\w (is|are|was|were|has been|have been|may) \w")


def shape(row: Row) -> tuple[bool, ...]:
    """Which cells look like numbers, counting <5, (1.5) and 12*."""
    return tuple(looks_numeric(cell.strip("<>()* ")) for cell in row)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def matches(row: Row, wanted: Sequence[str]) -> int:
    """How many of the wanted column names a row holds."""
    return len({folded(cell) for cell in row if cell} & {heading(name) for name in wanted})


def holds_table(rows: list[Row]) -> bool:
    """Whether several rows have a number beside another cell, as a cover sheet's do not."""
    return sum(_filled(row) > 1 and any(shape(row)) for row in rows) > 1


def is_another_table(above: list[Row], header: Row) -> bool:
    """Whether the rows above a header are a table too, and not titles such as "Year, 2007"."""
    is_headed = any(matches(row, header) >= 2 for row in above)
    return sum(sum(shape(row)) > 1 for row in above) > 1 or (is_headed and holds_table(above))


def _named_row(rows: list[Row], wanted: Sequence[str]) -> int | None:
    """The row with the most wanted names. One is too few: a title could be "Weight"."""
    scores = [matches(row, wanted) for row in rows] if wanted else [0]
    return scores.index(max(scores)) if max(scores) >= 2 else None


def _first_typical(rows: list[Row]) -> int | None:
    """The first row with its numbers where most rows have theirs, if there are any numbers."""
    shapes = list(map(shape, rows))
    votes: Counter[tuple[bool, ...]] = Counter()
    for row, numbers in compress(zip(rows, shapes, strict=True), map(any, shapes)):
        votes[numbers] += _filled(row) ** 2
    return shapes.index(votes.most_common(1)[0][0]) if votes else None


def header_line(lines: list[str], wanted: Sequence[str]) -> int:
    """The position of the line of text that looks like the header, whatever separates its cells.

    Titles are split by marks of their own here, so it takes the nearest line, not the widest.
    """
    rows = [[cell.strip(' "\n') for cell in re.split(f"[{DELIMITERS}]", line)] for line in lines]
    position = _named_row(rows, wanted)
    if position is None:
        first = _first_typical(rows)
        above = [i for i in range(len(rows) if first is None else first) if _filled(rows[i]) > 1]
        position = max(above, key=lambda i: (not any(shape(rows[i])), i), default=first or 0)
    return position


def find_header(rows: list[Row], wanted: Sequence[str]) -> int:
    """The position of the row with the wanted names, or else of the headings over the data."""
    if (named := _named_row(rows, wanted)) is not None:
        return named
    if (first := _first_typical(rows)) is None:
        return max(range(len(rows)), key=lambda i: _filled(rows[i]))
    width = _filled(rows[first])

    def likeness(i: int) -> tuple[bool, int, bool]:
        return not any(shape(rows[i])), min(_filled(rows[i]), width), any(rows[i + 1])

    # R leaves the first heading empty, above its row names.
    wide = [i for i in range(first) if _filled(rows[i]) >= min(2, width) or any(rows[i][1:])]
    return max(wide, key=likeness, default=first)


def count_notes(rows: list[Row]) -> int:
    """How many of the last rows are notes.

    A row with only a label may be a stratum whose values are missing, so it takes positive signs
    to call it a note. In doubt it stays, and is refused later by its row number.
    """
    full = max(map(_filled, rows), default=0)
    start = len(rows)
    while start and _may_be_note(rows[start - 1], full):
        start -= 1
    if not start:
        return 0
    longest = max(len(cell) for row in rows[:start] for cell in row)
    inside = [i for i in range(start) if any(rows[i])]
    has_gaps = bool(inside) and inside[-1] - inside[0] >= len(inside)
    for i in range(start, len(rows)):
        text = " ".join(filter(None, rows[i]))
        words = len(text.split())
        set_apart = not any(rows[i - 1]) and not has_gaps
        is_prose = words >= 3 or ": " in text
        is_sentence = words >= 4 and text.endswith(".") and not text.endswith(" al.")
        is_long = (words >= 7 or is_sentence) and len(text) > 2 * longest
        is_marked = any((_NOTE.match(text), _FOOTNOTE.match(text), _VERB.search(text)))
        if is_marked or (set_apart and is_prose) or is_long:
            return len(rows) - i
    return 0


def _may_be_note(row: Row, full: int) -> bool:
    text = next(filter(None, row), "")
    numbers = list(compress(row, shape(row)))
    if _NOTE.match(text):  # an unquoted comma can split a year off: "Source: AHCA, 2007"
        return all(re.fullmatch(r"(19|20)\d\d\.?", cell) for cell in numbers)
    return not numbers and (_filled(row) < full or not text)
