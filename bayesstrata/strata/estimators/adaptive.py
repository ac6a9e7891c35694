"""Brumback et al.'s choice of tau^2: the one that minimises the MSE of the weighted average.

Given tau^2 the estimate of a'theta is eta'y, with eta = a - P q, q = v a, and P as in
`heterogeneity`. Its MSE exceeds the direct estimator's by

    (q'P theta)^2 - q'P q - tau^2 q'P^2 q,

of which half the slope is tau^2 q'P^3 q - (q'P theta)(q'P^2 theta).

The talk does not say what stands in for theta. We start from theta = y, minimise, replace theta by
its posterior mean at that tau^2, and repeat. Since P Z = 0, only delta = tau^2 P y matters.
"""

import numpy as np

from bayesstrata.core.arrays import Array, Indices, Mask, blocks
from bayesstrata.strata.estimators import heterogeneity
from bayesstrata.strata.estimators.heterogeneity import NEARLY_ZERO, Projection
from bayesstrata.strata.estimators.minimise import global_minimum
from bayesstrata.strata.exact.kernel import BATCH_BLOCK, Kernel

TOLERANCE = 1e-8  # the relative change in tau^2 at which the iteration has settled
MOST_STEPS = 200
LAST_STEPS = 10  # if it never settles, the largest tau^2 of these is taken: it pools least
_SCAN_STEP = 0.25  # in log tau^2


def is_indifferent(kernel: Kernel, a: Array) -> bool:
    """Whether every tau gives the same estimate, as when the weights are already 1 / se^2."""
    kernel = heterogeneity.standardised(kernel)
    q, large = kernel.v * a, np.array(kernel.v.max() or 1.0)
    return bool(np.abs(large * Projection(kernel, q, large).Py).max() <= 1e-10 * np.abs(q).max())


def minimum_mse(kernel: Kernel, a: Array) -> tuple[Array, Mask]:
    """tau^2 by the rule above for each data set, and whether the iteration failed to settle."""
    unit, kernel = kernel.unit, heterogeneity.standardised(kernel)
    tau2, unsettled = np.zeros(len(kernel.y)), np.zeros(len(kernel.y), bool)
    if is_indifferent(kernel, a):
        return tau2, unsettled
    q, grid = kernel.v * a, heterogeneity.scan_grid(kernel, _SCAN_STEP)
    negligible = NEARLY_ZERO * heterogeneity.smallest_variance(kernel)

    def step(y: Array, tau2: Array) -> Array:
        delta = tau2[:, None] * Projection(kernel, y, tau2).Py
        return _least_mse(kernel, q, grid, delta, guess=tau2)

    active, current = np.arange(len(tau2)), _least_mse(kernel, q, grid, kernel.y)
    for steps_left in reversed(range(MOST_STEPS)):
        parts = blocks(len(active), kernel.Z.size + len(grid), BATCH_BLOCK)
        new = np.concatenate([step(kernel.y[active[at]], current[at]) for at in parts])
        new[new <= negligible] = grid[0]
        moving = np.abs(new - current) > TOLERANCE * new
        tau2[active[~moving]] = new[~moving]
        active, current = active[moving], new[moving]
        if not active.size:
            break
        if steps_left < LAST_STEPS:
            tau2[active] = np.maximum(tau2[active], current)
    unsettled[active] = True
    return unit**2 * np.where(tau2 > negligible, tau2, 0), unsettled


def _least_mse(
    kernel: Kernel, q: Array, grid: Array, theta: Array, guess: Array | None = None
) -> Array:
    """The tau^2 with the least MSE, for each row of theta."""

    def slopes(tau2: Array) -> Array:
        P = Projection(kernel, q, tau2)
        Pq, PPq = P.Py, P(P.Py)
        return tau2 * np.vecdot(Pq, PPq) - (theta @ Pq.T) * (theta @ PPq.T)

    def derivatives(rows: Indices, tau2: Array) -> tuple[Array, Array]:
        P = Projection(kernel, q, tau2)
        Pq, PPq, chosen = P.Py, P(P.Py), theta[rows]
        first, second, third = (np.vecdot(each, chosen) for each in (Pq, PPq, P(PPq)))
        cubic = np.vecdot(Pq, PPq)
        curvature = cubic - 3 * tau2 * np.vecdot(PPq, PPq) + second**2 + 2 * first * third
        return tau2 * cubic - first * second, curvature

    def excess(rows: Indices, tau2: Array) -> Array:
        P = Projection(kernel, q, tau2)
        return np.vecdot(P.Py, theta[rows]) ** 2 - P.Q - tau2 * np.vecdot(P.Py, P.Py)

    scanned = np.hstack([slopes(grid[at]) for at in blocks(len(grid), kernel.Z.size)])
    # The steps shrink as the iteration settles, so its answer is far more precise than this.
    return global_minimum(grid, scanned, derivatives, excess, guess, last_step=1e-3)


def best_shift(kernel: Kernel, a: Array) -> tuple[Array, float]:
    """What to add to `a` for the least MSE of any linear estimator, and that estimator's bias.

    kernel.y holds the true theta. With P at tau = 0, the shift is -P (q + bias theta).
    """
    unit, kernel = kernel.unit, heterogeneity.standardised(kernel)
    (theta,), q = kernel.y, kernel.v * a
    P = Projection(kernel, theta, np.array(heterogeneity.floor(kernel)))
    bias = -(q @ P.Py) / (1 + P.Q)
    return -P(q) - bias * P.Py, float(unit * bias)
