"""Reiter's strategies: a guide chooses each group's columns, and the group estimates them alone.

With h the guide's fitted values and P the projection on a subset of k columns:

    M1    |h - P y|^2  =  |h - P h|^2 + |P (y - h)|^2
    I1    |h - P h|^2 + k sigma^2
    MAIC  n log(|y - P y|^2 / n) + 2 k,  or  |y - P y|^2 + 2 k  with known variances

Rows with known variances arrive whitened, which makes all of this generalised least squares.
Everything is in the centred, scaled units of `Groups.R`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.errors import unknown
from bayesstrata.inputs.columns import as_list
from bayesstrata.inputs.design import Design, as_named
from bayesstrata.regression.data.groups import Groups
from bayesstrata.regression.data.rank import ALIASED, EXACT
from bayesstrata.regression.selection.subsets import Criterion, Terms, search

SEARCHES = ("stepwise", "exhaustive")


class Strategy(NamedTuple):
    name: str
    pooling: str  # how far it is along the paper's continuum


# From the least use of other groups' data to the most.
STRATEGIES = {
    "SEG": Strategy("Full model", "none"),
    "MAIC": Strategy("Minimum AIC", "none"),
    "D1": Strategy("Dimension", "medial"),
    "S1": Strategy("Selection", "medial"),
    "I1": Strategy("Importance", "medial"),
    "M1": Strategy("Matching", "medial"),
}


def strategy_code(strategy: str) -> str:
    """The code for a code or a name, in any case."""
    codes = {code: code for code in STRATEGIES} | {s.name: c for c, s in STRATEGIES.items()}
    spellings = {key.lower(): code for key, code in codes.items()} | {"aic": "MAIC", "full": "SEG"}
    if str(strategy).lower() not in spellings:
        raise unknown("strategy", strategy, codes)
    return spellings[strategy.lower()]


@dataclass(frozen=True, eq=False)
class Rules:
    """Which subsets are allowed, and how they are searched."""

    terms: Terms
    search: str
    common: bool
    forced: tuple[str, ...]  # the names of the forced terms, without the intercept

    @classmethod
    def of(
        cls,
        design: Design,
        strategies: Iterable[str],
        search: str,
        force: str | Iterable[str],
        common: bool,
    ) -> "Rules":
        if search not in SEARCHES:
            raise unknown("search", search, SEARCHES)
        names = [term.name for term in design.terms]
        of_column = np.repeat(np.arange(len(names)), [len(t.columns) for t in design.terms])
        needs = np.zeros((len(names), len(names)), bool)
        for t, term in enumerate(design.terms):
            needs[t, list(term.margins)] = True
        forced = np.zeros(len(names), bool)
        forced[0] = design.intercept
        for name in as_list(force):
            forced[names.index(as_named(name, names, "term"))] = True
        forced |= needs[forced].any(axis=0)

        codes, free = set(strategies) & STRATEGIES.keys() - {"SEG"}, int((~forced).sum())
        if "D1" in codes or (codes and search == "exhaustive"):
            remedy = "Force some terms in, or search stepwise with strategies other than D1."
            what = "free terms in a search of all subsets"
            limits.check(free, limits.EXHAUSTIVE_TERMS, what, remedy)
        named = tuple(names[t] for t in np.flatnonzero(forced)[design.intercept :])
        return cls(Terms(of_column, needs, forced), search, bool(common), named)


class Support(NamedTuple):
    """The columns that each group's own rows cannot estimate, by cause."""

    aliased: Mask  # constant there, or determined by earlier columns
    surplus: Mask  # more than its rows allow

    @property
    def usable(self) -> Mask:
        return ~(self.aliased | self.surplus)

    @property
    def aliased_everywhere(self) -> Mask:
        """The columns, such as a school's sector, that describe groups and not rows."""
        return self.aliased.any(axis=0) & ~self.usable.any(axis=0)

    @property
    def beyond_those(self) -> "Support":
        """What each group lacks besides the columns that are aliased everywhere."""
        return Support(*(mask & ~self.aliased_everywhere for mask in self))


