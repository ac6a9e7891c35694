"""A normal model whose posterior is close to that of a model of counts.

It only chooses the sampler's coordinates, so a fault here costs efficiency and never correctness.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.clusters.cluster_layer import ClusterLayer
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.models import Model1
from bayesstrata.strata.population import Population

if TYPE_CHECKING:
    from bayesstrata.strata.counts.counts_model import CountsModel

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_ROUNDS = 8  # at most, of fitting the parabolas
_SETTLED = 0.1  # a change this small, in posterior sds, ends the rounds
_LEAST_INFORMATION = 1e-4  # gives a stratum without data a finite standard error
_WIDEST = 2  # an sd of eta, past which the quadrature would see only the tails


@dataclass(frozen=True, repr=False, eq=False)
class Approximation(Model1):
    """Working estimates and standard errors of eta, under the same population."""

    counts: Any = None

    @cached_property
    def population(self) -> Population:
        return self.counts.population

    @cached_property
    def tau_prior(self) -> ScalePrior:
        """The sampler's target takes this prior, so it must not follow the working variances."""
        return self.counts.tau_prior

    @cached_property
    def tau_cluster_prior(self) -> ScalePrior:
        return self.counts.tau_cluster_prior

    @cached_property
    def cluster_layer(self) -> ClusterLayer | None:
        return self.counts.cluster_layer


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
        working = Strata(
            mean + score / information,
            information**-0.5,
            covariates=model.design[:, 1:],
            cluster=model.cluster,
        )
        normal = Approximation(working, mu=model.mu_prior, counts=model)
        blocks = normal.marginals.mixtures("theta", moments_only=True)
        new_mean, new_sd = np.hstack([[each.mean, each.sd] for each in blocks])
        if (np.abs(new_mean - mean) + np.abs(new_sd - sd) < _SETTLED * new_sd).all():
            break
        # Short, damped steps, since a zero count's parabola can overshoot.
        mean = mean + np.clip(new_mean - mean, -1, 1)
        sd = (sd + np.minimum(new_sd, _WIDEST)) / 2 if sd.any() else np.minimum(new_sd, _WIDEST)
    return normal, new_mean, new_sd
