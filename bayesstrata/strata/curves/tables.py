"""Compiled interpolation, of smooth functions and of curves.

A curve describes a distribution by its quantiles at evenly spaced normal scores, from -REACH to
REACH: the variable is curve(Z), for a standard normal Z.
"""

import math

import numpy as np

from bayesstrata.core import jit
from bayesstrata.core.arrays import Array

REACH = 16 / 3
ORDER = 6  # points in a local polynomial
_SUBSTEPS = 8  # in each step of a tabulated density, when it is summed
FLOOR = -60.0  # a log density this far below the peak counts as nothing
_JUMP = 4.0  # a step of a curve this many times its neighbour crosses a gap between modes
# Lagrange's weights at each substep between evenly spaced points.
_EVEN_WEIGHTS = np.vander(np.arange(ORDER * _SUBSTEPS) / _SUBSTEPS, ORDER) @ np.linalg.inv(
    np.vander(np.arange(ORDER))
)


@jit.cached
def normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2))


@jit.cached
def _cell(rising: Array, x: float) -> int:
    """The step that holds x, or the nearest one."""
    low, high = 0, len(rising) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rising[middle] < x else (low, middle)
    return low


@jit.cached
def _denominators(grid: Array, order: int) -> Array:
    """One over Lagrange's denominators, for the polynomial that starts at each node."""
    table = np.ones((len(grid) - order + 1, order))
    for first in range(len(table)):
        for i in range(order):
            for j in range(order):
                table[first, i] /= grid[first + i] - grid[first + j] if j != i else 1.0
    return table


