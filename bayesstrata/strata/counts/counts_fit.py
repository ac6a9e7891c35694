"""The fit of a model of counts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.display import number
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS
from bayesstrata.mcmc.validation import Validation
from bayesstrata.priors import Fixed, Normal
from bayesstrata.strata.strata_fit import StrataQuestions

if TYPE_CHECKING:
    from bayesstrata.strata.counts.counts_model import CountsModel


@dataclass(frozen=True, repr=False, eq=False)
class CountsFit(StrataQuestions):
    """The posterior of theta_s, mu, tau and every theta."""

    model: "CountsModel"

    def validate(self) -> Validation:
        """Say that there is no closed form to compare the draws with."""
        verdict = (
            "This likelihood has no closed form, so the draws were not validated against one. "
            "They rest on the diagnostics alone."
        )
        return Validation(None, verdict, pd.DataFrame())

    def predict(self, covariates: Any = None, weight: float | None = None) -> Quantities:
        """The theta of new strata, from a dict or DataFrame of covariates. Weight plays no part."""
        strata, (title, labels, Z) = self.model.strata, self._new_strata(covariates)
        Z[:, 1:] -= strata.weight @ strata.covariates
        new = Quantities.from_draws(title, labels, self.model.inverse_link(self._draw_new(Z)))
        return self._with_true_moments(new, not self.model.is_probability)

    def log_prior(self) -> dict[str, Array]:
        """Each top-level prior's log density at the draws, up to a constant."""
        model, found = self.model, {}
        if isinstance(model.mu_prior, Normal):
            mean, sd = model.mu_prior.arrays(len(model.coefficients))
            scores = (np.moveaxis(self.values("mu"), 0, -1) - mean) / sd
            found["mu"] = -0.5 * np.vecdot(scores, scores)
        if not isinstance(model.tau_prior, Fixed):
            found["tau"] = model.tau_prior.logpdf(self.values("tau")[0])
        if model.anchor is not None:
            found["beta"] = -np.log1p(self.values("beta")[0] ** 2)
        return found

    def log_likelihood(self) -> Array:
        """log p(events_i | theta_i), shaped (chain, draw, stratum)."""
        model, theta = self.model, self._theta_draws()
        values = np.empty(theta.shape)
        for at in blocks(*theta.shape):
            values[at] = model.likelihood.evaluate(model.link(theta[at]))[0]
        return values.reshape(self.idata["posterior"]["theta"].shape)

    def notes(self) -> list[str]:
        notes, theta_s, direct = [], self.summary("theta_s").iloc[0], self.direct()
        strata = self.model.strata
        if ratio := self._odds_ratio():
            lower, median, upper = map(number, ratio.values())
            notes.append(
                f"These are log odds ratios. exp({self.headline}) has median {median}, "
                f"and interval {lower} to {upper}."
            )
        is_inside = direct["lower"] <= theta_s["median"] <= direct["upper"]
        if strata.has_average and strata.sampled.all() and not is_inside:
            notes.append(
                "theta_s lies outside the direct estimate's interval. The strata's values may be "
                "related to their weights or sizes, so report the direct estimate too."
            )
        return notes + super().notes()

    def _printed_strata(self, rows: slice) -> pd.DataFrame:
        table = self._strata_table(rows).drop(columns="median")
        for arm in ("", "control_") if "control_events" in table else ("",):
            events, trials = table.pop(f"{arm}events"), table.pop(f"{arm}trials")
            counts = events.astype(str) + "/" + trials.astype(str)
            table.insert(len(table.columns) - 5, arm.rstrip("_") or "events", counts)
        return table

    def to_dict(self) -> dict[str, Any]:
        ratio = self._odds_ratio()
        return super().to_dict() | ({"odds_ratio": ratio} if ratio else {})

    def _odds_ratio(self) -> dict[str, float]:
        """The quantiles of exp(headline), whose mean need not exist. Empty for proportions."""
        if self.model.is_probability:
            return {}
        return np.exp(self.summary(self.headline).iloc[0][COLUMNS[2:]]).to_dict()
