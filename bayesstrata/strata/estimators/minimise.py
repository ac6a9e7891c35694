"""Global minima over tau^2, for many data sets at once.

Every criterion here is smooth on the scale of one unit of log tau^2, but may have several minima.
So its slope is scanned on a grid, each change of sign is refined, and the lowest minimum wins.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bayesstrata.core.arrays import Array

type Rows = NDArray[np.intp]
type Derivatives = Callable[[Rows, Array], tuple[Array, Array]]


def global_minimum(
    grid: Array,
    slopes: Array,
    derivatives: Derivatives,
    criterion: Callable[[Rows, Array], Array],
    guess: Array | None = None,
    last_step: float = 1e-6,
) -> Array:
    """The best point for each data set, from its slopes on the grid, shaped (data set, grid).

    The functions take data sets by row number, with a point for each. `derivatives` gives the
    slope and curvature. The criterion must be rising where the grid ends. The search stops after a
    relative step below `last_step`, which leaves an error of about its square.
    """
    falling = np.ones((len(slopes), len(grid) + 1), bool)
    falling[:, 1:] = slopes < 0
    falling[:, -1] = False
    rows, above = np.nonzero(falling[:, :-1] > falling[:, 1:])
    below = np.maximum(above - 1, 0)  # a minimum at the boundary has an empty bracket
    low, high = grid[below], grid[above]
    fall, rise = -slopes[rows, below], np.maximum(slopes[rows, above], 0)
    start = low + (high - low) * fall / np.where(above > 0, fall + rise, 1)
    if guess is not None:
        start = np.where((low < guess[rows]) & (guess[rows] < high), guess[rows], start)
    minima = _newton(derivatives, rows, low, high, start, last_step)
    if len(rows) == len(slopes):
        return minima
    heights = np.zeros(len(rows))
    rivals = np.bincount(rows)[rows] > 1
    heights[rivals] = criterion(rows[rivals], minima[rivals])
    ranked = np.lexsort((heights, rows))
    return minima[ranked[np.searchsorted(rows, np.arange(len(slopes)))]]


def _newton(
    derivatives: Derivatives, rows: Rows, low: Array, high: Array, x: Array, last_step: float
) -> Array:
    """Where the slope is zero in each bracket. A step that would leave it becomes a bisection."""
    roots, active = x.copy(), np.flatnonzero(low < high)
    x, low, high = x[active], low[active], high[active]
    for _ in range(60):
        if not active.size:
            break
        slope, curvature = derivatives(rows[active], x)
        low, high = np.where(slope < 0, x, low), np.where(slope < 0, high, x)
        with np.errstate(all="ignore"):
            newton = x - slope / curvature
        inside = (low <= newton) & (newton <= high)
        roots[active] = np.where(inside, newton, (low + high) / 2)
        moving = np.abs(roots[active] - x) > np.where(inside, last_step, 1e-13) * x
        active, low, high = active[moving], low[moving], high[moving]
        x = roots[active]
    return roots
