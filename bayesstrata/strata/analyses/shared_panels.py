"""One set of quadrature panels for many priors, without consulting every one of them.

In the families below, a larger scale moves every quantile of the posterior of tau upwards. So
unbroken panels that hold the posteriors under two scales hold those under all the scales between.
Whether they also resolve them is checked.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.priors import DuMouchel, Exponential, HalfCauchy, HalfNormal, UniformShrinkage
from bayesstrata.priors.base import ScalePrior, log_densities
from bayesstrata.strata.exact.kernel import Conditional, Kernel
from bayesstrata.strata.exact.posterior import log_likelihood, log_prior_mass, normalise, resolve
from bayesstrata.strata.exact.quadrature import RESOLVED, Panels, roughness

_ORDERED = (HalfNormal, HalfCauchy, Exponential, DuMouchel, UniformShrinkage)


def weigh(kernel: Kernel, priors: Sequence[ScalePrior]) -> tuple[Panels, Conditional, Array]:
    """Panels, the conditionals on their nodes, and the probabilities, shaped (prior, node)."""
    few = _representatives(priors)
    if 2 * len(few) < len(priors):
        panels, given = resolve(kernel, few)
        mass = _mass(kernel, priors, panels, given)
        is_unbroken = (panels.left[1:] - panels.right[:-1] < 1e-9).all()
        if is_unbroken and roughness(mass).max() / 2 < RESOLVED:
            return panels, given, mass
    panels, given = resolve(kernel, priors)
    return panels, given, _mass(kernel, priors, panels, given)


def _representatives(priors: Sequence[ScalePrior]) -> list[ScalePrior]:
    """Of each ordered family, the widest and the narrowest in each doubling of the scale."""
    few = [prior for prior in priors if type(prior) not in _ORDERED]
    for family in _ORDERED:
        members = [prior for prior in priors if type(prior) is family]
        members.sort(key=lambda prior: -prior.tau_scale)
        narrowest = {math.frexp(prior.tau_scale)[1]: prior for prior in members}
        few += dict.fromkeys([*members[:1], *narrowest.values()])
    return few


def _mass(
    kernel: Kernel, priors: Sequence[ScalePrior], panels: Panels, given: Conditional
) -> Array:
    if panels.right[-1] < kernel.log_tau_range[1] - 1:
        log_mass = log_densities(priors, panels.nodes) + np.log(panels.weights)
    else:  # some tail is so slow that it must be closed analytically
        log_mass = np.array([log_prior_mass(kernel, each, panels) for each in priors])
    return normalise((log_mass + log_likelihood(kernel, given)).T)[0].T
