"""Events in an amount of exposure, such as person-years, in each stratum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaincinv, gammaln, xlogy

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.core.summaries import tail_probabilities
from bayesstrata.inputs.columns import refuse
from bayesstrata.strata.counts.arms import MOST_TRIALS, Counts
from bayesstrata.strata.counts.counts_model import CountsModel
from bayesstrata.strata.counts.likelihoods import CountLikelihood
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.likelihood import LOG

_LARGEST_MEAN = 1e18  # that NumPy can draw from; only the far tails of a prior reach it


@dataclass(frozen=True, eq=False)
class Poisson(CountLikelihood):
    """y ~ Poisson(exposure exp(eta))."""

    exposure: Array

    @property
    def bounds(self) -> tuple[Array, Array]:
        return np.zeros_like(self.exposure), np.where(self.exposure > 0, np.inf, 0)

    def evaluate(self, eta: Array) -> Array:
        y, expected = self.y, self.exposure * np.exp(eta)
        return np.stack([xlogy(y, expected) - expected - gammaln(y + 1), y - expected, expected])

    def draw(self, eta: Array, rng: np.random.Generator) -> Array:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            expected = np.nan_to_num(self.exposure * np.exp(eta)).clip(max=_LARGEST_MEAN)
        return rng.poisson(expected).astype(float)

    def rough_estimate(self) -> Array:
        """The log rate with half an event added. An unsampled stratum takes the pooled rate."""
        pooled = (self.y.sum() + 0.5) / self.exposure.sum()
        return np.log(np.where(self.informative, self.estimates(self.y + 0.5), pooled))

    def estimates(self, y: Array) -> Array:
        return y / np.where(self.informative, self.exposure, np.nan)

    def potential(self, eta: Any, mean: Array, sd: Array) -> Any:
        import pymc as pm

        y, exposure = pm.Data("events", self.y), pm.Data("exposure", self.exposure)
        return y * eta - exposure * pm.math.exp(eta)


@dataclass(frozen=True, repr=False, eq=False)
class Rates(CountsModel):
    """Poisson counts by stratum. theta_i is a rate, and theta_s the rates' weighted average.

        events_i ~ Poisson(exposure_i theta_i),   log(theta_i) ~ N(mu, tau^2)

    The other arguments are those of `Proportions`. The priors are on the log scale. By default
    `mu` is normal about the log of the pooled rate, so that exposure may be in any unit.

    >>> Rates(events=[0, 3, 12], exposure=[150, 200, 400]).to_frame()["estimate"].tolist()
    [0.0, 0.015, 0.03]
    """

    events: Any
    exposure: Any
    weight: Any = None

    name = "Rates"
    citation = "a Poisson likelihood with normally distributed log rates"
    link, measure, scale = LOG, "rate", "log rate"
    _roles = ("events", "exposure")
    _compared = "rates"
    _data_equations = ("events_i ~ Poisson(exposure_i theta_i)", "log(theta_i)")

    def in_pymc(self, mu: Any, tau: Any, w: Any, normal: Callable[..., Any]) -> None:
        import pymc as pm

        y = pm.Data("events", self.events.astype(np.int64), dims="stratum")
        exposure = pm.Data("exposure", self.exposure, dims="stratum")
        log_rate = normal("log_rate", *self.population.anchored_in_pymc(mu, tau), dims="stratum")
        theta = pm.Deterministic("theta", pm.math.exp(log_rate), dims="stratum")
        pm.Poisson("y", exposure * theta, observed=y, dims="stratum")
        pm.Deterministic("theta_s", w @ theta)

    def _read(self, counts: Counts) -> tuple[CountLikelihood, Strata, dict[str, Any]]:
        if "exposure" not in counts.given:
            raise DataError("Give exposure: each stratum's time at risk, in any unit.")
        y, unsampled = counts.whole("events"), counts.unsampled
        exposure = counts.positive("exposure", "declare the stratum unsampled.", unsampled)
        likelihood = Poisson(y, np.nan_to_num(exposure))
        has_data = unsampled & (likelihood.informative | (y > 0))
        remedy = "Set its events and exposure to 0, or do not declare the stratum unsampled."
        refuse(has_data, counts.place, "An unsampled stratum has data", remedy)
        problem = f"There are over {MOST_TRIALS:,.0f} events"
        refuse(y > MOST_TRIALS, counts.place, problem, "Use a normal model on the estimates.")
        se = likelihood.estimates(np.sqrt(y + 0.5))  # keeps the se of a zero count above 0
        strata = Strata(**counts.strata_arguments(likelihood.estimates(y), se, unsampled))
        return likelihood, strata, {"events": y, "exposure": likelihood.exposure}

    @property
    def _intercept_prior(self) -> tuple[float, float]:
        """With few events, a wide prior on a log would crowd towards 0, and intervals fall short.

        These values keep the coverage of one Poisson mean above 0.9, and 0.95 on average.
        """
        events = self.events.sum()
        return math.log((events + 3) / self.exposure.sum()), min(1.5 + events / 4, 4.0)

    @property
    def _working_variance(self) -> Array:
        pooled = (self.events.sum() + 0.5) / self.exposure.sum()
        return self.likelihood.estimates(np.full(len(self.strata), 1 / pooled))

    def direct(self, level: float = 0.95) -> list[float]:
        """The directly standardised rate, with Fay and Feuer's (1997) gamma interval."""
        used, (below, _, above) = self.strata.sampled, tail_probabilities(level)
        c, y = self.strata.sampled_weight[used] / self.exposure[used], self.events[used]
        value, variance = float(c @ y), float(c**2 @ y)
        lower = _gamma_quantile(value, variance, below) if value else 0.0
        # As if the stratum in which an event counts most had one more.
        upper = _gamma_quantile(value + c.max(), variance + c.max() ** 2, above)
        return [value, math.sqrt(variance), lower, value, upper]

    def own_intervals(self) -> Array:
        """Garwood's exact limits."""
        y, (below, _, above) = self.events, tail_probabilities(0.95)
        limits = [np.where(y > 0, gammaincinv(y, below), 0), gammaincinv(y + 1, above)]
        return self.likelihood.estimates(np.array(limits))

    @property
    def assumptions(self) -> list[str]:
        return [] if self.mu else ["The prior on mu was centred near the log of the pooled rate."]

    def prior_reasons(self) -> dict[str, str]:
        mu = "The default. It is wide, and centred near the log of these data's pooled rate."
        return super().prior_reasons() | ({} if self.mu else {"mu": mu})

    def notes(self) -> list[str]:
        scales = "Every theta is a rate per unit of exposure; mu and tau are on the log scale."
        return [scales, *super().notes()]


def _gamma_quantile(mean: float, variance: float, p: float) -> float:
    return float(gammaincinv(mean**2 / variance, p)) * variance / mean
