"""The fit of a model of counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstrata.arrays import Array
from bayesstrata.display import Section, number
from bayesstrata.priors import Fixed, Normal
from bayesstrata.quantities import Quantities
from bayesstrata.results import COLUMNS
from bayesstrata.strata.counts.likelihoods import Hypergeometric
from bayesstrata.strata.kernel import blocks
from bayesstrata.strata.questions import NEW_STRATUM, StrataQuestions
from bayesstrata.validation import Validation

if TYPE_CHECKING:
    from bayesstrata.strata.counts.models import CountsModel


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

    def predict(
        self, covariates: Mapping[str, float] | None = None, weight: float | None = None
    ) -> Quantities:
        """The theta of a new stratum, with the given covariates. Its weight plays no part."""
        strata, z = self.model.strata, self._design_row(covariates)
        z[1:] -= strata.weight @ strata.covariates
        new = Quantities.from_draws(*NEW_STRATUM, self.model.inverse_link(self._draw_new(z)))
        return self._with_true_moments(new, self._is_unbounded)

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
        if ratio := self._odds_ratio():
            lower, median, upper = map(number, ratio.values())
            notes.append(
                f"These are log odds ratios. exp(theta_s) has median {median}, "
                f"and interval {lower} to {upper}."
            )
        is_inside = direct["lower"] <= theta_s["median"] <= direct["upper"]
        if self.model.strata.sampled.all() and not is_inside:
            notes.append(
                "theta_s lies outside the direct estimate's interval. The strata's values may be "
                "related to their weights or sizes, so report the direct estimate too."
            )
        return notes + super().notes()

    def sections(self) -> list[Section]:
        model = self.model
        strata = self._strata_table().drop(columns="median")
        for arm in ("", "control_") if "control_events" in strata else ("",):
            events, trials = strata.pop(f"{arm}events"), strata.pop(f"{arm}trials")
            counts = events.astype(str) + "/" + trials.astype(str)
            strata.insert(len(strata.columns) - 5, arm.rstrip("_") or "events", counts)
        return [
            self._headline(),
            Section("Strata: the data, then the posterior of each theta", strata),
            Section("Between strata", self.summary(["mu", "tau"])[COLUMNS]),
            *model.sections()[:2],
            *self._verdict_sections(),
        ]

    def to_dict(self) -> dict[str, Any]:
        ratio = self._odds_ratio()
        return super().to_dict() | ({"odds_ratio": ratio} if ratio else {})

    @property
    def _is_unbounded(self) -> bool:
        """Whether theta is a log odds ratio, and not a probability."""
        return isinstance(self.model.likelihood, Hypergeometric)

    def _odds_ratio(self) -> dict[str, float]:
        """The quantiles of exp(theta_s), whose mean need not exist. Empty for proportions."""
        if not self._is_unbounded:
            return {}
        return np.exp(self.summary("theta_s").iloc[0][COLUMNS[2:]]).to_dict()

    def _strata_table(self) -> pd.DataFrame:
        data = self.model.to_frame()
        return data.join(self.summary("theta")[COLUMNS].set_axis(data.index))