@jit.cached
def _stencil(grid: Array, denominators: Array, x: float, weights: Array) -> int:
    """Fill in Lagrange's weights for the nodes around x, and return the first of those nodes."""
    order, before, after = len(weights), 1.0, 1.0
    first = min(max(_cell(grid, x) + 1 - order // 2, 0), len(grid) - order)
    for i in range(order):
        weights[i] = denominators[first, i] * before
        before *= x - grid[first + i]
    for i in range(order - 1, -1, -1):
        weights[i] *= after
        after *= x - grid[first + i]
    return first


@jit.cached
def lagrange(grid: Array, x: Array, order: int) -> Array:
    """The matrix that takes values on a grid to values at x."""
    matrix, weights = np.zeros((len(x), len(grid))), np.empty(min(order, len(grid)))
    denominators = _denominators(grid, len(weights))
    for at in range(len(x)):
        first = _stencil(grid, denominators, x[at], weights)
        for k in range(len(weights)):
            matrix[at, first + k] = weights[k]
    return matrix


@jit.cached
def interpolate(grid: Array, tables: Array, x: Array) -> Array:
    """Each table (grid, column) at its own row of x, held level beyond the grid."""
    values, weights = np.zeros((len(x), x.shape[1], tables.shape[2])), np.empty(ORDER)
    denominators = _denominators(grid, ORDER)
    for i in range(len(x)):
        for at in range(x.shape[1]):
            first = _stencil(grid, denominators, min(max(x[i, at], grid[0]), grid[-1]), weights)
            for k in range(ORDER):
                for column in range(tables.shape[2]):
                    values[i, at, column] += weights[k] * tables[i, first + k, column]
    return values


@jit.cached
def _cubic(curves: Array, row: int, j: int) -> tuple[float, float, float]:
    """b, c, d such that the curve rises by b t + c t^2 + d t^3 from point j to point j + 1."""
    rise = curves[row, j + 1] - curves[row, j]
    if j == 0 or j == curves.shape[1] - 2:
        return rise, 0.0, 0.0
    before, after = curves[row, j] - curves[row, j - 1], curves[row, j + 2] - curves[row, j + 1]
    if not (rise / _JUMP < before < rise * _JUMP and rise / _JUMP < after < rise * _JUMP):
        return rise, 0.0, 0.0
    c, d = (rise - before) / 2, (after - 2 * rise + before) / 6
    return rise - c - d, c, d


@jit.cached
def _value(curves: Array, row: int, z: float) -> float:
    last = curves.shape[1] - 1
    position = (z / REACH + 1) * last / 2
    j = min(max(int(position), 0), last - 1)
    (b, c, d), t = _cubic(curves, row, j), position - j
    return curves[row, j] + t * (b + t * (c + t * d))


@jit.cached
def _score(curves: Array, row: int, x: float) -> tuple[float, float]:
    """The inverse of `_value`, and its slope."""
    j, last = _cell(curves[row], x), curves.shape[1] - 1
    (b, c, d), gap = _cubic(curves, row, j), x - curves[row, j]
    if not b + c + d > 0:
        return (math.inf if gap > 0 else -math.inf), 0.0
    t, slope = gap / (b + c + d), b
    if c != 0 or d != 0:
        for _ in range(3):
            slope = b + t * (2 * c + 3 * d * t)
            t = min(max(t - (t * (b + t * (c + t * d)) - gap) / slope, 0.0), 1.0)
    step = 2 * REACH / last
    return (j + t) * step - REACH, step / slope


@jit.cached
def values_at(curves: Array, z: Array) -> Array:
    """Each curve at its own row of scores."""
    values = np.empty(z.shape)
    for i in range(len(z)):
        for at in range(z.shape[1]):
            values[i, at] = _value(curves, i, z[i, at])
    return values


@jit.cached
def values_between(grid: Array, curves: Array, x: Array, z: Array) -> Array:
    """The same for families of curves, shaped (family, grid, score), at places x on the grid."""
    values, weights, near = np.empty(z.shape), np.empty(ORDER), np.empty(ORDER)
    denominators = _denominators(grid, ORDER)
    for i in range(len(z)):
        family = curves[i]
        for at in range(z.shape[1]):
            place = min(max(x[i, at], grid[0]), grid[-1])
            first, value, j = _stencil(grid, denominators, place, weights), 0.0, 0
            for k in range(ORDER):
                near[k] = _value(family, first + k, z[i, at])
                value += weights[k] * near[k]
                j = k if grid[first + k] < place else j
            # Beside a jump between modes a polynomial would ring, so it is held near its ends.
            after = near[min(j + 2, ORDER - 1)] - near[j + 1]
            slack = min(abs(near[j] - near[max(j - 1, 0)]), abs(after)) / 4
            low, high = min(near[j], near[j + 1]), max(near[j], near[j + 1])
            values[i, at] = min(max(value, low - slack), high + slack)
    return values


@jit.cached
def _mixed_tail(weights: Array, curves: Array, x: float, side: float) -> tuple[float, float]:
    """A mixture's probability below x (side 1) or above it (side -1), and its density."""
    tail, density = 0.0, 0.0
    for row in range(len(weights)):
        z, slope = _score(curves, row, x)
        tail += weights[row] * normal_cdf(side * z)
        density += weights[row] * math.exp(-0.5 * z * z) * slope
    return tail, density / math.sqrt(2 * math.pi)


@jit.cached
def mixed_tails(weights: Array, curves: Array, x: Array, side: float) -> Array:
    """Those two for mixtures shaped (mixture, component, score), each at its own x."""
    found = np.empty((2, len(x)))
    for i in range(len(x)):
        found[0, i], found[1, i] = _mixed_tail(weights, curves[i], x[i], side)
    return found


@jit.cached
def mixed_quantiles(weights: Array, curves: Array, scores: Array) -> Array:
    """Each mixture's quantiles at some normal scores, by Newton's method on the log of a tail."""
    found = np.empty((len(curves), len(scores)))
    for i in range(len(curves)):
        own, shift = curves[i], 0.0
        for j, z in enumerate(scores):
            low, high, average = math.inf, -math.inf, 0.0
            for row in range(len(weights)):
                each = _value(own, row, z)
                low, high, average = min(low, each), max(high, each), average + weights[row] * each
            x, side = min(max(average + shift, low), high), 1.0 if z < 0 else -1.0
            for _ in range(100):
                tail, density = _mixed_tail(weights, own, x, side)
                miss = side * math.log(max(tail, 1e-300) / normal_cdf(-abs(z)))
                low, high = (x, high) if miss < 0 else (low, x)
                new = x - miss * tail / density if density > 0 else math.nan
                x = new if low <= new <= high else (low + high) / 2
                if (x == new and abs(miss) < 1e-3) or high - low <= 1e-14 * abs(x):
                    break
            found[i, j], shift = x, x - average
    return found


@jit.cached
def cdfs_of_lines(lines: Array, x: Array, scores: Array) -> Array:
    """For functions of a normal score that need not rise, the probability below each x in a row."""
    cdfs = np.full(x.shape, normal_cdf(scores[0]))
    for i in range(len(lines)):
        for j in range(len(scores) - 1):
            start, end = lines[i, j], lines[i, j + 1]
            before, after = normal_cdf(scores[j]), normal_cdf(scores[j + 1])
            for k in range(x.shape[1]):
                if x[i, k] >= max(start, end):
                    cdfs[i, k] += after - before
                elif x[i, k] > min(start, end):
                    t = (x[i, k] - start) / (end - start)
                    crossing = normal_cdf(scores[j] + t * (scores[j + 1] - scores[j]))
                    cdfs[i, k] += crossing - before if start < end else after - crossing
    return cdfs


@jit.cached
def curve_of(x: Array, log_mass: Array, curve: Array) -> None:
    """Fill in the curve of a density from the nodes and log masses of its trapezoid rule."""
    steps = len(x) - 1
    level = np.maximum(log_mass - log_mass.max(), FLOOR)
    fine = np.empty(steps * _SUBSTEPS + 1)
    places = np.empty(len(fine))
    fine[-1], places[-1] = level[-1], x[-1]
    for step in range(steps):
        first = min(max(step + 1 - ORDER // 2, 0), len(x) - ORDER)
        ceiling = max(level[step], level[step + 1]) + 0.5  # a cliff makes a polynomial ring
        for at in range(step * _SUBSTEPS, (step + 1) * _SUBSTEPS):
            value, place = 0.0, 0.0
            for k in range(ORDER):
                weight = _EVEN_WEIGHTS[at - first * _SUBSTEPS, k]
                value += weight * level[first + k]
                place += weight * (x[first + k] - x[step])
            fine[at], places[at] = min(value, ceiling), x[step] + place
    # The density is taken as exponential within each substep.
    density, slopes = np.exp(fine), np.diff(fine)
    masses = density[:-1].copy()
    for at in range(len(masses)):
        if abs(slopes[at]) > 1e-9:
            masses[at] = (density[at + 1] - density[at]) / slopes[at]
    total, passed, at = masses.sum(), 0.0, 0
    for j in range(len(curve)):
        wanted = total * normal_cdf(REACH * (2 * j / (len(curve) - 1) - 1))
        while passed + masses[at] < wanted and at < len(masses) - 1:
            passed, at = passed + masses[at], at + 1
        t = (wanted - passed) / density[at]
        if abs(slopes[at]) > 1e-9:
            t = math.log(max(1 + t * slopes[at], 1e-300)) / slopes[at]
        curve[j] = places[at] + min(t, 1.0) * (places[at + 1] - places[at])


@jit.cached
def curves_of(x: Array, log_masses: Array, points: int) -> Array:
    """The curves of several densities on the same nodes."""
    curves = np.empty((len(log_masses), points))
    for i in range(len(curves)):
        curve_of(x, log_masses[i], curves[i])
    return curves
