"""The exact posterior: the kernel's conditionals, mixed over tau by quadrature."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior, log_densities
from bayesstrata.strata.exact import anchor, existence
from bayesstrata.strata.exact.kernel import (
    Conditional,
    Kernel,
    Moments,
    Targets,
    condition,
    fitted,
    in_blocks,
    join,
    moments,
    take,
)
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.exact.quadrature import Panels, adapt


@dataclass(frozen=True)
class Posterior:
    """Nodes in tau along the first axis, each with its probability and its conditionals.

    A kernel with a batch of data sets adds a second axis. `panels` is None if tau is fixed.
    """

    kernel: Kernel
    panels: Panels | None
    given: Conditional
    mass: Array
    log_marginal_likelihood: Array

    @cached_property
    def beta(self) -> anchor.Beta:
        """Anchored's coefficient at each node."""
        return anchor.beta_given_tau(self.given)

    @property
    def components(self) -> int:
        """How many normals make up a mixture."""
        return self.mass.size if self.kernel.x is None else self.beta.weights.size

    def moments(self, targets: Targets) -> Moments:
        """Each target's mean and variance given tau and beta, at each node."""
        kernel = self.kernel
        cost = kernel.y[..., targets.rows].size * kernel.Z.shape[1]
        return in_blocks(
            lambda at: moments(kernel, take(self.given, at), targets), len(self.mass), cost
        )

    def mixture(self, targets: Targets) -> NormalMixture:
        """The posterior of each target."""
        weights = self.mass[..., None, None]
        means, variances, slope = (each[..., None] for each in self.moments(targets))
        if self.kernel.x is not None:
            weights = weights * self.beta.weights[..., None, :]
            means = means + slope * self.beta.means[..., None, :]
            variances = variances + slope**2 * self.beta.variances[..., None, :]

        def by_component(values: Array) -> Array:
            values = values.transpose(*range(1, values.ndim - 1), 0, -1)
            return np.ascontiguousarray(values).reshape(*values.shape[:-2], -1)

        weights, means, variances = map(by_component, (weights, means, variances))
        return NormalMixture(weights, means, variances, targets.offset)

    def beta_mixture(self) -> NormalMixture:
        """Anchored's coefficient, whose own variance lies further out than any other's."""
        beta = anchor.beta_given_tau(self.given, reach=self.given.beta_precision.min() ** -0.5)
        parts = self.mass[:, None] * beta.weights, beta.means, beta.variances
        weights, means, variances = (each.reshape(1, -1) for each in parts)
        return NormalMixture(weights, means, variances, np.zeros(1))

    def tau_quantile(self, p: Array) -> Array:
        """Quantiles of tau."""
        if self.panels is None:
            return np.full(len(p), math.sqrt(self.given.tau2[0]))
        return np.exp(self.panels.quantile(self.mass, p))

    def effective_weights(self, target: Targets) -> Array:
        """The eta that make one target's posterior mean eta'y, averaged over tau."""
        kernel, (a,) = self.kernel, target.a
        slope = self.moments(target).slope
        eta = np.zeros(len(a))
        for at in blocks(len(self.mass), kernel.Z.size):
            given = take(self.given, at)
            g = 1 / (kernel.v + given.tau2[:, None])
            d = (a * kernel.v * g) @ kernel.Z + target.c
            weights = a * given.tau2[:, None] + fitted(kernel.Z, np.matvec(given.cov, d))
            if kernel.x is not None:
                variance = np.vecdot(self.beta.weights[at], self.beta.variances[at])
                weights += (
                    slope[at] * variance[:, None] * (kernel.x - fitted(kernel.Z, given.gamma_x))
                )
            eta += self.mass[at] @ (g * weights)
        return eta

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Independent draws of tau, gamma and beta."""
        tau = self.tau_quantile(rng.random(size))
        return tau, *self.draw_given(tau, rng)

    def draw_given(self, tau: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A draw of gamma and beta for each tau."""
        size = len(tau)
        with np.errstate(divide="ignore"):
            given = condition_at(self.kernel, np.log(tau))
        beta = np.zeros(size)
        if self.kernel.x is not None:
            mixed = anchor.beta_given_tau(given)
            passed = mixed.weights.cumsum(1)[:, :-1] < rng.random((size, 1))
            chosen = np.arange(size), passed.sum(1)
            beta = rng.normal(mixed.means[chosen], np.sqrt(mixed.variances[chosen]))
        noise = np.matvec(np.linalg.cholesky(given.cov), rng.standard_normal(given.gamma.shape))
        return given.gamma - beta[:, None] * given.gamma_x + noise, beta


