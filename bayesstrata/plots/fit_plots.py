"""The plots that each kind of fit offers, by name."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from matplotlib.figure import Figure

from bayesstrata.core.errors import DataError, check_keywords, unknown
from bayesstrata.plots import regression_plots, strata_plots
from bayesstrata.plots.style import SERIES, new_figure, shortened, styled
from bayesstrata.priors import Fixed
from bayesstrata.strata.normal_fit import StrataFit

_MOST_CHAIN_ROWS = 6


def kinds(fit: Any) -> dict[str, Callable[..., Figure]]:
    """The plots of this fit, the usual one first."""
    found: dict[str, Callable[..., Figure]] = {"lines": regression_plots.lines}
    if hasattr(fit.model, "strata"):
        found = {
            "forest": strata_plots.forest,
            "posterior": strata_plots.posterior,
            "tau": strata_plots.tau,
        }
    if isinstance(fit, StrataFit):
        found["weights"] = strata_plots.weights
    if getattr(fit, "mcmc", None) is not None:
        found["chains"] = chains
    return found


def drawer(fit: Any, kind: str | None) -> Callable[..., Figure]:
    """The function that draws one of `kinds(fit)`."""
    offered = kinds(fit)
    if kind is not None and str(kind) not in offered:
        raise unknown("plot", kind, offered)
    if kind == "tau" and isinstance(fit.model.tau_prior, Fixed):
        raise DataError("tau is fixed, so it has no prior or posterior to plot.")
    return offered[kind or next(iter(offered))]


def plot(fit: Any, kind: str | None = None, **options: Any) -> Figure:
    """One of `kinds(fit)`."""
    draw = drawer(fit, kind)
    check_keywords(options, list(signature(draw).parameters)[1:])
    return draw(fit, **options)


@styled()
def chains(fit: Any) -> Figure:
    """Each chain's density, by ArviZ's estimator, and its trace, for the top-level quantities."""
    from arviz_stats.base import array_stats

    top_level = [name for name in fit.names if name in ("theta_s", "mu", "tau", "sd")]
    rows = [
        (label, draws)
        for name in top_level
        for label, draws in list(zip(fit.labels(name), fit.values(name), strict=True))[:3]
        if draws.std(1).all() and draws.min() < draws.max()
    ][:_MOST_CHAIN_ROWS]
    figure = new_figure(7.5, 1.25 * len(rows) + 0.6)
    panels = figure.subplots(max(len(rows), 1), 2, width_ratios=[1, 2], squeeze=False)
    for (label, draws), (left, right) in zip(rows, panels, strict=False):
        centre, unit = draws.mean(), draws.std()
        for number, chain in enumerate(draws):
            grid, density, _ = array_stats.kde((chain - centre) / unit)
            colour = SERIES[number % len(SERIES)]
            left.plot(centre + unit * grid, density, color=colour, lw=1)
            right.plot(chain, color=colour, lw=0.3, alpha=0.7, rasterized=True)
        left.set(title=shortened(label), yticks=[])
        left.locator_params(axis="x", nbins=4)
    panels[-1, 1].set_xlabel("draw; a colour for each chain")
    return figure
