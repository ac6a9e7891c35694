"""Anchored's term, beta x, with beta ~ Cauchy(0, 1) written as N(0, 1 / u^2), u ~ |N(0, 1)|.

Given tau and u the model is normal again, so u is one more axis of the mixture.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import voigt_profile

from bayesstrata.core.arrays import Array
from bayesstrata.strata.exact.kernel import Conditional, Moments
from bayesstrata.strata.exact.mixture import NormalMixture

_STEP = 0.28  # the trapezoid rule in log u then errs by about exp(-pi^2 / (2 step)) = 2e-8


class Beta(NamedTuple):
    """The posterior of beta given tau: a mixture of normals along the last axis."""

    weights: Array
    means: Array
    variances: Array

    @property
    def mean(self) -> Array:
        """E(beta | tau)."""
        return np.vecdot(self.weights, self.means)

    def as_normal(self) -> "Beta":
        """One normal with the same mean and variance."""
        mean = self.mean[..., None]
        variance = np.vecdot(self.weights, self.variances + (self.means - mean) ** 2)
        return Beta(np.ones_like(mean), mean, variance[..., None])


def over_beta(moments: Moments, beta: Beta | None, offset: Array) -> NormalMixture:
    """Targets given tau alone, from their moments given beta too. None stands for no beta."""
    mean, variance, slope = (each[..., None] for each in moments)
    if beta is None:
        return NormalMixture(np.ones(1), mean, variance, offset)
    means, variances = mean + slope * beta.means, variance + slope**2 * beta.variances
    return NormalMixture(beta.weights, means, variances, offset)


def log_evidence(given: Conditional) -> Array:
    """Integrating beta out adds this to the log likelihood: a normal convolved with a Cauchy."""
    sd = given.beta_precision**-0.5
    return np.log(voigt_profile(given.beta, sd, 1) * sd * math.sqrt(2 * math.pi))


def beta_given_tau(given: Conditional, reach: float = 0.0) -> Beta:
    """beta's posterior at each tau."""
    return beta_given_likelihood(given.beta, given.beta_precision, reach)


def beta_given_likelihood(b: Array, precision: Array, reach: float = 0.0) -> Beta:
    """Mix over u, on nodes that reach past 1 / max(|b|, reach) and then thin out towards 0."""
    depth = max(5.0, math.log1p(max(np.abs(b).max(), reach)) + 2)
    s = np.arange(-3.0, depth + 2.1, _STEP)
    log_u = s - np.exp(-s) - depth
    u2 = np.exp(2 * log_u)
    b, precision = b[..., None], precision[..., None]
    variances = 1 / (precision + u2)
    means = b * precision * variances
    # With beta integrated out, b ~ N(0, 1 / precision + 1 / u^2).
    log_prior = np.log1p(np.exp(-s)) + log_u - u2 / 2
    weights = np.exp(log_prior - 0.5 * b * means * u2) * np.sqrt(u2 * variances)
    return Beta(weights / weights.sum(-1, keepdims=True), means, variances)
