"""The distribution of a smooth function of independent standard normals.

Along a line in the direction in which the function rises, it is a curve. The whole distribution is
the mixture of the curves on all parallel lines. Those differ only as far as the function bends, so
a few hundred lines give what millions of draws would.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtri, softmax

from bayesstrata.core.arrays import Array
from bayesstrata.strata.curves.tables import cdfs_of_lines, mixed_quantiles

type Function = Callable[[Array], Array]  # from (function, point, normal) to (function, point)

_PROBE = 2.0  # the rise is measured between scores near those of a 95% interval
_MOST_ON_A_GRID = 2  # dimensions at right angles to the lines
_STEPS_APART = 2  # on such a grid: the distance between lines, in steps along them
# In more dimensions: how many lines to take, unless a few already differ by less than this.
_LINES = {2: 0.008, 8: 0.06, 32: np.inf}  # for each step of a curve; in widths of a 95% interval


def along_lines(function: Function, count: int, size: int, scores: Array, seed: int = 0) -> Array:
    """The curves of `count` functions of `size` normals. The seed shifts any scattered lines."""
    probes = np.tile(_PROBE * np.vstack([np.eye(size), -np.eye(size)]), (count, 1, 1))
    ahead, behind = np.split(function(probes), 2, axis=1)
    rise = ahead - behind + 1e-300
    rise /= np.abs(rise).max(1, keepdims=True)
    rise /= np.linalg.norm(rise, axis=1, keepdims=True)
    across = _at_right_angles(rise)

    def lines_through(offsets: Array) -> Array:
        points = (offsets @ across)[:, :, None] + scores[:, None] * rise[:, None, None]
        lines = function(points.reshape(count, -1, size)).reshape(-1, len(scores))
        return _rising(lines, scores).reshape(points.shape[:-1])

    if size == 1:
        return lines_through(np.zeros((1, 0)))[:, 0]
    if size - 1 <= _MOST_ON_A_GRID:
        grid = np.stack(np.meshgrid(*[scores[::_STEPS_APART]] * (size - 1)), -1)
        offsets = grid[np.linalg.norm(grid, axis=-1) < scores[-1]]
        weights = softmax(-0.5 * np.vecdot(offsets, offsets))
        return mixed_quantiles(weights, lines_through(offsets), scores)
    for each_step, close_enough in _LINES.items():
        wanted = max(each_step * (len(scores) - 1), 2 * size)
        lines = lines_through(even_normals(wanted, size - 1, seed))
        limits = lines[..., scores.searchsorted([-_PROBE, _PROBE])]
        if (limits.std(1) <= close_enough * np.diff(limits.mean(1))).all():
            break
    return mixed_quantiles(np.full(lines.shape[1], 1 / lines.shape[1]), lines, scores)


def _at_right_angles(directions: Array) -> Array:
    """For each unit vector, the other axes once the nearest one is reflected onto it."""
    count, size = directions.shape
    is_nearest = np.arange(size) == np.abs(directions).argmax(1)[:, None]
    mirror = directions + is_nearest * np.sign(directions)
    reflection = np.eye(size) - mirror[..., None] * mirror[:, None] / abs(
        mirror[is_nearest, None, None]
    )
    return reflection[~is_nearest].reshape(count, size - 1, size)


def _rising(lines: Array, scores: Array) -> Array:
    """A line that falls somewhere gives way to the rising one with the same distribution."""
    if (falling := np.flatnonzero((np.diff(lines) < 0).any(1))).size:
        ordered = np.sort(lines[falling])
        reached = ndtri(cdfs_of_lines(lines[falling], ordered, scores))
        lines[falling] = [np.interp(scores, *each) for each in zip(reached, ordered, strict=True)]
    return lines


@lru_cache(maxsize=16)
def even_normals(count: int, size: int, seed: int = 0) -> Array:
    """At least `count` of Sobol's points, as standard normals with exact means and covariances."""
    from scipy.stats import qmc

    points = ndtri(qmc.Sobol(size, rng=seed).random_base2((count - 1).bit_length()))
    points -= points.mean(0)
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / len(points))).T
