"""The normal strata models in PyMC as a textbook writes them, centred or non-centred."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.errors import DataError
from bayesstrata.inputs.matrices import first_dependent
from bayesstrata.priors import Fixed

if TYPE_CHECKING:
    from bayesstrata.strata.models import NormalModel


def coords(model: "NormalModel") -> dict[str, Any]:
    """The named dims of every form."""
    strata = model.strata
    named = {"stratum": strata.labels.tolist(), "coefficient": model.coefficients}
    if not strata.sampled.all():
        named["sampled"] = strata.labels[strata.sampled].tolist()
    return named


def is_possible(model: "NormalModel") -> bool:
    """A full matrix with an error-free stratum or contrast has no textbook density."""
    strata = model.strata
    if strata.covariance is not None:
        return first_dependent(strata.covariance[np.ix_(strata.sampled, strata.sampled)]) is None
    return model.delta_covariance.ndim == 1 or not strata.census.any()


def build(model: "NormalModel", centred: bool) -> pm.Model:
    """One line for each equation."""
    if not is_possible(model):
        raise DataError('With a singular covariance there is no textbook form. Use "conditional".')
    if centred and model.tau_prior == Fixed(0):
        raise DataError('With tau = 0 there is no centred form. Use "noncentred".')
    strata, T = model.strata, model.delta_covariance
    with pm.Model(coords=coords(model)) as graph:
        tau = model.tau_prior.to_pymc("tau")
        mean = _prior_mean(model)
        if T.ndim == 1:
            sd = tau * pm.Data("spread", np.sqrt(T), dims="stratum")
        else:
            root = tau * pm.Data("root_T", np.linalg.cholesky(T))

        name = "theta_free" if strata.census.any() else "theta"
        if centred and T.ndim == 1:
            theta = pm.Normal(name, mean, sd, dims="stratum")
        elif centred:
            theta = pm.MvNormal(name, mean, chol=root, dims="stratum")
        else:
            z = pm.Normal("z", dims="stratum")
            delta = sd * z if T.ndim == 1 else root @ z
            theta = pm.Deterministic(name, mean + delta, dims="stratum")

        expected, se = theta, pm.Data("se", np.nan_to_num(strata.working_se), dims="stratum")
        if strata.census.any():
            # A census stratum's theta is its estimate, which is then a draw from the population.
            census = pm.Data("census", strata.census.astype(float), dims="stratum") > 0
            known = pm.Data("known", np.nan_to_num(strata.estimate), dims="stratum")
            expected, se = pt.where(census, mean, theta), pt.where(census, sd, se)
            theta = pm.Deterministic("theta", pt.where(census, known, theta), dims="stratum")
        pm.Deterministic("theta_s", pm.Data("w", strata.weight, dims="stratum") @ theta)
        _observe(model, expected, se)
    return graph


def _prior_mean(model: "NormalModel") -> Any:
    """Z mu + x beta + h."""
    mu = model.mu_prior.to_pymc("mu", None if model.has_one_mean else "coefficient")
    Z = pm.Data("Z", model.design, dims=("stratum", "coefficient"))
    mean = Z[:, 0] * mu if model.has_one_mean else Z @ mu
    if model.anchor is not None:
        mean += pm.Cauchy("beta", 0, 1) * pm.Data("x", model.anchor, dims="stratum")
    if model.delta_mean.any():
        mean += pm.Data("h", model.delta_mean, dims="stratum")
    return mean


def _observe(model: "NormalModel", expected: Any, se: Any) -> None:
    strata, sampled, dims = model.strata, model.strata.sampled, "stratum"
    if not sampled.all():
        dims = "sampled"
        index = pm.Data("sampled_index", np.flatnonzero(sampled), dims=dims)
        expected, se = expected[index], se[index]
    Y = pm.Data("estimate", strata.estimate[sampled], dims=dims)
    if strata.covariance is None:
        pm.Normal("y", expected, se, observed=Y, dims=dims)
    else:
        root = np.linalg.cholesky(strata.covariance[np.ix_(sampled, sampled)])
        pm.MvNormal("y", expected, chol=pm.Data("root_Sigma", root), observed=Y, dims=dims)
