"""The exact posteriors of tau_cluster and of the total spread, neither of which is normal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.roots import bracketed_newton
from bayesstrata.strata.exact.quadrature import Panels

_ANGLES = np.linspace(0, np.pi / 2, 200)
_SHARES = ndtr(np.linspace(-4.5, 4.5, 200))
_NUDGE = 1e-6  # in the log of the total spread, for the slope of its CDF


def _log(value: Array | float) -> Array:
    return np.log(np.maximum(value, 1e-300))


@dataclass(frozen=True)
class Spread:
    """A standard deviation, as a `Mixture`. `mass` has its logarithm's nodes along the last axis.

    Without panels it is fixed.
    """

    panels: Panels | None
    nodes: Array
    mass: Array

    def _moment(self, power: int) -> Array:
        return np.vecdot(self.mass, (np.exp(self.nodes) - self.mean[..., None]) ** power)

    @cached_property
    def mean(self) -> Array:
        return self.mass @ np.exp(self.nodes)

    @property
    def sd(self) -> Array:
        return np.sqrt(self._moment(2)) * (self.panels is not None)

    @property
    def kurtosis(self) -> Array:
        return self._moment(4) / self._moment(2) ** 2

    def shares_below(self, values: Array | float) -> Array:
        """The share of each node's mass that lies below each value: (value, node)."""
        logs = _log(np.atleast_1d(values))
        if self.panels is None:
            return (self.nodes < logs[:, None]).astype(float)
        return self.panels.shares_below(logs)

    def cdf(self, value: Array | float) -> Array:
        return np.vecdot(self.mass, self.shares_below(value)).clip(0, 1)

    def between(self, above: float, below: float) -> Array:
        return self.cdf(below) - self.cdf(above)

    def pdf(self, value: Array | float) -> Array:
        step = _NUDGE * np.asarray(value)
        return (self.cdf(value + step) - self.cdf(value - step)) / (2 * step)

    def quantile(self, p: Array) -> Array:
        rows = self.mass.reshape(-1, len(self.nodes))
        if self.panels is None:
            logs = np.full((len(rows), len(p)), self.nodes[0])
        else:
            logs = np.array([self.panels.quantile(each, p) for each in rows])
        return np.exp(logs).T.reshape(len(p), *self.mass.shape[:-1])

    def averaged(self, probabilities: Array) -> Self:
        return replace(self, mass=(probabilities[..., None] * self.mass).sum(0))


@dataclass(frozen=True)
class TotalSpread:
    """sqrt(tau^2 + (unit omega)^2), from the joint probabilities of the nodes of both."""

    tau: Spread
    omega: Spread
    joint: Array
    unit: float

    def describe(self, p: Array, increasing: Callable[[Array], Array]) -> Array:
        """The mean, sd and quantiles of an increasing function of it."""
        totals = np.hypot(np.exp(self.tau.nodes)[:, None], self.unit * np.exp(self.omega.nodes))
        mass, values = self.joint.ravel(), increasing(totals.ravel())
        mean = mass @ values
        quantiles = increasing(self._quantile(p, totals.ravel())) if p.size else p
        return np.array([mean, np.sqrt(mass @ (values - mean) ** 2), *quantiles])

    def cdf(self, total: float) -> float:
        """The probability inside a quarter circle, summed over thin strips in tau."""
        tau, omega, unit = self.tau, self.omega, self.unit
        if not 0 < total < np.inf:
            return float(total > 0)
        if tau.panels is None:
            return omega.cdf(np.sqrt((total**2 - tau.mean**2).clip(0)) / unit).item()
        if omega.panels is None:
            return tau.cdf(np.sqrt((total**2 - (unit * omega.mean) ** 2).clip(0))).item()
        sines, cosines = np.minimum(self._quantiles / total, 1)
        angles = np.sort(np.concatenate([_ANGLES, np.arcsin(sines), np.arccos(cosines)]))
        strips = np.diff(tau.shares_below(total * np.sin(angles)), axis=0) @ self.joint
        heights = total * np.cos((angles[:-1] + angles[1:]) / 2) / unit
        return float(np.clip((strips * omega.shares_below(heights)).sum(), 0, 1))

    @cached_property
    def _quantiles(self) -> Array:
        return np.array([self.tau.quantile(_SHARES), self.unit * self.omega.quantile(_SHARES)])

    def _quantile(self, p: Array, totals: Array) -> Array:
        order = totals.argsort()
        logs, cdf = np.log(totals[order]), np.vectorize(lambda at: self.cdf(np.exp(at)))

        def equations(which: Indices, x: Array) -> tuple[Array, Array, float]:
            below = cdf(x)
            return below - p[which], (cdf(x + _NUDGE) - below) / _NUDGE, 1e-2 * min(*p, *(1 - p))

        start = np.interp(p, self.joint.ravel()[order].cumsum(), logs)
        low, high = (np.full(len(p), end) for end in logs[[0, -1]])
        return np.exp(bracketed_newton(equations, start, low, high))
