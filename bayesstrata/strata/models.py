"""The normal models of strata. Each only says what Z, h, T and x are; the rest is shared."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError, FitWarning, listed
from bayesstrata.inputs import matrices
from bayesstrata.inputs.columns import refuse
from bayesstrata.mcmc import sampling
from bayesstrata.priors import Fixed, Flat, HalfCauchy, Normal, UniformShrinkage
from bayesstrata.priors.base import ScalePrior
from bayesstrata.priors.text import as_location_prior, as_scale_prior, is_default
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.data.vectors import Mask
from bayesstrata.strata.estimators import heterogeneity
from bayesstrata.strata.exact import anchor as anchoring
from bayesstrata.strata.exact import existence
from bayesstrata.strata.exact.given_tau import Given, closed_forms
from bayesstrata.strata.exact.posterior import Posterior, integrate
from bayesstrata.strata.exact.reduction import Reduction, reduce
from bayesstrata.strata.normal_fit import StrataFit
from bayesstrata.strata.strata_model import StrataModel

_UNINFORMATIVE = 20  # a standard error this many times the median has no say in the default prior


@dataclass(frozen=True, repr=False, eq=False)
class NormalModel(StrataModel):
    """Y ~ N(theta, Sigma), theta = Z mu + x beta + delta, delta ~ N(h, tau^2 T), theta_s = w'theta.

    `tau` is a prior from `bs.priors`, its text, or a number to hold it fixed. Left out, it is
    scaled to the standard errors: uniform-shrinkage with weights, and half-Cauchy without.
    `mu` is flat or `bs.priors.Normal`.
    """

    strata: Strata
    tau: ScalePrior | float | str | None = None
    mu: Flat | Normal | str = "flat"

    _delta_equation: ClassVar[str] = "delta_i ~ Normal(0, tau^2)"

    def __post_init__(self) -> None:
        self._checked_strata()
        tau = None if is_default(self.tau) else as_scale_prior(self.tau, "tau")
        mu = Flat() if is_default(self.mu) else as_location_prior(self.mu, "mu")
        vars(self).update(tau=tau, mu=mu)
        if isinstance(self.mu, Normal):
            self.mu.arrays(len(self.coefficients))

    def _checked_strata(self) -> Strata:
        if not isinstance(self.strata, Strata):
            raise DataError("A model takes a Strata. Make one with bs.Strata.from_frame(...).")
        return self.strata

    @property
    def delta_mean(self) -> Array:
        """h."""
        return np.zeros(len(self.strata))

    @property
    def delta_covariance(self) -> Array:
        """T, as a vector if it is diagonal."""
        return np.ones(len(self.strata))

    @property
    def anchor(self) -> Array | None:
        """x, or None if the model has no such term."""
        return None

    @property
    def tau_unit(self) -> float:
        """The tau that spreads the strata as much as tau = 1 does in Model 1."""
        T = self.delta_covariance
        return float(self.strata.weight @ (T if T.ndim == 1 else T.diagonal())) ** -0.5

    @property
    def typical_delta(self) -> tuple[float, float]:
        return float(self.delta_mean.mean()), self.tau_unit**-2

    @cached_property
    def tau_prior(self) -> ScalePrior:
        """The prior on tau that is in force."""
        if isinstance(self.tau, ScalePrior):
            return self.tau.for_variances(self.reduction.kernel.v, self.tau_unit)
        return default_tau_prior(self.strata, self.tau_unit)

    @property
    def mu_prior(self) -> Flat | Normal:
        """The prior on mu that is in force."""
        assert isinstance(self.mu, Flat | Normal)
        return self.mu

    @property
    def moment_limit(self) -> float:
        """E(tau^k) is finite for k below this."""
        return existence.moment_limit(self.reduction.kernel, self.tau_prior)

    @property
    def open_ended(self) -> Mask:
        """The strata whose theta no data pin down."""
        return ~self.strata.sampled

    @cached_property
    def typical_variance(self) -> float:
        kernel = self.reduction.kernel
        if not heterogeneity.degrees_of_freedom(kernel):
            return float(kernel.v.mean())
        return heterogeneity.typical_variance(kernel)

    @cached_property
    def reduction(self) -> Reduction:
        """The model in the kernel's terms. Any full matrix is factorised here, once."""
        strata, Z = self.strata, self.design
        Sigma = strata.variance if strata.covariance is None else strata.covariance
        prior = self.mu.arrays(Z.shape[1]) if isinstance(self.mu, Normal) else None
        T, h = self.delta_covariance, self.delta_mean
        return reduce(strata.estimate, Sigma, Z, T, h, self.anchor, prior)

    @cached_property
    def posterior(self) -> Posterior:
        """The exact posterior as arrays, which `exact` reads and `validate` compares with."""
        return integrate(self.reduction.kernel, self.tau_prior)

    def given(self, tau: float) -> Given:
        """The closed forms at one value of tau, from 0 to infinity."""
        return closed_forms(self, integrate(self.reduction.kernel, Fixed(tau)), tau)

    def exact(self, seed: int = 0) -> StrataFit:
        """The posterior by quadrature. The seed matters only if draws are asked for."""
        self.posterior  # noqa: B018  (an improper posterior is refused now, not when printing)
        return StrataFit(self, None, draw_seed=sampling.choose_seed(seed))

    def sample(self, *, form: str = "auto", **settings: Any) -> StrataFit:
        """The posterior by NUTS, diagnosed and validated. A `FitWarning` says if either fails.

        Settings are `seed`, `draws` (1000), `chains` (4), `tune`, `target_accept` and `progress`.
        The forms are those of `to_pymc`; "auto" is "conditional", but "marginal" for many strata
        and "collapsed" for a posterior with two modes.
        """
        run = sampling.Settings.of(settings, target_accept=0.8 if self.anchor is None else 0.9)
        run.check_storage(len(self.strata), "Ask for fewer draws, or use the exact method.")
        self.posterior  # noqa: B018
        from bayesstrata.strata.sampler import forms

        return StrataFit(self, forms.sample(self, form, run)).checked()

    def to_pymc(self, form: str | None = None) -> Any:
        """The model as an ordinary `pm.Model`, to read, sample or extend.

        "noncentred" (the default) and "centred" are the textbook forms. "conditional" has the
        same density in coordinates that make the posterior nearly a standard normal.
        "marginal" also integrates theta out, and so has no theta or theta_s; "collapsed" leaves
        only tau.
        """
        from bayesstrata.strata.sampler import forms

        return forms.build(self, form or forms.readable_form(self))

    def to_state(self) -> dict[str, Any]:
        """Arrays and plain values from which `from_state` makes the same model."""
        priors = {"tau": self.tau_prior.text(), "mu": self.mu_prior.text()}
        return {"strata": self.strata.to_state(), **priors, "tau_is_default": self.tau is None}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The model that `to_state` described."""
        given = {**state, "strata": Strata.from_state(state["strata"])}
        defaults = {"tau": given.pop("tau")} if given.pop("tau_is_default") else {}
        model = cls(**given)
        model._hold_defaults(defaults)
        return model

    def equations(self) -> list[str]:
        """The model's lines as on a blackboard. Normal takes a mean and a variance."""
        mean = "mu" if self.has_one_mean else "z_i'mu"
        term = "" if self.anchor is None else " + beta x_i"
        is_full = self.strata.covariance is not None
        return [
            "Y ~ Normal(theta, Sigma)" if is_full else "Y_i ~ Normal(theta_i, se_i^2)",
            f"theta_i = {mean}{term} + delta_i"
            + ("" if self.has_one_mean else f",  z_i = ({', '.join(self.coefficients)})"),
            *self._delta_equations(),
            "theta_s = sum w_i theta_i",
        ]

    def _delta_equations(self) -> list[str]:
        return [self._delta_equation]

    def priors(self) -> dict[str, str]:
        """The priors in force, as text."""
        return {"mu": str(self.mu), "tau": str(self.tau_prior)}

    def notes(self) -> list[str]:
        """What a reader of any result should know about the model and its data."""
        return self.strata.notes()

    def sections(self) -> list[Section]:
        lines = [f"{name} ~ {prior}" for name, prior in self.priors().items()]
        if self.tau is None:
            lines[1] += "  (default, scaled to the standard errors)"
        return [
            Section(f"{self.name}, {len(self.strata):,} strata", lines="\n".join(self.equations())),
            Section("Priors", lines="\n".join(lines)),
            *(Section("Note", text=note) for note in self.notes()),
        ]