def support(groups: Groups, terms: Terms, known: bool) -> Support:
    """Take the columns in order, forced ones first, for as long as each group can estimate them."""
    X = groups.R[:, :, :-1]
    p, intercept = X.shape[-1], groups.design.intercept
    # One degree of freedom is held back for the residual variance, unless that is known.
    room = np.maximum(groups.n - (not known), 1)
    noise = ALIASED * np.linalg.norm(X[:, intercept:], axis=1)
    if intercept:
        # Centring leaves rounding error in a column that is constant within a group.
        offset = 1 + np.abs(groups.scaling.centre / groups.scaling.scale)[:-1]
        noise += 1e-13 * (np.abs(X[:, 0]) + np.abs(X[:, 0, :1]) * offset)

    aliased, surplus = np.zeros((2, len(X), p), bool)
    weak = np.abs(X.diagonal(axis1=1, axis2=2)) <= noise
    short = np.flatnonzero(weak.any(axis=1) | (room < p))
    if short.size:
        rest, left = X[short], room[short]
        for j in np.argsort(~terms.forced[terms.of_column], kind="stable"):
            length = np.linalg.norm(rest[:, :, j], axis=1)
            surplus[short, j] = left == 0
            aliased[short, j] = (left > 0) & (length <= noise[short, j])
            taken = ~(surplus[short, j] | aliased[short, j])
            unit = rest[:, :, j, None] / np.where(taken, length, np.inf)[:, None, None]
            rest -= unit * (unit.mT @ rest)
            left -= taken
    return Support(aliased, surplus)


def restricted(table: Array, kept: Mask) -> Array:
    """The triangular factors of tables [X | responses] with only the kept columns of X.

    A column that is left out becomes a placeholder: a unit vector at right angles to everything,
    so that all groups keep one shape.
    """
    placeholders = np.eye(kept.shape[1], table.shape[2]) * ~kept[:, :, None]
    masked = np.concatenate([table, placeholders], axis=1)
    masked[:, : table.shape[1], : kept.shape[1]] *= kept[:, None, :]
    return np.linalg.qr(masked, mode="r")


def residual_squares(R: Array, beta: Array) -> Array:
    """|y - X beta|^2 in each group."""
    return ((R[:, :, -1] - np.matvec(R[:, :, :-1], beta)) ** 2).sum(axis=1)


def _matching_parts(y: Array, h: Array, intercept: bool) -> tuple[Array, Array]:
    """t and e for which |h - P y|^2 = |t - P t|^2 + |P e|^2 + a constant, for every subset.

    With u = y - 2h, the left side is |h|^2 + y'P u, so t, e = (a y -/+ u / a) / 2 serve for any a.
    a = 1 gives h and y - h. Balancing the two lengths makes t and e shortest, and the search's
    bound tightest: where the guide halves the estimates, the plain form prunes almost nothing.
    """
    y, u = y.copy(), y - 2 * h
    y[:, :intercept] = u[:, :intercept] = 0  # every subset holds the intercept
    lengths = np.linalg.norm([u, y], axis=2, keepdims=True) + 1e-100  # either may be zero
    a = np.sqrt(lengths[0] / lengths[1])
    return (a * y - u / a) / 2, (a * y + u / a) / 2


