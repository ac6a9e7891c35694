"""Whether the posterior of tau, and its moments, exist. This is decided from powers, not grids."""

import math

import numpy as np

from bayesstrata.core.errors import DataError
from bayesstrata.priors import Fixed
from bayesstrata.priors.base import ScalePrior
from bayesstrata.strata.exact.kernel import Kernel


def moment_limit(kernel: Kernel, prior: ScalePrior) -> float:
    """E(tau^k) is finite for k below this. The likelihood falls as tau^-(n - flat coefficients)."""
    n, p = kernel.Z.shape
    return prior.tail_power + n - (0 if kernel.prior_y.size else p) - 1


def census_misfit(kernel: Kernel) -> tuple[float, int]:
    """How far the census strata lie from one regression line, and their degrees of freedom."""
    census = kernel.v == 0
    if not census.any():
        return 0.0, 0
    y, Z = kernel.y[..., census].reshape(-1, census.sum()), kernel.Z[census]
    Z = Z if kernel.x is None else np.column_stack([Z, kernel.x[census]])
    Z = Z / np.maximum(np.linalg.norm(Z, axis=0), 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(Z, y.T, rcond=1e-10)
    misfit = float(np.abs(y.T - Z @ coefficients).max(0).min())
    is_rounding = misfit < 1e-12 * max(kernel.unit, np.abs(y).max())
    return 0.0 if is_rounding else misfit, int(census.sum() - rank)


def check_proper(kernel: Kernel, prior: ScalePrior) -> None:
    """Refuse a posterior that cannot be normalised, with the reason."""
    misfit, surplus = census_misfit(kernel)
    if isinstance(prior, Fixed):
        if prior.value == 0 and misfit:
            raise DataError("tau = 0 is impossible: the census strata differ. Give tau a prior.")
        return
    if (limit := moment_limit(kernel, prior)) <= 0:
        n = len(kernel.v)
        raise DataError(
            f"The posterior is improper: the {prior} prior on tau needs at least "
            f"{n + math.floor(-limit) + 1} sampled strata here, and there are {n}. "
            "Use a proper prior, such as the default."
        )
    if not misfit and prior.power_at_zero + 1 <= surplus:
        cause = (
            f"{np.count_nonzero(kernel.v == 0)} census strata agree exactly, so the likelihood "
            f"grows without bound as tau falls to 0, faster than the {prior} prior shrinks"
            if surplus
            else f"with a census stratum, the {prior} prior has infinite mass near tau = 0"
        )
        raise DataError(
            f"The posterior is improper: {cause}. Use a prior that keeps tau from 0, "
            "such as a log-normal, or fix tau."
        )