def default_tau_prior(strata: Strata, unit: float = 1.0) -> ScalePrior:
    """A prior whose median is twice a typical standard error, and so follows the data's units.

    With weights it keeps tau from 0, because pooling too much biases theta_s. Without them it is a
    half-Cauchy, whose heavier tail lets mu's interval cover with as few as two strata.
    """
    if strata.census.all() and not np.ptp(strata.estimate):
        return Fixed(0.0)
    v = strata.variance[strata.variance > 0]
    if not v.size:  # a census has no standard errors to take a scale from
        return UniformShrinkage((float(np.nanstd(strata.estimate)) or 1.0) * unit)
    if strata.has_average:
        return UniformShrinkage(2 * math.sqrt(strata.sampled_weight @ strata.variance) * unit)
    informative = v[v < _UNINFORMATIVE**2 * np.median(v)]
    # Two census strata that happen to agree would make a half-Cauchy's posterior improper.
    family = HalfCauchy if strata.census.sum() < 2 else UniformShrinkage
    return family(2 * math.sqrt(np.median(informative)) * unit)


class Model1(NormalModel):
    """DerSimonian and Laird's model: delta_i ~ N(0, tau^2), so mu is a plain mean of the thetas.

    >>> import bayesstrata as bs
    >>> strata = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size")
    >>> round(bs.Model1(strata).given(tau=2).theta_s, 2)
    15.76
    """

    name = "Model 1"


