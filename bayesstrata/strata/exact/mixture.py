"""Finite mixtures of normals: the exact posterior of anything linear in theta and mu."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesstrata.core.arrays import Array


@dataclass(frozen=True)
class NormalMixture:
    """offset + a mixture whose components run along the last axis. Other axes broadcast.

    The offset is kept apart so that a large origin costs no precision.
    """

    weights: Array
    means: Array
    variances: Array
    offset: Array

    @cached_property
    def _centre(self) -> Array:
        # Measured from one component, a constant comes out exactly, with an sd of exactly 0.
        return self.means[..., 0] + np.vecdot(self.weights, self.means - self.means[..., :1])

    @cached_property
    def _deviations(self) -> Array:
        return self.means - self._centre[..., None]

    @property
    def mean(self) -> Array:
        """The mean."""
        return self.offset + self._centre

    @cached_property
    def sd(self) -> Array:
        """The standard deviation."""
        return np.sqrt(np.vecdot(self.weights, self.variances + self._deviations**2))

    @property
    def kurtosis(self) -> Array:
        """The fourth standardised moment, 3 for a normal."""
        unit = self.sd[..., None] ** 2
        d2, v = self._deviations**2 / unit, self.variances / unit
        return np.vecdot(self.weights, d2**2 + 6 * d2 * v + 3 * v**2)

    def _standardise(self, value: Array | float) -> tuple[Array, Array]:
        sds = np.sqrt(self.variances) + 1e-300
        with np.errstate(over="ignore"):
            return ((value - self.offset)[..., None] - self.means) / sds, sds

    def cdf(self, value: Array | float) -> Array:
        """P(X < value)."""
        return np.vecdot(self.weights, ndtr(self._standardise(value)[0]))

    def between(self, above: float, below: float) -> Array:
        """P(above < X < below), from the nearer tail so that a small chance keeps its digits."""
        low, high = self._standardise(above)[0], self._standardise(below)[0]
        chances = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
        return np.vecdot(self.weights, chances)

    def pdf(self, value: Array | float) -> Array:
        """The density."""
        z, sds = self._standardise(value)
        return np.vecdot(self.weights, np.exp(-0.5 * z**2) / sds) / np.sqrt(2 * np.pi)

    def quantile(self, p: Array) -> Array:
        """Quantiles along a new first axis.

        Newton's method on the probit of the CDF, which is a straight line for one normal.
        A step that leaves the bracket is replaced by bisection on an arcsinh scale, since
        components may differ in width by many decades.
        """
        largest = self.weights.reshape(-1, self.weights.shape[-1]).max(0)
        ordered = np.sort(largest)
        least = ordered[ordered.cumsum().searchsorted(1e-8 * min(p.min(), 1 - p.max()))]
        matters = (largest >= least).nonzero()[0]
        weights, means = self.weights[..., matters], self._deviations[..., matters]
        precisions = 1 / (np.sqrt(self.variances[..., matters]) + 1e-300)
        unit = 1 / np.vecdot(weights, precisions)
        goal = ndtri(p).reshape(-1, *[1] * self._centre.ndim)
        high = (np.abs(means) + 9 / precisions).max(-1) + 0 * goal
        low = -high
        x = goal * np.minimum(self.sd, 2 * unit)
        with np.errstate(all="ignore"):
            for _ in range(100):
                z = (x[..., None] - means) * precisions
                probit = ndtri(np.vecdot(weights, ndtr(z)))
                slope = np.vecdot(weights * precisions, np.exp(-0.5 * z * z))
                gap = probit - goal
                newton = x - gap * np.exp(-0.5 * probit**2) / slope
                low, high = np.where(gap < 0, x, low), np.where(gap > 0, x, high)
                inside = (low <= newton) & (newton <= high)
                if inside.all():
                    x = newton
                else:
                    middle = unit * np.sinh((np.arcsinh(low / unit) + np.arcsinh(high / unit)) / 2)
                    x = np.where(inside, newton, middle)
                # One more step squares the error, and that step has been taken.
                if ((inside & (np.abs(gap) < 2e-5)) | (unit < 1e-200)).all():
                    break
        return self.mean + np.where(unit < 1e-200, 0, x)
