"""The standard deviations and correlations of the sampler's graph, each with its log prior.

Every free variable is flat, and its density and Jacobian are added as a term, so that the
coordinates can follow the data while one compiled graph serves all data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.arrays import Array
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.regression.hierarchy import Hierarchy

_STRETCH = 0.2  # of a scale's coordinate; see `_scale`


def data(name: str, values: Any) -> Any:
    """Numbers that the compiled graph reads at run time."""
    return pm.Data(name, np.array(values, float, order="C"))


@dataclass
class Parts:
    """A graph being built: its log-density terms, and the ranges in which chains start."""

    terms: list[Any] = field(default_factory=list)
    starts: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def free(self, name: str, *shape: int, start: tuple[Any, Any] = (-1, 1)) -> Any:
        """A new unconstrained variable."""
        dims = tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))
        for dim, size in zip(dims, shape, strict=True):
            pm.modelcontext(None).add_coord(dim, range(size))
        self.starts[name] = np.full(shape, start[0]), np.full(shape, start[1])
        return pm.Flat(name, dims=dims or None)


def standard_deviations(parts: Parts, priors: Sequence[ScalePrior], se: Array, size: Array) -> Any:
    """The sds of u_i, whose parts one group measures to within `se`. They start below `size`."""
    families: dict[type, list[int]] = {}
    for k, prior in enumerate(priors):
        families.setdefault(type(prior), []).append(k)
    blocks = [
        _scale(parts, f"sd_{j}", [priors[k] for k in members], se[members], size[members])
        for j, members in enumerate(families.values())
    ]
    if len(blocks) == 1:
        return blocks[0]
    order = np.argsort(np.concatenate(list(families.values())))
    return pt.concatenate(blocks)[pm.Data("sd_order", order)]


def partial_correlations(parts: Parts, q: int, shape: float | None) -> tuple[Any, Any]:
    """Those of an LKJ matrix, or none if `shape` is None, and each one's share of log |corr|.

    They are independent Betas on (-1, 1) (Lewandowski, Kurowicka and Joe 2009).
    """
    _, columns = np.tril_indices(0 if shape is None else q, -1)
    z = parts.free("partial_z", len(columns), start=(-0.3, 0.3))
    log_unexplained = -2 * pt.log(pt.cosh(z))
    parts.terms += [data("lkj_power", (shape or 0) + (q - 2 - columns) / 2) * log_unexplained]
    return pt.tanh(z), log_unexplained


def log_sigma(parts: Parts, priors: Hierarchy) -> Any:
    """Each group's log residual sd, placed by a normal approximation to its own scatter."""
    df, rss = priors.scatter.df, priors.scatter.rss
    zeros = np.zeros(len(df))
    if priors.sigma is None:
        return data("log_sigma_known", zeros)
    if priors.sigma_spread is None:
        guess = np.sqrt(rss.sum() / df.sum()) if df.any() else priors.residual_sd / 2
        width = data("sigma_width", (1 + 2 * df.sum()) ** -0.5)
        typical = _located(parts, priors.sigma, data("sigma_guess", np.log(guess)), width)
        return typical + data("each_group", zeros)

    # The log-likelihood of l = log(sigma_i / guess) is about slope l - curvature l^2 / 2.
    guess = np.sqrt(np.median(rss[rss > 0] / df[rss > 0])) if rss.any() else priors.residual_sd / 2
    borrowed = np.where(df < 5, 2, 0)  # a small group borrows two degrees of freedom at the guess
    variance = (rss / guess**2 + borrowed) / (df + borrowed)
    information = 2 * rss / guess**2 / variance
    curvature = data("sigma_curvature", information)
    slope = data("sigma_slope", information * (1 + np.log(variance)) / 2 - df)

    se = np.array([(1 + 2 * df.mean()) ** -0.5])
    spread = _scale(parts, "spread", [priors.sigma_spread], se, np.array([0.5])).sum()
    pm.Deterministic("sigma_spread", spread)
    shrink = 1 / (1 + spread**2 * curvature)
    total = 1 + (curvature * shrink).sum()
    origin = data("sigma_guess", np.log(guess))
    typical = _located(parts, priors.sigma, origin + (slope * shrink).sum() / total, total**-0.5)
    pm.Deterministic("log_sigma_typical", typical)
    expected = spread * (slope - curvature * (typical - origin)) * shrink
    standardised = expected + pt.sqrt(shrink) * parts.free("sigma_z", len(df))
    parts.terms += [(pt.log(shrink) - standardised**2) / 2]
    return typical + spread * standardised


def _located(parts: Parts, prior: ScalePrior, centre: Any, width: Any) -> Any:
    """The log of a scale that the data put at about centre +/- width."""
    if isinstance(prior, Fixed):
        return data("log_sigma_fixed", np.log(prior.value))
    log_value = centre + width * parts.free("typical_z")
    value, log_density = _with_prior("typical", prior, prior.parameters, pt.exp(log_value))
    parts.terms += [log_density + log_value + pt.log(width)]
    return pt.log(value)


def _scale(parts: Parts, name: str, priors: Sequence[ScalePrior], se: Array, size: Array) -> Any:
    """Scales with priors of one family, each the sd of things measured to within `se`.

    In log coordinates a scale that may be zero has a long slope on one side and a cliff on the
    other, where NUTS diverges. se sinh(softplus(z) / 5) is linear across that cliff, and
    exponential both below and above it.
    """
    parameters = {key: [each.parameters[key] for each in priors] for key in priors[0].parameters}
    if isinstance(priors[0], Fixed):
        return data(name, parameters["value"])

    def coordinate(value: Array) -> Array:
        stretched = np.arcsinh(value / se) / _STRETCH
        return stretched + np.log(-np.expm1(-stretched))

    size = np.clip(size, *np.transpose([each.quantile([0.01, 0.99]) for each in priors]))
    z = parts.free(f"{name}_z", len(priors), start=(coordinate(size / 5), coordinate(size)))
    stretched, unit = _STRETCH * pt.softplus(z), data(f"{name}_se", se)
    value, log_density = _with_prior(name, priors[0], parameters, unit * pt.sinh(stretched))
    parts.terms += [log_density + pt.log(pt.cosh(stretched)) - pt.softplus(-z)]
    return value


def _with_prior(name: str, family: ScalePrior, parameters: dict[str, Any], positive: Any) -> Any:
    """A positive number squeezed into the prior's support, and the log density that it has."""
    given = {key: data(f"{name}_{key}", values) for key, values in parameters.items()}
    value, log_jacobian = positive, 0
    if "upper" in given:
        squeeze = 1 / (1 + positive / (given["upper"] - given["lower"]))
        value, log_jacobian = given["lower"] + positive * squeeze, 2 * pt.log(squeeze)
    return value, family.log_formula(pt, value, pt.log(value), *given.values()) + log_jacobian
