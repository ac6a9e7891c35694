"""Many posteriors from one set of nodes: a prior on tau only reweights the same conditionals."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.core.summaries import Rows
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.analyses.asking import Question
from bayesstrata.strata.exact.kernel import KNOWN, Targets
from bayesstrata.strata.exact.marginals import Marginals, describe, target_blocks, targets_of
from bayesstrata.strata.exact.posterior import Nodes, integrate, resolve, weigh
from bayesstrata.strata.normal_model import NormalModel


class Ensemble:
    """One model's posterior under each of many priors on tau. Its own prior is not used."""

    def __init__(self, model: NormalModel, priors: Sequence[ScalePrior]) -> None:
        kernel = model.reduction.kernel
        free = [prior for prior in priors if not isinstance(prior, Fixed)]
        shared = resolve(kernel, free) if free else ()
        self.model, self.members = model, []
        for prior in priors:
            is_fixed = isinstance(prior, Fixed)
            posterior = integrate(kernel, prior) if is_fixed else weigh(prior, *shared)
            self.members.append(Marginals(model, posterior, prior))

    def describe(self, variable: str, p: Array, rows: Rows = slice(None)) -> Array:
        """The mean, the sd and the quantiles at `p`, shaped (prior, row, 2 + len(p))."""
        if variable == "tau":
            return np.array([each.summary("tau", p) for each in self.members])
        widest = max((each.posterior for each in self.members), key=lambda each: len(each.mass))
        cost = widest.components if p.size else len(widest.mass)
        parts = target_blocks(self.model, variable, rows, cost)
        tables = np.concatenate([list(self._describe(targets, p)) for targets in parts], axis=1)
        for each, table in zip(self.members, tables, strict=True):
            each.with_true_moments(table, variable, rows)
        return tables

    def probability(self, asked: Question) -> Array:
        """P(above < quantity < below) under each prior."""
        ends = asked.above, asked.below
        if asked.variable == "tau":
            return np.concatenate([each.probability("tau", *ends) for each in self.members])
        target = targets_of(self.model, asked.variable, asked.rows)
        chances = self._given_tau(lambda nodes: nodes.given_tau(target).between(*ends))
        return np.concatenate([mass @ chance for mass, chance in chances]).clip(0, 1)

    def _describe(self, targets: Targets, p: Array) -> Iterator[Array]:
        conditionals = partial(Nodes.given_tau, targets=targets, moments_only=not p.size)
        for mass, given_tau in self._given_tau(conditionals):
            mixture = given_tau.averaged(mass[:, None])
            table = describe(mixture, p)
            # What is known given tau, as a census is, is left with only rounding error for an sd.
            within = np.sqrt(np.vecdot(mixture.weights, mixture.variances))
            table[within < KNOWN * self.model.reduction.kernel.unit, 1] = 0
            yield table

    def _given_tau[T](self, work: Callable[[Nodes], T]) -> Iterator[tuple[Array, T]]:
        """Each prior's probabilities of its nodes, and `work` on those. Shared nodes share it."""
        done: dict[int, T] = {}
        for posterior in (each.posterior for each in self.members):
            if id(posterior.given) not in done:
                done[id(posterior.given)] = work(posterior)
            yield posterior.mass, done[id(posterior.given)]
