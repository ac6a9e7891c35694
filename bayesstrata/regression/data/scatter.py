"""What the scatter within each group says about its residual variance, whatever Sigma is."""

from dataclasses import dataclass

import numpy as np

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.errors import DataError
from bayesstrata.regression.data.groups import Groups
from bayesstrata.regression.data.rank import EXACT, project_out


@dataclass(frozen=True)
class Scatter:
    """Degrees of freedom and residual sums of squares by group, in the response's units.

    A group with rows to spare and no scatter, as when rounded responses tie, would pull its own
    sigma_i to 0 and leave the posterior improper. `added` is the sum of squares that such a group
    is given: half the smallest variance seen in any other, like a value below a detection limit.
    """

    df: Array
    rss: Array
    added: Array

    @classmethod
    def of(cls, groups: Groups, varying: Mask, residual: str) -> "Scatter":
        """The scatter left when the varying coefficients are free and the others are shared."""
        R, nothing = groups.R, np.zeros(len(groups.n))
        if residual == "known":
            return cls(nothing, nothing, nothing)
        directions = np.linalg.qr(groups.scaling.inverse[:, varying])[0]
        rank, left = project_out(R[:, :, :-1] @ directions, R)
        rows = left.reshape(-1, R.shape[-1])
        U, lengths, _ = np.linalg.svd(rows[:, :-1], full_matrices=False)
        U = U[:, lengths > EXACT * np.linalg.norm(R[:, :, :-1])]
        rss = ((rows[:, -1] - U @ (U.T @ rows[:, -1])).reshape(len(R), -1) ** 2).sum(1)
        df = groups.n - rank - (U**2).reshape(len(R), -1).sum(1)
        df[df < 1e-6] = 0  # rounding error
        rss[(df == 0) | (rss <= EXACT**2 * (R[:, :, -1] ** 2).sum() / len(R))] = 0
        rss *= groups.scaling.y_scale**2

        if df.any() and not rss.any():
            raise DataError(
                f"The predictors fit {groups.design.response!r} exactly in every group, so there "
                "is no residual variance to estimate. Check that the response varies within groups."
            )
        if residual == "common" or not df.any():
            return cls(df, rss, nothing)
        own_rank, own_rss = groups.own_fits()
        smallest = (rss[rss > 0] / df[rss > 0]).min()
        added = (own_rss == 0) * (groups.n - own_rank) * smallest / 2
        return cls(df, rss + added, added)
