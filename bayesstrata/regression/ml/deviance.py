"""Minus twice the log-likelihood of the variances, with its exact gradient and Hessian.

After a rotation of its rows, group i has q rows in which the varying coefficients act,

    D_i (-mu, 1)' ~ N(0, V_i),   V_i = sigma_i^2 I + F_i Sigma F_i',

and n_i - q rows of plain noise. mu is profiled out (ML) or integrated out (REML).

Sigma is held as axes diag(sd^2) axes'. A step adds a lower triangle to diag(sd), or a diagonal
if Sigma is diagonal. The axes are found afresh after each step, longest first, so that a singular
Sigma is an ordinary smooth minimum and Newton's method reaches it as fast as any other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.regression.ml.newton import Quadratic


@dataclass(frozen=True, eq=False)
class Problem:
    """The rotated rows of all groups, and what is to be estimated."""

    F: Array  # (G, q, q)
    D: Array  # (G, q, p + 1)
    noise: Array  # (G, p + 1 - q, p + 1), the triangular factor of the other rows
    n: NDArray[np.int64]
    residual: str
    diagonal: bool
    reml: bool

    @classmethod
    def rotate(
        cls, R: Array, n: NDArray[np.int64], basis: Array, residual: str, diagonal: bool, reml: bool
    ) -> "Problem":
        """The problem in which beta_i - mu lies in the span of `basis`, (p, q)."""
        q = basis.shape[1]
        R = np.linalg.qr(np.concatenate([R[:, :, :-1] @ basis, R], 2), mode="r")
        return cls(
            R[:, :q, :q], R[:, :q, q:].copy(), R[:, q:, q:].copy(), n, residual, diagonal, reml
        )

    @cached_property
    def entries(self) -> tuple[Indices, Indices]:
        """The rows and columns of the entries that a step changes."""
        q = self.F.shape[1]
        return np.nonzero(np.eye(q) if self.diagonal else np.tri(q))


class Point:
    """The deviance at one Sigma and one sigma_i^2 for each group."""

    def __init__(self, problem: Problem, root: Array, variance: Array) -> None:
        self.problem, self.variance = problem, variance
        if problem.diagonal:
            self.axes, self.sd = np.eye(len(root)), np.linalg.norm(root, axis=1)
        else:
            self.axes, self.sd, _ = np.linalg.svd(root)
        q, width = problem.D.shape[1:]
        self.F = problem.F @ self.axes
        spread = self.F * self.sd
        V_root = np.linalg.cholesky(spread @ spread.mT + variance[:, None, None] * np.eye(q))
        self.whitener = np.linalg.inv(V_root)
        self.D = self.whitener @ problem.D
        self.noise = problem.noise / np.sqrt(variance)[:, None, None]
        rows = np.concatenate([self.D.reshape(-1, width), self.noise.reshape(-1, width)])
        self.pooled = np.linalg.qr(rows, mode="r")
        pivots = self.pooled.diagonal()
        self.value = float(
            2 * np.log(V_root.diagonal(0, 1, 2)).sum()
            + (problem.n - q) @ np.log(variance)
            + pivots[-1] ** 2
            + (np.log(pivots[:-1] ** 2).sum() if problem.reml else 0)
        )

    @property
    def root(self) -> Array:
        return self.axes * self.sd

    @cached_property
    def _solved(self) -> Array:
        """A root of the covariance of mu, and in the last column (-mu, 1)."""
        pooled = self.pooled.copy()
        pooled[-1, -1] = 1
        return np.linalg.inv(pooled)

    @cached_property
    def _whitened_F(self) -> Array:
        return self.whitener @ self.F

    @property
    def information(self) -> Array:
        """The sum over groups of F' V^-1 F along each axis: how well the data see that axis."""
        return np.einsum("ijk,ijk->k", self._whitened_F, self._whitened_F)

    def moved(self, step: Array) -> "Point":
        """The point after a step in the entries of the root and then in each log sigma^2."""
        rows, columns = self.problem.entries
        root = np.diag(self.sd)
        root[rows, columns] += step[: len(rows)]
        change = step[len(rows) :]
        variance = self.variance * np.exp(change) if change.size else self.variance
        return Point(self.problem, self.axes @ root, variance)

    def second_moment(self) -> Array:
        """The mean over groups of E[(beta_i - mu)(beta_i - mu)'], which is one EM step."""
        spread = self._whitened_F * self.sd
        means = (spread.mT @ (self.D @ self._solved[:, -1:]))[..., 0]
        moment = np.eye(len(self.sd)) + (means.T @ means - (spread.mT @ spread).sum(0)) / len(means)
        return self.root @ moment @ self.root.T

    def noise_squares(self) -> Array:
        """Each group's residual sum of squares at mu, in its rows of plain noise."""
        return ((self.problem.noise @ self._solved[:, -1]) ** 2).sum(1)

    def quadratic(self) -> Quadratic:
        """The Taylor expansion in the coordinates of `moved`.

        With P = V^-1 and Q = P r r' P for the residuals r, to which REML adds P X Cov(mu) X' P,

            d deviance = tr((P - Q) dV),   d^2 deviance = tr(dV P dV (2 Q - P)) + tr((P - Q) d^2 V),

        less a term of low rank that comes from mu following the variances.
        """
        problem = self.problem
        rows, columns = problem.entries
        used = slice(None) if problem.reml else slice(-1, None)
        F, D, noise = self._whitened_F, self.D @ self._solved, self.noise @ self._solved
        B = F.mT @ D
        W, Q = F.mT @ F, B[..., used] @ B[..., used].mT
        slope = (W - Q).sum(0)
        gradient = self._along_entries(slope)
        if problem.diagonal:
            hessian = 4 * np.outer(self.sd, self.sd) * np.einsum("ijk,ijk->jk", W, 2 * Q - W)
        else:
            hessian = self._along_entries(self._sandwich(W, 2 * Q - W))
        hessian += 2 * slope[rows[:, None], rows] * (columns[:, None] == columns)
        follows = self._following(self._sandwich(B[..., :-1], B[..., used]))
        damping = self.information[rows]
        if problem.residual == "known":
            none = np.zeros(0)
            no_cross = np.zeros((0, len(rows)))
            return Quadratic(gradient, hessian, no_cross, none, follows, damping)

        # For log sigma_i^2, dV = d^2 V = sigma_i^2 I, which whitening turns into S.
        S = self.variance[:, None, None] * (self.whitener @ self.whitener.mT)
        SF, SD = S @ F, S @ D
        noise_squares = _inner(noise[..., used], noise[..., used])
        own_slope = np.einsum("ijj->i", S) - _inner(D[..., used], SD[..., used])
        by_group: tuple[Array, ...] = (
            own_slope + problem.n - len(self.sd) - noise_squares,
            self._along_entries(2 * (F.mT @ SD[..., used]) @ B[..., used].mT - F.mT @ SF),
            own_slope + 2 * _inner(SD[..., used], SD[..., used]) - _inner(S, S) + noise_squares,
            self._following(D[..., :-1].mT @ SD[..., used] + noise[..., :-1].mT @ noise[..., used]),
            problem.n.astype(float),
        )
        common = problem.residual == "common"
        slopes, cross, curvature, own_follows, n = (
            each.sum(0, keepdims=True) if common else each for each in by_group
        )
        return Quadratic(
            gradient=np.concatenate([gradient, slopes]),
            dense=hessian,
            cross=cross,
            diagonal=curvature,
            low_rank=np.concatenate([follows, own_follows]),
            damping=np.concatenate([damping, n]),
        )

    def _along_entries(self, M: Array) -> Array:
        """tr(M dSigma) for each entry (a, k), where dSigma = sd_k (e_a e_k' + e_k e_a')."""
        a, k = self.problem.entries
        return (M[..., a, k] + M[..., k, a]) * self.sd[k]

    def _sandwich(self, A: Array, B: Array) -> Array:
        """The sum over groups of A' dSigma B, for each entry."""
        if self.problem.diagonal:
            return 2 * self.sd[:, None, None] * (A.transpose(1, 2, 0) @ B.transpose(1, 0, 2))
        a, k = self.problem.entries
        pairs = np.tensordot(A, B, (0, 0))
        return (pairs[a, :, k] + pairs[k, :, a]) * self.sd[k, None, None]

    @staticmethod
    def _following(change: Array) -> Array:
        """Rows of the low-rank term, from the change in X' V^-1 [X r]; ML has only r's column."""
        change[..., -1] *= np.sqrt(2)
        return change.reshape(len(change), change.shape[1] * change.shape[2])


def _inner(A: Array, B: Array) -> Array:
    return np.einsum("ijk,ijk->i", A, B)
