"""The families of priors on a standard deviation."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, real_number
from bayesstrata.priors.base import ALL_DIGITS, ScalePrior


@dataclass(frozen=True)
class HalfNormal(ScalePrior):
    """The absolute value of a Normal(0, scale).

    >>> print(HalfNormal(5).quantile(0.95).round(2))
    9.8
    """

    scale: float
    family = "half-normal"

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, scale: Any) -> Any:
        return 0.5 * math.log(2 / math.pi) - xp.log(scale) - 0.5 * (tau / scale) ** 2

    def _quantile(self, p: Array) -> Array:
        return self.scale * math.sqrt(2) * special.erfinv(p)


@dataclass(frozen=True)
class HalfCauchy(ScalePrior):
    """The absolute value of a Cauchy(0, scale). The scale is the median.

    >>> print(HalfCauchy(5).quantile(0.5).round(2))
    5.0
    """

    scale: float
    family = "half-cauchy"
    tail_power = 2.0

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, scale: Any) -> Any:
        return math.log(2 / math.pi) - xp.log(scale) - xp.log1p((tau / scale) ** 2)

    def _quantile(self, p: Array) -> Array:
        return self.scale * np.tan(np.pi / 2 * p)


@dataclass(frozen=True)
class HalfT(ScalePrior):
    """The absolute value of `scale` times a Student t with `df` degrees of freedom.

    >>> print(HalfT(df=3, scale=2))
    half-t(3, 2)
    """

    df: float
    scale: float
    family = "half-t"

    @property
    def tail_power(self) -> float:
        return self.df + 1

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, df: Any, scale: Any) -> Any:
        constant = xp.gammaln((df + 1) / 2) - xp.gammaln(df / 2) - 0.5 * xp.log(df * math.pi / 4)
        return constant - xp.log(scale) - (df + 1) / 2 * xp.log1p((tau / scale) ** 2 / df)

    def _quantile(self, p: Array) -> Array:
        return self.scale * special.stdtrit(self.df, (1 + p) / 2)


@dataclass(frozen=True)
class Exponential(ScalePrior):
    """An exponential whose mean is `scale` (not a rate).

    >>> print(Exponential(scale=2).quantile(0.95).round(2))
    5.99
    """

    scale: float
    family = "exponential"

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, scale: Any) -> Any:
        return -xp.log(scale) - tau / scale

    def _quantile(self, p: Array) -> Array:
        return -self.scale * np.log1p(-p)


@dataclass(frozen=True)
class LogNormal(ScalePrior):
    """log tau ~ Normal(mean, sd).

    >>> print(LogNormal(mean=0, sd=1).quantile(0.5))
    1.0
    """

    mean: float
    sd: float
    family = "log-normal"
    power_at_zero = math.inf

    def __post_init__(self) -> None:
        self._require("mean", positive=False)
        self._require("sd")

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, mean: Any, sd: Any) -> Any:
        z = (log_tau - mean) / sd
        return -0.5 * math.log(2 * math.pi) - xp.log(sd) - log_tau - 0.5 * z**2

    def _quantile(self, p: Array) -> Array:
        return np.exp(self.mean + self.sd * special.ndtri(p))

    @property
    def tau_scale(self) -> float:
        return math.exp(self.mean)

    def scaled(self, factor: float) -> Self:
        return replace(self, mean=self.mean + math.log(factor))


@dataclass(frozen=True)
class Gamma(ScalePrior):
    """A gamma on tau, with mean shape / rate.

    >>> print(Gamma(shape=2, rate=0.5).quantile(0.5).round(2))
    3.36
    """

    shape: float
    rate: float
    family = "gamma"
    units = (("rate", -1),)

    @property
    def power_at_zero(self) -> float:
        return self.shape - 1

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, shape: Any, rate: Any) -> Any:
        return shape * xp.log(rate) - xp.gammaln(shape) + (shape - 1) * log_tau - rate * tau

    def _quantile(self, p: Array) -> Array:
        return special.gammaincinv(self.shape, p) / self.rate


@dataclass(frozen=True)
class InverseGamma(ScalePrior):
    """An inverse-gamma on tau squared: 1 / tau^2 ~ Gamma(shape, rate=scale).

    >>> print(InverseGamma(shape=1, scale=1).quantile(0.5).round(2))
    1.2
    """

    shape: float
    scale: float
    family = "inverse-gamma"
    units = (("scale", 2),)
    power_at_zero = math.inf

    @property
    def tail_power(self) -> float:
        return 2 * self.shape + 1

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, shape: Any, scale: Any) -> Any:
        constant = math.log(2) + shape * xp.log(scale) - xp.gammaln(shape)
        return constant - (2 * shape + 1) * log_tau - scale / tau**2

    def _quantile(self, p: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return np.sqrt(self.scale / special.gammainccinv(self.shape, p))


@dataclass(frozen=True)
class Uniform(ScalePrior):
    """Uniform between two bounds. With no upper bound it is flat, and improper.

    >>> print(Uniform(0, 10), Uniform().proper)
    uniform(0, 10) False
    """

    lower: float = 0.0
    upper: float = math.inf
    family = "uniform"
    units = (("lower", 1), ("upper", 1))

    def __post_init__(self) -> None:
        self._require("lower", positive=False)
        if not 0 <= self.lower < self.upper:
            raise DataError(f"A uniform prior needs 0 <= lower < upper, not {self}.")
        if self.lower > 0 and self.upper == math.inf:
            raise DataError(f"Give a uniform prior both bounds, as in uniform(0, {self.lower:g}).")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def power_at_zero(self) -> float:
        return math.inf if self.lower > 0 else 0.0

    @property
    def tail_power(self) -> float:
        return math.inf if self.upper < math.inf else 0.0

    def log_formula(self, xp: Any, tau: Any, log_tau: Any, lower: Any, upper: Any) -> Any:
        shaped_like_tau = 0 * log_tau
        return shaped_like_tau - (xp.log(upper - lower) if self.proper else 0)

    def _quantile(self, p: Array) -> Array:
        return self.lower + p * (self.upper - self.lower)


@dataclass(frozen=True)
class _AroundTypicalError(ScalePrior):
    """A family whose median, if not given, is the root harmonic mean of the sampling variances."""

    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            self._require("scale")

    def for_variances(self, variances: Array, unit: float = 1.0) -> ScalePrior:
        positive = variances[variances > 0]
        if self.scale is not None or not positive.size:
            self._median()
            return self
        return replace(self, scale=float(np.mean(1 / positive) ** -0.5))

    def _median(self) -> float:
        if self.scale is None:
            raise DataError(f"There are no standard errors here to scale {self}. Give it a scale.")
        return self.scale

    def _pymc_parameters(self, name: str) -> list[Any]:
        self._median()
        return super()._pymc_parameters(name)


@dataclass(frozen=True)
class DuMouchel(_AroundTypicalError):
    """p(tau) = s / (s + tau)^2. Left out, s is the root harmonic mean of the sampling variances.

    >>> print(DuMouchel(2).quantile(0.75))
    6.0
    """

    family = "dumouchel"
    tail_power = 2.0

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, s: Any) -> Any:
        return xp.log(s) - 2 * xp.log(s + tau)

    def _quantile(self, p: Array) -> Array:
        return self._median() * p / (1 - p)


@dataclass(frozen=True)
class UniformShrinkage(_AroundTypicalError):
    """p(tau) = 2 tau s^2 / (s^2 + tau^2)^2, which makes s^2 / (s^2 + tau^2) uniform.

    Left out, s is the root harmonic mean of the sampling variances.

    >>> print(UniformShrinkage(2).quantile(0.5))
    2.0
    """

    family = "uniform-shrinkage"
    power_at_zero = 1.0
    tail_power = 3.0

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, s: Any) -> Any:
        return math.log(2) + log_tau - 2 * xp.log(s) - 2 * xp.log1p((tau / s) ** 2)

    def _quantile(self, p: Array) -> Array:
        return self._median() * np.sqrt(p / (1 - p))


@dataclass(frozen=True)
class Jeffreys(ScalePrior):
    """p(tau) proportional to tau sqrt(sum (v + tau^2)^-2), for sampling variances v. Improper.

    >>> Jeffreys().proper
    False
    """

    variances: Array = field(default_factory=lambda: np.empty(0), repr=False, compare=False)
    family = "jeffreys"
    units = ()
    tail_power = 1.0

    def __post_init__(self) -> None:
        if np.ndim(self.variances) != 1:
            raise DataError("The Jeffreys prior takes no parameter. Write it as jeffreys.")

    @property
    def power_at_zero(self) -> float:
        return 1.0 if self.variances.all() else -1.0

    def text(self, digits: int = ALL_DIGITS) -> str:
        return self.family

    def for_variances(self, variances: Array, unit: float = 1.0) -> ScalePrior:
        return Jeffreys(variances)

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, v: Any) -> Any:
        # Relative to the smallest total variance, the sum lies between 1 and n.
        least = v.min() + tau**2
        relative = least[..., None] / (v + tau[..., None] ** 2)
        return log_tau - xp.log(least) + 0.5 * xp.log((relative**2).sum(-1))

    def _pymc_parameters(self, name: str) -> list[Any]:
        if not self.variances.size:
            raise DataError("The Jeffreys prior needs known standard errors. Choose another prior.")
        return super()._pymc_parameters(name)


@dataclass(frozen=True)
class Fixed(ScalePrior):
    """All the probability on one value. A plain number in place of a prior means the same.

    >>> print(Fixed(2))
    fixed(2)
    """

    value: float
    family = "fixed"
    units = (("value", 1),)

    def __post_init__(self) -> None:
        if not real_number(self.value, "A fixed standard deviation") >= 0:
            raise DataError(f"A fixed standard deviation must be 0 or more, not {self.value}.")

    def _quantile(self, p: Array) -> Array:
        return np.full_like(p, self.value)

    def to_pymc(
        self, name: str, dims: str | tuple[str, ...] | None = None, held: float | None = None
    ) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        (value,) = self._pymc_parameters(name)
        lengths = pm.modelcontext(None).dim_lengths
        shape = [lengths[dim] for dim in np.atleast_1d(dims or [])]
        return pm.Deterministic(name, pt.full(shape, value), dims=dims)
