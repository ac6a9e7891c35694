"""The PyMC model of tau alone, for a posterior with two modes.

Each mode has its own mu, beta and theta, and no smooth coordinates carry NUTS between them.
With those integrated out, only a narrow gap in tau is left to cross.
"""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesstrata.strata.exact.nodes import KernelNodes
from bayesstrata.strata.exact.posterior import Posterior
from bayesstrata.strata.sampler import coordinates, reparameterised

if TYPE_CHECKING:
    from bayesstrata.strata.normal_model import NormalModel

THIN = 4  # a chain does not cross between the modes at every draw
_RARE = 1e-5  # a run never visits anything so improbable
_VALLEY = 1.5  # how many times lower than the peaks on both sides
_BETA_SPAN = 3  # in arcsinh beta: a change of about 20 times
_LOG_U = np.arange(-30, 2.5, 0.3)  # the grid over which beta's Cauchy is a mixture of normals


def has_two_modes(posterior: Posterior[KernelNodes]) -> bool:
    """Whether there are two peaks that a run could visit: in tau, or in tau and beta together."""
    if posterior.panels is None:
        return False
    density = posterior.mass / posterior.panels.weights
    rim = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    if ((density < rim / _VALLEY) & (rim > _RARE * density.max())).any():
        return True
    if posterior.nodes.kernel.x is None:
        return False
    # Either a small tau and a large beta explain the strata, or the reverse. That can leave
    # tau's own density with no more than a shoulder, while beta changes many times over.
    below = posterior.mass.cumsum()
    visited = (below > _RARE) & (below - posterior.mass < 1 - _RARE)
    log_size = np.vecdot(posterior.nodes.beta.weights, np.arcsinh(posterior.nodes.beta.means))
    return bool(np.ptp(log_size[visited]) > _BETA_SPAN)


def build(model: "NormalModel") -> pm.Model:
    """One Cholesky factor of the cross-products of [Z x y] holds every term of p(y | tau)."""
    kernel, prior = model.reduction.kernel, model.tau_prior
    x = [] if kernel.x is None else [kernel.x]
    columns = np.column_stack([kernel.Z, *x, kernel.y])
    prior_x = np.zeros((len(kernel.prior_y), len(x)))
    prior_rows = np.column_stack([kernel.prior_Z, prior_x, kernel.prior_y])
    constant = prior_rows.T @ prior_rows
    constant[-1, -1] += 1  # keeps the factor defined when the fit is perfect
    with pm.Model(check_bounds=False) as graph:
        # The gap's walls would throw a trajectory off. Leapfrog steps are valid under any force,
        # since draws are still weighed by the true density, so the force is a standard normal's.
        score = pm.Flat("z_tau")
        z = disconnected_grad(score)
        pm.Potential("force", (z**2 - score**2) / 2)
        curves = coordinates.fit_curves(model.reduction, model.posterior, prior)
        tau, _ = reparameterised.tau_by_score(prior, curves, z)
        variance, M = pm.Data("variance", kernel.v) + tau**2, pm.Data("columns", columns)
        L = pt.linalg.cholesky((M.T / variance) @ M + pm.Data("constant", constant))
        of_mu = pt.log(pt.diagonal(L)[: -1 - len(x)]).sum()
        pm.Potential("likelihood", -0.5 * (pt.log(variance).sum() + L[-1, -1] ** 2) - of_mu)
        if x:
            # beta ~ N(0, 1 / u^2) with u ~ |N(0, 1)|, summed over a grid in log u.
            u2 = np.exp(2 * _LOG_U)
            shrunk = u2 / (u2 + L[-2, -2] ** 2)
            terms = _LOG_U - 0.5 * (u2 - pt.log(shrunk) + shrunk * L[-1, -2] ** 2)
            pm.Potential("beta_evidence", pt.logsumexp(terms))
    return graph
