"""What the models of counts share: a normal population of log odds, and an exact likelihood."""

import math
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Section, number
from bayesstrata.core.errors import DataError
from bayesstrata.inputs.columns import Saved
from bayesstrata.mcmc import sampling
from bayesstrata.priors import Fixed, Flat, HalfNormal, Normal
from bayesstrata.priors.base import ScalePrior
from bayesstrata.priors.text import as_location_prior, as_scale_prior, is_default
from bayesstrata.strata.counts import likelihoods
from bayesstrata.strata.counts.arms import Counts
from bayesstrata.strata.counts.counts_fit import CountsFit
from bayesstrata.strata.counts.likelihoods import Likelihood
from bayesstrata.strata.data.covariates import Covariates
from bayesstrata.strata.data.strata import Chosen, Strata
from bayesstrata.strata.data.vectors import Mask
from bayesstrata.strata.exact import anchor as anchoring
from bayesstrata.strata.strata_model import StrataModel

_SLOPE_SD = 2.5  # of the default prior, for a factor's contrast or one sd of a number
_TARGET_ACCEPT = 0.95  # a zero count makes a steep wall, which longer steps run into
_MANY_STRATA = 500  # pin tau down, and need short steps anyway
# With fewer, beta could stand in for tau, and the bias that it guards against is small.
_SPARE_STRATA_TO_ANCHOR = 5


