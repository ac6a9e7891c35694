"""The graph that `sample` runs: the model's own densities, in coordinates free of funnels.

Rows enter through each group's triangular factor, so the cost does not depend on their number.
The graph's mu is a step from the pooled fit, along orthonormal columns.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.arrays import Array
from bayesstrata.mcmc.sampling import in_double_precision
from bayesstrata.regression.sampler import scale_graph
from bayesstrata.regression.sampler.coefficient_coordinates import place, roots, squares
from bayesstrata.regression.sampler.scale_graph import Parts, data

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients


@dataclass(frozen=True)
class Target:
    """A graph, where its chains start, and how to read it: mu = origin + axes @ step."""

    graph: pm.Model
    starts: dict[str, tuple[Array, Array]]
    origin: Array
    axes: Array

    def start(self, rng: np.random.Generator) -> dict[str, Array]:
        return {name: rng.uniform(*limits) for name, limits in self.starts.items()}


@in_double_precision()
def build(model: "RandomCoefficients") -> Target:
    """The joint posterior of the variances and the coefficients."""
    priors, groups = model.hierarchy, model.groups
    G, (p, q) = len(groups.n), priors.loading.shape
    scatter, scaling = priors.scatter, groups.scaling

    # How closely an average group measures each part of u_i.
    columns = groups.R[:, :, :p] @ (scaling.inverse @ priors.loading) * scaling.y_scale
    noise = (
        np.sqrt(scatter.rss.sum() / scatter.df.sum()) if scatter.df.any() else priors.residual_sd
    )
    se = (1 if priors.sigma is None else noise) / np.sqrt((columns**2).sum((0, 1)) / G)

    parts = Parts()
    with pm.Model(coords=_coords(G, p, q)) as graph:
        sd = scale_graph.standard_deviations(parts, priors.sd, se, priors.sd_units)
        partial, log_unexplained = scale_graph.partial_correlations(parts, q, priors.corr)
        W, root = roots(sd, partial)
        pm.Deterministic("root", root, dims=("part", "part_other"))
        log_sigma = pm.Deterministic(
            "log_sigma", scale_graph.log_sigma(parts, priors), dims="group"
        )
        half = data("half_the_groups", G / 2)
        parts.terms += [-half * 2 * pt.log(sd), -half * log_unexplained]  # -G/2 log |Sigma|
        origin, axes = _coefficients(parts, model, priors.loading, W, log_sigma, scatter.added)
    return Target(graph, parts.starts, origin, axes)


@in_double_precision()
def build_given(model: "RandomCoefficients", root: Array, sigma: Array) -> Target:
    """The posterior of the coefficients if Sigma = root root', which may be singular."""
    G, (p, q) = len(sigma), root.shape
    parts = Parts()
    with pm.Model(coords=_coords(G, p, q)) as graph:
        identity, log_sigma = data("identity", np.eye(q)), data("log_sigma", np.log(sigma))
        origin, axes = _coefficients(parts, model, root, identity, log_sigma, np.zeros(G))
    return Target(graph, parts.starts, origin, axes)


def _coords(G: int, p: int, q: int) -> dict[str, list[str]]:
    sizes = {"group": G, "axis": p, "part": q, "part_other": q}
    return {dim: [str(position) for position in range(size)] for dim, size in sizes.items()}


def _coefficients(
    parts: Parts,
    model: "RandomCoefficients",
    loading: Array,
    W: Any,
    log_sigma: Any,
    added: Array,
) -> tuple[Array, Array]:
    """Finish the graph with beta_i = mu + loading u_i, W u_i ~ N(0, I), and the data."""
    groups, scaling = model.groups, model.groups.scaling
    G, (p, q) = len(groups.n), loading.shape
    rotation, pooled_fit = np.linalg.inv(groups.pooled[:p, :p]), groups.pooled_fit
    origin, axes = scaling.to_user(pooled_fit), scaling.matrix @ rotation

    # With x_i = (u_i, step, -1), group i's residuals are -factor_i @ x_i.
    X, y = groups.R[:, :, :p] * scaling.y_scale, groups.R[:, :, p] * scaling.y_scale
    factor = np.dstack([X @ (scaling.inverse @ loading), X @ rotation, y - X @ pooled_fit])
    factor[:, -1, -1] = np.hypot(factor[:, -1, -1], np.sqrt(added))
    A, b = model.mu_equations
    belief = np.column_stack([A @ axes, b - A @ origin])

    weight, z_u, z_mu = pt.exp(-2 * log_sigma), parts.free("u_z", q, G), parts.free("mu_z", p)
    products = data("products", np.moveaxis(factor.mT @ factor, 0, -1))
    x, log_jacobian = place(W, weight, z_u, z_mu, products, data("prior", belief.T @ belief))
    pm.Deterministic("u", x[: z_u.shape[0]], dims=("part", "group"))
    pm.Deterministic("step", x[z_u.shape[0] : -1, 0], dims="axis")

    between, rss = squares(W, x, data("factor", np.moveaxis(factor, 0, -1)), data("belief", belief))
    log_likelihood = -data("n", groups.n) * log_sigma - weight * rss / 2
    parts.terms += [log_jacobian, -between / 2, log_likelihood]
    pm.Potential("log_density", pt.add(*(term.sum() for term in parts.terms)))
    return origin, axes
