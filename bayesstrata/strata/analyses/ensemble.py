"""Many posteriors from one set of nodes: a prior on tau only reweights the same conditionals."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.core.summaries import Rows
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.analyses.asking import Question
from bayesstrata.strata.exact.engine import Nodes, Wanted
from bayesstrata.strata.exact.kernel import KNOWN
from bayesstrata.strata.exact.marginals import Marginals, describe, target_blocks, targets_of
from bayesstrata.strata.exact.posterior import integrate, weigh
from bayesstrata.strata.strata_model import StrataModel


class Ensemble:
    """One model's posterior under each of many priors on tau. Its own prior is not used."""

    def __init__(self, model: StrataModel, priors: Sequence[ScalePrior]) -> None:
        engine = model.engine
        free = [prior for prior in priors if not isinstance(prior, Fixed)]
        shared = engine.resolve(free) if free else ()
        self.model, self.members = model, []
        for prior in priors:
            is_fixed = isinstance(prior, Fixed)
            posterior = integrate(engine, prior) if is_fixed else weigh(engine, prior, *shared)
            self.members.append(Marginals(model, posterior, prior))

    def describe(self, variable: str, p: Array, rows: Rows = slice(None)) -> Array:
        """The mean, the sd and the quantiles at `p`, shaped (prior, row, 2 + len(p))."""
        if variable == "tau":
            return np.array([each.summary("tau", p) for each in self.members])
        widest = max((each.posterior for each in self.members), key=lambda each: len(each.mass))
        cost = widest.nodes.components if p.size else len(widest.mass)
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

    def _describe(self, targets: Wanted, p: Array) -> Iterator[Array]:
        for mass, given_tau in self._given_tau(lambda nodes: nodes.given_tau(targets, not p.size)):
            table = describe(given_tau.averaged(mass[:, None]), p)
            # What is known given tau, as a census is, is left with only rounding error for an sd.
            table[np.sqrt(mass @ given_tau.sd**2) < KNOWN * self.model.engine.unit, 1] = 0
            yield table

    def _given_tau[T](self, work: Callable[[Nodes], T]) -> Iterator[tuple[Array, T]]:
        """Each prior's probabilities of its nodes, and `work` on those. Shared nodes share it."""
        done: dict[int, T] = {}
        for posterior in (each.posterior for each in self.members):
            if id(posterior.nodes) not in done:
                done[id(posterior.nodes)] = work(posterior.nodes)
            yield posterior.mass, done[id(posterior.nodes)]
