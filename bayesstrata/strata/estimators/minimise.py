"""Global minima over tau^2, for many data sets at once.

Every criterion here is smooth on the scale of one unit of log tau^2, but may have several minima.
So its slope is scanned on a grid, each change of sign is refined, and the lowest minimum wins.
"""

from collections.abc import Callable

import numpy as np

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.roots import bracketed_newton


def global_minimum(
    grid: Array,
    slopes: Array,
    derivatives: Callable[[Indices, Array], tuple[Array, Array]],
    criterion: Callable[[Indices, Array], Array],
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

    def equations(which: Indices, x: Array) -> tuple[Array, Array, Array]:
        slope, curvature = derivatives(rows[which], x)
        return slope, curvature, last_step * x * np.abs(curvature)

    minima = bracketed_newton(equations, start, low, high)
    if len(rows) == len(slopes):
        return minima
    heights = np.zeros(len(rows))
    rivals = np.bincount(rows)[rows] > 1
    heights[rivals] = criterion(rows[rivals], minima[rivals])
    ranked = np.lexsort((heights, rows))
    return minima[ranked[np.searchsorted(rows, np.arange(len(slopes)))]]
