"""Power-scaling for the normal strata models, without draws.

Raising a normal density to the power alpha divides its variance by alpha, so a tempered
likelihood or prior on mu is the same kernel with other numbers. A tempered prior on tau reweights
the nodes. So does one on beta, because (1 + beta^2)^-alpha is the usual mixture over u with each
weight multiplied by u^(2 alpha - 2).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, xlog1py

from bayesstrata.analyses.sensitivity_results import ALPHAS, PowerScaling
from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import unknown
from bayesstrata.strata.analyses.asking import variables_of
from bayesstrata.strata.exact.kernel import Targets
from bayesstrata.strata.exact.marginals import target_blocks
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.exact.nodes import KernelNodes, condition_at
from bayesstrata.strata.exact.posterior import log_prior, normalise
from bayesstrata.strata.strata_model import StrataModel

# ArviZ integrates between the smallest and largest draw. These are their places among 4,000.
_EDGE = 1 / 4001
_POINTS = 61  # at which the CDFs are compared
_MOST_STRATA = 40  # past this, the thetas are left out unless asked for
_NEGLIGIBLE = 1e-12  # a component's weight


class _Tempered(NamedTuple):
    """A posterior as conditionals, and a probability for each (node, component of beta)."""

    nodes: KernelNodes
    weights: Array

    def mixtures(self, targets: Targets) -> list[NormalMixture]:
        given, keep = self.nodes.given_tau(targets), self.weights > _NEGLIGIBLE
        means, variances = (each.swapaxes(0, 1)[:, keep] for each in (given.means, given.variances))
        return [
            NormalMixture(self.weights[keep], *each, np.zeros(()))
            for each in zip(means, variances, strict=True)
        ]


def power_scaling(model: StrataModel, names: Sequence[str] | None) -> PowerScaling:
    """ArviZ's two sensitivities for each row of the named variables."""
    notes = ["Exact. The priors scaled are the top-level ones: " + ", ".join(model.priors()) + "."]
    variables = variables_of(model)
    if names is None:
        names = variables if len(model.strata) <= _MOST_STRATA else variables[:-1]
        if "theta" not in names:
            notes.append('For the strata too, ask for "theta".')
    posteriors = [_tempered(model, 1, 1)]
    posteriors += [_tempered(model, alpha, 1) for alpha in ALPHAS]
    posteriors += [_tempered(model, 1, alpha) for alpha in ALPHAS]

    index, values = [], []
    for name in names:
        if name not in variables:
            raise unknown("variable", name, variables)
        index += model.labels(name)
        if name == "tau":
            values.append(_of_tau(model, posteriors))
            continue
        for targets in target_blocks(model, name, slice(None), posteriors[0].weights.size):
            mixtures = [each.mixtures(targets) for each in posteriors]
            values += map(_of_mixtures, zip(*mixtures, strict=True))
    return PowerScaling(pd.DataFrame(values, index, ["prior", "likelihood"]), notes)


def _tempered(model: StrataModel, prior_power: float, likelihood_power: float) -> _Tempered:
    kernel, panels = model.posterior.nodes.kernel, model.posterior.panels
    root = math.sqrt(prior_power)
    kernel = replace(
        kernel,
        v=kernel.v / likelihood_power,
        prior_y=kernel.prior_y * root,
        prior_Z=kernel.prior_Z * root,
    )
    if panels is None:
        log_tau, log_mass = model.posterior.log_tau, np.zeros(1)
    else:
        log_tau = panels.nodes
        log_density = log_prior(model.tau_prior, log_tau) - log_tau
        log_mass = prior_power * log_density + log_tau + np.log(panels.weights)
    nodes = KernelNodes(kernel, condition_at(kernel, log_tau))
    weights = normalise(log_mass + nodes.log_likelihood)[0][:, None]
    if kernel.x is not None:
        beta = nodes.beta
        u2 = 1 / beta.variances - nodes.given.beta_precision[:, None]
        weights = weights * beta.weights * u2.clip(1e-20) ** (prior_power - 1)
    return _Tempered(nodes, weights / weights.sum())


def _of_mixtures(mixtures: Sequence[NormalMixture]) -> Array:
    low, left, right, high = mixtures[0].quantile(np.array([_EDGE, 0.25, 0.75, 1 - _EDGE]))
    if not left < right:  # a value that is known, as a census stratum's is
        return np.zeros(2)
    # Even steps in the body, and growing ones along a long tail.
    centre, unit = (left + right) / 2, right - left
    first, last = np.arcsinh((np.array([low, high]) - centre) / unit)
    x = centre + unit * np.sinh(np.linspace(first, last, _POINTS))
    return _sensitivities(x, np.array([each.cdf(x) for each in mixtures]))


def _of_tau(model: StrataModel, posteriors: Sequence[_Tempered]) -> Array:
    if (panels := model.posterior.panels) is None:
        return np.zeros(2)
    p = ndtr(np.linspace(ndtri(_EDGE), -ndtri(_EDGE), 2 * _POINTS))
    log_tau = panels.quantile(model.posterior.mass, p)
    cdfs = np.array([panels.cdf(each.weights.sum(1), log_tau) for each in posteriors])
    return _sensitivities(np.exp(log_tau), cdfs)


def _sensitivities(x: Array, cdfs: Array) -> Array:
    """The distance moved per doubling of alpha, from the untempered CDF and four tempered ones."""
    P, Q = cdfs[0], cdfs[1:]
    distances = np.maximum(_distance(x, P, Q), _distance(x, 1 - P, 1 - Q))
    return (distances.reshape(2, 2) / np.abs(np.log2(ALPHAS))).mean(1)


def _distance(x: Array, P: Array, Q: Array) -> Array:
    """The cumulative Jensen-Shannon distance between two CDFs, in bits and scaled to at most 1."""
    gap = (P - Q) / (P + Q)
    divergence = (xlog1py(P, gap) + xlog1py(Q, -gap)) / math.log(2)
    return np.sqrt(np.maximum(np.trapezoid(divergence, x), 0) / np.trapezoid(P + Q, x))
