"""What every model of strata shares, whatever its likelihood: above all, the question it answers.

With weights the question is theta_s, the weighted average of these strata. Without them nobody has
defined an average, so it is mu, the mean of the population that the strata come from.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Printable
from bayesstrata.priors.text import parse
from bayesstrata.strata.data.strata import Strata

NO_WEIGHTS = (
    "No weights were given, so the headline is {}. To make it theta_s, give weights, or "
    'weight="equal" (--weight equal).'
)


class StrataModel(Printable):
    """link(theta_i) = z_i'mu + beta x_i + delta_i, with a likelihood that a subclass gives."""

    strata: Strata
    name: ClassVar[str]
    is_probability: ClassVar[bool] = False  # whether theta is one, and mu its log odds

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

    def direct(self, level: float = 0.95) -> list[float]:
        """The direct estimate of theta_s, its standard error, and lower limit, itself, upper."""
        return self.strata.direct_interval(level)

    def own_estimates(self) -> Array:
        """Each stratum's estimate from its own data alone; NaN if it has none."""
        return self.strata.estimate

    def own_intervals(self) -> Array:
        """The lower and upper 95% confidence limits of each stratum, from its own data alone."""
        return self.strata.own_intervals()

    def link(self, theta: Array) -> Array:
        """theta on the scale of mu."""
        return theta

    def inverse_link(self, eta: Array) -> Array:
        """theta, from its value on the scale of mu."""
        return eta

    def new_delta_variance(self, weight: float | None) -> float:
        """The T of a new stratum with this weight."""
        return 1.0

    @property
    def typical_delta(self) -> tuple[float, float]:
        """The mean h, and the variance over tau^2, of a typical stratum's delta."""
        return 0.0, 1.0

    @property
    def centre(self) -> str:
        """The centre of the population as one number on theta's scale: mu itself where it can."""
        is_mu = self.has_one_mean and not self.is_probability and not self.typical_delta[0]
        return "mu" if is_mu else "theta_typical"

    @property
    def headline(self) -> str:
        """The quantity that results lead with, and that a question is about unless it names one."""
        return "theta_s" if self.strata.has_average else self.centre

    @property
    def variables(self) -> list[str]:
        """The variables that a summary lists, in order."""
        if self.strata.has_average:
            return ["theta_s", "mu", "tau", "theta"]
        return [*dict.fromkeys(["mu", self.centre]), "tau", "I2", "theta_new", "theta_s", "theta"]

    def meaning(self, variable: str) -> str:
        """A variable in plain words."""
        average = "plain" if self.strata.size is None else "weighted"
        where = "" if self.has_one_mean else " at the average of the covariates"
        mean = "the mean log odds in" if self.is_probability else "the mean of"
        return {
            "theta_s": f"the {average} average of the true values in these strata",
            "mu": f"{mean} the population that the strata come from"
            if self.has_one_mean
            else "the coefficients of the regression in the population of strata",
            "theta_typical": f"the proportion in the median stratum of that population{where}"
            if self.is_probability
            else f"the mean of the population of strata{where}",
            "tau": "the standard deviation between strata",
            "I2": "the percentage of a typical estimate's variance that lies between strata",
            "theta_new": f"the true value in a new stratum{where}",
            "beta": "the slope on x, which grows with a stratum's weight and sampling variance",
        }[variable]

    def explain(self, *variables: str) -> str:
        """A sentence for each variable."""
        return " ".join(f"{name} is {self.meaning(name)}." for name in variables)

    @property
    def typical_variance(self) -> float:
        """Higgins and Thompson's typical sampling variance, in the units of tau^2."""
        raise NotImplementedError

    def I2(self, tau: Array) -> Array:
        """100 tau^2 / (tau^2 + a typical sampling variance)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(tau > 0, 100 / (1 + self.typical_variance / tau**2), 0.0)

    def tau_at(self, I2: Array) -> Array:
        """The inverse of `I2`, extended so that limits outside 0 to 100 exclude nothing."""
        with np.errstate(divide="ignore", invalid="ignore"):
            tau = np.sqrt(self.typical_variance * I2 / (100 - I2))
        return np.select([I2 < 0, I2 >= 100], [-np.inf, np.inf], tau)

    def _hold_defaults(self, priors: Mapping[str, Any]) -> None:
        """Keep a saved fit's default priors as they were, whatever today's rule would give."""
        vars(self).update({f"{name}_prior": parse(text) for name, text in priors.items()})
