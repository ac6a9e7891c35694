"""What the report says, chapter by chapter."""

import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from bayesstrata.analyses.predictive import predictive
from bayesstrata.analyses.sensitivity import sensitivity
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError
from bayesstrata.core.summaries import COLUMNS
from bayesstrata.plots import fit_plots
from bayesstrata.regression.regression_fit import RegressionFit
from bayesstrata.report import prose

_MOST_ROWS = 100
_LIBRARIES = ["bayesstrata", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas"]
_CAPTIONS = {
    "forest": "Each stratum's own estimate and its posterior, above the summary.",
    "posterior": "The posterior of the headline quantity, with its 95% interval.",
    "tau": "The prior and posterior of the spread between strata.",
    "weights": "The estimates of strata above the line count for more than their weight.",
    "lines": "Partial pooling draws each group's own line towards the line of all groups.",
    "chains": "The chains should overlap, and show no drift.",
}


class Picture(NamedTuple):
    """A figure and its caption."""

    figure: Figure
    caption: str


type Parts = list[Section | Picture]


def title(fit: Any) -> str:
    """The page's heading."""
    if isinstance(fit, RegressionFit):
        groups = fit.model.groups
        return f"Random-coefficients regression of {groups.design.response} by {groups.group}"
    strata = fit.model.strata
    what = "Weighted average of" if strata.has_average else "Population mean from"
    return f"{what} {len(strata):,} strata"


def chapters(fit: Any) -> dict[str, Parts]:
    """The parts of each chapter, by its title."""
    seed = fit.draw_seed if fit.seed is None else fit.seed
    own = _regression(fit) if isinstance(fit, RegressionFit) else _strata(fit)
    checks = _unless_undefined(lambda: _analysis(predictive(fit, seed), "Data beside replicates."))
    robustness = _unless_undefined(
        lambda: _analysis(sensitivity(fit), "The posterior under other priors.")
    )
    return own | {
        "Predictive checks": checks,
        "Computation": _computation(fit),
        "Sensitivity to the priors": robustness,
        "Methods paragraph": [Section(text=prose.methods(fit))],
        "Versions and seed": _versions(seed),
    }


def _unless_undefined(make: Callable[[], Parts]) -> Parts:
    """An analysis that this model does not allow is replaced by the reason."""
    try:
        return make()
    except DataError as reason:
        return [Section(text=f"Not shown. {reason}")]


def _analysis(result: Any, caption: str) -> Parts:
    return [*result.sections(), Picture(result.plot(), caption)]


def _pictures(fit: Any, *wanted: str) -> Parts:
    def one(kind: str) -> Parts:
        return _unless_undefined(lambda: [Picture(fit_plots.plot(fit, kind), _CAPTIONS[kind])])

    return [part for kind in wanted if kind in fit_plots.kinds(fit) for part in one(kind)]


def _strata(fit: Any) -> dict[str, Parts]:
    model = fit.model
    headline, *rest = fit.results().values()
    data = (model if hasattr(model, "to_frame") else model.strata).to_frame()
    return {
        "Results": [
            Section(text=prose.finding(fit)),
            headline,
            *_pictures(fit, "posterior", "forest"),
            *rest,
            *(_pictures(fit, "weights") if model.strata.has_average else []),
        ],
        "Data": [Section("", data, "\n".join(model.strata.notes()), most_rows=_MOST_ROWS)],
        "Model and priors": [
            replace(model.sections()[0], text=prose.STRATA_NOTATION),
            Section("Priors, and the reasons for them", text="\n".join(prose.strata_priors(model))),
            *_pictures(fit, "tau"),
        ],
    }


def _regression(fit: RegressionFit) -> dict[str, Parts]:
    model, groups = fit.model, fit.model.groups
    coefficients = fit.tables()["coefficients"][COLUMNS]
    sizes = pd.DataFrame({"rows": groups.n}, groups.labels)
    *described, posterior = fit.sections()[:-2]
    return {
        "Results": [
            Section(
                "Posterior, with 95% equal-tailed intervals", posterior.table, most_rows=_MOST_ROWS
            ),
            *_pictures(fit, "lines"),
            Section("Coefficients of each group", coefficients),
        ],
        "Data": [Section(text=groups.sections()[0].text), Section(table=sizes, most_rows=20)],
        "Model and priors": [
            replace(model.equations(), text=prose.REGRESSION_NOTATION),
            *described[1:],
            *[Section(text=prose.REGRESSION_PRIORS)] * (not fit.variances_fixed),
        ],
    }


def _computation(fit: Any) -> Parts:
    parts: Parts = []
    if fit.mcmc is not None:
        table = fit.diagnostics.table
        parts += [*fit.diagnostics.sections(), Section(table=table, most_rows=12)]
        parts += _pictures(fit, "chains")
    table = fit.validation.table
    return [
        *parts,
        fit.validation.headline(),
        *[Section(table=table, most_rows=15)] * bool(len(table)),
    ]


def _versions(seed: int) -> Parts:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    listing = ", ".join(f"{name} {number}" for name, number in versions.items())
    keep = "fit.save, or --save, keeps the data, model, priors and draws in one file for readers."
    return [Section(text=f"Seed {seed}. This page was made with {listing}.\n{keep}")]
