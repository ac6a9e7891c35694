"""Rows that sum other rows, and would count them twice."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.arrays import Array
from bayesstrata.numerals import PROBE

_TOTAL = (
    r"(?i)\s*(grand |sub[- ]?|overall )?(totals?|totale|totaal|totalt|(ins)?gesamt|summe|sum"
    r"|overall|all|pooled|combined|total events)(:| ?\(.*\))?\s*"
)
_LIKE_TOTAL = (
    r"(?i:(grand |sub[- ]?)?total\b.*|.*\b(sub)?total:?|(weighted )?(mean|average)|statewide"
    r"|(overall|pooled) (effect|estimate|mean).*|(re|fe|random.effects?|fixed.effects?) model.*)"
    r"|(?i:all) [a-z]+"
)
_COINCIDENCE = 0.002  # sums that are likelier than this to be an accident are taken for one
_MOST_BLOCKS = 500


def named_totals(labels: pd.Series) -> NDArray[np.bool_]:
    """Rows labelled as totals. "Total Health Care" or "All plans" counts only at either end."""
    found = labels.str.fullmatch(_TOTAL).to_numpy(bool, copy=True)
    if found.all():  # a column such as sex, which is "All" throughout
        return ~found
    if found.any():
        found |= labels.str.contains(r"(?i)\s(?:sub)?total:?\s*$").to_numpy(bool)
    elif len(labels) > 2:
        ends = [
            bool(re.fullmatch(_LIKE_TOTAL, str(labels.iloc[i]).strip())) for i in (0, 1, -2, -1)
        ]
        found[0], found[-1] = ends[0] and not ends[1], ends[3] and not ends[2]
    return found


class _Block(NamedTuple):
    """A row and the rows that it may sum, among which those `depth` levels down are data."""

    head: int
    parts: slice
    depth: int


def summed_totals(frame: pd.DataFrame, unlabelled_end: bool) -> tuple[str, list[int]] | None:
    """A column in which some rows sum all the others, to within rounding, and their positions."""
    columns = {str(name): c.to_numpy() for name, c in frame.items() if c.dtype in (float, int)}
    for step in (-1, 1):  # totals below their parts, and above
        ordered = {name: values[::step] for name, values in columns.items()}
        for name, values in ordered.items():
            if len(values) < 3 or not values[0] >= values[1:4].max() or not values.min() > 0:
                continue
            sums, unit = np.cumulative_sum(values, include_initial=True), _unit(values)
            for depth in (3, 2, 1):
                blocks = _blocks(sums, 0, len(values), depth, unit)
                is_bare = len(blocks) == 1 and unlabelled_end and step < 0
                if is_bare or (blocks and _chance(ordered, name, blocks) < _COINCIDENCE):
                    return name, sorted(range(len(values))[::step][b.head] for b in blocks)
    return None


def _unit(values: Array) -> float:
    """What the numbers were rounded to."""
    some = np.nan_to_num(values[:PROBE])
    units = (unit for unit in 10.0 ** np.arange(6, -7, -1) if unit <= np.abs(some).max())
    fitting = (u for u in units if np.allclose(some / u, np.round(some / u), 0, 1e-6))
    return next(fitting, 1e-9 * np.abs(some).max())


def _blocks(sums: Array, head: int, stop: int, depth: int, unit: float) -> list[_Block]:
    """Cut the rows from `head` to `stop` into sums and their parts. Empty if any is left over."""
    blocks: list[_Block] = []
    while head < stop and len(blocks) < _MOST_BLOCKS:
        target = sums[head + 1] + depth * (sums[head + 1] - sums[head])
        after = min(int(np.searchsorted(sums, target)), stop)
        end = min(after, after - 1, key=lambda i: abs(sums[i] - target))
        if end <= head + 1 or abs(sums[end] - target) > unit * (end - head - 1 + depth) / 2:
            return []
        inner = _blocks(sums, head + 1, end, depth - 1, unit) if depth > 1 else []
        if depth > 1 and not inner:
            return []
        blocks += [_Block(head, slice(head + 1, end), depth), *inner]
        head = end
    return blocks if head == stop else []


def _chance(columns: dict[str, Array], weight: str, blocks: list[_Block]) -> float:
    """Roughly how often unrelated rows would come as close to being sums or weighted averages.

    Small and round numbers often do (5, 3, 2), and a pattern that repeats counts once.
    """
    chances = {}
    for values in columns.values():
        unit = _unit(values)
        for head, parts, depth in blocks:
            total, rest = values[head], values[parts]
            gap = abs(rest.sum() / depth - total)
            off = abs(np.average(rest, weights=columns[weight][parts]) - total)
            if len(rest) > depth and rest.min() >= 0 < total and gap <= unit * (len(rest) + 1) / 2:
                # Unless it sums them all, a run of rows can end wherever it fits best.
                ways = 1 if len(rest) == len(values) - 1 else len(rest)
                chances[total] = min(1, ways * (2 * gap + unit) / total)
            elif len(blocks) < 10 and off < 0.02 * np.ptp(rest):
                chances[total] = min(1, (2 * off + unit / 2) / np.ptp(rest))
    return float(np.prod(list(chances.values())))
