"""The random-coefficients model in PyMC as a textbook writes it, to read and to extend.

    y_ij ~ N(x_ij beta_i, sigma_i^2),   beta_i = mu + root z_i,   z_i ~ N(0, I)

root root' is Sigma. The priors are on the sds and correlations of centred coefficients, which
`loading` maps to the user's. `subjects` gives the name of the variable that each prior is on.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.mcmc.sampling import in_double_precision
from bayesstrata.regression.draws_layout import PAIR, coords
from bayesstrata.regression.hierarchy import DEFAULT_DF, DEFAULT_WIDTH, Hierarchy

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients


@in_double_precision()
def build(model: "RandomCoefficients") -> pm.Model:
    """One line for each equation, with the group effects non-centred."""
    priors = model.hierarchy
    with pm.Model(coords=coords(model)) as graph:
        mu = priors.mu.to_pymc("mu", "coefficient")
        root = _covariance_root(priors)
        z = pm.Normal("z", dims=("group", "varying"))
        beta = pm.Deterministic("beta", mu + z @ root.T, dims=("group", "coefficient"))
        _observe(model, beta, _sigma(priors))
    return graph


def _covariance_root(priors: Hierarchy) -> Any:
    """The root of Sigma, shaped (coefficient, varying)."""
    name = priors.subjects["sd"]
    if not priors.model.sd:
        sd = pm.HalfStudentT(name, DEFAULT_DF, DEFAULT_WIDTH * priors.sd_units, dims="varying")
    elif len(set(priors.sd)) == 1:
        sd = priors.sd[0].to_pymc(name, "varying")
    else:
        each = [prior.to_pymc(f"{name}_{k}") for k, prior in enumerate(priors.sd)]
        sd = pm.Deterministic(name, pt.stack(each), dims="varying")
    if priors.corr is None:
        return priors.loading * sd

    corr_root = pm.LKJCorr("corr_root", n=len(priors.sd), eta=priors.corr, dims=PAIR)
    pm.Deterministic(priors.subjects["corr"], corr_root @ corr_root.T, dims=PAIR)
    root = priors.loading @ (sd[:, None] * corr_root)
    if priors.centred:
        own = root[priors.model.varying]
        own_sd = pm.Deterministic("sd", pt.sqrt((own**2).sum(1)), dims="varying")
        pm.Deterministic("corr", own @ own.T / pt.outer(own_sd, own_sd), dims=PAIR)
    return root


def _sigma(priors: Hierarchy) -> Any:
    """Each group's residual sd."""
    ones = np.ones(len(priors.model.groups.n))
    if priors.sigma is None:
        return pt.as_tensor(ones)
    if priors.sigma_spread is None:
        return priors.sigma.to_pymc("sigma") * ones
    typical = priors.sigma.to_pymc("sigma_typical")
    spread = priors.sigma_spread.to_pymc("sigma_spread")
    z = pm.Normal("sigma_z", dims="group")
    sigma = pm.Deterministic("sigma", typical * pt.exp(spread * z), dims="group")
    if priors.scatter.added.any():
        # A group with no scatter of its own is given a little, or its sigma would fall to 0.
        pm.Potential("ties", -priors.scatter.added / sigma**2 / 2)
    return sigma


def _observe(model: "RandomCoefficients", beta: Any, sigma: Any) -> None:
    groups, rows = model.groups, model.groups.rows
    if rows is None:
        # Groups read in pieces, or from a saved fit, hold only their triangular factors.
        scaling, R = groups.scaling, pm.Data("R", groups.R)
        scaled = (beta - scaling.offset) @ scaling.inverse.T
        residuals = ((R[..., :-1] * scaled[:, None]).sum(-1) - R[..., -1]) * scaling.y_scale
        deviance = groups.n * pt.log(2 * np.pi * sigma**2) + (residuals**2).sum(-1) / sigma**2
        pm.Potential("y", -(deviance + groups.log_det) / 2, dims="group")
        return
    pm.modelcontext(None).add_coord("row", range(len(rows.y)))
    name, X, y = "y", rows.X, rows.y
    if rows.covariances is not None:
        whitened = rows.whitened()
        name, X, y = "y_whitened", whitened[:, :-1], whitened[:, -1]
    group = pm.Data("group_index", rows.codes, dims="row")
    expected = (pm.Data("X", X, dims=("row", "coefficient")) * beta[group]).sum(-1)
    sd = sigma[group] if rows.se is None else sigma[group] * pm.Data("se", rows.se, dims="row")
    pm.Normal(name, expected, sd, observed=y, dims="row")
