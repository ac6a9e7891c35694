"""The distribution of a smooth function of independent standard normals.

Along a line in the direction in which the function rises, it is a curve. The whole distribution is
the mixture of the curves on all parallel lines. Those differ only as far as the function bends, so
a few hundred lines give what millions of draws would.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import ndtri, softmax

from bayesstrata.core.arrays import Array
from bayesstrata.strata.integrated.tables import cdfs_of_lines, mixed_quantiles

_LINES_A_POINT = 16  # in many dimensions: the lines for each point of a curve
_STEPS_APART = 2  # in one or two: the distance between lines, in steps along them


def along_lines(function: Callable[[Array], Array], count: int, size: int, scores: Array) -> Array:
    """The curves of `count` functions, which take arrays shaped (function, point, size)."""
    probes = np.tile(np.vstack([np.eye(size), -np.eye(size)]), (count, 1, 1))
    ahead, behind = np.split(function(probes), 2, axis=1)
    rise = ahead - behind + 1e-300
    rise /= np.abs(rise).max(1, keepdims=True)
    rise /= np.linalg.norm(rise, axis=1, keepdims=True)
    # Householder's reflection turns the other axes into directions at right angles to that one.
    mirror = rise + np.eye(size)[0] * np.copysign(1, rise[:, :1])
    across = np.eye(size)[1:] - mirror[:, 1:, None] * mirror[:, None] / abs(mirror[:, :1, None])
    offsets, weights = _offsets(size - 1, len(scores) - 1, scores[1] - scores[0])
    points = (offsets @ across)[:, :, None] + scores[:, None] * rise[:, None, None]
    lines = function(points.reshape(count, -1, size)).reshape(-1, len(scores))
    # A line that falls somewhere gives way to the rising one with the same distribution.
    if (falling := np.flatnonzero((np.diff(lines) < 0).any(1))).size:
        ordered = np.sort(lines[falling])
        reached = ndtri(cdfs_of_lines(lines[falling], ordered, scores))
        lines[falling] = [np.interp(scores, *each) for each in zip(reached, ordered, strict=True)]
    lines = lines.reshape(points.shape[:-1])
    return lines[:, 0] if size == 1 else mixed_quantiles(weights, lines, scores)


@cache
def _offsets(size: int, steps: int, step: float) -> tuple[Array, Array]:
    """Where the lines cross the plane at right angles to them, and their probabilities."""
    if size > 2:
        points = even_normals(_LINES_A_POINT * 32, size)
        return points, np.full(len(points), 1 / len(points))
    if size == 0:
        return np.zeros((1, 0)), np.ones(1)
    axis = step * np.arange(-steps // 2, steps // 2 + 1, _STEPS_APART)
    points = np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size)
    points = points[np.linalg.norm(points, axis=1) < axis[-1]]
    return points, softmax(-0.5 * np.vecdot(points, points))


@cache
def even_normals(count: int, size: int) -> Array:
    """Sobol's points as standard normals, in pairs of opposites and with the exact covariance."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(size, rng=0).random_base2((count - 1).bit_length() - 1))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])
