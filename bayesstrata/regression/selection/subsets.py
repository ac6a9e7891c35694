"""Stepwise and exhaustive search over the terms of many regressions, on plain arrays.

Each group is a triangular factor [R | t | e] of its p columns and two responses. Put a subset S
first and restore the triangle by rotations. Then every criterion here has the form

    f(floor + sum of t_j^2 after S)  +  sum over j in S of (e_j^2 + penalty),

a misfit that falls as S grows plus a cost that rises, where f(u) is u or n log u. Between a subset
and a superset, nothing can beat the superset's misfit plus the subset's cost: that bound lets the
exhaustive search skip most subsets and still be exact. No cross-products are formed, so nearly
collinear columns cost no more accuracy than in least squares itself. Throughout, `order` holds
the column that now stands at each position of the factor.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesstrata.core import jit
from bayesstrata.core.arrays import Array, Mask

type Integers = NDArray[np.int64]

# For small functions that allocate nothing: counting references would cost more than their work.
_inner = njit(_nrt=False, no_cpython_wrapper=True, error_model="numpy")


class Terms(NamedTuple):
    """Which columns move together, and which terms depend on which."""

    of_column: Integers  # (p,) the term that each column belongs to
    needs: Mask  # (terms, terms): row a can be in only if the terms that it marks are in
    forced: Mask  # (terms,), including whatever a forced term needs


class Criterion(NamedTuple):
    """What to minimise, with one entry for each group along the first axis."""

    factor: Array  # (groups, p, p + 2): [R | t | e]
    counted: Mask  # (groups, p): False for a placeholder column, which fits and costs nothing
    floor: Array  # the misfit of the full model
    n: Array  # f(u) = n log u, or f(u) = u where n is 0
    penalty: Array  # the cost of one column


def search(
    criterion: Criterion,
    terms: Terms,
    *,
    exhaustive: bool,
    common: bool = False,
    most_columns: Integers | None = None,
) -> Mask:
    """The columns that each group keeps, shaped (groups, p).

    `common` minimises the sum over groups with one subset. `most_columns` caps each group's
    counted columns (their total, if `common`) in an exhaustive search.
    """
    groups, p = criterion.counted.shape
    caps = np.full(groups, p) if most_columns is None else most_columns
    kept = np.zeros((groups, p), bool)
    for rows in [slice(None)] if common else (slice(g, g + 1) for g in range(groups)):
        # Copies, because the searches rotate the factors in place.
        own = Criterion._make(each[rows].copy() for each in criterion)
        if exhaustive:
            kept[rows] = _branch_and_bound(own, terms, caps[rows].sum())
        else:
            kept[rows] = _stepwise(own, terms)
    return kept & criterion.counted


@jit.cached(nogil=True)
def _stepwise(c: Criterion, terms: Terms) -> Mask:
    """From the full model, make the best single drop or add until none improves the criterion."""
    p, count = len(terms.of_column), len(terms.forced)
    order, kept = np.arange(p), np.zeros(p, np.bool_)
    inside = np.ones(count, np.bool_)
    size = p
    current = _misfit(c, size) + _cost(c, order, size)
    while True:
        best, move = current - 1e-12 * abs(current), -1  # a gain within rounding could cycle
        for term in range(count - 1, -1, -1):
            if _may_move(terms, inside, term):
                trial = _toggle(c, terms, order, term, inside[term], size)
                value = _misfit(c, trial) + _cost(c, order, trial)
                if value < best:
                    best, move = value, term
        if move < 0:
            break
        size = _toggle(c, terms, order, move, inside[move], size)
        inside[move] = not inside[move]
        current = best
    _record(order, size, kept)
    return kept


@jit.cached(nogil=True)
def _branch_and_bound(c: Criterion, terms: Terms, cap: int) -> Mask:
    """Decide the terms one by one. Positions before `low` are in, and from `high` on are out."""
    p, count = len(terms.of_column), len(terms.forced)
    order, kept = np.arange(p), np.zeros(p, np.bool_)
    queue = _by_importance(c, terms, order)
    inside = np.zeros(count, np.bool_)
    low = 0
    for term in range(count):
        if terms.forced[term]:
            inside[term] = True
            low = _to_front(c.factor, terms.of_column, order, term, low, p)
    best = _misfit(c, low) + _cost(c, order, low)
    _record(order, low, kept)

    # Each term is first kept, then dropped. A branch only reorders the columns between its own
    # limits, so coming back to drop a term needs those limits and nothing else.
    lows, highs = np.full(len(queue) + 1, low), np.full(len(queue) + 1, p)
    visits = np.zeros(len(queue) + 1, np.int64)
    one_more_column = c.penalty.min()
    depth = 0
    while depth >= 0:
        if depth == len(queue) or visits[depth] == 2:
            visits[depth] = 0
            depth -= 1
            continue
        term, low, high = queue[depth], lows[depth], highs[depth]
        visits[depth] += 1
        inside[term] = visits[depth] == 1
        if inside[term]:
            if not _has_needs(terms, inside, term):
                continue
            low = _to_front(c.factor, terms.of_column, order, term, low, high)
        else:
            high = _to_back(c.factor, terms.of_column, order, term, low, high)
        cost, size = _cost(c, order, low), _size(c, order, low)
        bound = _misfit(c, high) + cost
        if inside[term] and size <= cap and bound < best:
            value = _misfit(c, low) + cost
            if value < best:
                best = value
                _record(order, low, kept)
        if size < cap and bound + one_more_column < best:
            depth += 1
            lows[depth], highs[depth] = low, high
    return kept


@njit(no_cpython_wrapper=True)
def _by_importance(c: Criterion, terms: Terms, order: Integers) -> Integers:
    """The free terms, each after those it needs. Strong terms go first: that prunes the most."""
    p, count = len(order), len(terms.forced)
    loss = np.empty(count)
    for term in range(count - 1, -1, -1):
        loss[term] = _misfit(c, _to_back(c.factor, terms.of_column, order, term, 0, p))
    placed = terms.forced.copy()
    queue = np.empty(count - placed.sum(), np.int64)
    for place in range(len(queue)):
        best = -1
        for term in range(count):
            is_ready = not placed[term] and _has_needs(terms, placed, term)
            if is_ready and (best < 0 or loss[term] > loss[best]):
                best = term
        queue[place], placed[best] = best, True
    return queue


@_inner
def _misfit(c: Criterion, size: int) -> float:
    """Of the model with the first `size` columns."""
    groups, p = c.counted.shape
    total = 0.0
    for g in range(groups):
        squares = c.floor[g]
        for j in range(size, p):
            squares += c.factor[g, j, p] ** 2
        total += c.n[g] * np.log(squares) if c.n[g] else squares
    return total


@_inner
def _cost(c: Criterion, order: Integers, size: int) -> float:
    groups, p = c.counted.shape
    total = 0.0
    for g in range(groups):
        for j in range(size):
            total += c.factor[g, j, p + 1] ** 2 + c.penalty[g] * c.counted[g, order[j]]
    return total


@_inner
def _size(c: Criterion, order: Integers, size: int) -> int:
    total = 0
    for g in range(len(c.counted)):
        for j in range(size):
            total += c.counted[g, order[j]]
    return total


@_inner
def _record(order: Integers, size: int, kept: Mask) -> None:
    for j in range(len(order)):
        kept[order[j]] = j < size


@_inner
def _has_needs(terms: Terms, inside: Mask, term: int) -> bool:
    met = True
    for other in range(len(inside)):
        met &= inside[other] or not terms.needs[term, other]
    return met


@_inner
def _may_move(terms: Terms, inside: Mask, term: int) -> bool:
    if not inside[term]:
        return _has_needs(terms, inside, term)
    held = terms.forced[term]
    for other in range(len(inside)):
        held |= inside[other] and terms.needs[other, term]
    return not held


@_inner
def _toggle(c: Criterion, terms: Terms, order: Integers, term: int, is_in: bool, size: int) -> int:
    """Bring a term to the edge of the model, and give the model's size once it has crossed."""
    if is_in:
        return _to_back(c.factor, terms.of_column, order, term, 0, size)
    return _to_front(c.factor, terms.of_column, order, term, size, len(order))


