"""The parameters of a model with clusters in PyMC, in coordinates where NUTS meets no funnel.

As in `reparameterised`, the free variables are flat, and every density enters as a potential beside
the Jacobian. Any such coordinates are valid, so a fault in choosing them costs only efficiency.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import entr

from bayesstrata.core.arrays import Array
from bayesstrata.priors import Fixed
from bayesstrata.strata.exact import anchor
from bayesstrata.strata.exact.kernel import Conditional
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.sampler import by_scores, coordinates

if TYPE_CHECKING:
    from bayesstrata.strata.normal_model import NormalModel

_ARM, _VISITED = 2.5, 1e-4  # a spread may vanish if its log falls so far with this probability
_DEPENDENT = 0.3  # the mutual information of two normals with a correlation of two thirds
_NEGLIGIBLE = 1e-10  # a node's probability


def population(model: "NormalModel") -> tuple[Any, Any, Any, Any]:
    """Add tau, tau_cluster, beta (None if the model has none) and the vector mu."""
    tau, tau_cluster = _spreads(model)
    beta, mu = _coefficients(model, tau, tau_cluster)
    by_scores.record_mu(model, mu)
    return tau, tau_cluster, beta, mu


def _spreads(model: "NormalModel") -> list[Any]:
    """tau and tau_cluster, from the normal scores of two nearly independent coordinates.

    They are the two logs, t and u, unless either spread could stand in for the other. The posterior
    is then bent like an L, which the log of the total spread, log(e^2t + e^(2u + k)) / 2, and u - t
    straighten. That map has a Jacobian of 1.
    """
    posterior, priors = model.posterior, model.spreads
    axes = zip(priors.values(), [posterior, posterior.nodes.omegas], strict=True)
    free = {name: prior for name, prior in priors.items() if not isinstance(prior, Fixed)}
    lines = [coordinates.unbounded(prior, axis.panels.nodes) for prior, axis in axes if axis.panels]
    joint = posterior.mass[:, None] * posterior.nodes.mass
    mass = joint.ravel()
    kept = mass > _NEGLIGIBLE
    mass = mass[kept] / mass[kept].sum()
    t = [each.ravel()[kept] for each in np.meshgrid(*lines, indexing="ij")]
    steps = [each.ravel()[kept] for each in np.meshgrid(*map(np.gradient, lines), indexing="ij")]

    def by_score(name: str, values: Array, step: Array) -> Any:
        smoothed = NormalMixture(mass, values, (step / 2) ** 2, np.zeros(()))
        ramps = coordinates.fit_ramps(smoothed.quantile(coordinates.SHARES))
        return by_scores.along_ramps(name, ramps)[0]

    if len(free) < 2:
        found = [by_score(name, t[0], steps[0]) for name in free]
    else:
        either_may_vanish = all(mass @ (each < mass @ each - _ARM) > _VISITED for each in t)
        is_turned = either_may_vanish or _information(joint) > _DEPENDENT
        # Where a spread is small, its coordinate is its log over the width of any bounded prior.
        widths = [
            np.ptp(prior.support) if prior.support[1] < np.inf else 1 for prior in free.values()
        ]
        k = 2 * np.log(model.tau_unit * widths[1] / widths[0])
        if is_turned:
            total = np.logaddexp(2 * t[0], 2 * t[1] + k) / 2
            share = np.exp(2 * (t[0] - total))
            steps = [np.hypot(share * steps[0], (1 - share) * steps[1]), np.hypot(*steps)]
            t = [total, t[1] - t[0]]
        # The choice is data, so that one compiled graph serves both.
        a, b = map(by_score, ["first", "second"], t, steps)
        turned = pm.Data("is_turned", float(is_turned))
        a -= turned * pt.softplus(2 * b + pm.Data("balance", k)) / 2
        found = [a, b + turned * a]
    on_line = dict(zip(free, found, strict=True))
    return [
        by_scores.within_support(name, prior, on_line[name])
        if name in free
        else prior.to_pymc(name)
        for name, prior in priors.items()
    ]


def _information(joint: Array) -> float:
    """The mutual information of a table of probabilities."""
    return float(entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())


def _coefficients(model: "NormalModel", tau: Any, tau_cluster: Any) -> tuple[Any, Any]:
    """beta and mu, each measured from about its conditional mean, in its conditional sd.

    The axes are those that make the coefficients independent at the posterior's mode, so no matrix
    need be inverted elsewhere.
    """
    posterior, nested = model.posterior, model.engine.nested  # type: ignore[attr-defined]
    joint = posterior.mass[:, None] * posterior.nodes.mass
    at, p = np.unravel_index(joint.argmax(), joint.shape), len(nested.basis)
    omega2 = np.exp(2 * posterior.nodes.omegas.nodes[[at[1]]])
    given = nested.condition(nested.within(posterior.tau[[at[0]]] ** 2), omega2)
    given = Conditional(*(each.reshape(each.shape[2:]) for each in given))
    turn = np.eye(nested.columns.shape[1])
    turn[:p, :p], turn[:p, -1] = np.linalg.cholesky(given.cov), -given.gamma
    if nested.has_beta:
        turn[:p, p] = -given.gamma_x

    # The generalised cross-products of Z, x and y, as in `nested`, but only those that are needed.
    sampled, prior = nested.reduction.sampled, turn.T @ nested.prior.T @ nested.prior @ turn
    columns = pm.Data("turned", (nested.columns @ turn)[sampled])
    s, v = pm.Data("turned_s", nested.s[sampled]), pm.Data("turned_v", nested.v[sampled])
    cluster, g = pm.Data("turned_cluster", nested.cluster[sampled]), 1 / (v + tau**2)
    zeros = pm.Data("turned_zeros", np.zeros(nested.centres.shape))
    G, sums = zeros[:, 0][cluster].inc(g * s**2), zeros[cluster].inc((g * s)[:, None] * columns)
    weighted, pooled = (
        g[:, None] * columns,
        sums * (tau_cluster**2 / (1 + tau_cluster**2 * G))[:, None],
    )

    def cross(column: int) -> Any:
        of_data = (weighted * columns[:, column, None]).sum(0) - (
            pooled * sums[:, column, None]
        ).sum(0)
        return of_data + pm.Data(f"turned_prior{column}", prior[column])

    own = (
        (weighted * columns).sum(0)
        - (pooled * sums).sum(0)
        + pm.Data("turned_own", prior.diagonal())
    )
    pull, beta, slopes = cross(-1), None, slice(-2 if nested.has_beta else -1)
    mu = pm.Data("mu_start", nested.reduction.origin + nested.basis @ given.gamma)
    if nested.has_beta:
        # Near its posterior's centre, the Cauchy prior pulls as this normal does.
        typical = anchor.beta_given_tau(given).mean
        centre = pull[-2] / (own[-2] + pm.Data("beta_prior_precision", 2 / (1 + typical**2)))
        log_sd = -0.5 * pt.log(own[-2])
        beta, _ = by_scores.cauchy_beta(centre * pt.exp(-log_sd), log_sd)
        pull -= beta * cross(-2)
        mu -= beta * pm.Data("mu_per_beta", nested.basis @ given.gamma_x)
    sd = own[slopes] ** -0.5
    pm.Potential("mu_jacobian", pt.log(sd).sum())
    score = sd * (sd * pull[slopes] + pm.Flat("z_mu", dims="coefficient"))
    return beta, mu + (pm.Data("mu_root", nested.basis @ turn[:p, :p]) * score).sum(-1)


def alpha(
    model: "NormalModel", given: tuple[Any, Any, Any], residual: Any, precision: Any, marginal: bool
) -> Any:
    """Add alpha ~ N(0, tau_cluster^2), and return each stratum's.

    `given` is tau_cluster, beta and mu. The `residual` of each stratum measures its alpha with this
    `precision`. We sample the standard score of u = alpha / tau_cluster given those residuals.
    In the `marginal` form the score is held at 0, and the same potentials then integrate u out.
    """
    (tau_cluster, beta, mu), layer, reduction = given, model.cluster_layer, model.reduction
    assert layer is not None
    cluster = pm.Data("cluster_index", layer.clusters.index)
    is_rotated, centres = reduction.forward.ndim == 2, layer.centres_in_pymc(mu, beta)
    s = pm.Data("loading", reduction.forward.sum(1)) if is_rotated else 1.0
    G, total = (pt.zeros_like(centres)[cluster].inc(precision * s * each) for each in (s, residual))
    variance = 1 / (1 + tau_cluster**2 * G)
    u = tau_cluster * total * variance
    if not marginal:
        u += pt.sqrt(variance) * pm.Flat("z_cluster", dims="cluster")
        pm.Deterministic("mu_cluster", centres + tau_cluster * u, dims="cluster")
    pm.Potential("alpha_prior", -0.5 * (u**2).sum())
    pm.Potential("alpha_jacobian", 0.5 * pt.log(variance).sum())
    return s * (tau_cluster * u)[cluster]
