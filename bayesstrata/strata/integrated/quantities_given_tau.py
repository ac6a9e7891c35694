"""The quantities that can be asked for, and their moments and curves at one value of tau."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesstrata.core.arrays import Array, Indices, set_frozen
from bayesstrata.strata.curves import tables
from bayesstrata.strata.curves.lines import along_lines
from bayesstrata.strata.integrated import one_stratum
from bayesstrata.strata.integrated.between_knots import Asked
from bayesstrata.strata.integrated.curve_mixture import (
    LINKS,
    mixed_moments,
    smoothed,
    to_theta,
    unsmoothed,
)
from bayesstrata.strata.integrated.integrands import Integrands
from bayesstrata.strata.integrated.knots import Knot

# In a sum, a few thetas keep their own distributions: enough that the others add up to something
# near a normal, which four cumulants then describe.
_FEWEST_KEPT_WHOLE, _MOST_KEPT_WHOLE = 6, 100
_NEARLY_NORMAL = 0.1, 0.02  # the most skewness and kurtosis that the others may give the sum


@dataclass(frozen=True, eq=False)
class Linear(Asked):
    """to_theta(C gamma + h)."""

    C: Array
    link: int = one_stratum.IDENTITY
    h: float = 0.0

    @property
    def total(self) -> Array:
        return np.ones(len(self.C))

    @property
    def key(self) -> tuple[object, ...]:
        return self.C.tobytes(), self.h

    def moments(self, given: Knot) -> Array:
        values = to_theta(self.C @ given.gamma(given.s).T + self.h, self.link)
        return mixed_moments(given.mass, values[..., None] * np.eye(4)[0])

    def curves(self, given: Knot) -> Array:
        return given.curves(self.C, given.strata.scores) + self.h


@dataclass(frozen=True, eq=False)
class Thetas(Asked):
    """Each of some strata's theta."""

    strata: Integrands
    link: int

    @property
    def total(self) -> Array:
        return np.ones(len(self.strata))

    @property
    def key(self) -> tuple[object, ...]:
        strata = self.strata
        return tuple(
            each.tobytes() for each in (strata.data.rows, strata.X, strata.h, strata.spread)
        )

    def moments(self, given: Knot) -> Array:
        parts = self.strata.in_blocks(16 * len(given.s))
        at_nodes = (_moments_at(given, given.s, part, self.link) for part in parts)
        return np.concatenate([mixed_moments(given.mass, each) for each in at_nodes])

    def curves(self, given: Knot) -> Array:
        parts = self.strata.in_blocks(len(self.strata.scores) ** 2)
        return np.concatenate([self._curves(given, part) for part in parts])

    @staticmethod
    def _curves(given: Knot, strata: Integrands) -> Array:
        """eta depends on two normals: that of its predictor, and its own."""
        origin, unit, _ = given.frame(strata)
        places = (given.curves(strata.X, strata.scores) + strata.h[:, None] - origin) / unit
        table = strata.curves(given.predictors(strata), given.tau)

        def eta(V: Array) -> Array:
            shared, own = np.ascontiguousarray(np.moveaxis(V, -1, 0))
            return tables.values_between(given.axis, table, tables.values_at(places, shared), own)

        return along_lines(eta, len(strata), 2, strata.scores)


