"""Layers: how the strata are distributed about their linear predictor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, real_number
from bayesstrata.priors import HalfT
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.integrated import densities

_FALSE_ALARMS = 0.05  # the share of normal populations in which some stratum is called outlying


@dataclass(frozen=True)
class Layer:
    """The distribution of each eta = link(theta) about its linear predictor. This one is normal."""

    title = ""  # follows the model's name
    exception = ""  # follows its citation
    spread = "standard deviation"  # what tau is
    unit = ""  # what it is measured in, if not eta

    @property
    def variance(self) -> float:
        """Of delta, over tau^2 T."""
        return 1.0

    @property
    def density(self) -> densities.LayerDensity:
        """For the exact engine."""
        return densities.NORMAL_LAYER

    def equation(self, T: str = "") -> str:
        """`T` is the factor after tau^2, such as " T_i" or " / w_i"."""
        return f"delta_i ~ Normal(0, tau^2{T})"

    def in_pymc(self, name: str, mean: Any, scale: Any, **options: Any) -> Any:
        """Add the etas to the PyMC model in context."""
        import pymc as pm

        return pm.Normal(name, mean, scale, **options)

    def draw(self, mean: Array, delta: Array, tau: Array, rng: np.random.Generator) -> Array:
        """New etas. `delta` are those that a normal layer would have."""
        return mean + delta

    def parameters(self, mu: Array, tau: Array) -> dict[str, Array]:
        """Its usual parameters, if mu and tau are not those."""
        return {}

    def tails(self, prior: ScalePrior, limit: float) -> tuple[ScalePrior, float]:
        """A prior with the tail of a new |delta|, and its limit of moments, given those of tau."""
        return prior, limit

    def outlying_distance(self, count: int, coefficients: int, noise: float = 0.0) -> float:
        """How many times tau from the centre makes one of so many strata an outlier.

        `noise` is a typical sampling variance over tau^2.
        """
        return math.inf

    def notes(self) -> list[str]:
        """What a reader should know of it."""
        return []


@dataclass(frozen=True)
class StudentLayer(Layer):
    """delta_i = tau sqrt(T_i) t_i, where t_i has Student's t distribution."""

    nu: float

    spread = "scale of the Student-t distribution"

    @property
    def title(self) -> str:  # type: ignore[override]
        return f", Student-t({self.nu:g})"

    @property
    def exception(self) -> str:  # type: ignore[override]
        return (
            f", except that a Student-t distribution with {self.nu:g} degrees of freedom and scale "
            "tau took the place of the normal distribution between strata"
        )

    @property
    def variance(self) -> float:
        return self.nu / (self.nu - 2) if self.nu > 2 else math.inf

    @property
    def density(self) -> densities.LayerDensity:
        return densities.student_layer(self.nu)

    def equation(self, T: str = "") -> str:
        operator, _, factor = T.rpartition(" ")
        root = f"{operator} sqrt({factor})" if T else ""
        return f"delta_i = t_i tau{root},  t_i ~ Student-t({self.nu:g})"

    def in_pymc(self, name: str, mean: Any, scale: Any, **options: Any) -> Any:
        import pymc as pm

        return pm.StudentT(name, pm.Data("nu", self.nu), mu=mean, sigma=scale, **options)

    def draw(self, mean: Array, delta: Array, tau: Array, rng: np.random.Generator) -> Array:
        return mean + delta / np.sqrt(rng.chisquare(self.nu, delta.shape) / self.nu)

    def tails(self, prior: ScalePrior, limit: float) -> tuple[ScalePrior, float]:
        return HalfT(self.nu, 1), min(limit, self.nu)

    def outlying_distance(self, count: int, coefficients: int, noise: float = 0.0) -> float:
        """Bonferroni's limit for normal strata, allowing for the error in tau, over tau / sd.

        Fitted to a standard normal, tau solves E[(nu + 1) z^2 / (nu tau^2 + z^2)] = 1.
        """
        z2, tau2 = special.ndtri(np.arange(0.5, 1000) / 1000) ** 2, 1.0
        for _ in range(50):
            tau2 *= np.mean((self.nu + 1) * z2 / (self.nu * tau2 + z2))
        df = max(count - coefficients, 1) * min(self.nu / 2, 1)  # the heaviest tails lose precision
        df *= (1 + noise * tau2) ** 2  # Satterthwaite's, since the sampling variance is known
        return float(special.stdtrit(df, 1 - _FALSE_ALARMS / 2 / count)) / math.sqrt(tau2)

    def notes(self) -> list[str]:
        if self.nu > 2:
            return [f"The standard deviation between strata is {self.variance**0.5:.3g} times tau."]
        centre = " It has no mean either, and mu is its median." if self.nu <= 1 else ""
        return [f"The population of strata has no finite variance, and so no I2.{centre}"]


@dataclass(frozen=True)
class BetaLayer(Layer):
    """theta_i ~ Beta(alpha, beta), with mean expit(mu) and tau = (alpha + beta)^(-1/2)."""

    spread = "spread (alpha + beta)^(-1/2)"
    unit = "1 / sqrt(alpha + beta)"
    density = densities.BETA_LAYER

    def equation(self, T: str = "") -> str:
        return "mu = log(alpha / beta),  tau = (alpha + beta)^(-1/2)"

    def parameters(self, mu: Array, tau: Array) -> dict[str, Array]:
        size = np.maximum(tau, 1e-100) ** -2
        return {"alpha": size * special.expit(mu), "beta": size * special.expit(-mu)}

    def draw(self, mean: Array, delta: Array, tau: Array, rng: np.random.Generator) -> Array:
        """The log of a ratio of gammas, each as Gamma(a + 1) U^(1 / a), which cannot underflow."""
        shapes = np.maximum([*self.parameters(mean, tau).values()], 1e-300)
        logs = np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        return np.where(tau > 0, logs[0] - logs[1], mean)


def checked_nu(nu: Any) -> float | None:
    """The degrees of freedom that a user gave, or None for a normal layer."""
    if nu is None or (nu := real_number(nu, "nu")) == math.inf:
        return None
    if not nu >= 1:
        raise DataError(
            f"nu must be 1 or more, not {nu:g}. 4 is usual; leave it out for a normal population."
        )
    return nu