class Model2(NormalModel):
    """Brumback et al.'s model: delta_i ~ N(0, tau^2 / w_i), so mu has the mean of theta_s.

    >>> import bayesstrata as bs
    >>> strata = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size")
    >>> given = bs.Model2(strata, tau=bs.priors.HalfNormal(5)).given(tau=2)
    >>> round(given.mu, 2), round(given.theta_s, 2)
    (16.03, 16.03)
    """

    name = "Model 2"
    _delta_equation = "delta_i ~ Normal(0, tau^2 / w_i)"

    def __post_init__(self) -> None:
        super().__post_init__()
        for note in self._negligible():
            warnings.warn(note, FitWarning, stacklevel=3)

    @property
    def delta_covariance(self) -> Array:
        return 1 / self.strata.weight

    def new_delta_variance(self, weight: float | None) -> float:
        if (size := self.strata.size) is None:
            return len(self.strata) / (weight or 1)
        if weight is None:
            raise DataError("In Model 2 a new stratum's spread depends on its weight. Give one.")
        return float(size.sum()) / weight

    def notes(self) -> list[str]:
        return super().notes() + self._negligible()

    def _negligible(self) -> list[str]:
        tiny = self.strata.weight * len(self.strata) < 1e-6
        if not tiny.any():
            return []
        return [
            f"Strata {listed(self.strata.labels[tiny])} have almost no weight, yet in Model 2 they "
            "pull tau towards 0 and so change theta_s. Remove them, or use another model."
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Anchored(NormalModel):
    """Model 1 plus beta x_i, which lets theta be related to the weights and standard errors.

    x = Sigma w / sqrt(w' Sigma w), centred, and beta ~ Cauchy(0, 1). With a flat prior on beta the
    answer would be the direct estimate; the Cauchy prior lets the data say how far to leave it.
    A stratum with an extreme x may stray further from the line, unless `widened` is False.

    >>> import bayesstrata as bs
    >>> strata = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size")
    >>> print(bs.Anchored(strata).exact().summary().loc["theta_s", "mean"].round(3))
    15.93
    """

    _: KW_ONLY
    widened: bool = True

    name = "Anchored"

    @cached_property
    def _term(self) -> anchoring.Term | None:
        w, sampled = self.strata.sampled_weight, self.strata.sampled
        term = anchoring.term(self.strata.times_covariance(w), w, self.widened)
        if term is None or self.has_one_mean or not isinstance(self.mu, Flat):
            return term
        # If the covariates already span x, the data cannot speak of beta.
        return None if matrices.spans(self.design[sampled], term.x[sampled]) else term

    @property
    def anchor(self) -> Array | None:
        return None if self._term is None else self._term.x

    @property
    def delta_covariance(self) -> Array:
        return super().delta_covariance if self._term is None else self._term.T

    @property
    def tau_unit(self) -> float:
        return 1.0  # tau is the spread of an ordinary stratum, as in Model 1

    def _delta_equations(self) -> list[str]:
        return anchoring.equations(self._term)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"widened": self.widened}

    def priors(self) -> dict[str, str]:
        return super().priors() | ({} if self.anchor is None else {"beta": "cauchy(0, 1)"})


