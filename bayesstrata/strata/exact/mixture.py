"""Finite mixtures of normals: the exact posterior of anything linear in theta and mu."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.roots import bracketed_newton
from bayesstrata.strata.exact.engine import Mixture

_NEGLIGIBLE = 1e-8  # of the smallest tail asked for: the total weight that a quantile may ignore
_CLOSE = 2e-5  # in normal scores
_POINT = 1e-200  # a width below this is that of a value known exactly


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

    def averaged(self, probabilities: Array) -> "NormalMixture":
        """The mixture of the distributions along the first axis, with these probabilities."""

        def by_component(values: Array) -> Array:
            values = values.transpose(*range(1, values.ndim - 1), 0, -1)
            return np.ascontiguousarray(values).reshape(*values.shape[:-2], -1)

        weights = probabilities[..., None] * self.weights
        parts = by_component(weights), by_component(self.means), by_component(self.variances)
        return NormalMixture(*parts, self.offset)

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

        Newton's method works on the probit of the CDF, which is a straight line for one normal.
        It bisects on an arcsinh scale, since components may differ in width by many decades.
        """
        weights, means, sds = self._components_that_matter(min(p.min(), 1 - p.max()))
        narrow = 1 / (weights / sds).sum(-1)  # the harmonic mean of the sds
        reach = np.where(narrow < _POINT, 0, (np.abs(means) + 9 * sds).max(-1))
        # An equation for each probability and each distribution.
        goal, row = np.repeat(ndtri(p), len(means)), np.arange(len(p) * len(means)) % len(means)

        def equations(which: Indices, x: Array) -> tuple[Array, Array, float]:
            at = row[which]
            w, sd = weights[at], sds[at]
            z = (x[:, None] - means[at]) / sd
            probit = ndtri(np.vecdot(w, ndtr(z)))
            slope = np.vecdot(w / sd, np.exp(-0.5 * z * z)) * np.exp(0.5 * probit**2)
            return probit - goal[which], slope, _CLOSE

        def middle(which: Indices, low: Array, high: Array) -> Array:
            unit = narrow[row[which]]
            return unit * np.sinh((np.arcsinh(low / unit) + np.arcsinh(high / unit)) / 2)

        start = goal * np.minimum(self.sd.ravel(), np.minimum(2 * narrow, reach))[row]
        x = bracketed_newton(equations, start, -reach[row], reach[row], middle)
        return self.mean + x.reshape(len(p), *self._centre.shape)

    def _components_that_matter(self, tail: float) -> tuple[Array, Array, Array]:
        """Their weights, their means less the mixture's, and their sds: a row a distribution."""
        weights, means, variances = (
            each.reshape(-1, each.shape[-1])
            for each in np.broadcast_arrays(self.weights, self._deviations, self.variances)
        )
        largest = weights.max(0)
        ordered = np.sort(largest)
        kept = largest >= ordered[ordered.cumsum().searchsorted(_NEGLIGIBLE * tail)]
        weights, means, variances = (each.compress(kept, 1) for each in (weights, means, variances))
        return weights, means, np.sqrt(variances) + 1e-300


@dataclass(frozen=True)
class Blend:
    """A mixture of any engines' posteriors of one quantity, with these probabilities."""

    parts: Sequence[Mixture]
    weights: Array

    @cached_property
    def mean(self) -> Array:
        first = self.parts[0].mean  # so that a constant comes out exactly
        return first + self.weights @ [part.mean - first for part in self.parts]

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(self.weights @ [x.sd**2 + (x.mean - self.mean) ** 2 for x in self.parts])

    def between(self, above: float, below: float) -> Array:
        return self.weights @ [part.between(above, below) for part in self.parts]

    def pdf(self, value: float) -> Array:
        return self.weights @ [part.pdf(value) for part in self.parts]

    def quantile(self, p: Array) -> Array:
        """Each lies between the smallest and the largest of the parts'."""
        from scipy.optimize import brentq

        def excess(x: float, chance: float) -> float:
            return (self.weights @ [part.cdf(x) for part in self.parts]).item() - chance

        def root(chance: float, low: float, high: float) -> float:
            if excess(low, chance) >= 0 or excess(high, chance) <= 0:
                return low if excess(low, chance) >= 0 else high
            return brentq(excess, low, high, (chance,), xtol=1e-13 * (high - low), maxiter=500)

        each = np.hstack([part.quantile(p) for part in self.parts])
        return np.array([*map(root, p, each.min(1), each.max(1))])[:, None]
