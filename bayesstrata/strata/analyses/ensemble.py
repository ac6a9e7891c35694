"""Many posteriors for the price of one: a prior on tau only reweights the same conditionals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.summaries import Rows, without_false_moments
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.analyses.conditionals import Conditionals, Question
from bayesstrata.strata.analyses.shared_panels import weigh
from bayesstrata.strata.exact import existence
from bayesstrata.strata.exact.kernel import Targets, join
from bayesstrata.strata.exact.marginals import moment_limits, target_blocks, targets_of
from bayesstrata.strata.exact.mixture import NormalMixture
from bayesstrata.strata.exact.posterior import condition_at
from bayesstrata.strata.exact.quadrature import ORDER, Panels
from bayesstrata.strata.models import NormalModel

_PANEL_SDS = 4.0  # a panel this many sds wide holds a normal's CDF to about 1e-8
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Ensemble:
    """One model's posterior under each of many priors on tau.

    The nodes are those of `panels`, then one for each fixed tau. `mass` is (prior, node).
    """

    model: NormalModel
    priors: Sequence[ScalePrior]
    panels: Panels
    conditionals: Conditionals
    mass: Array

    @classmethod
    def of(cls, model: NormalModel, priors: Sequence[ScalePrior]) -> Self:
        """Resolve every prior on one grid. The model's own prior on tau is not used."""
        kernel = model.reduction.kernel
        fixed = {row: prior for row, prior in enumerate(priors) if isinstance(prior, Fixed)}
        free = {row: prior for row, prior in enumerate(priors) if row not in fixed}
        for prior in fixed.values():
            existence.check_proper(kernel, prior)
        panels, parts, mass = Panels(np.empty(0), np.empty(0)), [], np.empty((0, 0))
        if free:
            panels, given, mass = weigh(kernel, list(free.values()))
            parts.append(given)
        if fixed:
            with np.errstate(divide="ignore"):
                parts.append(condition_at(kernel, np.log([each.value for each in fixed.values()])))
            mass = np.pad(mass, (0, len(fixed)))
            mass[-len(fixed) :, -len(fixed) :] = np.eye(len(fixed))
            mass = mass[np.argsort([*free, *fixed])]
        return cls(model, priors, panels, Conditionals.of(kernel, join(parts)), mass)

    def describe(self, variable: str, p: Array, rows: Rows = slice(None)) -> Array:
        """The mean, the sd and the quantiles at `p`, shaped (prior, row, 2 + len(p))."""
        if variable == "tau":
            table = self._describe_tau(p)[:, None]
        else:
            cost = max(self.mass.size // 8, self.conditionals.posterior.components * bool(p.size))
            parts = target_blocks(self.model, variable, rows, cost)
            table = np.concatenate([self._describe(targets, p) for targets in parts], axis=1)
        kernel = self.model.reduction.kernel
        for values, prior in zip(table, self.priors, strict=True):
            if existence.moment_limit(kernel, prior) <= 2:
                limits = moment_limits(self.model, variable, prior)[rows]
                without_false_moments(values, limits, positive=variable == "tau")
        return table

    def probability(self, asked: Question) -> Array:
        """P(above < quantity < below) under each prior."""
        if asked.variable != "tau":
            (given,) = self.conditionals.mixtures(
                targets_of(self.model, asked.variable, asked.rows)
            )
            return np.minimum(self.mass @ given.between(asked.above, asked.below), 1)
        with np.errstate(divide="ignore"):
            ends = np.log(np.maximum([asked.above, asked.below], 0))
        return np.array(
            [
                float(asked.above < prior.value < asked.below)
                if isinstance(prior, Fixed)
                else np.ptp(self.panels.cdf(mass[: self.panels.nodes.size], ends))
                for prior, mass in zip(self.priors, self.mass, strict=True)
            ]
        )

    def _describe(self, targets: Targets, p: Array) -> Array:
        means, variances = self.conditionals.moments(targets)
        mean = self.mass @ means
        between = np.matvec((means.T - mean[..., None]) ** 2, self.mass)
        within = self.mass @ variances
        # What is known given tau, as a census is, is left with only rounding error for an sd.
        is_known = within < (1e-30 * self.model.reduction.kernel.unit) ** 2
        sd = np.where(is_known, 0, np.sqrt(within + between))
        table = np.empty((*mean.shape, 2 + len(p)))
        table[..., 0], table[..., 1] = targets.offset + mean, sd
        if p.size:
            givens = self.conditionals.mixtures(targets)
            table[..., 2:] = targets.offset[:, None] + _quantiles(self.mass, givens, mean, sd, p)
        return table

    def _describe_tau(self, p: Array) -> Array:
        table, count = np.zeros((len(self.priors), 2 + len(p))), self.panels.nodes.size
        free = np.array([not isinstance(prior, Fixed) for prior in self.priors])
        for row in np.flatnonzero(~free).tolist():
            table[row, 0] = table[row, 2:] = self.priors[row].quantile(0.5)
        if free.any():
            tau = np.sqrt(self.conditionals.posterior.given.tau2[:count])
            mass = self.mass[free, :count]
            table[free, 0] = mean = mass @ tau
            table[free, 1] = np.sqrt(np.vecdot(mass, (tau - mean[:, None]) ** 2))
            if p.size:
                table[free, 2:] = np.exp(_invert([_Tabulated(self.panels, mass, p)]))
        return table


class _Tabulated(NamedTuple):
    """Distributions on shared panels, a row of `mass` for each, and the probabilities wanted."""

    panels: Panels
    mass: Array
    p: Array


def _invert(tables: Sequence[_Tabulated]) -> Array:
    """Quantiles for every row of every table, found at once by laying the rows end to end."""
    left, right, mass, totals, p = [], [], [], [], []
    for table in tables:
        count = len(table.mass)
        left.append(np.tile(table.panels.left, count))
        right.append(np.tile(table.panels.right, count))
        mass.append(table.mass.ravel())
        totals.append(table.mass.sum(1))
        p.append(np.broadcast_to(table.p, (count, table.p.shape[-1])))
    total = np.concatenate(totals)
    wanted = (total.cumsum() - total)[:, None] + np.concatenate(p)
    end_to_end = Panels(np.concatenate(left), np.concatenate(right))
    return end_to_end.quantile(np.concatenate(mass), wanted.ravel()).reshape(wanted.shape)


def _quantiles(
    mass: Array, givens: Iterable[NormalMixture], mean: Array, sd: Array, p: Array
) -> Array:
    """The quantiles of some quantities, less their offsets, shaped (prior, quantity, p).

    Solving for each prior would evaluate every normal a dozen times a prior. Where it is cheaper,
    the density given tau is instead tabulated once, on panels that resolve the narrowest normal,
    and each prior's CDF is the integral of a weighted sum of those tables.
    """
    reach, largest = np.abs(ndtri(p)).max() + 0.75, mass.max(0)[:, None]
    lows, highs = (mean - reach * sd).min(0), (mean + reach * sd).max(0)
    quantiles, found = np.empty((*mean.T.shape, len(p))), np.zeros(mean.T.shape, bool)
    tables = []
    for row, (given, low, high) in enumerate(zip(givens, lows, highs, strict=True)):
        matters = largest * given.weights > _NEGLIGIBLE
        node = np.nonzero(matters)[0]
        weights, means, variances = (
            each[matters] for each in (given.weights, given.means, given.variances)
        )
        step = _PANEL_SDS * math.sqrt(variances.min())
        if reach < 4 and 0 < ORDER * (high - low) < 40 * len(mass) * step:
            edges = np.linspace(low, high, math.ceil((high - low) / step) + 1)
            panels, sds = Panels(edges[:-1], edges[1:]), np.sqrt(variances)
            starts = np.flatnonzero(np.diff(node, prepend=-1))
            used = mass[:, node[starts]]
            before = used @ np.add.reduceat(weights * ndtr((low - means) / sds), starts)
            densities = _densities(panels.nodes, weights, means, sds, starts)
            inside = used @ (densities.T * panels.weights)
            found[row] = spans = (before < p.min()) & (before + inside.sum(1) > p.max())
            tables.append(_Tabulated(panels, inside[spans], p - before[spans, None]))

        rest = np.flatnonzero(~found[row])
        for at in blocks(len(rest), 4 * len(p) * len(node)):
            mixed = mass[rest[at]][:, node] * weights
            mixture = NormalMixture(mixed, means, variances, np.zeros(()))
            quantiles[row, rest[at]] = mixture.quantile(p).T
    if found.any():
        quantiles[found] = _invert(tables)
    return quantiles.swapaxes(0, 1)


def _densities(x: Array, weights: Array, means: Array, sds: Array, starts: np.ndarray) -> Array:
    """The density at each x of each group of normals. Groups begin at `starts`."""
    heights, rates = weights / (sds * math.sqrt(2 * math.pi)), -0.5 / sds**2
    table = np.empty((len(x), len(starts)))
    for at in blocks(len(x), 4 * len(means)):
        values = x[at, None] - means
        values *= values
        values *= rates
        # exp is many times slower where it underflows.
        np.exp(np.maximum(values, -60, out=values), out=values)
        values *= heights
        table[at] = values if len(starts) == len(means) else np.add.reduceat(values, starts, axis=1)
    return table
