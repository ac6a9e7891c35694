"""Cochran's Q and the classical estimates of tau^2, on the kernel, for one data set or a batch.

With G = diag(1 / (v + tau^2)), everything is written through the matrix that turns y into its
weighted residuals: P = G - G Z (Z'G Z)^-1 Z'G. Then Q = y'P y and dP / d tau^2 = -P^2.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from bayesstrata.core.arrays import Array, Indices, blocks
from bayesstrata.strata.estimators.minimise import global_minimum
from bayesstrata.strata.exact.existence import census_misfit
from bayesstrata.strata.exact.kernel import BATCH_BLOCK, Kernel, balanced_inverse, condition, fitted

NEARLY_ZERO = 1e-12  # a tau^2 below this share of the smallest variance counts as 0
_VERY_PRECISE = 1e-5  # a variance, over the largest
_SCAN_STEP = 0.5  # in log tau^2


class Projection:
    """P at each tau^2, applied by calling it. `Py` is its product with the data `y`."""

    def __init__(self, kernel: Kernel, y: Array, tau2: Array) -> None:
        self.Z, self.g = kernel.Z, 1 / (kernel.v + tau2[..., None])
        self.gZ = self.g[..., None, :] * self.Z.T
        self.cov, _ = balanced_inverse(self.gZ @ self.Z)
        # A very precise stratum's residual is mostly rounding, which a second fit removes.
        self.fits = 2 if kernel.v.min() <= _VERY_PRECISE * kernel.v.max() else 1
        self.Py = self(y)

    def __call__(self, x: Array) -> Array:
        for _ in range(self.fits):
            x = x - fitted(self.Z, np.matvec(self.cov, np.vecdot(self.gZ, x[..., None, :])))
        return self.g * x

    @property
    def Q(self) -> Array:
        """y'P y, as a sum of squares."""
        return np.vecdot(self.Py, self.Py / self.g)

    def trace(self) -> Array:
        """tr P."""
        return self.g.sum(-1) - np.linalg.trace(self._weighted(2))

    def trace_of_square(self) -> Array:
        """tr P^2."""
        second = self._weighted(2)
        return np.vecdot(self.g, self.g) + np.linalg.trace(second @ second - 2 * self._weighted(3))

    def _weighted(self, power: int) -> Array:
        """(Z'G Z)^-1 Z'G^power Z."""
        return self.cov @ (self.gZ * self.g[..., None, :] ** (power - 1) @ self.Z)


def standardised(kernel: Kernel) -> Kernel:
    """The kernel in units of a typical standard error, with y shaped (data set, stratum)."""
    unit = kernel.unit
    y, v = np.atleast_2d(kernel.y) / unit, kernel.v / unit**2
    return replace(kernel, y=y, v=v, Z=kernel.Z / unit, unit=1.0)


def smallest_variance(kernel: Kernel) -> float:
    """The least positive variance. A full census has none, and takes the spread of its values."""
    v = kernel.v
    return float(v[v > 0].min() if v.any() else np.mean(kernel.y**2) or 1.0)


def floor(kernel: Kernel) -> float:
    """What stands for tau^2 = 0, where a census stratum would have an infinite weight."""
    return 0.0 if kernel.v.all() else NEARLY_ZERO * smallest_variance(kernel)


def scan_grid(kernel: Kernel, step: float) -> Array:
    """From the floor, in steps of log tau^2, to where every criterion is certainly rising.

    Past 4 max(v) the weights are within a quarter of each other, and bounding P by them shows that
    no slope is negative beyond twice the sum of squares.
    """
    lowest = floor(kernel)
    first = 2 * lowest or smallest_variance(kernel) / 20
    last = max(4 * kernel.v.max(), 2 * np.vecdot(kernel.y, kernel.y).max(), first)
    steps = np.arange(math.ceil(math.log(last / first) / step) + 1)
    return np.append(lowest, first * np.exp(step * steps))


def degrees_of_freedom(kernel: Kernel) -> int:
    """Strata less coefficients."""
    return kernel.Z.shape[0] - kernel.Z.shape[1]


def cochran(kernel: Kernel) -> tuple[Array, int, Array]:
    """Q at tau = 0 for each data set, its degrees of freedom and its p-value."""
    misfit, surplus = census_misfit(kernel)
    kernel, df = standardised(kernel), degrees_of_freedom(kernel)
    if misfit:  # values known without error differ, which settles the question
        return np.full(len(kernel.y), math.inf), df, np.zeros(len(kernel.y))
    Q = condition(kernel, np.array([floor(kernel)])).Q
    df -= surplus
    return Q, df, chdtrc(df, Q) if df else np.ones(len(Q))


def typical_variance(kernel: Kernel) -> float:
    """Higgins and Thompson's s^2 = (n - p) / tr P at tau = 0, the yardstick of tau^2 in I^2."""
    if census_misfit(kernel)[1]:
        return 0.0
    unit, kernel = kernel.unit, standardised(kernel)
    g = 1 / (kernel.v + floor(kernel))
    root = np.linalg.qr(np.sqrt(g)[:, None] * kernel.Z).Q
    leverage = np.vecdot(root, root)
    rest = 1 - leverage
    # That subtraction cancels for a very precise stratum, but h (1 - h) is a sum of squares.
    for i in np.flatnonzero(leverage > 0.99):
        others = np.delete(root @ root[i], i)
        rest[i] = others @ others / leverage[i]
    return float(unit**2 * degrees_of_freedom(kernel) / (g @ rest))


def dersimonian_laird(kernel: Kernel) -> Array:
    """The moment estimate: (Q - df) / tr P, or 0 if that is negative."""
    Q, df, _ = cochran(kernel)
    return np.maximum(Q / df - 1, 0) * typical_variance(kernel)


def iterated(kernel: Kernel, method: str) -> Array:
    """The root of Paule and Mandel's Q(tau^2) = df ("pm"), or the maximum of "ml" or "reml"."""
    unit, kernel = kernel.unit, standardised(kernel)
    y, df = kernel.y, degrees_of_freedom(kernel)

    def slope(P: Projection) -> Array:
        if method == "pm":
            return df - P.Q
        return (P.trace() if method == "reml" else P.g.sum(-1)) - np.vecdot(P.Py, P.Py)

    def derivatives(rows: Indices, tau2: Array) -> tuple[Array, Array]:
        P = Projection(kernel, y[rows], tau2)
        if method == "pm":
            return slope(P), np.vecdot(P.Py, P.Py)
        squared = P.trace_of_square() if method == "reml" else np.vecdot(P.g, P.g)
        return slope(P), 2 * np.vecdot(P.Py, P(P.Py)) - squared

    def deviance(rows: Indices, tau2: Array) -> Array:
        given = condition(replace(kernel, y=y[rows]), tau2)
        if method == "reml":
            return -2 * given.log_likelihood
        return np.log(kernel.v + tau2[:, None]).sum(-1) + given.Q

    grid = scan_grid(kernel, _SCAN_STEP)
    parts = blocks(len(grid), y.size + kernel.Z.size, BATCH_BLOCK)
    slopes = np.concatenate([slope(Projection(kernel, y, grid[at, None])) for at in parts])
    tau2 = global_minimum(grid, slopes.T, derivatives, deviance)
    return unit**2 * np.where(tau2 > NEARLY_ZERO * smallest_variance(kernel), tau2, 0)
