"""A user's own SciPy or PreliZ distribution, as a prior that both engines can use and save.

Its log density is copied into polynomial pieces in s, which is log(tau - lower), or the logit
between two bounds. Straight pieces at both ends continue the tails as powers of tau.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.polynomial import polynomial
from scipy.special import ndtr

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.priors.base import ALL_DIGITS, ScalePrior

_DEGREE = 8  # of each piece's polynomial
_PIECES = 128  # every table is padded to this many, so that all have one shape
_TOLERANCE = 2e-9  # in the log density, or relative to its fall where that is larger
_FAR = 1e6  # stands for an infinite s
_REACH = 60  # of the pieces in s, each way from where the density bends
_REACH_TO_BOUND = 13  # any nearer to a bound other than 0, tau itself runs out of digits
_NODES = (1 - np.cos(np.linspace(0, math.pi, _DEGREE + 1))) / 2  # Chebyshev's, on (0, 1)
_CHECKS = (_NODES[1:] + _NODES[:-1]) / 2


@dataclass(frozen=True)
class Tabulated(ScalePrior):
    """Each piece is its start and end in s, an origin, and coefficients in s - origin."""

    label: str
    lower: float
    upper: float
    pieces: tuple[tuple[float, ...], ...] = field(repr=False)
    family = "tabulated"

    def __post_init__(self) -> None:
        is_table = 2 < len(self.pieces) <= _PIECES and {*map(len, self.pieces)} == {_DEGREE + 4}
        if not (is_table and np.isfinite(self.pieces).all() and 0 <= self.lower < self.upper):
            raise DataError("This is not the text of a tabulated prior. Pass the distribution.")

    @cached_property
    def parameters(self) -> dict[str, Any]:
        padded = np.zeros((_PIECES, _DEGREE + 4))
        padded[: len(self.pieces)] = self.pieces
        return {"lower": self.lower, "upper": self.upper, "pieces": padded}

    def text(self, digits: int = ALL_DIGITS) -> str:
        if digits < ALL_DIGITS:
            return self.label
        rows = [(self.lower, self.upper), *self.pieces]
        return f"{self.family}({self.label}; {'; '.join(', '.join(map(repr, r)) for r in rows)})"

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def power_at_zero(self) -> float:
        return math.inf if self.lower > 0 else self._power(self.pieces[0], self.pieces[1], 1)

    @property
    def tail_power(self) -> float:
        if self.upper < math.inf:
            return math.inf
        return self._power(self.pieces[-1], self.pieces[-2], -1)

    @staticmethod
    def _power(tail: tuple[float, ...], inner: tuple[float, ...], sign: int) -> float:
        """A tail is a power if the log density is already straight before it."""
        bend = inner[5] * (inner[1] - inner[0])
        return round(sign * tail[4], 4) if abs(bend) < 1e-3 else math.inf

    @property
    def tau_scale(self) -> float:
        return float(self.quantile(0.5))

    @staticmethod
    def log_formula(xp: Any, tau: Any, log_tau: Any, lower: Any, upper: Any, pieces: Any) -> Any:
        log_excess = xp.where(lower > 0, xp.log(tau - lower), log_tau)
        s = xp.clip(log_excess - xp.log1p((lower - tau) / (upper - lower)), -_FAR / 2, _FAR / 2)
        inside = (s[..., None] >= pieces[..., 0]) * (s[..., None] < pieces[..., 1])
        columns = [2, *range(-1, -_DEGREE - 2, -1)]  # the origin, then the highest power first
        origin, value, *rest = ((inside * pieces[..., k]).sum(-1) for k in columns)
        for coefficient in rest:
            value = value * (s - origin) + coefficient
        return value

    def _quantile(self, p: Array) -> Array:
        s, below = self._distribution
        return _tau(np.interp(p, below / below[-1], s), self.lower, self.upper)

    @cached_property
    def _distribution(self) -> tuple[Array, Array]:
        """A fine grid in s, and the probability below each of its points."""
        from scipy.integrate import cumulative_simpson

        grids, masses = [], []
        outwards = np.append(0, np.geomspace(1e-3, _FAR / 10, 2000))
        for start, end, origin, *coefficients in self.pieces:
            s = np.linspace(start, end, 513)
            if start == -_FAR or end == _FAR:
                s = end - outwards[::-1] if start == -_FAR else start + outwards
            log_slope = s - 2 * np.logaddexp(0, s - math.log(self.upper - self.lower))
            density = np.exp(polynomial.polyval(s - origin, coefficients) + log_slope)
            grids.append(s[1:])
            masses.append(np.diff(cumulative_simpson(density, x=s, initial=0)).clip(0))
        return np.concatenate(grids), np.concatenate(masses).cumsum()

    def scaled(self, factor: float) -> Self:
        factor = float(factor)
        pieces, shift = np.array(self.pieces), math.log(factor)
        pieces[:, :3] += shift
        pieces[:, 3] -= shift
        pieces[0, 0], pieces[-1, 1] = -_FAR, _FAR
        return replace(
            self,
            label=f"{factor:.4g} x {self.label}",
            lower=self.lower * factor,
            upper=self.upper * factor,
            pieces=tuple(map(tuple, pieces.tolist())),
        )


def _tau(s: Array, lower: float, upper: float) -> Array:
    with np.errstate(over="ignore", divide="ignore"):
        return lower + 1 / (np.exp(-s) + 1 / (upper - lower))


def is_distribution(thing: Any) -> bool:
    """Whether this has the methods that SciPy's and PreliZ's continuous distributions share."""
    return (
        hasattr(thing, "logpdf") and hasattr(thing, "support") and not isinstance(thing, ScalePrior)
    )


def label_of(distribution: Any) -> str:
    """A short name, such as "weibull_min(1.5, scale=2)"."""
    text = str(distribution)
    if hasattr(distribution, "kwds"):
        keywords = (f"{key}={value}" for key, value in distribution.kwds.items())
        text = f"{distribution.dist.name}({', '.join([*map(str, distribution.args), *keywords])})"
    return " ".join(re.sub(r"\x1b\[\d+m|;", "", text).split())[:80]


def quantiles_of(distribution: Any, p: Array) -> Array:
    """Quantiles of a single continuous distribution whose parameters are all set."""
    try:
        quantile = getattr(distribution, "ppf", None) or distribution.icdf
        with np.errstate(all="ignore"):
            values = np.asarray(quantile(p), float)
    except (TypeError, ValueError, AttributeError):
        values = np.array(math.nan)
    is_discrete = getattr(distribution, "kind", None) == "discrete"
    if is_discrete or values.shape != p.shape or np.isnan(values).any():
        raise DataError(
            f"{label_of(distribution)} cannot be a prior. Give one continuous distribution with "
            "valid numbers for all its parameters, such as scipy.stats.halfnorm(scale=2)."
        )
    return values


def tabulate(distribution: Any, name: str) -> Tabulated:
    """Copy a distribution on the positive numbers."""
    label, support = label_of(distribution), distribution.support
    quantiles = quantiles_of(distribution, ndtr(np.arange(-4.5, 5, 1.5)))
    lower, upper = map(float, support() if callable(support) else support)
    if lower < 0:
        raise DataError(
            f"{name} is a standard deviation, but {label} allows negative values. "
            "Truncate it at 0, or use a half-normal."
        )
    if lower == np.finfo(float).eps:  # PreliZ's way of writing an open end at 0
        lower = 0.0

    def log_density(s: Array) -> Array:
        with np.errstate(all="ignore"):
            tau = _tau(s, lower, upper)
            return np.asarray(distribution.logpdf(tau.ravel()), float).reshape(tau.shape)

    with np.errstate(all="ignore"):
        marks = np.log(quantiles - lower) - np.log1p((lower - quantiles) / (upper - lower))
        # A vague prior's median can lie hundreds of decades from where its density bends.
        centre = marks[np.nan_to_num(np.diff(marks), nan=math.inf).argmin()]
    first = centre - _REACH if lower == 0 else math.log(lower) - _REACH_TO_BOUND
    last = centre + _REACH if upper == math.inf else math.log(upper - lower) + _REACH_TO_BOUND
    pieces = _fit(log_density, marks[(marks > first) & (marks < last)], centre, first, last)
    if 2 < len(pieces) <= _PIECES and np.isfinite(pieces).all():
        prior = Tabulated(label, lower, upper, tuple(map(tuple, np.array(pieces).tolist())))
        _, below = prior._distribution
        if abs(below[-1] - 1) < 1e-4:  # no probability was missed between the nodes
            return prior
    raise DataError(
        f"The density of {label} has gaps, spikes or too many corners to serve as the prior on "
        f"{name}. Use a smoother distribution."
    )


def _fit(
    log_density: Callable[[Array], Array], marks: Array, centre: float, first: float, last: float
) -> list[list[float]]:
    """Pieces that are halved until each matches the density between its own nodes."""
    steps = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 9, 13, 18, 24, 32, 40, 50, _REACH])
    edges = np.unique(np.clip([*(centre - steps), *marks, *(centre + steps)], first, last).round(9))
    values = log_density(edges)
    top = values[np.isfinite(values)].max(initial=-_FAR)
    edges = edges[np.isfinite(values) & (top - values < 1e12)]
    pieces: list[list[float]] = []
    pending = list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))[::-1]
    while pending and len(pieces) <= _PIECES:
        start, end = pending.pop()
        width = end - start
        exact = log_density(start + width * np.append(_NODES, _CHECKS))
        if not np.isfinite(exact).all():
            return []
        coefficients = polynomial.polyfit(_NODES, exact[: _DEGREE + 1] - exact[0], _DEGREE)
        coefficients[0] = exact[0]
        error = np.abs(polynomial.polyval(_CHECKS, coefficients) - exact[_DEGREE + 1 :]).max()
        if error > _TOLERANCE * max(1, top - exact.max()) and width > 1e-6:
            pending += [(start + width / 2, end), (start, start + width / 2)]
        else:
            pieces.append(
                [start, end, start, *(coefficients / width ** np.arange(_DEGREE + 1)).tolist()]
            )
    if not pieces:
        return []

    def tail(start: float, end: float, origin: float, piece: list[float]) -> list[float]:
        inwards = (piece[0] + piece[1] - 2 * origin) / 8  # an eighth of the outermost piece
        ends = log_density(np.array([origin, origin + inwards]))
        slope = (ends[1] - ends[0]) / inwards
        return [start, end, origin, float(ends[0]), float(slope), *[0.0] * (_DEGREE - 1)]

    left, right = pieces[0][0], pieces[-1][1]
    return [tail(-_FAR, left, left, pieces[0]), *pieces, tail(right, _FAR, right, pieces[-1])]
