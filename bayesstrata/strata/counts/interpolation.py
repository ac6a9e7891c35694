"""The hypergeometric log likelihood at the speed that a sampler needs.

Each stratum's is a smooth function of one number, eta. Where its posterior lies, a polynomial
through exact values takes its place, at a small share of the cost. Elsewhere it is exact.

A `table` has a row for each stratum: the centre of that range and 1 over its half-width, the
polynomial's coefficients from the highest power down, and the counts.
"""

import numba
import numpy as np
from numpy.polynomial import chebyshev

from bayesstrata.core.arrays import Array
from bayesstrata.strata.counts.hypergeometric import evaluate, one_table
from bayesstrata.strata.counts.likelihoods import Hypergeometric

_TERMS = 14
_COUNTS = 2 + _TERMS  # the first column of counts
_TOLERANCE = 1e-6  # in a log likelihood
_REACHES = 6 * 0.7 ** np.arange(5)  # in posterior sds; the first that meets the tolerance is used
_NODES = chebyshev.chebpts1(_TERMS)
_CHECKS = chebyshev.chebpts2(_TERMS + 1)  # between the nodes, where the error peaks


def tabulate(data: Hypergeometric, mean: Array, sd: Array) -> Array:
    """A table for strata whose eta have about these posterior means and sds."""
    table = np.column_stack([np.ones((len(mean), _COUNTS)), data.y, data.n1, data.n0, data.m])
    table[:, 0] = np.inf  # until a stratum has a polynomial, no eta is in range
    rest = np.flatnonzero(sd > 0)
    for reach in _REACHES:
        centre, half_width, counts = mean[rest], reach * sd[rest], table[rest, _COUNTS:].T.copy()
        at_nodes, at_checks = (
            np.array([evaluate(centre + t * half_width, *counts)[0] for t in points])
            for points in (_NODES, _CHECKS)
        )
        coefficients = np.linalg.solve(np.vander(_NODES), at_nodes)
        errors = np.abs(np.vander(_CHECKS, _TERMS) @ coefficients - at_checks)
        fits = errors.max(0) < _TOLERANCE / 2
        table[rest[fits], :_COUNTS] = np.vstack([centre, 1 / half_width, coefficients]).T[fits]
        rest = rest[~fits]
    return table


@numba.njit(fastmath={"contract"})  # Numba's cache would not notice a change to one_table
def log_likelihood(eta: Array, table: Array) -> tuple[Array, Array]:
    """Each value and its derivative, by Horner's rule where eta is in range."""
    values, slopes = np.empty(len(eta)), np.empty(len(eta))
    for i in range(len(eta)):
        t, value, slope = (eta[i] - table[i, 0]) * table[i, 1], table[i, 2], 0.0
        if abs(t) <= 1:
            for column in range(3, _COUNTS):
                value, slope = value * t + table[i, column], slope * t + value
            values[i], slopes[i] = value, slope * table[i, 1]
        else:
            y, n1, n0, m = table[i, _COUNTS:]
            values[i], slopes[i], _ = one_table(eta[i], y, n1, n0, m)
    return values, slopes
