"""A knot: the posterior of the coefficients gamma at one value of tau, as weighted nodes.

In standard coordinates s, gamma = mode + root s. A stratum's integral depends on gamma only through
its linear predictor, so it is tabulated along that line and read off for every node. The nodes come
from importance sampling here, and from a grid in grids.py.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.errors import DataError
from bayesstrata.strata.curves import tables
from bayesstrata.strata.curves.lines import even_normals
from bayesstrata.strata.exact.kernel import balanced_inverse
from bayesstrata.strata.exact.posterior import normalise
from bayesstrata.strata.integrated.integrands import Integrands

type LogPrior = Callable[[Array], Array]  # of each coefficient, along the last axis

_STRETCH = 0.2  # an axis is sinh(stretch u) / stretch, for even steps in u
_DIFFERENCE = 0.05  # the step of a numerical derivative, in the scale of what it differentiates
_IMPORTANCE_DRAWS = 4096
_IMPORTANCE_STEP = 0.5  # of its tables, in u
_WIDEST_BETA = 1e8  # an sd, for data that say nothing of it
_FURTHEST_STEP = 3.0  # in sds, from the posterior's mode towards the likelihood's
_LONGEST_STEP, _TABLE_ERROR = 2.0, 1e-3


class Axis(NamedTuple):
    """The steps from `first` to `last`, ever longer away from 0 so that they reach long tails."""

    first: int
    last: int
    step: float

    @classmethod
    def covering(cls, low: float, high: float, step: float) -> "Axis":
        """From `low` to `high` in u, with enough nodes for a polynomial."""
        return cls(
            min(math.floor(low / step + 1e-9), -3), max(math.ceil(high / step - 1e-9), 3), step
        )

    @classmethod
    def reaching(cls, s: float, step: float) -> "Axis":
        """From -s to s."""
        u = math.asinh(_STRETCH * s) / _STRETCH
        return cls.covering(-u, u, step)

    @property
    def ends(self) -> tuple[float, float]:
        """In u."""
        return self.first * self.step, self.last * self.step

    @property
    def nodes(self) -> Array:
        return np.sinh(_STRETCH * self.step * np.arange(self.first, self.last + 1)) / _STRETCH

    @property
    def log_widths(self) -> Array:
        return np.log(self.step * np.hypot(1, _STRETCH * self.nodes))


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

    norm: ClassVar[int] = 2  # by which a predictor's slopes on s give the unit of its table

    @cached_property
    def mass(self) -> Array:
        return normalise(self.log_mass)[0]

    @cached_property
    def log_evidence(self) -> float:
        """log p(y | tau)."""
        return float(normalise(self.log_mass)[1] + np.log(self.root.diagonal()).sum())

    @property
    def mean(self) -> Array:
        """E(gamma | y, tau)."""
        return self.gamma(self.mass @ self.s)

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
        unit = np.linalg.norm(slopes, self.norm, axis=1, keepdims=True) + 1e-300
        return (strata.X @ self.mode + strata.h)[:, None], unit, slopes / unit

    def predictors(self, strata: Integrands) -> Array:
        """The values of each stratum's predictor along the axis."""
        origin, unit, _ = self.frame(strata)
        return origin + unit * self.axis

    def at_nodes(self, strata: Integrands, table: Array, s: Array) -> Array:
        """A table shaped (stratum, axis, column), as (stratum, node, column)."""
        return tables.interpolate(self.axis, table, self.frame(strata)[2] @ s.T)

    @property
    def few(self) -> Array:
        """Nodes enough for anything that is as smooth as the tables."""
        return self.s

    def refined(self, values: Array) -> Array:
        """From a row for each of the `few` nodes to a row for each node."""
        return values

    def weighed(self, log_prior: LogPrior) -> Self:
        """With prior times likelihood added to the nodes' own weights."""
        total = np.zeros((len(self.few), 1))
        for part in self.strata.in_blocks(len(total) + 8 * len(self.axis)):
            table = part.log_likelihood(self.predictors(part), self.tau)
            total += self.at_nodes(part, table[..., None], self.few).sum(0)
        added = self.refined(total)[:, 0] + log_prior(self.gamma(self.s)).sum(-1)
        return replace(self, log_mass=self.log_mass + added)

    def curves(self, C: Array, scores: Array) -> Array:
        """The curve of each row of C @ gamma, at evenly spaced scores."""
        raise NotImplementedError

    def read(self, values: Array, V: Array, key: Callable[[], Array]) -> Array:
        """The s that each row of V stands for, and then the smooth `values` (node, column) there.

        V has `dimension` standard normals. `key()` gives values that should rise with them.
        """
        raise NotImplementedError

    @property
    def dimension(self) -> int:
        """How many standard normals stand for one gamma."""
        raise NotImplementedError

    def place(self, V: Array) -> Any:
        """Draws of s from standard normals, in a form that `drawn` reads at any nearby tau."""
        raise NotImplementedError

    def drawn(self, places: Any) -> Array:
        """s, from what `place` gave."""
        raise NotImplementedError


