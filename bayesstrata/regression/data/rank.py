"""What the triangular factors can estimate: ranks, aliased columns and exact fits."""

import numpy as np
from numpy.typing import NDArray

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs.design import Design

ALIASED = 1e-7
"""A column is aliased if the columns before it leave less than this share of its length."""
EXACT = 1e-11
"""Residuals shorter than this share of the response's length are rounding error."""


def project_out(X: Array, others: Array) -> tuple[NDArray[np.intp], Array]:
    """The rank of each X in a stack, and the residuals of `others` on its columns."""
    U, lengths, _ = np.linalg.svd(X, full_matrices=False)
    used = lengths > EXACT * lengths[:, :1]
    U = U * used[:, None, :]
    return used.sum(1), others - U @ (U.mT @ others)


def refuse_aliased(design: Design, R: Array, known: bool) -> None:
    """Name the first column that those before it determine, over all the groups together."""
    pooled = np.linalg.qr(R.reshape(-1, R.shape[-1]), mode="r")
    lengths = np.linalg.norm(pooled, axis=0)
    if lengths[-1] == 0 and not known:
        raise DataError(
            f"The response {design.response!r} is constant, so there is nothing to fit."
        )
    for j in np.flatnonzero(np.abs(pooled.diagonal()) <= ALIASED * lengths)[:1]:
        if j == len(design.names):
            return
        name = design.names[j]
        if lengths[j] == 0:
            raise DataError(f"{name!r} is the same in every row. Remove it from the model.")
        shares = np.abs(np.linalg.solve(pooled[:j, :j], pooled[:j, j])) * lengths[:j] / lengths[j]
        others = [design.names[k] for k in np.flatnonzero(shares > 1e-6)]
        raise DataError(
            f"{name!r} is aliased with {listed(others)}: it is a linear combination of them, so "
            "their coefficients cannot be told apart. Remove one from the model."
        )
