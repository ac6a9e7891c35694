"""What the report says, chapter by chapter."""

import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from bayesstrata import __version__
from bayesstrata.analyses.predictive import predictive
from bayesstrata.analyses.sensitivity import power_scaling, sensitivity
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError
from bayesstrata.fits import Fit
from bayesstrata.protocol import Description

_LIBRARIES = ["bayesstrata", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas"]
_CAPTIONS = {
    "forest": "Each stratum's own estimate and its posterior, above the summary.",
    "posterior": "The posterior of the headline quantity, with its 95% interval.",
    "tau": "The prior and posterior of the spread between strata.",
    "tau_cluster": "The prior and posterior of the spread between clusters.",
    "clusters": "The posterior of each cluster's mean, among the estimates of its strata.",
    "weights": "The estimates of strata above the line count for more than their weight.",
    "lines": "Partial pooling draws each group's own line towards the line of all groups.",
    "chains": "The chains should overlap, and show no drift.",
}


class Picture(NamedTuple):
    """A figure and its caption."""

    figure: Figure
    caption: str


type Parts = list[Section | Picture]


def chapters(fit: Any, described: Description, answers: Sequence[Section]) -> dict[str, Parts]:
    """The parts of each chapter, by its title."""
    seed = fit.draw_seed
    own = {title: _drawn(fit, parts, answers) for title, parts in described.chapters.items()}
    priors = "; ".join(f"{name}, {prior}" for name, prior in described.priors.items())
    priors = priors and f"The priors were: {priors}."
    methods = filter(None, [described.analysis, priors, _how_computed(fit)])
    checks = _unless_undefined(lambda: _analysis(predictive(fit, seed), "Data beside replicates."))
    other_priors: Callable[[Any], Any] = sensitivity
    caption = "The posterior under other priors."
    if fit.outside_run:  # a model that is not ours cannot be refitted
        other_priors, caption = power_scaling, "Sensitivity to the prior and to the likelihood."
    robustness = _unless_undefined(lambda: _analysis(other_priors(fit), caption))
    return own | {
        "Predictive checks": checks,
        "Computation": _computation(fit),
        "Sensitivity to the priors": robustness,
        "Methods paragraph": [Section(text=" ".join([*methods, described.finding]))],
        "Versions and seed": _versions(None if fit.outside_run else seed),
    }


def _unless_undefined(make: Callable[[], Parts]) -> Parts:
    """An analysis that this model does not allow is replaced by the reason."""
    try:
        return make()
    except DataError as reason:
        return [Section(text=f"Not shown. {reason}")]


def _analysis(result: Any, caption: str) -> Parts:
    return [*result.sections(), Picture(result.plot(), caption)]


def _drawn(fit: Fit, parts: list[Section | str], answers: Sequence[Section] = ()) -> Parts:
    """The parts, with the answers and each plot that the fit offers in the place of its name."""

    def picture(kind: str) -> Parts:
        return _unless_undefined(lambda: [Picture(fit.plot(kind), _CAPTIONS[kind])])

    drawn: Parts = []
    for part in parts:
        if isinstance(part, Section):
            drawn.append(part)
        elif part == "answers":
            drawn += answers
        elif part in fit.plots:
            drawn += picture(part)
    return drawn


def _computation(fit: Fit) -> Parts:
    parts: list[Section | str] = []
    if len(table := fit.diagnostics.table):
        parts += [*fit.diagnostics.sections(), Section(table=table, most_rows=12), "chains"]
    parts.append(fit.validation.headline())
    if len(table := fit.validation.table):
        parts.append(Section(table=table, most_rows=15))
    return _drawn(fit, parts)


def _how_computed(fit: Fit) -> str:
    if fit.method == "exact":
        return f"The posterior was computed by numerical integration in bayesstrata {__version__}."
    run, checks = fit.stored["posterior"].attrs, fit.diagnostics
    verdict = {
        True: "The draws agreed with the exact posterior within Monte Carlo error.",
        False: "The draws FAILED validation against the exact posterior.",
        None: "The draws were not compared with an exact answer.",
    }[fit.validation.passed]
    sampled = fit.outside_run or (
        f"We drew {checks.chains} chains of {checks.draws:,} draws after {run['tune']:,} of "
        f"warm-up with the No-U-Turn sampler (bayesstrata {__version__}, PyMC "
        f"{run['modeling_interface_version']}, nutpie {run['inference_library_version']}; seed "
        f"{fit.seed})."
    )
    return (
        f"{sampled} There {'was' if checks.divergences is None else 'were'} {checks.diverged}, "
        "R-hat was at most "
        f"{checks.r_hat:.3f}, and effective sample sizes were at least "
        f"{min(checks.ess_bulk, checks.ess_tail):,.0f}. {verdict}"
    )


def _versions(seed: int | None) -> Parts:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    listing = ", ".join(f"{name} {number}" for name, number in versions.items())
    keep = "fit.save, or --save, keeps the data, model, priors and draws in one file for readers."
    seeded = "" if seed is None else f"Seed {seed}. "
    return [Section(text=f"{seeded}This page was made with {listing}.\n{keep}")]
