"""Brumback et al.'s choice of tau^2: the one that minimises the MSE of the weighted average.

Given tau^2 the estimate of a'theta is eta'y, with eta = a - P q, q = v a, and P as in
`heterogeneity`. Its MSE exceeds the direct estimator's by

    (q'P theta)^2 - q'P q - tau^2 q'P^2 q,

of which half the slope is tau^2 q'P^3 q - (q'P theta)(q'P^2 theta).

The talk does not say what stands in for theta. We start from theta = y, minimise, replace theta by
its posterior mean at that tau^2, and repeat. Since P Z = 0, only delta = tau^2 P y matters.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, blocks
from bayesstrata.strata.estimators import heterogeneity
from bayesstrata.strata.estimators.heterogeneity import NEARLY_ZERO, Projection
from bayesstrata.strata.estimators.minimise import Rows, global_minimum
from bayesstrata.strata.exact.kernel import BATCH_BLOCK, Kernel

TOLERANCE = 1e-8  # the relative change in tau^2 at which the iteration has settled
MOST_STEPS = 200
LAST_STEPS = 10  # if it never settles, the largest tau^2 of these is taken: it pools least


def is_indifferent(kernel: Kernel, a: Array) -> bool:
    """Whether every tau gives the same estimate, as when the weights are already 1 / se^2."""
    kernel = heterogeneity.standardised(kernel)
    q, large = kernel.v * a, np.array(kernel.v.max() or 1.0)
    return bool(np.abs(large * Projection(kernel, q, large).Py).max() <= 1e-10 * np.abs(q).max())


class MeanSquaredError:
    """The MSE as a function of tau^2. What does not depend on theta is tabulated once."""

    def __init__(self, kernel: Kernel, q: Array) -> None:
        self.kernel, self.q = kernel, q
        self.grid = heterogeneity.scan_grid(kernel, 0.25)
        fits_in_memory = len(self.grid) * len(q) < limits.STORED_VALUES / 10
        self.stored = list(self._tabulate()) if fits_in_memory else None

    def _tabulate(self) -> Iterator[tuple[Array, Array, Array]]:
        for at in blocks(len(self.grid), self.q.size + self.kernel.Z.size):
            P = Projection(self.kernel, self.q, self.grid[at])
            PPq = P(P.Py)
            yield P.Py.T, PPq.T, self.grid[at] * np.vecdot(P.Py, PPq)

    def minimum(self, theta: Array, guess: Array | None = None) -> Array:
        """The best tau^2 for each row of theta."""

        def derivatives(rows: Rows, tau2: Array) -> tuple[Array, Array]:
            P = Projection(self.kernel, self.q, tau2)
            Pq, PPq, chosen = P.Py, P(P.Py), theta[rows]
            first, second, third = (np.vecdot(each, chosen) for each in (Pq, PPq, P(PPq)))
            cubic = np.vecdot(Pq, PPq)
            curvature = cubic - 3 * tau2 * np.vecdot(PPq, PPq) + second**2 + 2 * first * third
            return tau2 * cubic - first * second, curvature

        def excess(rows: Rows, tau2: Array) -> Array:
            P = Projection(self.kernel, self.q, tau2)
            return np.vecdot(P.Py, theta[rows]) ** 2 - P.Q - tau2 * np.vecdot(P.Py, P.Py)

        tables = self.stored or self._tabulate()
        slopes = np.hstack([rise - (theta @ Pq) * (theta @ PPq) for Pq, PPq, rise in tables])
        # The steps shrink as the iteration settles, so its answer is far more precise than this.
        return global_minimum(self.grid, slopes, derivatives, excess, guess, last_step=1e-3)


def minimum_mse(kernel: Kernel, a: Array) -> tuple[Array, NDArray[np.bool_]]:
    """tau^2 by the rule above for each data set, and whether the iteration failed to settle."""
    unit, kernel = kernel.unit, heterogeneity.standardised(kernel)
    tau2, unsettled = np.zeros(len(kernel.y)), np.zeros(len(kernel.y), bool)
    if is_indifferent(kernel, a):
        return tau2, unsettled
    q = kernel.v * a
    if len(kernel.y) >= 4 * len(a) and not heterogeneity.is_stiff(kernel):
        kernel, q = _contrasts(kernel, q)
    mse = MeanSquaredError(kernel, q)
    negligible = NEARLY_ZERO * heterogeneity.smallest_variance(kernel)

    def step(y: Array, tau2: Array) -> Array:
        return mse.minimum(tau2[:, None] * Projection(kernel, y, tau2).Py, tau2)

    active, current = np.arange(len(tau2)), mse.minimum(kernel.y)
    before = np.full((2, len(tau2)), np.nan)
    cost = 2 * (max(q.size, kernel.Z.size) + len(mse.grid))
    for steps_left in reversed(range(MOST_STEPS)):
        parts = blocks(len(active), cost, BATCH_BLOCK)
        new = np.concatenate([step(kernel.y[active[at]], current[at]) for at in parts])
        new[new <= negligible] = mse.grid[0]
        moving = np.abs(new - current) > TOLERANCE * new
        tau2[active[~moving]] = new[~moving]
        latest = np.array([current, new])[:, moving]
        active, current, before = active[moving], _next(before[:, moving], latest), latest
        if not active.size:
            break
        if steps_left < LAST_STEPS:
            tau2[active] = np.maximum(tau2[active], current)
    unsettled[active] = True
    return unit**2 * np.where(tau2 > negligible, tau2, 0), unsettled


def _contrasts(kernel: Kernel, q: Array) -> tuple[Kernel, Array]:
    """The same problem in independent contrasts free of Z, where P is just 1 / (v + tau^2).

    Finding them takes n^3 operations, which only a batch of data sets repays.
    """
    free = np.linalg.qr(kernel.Z, mode="complete").Q[:, kernel.Z.shape[1] :]
    v, rotation = np.linalg.eigh(free.T * kernel.v @ free)
    axes = free @ rotation
    return replace(kernel, y=kernel.y @ axes, v=v, Z=np.empty((len(v), 0))), q @ axes


def _next(before: Array, latest: Array) -> Array:
    """Where to go on from two steps, each a row of starts and a row of ends.

    Once the steps are small and shrinking fast, the rest form a geometric series, and are summed.
    """
    start, end = latest
    with np.errstate(all="ignore"):
        ratio = (end - before[1]) / (start - before[0])
        is_closing_in = (np.abs(ratio) < 0.75) & (np.abs(start - before[0]) < 0.03 * end)
        is_closing_in &= np.abs(end - start) < 0.01 * end
        return np.where(is_closing_in, start + (end - start) / (1 - ratio), end)


def best_shift(kernel: Kernel, a: Array) -> tuple[Array, float]:
    """What to add to `a` for the least MSE of any linear estimator, and that estimator's bias.

    kernel.y holds the true theta. With P at tau = 0, the shift is -P (q + bias theta).
    """
    unit, kernel = kernel.unit, heterogeneity.standardised(kernel)
    (theta,), q = kernel.y, kernel.v * a
    P = Projection(kernel, theta, np.array(heterogeneity.floor(kernel)))
    bias = -(q @ P.Py) / (1 + P.Q)
    return -P(q) - bias * P.Py, float(unit * bias)
