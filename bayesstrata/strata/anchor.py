"""Anchored's coefficient: beta ~ Cauchy(0, 1), written as beta ~ N(0, 1 / u^2), u ~ |N(0, 1)|.

Given tau and u the model is normal again, so u is one more axis of the mixture.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import voigt_profile

from bayesstrata.arrays import Array
from bayesstrata.strata.kernel import Conditional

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


def log_evidence(given: Conditional) -> Array:
    """Integrating beta out adds this to the log likelihood: a normal convolved with a Cauchy."""
    sd = given.beta_precision**-0.5
    return np.log(voigt_profile(given.beta, sd, 1) * sd * math.sqrt(2 * math.pi))


def beta_given_tau(given: Conditional, reach: float = 0.0) -> Beta:
    """Mix over u, on nodes that reach past 1 / max(|beta|, reach) and then thin out towards 0."""
    depth = max(5.0, math.log1p(max(np.abs(given.beta).max(), reach)) + 2)
    s = np.arange(-3.0, depth + 2.1, _STEP)
    log_u = s - np.exp(-s) - depth
    u2 = np.exp(2 * log_u)
    b, precision = given.beta[..., None], given.beta_precision[..., None]
    variances = 1 / (precision + u2)
    means = b * precision * variances
    # With beta integrated out, b ~ N(0, 1 / precision + 1 / u^2).
    log_prior = np.log1p(np.exp(-s)) + log_u - u2 / 2
    weights = np.exp(log_prior - 0.5 * b * means * u2) * np.sqrt(u2 * variances)
    return Beta(weights / weights.sum(-1, keepdims=True), means, variances)
