"""The random-coefficients model in PyMC as a textbook writes it, to read and to extend.

    y_ij ~ N(x_ij beta_i, sigma_i^2),   beta_i = mu + root z_i,   z_i ~ N(0, I)

root root' is Sigma. The priors are on the sds and correlations of centred coefficients, which
`loading` maps to the user's. `subjects` gives the name of the variable that each prior is on.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.errors import DataError
from bayesstrata.mcmc.sampling import in_double_precision
from bayesstrata.regression.draws_layout import GROUP, coords
from bayesstrata.regression.hierarchy import DEFAULT_DF, Hierarchy

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients


@in_double_precision()
def build(model: "RandomCoefficients") -> pm.Model:
    """One line for each equation, with the group effects non-centred."""
    priors, groups = model.hierarchy, model.groups
    with pm.Model(coords=coords(model)) as graph:
        mu = priors.mu.to_pymc("mu", "coefficient", held=groups.scaling.to_user(groups.pooled_fit))
        root = _covariance_root(priors)
        z = pm.Normal("z", dims=(GROUP, "varying"))
        beta = pm.Deterministic("beta", mu + z @ root.T, dims=(GROUP, "coefficient"))
        _observe(model, beta, _sigma(priors))
    return graph


def _covariance_root(priors: Hierarchy) -> Any:
    """The root of Sigma, shaped (coefficient, varying)."""
    name = priors.subjects["sd"]
    if not priors.model.sd:
        sd = pm.HalfStudentT(
            name, DEFAULT_DF, [each.tau_scale for each in priors.sd], dims="varying"
        )
    elif len(set(priors.sd)) == 1:
        sd = priors.sd[0].to_pymc(name, "varying")
    else:
        each = [prior.to_pymc(f"{name}_{k}") for k, prior in enumerate(priors.sd)]
        sd = pm.Deterministic(name, pt.stack(each), dims="varying")
    if priors.corr is None:
        return priors.loading * sd

    pairs = np.triu_indices(len(priors.sd), 1)
    corr_root = _lkj_root(priors.corr, len(priors.sd))
    pm.Deterministic(priors.subjects["corr"], (corr_root @ corr_root.T)[pairs], dims="pair")
    root = priors.loading @ (sd[:, None] * corr_root)
    if priors.centred:
        own = root[priors.model.varying]
        own_sd = pm.Deterministic("sd", pt.sqrt((own**2).sum(1)), dims="varying")
        pm.Deterministic("corr", (own @ own.T / pt.outer(own_sd, own_sd))[pairs], dims="pair")
    return root


def _lkj_root(shape: float, q: int) -> Any:
    """The root of an LKJ matrix, whose partial correlations are independent Betas on (-1, 1).

    `pm.LKJCorr` is the same prior, but its draws have constant entries, which ArviZ warns of.
    """
    columns, rows = np.triu_indices(q, 1)
    a = shape + (q - 2 - columns) / 2
    partial = pt.eye(q)[rows, columns].set(2 * pm.Beta("corr_vine", a, a, dims="pair") - 1)
    # Each takes its share of what those before it have left of the row's length.
    log_left = pt.log(pt.maximum(1 - pt.tril(partial, -1) ** 2, 1e-300)) @ np.tri(q, k=-1).T
    return partial * pt.exp(log_left / 2)


def _sigma(priors: Hierarchy) -> Any:
    """Each group's residual sd."""
    ones = np.ones(len(priors.model.groups.n))
    if priors.sigma is None:
        return pt.as_tensor(ones)
    if priors.sigma_spread is None:
        return priors.sigma.to_pymc("sigma") * ones
    typical = priors.sigma.to_pymc("sigma_typical")
    spread = priors.sigma_spread.to_pymc("sigma_spread")
    z = pm.Normal("sigma_z", dims=GROUP)
    sigma = pm.Deterministic("sigma", typical * pt.exp(spread * z), dims=GROUP)
    if priors.scatter.added.any():
        # A group with no scatter of its own is given a little, or its sigma would fall to 0.
        pm.Potential("ties", -priors.scatter.added / sigma**2 / 2)
    return sigma


def _observe(model: "RandomCoefficients", beta: Any, sigma: Any) -> None:
    groups, rows = model.groups, model.groups.rows
    if rows is None:
        # Groups read in pieces, or from a saved fit, hold only their triangular factors.
        scaling, R = groups.scaling, groups.R * groups.scaling.y_scale
        scaled = (beta - scaling.offset) @ scaling.inverse.T
        pm.modelcontext(None).add_coord("rotated_row", range(R.shape[1]))
        pm.CustomDist(
            "y",
            *((R[..., :-1] * scaled[:, None]).sum(-1), sigma, groups.n, groups.log_det),
            logp=_group_logp,
            random=_refuse_draws,
            signature="(r),(),(),()->(r)",
            observed=R[..., -1],
            dims=(GROUP, "rotated_row"),
        )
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


def _group_logp(y: Any, expected: Any, sigma: Any, n: Any, log_det: Any) -> Any:
    """The log density of all a group's rows. Rotating them keeps their sum of squares."""
    squares = ((y - expected) ** 2).sum(-1)
    return -(n * pt.log(2 * np.pi * sigma**2) + log_det + squares / sigma**2) / 2


def _refuse_draws(*_: Any, **__: Any) -> None:
    raise DataError(
        "This model does not hold its rows, so PyMC cannot replicate them. Use bs.predictive(fit), "
        "or the graph of the same model built from the DataFrame."
    )
