"""What the triangular factors can estimate: ranks, aliased columns and exact fits."""

import numpy as np

from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs.design import Design
from bayesstrata.inputs.matrices import first_collinear

ALIASED = 1e-7
"""A column is aliased if the columns before it leave less than this share of its length."""
EXACT = 1e-11
"""Residuals shorter than this share of the response's length are rounding error."""


def project_out(X: Array, others: Array) -> tuple[Indices, Array]:
    """The rank of each X in a stack, and the residuals of `others` on its columns."""
    U, lengths, _ = np.linalg.svd(X, full_matrices=False)
    used = lengths > EXACT * lengths[:, :1]
    U = U * used[:, None, :]
    return used.sum(1), others - U @ (U.mT @ others)


def stacked(R: Array) -> Array:
    """The triangular factor of all the groups' rows together."""
    return np.linalg.qr(R.reshape(-1, R.shape[-1]), mode="r")


def refuse_aliased(design: Design, pooled: Array, known: bool) -> None:
    """Name the first column that those before it determine, over all the groups together."""
    if not pooled[:, -1].any() and not known:
        raise DataError(
            f"The response {design.response!r} is constant, so there is nothing to fit."
        )
    if found := first_collinear(pooled[:, :-1], ALIASED):
        name, others = design.names[found[0]], [design.names[k] for k in found[1]]
        if not others:
            raise DataError(f"{name!r} is the same in every row. Remove it from the model.")
        raise DataError(
            f"{name!r} is aliased with {listed(others)}: it is a linear combination of them, so "
            "their coefficients cannot be told apart. Remove one from the model."
        )
