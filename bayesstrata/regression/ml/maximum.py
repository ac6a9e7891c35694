"""The maximum of the likelihood or restricted likelihood, on arrays in the scaled units."""

from dataclasses import dataclass

import numpy as np

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.errors import DataError, listed
from bayesstrata.regression.data.groups import Groups
from bayesstrata.regression.data.rank import EXACT, project_out
from bayesstrata.regression.data.scatter import Scatter
from bayesstrata.regression.ml.deviance import Problem
from bayesstrata.regression.ml.modes import lowest

_NEGLIGIBLE = 1e-7
"""A variance is zero if removing it could change the deviance by no more than this."""
_COLLAPSED = 1e-6  # of its start: a residual variance below this is on its way to zero


class SaturatedError(DataError):
    """The varying coefficients can fit every row, which leaves no residual variance."""


@dataclass(frozen=True)
class Maximum:
    """Sigma = root root' and each group's sigma, both scaled; `loglik` is in the user's units."""

    loglik: float
    root: Array
    sigma: Array
    converged: bool


def maximise(
    groups: Groups, residual: str, covariance: str, varying: Mask, reml: bool = False
) -> Maximum:
    """Estimate the variances. `varying` marks the user's coefficients that differ by group."""
    diagonal = covariance == "diagonal"
    check_correlated(covariance, varying)
    basis = _basis(groups, varying, diagonal)
    problem = Problem.rotate(groups.R, groups.n, basis, residual, diagonal, reml)
    variance = _first_variance(groups, varying, problem)

    best, converged = lowest(problem, variance)
    rows, p = int(groups.n.sum()), len(basis)
    if (best.variance < _COLLAPSED * variance).any():
        raise SaturatedError(
            "The groups have so few rows that the model can fit them exactly, and the residual "
            "variance goes to zero. List more coefficients in `fixed`, or use sample()."
        )

    # REML's flat prior is on the user's mu, which brings in the Jacobian of the scaling.
    constant = (rows - p * reml) * np.log(2 * np.pi) + groups.log_det.sum()
    constant += 2 * rows * np.log(groups.scaling.y_scale)
    constant += 2 * reml * np.log(groups.scaling.inverse.diagonal()).sum()
    root = basis @ (best.root * (best.sd**2 * best.information > _NEGLIGIBLE))
    return Maximum(-float(best.value + constant) / 2, root, np.sqrt(best.variance), converged)


def check_correlated(covariance: str, varying: Mask) -> None:
    """Refuse a full Sigma that is too large to estimate."""
    if covariance == "full":
        remedy = "Use covariance='diagonal', or list some coefficients in `fixed`."
        size, most = int(varying.sum()), limits.CORRELATED_COEFFICIENTS
        limits.check(size, most, "correlated coefficients", remedy)


def _basis(groups: Groups, varying: Mask, diagonal: bool) -> Array:
    """Directions for beta_i - mu: the user's coefficients, made orthonormal if Sigma is full."""
    basis = groups.scaling.inverse[:, varying]
    columns = groups.R[:, :, :-1].reshape(-1, len(basis)) @ basis / np.sqrt(groups.n.sum())
    if diagonal:
        return basis / np.linalg.norm(columns, axis=0)
    return basis @ np.linalg.inv(np.linalg.qr(columns, mode="r"))


def _first_variance(groups: Groups, varying: Mask, problem: Problem) -> Array:
    """A start for each sigma_i^2, having refused data whose likelihood has no maximum."""
    if problem.residual == "known":
        return np.full(len(groups.n), groups.scaling.y_scale**-2)

    if problem.residual == "by_group":
        rank, rss = groups.own_fits()
        if not rss.all():
            raise DataError(
                "A residual variance cannot be estimated for group "
                f"{listed(groups.labels[rss == 0], 20)}: with too few rows or no scatter, its "
                "own coefficients fit it exactly, and the likelihood has no maximum. Use "
                "residual='common', or sample(), which pools the variances, or leave those out."
            )
        return rss / np.maximum(groups.n - rank, 1)

    return np.full(len(groups.n), _common_variance(groups, varying, problem))


def _common_variance(groups: Groups, varying: Mask, problem: Problem) -> float:
    """From what is left when the varying coefficients are free and the others are shared."""
    scatter = Scatter.of(groups, varying, "common")
    if scatter.df.any():
        return scatter.rss.sum() / scatter.df.sum() / groups.scaling.y_scale**2
    size = (groups.pooled[:, -1] ** 2).sum()
    if groups.pooled[-1, -1] ** 2 <= EXACT**2 * size:
        raise DataError(
            f"The predictors fit {groups.design.response!r} exactly in every group, so the "
            "likelihood has no maximum. Check that there are enough rows, and that the response "
            "varies within groups and is not computed from the predictors."
        )
    if _noise_mimics_sigma(problem):
        raise SaturatedError(
            "No group has more rows than varying coefficients, so the residual variance cannot be "
            "told from the variance between groups. Give standard errors (`se`) with "
            "residual='known', or list more coefficients in `fixed`."
        )
    return size / groups.n.sum() / 2


def _noise_mimics_sigma(problem: Problem) -> bool:
    """Whether some symmetric S has F_i S F_i' = I on the rows of every group."""
    F, (a, k) = problem.F, problem.entries
    identity = np.eye(F.shape[1]) - project_out(F, np.eye(F.shape[1]))[1]
    if round(np.einsum("ijj->", identity)) < problem.n.sum():
        return False
    pairs = np.tensordot(F.mT @ F, F.mT @ F, (0, 0))
    normal = pairs[a[:, None], a, k[:, None], k] + pairs[a[:, None], k, k[:, None], a]
    target = (F.mT @ F).sum(0)[a, k]
    explained = 2 * target @ np.linalg.lstsq(normal, target)[0]
    return bool(explained > (1 - 1e-9) * problem.n.sum())  # all, but for rounding error
