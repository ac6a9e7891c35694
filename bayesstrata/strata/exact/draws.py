"""Draws from the closed form, and the groups of an ArviZ DataTree."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, blocks
from bayesstrata.strata.exact.kernel import fitted
from bayesstrata.strata.exact.reduction import Reduction, transform

if TYPE_CHECKING:
    from bayesstrata.strata.normal_model import NormalModel


def draw_theta(
    reduction: Reduction, tau: Array, gamma: Array, beta: Array, rng: np.random.Generator
) -> Array:
    """One draw of theta given each draw of tau, gamma and beta: (draw, stratum)."""
    sampled, kernel = reduction.sampled, reduction.kernel
    y, v = np.zeros(len(sampled)), np.full(len(sampled), 1e200)  # an unsampled stratum has B = 1
    y[sampled], v[sampled] = kernel.y, kernel.v
    with np.errstate(divide="ignore"):
        tau2 = kernel.tau_squared(np.log(tau))[:, None]
    theta = np.empty((len(tau), len(y)))
    for at in blocks(len(tau), 4 * len(y)):
        residual = y - fitted(reduction.Z, gamma[at])
        if kernel.x is not None:
            residual -= beta[at, None] * reduction.x
        B = v / (v + tau2[at])
        noise = np.sqrt(tau2[at] * B) * rng.standard_normal(B.shape)
        theta[at] = reduction.base + transform(reduction.back, y - B * residual + noise)
    return theta


def posterior_group(model: "NormalModel", draws: dict[str, Array], chains: int) -> xr.Dataset:
    """Label draws of tau, mu, beta and theta, each with all chains along its first axis."""
    draws = {"theta_s": draws["theta"] @ model.strata.weight, **draws}
    if model.has_one_mean:
        draws["mu"] = draws["mu"].ravel()
    if model.anchor is None:
        draws.pop("beta", None)
    length = len(draws["tau"]) // chains
    coords = {"chain": np.arange(chains), "draw": np.arange(length)}
    coords |= {"stratum": model.strata.labels.to_numpy(object)}
    coords |= {} if model.has_one_mean else {"coefficient": np.array(model.coefficients, object)}
    variables = {
        name: (
            ["chain", "draw", "stratum" if name == "theta" else "coefficient"][: values.ndim + 1],
            values.reshape(chains, length, *values.shape[1:]),
        )
        for name, values in draws.items()
    }
    return xr.Dataset(variables, coords, {"sample_dims": ["chain", "draw"]})


def data_groups(model: "NormalModel") -> dict[str, xr.Dataset]:
    """The observed_data and constant_data groups."""
    strata = model.strata
    coords = {"stratum": strata.labels.to_numpy(object)}
    constants = {"se": ("stratum", strata.working_se), "weight": ("stratum", strata.weight)}
    return {
        "observed_data": xr.Dataset({"y": ("stratum", strata.estimate)}, coords),
        "constant_data": xr.Dataset(constants, coords),
    }


def independent_draws(model: "NormalModel", draws: int, chains: int, seed: int) -> xr.DataTree:
    """Independent draws from the exact posterior, arranged in chains as ArviZ expects."""
    size, reduction, rng = draws * chains, model.reduction, np.random.default_rng(seed)
    remedy = "Ask for fewer with fit.draw(draws=...)."
    limits.check(size * len(model.strata), limits.STORED_VALUES, "stored values", remedy)
    tau, gamma, beta = model.posterior.draw(size, rng)
    mu = reduction.origin + gamma @ reduction.basis.T
    theta = draw_theta(reduction, tau, gamma, beta, rng)
    posterior = posterior_group(model, {"mu": mu, "tau": tau, "theta": theta, "beta": beta}, chains)
    return xr.DataTree.from_dict(
        {"posterior": posterior.assign_attrs(seed=seed), **data_groups(model)}
    )
