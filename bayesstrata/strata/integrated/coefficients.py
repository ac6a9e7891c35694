"""The posterior of the coefficients gamma given tau, as weighted nodes.

In standard coordinates s, gamma = mode + root s. One or two coefficients get a grid, and more get
importance sampling. A stratum's integral depends on gamma only through its linear predictor, so it
is tabulated along that line and read off for every node.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.errors import DataError
from bayesstrata.strata.exact.kernel import balanced_inverse
from bayesstrata.strata.exact.posterior import normalise
from bayesstrata.strata.integrated import tables
from bayesstrata.strata.integrated.integrands import Integrands
from bayesstrata.strata.integrated.lines import along_lines, even_normals

type LogPrior = Callable[[Array], Array]  # of each coefficient, along the last axis

MOST_ON_A_GRID = 2
_STRETCH = 0.2  # an axis is sinh(stretch u) / stretch, for even steps in u
_STEP, _STEPS_EACH_SIDE = 0.7, 8  # of the first grid, which suits a normal posterior
_AGREEMENT = 2e-3  # of the odd and even nodes; the whole errs by about the square of this
_FADED = 1e-7  # the probability of a grid's edge
_MOST_ON_AN_AXIS = 400
_DIFFERENCE = 0.05  # the step of a numerical derivative, in the scale of what it differentiates
_IMPORTANCE_DRAWS = 4096


class Axis(NamedTuple):
    """The steps from `first` to `last`, ever longer away from 0 so that they reach long tails."""

    first: int = -_STEPS_EACH_SIDE
    last: int = _STEPS_EACH_SIDE
    step: float = _STEP

    @property
    def nodes(self) -> Array:
        return np.sinh(_STRETCH * self.step * np.arange(self.first, self.last + 1)) / _STRETCH

    @property
    def log_widths(self) -> Array:
        return np.log(self.step * np.hypot(1, _STRETCH * self.nodes))

    def improved(self, mass: Array) -> "Axis":
        """Longer or finer, if these probabilities call for it. The axis is their first."""
        first, last, step = self
        nodes, totals = self.nodes, mass.sum(1)
        if last - first > _MOST_ON_AN_AXIS:
            return self
        is_long = totals[[0, -1]] * (1 + nodes[[0, -1]] ** 2 / 40) > _FADED
        if is_long.any():
            return Axis(
                first * 3 // 2 if is_long[0] else first, last * 3 // 2 if is_long[1] else last, step
            )
        signs = (-1.0) ** np.arange(len(nodes))
        # The halves can agree by chance in their sums, but not in their first moments as well.
        gap = np.abs(signs @ mass).sum() + abs(signs * nodes @ totals) / 3
        return self if gap < _AGREEMENT else Axis(2 * first, 2 * last, step / 2)


@dataclass(frozen=True, eq=False)
class Knot:
    """Nodes `s` with their probabilities, and the `axis` on which the strata are tabulated."""

    strata: Integrands
    tau: float
    mode: Array
    root: Array
    axis: Array
    s: Array
    log_mass: Array  # before normalising

    @cached_property
    def mass(self) -> Array:
        return normalise(self.log_mass)[0]

    @cached_property
    def log_evidence(self) -> float:
        """log p(y | tau)."""
        return float(normalise(self.log_mass)[1] + np.log(self.root.diagonal()).sum())

    @property
    def error(self) -> float:
        """The Monte Carlo error of a mean, in posterior sds."""
        return 0.0

    def gamma(self, s: Array) -> Array:
        """From standard coordinates."""
        return self.mode + s @ self.root.T

    def frame(self, strata: Integrands) -> tuple[Array, Array, Array]:
        """Columns such that a stratum's predictor is origin + unit t, where t = direction @ s."""
        slopes = strata.X @ self.root
        unit = np.linalg.norm(slopes, self._norm, axis=1, keepdims=True) + 1e-300
        return (strata.X @ self.mode + strata.h)[:, None], unit, slopes / unit

    def predictors(self, strata: Integrands) -> Array:
        """The values of each stratum's predictor along the axis."""
        origin, unit, _ = self.frame(strata)
        return origin + unit * self.axis

    def at_nodes(self, strata: Integrands, table: Array) -> Array:
        """A table shaped (stratum, axis, column), as (stratum, node, column)."""
        return tables.interpolate(self.axis, table, self.frame(strata)[2] @ self.s.T)

    def log_likelihoods(self, strata: Integrands) -> Array:
        """log p(y_i | gamma, tau), shaped (stratum, node)."""
        table = strata.log_likelihood(self.predictors(strata), self.tau)
        return self.at_nodes(strata, table[..., None])[..., 0]

    def weighed(self, log_prior: LogPrior) -> "Knot":
        """With prior times likelihood added to the nodes' own weights."""
        parts = self.strata.in_blocks(len(self.s) + 8 * len(self.axis))
        log_likelihood = sum(self.log_likelihoods(part).sum(0) for part in parts)
        added = log_likelihood + log_prior(self.gamma(self.s)).sum(-1)
        return replace(self, log_mass=self.log_mass + added)

    _norm = 2

    def curves(self, C: Array) -> Array:
        """The curve of each row of C @ gamma."""
        raise NotImplementedError

    def read(self, values: Array, V: Array, key: Callable[[], Array]) -> Array:
        """Values (node, column) of a smooth function, at the gamma that each row of V stands for.

        V has `dimension` standard normals. `key()` gives values that should rise with them.
        """
        raise NotImplementedError

    @property
    def dimension(self) -> int:
        raise NotImplementedError

    def place(self, V: Array) -> Any:
        """Draws of s from standard normals, in a form that `drawn` reads at any nearby tau."""
        raise NotImplementedError

    def drawn(self, places: Any) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GridKnot(Knot):
    """The trapezoid rule on each of one or two axes."""

    axes: tuple[Axis, ...]

    _norm = 1  # which keeps the grid's corners within the tables

    @classmethod
    def around(
        cls, strata: Integrands, tau: float, mode: Array, root: Array, axes: list[Axis]
    ) -> "GridKnot":
        """Before the prior and the data are weighed."""
        s = np.stack(np.meshgrid(*(axis.nodes for axis in axes), indexing="ij"), -1)
        log_widths = sum(np.ix_(*(axis.log_widths for axis in axes)))
        step = axes[-1].step  # beta's may be shorter, but only for the sake of its prior
        reach = math.ceil(max(max(-axis.first, axis.last) * axis.step for axis in axes) / step)
        own = axes[0] if len(axes) == 1 else Axis(-reach, reach, step)
        s = s.reshape(-1, len(axes))
        return cls(strata, tau, mode, root, own.nodes, s, np.ravel(log_widths), tuple(axes))

    @property
    def dimension(self) -> int:
        return len(self.axes)

    def by_axis(self, values: Array) -> Array:
        """From a row for each node to (first axis, second axis, ...)."""
        return values.reshape(len(self.axes[0].nodes), -1, *values.shape[1:])

    @cached_property
    def _curves(self) -> list[Array]:
        """That of the first coordinate, and those of any second given the first."""
        log_mass, points = self.by_axis(self.log_mass), 2 * len(self.strata.scores) - 1
        margins = [normalise(log_mass.T)[1][None], log_mass]
        pairs = zip(self.axes, margins, strict=False)
        return [tables.curves_of(axis.nodes, margin, points) for axis, margin in pairs]

    def distribution_along(self, direction: Array, split: int) -> tuple[Array, Array]:
        """Values of direction @ s, `split` times finer than the axis, and their log masses."""
        steps = np.arange(len(self.axis))
        t = tables.lagrange(steps * 1.0, np.arange(split * steps[-1] + 1) / split, 6) @ self.axis
        # It is read along the axis on which it changes faster, and summed over the other.
        log_density = self.by_axis(self.log_mass - self.log_mass.max()).clip(tables.FLOOR)
        along = int(np.abs(direction).argmax())
        axis, rows = self.axes[along], log_density if along else log_density.T
        across = direction[1 - along] * self.axes[1 - along].nodes if self.dimension == 2 else [0]
        s = (t - np.c_[across]) / (direction[along] or 1)
        read = tables.interpolate(
            axis.nodes, np.ascontiguousarray(rows - axis.log_widths)[..., None], s
        )
        is_inside = (axis.nodes[0] - 1e-9 < s) & (s < axis.nodes[-1] + 1e-9)
        log_mass = normalise(np.where(is_inside, read[..., 0], tables.FLOOR))[1] + np.log(
            np.gradient(t)
        )
        return t, log_mass - normalise(log_mass)[1]

    def place(self, V: Array) -> Any:
        return V

    def drawn(self, places: Any) -> Array:
        V = np.ascontiguousarray(places.T[:, None])
        s = [tables.values_at(self._curves[0], V[0])]
        if len(V) == 2:
            s.append(tables.values_between(self.axes[0].nodes, self._curves[1][None], s[0], V[1]))
        return np.concatenate(s).T

    def curves(self, C: Array) -> Array:
        def combinations(V: Array) -> Array:
            s = self.drawn(V.reshape(-1, self.dimension)).reshape(V.shape)
            return np.matvec(s, C @ self.root)

        found = along_lines(combinations, len(C), self.dimension, self.strata.scores)
        return found + (C @ self.mode)[:, None]

    def read(self, values: Array, V: Array, key: Callable[[], Array]) -> Array:
        pairs = zip(self.axes, self.drawn(V).T, strict=True)
        weights = [tables.lagrange(axis.nodes, np.ascontiguousarray(s), 6) for axis, s in pairs]
        found = np.tensordot(weights[0], self.by_axis(values), 1)
        return found[:, 0] if len(weights) == 1 else np.vecmat(weights[1], found)