def condition_at(kernel: Kernel, log_tau: Array) -> Conditional:
    """The conditionals at each log tau, for every data set in the kernel."""
    tau2 = kernel.tau_squared(log_tau).reshape(-1, *[1] * (kernel.y.ndim - 1))
    # Many strata are summed in pieces, and each piece should serve a few values of tau.
    cost = min(kernel.y.shape[-1], 2**12) * math.prod(kernel.y.shape[:-1]) * kernel.Z.shape[1]
    return in_blocks(lambda at: condition(kernel, tau2[at]), len(tau2), cost)


def log_likelihood(kernel: Kernel, given: Conditional) -> Array:
    """log p(Y | tau), with everything else integrated out."""
    if kernel.x is None:
        return given.log_likelihood
    return given.log_likelihood + anchor.log_evidence(given)


def log_prior(prior: ScalePrior, log_tau: Array) -> Array:
    """The log density of log tau."""
    return log_densities([prior], log_tau)[0]


def log_prior_mass(kernel: Kernel, prior: ScalePrior, panels: Panels) -> Array:
    """The prior's log weight at each node.

    A tail that outlasts the kernel's range is a pure power there, so the last node takes the rest
    of its highest finite moment.
    """
    nodes, weights = panels.nodes, panels.weights
    limit = existence.moment_limit(kernel, prior)
    if panels.right[-1] > kernel.log_tau_range[1] - 1e-6 and limit < math.inf:
        decay = limit - _highest_moment(limit)
        weights[-1] += np.exp(-decay * (panels.right[-1] - nodes[-1])) / decay
    return log_prior(prior, nodes) + np.log(weights)


def _highest_moment(limit: float) -> int:
    return 2 if limit > 2 else 1 if limit > 1 else 0


def resolve(kernel: Kernel, priors: Sequence[ScalePrior]) -> tuple[Panels, Conditional]:
    """Panels that resolve each prior's posterior and its variance, and the conditionals on them."""
    for prior in priors:
        existence.check_proper(kernel, prior)
    powers = np.array([_highest_moment(existence.moment_limit(kernel, each)) for each in priors])
    # Every conditional variance grows no faster than tau^2, and theta's stop growing near here.
    log_ceiling = math.log(kernel.v.max() or kernel.unit**2)
    tried: list[Conditional] = []

    def log_integrands(log_tau: Array) -> Array:
        tried.append(condition_at(kernel, log_tau))
        likelihood = log_likelihood(kernel, tried[-1]).reshape(len(log_tau), -1)
        densities = log_densities(priors, log_tau).T
        f, t = likelihood[:, :, None] + densities[:, None, :], log_tau[:, None, None]
        capped = f - np.logaddexp(-2 * t, -log_ceiling)
        return np.concatenate([f, f + powers * t, capped], axis=1).reshape(len(log_tau), -1)

    bounds = [math.log(end) if end else -math.inf for prior in priors for end in prior.support]
    support = min(bounds), min(max(bounds), kernel.log_tau_range[1])
    panels, kept = adapt(log_integrands, _features(kernel, priors), support, bounds)
    return panels, take(join(tried), kept)


def _features(kernel: Kernel, priors: Sequence[ScalePrior]) -> tuple[float, float]:
    """The range of log tau that holds every scale of the data and the priors."""
    unit, variances = kernel.unit, kernel.v[kernel.v > 0]
    spread = np.abs(kernel.y).max() + np.abs(kernel.prior_y).sum() * unit
    scales = [unit, max(spread, unit), existence.census_misfit(kernel)[0]]
    scales += [math.sqrt(variances.min()), math.sqrt(variances.max())] if variances.size else []
    scales += [float(prior.quantile(0.5)) for prior in priors if prior.proper]
    logs = [math.log(scale) for scale in scales if math.exp(-80) < scale / unit < math.exp(80)]
    return min(logs) - 1, max(logs) + 1


def integrate(kernel: Kernel, prior: ScalePrior, panels: Panels | None = None) -> Posterior:
    """The posterior under a prior on tau, on the given panels or on ones chosen for it."""
    if isinstance(prior, Fixed):
        existence.check_proper(kernel, prior)
        given = condition_at(
            kernel, np.array([math.log(prior.value) if prior.value else -math.inf])
        )
        evidence = log_likelihood(kernel, given)
        return Posterior(kernel, None, given, np.ones_like(evidence), evidence[0])
    if panels is None:
        panels, given = resolve(kernel, [prior])
    else:
        given = condition_at(kernel, panels.nodes)
    prior_mass = log_prior_mass(kernel, prior, panels).reshape(given.tau2.shape)
    return Posterior(kernel, panels, given, *normalise(log_likelihood(kernel, given) + prior_mass))


def normalise(log_mass: Array) -> tuple[Array, Array]:
    """Probabilities along the first axis, and the log of the total."""
    top = log_mass.max(0)
    mass = np.exp(log_mass - top)
    total = mass.sum(0)
    return mass / total, top + np.log(total)
