"""Complete a regression's draws, so that they belong with its `to_pymc()`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.mcmc.for_arviz import SAMPLE_DIMS, add_data, group, lazy, log_prior_group
from bayesstrata.regression.draws_layout import (
    GROUP,
    Variables,
    between_groups,
    corr_root,
    partial_angles,
)
from bayesstrata.regression.held_out import HeldOutGroups, HeldOutRows

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients
    from bayesstrata.regression.regression_fit import RegressionFit


def complete(model: "RandomCoefficients", tree: xr.DataTree) -> None:
    """Add the graph's data and variables, the top-level priors, and the pointwise likelihood."""
    try:
        graph = model.to_pymc()
    except DataError:  # data that are fitted exactly have no default priors, and so no graph
        return
    add_data(tree, graph)
    fit, posterior = model.fit_of(tree.copy()), tree["posterior"].to_dataset()
    found, runs = _variances(fit), posterior["mu"].shape[:2]
    added: dict[str, Any] = {name: ([*SAMPLE_DIMS, *dims], x) for name, (dims, x) in found.items()}
    G, q = len(model.groups.n), len(model.hierarchy.sd)
    added["z"] = lazy(partial(_scores, fit), (*runs, G, q), GROUP, "varying")
    free = [rv.name for rv in graph.free_RVs]
    # Given variances are stored with a sigma for each group, even if the graph has only one.
    wanted = [name for name in free if name not in posterior or name == "sigma"]
    whole = posterior.assign({name: added[name] for name in wanted})
    # az.summary puts beta's values under the wrong labels if it meets beta's dims in another order.
    tree["posterior"] = whole[["beta", *(name for name in whole.data_vars if name != "beta")]]

    tree["log_prior"] = log_prior_group(fit.log_prior(), posterior)
    has_rows = model.groups.rows is not None
    dim, labels = (
        ("row", np.arange(model.groups.n.sum())) if has_rows else (GROUP, posterior[GROUP])
    )
    y = lazy(partial(_log_likelihood, fit), (*runs, len(labels)), dim)
    tree["log_likelihood"] = group({"y": y}, posterior, **{dim: labels})


def _own_root(fit: "RegressionFit") -> Array:
    """The root of the covariance of u_i, which the priors describe."""
    varying = fit.model.varying
    return np.linalg.solve(fit.model.hierarchy.loading[varying], fit.roots[..., varying, :])


def _variances(fit: "RegressionFit") -> Variables:
    """The variances as the graph writes them. Given ones are put in the same terms."""
    model, posterior, subjects = fit.model, fit.stored["posterior"], fit.model.hierarchy.subjects
    found = between_groups(model, _own_root(fit))
    sd = found[subjects["sd"]][1]
    found |= {f"{subjects['sd']}_{k}": ((), sd[..., k]) for k in range(sd.shape[-1])}
    if model.is_correlated:
        angles = partial_angles(corr_root(found[subjects["corr"]][1], sd.shape[-1]))
        found["corr_vine"] = ("pair",), (1 + np.tanh(angles)) / 2
    if model.residual == "common":
        found["sigma"] = (), fit.sigmas[..., 0]
    if model.residual == "by_group":
        logs = np.log(fit.sigmas)
        own = {"sigma_typical": np.exp(logs.mean(-1)), "sigma_spread": logs.std(-1)}
        typical, spread = (
            np.asarray(posterior[name] if name in posterior else own[name]) for name in own
        )
        found |= {"sigma_typical": ((), typical), "sigma_spread": ((), spread)}
        z = (logs - np.log(typical)[..., None]) / np.where(spread > 0, spread, 1)[..., None]
        found["sigma_z"] = (GROUP,), z
    return found


def _scores(fit: "RegressionFit") -> Array:
    """The z in beta_i = mu + root z_i."""
    model, posterior = fit.model, fit.stored["posterior"]
    gaps = (posterior["beta"] - posterior["mu"]).to_numpy()[..., model.varying]
    u = gaps @ np.linalg.inv(model.hierarchy.loading[model.varying]).T
    found, subjects = between_groups(model, _own_root(fit)), model.hierarchy.subjects
    sd = found[subjects["sd"]][1]
    z = u / np.where(sd > 0, sd, 1)[..., None, :]
    if not model.is_correlated:
        return z
    root = corr_root(found[subjects["corr"]][1], sd.shape[-1])
    return z @ np.linalg.pinv(root, 1e-7).mT


def _log_likelihood(fit: "RegressionFit") -> Array:
    """Of each row if they are held, or else of each group, with beta integrated out."""
    units: Any = HeldOutGroups(fit) if fit.model.groups.rows is None else HeldOutRows(fit)
    values = np.empty((fit.sigmas[..., 0].size, len(units.table)))
    for at in units.batches:
        values[:, at] = units.log_density(fit, at)
    return values