class ImportanceKnot(Knot):
    """Importance sampling, from evenly spread points with somewhat longer tails than a normal's."""

    @classmethod
    def around(cls, strata: Integrands, tau: float, mode: Array, root: Array) -> "ImportanceKnot":
        """Before the prior and the data are weighed."""
        v = even_normals(round(_IMPORTANCE_DRAWS * strata.fineness), len(mode))
        stretch = 1 / math.sqrt(len(mode))
        log_density = -(v**2 + math.log(2 * math.pi)) / 2 - np.log(np.cosh(stretch * v))
        axis = Axis(-24, 24, _STEP / 1.5).nodes
        log_widths = -log_density.sum(1) - math.log(len(v))
        return cls(strata, tau, mode, root, axis, np.sinh(stretch * v) / stretch, log_widths)

    @property
    def error(self) -> float:
        return math.sqrt(self.mass @ self.mass)

    @property
    def dimension(self) -> int:
        return 1

    def _ranked(self, key: Array, z: Array) -> Indices:
        """The nodes at some normal scores of a function's distribution."""
        order = key.argsort()
        return order[self.mass[order].cumsum()[:-1].searchsorted(ndtr(z))]

    def place(self, V: Array) -> Any:
        return self._ranked(self.s[:, 0], V[:, 0])

    def drawn(self, places: Any) -> Array:
        return self.s[places]

    def curves(self, C: Array) -> Array:
        rows = C @ self.gamma(self.s).T
        return np.array([row[self._ranked(row, self.strata.scores)] for row in rows])

    def read(self, values: Array, V: Array, key: Callable[[], Array]) -> Array:
        return values[self._ranked(key(), V[:, 0])]


