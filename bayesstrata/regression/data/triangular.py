"""Rows reduced to one triangular factor a group, all at once or a piece at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.errors import DataError
from bayesstrata.regression.data.rows import Rows


@dataclass(frozen=True, eq=False)
class Scaling:
    """The centre and scale of each column of [X y], and what they do to the coefficients.

    beta = offset + matrix @ scaled beta. Columns are centred only if there is an intercept.
    """

    centre: Array
    scale: Array

    @property
    def y_scale(self) -> float:
        return float(self.scale[-1])

    @cached_property
    def offset(self) -> Array:
        return np.eye(len(self.centre) - 1)[0] * self.centre[-1]

    @cached_property
    def matrix(self) -> Array:
        matrix = np.diag(1 / self.scale[:-1])
        matrix[0] -= self.centre[:-1] / self.scale[:-1]
        return matrix * self.y_scale

    @cached_property
    def inverse(self) -> Array:
        inverse = np.diag(self.scale[:-1])
        inverse[0] += self.centre[:-1]
        return inverse / self.y_scale

    def to_user(self, beta: Array) -> Array:
        return self.offset + beta @ self.matrix.T

    def to_scaled(self, beta: Array) -> Array:
        return (beta - self.offset) @ self.inverse.T

    def covariance(self, scaled: Array) -> Array:
        """The covariance of beta, from that of the scaled beta."""
        return self.matrix @ scaled @ self.matrix.T

    def equations(self, A: Array, b: Array) -> tuple[Array, Array]:
        """The equations A beta = b, for the scaled beta."""
        return A @ self.matrix, b - A @ self.offset


class Reducer:
    """Running QR factors and moments. Memory depends on the groups, not on the rows seen."""

    def __init__(self, width: int, intercept: bool) -> None:
        self.intercept = intercept
        self.R = np.zeros((0, width, width))
        self.n = np.zeros(0, np.int64)
        self.log_det = np.zeros(0)
        self.origin, self.sums, self.squares = np.zeros((3, width))

    def add(self, rows: Rows, groups: Indices) -> None:
        """Take in rows whose code k means the group numbered groups[k]."""
        table = np.column_stack([rows.X, rows.y])
        if self.intercept and not self.n.size:
            # Subtracting before the QR step keeps the digits of a column such as a timestamp.
            self.origin[1:] = table[0, 1:] + (table[:, 1:] - table[0, 1:]).mean(0)
        table -= self.origin
        self.sums += np.einsum("ij->j", table)
        self.squares += np.einsum("ij,ij->j", table, table)
        table, log_det = rows.whiten(table)
        n = np.bincount(rows.codes)
        R = _factors(table, rows.codes, n)

        if (extra := groups.max() + 1 - len(self.n)) > 0:
            self.R = np.concatenate([self.R, np.zeros((extra, *R.shape[1:]))])
            self.n = np.concatenate([self.n, np.zeros(extra, np.int64)])
            self.log_det = np.concatenate([self.log_det, np.zeros(extra)])
        if (again := self.n[groups] > 0).any():
            R[again] = np.linalg.qr(np.concatenate([self.R[groups[again]], R[again]], 1), mode="r")
        self.R[groups] = R
        self.n[groups] += n
        self.log_det[groups] += log_det

    def finish(self) -> tuple[Array, Scaling]:
        """The factors of the centred, scaled columns. A constant column comes out as zeros."""
        if not np.isfinite(self.squares).all():
            raise DataError("Some values are too large to square. Give them in larger units.")
        shift = self.sums / self.n.sum() * self.intercept
        shift[0] = 0
        centre = self.origin + shift
        scale = np.sqrt(np.maximum(self.squares / self.n.sum() - shift**2, 0))
        constant = scale <= 1e-14 * np.abs(centre)  # it varies by rounding error alone
        scale[constant] = 1
        R = (self.R - self.R[:, :, :1] * shift) / scale * ~constant
        R *= np.where(np.diagonal(R, axis1=1, axis2=2) < 0, -1, 1)[:, :, None]
        return R, Scaling(centre, scale)


def _factors(table: Array, codes: Indices, n: Indices) -> Array:
    """Each group's triangular factor. Groups of like size are padded and factorised together."""
    width = table.shape[1]
    order = np.argsort(codes.astype(np.min_scalar_type(len(n))), kind="stable")
    starts = n.cumsum() - n
    size_class = np.ceil(2 * np.log2(np.maximum(n, width)))  # padding adds at most 41%
    R = np.empty((len(n), width, width))
    for size in np.unique(size_class):
        alike = np.flatnonzero(size_class == size)
        steps = np.arange(max(n[alike].max(), width))
        block = table[order.take(starts[alike, None] + steps, mode="clip")]
        block[steps >= n[alike, None]] = 0
        R[alike] = np.linalg.qr(block, mode="r")
    return R
