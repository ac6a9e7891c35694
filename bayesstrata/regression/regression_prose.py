"""What the report says of a regression."""

from typing import TYPE_CHECKING

import pandas as pd

from bayesstrata.core.display import Section
from bayesstrata.core.summaries import COLUMNS
from bayesstrata.protocol import MOST_REPORTED_ROWS, NOTATION, Description

if TYPE_CHECKING:
    from bayesstrata.regression.regression_fit import RegressionFit

_NOTATION = (
    f"{NOTATION} beta_i holds the coefficients of group i. They vary about "
    "mu with covariance Sigma, reported as standard deviations (sd) and correlations (corr)."
)
_REASONS = (
    "The defaults follow the data's units. The flat prior leaves mu to the data. Each half-t is "
    "wider than the spread that would by itself explain all the scatter, and has a heavy tail. "
    "LKJ(2) leans gently away from correlations of 1 and -1. The prior on sigma_spread expects the "
    "groups' residual sds to lie within a few times each other. Any other prior was chosen by the "
    "analyst."
)
_RESIDUALS = {
    "by_group": "a partially pooled residual variance for each group",
    "common": "a common residual variance",
    "known": "known sampling variances",
}


def describe(fit: "RegressionFit") -> Description:
    """The report's own chapters and sentences."""
    model, groups = fit.model, fit.model.groups
    heading, shared = "Posterior, with 95% equal-tailed intervals", fit.posterior_section().table
    sizes = pd.DataFrame({"rows": groups.n}, groups.labels)
    reasons = [] if fit.variances_fixed else [Section(text=_REASONS)]
    chapters: dict[str, list[Section | str]] = {
        "Results": [
            Section(heading, shared, most_rows=MOST_REPORTED_ROWS),
            "lines",
            "answers",
            Section("Coefficients of each group", fit.tables()["coefficients"][COLUMNS]),
        ],
        "Data": [Section(text=groups.in_words()), Section(table=sizes, most_rows=20)],
        "Model and priors": [*model.structure(_NOTATION), *fit.prior_sections(), *reasons],
    }
    analysis = (
        f"We regressed {groups.design.response} on {', '.join(groups.coefficients)} in "
        f"{len(groups.n):,} groups ({groups.n.sum():,} rows), with normally distributed group "
        f"coefficients ({model.covariance} covariance matrix) and {_RESIDUALS[model.residual]}."
    )
    if fixed := groups.coefficients[~model.varying].tolist():
        analysis += f" Common to all groups: {', '.join(fixed)}."
    return Description(
        f"Random-coefficients regression of {groups.design.response} by {groups.group}",
        chapters,
        analysis,
        {"the variances": "fixed"} if fit.variances_fixed else model.priors(),
        "We report posterior means and 95% equal-tailed credible intervals.",
    )
