"""What leave-one-out needs of a regression: its rows, or its groups, as `Units`.

The group's coefficients are integrated out of both densities. That leaves one row or group little
sway over the draws, as importance sampling needs.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesstrata.core.arrays import Array, Indices, blocks
from bayesstrata.core.errors import DataError
from bayesstrata.regression.data.rank import stacked
from bayesstrata.regression.marginal import GroupLikelihood, own_scatter

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients
    from bayesstrata.regression.regression_fit import RegressionFit

_SIGMA_NODES = 32
_BLOCK = 2**16  # numbers in an array


class HeldOutGroups:
    """Each group is predicted as a new one: its coefficients and sigma come from the hierarchy."""

    name = "group"

    def __init__(self, fit: "RegressionFit") -> None:
        self.model, self.scatter, groups = fit.model, own_scatter(fit), fit.model.groups
        self.table = pd.DataFrame({"rows": groups.n}, groups.labels)
        self.batches = np.array_split(np.arange(len(groups.n)), 1 + len(groups.n) // 100)
        own = groups.R[..., :-1] @ np.linalg.inv(groups.pooled[:-1, :-1])
        self.leverage = np.linalg.norm(own, 2, axis=(1, 2)) ** 2

    def log_density(self, fit: "RegressionFit", at: Indices) -> Array:
        likelihood, mu, root = GroupLikelihood(self.model, at), _flat(fit, "mu"), _roots(fit)
        values = fit.sigmas[..., at].reshape(len(mu), -1).copy()
        has_own = "sigma_typical" in fit.names
        scales = [_flat(fit, name) for name in ("sigma_typical", "sigma_spread") if has_own]
        for draws in blocks(len(mu), len(at) * _SIGMA_NODES, _BLOCK):
            sigma, log_weights = values[None, draws], np.zeros(1)
            if has_own:
                typical, spread = (each[draws] for each in scales)
                own = self.scatter[:, at]
                _, sigma, log_weights = likelihood.sigma_nodes(typical, spread, own, _SIGMA_NODES)
            terms = likelihood.given_mu(mu[draws], root[draws], sigma) + log_weights
            values[draws] = logsumexp(terms, axis=0)
        return values

    def without(self, group: int) -> "RandomCoefficients":
        return _with_group(self.model, group, np.zeros((0, self.model.groups.R.shape[-1])))


class HeldOutRows:
    """Each row is predicted from the rest of its group, and the hierarchy."""

    name = "row"

    def __init__(self, fit: "RegressionFit") -> None:
        self.model, groups = fit.model, fit.model.groups
        self.rows = rows = groups.held_rows()
        columns = {"group": groups.labels[rows.codes], "observed": rows.y}
        self.table = pd.DataFrame(columns).rename_axis("row")
        self.batches = [each[at] for each in rows.members for at in blocks(len(each), 1, 1000)]
        # [X y] in the units of R, and then times the inverse of any known covariance.
        self.scaled = np.column_stack([rows.X, rows.y]) - groups.scaling.centre
        self.scaled /= groups.scaling.scale
        self.precision = np.ones(len(rows.y)) if rows.se is None else rows.se**-2
        self.weighted = self.scaled * self.precision[:, None]
        for members, V in zip(rows.members, rows.covariances or (), strict=False):
            inverse = np.linalg.inv(V)
            self.precision[members] = inverse.diagonal()
            self.weighted[members] = inverse @ self.scaled[members]
        own = self.weighted[:, :-1] @ np.linalg.inv(groups.pooled[:-1, :-1])
        self.leverage = np.vecdot(own, own) / self.precision

    def log_density(self, fit: "RegressionFit", at: Indices) -> Array:
        """Given the others, row j is off by (P r)_j / P_jj, with the variance 1 / P_jj.

        P is the precision of the group's rows given mu, and r is their residual.
        """
        group, scaling = self.rows.codes[at[0]], self.model.groups.scaling
        R, root = self.model.groups.R[group], scaling.inverse @ _roots(fit)
        variance = (fit.sigmas[..., group].reshape(-1, 1) / scaling.y_scale) ** 2
        mu = scaling.to_scaled(_flat(fit, "mu"))
        # beta = mu + root u, and the posterior of u has this covariance and mean.
        spread, X, y = R[:, :-1] @ root, self.weighted[at, :-1], self.weighted[at, -1]
        precision = spread.mT @ spread / variance[..., None] + np.eye(root.shape[-1])
        covariance = np.linalg.inv(precision)
        u = np.matvec(covariance, np.vecmat(R[:, -1] - mu @ R[:, :-1].T, spread)) / variance
        P_r = (y - (mu + np.matvec(root, u)) @ X.T) / variance
        explained = np.tensordot(root @ covariance @ root.mT, X.T * X.T[:, None], 2)
        P = (self.precision[at] - explained / variance) / variance
        return (np.log(P / (2 * np.pi)) - P_r**2 / P) / 2 - np.log(scaling.y_scale)

    def without(self, row: int) -> "RandomCoefficients":
        group = self.rows.codes[row]
        keep = (self.rows.codes == group) & (np.arange(len(self.scaled)) != row)
        table = self.scaled[keep]
        if keep.any():
            table = self.rows.take(keep)[0].whiten(table)[0]
        return _with_group(self.model, group, table)


def units(fit: "RegressionFit", by: str | None) -> HeldOutRows | HeldOutGroups:
    """By default the rows, if they are held."""
    groups = fit.model.groups
    if by == "row" or (by is None and groups.rows is not None):
        if groups.rows is None:
            raise DataError(
                "This fit does not hold its rows, since it was loaded or read in partitions. "
                'Leave out groups (by="group"), or fit it to a DataFrame.'
            )
        return HeldOutRows(fit)
    if by not in ("group", None):
        raise DataError(f'A regression is left out by "row" or by "group", not by {by!r}.')
    if len(groups.n) < 3:
        raise DataError("Leaving out a group needs at least 3 of them, so that 2 remain.")
    return HeldOutGroups(fit)


def _with_group(model: "RandomCoefficients", group: int, table: Array) -> "RandomCoefficients":
    """The same scaling and priors, with other rows in one group. It keeps its place if empty."""
    groups = model.groups
    R, n = groups.R.copy(), groups.n.copy()
    R[group], n[group] = stacked(np.vstack([table, np.zeros(R.shape[1:])])), len(table)
    model = replace(model, _saved_priors=model.hierarchy.defaults)
    return model.on(replace(groups, R=R, n=n, rows=None))


def _flat(fit: "RegressionFit", name: str) -> Array:
    values = fit.stored["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def _roots(fit: "RegressionFit") -> Array:
    return fit.roots.reshape(-1, *fit.roots.shape[2:])