@dataclass(frozen=True, eq=False)
class Chooser:
    """The strategies on one data set. They share their set-up and one another's searches."""

    groups: Groups
    guide: Array  # the hierarchical fit's scaled coefficients; MAIC and SEG do not use them
    rules: Rules
    known: bool = False  # whether the variances are known outright, and not just as weights
    _kept: dict[str, Mask] = field(default_factory=dict, init=False)

    @cached_property
    def support(self) -> Support:
        return support(self.groups, self.rules.terms, self.known)

    def kept(self, code: str) -> Mask:
        """The columns that each group keeps under a strategy."""
        if code not in self._kept:
            self._kept[code] = self._choose(code)
        return self._kept[code]

    def coefficients(self, code: str) -> Array:
        """Each group's coefficients on its kept columns, from its own factor and nothing else."""
        factor = restricted(self.groups.R, self.kept(code))
        solved = np.linalg.solve(factor[:, :-1, :-1], factor[:, :-1, -1:])[..., 0]
        return np.where(self.kept(code), solved, 0.0)

    def criterion(self, code: str) -> Array:
        """What the strategy minimised, at its choice, in the user's units."""
        R, n, units = self.groups.R, self.groups.n, self.groups.scaling.y_scale**2
        beta, size = self.coefficients(code), self.kept(code).sum(axis=1, dtype=float)
        if code in ("M1", "S1"):
            return self._distance(beta) * units
        if code == "I1":
            to_guide = restricted(np.dstack([R[:, :, :-1], self._guide_fit]), self.kept(code))
            return (to_guide[:, -1, -1] ** 2 + size * self._variance) * units
        rss = residual_squares(R, beta)
        if code != "MAIC":
            return rss * units
        if self.known:
            return rss * units + 2 * size
        return n * np.log(np.maximum(rss, self._rounding) * units / n) + 2 * size

    def _choose(self, code: str) -> Mask:
        full, p = self.support.usable, len(self.rules.terms.of_column)
        if code == "SEG":
            return full
        if code == "S1":
            gain = self._distance(self.coefficients("SEG"))
            gain -= self._distance(self.coefficients("MAIC"))
            helps = (gain.sum(keepdims=True) if self.rules.common else gain) >= 0
            return np.where(helps[:, None], self.kept("MAIC"), full)

        y, h = self._factor[:, :p, p], self._factor[:, :p, p + 1]
        zero, exhaustive = np.zeros(len(full)), self.rules.search == "exhaustive"
        target, noise, floor, n, penalty, most = y, 0 * y, zero, zero, zero, None
        if code == "M1":
            target, noise = _matching_parts(y, h, self.groups.design.intercept)
        elif code == "I1":
            target, penalty = h, self._variance
        elif code == "D1":
            exhaustive, most = True, self.kept("I1").sum(axis=1)
        elif self.known:
            penalty = 2 * self._variance
        else:
            floor, n, penalty = self._rss + self._rounding, zero + self.groups.n, zero + 2
        factor = np.dstack([self._factor[:, :p, :p], target, noise])
        return search(
            Criterion(factor, full, floor, n, penalty),
            self.rules.terms,
            exhaustive=exhaustive,
            common=self.rules.common,
            most_columns=most,
        )

    @cached_property
    def _guide_fit(self) -> Array:
        return np.matvec(self.groups.R[:, :, :-1], self.guide)

    @cached_property
    def _factor(self) -> Array:
        """The triangular factor of [X y h] on the columns that each group can estimate."""
        table, usable = np.dstack([self.groups.R, self._guide_fit]), self.support.usable
        if (short := ~usable.all(axis=1)).any():
            table[short] = restricted(table[short], usable[short])[:, : table.shape[1]]
        return table

    @property
    def _rss(self) -> Array:
        """Of the full model."""
        return self._factor[:, -1, -2] ** 2

    @property
    def _rounding(self) -> Array:
        """Below this a fit is exact. It keeps AIC finite, so that the smallest exact fit wins."""
        return EXACT**2 * ((self.groups.R[:, :, -1] ** 2).sum(axis=1) + 1)

    @cached_property
    def _variance(self) -> Array:
        """The paper's sigma^2_seg, or 1 in the user's units if the variances are known."""
        if self.known:
            return np.full(len(self.groups.n), self.groups.scaling.y_scale**-2)
        return self._rss / np.maximum(self.groups.n - self.support.usable.sum(axis=1), 1)

    def _distance(self, beta: Array) -> Array:
        """|h - X beta|^2 in each group."""
        return ((self._guide_fit - np.matvec(self.groups.R[:, :, :-1], beta)) ** 2).sum(axis=1)
