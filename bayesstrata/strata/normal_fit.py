"""The fit of a normal strata model, which reads the same from MCMC and from quadrature."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import number
from bayesstrata.core.errors import DataError, real_number
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS, Rows, tail_probabilities
from bayesstrata.mcmc.sampling import Settings
from bayesstrata.mcmc.validation import Validation
from bayesstrata.strata.exact import derived
from bayesstrata.strata.exact.given_tau import effective_weights
from bayesstrata.strata.exact.marginals import Marginals
from bayesstrata.strata.sampler import exact_checks
from bayesstrata.strata.strata_fit import StrataQuestions

if TYPE_CHECKING:
    import xarray as xr

    from bayesstrata.strata.models import NormalModel

# Made once, since building an index takes a tenth of a small exact fit.
_COLUMNS, _THETA_S = pd.Index(COLUMNS), pd.Index(["theta_s"])


@dataclass(frozen=True, repr=False, eq=False)
class StrataFit(StrataQuestions):
    """The posterior of theta_s, mu, tau and every theta."""

    model: "NormalModel"
    draw_seed: int = 0

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws, for ArviZ. After `exact` they are independent, and made on first use."""
        return self.draw(seed=self.draw_seed) if self.mcmc is None else self.mcmc

    def draw(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> "xr.DataTree":
        """Fresh, independent draws from the exact posterior."""
        from bayesstrata.strata.exact.draws import independent_draws

        run = Settings(draws, chains, seed=seed)
        assert run.seed is not None
        return independent_draws(self.model, draws, chains, run.seed)

    @property
    def log_marginal_likelihood(self) -> float | None:
        """log p(Y), counting a flat mu's density as 1. None if the prior on tau is improper."""
        is_defined = self.model.tau_prior.proper
        return float(self.model.posterior.log_marginal_likelihood) if is_defined else None

    @property
    def eta(self) -> pd.Series:
        """The weight that the posterior mean of theta_s puts on each estimate."""
        eta = effective_weights(self.model, self.model.posterior)
        return pd.Series(eta, self.model.strata.labels.rename("stratum"), name="eta")

    def predict(self, covariates: Any = None, weight: float | None = None) -> Quantities:
        """The theta of new strata, from a dict or DataFrame of their covariates as first given.

        Model 2 needs its `weight`, in the units of the others. In the general model the new delta
        is independent N(0, tau^2 / weight), with a weight of 1 unless given.
        """
        model, (title, labels, Z) = self.model, self._new_strata(covariates)
        if weight is not None and not 0 < real_number(weight, "weight") < math.inf:
            raise DataError(f"The new stratum's weight must be positive, not {weight}.")
        spread = model.new_delta_variance(weight)
        if self.mcmc is None:
            new = derived.exact(model, title, labels, model.reduction.coefficients(Z, spread))
        else:
            new = Quantities.from_draws(title, labels, self._draw_new(Z, spread))
        return self._with_true_moments(new, is_open=True)

    def validate(self, against: "NormalModel | None" = None) -> Validation:
        """Compare the draws with the exact posterior of their model, or of another one."""
        if self.mcmc is None and against is not None:
            raise DataError(
                "An exact fit has no sampler's draws to hold against another model. Use "
                "model.sample().validate(against=other), or compare the two summaries."
            )
        if self.mcmc is None:
            return exact_checks.against_finer_grid(self.model)
        return exact_checks.against_closed_form(self, against or self.model)

    def notes(self) -> list[str]:
        strata, notes = self.model.strata, []
        value, se = strata.direct()
        if strata.has_average and strata.sampled.all() and se > 0:
            (theta_s,) = self._exact.mixtures("theta_s")
            gap = abs(theta_s.mean.item() - value)
            # If the model holds, the gap has the variance that conditioning removed.
            removed = float(strata.weight @ strata.times_covariance(strata.weight))
            removed -= np.vecdot(theta_s.weights, theta_s.variances).item()
            if gap > 2 * math.sqrt(max(removed, 0)) + 0.01 * se:
                notes.append(
                    f"theta_s is {number(gap / se, 1)} standard errors from the direct estimate, "
                    "further than the model expects. The strata's values may be related to their "
                    "weights or standard errors, so report the direct estimate too."
                )
        return notes + super().notes()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"log_marginal_likelihood": self.log_marginal_likelihood}

    def _combination(self, title: str, label: str, coefficients: Array) -> Quantities:
        if self.mcmc is not None:
            return super()._combination(title, label, coefficients)
        target = self.model.reduction.combinations(coefficients[None])
        return derived.exact(self.model, title, pd.Index([label]), target)

    def _estimated_average(self, title: str, counts: Array, seed: int) -> Quantities:
        if self.mcmc is None:
            return derived.estimated_average(self.model, title, counts, seed)
        mean, sd = derived.estimated_moments(self.model, counts)
        note = f"The closed form gives mean {number(mean, sd)} and sd {number(sd, sd)}."
        return replace(super()._estimated_average(title, counts, seed), note=note)

    @property
    def _exact(self) -> Marginals:
        return Marginals(self.model, self.model.posterior, self.model.tau_prior)

    def _diagnosed(self) -> list[str]:
        """Thetas that were drawn from the closed form mix as well as mu and tau do, or better."""
        skipped = (
            "theta" if self.idata["posterior"].attrs["form"] in ("marginal", "collapsed") else None
        )
        return [name for name in super()._diagnosed() if name != skipped]

    def _summarise(self, name: str, rows: Rows, level: float) -> pd.DataFrame:
        if self.mcmc is None:
            values = self._exact.summary(name, tail_probabilities(level), rows)
            labels = self.labels(name)
            chosen = labels[rows] if isinstance(rows, slice) else [labels[row] for row in rows]
            index = _THETA_S.view() if name == "theta_s" else chosen
            return pd.DataFrame(values, index, _COLUMNS.view(), copy=False)
        return super()._summarise(name, rows, level)

    def _probability(self, name: str, rows: Rows, above: float, below: float) -> Array:
        if self.mcmc is None:
            return self._exact.probability(name, above, below, rows)
        return super()._probability(name, rows, above, below)
