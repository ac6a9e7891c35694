"""Newton's method inside brackets, for many equations at once. SciPy's is 3 to 6 times slower."""

from collections.abc import Callable

import numpy as np

from bayesstrata.core.arrays import Array, Indices

_MOST_STEPS = 100
_CLOSED = 1e-13  # the relative width of a bracket that halving no longer narrows


def bracketed_newton(
    equations: Callable[[Indices, Array], tuple[Array, Array, Array | float]],
    start: Array,
    low: Array,
    high: Array,
    middle: Callable[[Indices, Array, Array], Array] = lambda _, low, high: (low + high) / 2,
) -> Array:
    """For each equation, where its value rises through 0 between `low` and `high`.

    `equations(which, x)` gives the values and slopes of those still unsolved, and how small a value
    is close enough. One more step is taken from there, which squares the error. A step that would
    leave the bracket goes to its `middle` instead.
    """
    roots, which = start.copy(), np.flatnonzero(low < high)
    x, low, high = start[which], low[which], high[which]
    for _ in range(_MOST_STEPS):
        if not which.size:
            break
        with np.errstate(all="ignore"):
            value, slope, tolerance = equations(which, x)
            new = x - value / slope
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        unsolved = np.abs(value) > tolerance
        if not (inside := (low <= new) & (new <= high)).all():
            new = np.where(inside, new, middle(which, low, high))
            unsolved = np.where(inside, unsolved, high - low > _CLOSED * np.abs(x))
        roots[which] = new
        which, x, low, high = which[unsolved], new[unsolved], low[unsolved], high[unsolved]
    return roots
