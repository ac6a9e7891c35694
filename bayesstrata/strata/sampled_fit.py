"""The posterior of any strata model from a sampler's draws."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.display import number
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import Rows, without_false_moments
from bayesstrata.fits import SampledFit
from bayesstrata.mcmc.validation import Validation
from bayesstrata.priors import Fixed, Flat
from bayesstrata.protocol import Units
from bayesstrata.strata.strata_fit import StrataFit
from bayesstrata.strata.thetas.theta_fit import Matrix


class SampledStrataFit(StrataFit, SampledFit):
    """Draws of theta_s, mu, tau and every theta."""

    def validate(self, against: Any = None) -> Validation:
        """Compare the draws with the exact posterior of their model, or of another one."""
        return (against or self.model).check_draws(self)

    def log_prior(self) -> dict[str, Array]:
        model, found = self.model, {}
        if not isinstance(model.mu_prior, Flat):
            found["mu"] = model.mu_prior.log_density(np.moveaxis(self.values("mu"), 0, -1)).sum(-1)
        for name, prior in model.prior_keywords().items():
            if name != "mu" and not isinstance(prior, Fixed):
                found[name] = prior.logpdf(self.values(name)[0])
        if model.anchor is not None:
            found["beta"] = -np.log1p(self.values("beta")[0] ** 2) - math.log(math.pi)
        return found

    def log_likelihood(self) -> Array:
        model, theta = self.model, self._theta_draws()
        values = np.empty(theta.shape)
        for at in blocks(*theta.shape):
            values[at] = model.likelihood.log_density(model.link.to_eta(theta[at]))
        return values.reshape(self.stored["posterior"]["theta"].shape)

    def units(self, by: str | None = None) -> Units:
        from bayesstrata.strata.analyses.leave_one_out import HeldOutStrata

        return HeldOutStrata(self.model)

    def true_moments(self, name: str, table: Array, rows: Rows = slice(None)) -> Array:
        model = self.model
        limits = model.row_limits(name, model.moment_limit)[rows]
        return without_false_moments(table, limits, model.is_positive(name))

    def _diagnosed(self) -> list[str]:
        """Thetas that were drawn from the closed form mix as well as mu and tau do, or better."""
        is_drawn = self.stored["posterior"].attrs["form"] in ("marginal", "collapsed")
        return [
            "theta_s",
            "mu",
            "tau",
            *([] if is_drawn else ["theta"]),
            *self.model.extra_variables,
            *(["mu_cluster"] if self.model.strata.clusters and not is_drawn else []),
        ]

    def _estimated_averages(
        self, title: str, labels: pd.Index, counts: Matrix, seed: int
    ) -> Quantities:
        average = super()._estimated_averages(title, labels, counts, seed)
        if len(labels) > 1 or not self.model.has_exact:
            return average
        mean, sd = self.model.marginals.dirichlet_moments(counts.sum(0))
        answer = "closed form" if self.model.has_closed_form else "exact posterior"
        note = f"The {answer} gives mean {number(mean, sd)} and sd {number(sd, sd)}."
        return replace(average, note=note)

    def _new_strata(self, title: str, labels: pd.Index, Z: Array, spread: float) -> Quantities:
        theta = self.model.link.to_theta(self._draw_new(Z, spread))
        return Quantities.from_draws(title, labels, theta)