@_inner
def _to_front(
    factor: Array, of_column: Integers, order: Integers, term: int, low: int, high: int
) -> int:
    """Move a term's columns to the start of low:high, and give the position after them."""
    for position in range(low, high):
        if of_column[order[position]] == term:
            for j in range(position - 1, low - 1, -1):
                _swap(factor, order, j)
            low += 1
    return low


@_inner
def _to_back(
    factor: Array, of_column: Integers, order: Integers, term: int, low: int, high: int
) -> int:
    """Move a term's columns to the end of low:high, and give the position of the first."""
    for position in range(high - 1, low - 1, -1):
        if of_column[order[position]] == term:
            for j in range(position, high - 1):
                _swap(factor, order, j)
            high -= 1
    return high


@_inner
def _swap(factor: Array, order: Integers, j: int) -> None:
    """Exchange columns j and j + 1, and restore the triangle with one Givens rotation."""
    # Unsigned indices spare the checks for negative ones, which would keep the loops scalar.
    left, right = np.uint64(j), np.uint64(j + 1)
    order[left], order[right] = order[right], order[left]
    for g in range(np.uint64(len(factor))):
        for i in range(np.uint64(j + 2)):
            factor[g, i, left], factor[g, i, right] = factor[g, i, right], factor[g, i, left]
        a, b = factor[g, left, left], factor[g, right, left]
        length = np.sqrt(a * a + b * b)
        if length > 0:
            cos, sin = a / length, b / length
            factor[g, left, left], factor[g, right, left] = length, 0.0
            for k in range(right, np.uint64(factor.shape[2])):
                upper, lower = factor[g, left, k], factor[g, right, k]
                factor[g, left, k] = cos * upper + sin * lower
                factor[g, right, k] = cos * lower - sin * upper
