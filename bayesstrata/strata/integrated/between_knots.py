"""The posterior given any tau, interpolated from the knots around it."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.strata.integrated import one_stratum
from bayesstrata.strata.integrated.curve_mixture import CurveMixture, smoothed, unsmoothed
from bayesstrata.strata.integrated.knots import Knot

if TYPE_CHECKING:
    from bayesstrata.strata.integrated.lattice import Lattice

_KEPT_ANSWERS = 6  # so that a search over priors asks each knot only once


class Asked:
    """Some quantities, each of which is total * to_theta(curve(Z))."""

    link: int

    @property
    def total(self) -> Array:
        """A number for each quantity."""
        raise NotImplementedError

    @property
    def key(self) -> tuple[object, ...]:
        """The same for the same question, so that its answers can be kept."""
        raise NotImplementedError

    def moments(self, given: Knot) -> Array:
        """A row for each: its mean, variance, skewness and excess kurtosis."""
        raise NotImplementedError

    def curves(self, given: Knot) -> Array:
        """A row for each."""
        raise NotImplementedError

    def interpolated_moments(self, nodes: "Interpolated") -> Array:
        """Shaped (node, quantity, 4)."""
        moments = nodes.at_knots(self, "moments")
        if self.link == one_stratum.IDENTITY:
            # A contrast's variance is smooth at tau = 0, where its log is not.
            return np.maximum(nodes.between(moments), [-np.inf, 0, -np.inf, -np.inf])
        unit = self.total[:, None] ** [1, 2, 0, 0]
        return unit * unsmoothed(nodes.between(smoothed(moments / unit, self.link)), self.link)

    def interpolated_curves(self, nodes: "Interpolated") -> Array:
        """Shaped (node, quantity, score). The median, squared width and shape are smooth."""
        curves = nodes.at_knots(self, "curves")
        middle = curves.shape[-1] // 2
        low, median, high = (curves[..., middle * at // 4, None] for at in (3, 4, 5))
        width = high - low + 1e-150
        shape = nodes.between((curves - median) / width)
        shape[..., middle:] = np.maximum.accumulate(shape[..., middle:], -1)
        shape[..., middle::-1] = np.minimum.accumulate(shape[..., middle::-1], -1)
        return nodes.between(median) + np.sqrt(nodes.between(width**2).clip(0)) * shape


@dataclass(frozen=True, eq=False)
class Interpolated:
    """`Nodes`: the posterior given each of some values of tau, which run along the first axis."""

    lattice: "Lattice"
    knots: list[Knot]
    matrix: Array  # from the knots to the nodes
    log_decay: Array  # what the likelihood loses beyond the last knot

    def between(self, values: Array) -> Array:
        """From values at the knots to values at the nodes."""
        return np.tensordot(self.matrix, values, 1)

    @cached_property
    def log_likelihood(self) -> Array:
        """log p(y | tau) at each node, with everything else integrated out."""
        values = np.array([knot.log_evidence for knot in self.knots])
        return self.matrix @ (values - values.max()) + values.max() - self.log_decay

    @property
    def components(self) -> int:
        """About how many values one target's mixture holds, against a normal's."""
        return len(self.matrix)

    def given_tau(self, targets: Asked, moments_only: bool = False) -> CurveMixture:
        """Each target's posterior at each node."""
        moments, curves = targets.interpolated_moments(self), partial(self._curves, targets)
        return CurveMixture(moments, curves, targets.link, targets.total)

    def _curves(self, targets: Asked, kept: Mask) -> Array:
        matrix = self.matrix[kept]
        used = matrix.any(0)
        knots = list(compress(self.knots, used))
        fewer = Interpolated(self.lattice, knots, matrix[:, used], self.log_decay[kept])
        return targets.interpolated_curves(fewer)

    def at_knots(self, asked: Asked, job: str) -> Array:
        """The "moments" or the "curves" at each knot. Those of the latest questions are kept."""
        answers, key = self.lattice.answers, (job, asked.link, *asked.key)
        found = answers[key] = answers.pop(key, {})
        if len(answers) > _KEPT_ANSWERS:
            del answers[next(iter(answers))]
        for knot in self.knots:
            if knot.tau not in found:
                found[knot.tau] = getattr(asked, job)(knot)
        return np.array([found[knot.tau] for knot in self.knots])