@dataclass(frozen=True, repr=False, eq=False)
class GeneralModel(NormalModel):
    """Any Z, h and T: theta = Z mu + delta, with delta ~ N(h, tau^2 T).

    `Z` replaces the intercept and covariates. `T` is a matrix, or a vector for a diagonal one.
    A Series or DataFrame with labels is aligned to the strata. A full Sigma belongs to `Strata`.

    >>> import bayesstrata as bs
    >>> strata = bs.Strata(estimate=[3, 5, 9], se=[1, 1, 2])
    >>> neighbours = [[1, 0.5, 0], [0.5, 1, 0.5], [0, 0.5, 1]]
    >>> bs.GeneralModel(strata, T=neighbours).given(tau=2).theta.round(1)
    array([3.4, 5.1, 7. ])
    """

    _: KW_ONLY
    Z: ArrayLike | pd.DataFrame | None = None
    h: ArrayLike | pd.Series | None = None
    T: ArrayLike | pd.DataFrame | None = None

    name = "General model"
    _delta_equation = "delta ~ Normal(h, tau^2 T)"

    def __post_init__(self) -> None:
        keys = self._checked_strata().keys
        if self.Z is not None:
            Z = matrices.aligned_rows(self.Z, keys, "Z")
            Z.columns = [f"z{name + 1}" if isinstance(name, int) else str(name) for name in Z]
            matrices.check_columns(Z.to_numpy()[self.strata.sampled], list(Z.columns))
            object.__setattr__(self, "Z", Z)
        if self.h is not None:
            object.__setattr__(self, "h", matrices.aligned_vector(self.h, keys, "h"))
        if self.T is not None:
            object.__setattr__(self, "T", _checked_T(self.T, keys))
        super().__post_init__()

    @property
    def coefficients(self) -> list[str]:
        return list(self.Z.columns) if isinstance(self.Z, pd.DataFrame) else super().coefficients

    @cached_property
    def design(self) -> Array:
        return super().design if self.Z is None else np.asarray(self.Z)

    @property
    def delta_mean(self) -> Array:
        return super().delta_mean if self.h is None else np.asarray(self.h)

    @property
    def delta_covariance(self) -> Array:
        return super().delta_covariance if self.T is None else np.asarray(self.T)

    def new_delta_variance(self, weight: float | None) -> float:
        return 1 / (weight or 1)

    def to_state(self) -> dict[str, Any]:
        own = {"Z": None if self.Z is None else self.design, "Z_names": self.coefficients}
        return super().to_state() | own | {"h": self.h, "T": self.T}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        given = dict(state)
        names = given.pop("Z_names")
        given["Z"] = None if given["Z"] is None else pd.DataFrame(given["Z"], columns=names)
        return super().from_state(given)


def _checked_T(T: Any, keys: matrices.Keys) -> Array:
    labels = keys.labels
    if np.ndim(T) < 2:
        T = matrices.aligned_vector(T, keys, "T")
        place = matrices.stratum_at(labels)
        refuse(T <= 0, place, "T is not positive", "Give a positive relative variance.")
        return T
    T = matrices.aligned_covariance(T, keys, "T")
    if (failing := matrices.first_dependent(T - 1e-12 * np.diag(T.diagonal()))) is not None:
        raise DataError(
            f"T is singular: the delta of stratum {labels[failing]!r} is fixed by those before it. "
            "Add a little to the diagonal."
        )
    return T.diagonal() if np.count_nonzero(T) == len(T) else T


def default_model(strata: Strata, tau: Any = None, mu: Any = "flat") -> NormalModel:
    """Anchored protects a weighted average. Without one, the usual random-effects model serves."""
    kind = Anchored if isinstance(strata, Strata) and strata.has_average else Model1
    return kind(strata, tau, mu)


def fit(strata: Strata, *, tau: Any = None, mu: Any = "flat", **settings: Any) -> StrataFit:
    """Sample the default model: `Anchored` if the strata have weights, and `Model1` if not.

    `tau` and `mu` are the priors, and the other settings are those of `sample`.

    >>> import bayesstrata as bs
    >>> strata = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size")
    >>> bs.fit(strata, seed=1).validate().passed
    True
    """
    return default_model(strata, tau, mu).sample(**settings)
