"""Exact leave-one-stratum-out predictions, and each stratum's influence on the headline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesstrata.analyses.psis import LogScores
from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.display import Section, number
from bayesstrata.core.errors import DataError, listed
from bayesstrata.strata.analyses import deletion
from bayesstrata.strata.analyses.reweighted_deletion import centre_of, uses_medians, without_each
from bayesstrata.strata.exact import marginals
from bayesstrata.strata.requirements import checkable_model, require_density
from bayesstrata.strata.strata_model import StrataModel


@dataclass(frozen=True, repr=False, eq=False)
class LeaveOneOut(LogScores):
    """`table` has a row for each sampled stratum.

    `predicted` and `predicted_sd` describe its estimate given the others, `z` is the miss in those
    sds, `p_value` is the two-sided chance of such a miss, and `log_score` is the log predictive
    density. `mean` and `sd` describe the model's headline without the estimate, and `shift` is the
    change in the mean, in posterior sds given all the data.
    """

    model: StrataModel
    table: pd.DataFrame
    mean: float  # of the headline, given all the data
    sd: float
    notes: tuple[str, ...]

    drawn_by = "checking_plots:leave_one_out"

    @property
    def outlying_z(self) -> float:
        """The |z| that one of this many normal estimates would pass by chance 5% of the time."""
        return float(-ndtri(0.025 / len(self.table)))

    @property
    def normal_scores(self) -> pd.Series:
        """The z that a normal prediction would need for each p-value."""
        table = self.table
        side = np.where(table["estimate"] < table["predicted"], -1, 1)
        return side * -ndtri(table["p_value"].clip(1e-300) / 2)

    @property
    def outlying(self) -> list[str]:
        """The strata whose p-value is below 0.05 divided by their number."""
        return self.table.index[self.normal_scores.abs() > self.outlying_z].tolist()

    @property
    def verdict(self) -> str:
        """The main findings, in words."""
        shift, said = self.table["shift"].dropna(), []
        if len(shift):
            most = shift.abs().idxmax()
            said.append(
                f"Leaving out {most!r} moves {self.model.headline} most: "
                f"from {number(self.mean, self.sd)} to "
                f"{number(self.table['mean'][most], self.sd)}, or {abs(shift[most]):.2f} "
                "posterior sds."
            )
        limit = f"a p-value below 0.05 / {len(self.table):,}"
        if self.outlying:
            said.append(f"Outlying, with {limit}: {listed(self.outlying)}.")
        elif self.table["p_value"].notna().any():
            said.append(f"No estimate is outlying: none has {limit}.")
        return " ".join(said + self.total())

    def to_dict(self) -> dict[str, Any]:
        """The result, for JSON."""
        totals = {"elpd": self.elpd, "elpd_se": self.elpd_se, "verdict": self.verdict}
        totals |= {"quantity": self.model.headline, "outlying": self.outlying}
        return totals | {"strata": self.table.to_dict("index"), "notes": list(self.notes)}

    def sections(self) -> list[Section]:
        table, name = self.table, self.model.headline
        text = f"mean and sd: {name} without the stratum's estimate. {self.model.explain(name)}"
        if len(table) > Section.most_rows:
            table = table.sort_values("shift", key=abs, ascending=False)
            text += " The most influential come first."
        title = f"Leaving out one stratum at a time ({self.model.name})"
        return [Section(title, table, "\n".join([text, self.verdict, *self.notes]))]


def leave_one_out(model: Any) -> LeaveOneOut:
    """Predict each stratum from the others, and find the headline without its estimate. Exact.

    A stratum that is left out becomes unsampled: it keeps its weight, so theta_s keeps its meaning.
    The priors, Z, h, T and Anchored's x stay as they are with all the strata.
    """
    model = checkable_model(model, "Leaving one out")
    require_density(model, "Leaving one out")
    if model.strata.clusters:
        raise DataError("Leaving one out needs strata without clusters.")
    strata, prior = model.strata, model.tau_prior
    positions = np.flatnonzero(model.likelihood.informative)
    limit = model.moment_limit - 1
    if len(positions) < 3:
        raise DataError("Leaving one out needs at least 3 sampled strata, so that 2 remain.")
    if limit <= 0:
        raise DataError(
            f"With one stratum left out, the {prior} prior on tau gives an improper posterior. "
            "Use a proper prior, such as the default."
        )

    work = _in_closed_form if model.has_closed_form else without_each
    without, notes = work(model)
    # Without a stratum, theta_s has an unsampled part, which is as wide as tau.
    new_limit = model.row_limits("theta_new", limit)[0]
    own_limit = new_limit if strata.has_average else model.row_limits(model.headline, limit)[0]
    for order, means, sds in [
        (new_limit, without.predicted, without.predicted_sd),
        (own_limit, without.mean, without.sd),
    ]:
        means[:] = means if order > 1 or uses_medians(model) else np.nan
        sds[:] = sds if order > 2 else np.inf
    if np.isinf(without.sd).any() and not uses_medians(model):
        notes.append("An infinite sd means that too few strata remain for that sd to exist.")

    full = model.posterior.mixture(marginals.targets_of(model, model.headline))
    mean, sd, estimate = centre_of(model, full).item(), full.sd.item(), strata.estimate[positions]
    with np.errstate(divide="ignore", invalid="ignore"):
        miss, shift = estimate - without.predicted, (without.mean - mean) / (sd or np.nan)
        z = np.where(np.isinf(without.predicted_sd), np.nan, miss / without.predicted_sd)
    columns = {"estimate": estimate, "predicted": without.predicted}
    columns |= {"predicted_sd": without.predicted_sd, "z": z, "p_value": without.p_value}
    columns |= {"log_score": without.log_score, "mean": without.mean, "sd": without.sd}
    table = pd.DataFrame(columns | {"shift": shift}, strata.labels[positions].rename("stratum"))
    return LeaveOneOut(model, table, mean, sd, tuple(notes))


def _in_closed_form(model: Any) -> tuple[deletion.Without, list[str]]:
    values, notes = np.array(deletion.downdate(model)), []
    positions = np.flatnonzero(model.strata.sampled)
    for at in np.flatnonzero(~(values[-1] <= deletion.TOLERANCE)):
        try:
            values[:, at] = deletion.refit(model, positions[at])
        except DataError as error:
            values[:, at] = np.nan
            notes.append(deletion.cannot_leave_out(model, positions[at], error))
    return deletion.Without(*values), notes


class HeldOutStrata:
    """The sampled strata, as the `Units` of leave-one-out by importance sampling."""

    name = "stratum"

    def __init__(self, model: StrataModel) -> None:
        require_density(model, "Leaving one out")
        self.model, self.positions = model, np.flatnonzero(model.likelihood.informative)
        if len(self.positions) < 3:
            raise DataError("Leaving one out needs at least 3 sampled strata, so that 2 remain.")
        labels = model.strata.labels[self.positions].rename("stratum")
        self.table = pd.DataFrame({"estimate": model.own_estimates()[self.positions]}, labels)
        self.batches = [np.arange(len(labels))]

    def log_density(self, fit: Any, at: Indices) -> Array:
        """With theta integrated out, if the model can do that."""
        with_all_data = self.model.fit_of(fit.stored)
        if "log_likelihood" in with_all_data.idata.children:
            values = with_all_data.idata["log_likelihood"]["y"].to_numpy()
        else:
            values = with_all_data.log_likelihood()[..., self.positions]
        return values.reshape(-1, len(self.positions))[:, at]

    def without(self, position: int) -> StrataModel:
        return self.model.without(self.positions[position])
