"""Mixtures of curves: what `NormalMixture` is to the normal models, for any other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.strata.curves import tables
from bayesstrata.strata.integrated import one_stratum
from bayesstrata.strata.likelihood import IDENTITY, LOG, LOGIT

LINKS = {one_stratum.IDENTITY: IDENTITY, one_stratum.EXP: LOG, one_stratum.EXPIT: LOGIT}
_NEGLIGIBLE = 3e-6  # the total weight of the components that a mixture's curves leave out


def to_theta(eta: Array, link: int) -> Array:
    """The inverse link, kept small enough to have a fourth power."""
    return LINKS[link].to_theta(
        eta.clip(max=one_stratum.LARGEST_LOG) if link == one_stratum.EXP else eta
    )


def smoothed(moments: Array, link: int) -> Array:
    """Moments on scales on which polynomials can follow them."""
    mean, variance, skewness, kurtosis = np.moveaxis(moments, -1, 0)
    with np.errstate(divide="ignore"):
        columns = LINKS[link].to_eta(mean), np.log(variance), *np.arcsinh([skewness, kurtosis])
    return np.stack(columns, -1)


def unsmoothed(values: Array, link: int) -> Array:
    """The inverse of `smoothed`."""
    mean, *others = np.moveaxis(values, -1, 0)
    variance, skewness, kurtosis = np.minimum(others, 300)
    return np.stack(
        [to_theta(mean, link), np.exp(variance), np.sinh(skewness), np.sinh(kurtosis)], -1
    )


def mixed_moments(weights: Array, moments: Array) -> Array:
    """The mean, variance, skewness and excess kurtosis of a mixture, from those of its parts.

    The parts run along the last axis but one, and the four moments along the last.
    """
    means, variances, skewness, kurtosis = np.moveaxis(moments, -1, 0)
    mean = means @ weights
    gaps = means - mean[..., None]
    variance = (variances + gaps**2) @ weights + 1e-300
    unit = np.sqrt(variance)[..., None]
    d, s = gaps / unit, np.sqrt(variances) / unit
    with np.errstate(over="ignore", invalid="ignore"):
        d2, s2, third = d * d, s * s, s * s * s * skewness
        fourth = d2 * d2 + 6 * d2 * s2 + 4 * d * third + s2 * s2 * (kurtosis + 3)
        higher = (d * d2 + 3 * d * s2 + third) @ weights, fourth @ weights - 3
    return np.stack([mean, variance, *higher], -1)


@dataclass(frozen=True)
class CurveMixture:
    """Distributions of total * to_theta(curve(Z)), each mixed over its components.

    `moments` is shaped (node, target, 4), and comes from quadrature and not from the curves. Those
    cost more, so `curves` makes them for the nodes that matter, shaped (node, target, score).
    `weights` is None until the nodes are averaged.
    """

    moments: Array
    curves: Callable[[Mask], Array]
    link: int
    total: Array
    weights: Array | None = None

    @cached_property
    def _moments(self) -> Array:
        if self.weights is None:
            return self.moments
        return mixed_moments(self.weights, self.moments.swapaxes(0, 1))

    @property
    def mean(self) -> Array:
        """The mean."""
        return self._moments[..., 0]

    @property
    def sd(self) -> Array:
        """The standard deviation."""
        return np.sqrt(self._moments[..., 1])

    @property
    def kurtosis(self) -> Array:
        """The fourth standardised moment, 3 for a normal."""
        return self._moments[..., 3] + 3

    def averaged(self, probabilities: Array) -> "CurveMixture":
        """The mixture of the distributions along the first axis, with these probabilities."""
        return replace(self, weights=probabilities.ravel())

    def cdf(self, value: Array | float) -> Array:
        """P(X < value)."""
        return self._tails(value, 1.0)[0]

    def between(self, above: float, below: float) -> Array:
        """P(above < X < below), from the nearer tail so that a small chance keeps its digits."""
        under = self.cdf(above)
        from_top = self._tails(above, -1.0)[0] - self._tails(below, -1.0)[0]
        return np.where(under > 0.5, from_top, self.cdf(below) - under)

    def pdf(self, value: Array | float) -> Array:
        """The density."""
        theta = value / self.total
        slopes = {one_stratum.EXP: theta, one_stratum.EXPIT: theta * (1 - theta)}
        return self._tails(value, 1.0)[1] / np.maximum(
            slopes.get(self.link, 1) * self.total, 1e-300
        )

    def quantile(self, p: Array) -> Array:
        """Quantiles along a new first axis."""
        eta = tables.mixed_quantiles(*self._parts, ndtri(p)).T.reshape(len(p), *self.mean.shape)
        return self.total * to_theta(eta, self.link)

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        """The components that matter: their weights, and (distribution, component, score)."""
        if self.weights is None:
            curves = self.curves(np.ones(len(self.moments), bool))
            return np.ones(1), curves.reshape(-1, 1, curves.shape[-1])
        ordered = np.sort(self.weights)
        kept = self.weights >= ordered[ordered.cumsum().searchsorted(_NEGLIGIBLE)]
        curves = np.ascontiguousarray(self.curves(kept).swapaxes(0, 1))
        return self.weights[kept] / self.weights[kept].sum(), curves

    def _tails(self, value: Array | float, side: float) -> Array:
        theta = np.broadcast_to(value / self.total, self.mean.shape).ravel()
        least, most = LINKS[self.link].to_theta(np.array([-np.inf, np.inf]))
        eta = np.select(
            [theta <= least, theta >= most], [-np.inf, np.inf], LINKS[self.link].to_eta(theta)
        )
        return tables.mixed_tails(*self._parts, eta, side).reshape(2, *self.mean.shape)
