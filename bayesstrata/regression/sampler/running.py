"""Run the sampler on a random-coefficients model, and put its draws in the user's terms."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.mcmc import sampling
from bayesstrata.regression.draws_layout import (
    GROUP,
    Variables,
    between_groups,
    dataset,
    sd_and_corr,
)
from bayesstrata.regression.ml.maximum import check_correlated
from bayesstrata.regression.regression_fit import RegressionFit

if TYPE_CHECKING:
    from bayesstrata.regression.given_variances import Given
    from bayesstrata.regression.random_coefficients import RandomCoefficients
    from bayesstrata.regression.sampler.graph import Target

# A few tiny groups beside large ones can diverge at the usual 0.8.
TARGET_ACCEPT = 0.9


def sample(model: "RandomCoefficients", options: dict[str, Any]) -> RegressionFit:
    """The joint posterior."""
    settings = _settings(model, options)
    _refuse_confounded(model)
    check_correlated(model.covariance, model.varying)
    from bayesstrata.regression.sampler import graph

    target = graph.build(model)
    idata, draws = _run(target, settings)
    return _result(model, idata, in_user_terms(model, target, draws))


def in_user_terms(
    model: "RandomCoefficients", target: "Target", draws: dict[str, Array]
) -> Variables:
    """The model's parameters, with their dims, from the draws that the graph records."""
    found = between_groups(model, draws["root"])
    if model.residual == "common":
        found["sigma"] = (), np.exp(draws["log_sigma"][..., 0])
    if model.residual == "by_group":
        found["sigma"] = (GROUP,), np.exp(draws["log_sigma"])
        found["sigma_typical"] = (), np.exp(draws["log_sigma_typical"])
        found["sigma_spread"] = (), draws["sigma_spread"]
    return _coefficients(target, draws, model.hierarchy.loading) | found


def sample_given(
    model: "RandomCoefficients", given: "Given", options: dict[str, Any]
) -> RegressionFit:
    """The posterior of the coefficients alone. The variances are recorded as constant draws."""
    settings = _settings(model, options)
    from bayesstrata.regression.sampler import graph

    sigma = np.full(len(model.groups.n), given.sigma, float)
    root = given.Sigma_root
    target = graph.build_given(model, root, sigma)
    idata, draws = _run(target, settings)
    idata["posterior"].attrs["variances"] = "fixed"
    runs = draws["step"].shape[:2]
    found = sd_and_corr(model, np.tile(root[model.varying], (*runs, 1, 1)))
    found["sigma"] = (GROUP,), np.tile(sigma, (*runs, 1))
    return _result(model, idata, _coefficients(target, draws, root) | found)


def _settings(model: "RandomCoefficients", options: dict[str, Any]) -> sampling.Settings:
    settings = sampling.Settings.of(options, target_accept=TARGET_ACCEPT)
    G, p, q = len(model.groups.n), len(model.varying), int(model.varying.sum())
    settings.check_storage(G * (p + 1) + 2 * q * q, "Ask for fewer draws, or use ml().")
    return settings


def _refuse_confounded(model: "RandomCoefficients") -> None:
    groups = model.groups
    has_own_level = groups.design.intercept and model.varying[0]
    if has_own_level and not groups.known and (groups.n == 1).all():
        raise DataError(
            f"Every group of {groups.group!r} has one row, so the residual variance cannot be told "
            "from the variance between groups. Name another column, or give standard errors."
        )


def _run(target: "Target", settings: sampling.Settings) -> tuple[xr.DataTree, dict[str, Array]]:
    keep = [variable.name for variable in target.graph.deterministics]
    idata = sampling.sample(target.graph, keep, settings, target.start)
    return idata, {name: idata["posterior"][name].to_numpy() for name in keep}


def _coefficients(target: "Target", draws: dict[str, Array], loading: Array) -> Variables:
    mu = target.origin + draws["step"] @ target.axes.T
    beta = draws["u"].mT @ loading.T
    beta += mu[:, :, None]
    return {"beta": ((GROUP, "coefficient"), beta), "mu": (("coefficient",), mu)}


def _result(model: "RandomCoefficients", idata: xr.DataTree, found: Variables) -> RegressionFit:
    posterior = dataset(model, found, idata["posterior"].attrs)
    groups = {"posterior": posterior, "sample_stats": idata["sample_stats"].to_dataset()}
    return RegressionFit(model, xr.DataTree.from_dict(groups))
