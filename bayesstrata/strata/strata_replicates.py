"""Simulate from a model of strata: parameters from the prior, and data from parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesstrata.core.arrays import Array
from bayesstrata.priors import Flat, Normal
from bayesstrata.strata.counts.counts_model import CountsModel
from bayesstrata.strata.counts.likelihoods import Binomial, informative, two_sided
from bayesstrata.strata.exact.draws import posterior_group
from bayesstrata.strata.exact.reduction import transform
from bayesstrata.strata.models import NormalModel

type Model = NormalModel | CountsModel


def without_prior(model: Model) -> dict[str, str]:
    """The parameters whose priors are improper, and so cannot be drawn from."""
    priors = model.priors()
    is_improper = {"mu": isinstance(model.mu_prior, Flat), "tau": not model.tau_prior.proper}
    return {name: priors[name] for name in is_improper if is_improper[name]}


def draw_prior(
    model: Model, size: int, rng: np.random.Generator, held: Mapping[str, Any]
) -> xr.Dataset:
    """Draws named as in the posterior. The parameters in `held` stay at those values."""
    (n, p), mu_prior = model.design.shape, model.mu_prior
    tau = (
        np.full(size, held["tau"]) if "tau" in held else model.tau_prior.quantile(rng.random(size))
    )
    if isinstance(mu_prior, Normal):
        mu = rng.normal(*mu_prior.arrays(p), (size, p))
    else:
        mu = np.full((size, p), held["mu"])
    beta, delta = rng.standard_cauchy(size), tau[:, None] * rng.standard_normal((size, n))
    theta = mu @ model.design.T + (0 if model.anchor is None else beta[:, None] * model.anchor)
    if isinstance(model, NormalModel):
        theta += model.delta_mean + transform(model.reduction.back, delta)
    else:
        theta = model.inverse_link(theta + np.sqrt(model.delta_covariance) * delta)
    draws = {"mu": mu, "tau": tau, "theta": theta, "beta": beta}
    return posterior_group(model, draws, chains=1)  # type: ignore[arg-type]


def replicate(model: Model, parameters: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
    """New estimates, or counts of events, for the same strata. Unsampled ones have none."""
    theta, strata = parameters["theta"], model.strata
    if isinstance(model, CountsModel):
        y = model.likelihood.draw(model.link(theta.to_numpy()), rng)
        return theta.copy(data=y).rename("y")
    noise = rng.standard_normal(theta.shape)
    if strata.covariance is None:
        errors = strata.working_se * noise
    else:
        noise[..., strata.sampled] *= np.sqrt(model.reduction.kernel.v)
        errors = transform(model.reduction.back, noise * strata.sampled) * ~strata.census
    return theta.copy(data=np.where(strata.sampled, theta.to_numpy() + errors, np.nan)).rename("y")


def with_estimates(model: NormalModel, estimates: Array) -> NormalModel:
    """The same design and priors on other estimates."""
    return replace(model, strata=model.strata.with_estimates(estimates), tau=model.tau_prior)


def own_estimates(model: Model, y: Array) -> tuple[Array, pd.Index, str]:
    """Data or replicates on the scale of theta, with the strata that have one, and its name."""
    used = _used(model)
    if isinstance(model, NormalModel):
        values, name = y, "estimate"
    elif isinstance(model.likelihood, Binomial):
        values, name = y / np.maximum(model.likelihood.n, 1), "proportion"
    else:
        values, name = replace(model.likelihood, y=y).rough_estimate(), "log odds ratio"
    return values[..., used], model.strata.labels[used], name


def _used(model: Model) -> np.ndarray:
    return model.strata.sampled if isinstance(model, NormalModel) else informative(model.likelihood)


def statistics(model: Model, y: Array) -> dict[str, Array]:
    """Features of each data set in `y` that a wrong model would get wrong."""
    values, w = own_estimates(model, y)[0], model.strata.weight[_used(model)]
    found = {
        "weighted mean": np.vecdot(values, w / w.sum()),
        "sd": values.std(-1),
        "minimum": values.min(-1),
        "maximum": values.max(-1),
    }
    if len(w) > 2 and np.ptp(w) > 0:
        x = np.log(w) - np.log(w).mean()
        found["slope on log weight"] = np.vecdot(values - values[..., :1], x / (x @ x))
    if isinstance(model, CountsModel):
        is_inside = two_sided(replace(model.likelihood, y=y))
        found["strata with a zero count"] = (_used(model) & ~is_inside).sum(-1)
    return found
