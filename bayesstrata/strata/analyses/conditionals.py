"""A normal strata model given each of many values of tau. No prior on tau enters here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, real_number, unknown
from bayesstrata.core.summaries import Rows
from bayesstrata.strata.exact import existence
from bayesstrata.strata.exact.kernel import Conditional, Kernel, Targets
from bayesstrata.strata.exact.marginals import labels
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.exact.posterior import Posterior, condition_at, log_likelihood
from bayesstrata.strata.models import NormalModel


def variables_of(model: NormalModel) -> list[str]:
    """What an analysis of the priors follows, the headline first. I2 moves as tau does."""
    return [name for name in dict.fromkeys([model.headline, *model.variables]) if name != "I2"]


@dataclass(frozen=True)
class Conditionals:
    """The posterior given tau, at each of some nodes."""

    posterior: Posterior  # with a mass of 1 at every node

    @classmethod
    def at(cls, kernel: Kernel, log_tau: Array) -> Self:
        """Condition on each value of log tau."""
        return cls.of(kernel, condition_at(kernel, log_tau))

    @classmethod
    def of(cls, kernel: Kernel, given: Conditional) -> Self:
        """From conditionals that are already at hand."""
        return cls(Posterior(kernel, None, given, np.ones(len(given.tau2)), np.zeros(())))

    @cached_property
    def log_likelihood(self) -> Array:
        """log p(Y | tau) at each node."""
        return log_likelihood(self.posterior.kernel, self.posterior.given)

    def moments(self, targets: Targets) -> tuple[Array, Array]:
        """Means, less the targets' offsets, and variances. Both are shaped (node, target)."""
        mean, variance, slope = self.posterior.moments(targets)
        if self.posterior.kernel.x is None:
            return mean, variance
        beta = self.posterior.beta
        spread = np.vecdot(beta.weights, beta.variances + (beta.means - beta.mean[:, None]) ** 2)
        return mean + slope * beta.mean[:, None], variance + slope**2 * spread[:, None]

    def mixtures(self, targets: Targets) -> Iterator[NormalMixture]:
        """Each target's posterior given tau, with arrays shaped (node, component)."""
        whole, nodes = self.posterior.mixture(targets), len(self.posterior.mass)
        weights = whole.weights.reshape(nodes, -1)
        for means, variances, offset in zip(
            whole.means, whole.variances, whole.offset, strict=True
        ):
            yield NormalMixture(
                weights, means.reshape(nodes, -1), variances.reshape(nodes, -1), offset
            )


class Question(NamedTuple):
    """One quantity, and the range of it, if any, whose probability is wanted."""

    label: str
    variable: str
    rows: Rows
    above: float
    below: float

    @property
    def event(self) -> str:
        """The probability as text, such as "P(theta_s > 15)". Empty if none is wanted."""
        if self.below == math.inf:
            return "" if self.above == -math.inf else f"P({self.label} > {self.above:.7g})"
        start = "" if self.above == -math.inf else f"{self.above:.7g} < "
        return f"P({start}{self.label} < {self.below:.7g})"


def question(model: NormalModel, name: str | None, above: float, below: float) -> Question:
    """Check a user's choice of one row of the summary, and of limits for it."""
    name = model.headline if name is None else name
    variable, variables = str(name).partition("[")[0], [*variables_of(model), model.centre]
    if variable not in variables:
        raise unknown("variable", name, variables)
    if name not in (known := labels(model, variable)):
        raise unknown("single quantity", name, known)
    if not real_number(above, "above") < real_number(below, "below"):
        raise DataError(f"above must be smaller than below, but they are {above} and {below}.")
    return Question(name, variable, [known.index(name)], above, below)


def active_range(kernel: Kernel) -> tuple[float, float]:
    """The range of log tau between the data's finest and coarsest scales.

    Below it the strata are pooled as far as they can be, and above it not at all.
    """
    errors = np.sqrt(kernel.v[kernel.v > 0])
    smallest = min(errors.min(initial=kernel.unit), existence.census_misfit(kernel)[0] or math.inf)
    largest = max(errors.max(initial=kernel.unit), np.abs(kernel.y).max())
    return math.log(smallest), math.log(largest)