def given_tau(strata: Integrands, log_prior: LogPrior, tau: float, start: Array) -> Knot:
    """The posterior of gamma, searched for from `start`."""
    mode, root = _laplace(strata, log_prior, tau, start)
    if len(mode) > MOST_ON_A_GRID:
        first = ImportanceKnot.around(strata, tau, mode, root).weighed(log_prior)
        # A skewed posterior is matched better by its own mean and covariance.
        mean = first.mass @ first.s
        covariance = (first.s - mean).T * first.mass @ (first.s - mean)
        doubt = min(len(mode) * first.error**2, 1)
        matched = root @ np.linalg.cholesky((1 - doubt) * covariance + doubt * np.eye(len(mode)))
        return ImportanceKnot.around(strata, tau, first.gamma(mean), matched).weighed(log_prior)
    axes = [_first_axis(strata, mode, root)] * len(mode)
    while True:
        grid = GridKnot.around(strata, tau, mode, root, axes).weighed(log_prior)
        mass = grid.mass.reshape(len(axes[0].nodes), -1)
        improved = [axis.improved(each) for axis, each in zip(axes, [mass, mass.T], strict=False)]
        if improved == axes:
            return grid
        axes = improved


def _first_axis(strata: Integrands, mode: Array, root: Array) -> Axis:
    """With heavy tails, any estimate may have a mode of its own, so the axis reaches them all."""
    reach = _STEPS_EACH_SIDE * _STEP
    if not strata.layer.is_log_concave:
        misses = np.abs(strata.centres - strata.X @ mode - strata.h)
        furthest = (misses / (np.abs(strata.X @ root).sum(1) + 1e-300)).max() + reach
        reach = math.asinh(_STRETCH * min(furthest, 1e4)) / _STRETCH
    step = _STEP / strata.fineness**0.5
    return Axis(-round(reach / step), round(reach / step), step)


def _laplace(
    strata: Integrands, log_prior: LogPrior, tau: float, gamma: Array
) -> tuple[Array, Array]:
    """The mode by Newton's method with step halving, and a root of the covariance there."""
    X, around = strata.X, np.array([-1.0, 0.0, 1.0])
    design = np.vstack([X, np.eye(len(gamma))])  # each coefficient's prior is one more row
    widths = _DIFFERENCE * np.append(strata.reach(tau), np.ones(len(gamma)))
    shifts, best, step = widths[:, None] * around, -math.inf, 0 * gamma
    for _ in range(200):
        a = (X @ (gamma + step) + strata.h)[:, None] + shifts[: len(X)]
        prior = log_prior(gamma + step + shifts[len(X) :].T).T
        left, middle, right = np.vstack([strata.log_likelihood(a, tau), prior]).T
        if not middle.sum() > best - 0.01:  # the allowance is for the derivatives' own error
            step = step / 4
            continue
        gamma, best = gamma + step, middle.sum()
        slope, curvature = (right - left) / 2, np.abs(left - 2 * middle + right) + 1e-12
        covariance = balanced_inverse(design.T * (curvature / widths**2) @ design)[0]
        gradient = (slope / widths) @ design
        step = covariance @ gradient
        if step @ gradient < 0.1:
            return gamma + step, np.linalg.cholesky(covariance)
    raise DataError(
        f"The posterior of mu has no peak to be found at tau = {tau:.3g}. Give mu a normal prior, "
        "or use fewer covariates."
    )
