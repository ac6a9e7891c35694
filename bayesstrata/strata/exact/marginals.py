"""Exact marginal posteriors of the named variables of a normal strata model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.summaries import Rows, without_false_moments
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.exact import existence
from bayesstrata.strata.exact.kernel import Targets
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.exact.posterior import Posterior
from bayesstrata.strata.exact.reduction import Reduction

if TYPE_CHECKING:
    from bayesstrata.strata.normal_model import NormalModel


def targets_of(
    model: "NormalModel", name: str, rows: Rows = slice(None), reduction: Reduction | None = None
) -> Targets:
    """A variable that is linear in mu and theta, as targets of the kernel."""
    reduction = reduction or model.reduction
    if name == "theta_s":
        return reduction.combinations(model.strata.weight[None])
    if name == "mu":
        return reduction.coefficients(np.eye(len(model.coefficients))[rows])
    if name in ("theta_typical", "theta_new"):
        h, T = model.typical_delta
        z = model.strata.weight[None] @ model.design
        target = reduction.coefficients(z, T if name == "theta_new" else 0)
        return target._replace(offset=target.offset + h)
    index = range(len(model.strata))[rows] if isinstance(rows, slice) else rows
    return reduction.strata(np.asarray(index))


def target_blocks(model: "NormalModel", variable: str, rows: Rows, cost: int) -> Iterator[Targets]:
    """Rows of theta_s, mu or theta, in blocks small enough for `cost` values a row."""
    if variable != "theta":
        yield targets_of(model, variable, rows)
        return
    index = np.arange(len(model.strata))[rows]
    for at in blocks(len(index), cost):
        yield model.reduction.strata(index[at])


def moment_limits(model: "NormalModel", name: str, prior: ScalePrior) -> Array:
    """For each row of a variable, the order below which its moments are finite."""
    return model.row_limits(name, existence.moment_limit(model.reduction.kernel, prior))


def describe(mixture: NormalMixture, p: Array) -> Array:
    """A row for each quantity: its mean, sd and quantiles."""
    quantiles = mixture.quantile(p) if p.size else p
    return np.array([mixture.mean, mixture.sd, *quantiles]).T


@dataclass(frozen=True)
class Marginals:
    """A model's variables under one posterior, which need not be under the model's own prior."""

    model: "NormalModel"
    posterior: Posterior
    prior: ScalePrior

    def mixtures(self, name: str, rows: Rows = slice(None)) -> Iterator[NormalMixture]:
        """The rows of theta_s, mu or theta, a block at a time."""
        if name == "beta":
            yield self.posterior.beta_mixture()
            return
        blocked = target_blocks(self.model, name, rows, self.posterior.components)
        yield from map(self.posterior.mixture, blocked)

    def summary(self, name: str, p: Array, rows: Rows = slice(None)) -> Array:
        """For each row: the mean, the sd and the quantiles at `p`."""
        if name not in ("tau", "I2"):
            table = np.concatenate([describe(each, p) for each in self.mixtures(name, rows)])
        else:
            table = self._describe_tau(p, self.model.I2 if name == "I2" else np.asarray)[None]
        return self.with_true_moments(table, name, rows)

    def with_true_moments(self, table: Array, name: str, rows: Rows) -> Array:
        """A variable's summary, without the means and sds that do not exist under this prior."""
        limits = moment_limits(self.model, name, self.prior)[rows]
        return without_false_moments(table, limits, positive=name == "tau")

    def dirichlet_moments(self, counts: Array) -> tuple[float, float]:
        """The mean and sd of W'theta, for W ~ Dirichlet(counts) independent of theta.

        With w = E(W), Var(W'theta | theta) = sum w_i (theta_i - w'theta)^2 / (sum(counts) + 1).
        """
        w, thetas = counts / counts.sum(), self.mixtures("theta")
        average = self.posterior.mixture(self.model.reduction.combinations(w[None]))
        mean, variance = average.mean.item(), average.sd.item() ** 2
        squares = np.concatenate([each.sd**2 + (each.mean - mean) ** 2 for each in thetas])
        return mean, float(np.sqrt(variance + (w @ squares - variance) / (counts.sum() + 1)))

    def _describe_tau(self, p: Array, increasing: Callable[[Array], Array]) -> Array:
        """The mean, sd and quantiles of an increasing function of tau."""
        if isinstance(self.prior, Fixed):
            value = increasing(np.array(self.prior.value))
            return np.array([value, 0, *[value] * len(p)])
        mass, values = self.posterior.mass, increasing(np.sqrt(self.posterior.given.tau2))
        mean = mass @ values
        sd = np.sqrt(mass @ (values - mean) ** 2)
        quantiles = increasing(self.posterior.tau_quantile(p)) if p.size else p
        return np.array([mean, sd, *quantiles])

    def probability(self, name: str, above: float, below: float, rows: Rows = slice(None)) -> Array:
        """P(above < value < below) for each row."""
        if name == "I2":
            return self.probability("tau", *self.model.tau_at(np.array([above, below])))
        if name != "tau":
            return np.concatenate(
                [each.between(above, below) for each in self.mixtures(name, rows)]
            )
        if self.posterior.panels is None:
            return np.array([float(above < self.prior.quantile(0.5) < below)])
        with np.errstate(divide="ignore"):
            ends = np.log(np.maximum([above, below], 0))
        return np.diff(self.posterior.panels.cdf(self.posterior.mass, ends))
