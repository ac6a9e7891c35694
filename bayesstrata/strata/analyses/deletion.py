"""The posterior without each stratum's estimate in turn, from one factorisation.

Given tau and beta the estimates are jointly normal. Let P be their precision with mu integrated
out, and r their residuals. Then Y_i given the rest has variance 1 / P_ii and misses by
e = (P r)_i / P_ii, and a posterior mean that puts weight eta_i on Y_i falls by eta_i e without it.
Dividing the likelihood by the density of e gives the posterior of tau without Y_i.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtr, wofz

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.inputs.matrices import check_columns, spans
from bayesstrata.priors import Normal
from bayesstrata.strata.exact import anchor
from bayesstrata.strata.exact.kernel import Conditional, Moments, fitted, in_blocks, moments, take
from bayesstrata.strata.exact.marginals import targets_of
from bayesstrata.strata.exact.posterior import (
    condition_at,
    integrate,
    log_prior,
    log_prior_mass,
    normalise,
)
from bayesstrata.strata.exact.quadrature import roughness
from bayesstrata.strata.exact.reduction import reduce

if TYPE_CHECKING:
    from bayesstrata.strata.models import NormalModel

TOLERANCE = 1e-8  # of the error that `downdate` estimates for itself
_EPS = np.finfo(float).eps
_SCAN_STEP = 0.25
_NOTICEABLE, _NEGLIGIBLE = 1e-3, 1e-12


class Without(NamedTuple):
    """What the other strata say of an estimate, and of the headline."""

    log_score: Array
    predicted: Array
    predicted_sd: Array
    p_value: Array  # twice the predictive probability beyond the estimate, on its nearer side
    mean: Array
    sd: Array
    error: Array


class _Shared(NamedTuple):
    """For each tau, the headline given all the data: its moments, and gamma's part in it."""

    mean: Array
    variance: Array
    slope: Array
    pull: Array


