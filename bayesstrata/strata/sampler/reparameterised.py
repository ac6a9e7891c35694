"""The normal strata models in PyMC, in coordinates where NUTS meets no funnel.

The free variables are flat. Every density of the model enters as a potential, written from the
model's own equations, beside the Jacobian of the change of variables.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.arrays import Array
from bayesstrata.priors import Fixed, Normal
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.exact.reduction import transform
from bayesstrata.strata.sampler import coordinates, textbook
from bayesstrata.strata.sampler.coordinates import LOWER_BEND, SHARPNESS, UPPER_BEND, Curves

if TYPE_CHECKING:
    from bayesstrata.strata.normal_model import NormalModel


def build(model: "NormalModel", marginal: bool) -> pm.Model:
    """The conditional form samples theta; the marginal form integrates it out."""
    data = _independent_strata(model)
    with pm.Model(coords=textbook.coords(model), check_bounds=False) as graph:
        tau, beta, mu = population(model)
        rows = model.strata.sampled if marginal else slice(None)
        y, se, spread, Z, x = (values[rows] for values in data)
        mean = pm.Data("Z", Z[:, 0]) * mu[0] if model.has_one_mean else pm.Data("Z", Z) @ mu
        mean = mean if beta is None else mean + beta * pm.Data("x", x)
        residual = pm.Data("estimate", y) - mean
        if marginal:
            variance = pm.Data("variance", se**2) + tau**2 * pm.Data("T", spread**2)
            pm.Potential("likelihood", -0.5 * (pt.log(variance) + residual**2 / variance).sum())
            return graph

        delta = _delta(residual, se, tau * pm.Data("spread", spread), model.strata.sampled)
        theta = mean + delta
        if model.reduction.back.ndim == 2:
            theta = pm.Data("back", model.reduction.back) @ theta
        theta = pm.Deterministic("theta", theta + pm.Data("h", model.population.h), dims="stratum")
        pm.Deterministic("theta_s", (pm.Data("w", model.strata.weight) * theta).sum())
    return graph


def population(model: "NormalModel") -> tuple[Any, Any, Any]:
    """Add tau, beta (None if the model has none) and the vector mu, with their priors."""
    curves = coordinates.fit_curves(model.reduction, model.posterior, model.tau_prior)
    tau, basis = tau_by_score(model.tau_prior, curves)
    beta = None if model.anchor is None else _beta(curves, basis)
    return tau, beta and beta.value, _mu(model, curves, basis, beta)


def _independent_strata(model: "NormalModel") -> tuple[Array, Array, Array, Array, Array]:
    """Y - h, se, sqrt(T), Z and x: as given, or rotated to independence if a matrix is full."""
    strata, reduction = model.strata, model.reduction
    y, se = np.nan_to_num(strata.estimate - model.population.h), np.nan_to_num(strata.working_se)
    x = np.zeros(len(y)) if model.anchor is None else model.anchor
    if reduction.forward.ndim == 1:
        return y, se, np.sqrt(model.population.T), model.design, x
    se[strata.sampled] = np.sqrt(reduction.kernel.v)
    y, x = transform(reduction.forward, np.array([y, x]))
    return y * strata.sampled, se, np.ones(len(y)), reduction.forward @ model.design, x


def _log_normal(x: Any, sd: Any = 1.0) -> Any:
    return (-0.5 * (x / sd) ** 2 - pt.log(sd) - 0.5 * math.log(2 * math.pi)).sum()


def _times(name: str, matrix: Array, vector: Any) -> Any:
    """A small matrix times a vector, which compiles and runs faster without BLAS."""
    return (pm.Data(name, matrix) * vector).sum(-1)


def tau_by_score(prior: ScalePrior, curves: Curves, z: Any = None) -> tuple[Any, Any]:
    """tau, and the basis of the curves at its score."""
    if isinstance(prior, Fixed):
        return prior.to_pymc("tau"), np.eye(len(curves.tau))[0]
    steepness = pm.Data("ramp_steepness", SHARPNESS / curves.widths)
    z = pm.Flat("z_tau") if z is None else z
    across = steepness * (z - pm.Data("ramp_starts", curves.starts))
    # Constant vectors, and joining vectors, would add shape checks that take seconds to compile.
    bends = pm.Data("ramp_lower_bends", LOWER_BEND), pm.Data("ramp_upper_bends", UPPER_BEND)
    curve = pm.Data("tau_curve", curves.tau)
    basis = pt.ones_like(curve)[1:].set(coordinates.ramps(across, *bends, pt.softplus))
    slopes = steepness * (pt.sigmoid(across - bends[0]) - pt.sigmoid(across - bends[1]))
    t = (curve * basis).sum()
    lower, upper = prior.support
    if upper < math.inf:
        width = pm.Data("support_width", upper - lower)
        tau = pm.Data("support_start", float(lower)) + width * pt.sigmoid(t)
        log_tau, log_jacobian = pt.log(tau), -pt.softplus(t) - pt.softplus(-t)
    elif lower > 0:
        tau = pm.Data("support_start", float(lower)) + pt.exp(t)
        log_tau, log_jacobian = pt.log(tau), t
    else:
        tau, log_tau, log_jacobian = pt.exp(t), t, t
    pm.Potential("tau_prior", prior.pymc_logpdf("tau", tau, log_tau))
    pm.Potential("tau_jacobian", log_jacobian + pt.log((curve[1:] * slopes).sum() / SHARPNESS))
    return pm.Deterministic("tau", tau), basis


class _Beta(NamedTuple):
    value: Any
    change: Any  # from its start
    score: Any  # that change in sds


def _beta(curves: Curves, basis: Any) -> _Beta:
    """beta ~ Cauchy(0, 1)."""
    values, start = (
        _times("beta_curves", curves.beta, basis),
        pm.Data("beta_start", curves.beta_start),
    )
    log_sd, sd = values[0], pt.exp(values[0])
    t = start / sd + values[1] + pm.Flat("z_beta")
    score, bend = coordinates.stretch(t, log_sd, pt.softplus)
    beta = pm.Deterministic("beta", sd * score)
    pm.Potential("beta_prior", -pt.log1p(beta**2) - math.log(math.pi))
    pm.Potential("beta_jacobian", log_sd + pt.log(pt.sigmoid(t - bend) + pt.sigmoid(-t - bend)))
    return _Beta(beta, beta - start, score - start / sd)


def _mu(model: "NormalModel", curves: Curves, basis: Any, beta: _Beta | None) -> Any:
    score, score_per_beta, log_sd = (
        _times(f"mu_{name}_curves", rows, basis)
        for name, rows in zip(["score", "beta", "sd"], np.split(curves.mu, 3), strict=True)
    )
    mu = pm.Data("mu_start", curves.start)
    if beta is not None:
        score += beta.score * score_per_beta
        mu += beta.change * pm.Data("mu_start_per_beta", curves.start_per_beta)
    score += pm.Flat("z_mu", dims="coefficient")
    mu += _times("mu_root", curves.root, pt.exp(log_sd) * score)
    pm.Potential("mu_jacobian", log_sd.sum())
    if isinstance(model.mu, Normal):
        mean, sd = model.mu.arrays(len(model.coefficients))
        pm.Potential("mu_prior", _log_normal(mu - pm.Data("mu_mean", mean), pm.Data("mu_sd", sd)))
    if model.has_one_mean:
        pm.Deterministic("mu", mu[0])
    else:
        pm.Deterministic("mu", mu, dims="coefficient")
    return mu


def _delta(residual: Any, se: Array, sd: Any, sampled: np.ndarray) -> Any:
    """Add delta ~ N(0, sd^2) and residual ~ N(delta, se^2), and sample delta's standard score z in

        delta | residual ~ N(residual sd^2 / total, se^2 sd^2 / total),    total = se^2 + sd^2.

    An unsampled stratum has only its prior. A census stratum has delta = residual, which leaves
    its z over, as a standard normal.
    """
    # The kinds are data, so that one compiled graph serves any strata.
    has_error = pm.Data("noisy", (se > 0).astype(float)) > 0
    is_census = pm.Data("census", (sampled & (se == 0)).astype(float)) > 0
    error_sd = pm.Data("se", np.where(se > 0, se, 1))  # the 1s keep unused gradients finite

    def by_kind(usual: Any, census: Any, unsampled: Any) -> Any:
        return pt.where(has_error, usual, pt.where(is_census, census, unsampled))

    total = error_sd**2 + sd**2
    mean, spread = residual * sd**2 / total, error_sd * sd / pt.sqrt(total)
    z = pm.Flat("z", dims="stratum")
    delta = by_kind(mean + spread * z, census=residual, unsampled=sd * z)
    error = by_kind((residual - delta) / error_sd, census=z, unsampled=0)
    pm.Potential("delta_jacobian", pt.log(by_kind(spread, census=1, unsampled=sd)).sum())
    pm.Potential("delta_prior", _log_normal(delta, sd))
    pm.Potential("likelihood", _log_normal(error))
    return delta
