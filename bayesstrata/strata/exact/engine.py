"""What a model needs for an exact answer: an engine, which gives its posterior given tau.

Mixing over tau, summaries, draws, validation and the analyses of priors are written once, against
these protocols. No prior on tau enters an engine, except to choose where its nodes stand.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.exact.quadrature import Panels

type Wanted = Any  # some targets, in whatever form the engine that made them reads


class Mixture(Protocol):
    """An array of distributions: (node, target) given tau, and (target,) once averaged."""

    @property
    def mean(self) -> Array:
        """The mean."""

    @property
    def sd(self) -> Array:
        """The standard deviation."""

    @property
    def kurtosis(self) -> Array:
        """The fourth standardised moment, 3 for a normal."""

    def cdf(self, value: Array | float) -> Array:
        """P(X < value)."""

    def between(self, above: float, below: float) -> Array:
        """P(above < X < below). Either may be infinite."""

    def pdf(self, value: Array | float) -> Array:
        """The density."""

    def quantile(self, p: Array) -> Array:
        """Quantiles along a new first axis."""

    def averaged(self, probabilities: Array) -> "Mixture":
        """The mixture along the first axis, for probabilities shaped (node, 1)."""


class Nodes(Protocol):
    """The posterior given each of some values of tau, which run along the first axis."""

    @property
    def log_likelihood(self) -> Array:
        """log p(y | tau), with every constant in and everything else integrated out."""

    @property
    def components(self) -> int:
        """About how many values one target's mixture holds, over all the nodes."""

    def given_tau(self, targets: Wanted, moments_only: bool = False) -> Mixture:
        """Each target at each node. With `moments_only`, only its mean and sd need be right."""


class Engine[N: Nodes](Protocol):
    """One model's data and its priors on everything but tau."""

    @property
    def unit(self) -> float:
        """A typical standard error, on tau's scale."""

    @property
    def log_tau_range(self) -> tuple[float, float]:
        """Beyond these ends the engine takes tau to be at its limit, 0 or infinity."""

    @property
    def error(self) -> float:
        """The Monte Carlo error of its answers in posterior sds, which is 0 for quadrature."""

    @property
    def tolerance(self) -> float:
        """How far its quadrature may be from a finer one, in posterior sds."""

    @property
    def has_cheap_quantiles(self) -> bool:
        """Whether a routine check can afford those of every theta, or theta_s's a second time."""

    def active_range(self) -> tuple[float, float]:
        """The range of log tau in which the strata go from fully pooled to not pooled."""

    def moment_limit(self, prior: ScalePrior) -> float:
        """Under this prior, E(tau^k | y) is finite for k below this."""

    def check_proper(self, prior: ScalePrior) -> None:
        """Refuse a prior under which there is no posterior, with the reason."""

    def at(self, log_tau: Array) -> N:
        """Condition on each value of log tau, which may be infinite."""

    def resolve(self, priors: Sequence[ScalePrior]) -> tuple[Panels, N]:
        """Panels that resolve the posterior under each of the priors, and their nodes."""

    def finer(self) -> "Engine[N]":
        """The same, with any integrals given tau at a finer resolution."""

    def combinations(self, weights: Array) -> Wanted:
        """The sums weights @ theta, for weights shaped (target, stratum)."""

    def strata(self, index: Indices) -> Wanted:
        """Single thetas."""

    def coefficients(self, Z: Array) -> Wanted:
        """The rows of Z mu, on the link's scale."""

    def new_strata(self, Z: Array, spread: float, h: float = 0.0) -> Wanted:
        """The theta of new strata whose delta has mean h and scale sqrt(spread) tau.

        A spread of 0 gives the typical stratum.
        """

    def extra(self, name: str) -> Wanted:
        """One of the model's `extra_variables`, such as "beta"."""

    def log_predictive(self, mu: Array, tau: Array, *extra: Any, **named: Any) -> Array:
        """log p(y_i | the other y, mu, tau and the extra variables), shaped (draw, stratum)."""

    def draw(self, tau: Array, rng: np.random.Generator) -> dict[str, Array]:
        """For each tau, a draw of "mu", "theta" and each extra variable, along the first axis."""