@dataclass(frozen=True, eq=False)
class Sums(Asked):
    """Each row of c @ theta. An average has its curve on the scale of eta, where it bends less."""

    strata: Integrands
    theta_link: int
    c: Array

    def __post_init__(self) -> None:
        is_average = (self.c >= 0).all()
        set_frozen(self, link=self.theta_link if is_average else one_stratum.IDENTITY)

    @property
    def total(self) -> Array:
        return np.abs(self.c).sum(1)

    @property
    def key(self) -> tuple[object, ...]:
        return (self.c.tobytes(),)

    def moments(self, given: Knot) -> Array:
        at_nodes = (self._at_nodes(given, c / np.abs(c).sum()) for c in self.c)
        shares = np.array(
            [mixed_moments(given.mass, unsmoothed(each, self.link)) for each in at_nodes]
        )
        return shares * self.total[:, None] ** [1, 2, 0, 0]

    def curves(self, given: Knot) -> Array:
        return np.concatenate([self._curve(given, c / np.abs(c).sum()) for c in self.c])

    def _at_nodes(self, given: Knot, c: Array) -> Array:
        """The sum's `smoothed` moments at each node. Given gamma, the strata's cumulants add."""
        cumulants, used = np.zeros((len(given.few), 4)), np.flatnonzero(c)
        weights = c[used]
        for part in self.strata[used].in_blocks(16 * len(given.few)):
            own, weights = weights[: len(part), None], weights[len(part) :]
            mean, variance, skewness, kurtosis = _moments_at(
                given, given.few, part, self.theta_link
            ).T
            sd = own.T * np.sqrt(variance)
            square = sd * sd
            terms = own.T * mean, square, square * sd * skewness, square * square * kurtosis
            cumulants += np.sum(terms, -1).T
        cumulants[:, 1] += 1e-300
        cumulants[:, 2:] /= cumulants[:, 1:2] ** [1.5, 2] + 1e-300
        return given.refined(smoothed(cumulants, self.link))

    def _curve(self, given: Knot, c: Array) -> Array:
        link = LINKS[self.link]
        kept = self._heaviest(given, c)
        strata, others = self.strata[kept], c * ~np.isin(np.arange(len(c)), kept)
        table = strata.curves(given.predictors(strata), given.tau)
        direction = given.frame(strata)[2]
        columns = self._at_nodes(given, others) if others.any() else given.s[:, :0]
        key = cache(lambda: self._at_nodes(given, c)[:, 0])

        def total(V: Array) -> Array:
            shared, own = V[0, :, : given.dimension], V[0, :, given.dimension :].T
            s, rest = np.split(given.read(columns, shared, key), [given.s.shape[1]], 1)
            z = np.ascontiguousarray(own[: len(kept)])
            eta = tables.values_between(given.axis, table, direction @ s.T, z)
            value = c[kept] @ to_theta(eta, self.theta_link)
            if others.any():
                added = _cornish_fisher(unsmoothed(rest, self.link), own[-1])
                value += added.clip(0) if link.is_positive else added
            return link.to_eta(value)[None]

        size = given.dimension + len(kept) + int(others.any())
        # Each knot has its own lines, so that their errors average out.
        return along_lines(total, 1, size, strata.scores, seed=hash(given.tau) % 2**32)

    def _heaviest(self, given: Knot, c: Array) -> Indices:
        """The strata that add most to the sum's fourth moment, in that order."""
        used = np.flatnonzero(c)
        strata = self.strata[used]
        moments = strata.moments(given.frame(strata)[0], given.tau, self.theta_link)[:, 0]
        _, variance, skewness, kurtosis = moments.T
        share = c[used] ** 2 * variance / (c[used] ** 2 @ variance)
        order = np.argsort(-share * np.sqrt(kurtosis + 3), kind="stable")
        cumulants = np.abs([share**1.5 * skewness, share**2 * kurtosis]).T
        needed = (cumulants[order[::-1]].cumsum(0) > _NEARLY_NORMAL).any(1).sum()
        return used[order[: min(max(needed, _FEWEST_KEPT_WHOLE), _MOST_KEPT_WHOLE)]]


def _moments_at(given: Knot, s: Array, strata: Integrands, link: int) -> Array:
    table = strata.moments(given.predictors(strata), given.tau, link)
    return unsmoothed(given.at_nodes(strata, smoothed(table, link), s), link)


def _cornish_fisher(moments: Array, z: Array) -> Array:
    """Quantiles of a nearly normal variable."""
    mean, variance, skewness, kurtosis = moments.T
    skewness, kurtosis = skewness.clip(-1, 1), kurtosis.clip(-1, 2)  # where the series holds
    second_order = z * (kurtosis * (z * z - 3) / 24 - skewness**2 * (2 * z * z - 5) / 36)
    w = z + skewness * (z * z - 1) / 6 + second_order
    return mean + np.sqrt(variance) * w
