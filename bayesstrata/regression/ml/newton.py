"""Damped Newton steps for a few dense parameters and one more for each group."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesstrata.core.arrays import Array

if TYPE_CHECKING:
    from bayesstrata.regression.ml.deviance import Point

_MOST_STEPS = 500
_LEAST_DAMPING, _MOST_DAMPING = 1e-8, 1e12  # in units of `Quadratic.damping`
_FLAT = 1e-4  # the squared length, in those units, of a gradient that has vanished


@dataclass(frozen=True)
class Quadratic:
    """A gradient, and the Hessian [[dense, cross'], [cross, diag(diagonal)]] - low_rank low_rank'.

    `damping` is the size that the Hessian's diagonal is expected to have.
    """

    gradient: Array
    dense: Array
    cross: Array
    diagonal: Array
    low_rank: Array
    damping: Array

    def solve(self, damping: float, target: Array) -> Array | None:
        """(Hessian + damping)^-1 target, or None unless that matrix is positive definite.

        The low-rank term enters as extra unknowns and the diagonal block is eliminated, so the
        cost grows in step with the number of groups.
        """
        m = len(self.dense)
        diagonal = self.diagonal + damping * self.damping[m:]
        if not (diagonal > 0).all():
            return None
        Z = self.low_rank
        if Z.shape[1] > len(Z):
            Z = np.linalg.qr(Z.T, mode="r").T
        system = np.eye(m + Z.shape[1])
        system[:m, :m] = self.dense + np.diag(damping * self.damping[:m])
        system[:m, m:], system[m:, :m] = Z[:m], Z[:m].T
        links = np.concatenate([self.cross, Z[m:]], 1)
        system -= (links.T / diagonal) @ links
        try:
            np.linalg.cholesky(system)
        except np.linalg.LinAlgError:
            return None
        right = -links.T @ (target[m:] / diagonal)
        right[:m] += target[:m]
        solution = np.linalg.solve(system, right)
        return np.concatenate([solution[:m], (target[m:] - links @ solution) / diagonal])

    def downhill_curve(self) -> Array | None:
        """The direction of most negative curvature, if there is one, by inverse iteration."""
        damping = 1e-6  # a curvature less negative than this is rounding error
        direction = np.cos(np.arange(len(self.damping))) / np.sqrt(self.damping)
        if self.solve(damping, direction) is not None:
            return None
        while damping < _MOST_DAMPING and self.solve(damping, direction) is None:
            damping *= 1.5
        for _ in range(20):
            solved = self.solve(damping, direction * self.damping)
            if solved is None:
                return None
            direction = solved / np.sqrt(solved**2 @ self.damping)
        return direction


def minimise(point: "Point", tolerance: float) -> tuple["Point", bool]:
    """A local minimum by Levenberg-Marquardt steps, and whether the gradient vanished there."""
    damping = 0.1
    for _ in range(_MOST_STEPS):
        model = point.quadratic()
        while True:
            step = model.solve(damping, -model.gradient)
            if step is not None:
                promised = (damping * step**2 @ model.damping - model.gradient @ step) / 2
                trial = _try(point, step)
                gained = point.value - trial.value if trial else -np.inf
                if gained > 0 or not promised > tolerance:
                    break
            elif damping > _MOST_DAMPING:
                return point, False
            damping = max(4 * damping, 1e-3)
        last = point
        if trial and gained > -tolerance:
            point = trial
        if promised > tolerance:
            # The usual rule: damp less if the step kept its promise, and more if it fell short.
            damping *= 0.1 if gained > 0.75 * promised else 1 if gained > 0.25 * promised else 3
            damping = max(damping, _LEAST_DAMPING)
        elif (lower := _leave_saddle(last, model, tolerance)) is not None:
            point = lower
        else:
            return point, bool(model.gradient**2 @ (1 / model.damping) < _FLAT)
    return point, False


def _try(point: "Point", step: Array) -> "Point | None":
    with np.errstate(all="ignore"):
        try:
            trial = point.moved(step)
        except np.linalg.LinAlgError:
            return None
    return trial if np.isfinite(trial.value) else None


def _leave_saddle(point: "Point", model: Quadratic, tolerance: float) -> "Point | None":
    """A variance at zero has no gradient in its SD, even where it ought to grow."""
    direction = model.downhill_curve()
    for length in () if direction is None else 0.25 ** np.arange(6):
        trial = _try(point, length * direction)
        if trial and trial.value < point.value - 10 * tolerance:
            return trial
    return None
