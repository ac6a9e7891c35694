"""A normal model whose posterior is close to that of a model of counts, or with heavy tails.

It only chooses the sampler's coordinates, so a fault here costs efficiency and never correctness.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.clusters.cluster_layer import ClusterLayer
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.definition.layers import Layer
from bayesstrata.strata.models import Model1
from bayesstrata.strata.population import Population

if TYPE_CHECKING:
    from bayesstrata.strata.counts.counts_model import CountsModel
    from bayesstrata.strata.normal_model import NormalModel

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_ROUNDS = 8  # at most, of fitting the parabolas
_REWEIGHTINGS = 30
_SETTLED = 0.1  # a change this small, in posterior sds, ends the rounds
_LEAST_INFORMATION = 1e-4  # gives a stratum without data a finite standard error
_WIDEST = 2  # an sd of eta, past which the quadrature would see only the tails


@dataclass(frozen=True, repr=False, eq=False)
class Approximation(Model1):
    """Working estimates and standard errors of eta, under the same population made normal."""

    source: Any = None

    @property
    def coefficients(self) -> list[str]:
        return self.source.coefficients

    @cached_property
    def design(self) -> Array:
        return self.source.design

    @cached_property
    def population(self) -> Population:
        return self.source.population._replace(layer=Layer())

    @cached_property
    def tau_prior(self) -> ScalePrior:
        """The sampler's target takes this prior, so it must not follow the working variances."""
        return self.source.tau_prior

    def without_outliers(self) -> "Approximation":
        """Under a Student-t layer, with the variance that the layer would add to each outlier."""
        nu, strata, (Z, T, h, *_) = self.source.nu, self.strata, self.population
        if nu is None:
            return self
        Z, T, y, v = (each[strata.sampled] for each in (Z, T, strata.estimate - h, strata.variance))
        r2 = (y - np.median(y)) ** 2
        tau2 = np.median(r2 / T)
        for _ in range(_REWEIGHTINGS):  # a Student-t regression, with scales v + tau^2 T
            total = v + tau2 * T
            weight = (nu + 1) / (nu + r2 / total)
            root = np.sqrt(weight / total)
            r2 = (y - Z @ np.linalg.lstsq(Z * root[:, None], y * root)[0]) ** 2
            tau2 = max((weight * r2 - v) @ (T / total**2) / ((T / total) ** 2).sum(), tau2 / 4)
        se = np.full(len(strata), np.nan)
        se[strata.sampled] = np.sqrt(v + total * np.maximum(1 / weight - 1, 0))
        return replace(self, strata=Strata(strata.estimate, se, unsampled=~strata.sampled))

    @cached_property
    def tau_cluster_prior(self) -> ScalePrior:
        return self.source.tau_cluster_prior

    @cached_property
    def cluster_layer(self) -> ClusterLayer | None:
        return self.source.cluster_layer


def of_estimates(model: "NormalModel") -> "NormalModel":
    """The model itself, unless its layer is not normal."""
    if model.nu is None:
        return model
    return Approximation(model.strata, mu=model.mu, source=model).without_outliers()


def approximate(model: "CountsModel") -> tuple[Approximation, Array, Array]:
    """Replace each log likelihood by the parabola that fits it where the posterior lies.

    With that model come its posterior means and sds of eta.
    """
    mean = model.likelihood.rough_estimate()
    sd = np.zeros(len(mean))
    for _ in range(_ROUNDS):
        values = model.likelihood.evaluate(mean + sd * _NODES[:, None])
        _, score, information = _WEIGHTS @ values / _WEIGHTS.sum()
        information = np.maximum(information, _LEAST_INFORMATION)
        working = Strata(mean + score / information, information**-0.5, cluster=model.cluster)
        normal = Approximation(working, mu=model.mu_prior, source=model)
        blocks = normal.marginals.mixtures("theta", moments_only=True)
        new_mean, new_sd = np.hstack([[each.mean, each.sd] for each in blocks])
        if (np.abs(new_mean - mean) + np.abs(new_sd - sd) < _SETTLED * new_sd).all():
            break
        # Short, damped steps, since a zero count's parabola can overshoot.
        mean = mean + np.clip(new_mean - mean, -1, 1)
        sd = (sd + np.minimum(new_sd, _WIDEST)) / 2 if sd.any() else np.minimum(new_sd, _WIDEST)
    return normal, new_mean, new_sd
