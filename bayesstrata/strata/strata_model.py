"""What every model of strata shares, whatever its likelihood: above all, the question it answers.

With weights the question is theta_s, the weighted average of these strata. Without them nobody has
defined an average, so it is mu, the mean of the population that the strata come from.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.display import Printable, Section
from bayesstrata.core.errors import DataError, listed
from bayesstrata.mcmc.sampling import choose_seed
from bayesstrata.mcmc.validation import Validation
from bayesstrata.priors import Flat, Normal
from bayesstrata.priors.base import ScalePrior
from bayesstrata.priors.text import parse
from bayesstrata.strata.clusters import cluster_layer
from bayesstrata.strata.clusters.cluster_layer import ClusterLayer
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.exact.engine import Engine
from bayesstrata.strata.exact.marginals import Marginals
from bayesstrata.strata.exact.posterior import Posterior, integrate
from bayesstrata.strata.likelihood import IDENTITY, Likelihood, Link
from bayesstrata.strata.population import Layer, Population
from bayesstrata.strata.sampler import exact_checks

if TYPE_CHECKING:
    import xarray as xr

    from bayesstrata.analyses.sensitivity_results import PowerScaling, Sensitivity
    from bayesstrata.strata.exact_fit import ExactFit
    from bayesstrata.strata.sampled_fit import SampledStrataFit
    from bayesstrata.strata.strata_fit import StrataFit
    from bayesstrata.strata.strata_replicates import StrataSimulator

CHOSEN = "Chosen by the analyst."
MCMC_ONLY = "With clusters, only normal estimates and a normal layer have one."
NO_WEIGHTS = (
    "No weights were given, so the headline is {}. To make it theta_s, give weights, or "
    'weight="equal" (--weight equal).'
)


def average_in_words(strata: Any) -> str:
    """What theta_s is."""
    average = "plain" if strata.size is None else "weighted"
    return f"the {average} average of the true values in these strata"


class StrataModel(Printable):
    """A likelihood and a population. It meets the `Model` protocol.

    A subclass gives the attributes below, and the methods that raise NotImplementedError.
    """

    name: ClassVar[str]
    citation: ClassVar[str]  # completes "We analysed 12 strata with ..."
    link: ClassVar[Link] = IDENTITY
    measure: str = "estimate"  # what theta is
    scale: str = ""  # what mu is, if the link makes it something else
    _default_mark: ClassVar[str] = "(default)"

    strata: Strata
    tau: Any  # the priors as given; None means the default
    mu: Any
    tau_cluster: Any = None
    nu: float | None = None  # of a Student-t layer
    per: float = 1.0  # the size to which theta refers, as in a rate per 100,000

    @cached_property
    def likelihood(self) -> Likelihood:
        """How the data arise from the thetas."""
        raise NotImplementedError

    @cached_property
    def population(self) -> Population:
        """Where the thetas come from: by default as in Model 1."""
        return Population.of(self.design).with_tails(self.nu)

    @property
    def layer(self) -> Layer:
        """The distribution of the strata about their linear predictor."""
        return self.population.layer

    @property
    def title(self) -> str:
        """The name, with any unusual layer."""
        return self.name + self.layer.title

    @cached_property
    def engine(self) -> Engine[Any]:
        """The posterior given tau, on which everything exact rests."""
        from bayesstrata.strata.integrated.lattice import Lattice  # which loads Numba

        return Lattice(
            self.likelihood, self.layer.density, self.link, self.population, self.mu_prior
        )

    @property
    def has_exact(self) -> bool:
        """Whether it has an engine, and so an answer that needs no sampler."""
        return True

    @property
    def has_closed_form(self) -> bool:
        """Whether that engine is the normal kernel, whose algebra some results use directly."""
        return False

    @property
    def in_user_units(self) -> bool:
        """Whether mu and tau are in the units of the user's estimates, and not on a set scale."""
        return self.measure == StrataModel.measure

    @property
    def extra_variables(self) -> list[str]:
        """Its single parameters other than mu and tau. Each needs a `meaning` and `row_limits`."""
        return [name for name in self.priors() if name not in ("mu", "tau")]

    @cached_property
    def cluster_layer(self) -> ClusterLayer | None:
        """What its clusters add to it, if the strata have any."""
        return ClusterLayer(self, self.strata.clusters) if self.strata.clusters else None

    @cached_property
    def tau_cluster_prior(self) -> ScalePrior:
        """The prior in force, if there are clusters."""
        raise NotImplementedError

    @property
    def sampling_variances(self) -> Array:
        """Those of the informative strata, in the units of tau^2. Some priors are made of them."""
        raise NotImplementedError

    @property
    def default_tau_prior(self) -> ScalePrior:
        """The prior on tau if none is given."""
        raise NotImplementedError

    @property
    def tau_unit(self) -> float:
        """The tau that spreads the strata as much as tau = 1 does in Model 1."""
        return 1.0

    @cached_property
    def tau_prior(self) -> ScalePrior:
        """The prior in force."""
        if isinstance(self.tau, ScalePrior):
            return self.tau.for_variances(self.sampling_variances, self.tau_unit)
        return self.default_tau_prior

    @cached_property
    def mu_prior(self) -> Flat | Normal:
        """The prior in force."""
        return self.mu

    @cached_property
    def typical_variance(self) -> float:
        """Higgins and Thompson's, in the units of tau^2."""
        raise NotImplementedError

    def in_pymc(self, mu: Any, tau: Any, w: Any, normal: Callable[..., Any]) -> None:
        """The model's PyMC lines, given the priors' variables. With covariates, `mu` is Z mu.

        `normal` is `pm.Normal`, adapted to the layer, a non-centred form and unusual strata.
        """
        raise NotImplementedError

    def to_pymc(self, form: Any = ...) -> Any:
        """The model as an ordinary `pm.Model`."""
        raise NotImplementedError

    def _theta_equations(self) -> list[str]:
        """The lines of `equations` that tie the thetas to the data and to mu."""
        raise NotImplementedError

    def prior_reasons(self) -> dict[str, str]:
        """Why mu and tau have their priors, for the report."""
        raise NotImplementedError

    @property
    def moment_limit(self) -> float:
        """E(tau^k) is finite for k below this."""
        return self.engine.moment_limit(self.tau_prior)

    @property
    def open_ended(self) -> Mask:
        """The strata whose theta no data pin down."""
        return ~self.likelihood.informative

    @property
    def anchor(self) -> Array | None:
        """x, or None if the model has no such term."""
        return self.population.x

    @property
    def root_T(self) -> Array:
        """A square root of T, as a vector if it is diagonal."""
        return np.sqrt(self.population.T)

    def priors(self) -> dict[str, str]:
        """The priors in force, as text."""
        priors = {"mu": str(self.mu_prior), "tau": str(self.tau_prior)}
        priors |= {"tau_cluster": str(self.tau_cluster_prior)} if self.strata.clusters else {}
        return priors if self.anchor is None else priors | {"beta": "cauchy(0, 1)"}

    def prior_keywords(self) -> dict[str, Any]:
        """The priors in force as `with_priors` takes them."""
        priors = {"tau": self.tau_prior, "mu": self.mu_prior}
        return priors | ({"tau_cluster": self.tau_cluster_prior} if self.strata.clusters else {})

    def with_priors(self, **priors: Any) -> Self:
        """The same model under other priors."""
        return replace(self, **priors)  # type: ignore[type-var]

    @property
    def simulator(self) -> "StrataSimulator":
        """What predictive checks and calibration draw from."""
        from bayesstrata.strata.strata_replicates import StrataSimulator

        return StrataSimulator(self)

    def fit_of(self, draws: "xr.DataTree") -> "SampledStrataFit":
        """The fit whose posterior is these draws."""
        from bayesstrata.strata.sampled_fit import SampledStrataFit

        return SampledStrataFit(self, draws)

    @cached_property
    def posterior(self) -> Posterior[Any]:
        """The exact posterior as arrays, which `exact` reads and `validate` compares with."""
        if not self.has_exact:
            raise DataError(
                f"This {self.name} model has no exact answer. {MCMC_ONLY} Use sample()."
            )
        return integrate(self.engine, self.tau_prior)

    @property
    def marginals(self) -> Marginals:
        """The exact posterior of each variable."""
        return Marginals(self, self.posterior, self.tau_prior)

    def exact(self, seed: int = 0) -> "ExactFit":
        """The posterior by quadrature. The seed matters only if draws are asked for."""
        from bayesstrata.strata.exact_fit import ExactFit

        self.posterior  # noqa: B018  (an improper posterior is refused now, not when printing)
        return ExactFit(self, choose_seed(seed))

    def validate(self, idata: Any, *, var_name: str = "theta") -> Validation:
        """Hold the draws of a hand-written model against this one's exact answer.

        It compares whichever of theta_s, mu, tau and theta (or `var_name`) the draws have. The
        result's `passed` is the verdict, and printing it says what is off and by how much.
        """
        from bayesstrata.strata.requirements import exact_model
        from bayesstrata.strata.thetas.marking import mark

        return mark(exact_model(self, "Validation"), idata, var_name)

    def check_draws(self, fit: "SampledStrataFit") -> Validation:
        """Compare a fit's draws with this model's exact posterior."""
        if self.has_exact:
            return exact_checks.against_exact(fit, self)
        verdict = (
            f"The draws were not validated against an exact answer. {MCMC_ONLY} "
            "They rest on the diagnostics alone."
        )
        return Validation(None, verdict, pd.DataFrame())

    def siblings(self) -> dict[str, "StrataModel"]:
        """The usual other populations for the same data, by name."""
        return {}

    def exact_sensitivity(
        self, priors: Mapping[str, Any] | None, all_models: bool | None, level: float
    ) -> "Sensitivity":
        """What `bs.sensitivity` returns."""
        from bayesstrata.strata.analyses.exact_sensitivity import sensitivity

        if all_models and not self.in_user_units:
            raise DataError("Only the normal strata models can be compared. Leave all_models out.")
        if all_models is None:  # the other two models are there to protect a weighted average
            all_models = priors is None and self.strata.has_average and self.in_user_units
        return sensitivity(self, priors, all_models, level)

    def exact_power_scaling(self, names: Sequence[str] | None) -> "PowerScaling":
        """What `bs.power_scaling` returns: from the closed form, or from independent draws."""
        from bayesstrata.analyses import reweighting
        from bayesstrata.strata.analyses.exact_power import power_scaling

        if self.has_closed_form:
            return power_scaling(self, names)
        return reweighting.power_scaling(self.fit_of(self.exact().stored), names)

    def exact_leave_one_out(self, by: str | None) -> Any:
        """What `bs.leave_one_out` returns."""
        from bayesstrata.strata.analyses.leave_one_out import leave_one_out

        return leave_one_out(self, by)

    def exact_comparison(self, models: Mapping[str, Any], prior: Any) -> Any:
        """What `bs.compare_models` returns for models like this one."""
        from bayesstrata.strata.analyses.comparison import by_bayes_factors

        return by_bayes_factors(models, prior)

    def rivals(self) -> dict[str, Any]:
        """The models, itself among them, that `bs.compare_models` takes if given only this one."""
        from bayesstrata.strata.analyses.comparison import usual_models

        return usual_models(self)

    def scored_data(self) -> dict[str, Array]:
        """The data whose log density is a score, by what can be left out: the usual first."""
        data, clusters = np.append(self.likelihood.y, self.own_estimates()), self.strata.clusters
        whole = {"cluster": np.append(data, clusters.index)} if clusters and self.has_exact else {}
        return whole | {"stratum": data}

    def without(self, stratum: int) -> Self:
        """The same priors and population, with one more stratum unsampled."""
        other = self.with_priors(**self.prior_keywords(), **self._unsampled(stratum))
        vars(other)["population"] = self.population
        return other

    def _unsampled(self, stratum: int) -> dict[str, Any]:
        """The fields that change when a stratum loses its data."""
        return {"strata": self.strata.without(stratum)}

    def notes(self) -> list[str]:
        """What a reader of any result should know about the model and its data."""
        return [*self.layer.notes(), *self.strata.notes()]

    def findings(self, fit: "StrataFit") -> list[str]:
        """What a reader should know about the headline of one fit."""
        return []

    @property
    def assumptions(self) -> list[str]:
        """Sentences for the methods paragraph."""
        return []

    def figures(self, fit: "StrataFit") -> dict[str, Any]:
        """What this kind of model adds to a fit's JSON."""
        return {}

    def equations(self) -> list[str]:
        """The model's lines as on a blackboard. Normal takes a mean and a variance."""
        lines = [*self._theta_equations(), *self._delta_equations()]
        lines += [cluster_layer.EQUATION] if self.strata.clusters else []
        return [*lines, "theta_s = sum w_i theta_i"]

    @property
    def _linear_predictor(self) -> str:
        mean = "mu" if self.has_one_mean else "z_i'mu"
        mean += " + alpha_j" if self.strata.clusters else ""
        return f"{mean} + delta_i" if self.anchor is None else f"{mean} + beta x_i + delta_i"

    def _delta_equations(self) -> list[str]:
        return self.population.anchored_equations()

    def structure(self, text: str = "") -> Section:
        """The equations, as printed."""
        title = f"{self.title}, {self.strata.counted}"
        return Section(title, lines="\n".join(self.equations()), text=text)

    def prior_section(self) -> Section:
        """The priors, as printed."""
        lines = {name: f"{name} ~ {prior}" for name, prior in self.priors().items()}
        for name in self.prior_keywords():
            if getattr(self, name) is None:
                lines[name] += f"  {self._default_mark}"
        return Section("Priors", lines="\n".join(lines.values()))

    def sections(self) -> list[Section]:
        notes = (Section("Note", text=note) for note in self.notes())
        return [self.structure(), self.prior_section(), *notes]

    @property
    def coefficients(self) -> list[str]:
        """The names of the columns of Z."""
        return ["Intercept", *self.strata.covariate_names]

    @property
    def has_one_mean(self) -> bool:
        """Whether mu is a single number, common to all strata."""
        return self.coefficients == ["Intercept"]

    @cached_property
    def design(self) -> Array:
        """Z, shaped (stratum, coefficient)."""
        return np.column_stack([np.ones(len(self.strata)), self.strata.covariates])

    def data_table(self) -> pd.DataFrame:
        """A row for each stratum: its weight and its data."""
        return self.strata.data_table()

    def constants(self) -> dict[str, Array]:
        """The columns beside y, which are stored with any draws."""
        return {"se": self.strata.working_se, "weight": self.strata.weight}

    def with_data(self, y: Array) -> Self:
        """The same design with other estimates or counts of events. Default priors follow them."""
        return self.with_priors(strata=self.strata.with_estimates(y))

    def to_frame(self) -> pd.DataFrame:
        """The same, with all else that was given."""
        return self.strata.to_frame()

    def shortened(self, table: pd.DataFrame) -> pd.DataFrame:
        """The data and the posteriors of the strata, in columns that fit a printed line."""
        return table

    def centred(self, Z: Array) -> Array:
        """Rows of covariates as the user gives them, as rows of `design`."""
        return Z

    def direct(self, level: float = 0.95) -> list[float]:
        """The direct estimate of theta_s, its standard error, and lower limit, itself, upper."""
        return self.strata.direct_interval(level)

    def own_estimates(self) -> Array:
        """Each stratum's estimate from its own data alone; NaN if it has none."""
        return self.strata.estimate

    def own_intervals(self) -> Array:
        """The lower and upper 95% confidence limits of each stratum, from its own data alone."""
        return self.strata.own_intervals()

    def new_delta_variance(self, weight: float | None) -> float:
        """The T of a new stratum with this weight. Off an anchored line, it is an ordinary one."""
        if self.anchor is None and (self.population.T != 1).any():
            raise NotImplementedError("A model whose T is not 1 must say what a new stratum's is.")
        return 1.0

    @property
    def typical_delta(self) -> tuple[float, float]:
        """The mean h, and the variance over tau^2, of a typical stratum's delta."""
        return 0.0, 1.0

    @property
    def centre(self) -> str:
        """The centre of the population as one number on theta's scale: mu itself where it can."""
        is_mu = self.has_one_mean and self.link is IDENTITY and not self.typical_delta[0]
        return "mu" if is_mu else "theta_typical"

    @property
    def headline(self) -> str:
        """The quantity that results lead with, and that a question is about unless it names one."""
        return "theta_s" if self.strata.has_average else self.centre

    @property
    def variables(self) -> list[str]:
        """The variables that a summary lists, in order."""
        taus, rows = ["tau"], ["theta"]
        if self.strata.clusters:
            taus, rows = ["tau", "tau_cluster"], ["mu_cluster", "theta"]
        if self.strata.has_average:
            return ["theta_s", "mu", *taus, *rows]
        taus += ["I2"] if self.layer.variance < np.inf else []
        return [*dict.fromkeys(["mu", self.centre]), *taus, "theta_new", "theta_s", *rows]

    def labels(self, variable: str) -> list[str]:
        """The rows of a variable, as a summary names them."""
        if variable == "theta":
            return ("theta[" + self.strata.labels + "]").tolist()
        if variable == "mu_cluster" and self.strata.clusters:
            return ("mu_cluster[" + self.strata.clusters.labels + "]").tolist()
        if variable == "mu" and not self.has_one_mean:
            return [f"mu[{name}]" for name in self.coefficients]
        return [variable]

    def meaning(self, variable: str) -> str:
        """A variable in plain words."""
        where = "" if self.has_one_mean else " at the average of the covariates"
        mean = f"the mean {self.scale} in" if self.scale else "the mean of"
        meanings = {
            "theta_s": average_in_words(self.strata),
            "mu": f"{mean} the population that the strata come from"
            if self.has_one_mean
            else "the coefficients of the regression in the population of strata",
            "theta_typical": f"the {self.measure} in the median stratum of the population{where}"
            if self.scale
            else f"the mean of the population of strata{where}",
            "tau": f"the {self.layer.spread} between strata",
            "I2": "the percentage of a typical estimate's variance that lies between strata",
            "theta_new": f"the true value in a new stratum{where}",
            "beta": "the slope on x, which grows with a stratum's weight and sampling variance",
        }
        if self.strata.clusters:
            meanings |= cluster_layer.meanings(self.scale, where)
        return meanings[variable]

    def explain(self, *variables: str) -> str:
        """A sentence for each variable."""
        return " ".join(f"{name} is {self.meaning(name)}." for name in variables)

    def is_positive(self, name: str) -> bool:
        """Whether a variable can only be positive."""
        return name.startswith("tau") or (name.startswith("theta") and self.link.is_positive)

    def row_limits(self, name: str, limit: float, prior: ScalePrior | None = None) -> Array:
        """For each row of a variable, the order below which its moments exist, given tau's.

        `prior` is that on tau, if it is not the model's own.
        """
        is_flat = isinstance(self.mu_prior, Flat)
        tails, of_delta = self.layer.tails(prior or self.tau_prior, limit)
        theta, mu = self.link.moment_limit(tails, of_delta), np.full(len(self.coefficients), limit)
        if is_flat and of_delta < limit:  # a coefficient that rests on one stratum has its tails
            Z = self.design[self.likelihood.two_sided]
            inverse = np.linalg.pinv(Z)
            alone = np.isclose(np.vecdot(Z, inverse.T), 1)
            mu[(np.abs(inverse[:, alone]) > 1e-9).any(1)] = of_delta
        # Whatever no data pin down is as wide as tau makes it.
        order: Any
        is_open, order = {
            "theta_s": ([self.open_ended.any()], theta),
            "theta": (self.open_ended, theta),
            "theta_typical": ([is_flat], self.link.moment_limit(tails, mu.min())),
            "theta_new": ([True], theta),
            "mu": ([is_flat] * len(self.coefficients), mu),
            "tau": ([True], limit),
            "beta": ([True], limit + 1),  # a Cauchy, cut off at about tau
            "I2": ([False], limit),
            "tau_cluster": ([False], limit),
            "mu_cluster": ([is_flat], limit),
        }[name]
        limits, layer = np.where(np.asarray(is_open), order, np.inf), self.cluster_layer
        return limits if layer is None else np.minimum(limits, layer.row_limits(name, limit))

    def I2(self, tau: Array) -> Array:
        """The percentage of variance between strata. With clusters, give the total tau."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(tau > 0, 100 / (1 + self._tau2_at_half / tau**2), 0.0)

    def tau_at(self, I2: Array) -> Array:
        """The inverse of `I2`, extended so that limits outside 0 to 100 exclude nothing."""
        with np.errstate(divide="ignore", invalid="ignore"):
            tau = np.sqrt(self._tau2_at_half * I2 / (100 - I2))
        return np.select([I2 < 0, I2 >= 100], [-np.inf, np.inf], tau)

    @property
    def _tau2_at_half(self) -> float:
        """The tau^2 at which I2 is 50."""
        if self.layer.variance == np.inf:
            raise DataError("With nu of 2 or less the strata have no finite variance, and no I2.")
        return self.typical_variance / self.layer.variance

    def _check_tails(self) -> None:
        """A Student-t layer needs an integral for each stratum, over its own sampling error."""
        if not self.nu:
            return
        strata = self.strata
        if strata.census.any():
            raise DataError(
                f"nu cannot be used with census strata: {listed(strata.labels[strata.census])}. "
                "Give them a small standard error, or leave out nu."
            )
        if strata.covariance is not None or strata.clusters or self.population.T.ndim == 2:
            raise DataError(
                "nu needs independent strata, but these have correlated errors, clusters or a "
                "full T. Leave out nu, or combine correlated estimates into one."
            )

    def _hold_defaults(self, priors: Mapping[str, Any]) -> None:
        """Keep a saved fit's default priors as they were, whatever today's rule would give."""
        vars(self).update({f"{name}_prior": parse(text) for name, text in priors.items()})