@dataclass(frozen=True, repr=False, eq=False)
class CountsModel(StrataModel):
    """eta_i = z_i'mu + beta x_i + delta_i, delta_i ~ N(0, tau^2), theta_s = w'theta.

    A subclass gives the likelihood of eta and the link from theta to eta. Once checked, the fields
    hold plain arrays, so `dataclasses.replace(model, tau=...)` changes a prior.
    """

    _: KW_ONLY
    label: Any = None
    covariates: Any = None
    factors: Any = ()
    formula: str | None = None
    unsampled: Chosen = ()
    tau: ScalePrior | float | str | None = None
    mu: Flat | Normal | str | None = None
    anchored: bool | None = None
    widened: bool = True
    cautious_direct: bool = True
    strata: Strata = field(init=False)  # labels, weights and each stratum's own estimate
    likelihood: Likelihood = field(init=False)

    _roles: ClassVar[tuple[str, ...]]
    _intercept_sd: ClassVar[float]
    _data_equations: ClassVar[tuple[str, str]]  # the likelihood, and the name of eta

    def __post_init__(self) -> None:
        given = {role: getattr(self, role) for role in [*self._roles, "weight", "label"]}
        counts = Counts(given, self.unsampled, self.covariates, self.factors, self.formula)
        likelihood, strata, checked = self._read(counts)
        checked = dict.fromkeys(self._roles) | checked
        checked |= {"strata": strata, "likelihood": likelihood, "unsampled": counts.unsampled}
        checked |= {"weight": strata.given_weight, "label": Saved(strata.labels.tolist())}
        checked |= {"covariates": strata.predictors, "factors": (), "formula": None}
        checked["tau"] = None if is_default(self.tau) else as_scale_prior(self.tau, "tau")
        checked["mu"] = None if is_default(self.mu) else as_location_prior(self.mu, "mu")
        for name, value in checked.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)
        self._check_proper()

    def _read(self, counts: Counts) -> tuple[Likelihood, Strata, dict[str, Any]]:
        """The likelihood, the strata, and the checked counts by field."""
        raise NotImplementedError

    @property
    def _working_variance(self) -> Array:
        """The sampling variance of each estimate of eta if the strata were alike."""
        raise NotImplementedError

    @cached_property
    def typical_variance(self) -> float:
        g = 1 / self._working_variance[likelihoods.informative(self.likelihood)]
        return float((len(g) - 1) / (g.sum() - g @ g / g.sum()) if len(g) > 1 else 1 / g[0])

    @cached_property
    def design(self) -> Array:
        """Z. Covariates are centred, so that the intercept's prior means the same with any."""
        centred = self.strata.covariates - self.strata.weight @ self.strata.covariates
        return np.column_stack([np.ones(len(centred)), centred])

    @cached_property
    def _term(self) -> anchoring.Term | None:
        """As in `Anchored`. None if it is not wanted, or the counts cannot tell beta from mu."""
        used = likelihoods.informative(self.likelihood)
        has_enough = used.sum() - len(self.coefficients) >= _SPARE_STRATA_TO_ANCHOR
        by_default = self.strata.size is not None and has_enough
        if not (by_default if self.anchored is None else self.anchored):
            return None
        w = self.strata.weight * used / (self.strata.weight @ used)
        term = anchoring.term(w * np.where(used, self._working_variance, 0), w, self.widened)
        if term and likelihoods.pins_down(self.likelihood, np.column_stack([self.design, term.x])):
            return term
        return None

    @property
    def anchor(self) -> Array | None:
        """x, or None if the model has no such term."""
        return None if self._term is None else self._term.x

    @property
    def delta_covariance(self) -> Array:
        """The diagonal of T."""
        return np.ones(len(self.strata)) if self._term is None else self._term.T

    @cached_property
    def tau_prior(self) -> ScalePrior:
        """The prior on tau that is in force."""
        if not isinstance(self.tau, ScalePrior):
            return HalfNormal(1.0)
        used = likelihoods.informative(self.likelihood)
        return self.tau.for_variances(self._working_variance[used])

    @cached_property
    def mu_prior(self) -> Flat | Normal:
        """The prior on mu that is in force."""
        if isinstance(self.mu, Flat | Normal):
            return self.mu
        return Normal(0, [self._intercept_sd, *(_SLOPE_SD / self.strata.predictors.scales)])

    @property
    def moment_limit(self) -> float:
        """E(tau^k) is finite for k below this. Only two-sided strata speak against a large tau."""
        flat = len(self.coefficients) * isinstance(self.mu_prior, Flat)
        return self.tau_prior.tail_power + likelihoods.two_sided(self.likelihood).sum() - flat - 1

    @property
    def open_ended(self) -> Mask:
        """The strata whose theta no count bounds on both sides. A probability is always bounded."""
        return ~likelihoods.two_sided(self.likelihood) & (not self.is_probability)

    def _check_proper(self) -> None:
        if isinstance(self.mu_prior, Normal):
            self.mu_prior.arrays(len(self.coefficients))
        elif not likelihoods.pins_down(self.likelihood, self.design):
            raise DataError(
                "The posterior is improper: the zero counts leave mu unbounded, and its prior is "
                "flat. Use a normal prior, such as the default."
            )
        if self.tau_prior == Fixed(math.inf):
            raise DataError("An infinite tau has no density to sample. Give tau a prior.")
        if self.moment_limit <= 0:
            raise DataError(
                f"The posterior is improper: the {self.tau_prior} prior on tau needs more strata "
                "without a zero count. Use a prior with a lighter tail, such as the default."
            )

    def sample(self, *, form: str = "conditional", **settings: Any) -> CountsFit:
        """The posterior by NUTS. A `FitWarning` says if the diagnostics fail.

        Settings are `seed`, `draws` (1000), `chains` (4), `tune`, `target_accept` and
        `progress`. The forms are those of `to_pymc`.
        """
        target_accept = _TARGET_ACCEPT if len(self.strata) < _MANY_STRATA else 0.8
        run = sampling.Settings.of(settings, target_accept=target_accept)
        run.check_storage(2 * len(self.strata))
        from bayesstrata.strata.counts import counts_forms

        return CountsFit(self, counts_forms.sample(self, form, run)).checked()

    def to_pymc(self, form: str = "noncentred") -> Any:
        """The model as an ordinary `pm.Model`, to read, sample or extend.

        "noncentred" and "centred" are the textbook forms. "conditional" has the same density in
        coordinates that make the posterior nearly a standard normal, for small and large strata.
        """
        from bayesstrata.strata.counts import counts_forms

        return counts_forms.build(self, form)

    def to_state(self) -> dict[str, Any]:
        """Arrays and plain values from which `from_state` makes the same model."""
        counts = {role: getattr(self, role) for role in self._roles}
        return counts | {
            "weight": self.strata.given_weight,
            "label": self.strata.labels.tolist(),
            "covariates": self.strata.predictors.to_state(),
            "unsampled": self.unsampled,
            "tau": self.tau_prior.text(),
            "mu": self.mu_prior.text(),
            "defaults": [name for name in ("tau", "mu") if getattr(self, name) is None],
            "anchored": self.anchor is not None,
            "widened": self.widened,
            "cautious_direct": self.cautious_direct,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The model that `to_state` described."""
        given = {**state, "label": Saved(state["label"])}
        given["covariates"] = Covariates.from_state(given["covariates"])
        defaults = {name: given.pop(name) for name in given.pop("defaults")}
        model = cls(**given)
        model._hold_defaults(defaults)
        return model

    def data_table(self) -> pd.DataFrame:
        return self.to_frame()

    def to_frame(self) -> pd.DataFrame:
        """A row for each stratum: its weight, its counts and its own estimate."""
        counts = {role: getattr(self, role) for role in self._roles}
        whole = {role: n.astype(int) for role, n in counts.items() if n is not None}
        table = {"weight": self.strata.weight, **whole, "estimate": self.own_estimates()}
        return pd.DataFrame(table, self.strata.labels.rename("stratum"))

    def equations(self) -> list[str]:
        """The model's lines as on a blackboard. Normal takes a mean and a variance."""
        (likelihood, eta), strata = self._data_equations, self.strata
        mean = "mu" if self.has_one_mean else "z_i'mu"
        term = "" if self.anchor is None else " + beta x_i"
        centres = zip(strata.covariate_names, strata.weight @ strata.covariates, strict=True)
        terms = [f"{name} {'-+'[int(c < 0)]} {number(abs(c))}" for name, c in centres]
        return [
            likelihood,
            f"{eta} = {mean}{term} + delta_i",
            *[f"z_i = (1, {', '.join(terms)})"] * (not self.has_one_mean),
            *anchoring.equations(self._term),
            "theta_s = sum w_i theta_i",
        ]

    def priors(self) -> dict[str, str]:
        """The priors in force, as text."""
        priors = {"mu": str(self.mu_prior), "tau": str(self.tau_prior)}
        return priors | ({} if self.anchor is None else {"beta": "cauchy(0, 1)"})

    def notes(self) -> list[str]:
        """What a reader of any result should know about the model and its data."""
        return self.strata.notes()

    def sections(self) -> list[Section]:
        lines = [
            f"{name} ~ {prior}" + "  (default)" * (getattr(self, name, "") is None)
            for name, prior in self.priors().items()
        ]
        return [
            Section(f"{self.name}, {len(self.strata):,} strata", lines="\n".join(self.equations())),
            Section("Priors", lines="\n".join(lines)),
            *(Section("Note", text=note) for note in self.notes()),
        ]