class ImportanceKnot(Knot):
    """Importance sampling, from evenly spread points with somewhat longer tails than a normal's."""

    @classmethod
    def around(cls, strata: Integrands, tau: float, mode: Array, root: Array) -> "ImportanceKnot":
        """Before the prior and the data are weighed."""
        v = even_normals(round(_IMPORTANCE_DRAWS * strata.fineness), len(mode))
        stretch = 1 / math.sqrt(len(mode))
        s = np.sinh(stretch * v) / stretch
        log_density = -(v**2 + math.log(2 * math.pi)) / 2 - np.log(np.cosh(stretch * v))
        if strata.has_beta:
            s[:, 0], log_density[:, 0] = _with_cauchy(mode[0], root[0, 0], v[:, 0])
        step = table_step(strata, tau, root, _IMPORTANCE_STEP)
        axis = Axis.reaching(np.linalg.norm(s, axis=1).max(), step).nodes
        log_widths = -log_density.sum(1) - math.log(len(v))
        return cls(strata, tau, mode, root, axis, s, log_widths)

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

    def curves(self, C: Array, scores: Array) -> Array:
        rows = C @ self.gamma(self.s).T
        return np.array([row[self._ranked(row, scores)] for row in rows])

    def read(self, values: Array, V: Array, key: Callable[[], Array]) -> Array:
        return np.hstack([self.s, values])[self._ranked(key(), V[:, 0])]


def _with_cauchy(centre: float, sd: float, v: Array) -> tuple[Array, Array]:
    """Standard coordinates of beta, and their log density: its prior times a widened likelihood."""
    even = np.linspace(-12, 12, 1001)
    edges = np.union1d(even, ((np.sinh(even) - centre) / sd).clip(-12, 12))
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    log_density = -5 * np.log1p(middles**2 / 12) - np.log1p((centre + sd * middles) ** 2)
    mass, log_total = normalise(log_density + np.log(widths))
    s = np.interp(ndtr(v), np.append(0, mass.cumsum()), edges)
    return s, log_density[edges[1:-1].searchsorted(s)] - log_total


def by_importance(strata: Integrands, log_prior: LogPrior, tau: float, start: Array) -> Knot:
    """The posterior of gamma, searched for from `start`."""
    mode, root = laplace(strata, log_prior, tau, start)
    first = ImportanceKnot.around(strata, tau, mode, root).weighed(log_prior)
    # A skewed posterior is matched better by its own mean and covariance.
    mean = first.mass @ first.s
    covariance = (first.s - mean).T * first.mass @ (first.s - mean)
    doubt = min(len(mode) * first.error**2, 1)
    matched = root @ np.linalg.cholesky((1 - doubt) * covariance + doubt * np.eye(len(mode)))
    centre = first.gamma(mean)
    if strata.has_beta:  # beta keeps its own centre and unit, which describe the likelihood alone
        matched[:, 0] *= root[0, 0] / matched[0, 0]
        centre -= matched[:, 0] * mean[0]
    return ImportanceKnot.around(strata, tau, centre, matched).weighed(log_prior)


def table_step(strata: Integrands, tau: float, root: Array, shortest: float) -> float:
    """Many strata leave each predictor so little room that its table needs few values.

    A polynomial through six of them errs as the sixth power of its step.
    """
    if not strata.layer.is_log_concave:
        return shortest
    room = np.abs(strata.X @ root).sum(1) / strata.reach(tau)
    step = (_TABLE_ERROR / (room**6).sum()) ** (1 / 6) / strata.fineness
    return max(min(step, _LONGEST_STEP), shortest)


def laplace(
    strata: Integrands, log_prior: LogPrior, tau: float, gamma: Array
) -> tuple[Array, Array]:
    """The mode by Newton's method, and a root of the covariance there, less any prior on beta."""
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
            if strata.has_beta:  # its prior has no use as a normal, so the callers allow for it
                slope[len(X)], curvature[len(X)] = 0, _DIFFERENCE**2 / _WIDEST_BETA**2
                covariance = balanced_inverse(design.T * (curvature / widths**2) @ design)[0]
                gradient = (slope / widths) @ design
                sds = math.sqrt(gradient @ covariance @ gradient)
                step = covariance @ gradient / max(sds / _FURTHEST_STEP, 1)
            return gamma + step, np.linalg.cholesky(covariance)
    raise DataError(
        f"The posterior of mu has no peak to be found at tau = {tau:.3g}. Give mu a normal prior, "
        "or use fewer covariates."
    )
