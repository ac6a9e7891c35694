"""The likelihood of a regression with the groups' coefficients integrated out.

    y_i ~ N(X_i mu, X_i Sigma X_i' + sigma_i^2 I)

After a rotation of its rows, group i has q rows D_i (-mu, 1)' with the covariance
F_i Sigma F_i' + sigma_i^2 I, and its other rows are plain noise. Everything is worked out at many
points at once: `root` is shaped (point, coefficient, varying), and `sigma` (point, group).
"""

from typing import TYPE_CHECKING

import numpy as np

from bayesstrata.core.arrays import Array, Indices

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients
    from bayesstrata.regression.regression_fit import RegressionFit

_LOG_2_PI = np.log(2 * np.pi)


def own_scatter(fit: "RegressionFit") -> Array:
    """Rows: each group's effective degrees of freedom, and its residual sum of squares."""
    groups, sigma = fit.model.groups, fit.sigmas
    thinned = np.s_[:, :: max(1, sigma[..., 0].size // 200)]
    beta = groups.scaling.to_scaled(fit.stored["posterior"]["beta"].to_numpy()[thinned])
    residuals = (np.matvec(groups.R[..., :-1], beta) - groups.R[..., -1]) * groups.scaling.y_scale
    precision = sigma[thinned][..., None] ** -2
    mean = (precision * residuals).sum((0, 1)) / precision.sum((0, 1))
    used = (precision * (residuals - mean) ** 2).sum(-1).mean((0, 1))
    rss = (mean**2).sum(1) + fit.model.hierarchy.scatter.added
    return np.array([np.maximum(groups.n - used, 0), rss])


class GroupLikelihood:
    """The rotated rows of the groups `at`. To keep its digits, mu is a step from the pooled fit."""

    def __init__(self, model: "RandomCoefficients", at: Indices | slice = slice(None)) -> None:
        groups, scaling, q = model.groups, model.groups.scaling, int(model.varying.sum())
        X, y = groups.R[at, :, :-1] * scaling.y_scale, groups.R[at, :, -1] * scaling.y_scale
        rotation = np.linalg.inv(groups.pooled[:-1, :-1])
        columns = X @ scaling.inverse[:, model.varying], X @ rotation, y - X @ groups.pooled_fit
        R = np.linalg.qr(np.dstack(columns), mode="r")
        self.F, self.D, self.noise = R[:, :q, :q], R[:, :q, q:], R[:, q:, q:]
        self.model, self.n, self.added = model, groups.n[at], model.hierarchy.scatter.added[at]
        self.constant = self.n * _LOG_2_PI + groups.log_det[at]
        self.origin, self.axes = scaling.to_user(groups.pooled_fit), scaling.matrix @ rotation

    def given_mu(self, mu: Array, root: Array, sigma: Array) -> Array:
        """log p(y_i | mu, Sigma, sigma_i), shaped as `sigma`, which may have a leading axis."""
        step = np.linalg.solve(self.axes, (mu - self.origin).T)
        column = np.vstack([-step, np.ones(len(mu))])
        rows, constant = self._whiten(root, sigma, (self.D @ column).transpose(1, 2, 0))
        noise = ((self.noise @ column) ** 2).sum(1).T
        return constant - (sum(row**2 for row in rows) + noise / sigma**2) / 2

    def over_mu(self, root: Array, sigma: Array, z: Array) -> tuple[Array, Array]:
        """log p(y | Sigma, sigma) up to a constant, and the mu whose standard scores are `z`."""
        rows, constant = self._whiten(root, sigma, self.D.transpose(1, 2, 0)[:, :, None])
        A, b = self.model.mu_equations
        belief = np.column_stack([A @ self.axes, b - A @ self.origin])
        products = belief.T @ belief + np.tensordot(sigma**-2, self.noise.mT @ self.noise, 1)
        for row in rows:
            products += row.transpose(1, 0, 2) @ row.transpose(1, 2, 0)

        # Eliminate each part of mu in turn. Unlike LAPACK, this gives NaN at a hopeless point.
        p = len(b)
        for j in range(p):
            products[:, j, j:] /= np.sqrt(products[:, j, j, None])
            rest = products[:, j, j + 1 :]
            products[:, j + 1 :, j + 1 :] -= rest[:, :, None] * rest[:, None]
        pivots, step = products.diagonal(0, 1, 2), z.copy()
        for j in reversed(range(p)):
            later = np.vecdot(products[:, j, j + 1 : p], step[:, j + 1 :])
            step[:, j] = (step[:, j] + products[:, j, p] - later) / pivots[:, j]
        log_likelihood = constant.sum(1) - np.log(pivots[:, :p]).sum(1) - pivots[:, p] / 2
        return log_likelihood, self.origin + step @ self.axes.T

    def sigma_nodes(
        self, typical: Array, spread: Array, own: Array, size: int, shift: Array | float = 0.5
    ) -> tuple[Array, Array, Array]:
        """A rule for integrating over log sigma_i ~ N(log typical, spread^2), for each group.

        Returns a likely sigma_i, and `size` nodes about it with their log weights. The nodes are
        evenly spaced quantiles of a logistic, so that a uniform `shift` makes the rule unbiased.
        `own` is from `own_scatter`, and only says where to put them.
        """
        df, rss = own[0], own[1] / typical[:, None] ** 2
        # z = log(sigma_i / typical) / spread. Newton's steps rise to its mode given the scatter.
        spread = spread[:, None]
        z = spread * df * np.log((rss + 0.01) / (df + 0.01)) / (1 + 2 * df * spread**2)
        for _ in range(2):
            pull = rss * np.exp(-2 * spread * z)
            curvature = 1 + 2 * pull * spread**2
            z += np.clip((spread * (pull - df) - z) / curvature, -1, 1)
        u = (np.arange(size)[:, None, None] + shift) / size
        width = np.sqrt(size / curvature) / 2
        nodes = z + width * np.log(u / (1 - u))
        log_weights = np.log(width / (size * u * (1 - u))) - (nodes**2 + _LOG_2_PI) / 2
        likely, at_nodes = (typical[:, None] * np.exp(spread * each) for each in (z, nodes))
        return likely, at_nodes, log_weights

    def _whiten(self, root: Array, sigma: Array, D: Array) -> tuple[list[Array], Array]:
        """V_i^(-1/2) D, a row at a time, and the terms of the log density that are free of mu.

        This is Cholesky's method, written out since LAPACK is slow on so many small matrices.
        """
        variance, q = sigma**2, len(D)
        spread = np.tensordot(root[:, self.model.varying], self.F, (1, 2)).transpose(3, 1, 0, 2)
        spread = np.ascontiguousarray(spread)
        V = [[(spread[a] * spread[b]).sum(0) for b in range(a + 1)] for a in range(q)]
        deviance = (self.n - q) * np.log(variance) + self.added / variance
        rows = list(D)
        for j in range(q):
            pivot = V[j][j] + variance
            for a in range(j + 1, q):
                gain = V[a][j] / pivot
                rows[a] = rows[a] - gain * rows[j]
                for b in range(j + 1, a + 1):
                    V[a][b] = V[a][b] - gain * V[b][j]
            rows[j] = rows[j] / np.sqrt(pivot)
            deviance += np.log(pivot)
        return rows, -(deviance + self.constant) / 2