def downdate(model: "NormalModel") -> Without:
    """A value for each sampled stratum, on the nodes of the full posterior.

    `error` is large where those nodes, or the digits left after subtracting, do not suffice.
    """
    kernel, posterior = model.reduction.kernel, model.posterior
    target, panels = targets_of(model, model.headline), posterior.panels
    if target.a.ndim == 1:  # mu, which puts no weight on any theta
        target = target._replace(a=np.zeros((1, len(kernel.v))), rows=slice(None))
    if panels is None:
        given, log_weights = posterior.given, np.zeros(1)
    else:
        # The nodes past the panels carry no weight. They only watch for what the panels miss.
        watch = _outside_panels(model)
        given, prior = condition_at(kernel, np.append(panels.nodes, watch)), model.tau_prior
        log_weights = log_prior_mass(kernel, prior, panels)
        log_weights = np.append(log_weights, log_prior(prior, watch) if watch.size else [])

    def shared_at(at: slice) -> _Shared:
        part = take(given, at)
        d = (target.a * kernel.v / (kernel.v + part.tau2[:, None])) @ kernel.Z + target.c
        return _Shared(*moments(kernel, part, target), np.matvec(part.cov, d))

    shared = in_blocks(shared_at, len(given.tau2), kernel.Z.size)
    sampled, forward = model.strata.sampled, model.reduction.forward
    forward = forward[sampled] if forward.ndim == 1 else forward[np.ix_(sampled, sampled)]
    cost = len(given.tau2) * kernel.Z.shape[1]
    with np.errstate(all="ignore"):  # whatever overflows or cancels shows up in `error`
        parts = [
            _downdate(model, given, log_weights, shared, target.a[0], forward, at)
            for at in blocks(len(kernel.v), cost if forward.ndim == 1 else cost // 16)
        ]
    score, miss, *rest = map(np.concatenate, zip(*parts, strict=True))
    result = Without(score, model.strata.estimate[sampled] - miss, *rest)
    return result._replace(mean=result.mean + target.offset)


def _outside_panels(model: "NormalModel") -> Array:
    """Values of log tau at the panels' open ends and below them, where a second mode may lie."""
    kernel, prior, panels = model.reduction.kernel, model.tau_prior, model.posterior.panels
    assert panels is not None
    smallest = np.sqrt(kernel.v[kernel.v > 0]).min(initial=kernel.unit)
    if not kernel.v.all():
        smallest *= 1e-5
    if prior.proper:
        smallest = min(smallest, max(float(prior.quantile(0.5)), 1e-6 * smallest))
    grid = np.arange(math.log(smallest) - 1, panels.right[-1], _SCAN_STEP)
    points = np.concatenate([grid, panels.left - 1e-6, panels.right + 1e-6])
    inside = (panels.left <= points[:, None]) & (points[:, None] <= panels.right)
    return points[~inside.any(1)]


def _downdate(
    model: "NormalModel",
    given: Conditional,
    log_weights: Array,
    shared: _Shared,
    a: Array,
    forward: Array,
    at: slice,
) -> tuple[Array, ...]:
    """The strata in `at`, along the last axis. The first axis runs over tau."""
    kernel, posterior = model.reduction.kernel, model.posterior
    rows = at if forward.ndim == 1 else slice(None)
    directions = forward[at] if forward.ndim == 1 else forward[:, at]
    Z, tau2 = kernel.Z[rows], given.tau2[:, None]
    g = 1 / (kernel.v[rows] + tau2)

    def along(values: Array, directions: Array = directions) -> Array:
        if directions.ndim == 1:
            return values * directions
        flat = values.reshape(-1, values.shape[-1]) @ directions
        return flat.reshape(*values.shape[:-1], -1)

    own, gZ = along(g, directions**2), along(g[:, None, :] * Z.T)
    cov_gZ = given.cov * gZ if Z.shape[1] == 1 else given.cov @ gZ
    P = np.maximum(own - (gZ * cov_gZ).sum(1), _EPS * own)
    miss = along(g * (kernel.y[rows] - fitted(Z, given.gamma))) / P
    eta = along(g * (a[rows] * tau2 + fitted(Z, shared.pull)))
    if kernel.x is None:
        fall_in_Q, lost, beta = miss**2 * P, own / P, None
        log_evidence: Array | float = 0.0
    else:
        miss_x = along(g * (kernel.x[rows] - fitted(Z, given.gamma_x))) / P
        b, precision = given.beta[:, None], given.beta_precision[:, None]
        remaining = np.maximum(precision - miss_x**2 * P, _EPS * precision)
        e, inflation = miss - b * miss_x, precision / remaining
        fall_in_Q, b = e**2 * P * inflation, b - e * miss_x * P / remaining
        lost = own / P * inflation
        log_evidence, beta = _under_cauchy(b, remaining)
        lost *= 1 + 1e2 * b**2 * remaining

    log_mass = (given.log_likelihood + log_weights)[:, None] + log_evidence
    log_mass = log_mass + 0.5 * (fall_in_Q - np.log(P / (2 * math.pi)))
    used = slice(len(posterior.mass))
    mass, log_total = normalise(log_mass[used])

    estimate = Moments(miss, 1 / P, np.zeros(()) if beta is None else -miss_x)
    headline = Moments(
        shared.mean - eta * miss,
        shared.variance + eta**2 / P,
        shared.slope if beta is None else shared.slope + eta * miss_x,
    )
    summaries = []
    for mean, variance, slope in (estimate, headline):
        if beta is not None:
            mean, variance = mean + slope * beta[0], variance + slope**2 * beta[1]
        centre = np.einsum("ki,ki->i", mass, mean[used])
        spread = variance + (mean - centre) ** 2
        summaries += [centre, np.sqrt(np.einsum("ki,ki->i", mass, spread[used]))]
    likelihood = None if beta is None else (b[used], remaining[used])
    summaries.insert(2, _p_value(mass, estimate, beta, likelihood))

    rounding = _EPS * (lost * (1 + fall_in_Q))[used]
    error = np.einsum("ki,ki->i", np.maximum(mass, posterior.mass[:, None]), rounding)
    if posterior.panels is not None:
        # As in the quadrature, the true error is far below the last coefficients.
        error += 1e-3 * roughness(mass.T).sum(1)
        outside = slice(len(mass), None)
        widening = np.maximum(1, 1 / (P[outside] * summaries[1] ** 2))
        error += (np.exp(log_mass[outside] - log_total) * widening).max(0, initial=0)
    return posterior.log_marginal_likelihood - log_total, *summaries, error


def _p_value(
    mass: Array,
    miss: Moments,
    beta: tuple[Array, Array] | None,
    beta_likelihood: tuple[Array, Array] | None,
) -> Array:
    """Two-sided, from the mixture over tau of the miss's distributions."""
    used, signs = slice(len(mass)), np.array([1, -1])[:, None, None]
    mean, variance = miss.mean[used], miss.variance[used]
    if beta is None or beta_likelihood is None:
        tails = ndtr(signs * mean / np.sqrt(variance))
    else:
        slope = miss.slope[used]
        from_beta = slope**2 * beta[1][used]
        tails = ndtr(signs * (mean + slope * beta[0][used]) / np.sqrt(variance + from_beta))
        # beta is not normal, which shows only where it is a real part of the prediction's variance.
        if (at := (from_beta > _NOTICEABLE * variance) & (mass > _NEGLIGIBLE)).any():
            mixed = anchor.beta_given_likelihood(beta_likelihood[0][at], beta_likelihood[1][at])
            mean, variance, slope = (each[at, None] for each in (mean, variance, slope))
            z = (mean + slope * mixed.means) / np.sqrt(variance + slope**2 * mixed.variances)
            tails[:, at] = np.vecdot(mixed.weights, ndtr(signs * z))
    return 2 * (mass * tails).sum(1).min(0)


def _under_cauchy(b: Array, precision: Array) -> tuple[Array, tuple[Array, Array]]:
    """For a likelihood N(b, 1 / precision) and a Cauchy prior: log evidence, mean and variance.

    The Faddeeva function w gives all three, as 1 / (1 - i beta) = (1 + i beta) / (1 + beta^2).
    """
    scale = np.sqrt(precision / 2)
    w = wofz((b + 1j) * scale)
    mean = w.imag / w.real
    return np.log(w.real), (mean, 1 / (math.sqrt(math.pi) * scale * w.real) - 1 - mean**2)


def refit(model: "NormalModel", stratum: int) -> Without:
    """One stratum the slow way. A `DataError` says why the rest cannot be fitted."""
    strata, Z, x = model.strata, model.design, model.anchor
    Y = strata.estimate.copy()
    Y[stratum] = np.nan
    rest = ~np.isnan(Y)
    check_columns(Z[rest], model.coefficients)
    Sigma = strata.variance if strata.covariance is None else strata.covariance
    mu = model.mu.arrays(Z.shape[1]) if isinstance(model.mu, Normal) else None
    # If only this stratum told beta from mu, beta keeps its Cauchy prior, which has no moments.
    loses_beta = x is not None and mu is None and spans(Z[rest], x[rest])
    T, h = model.delta_covariance, model.delta_mean
    reduction = reduce(Y, Sigma, Z, T, h, None if loses_beta else x, mu)
    posterior = integrate(reduction.kernel, model.tau_prior)
    log_score = model.posterior.log_marginal_likelihood - posterior.log_marginal_likelihood
    if loses_beta:
        return Without(*np.array([log_score, np.nan, np.inf, np.nan, np.nan, np.inf, 0]))

    # Y_i = theta_i + its sampling error, of which the others' errors explain c'(Y - theta).
    c = np.zeros(len(Y))
    if Sigma.ndim == 2:
        c[rest] = np.linalg.lstsq(Sigma[np.ix_(rest, rest)], Sigma[rest, stratum])[0]
    unexplained = max(strata.variance[stratum] - strata.times_covariance(c)[stratum], 0)
    own = posterior.mixture(reduction.combinations((np.arange(len(Y)) == stratum) - c[None]))
    own = replace(own, variances=own.variances + unexplained, offset=own.offset + c[rest] @ Y[rest])
    seen = strata.estimate[stratum]
    p_value = 2 * np.minimum(own.cdf(seen), own.between(seen, math.inf))
    headline = posterior.mixture(targets_of(model, model.headline, reduction=reduction))
    return Without(
        *np.hstack([log_score, own.mean, own.sd, p_value, headline.mean, headline.sd, 0])
    )
