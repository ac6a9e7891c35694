"""Checks on the matrices that users give: alignment by label, symmetry, definiteness and rank."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Indices, Mask
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs import columns

_ROUNDING = 1e-8  # on the scale of a correlation
_SINGULAR = 1e-12  # an eigenvalue of a correlation matrix that counts as 0
_COLLINEAR = 1e-10  # of a column's length; small, since the covariates of strata are not centred


class Keys(NamedTuple):
    """The two ways to name strata: by label, or by the index of the frame that they came from."""

    labels: pd.Index
    rows: pd.Index | None = None

    def positions(self, names: pd.Index, what: str) -> Indices:
        """Where each stratum stands among `names`, which must hold exactly those strata."""
        index = self.rows
        if index is not None and names.equals(index):
            return np.arange(len(index))
        is_same_frame = index is not None and (names.dtype, names.name) == (index.dtype, index.name)
        if is_same_frame and names.is_unique and len(names) == len(self.labels):
            found = names.get_indexer(index)
            if found.min() >= 0 and len(set(found)) == len(found):
                return found
        if not _unlabelled(names):
            return by_label(names, self.labels, what)
        if len(names) != (count := len(self.labels)):
            raise DataError(f"{what} has {len(names):,} rows. Give one for each of the {count:,}.")
        return np.arange(count)

    def subset(self, mask: Mask) -> "Keys":
        """The keys of some strata."""
        return Keys(self.labels[mask], None if self.rows is None else self.rows[mask])


def by_label(
    names: Any,
    labels: pd.Index,
    what: str,
    remedy: str = "Label it as the strata are, or give an array.",
    *,
    lacking: str = "lacks {}",
    unknown: str | None = "has the unknown {}",
) -> Indices:
    """Where each label stands among `names`, the keys of a user's dict or Series.

    Each label must be there once. The message is `what`, the faults and the `remedy`; `lacking` and
    `unknown` word two of the faults. With `unknown=None`, other names may be there too.

    >>> by_label([2.0, "a"], pd.Index(["a", "2"]), "The weight")
    array([1, 0])
    """
    names = columns.label_text(names, labels)
    faults = [
        ("repeats {}", names[names.duplicated()]),
        (lacking, labels.difference(names, sort=False)),
        (unknown, names.difference(labels, sort=False)),
    ]
    if found := [words.format(listed(which)) for words, which in faults if words and len(which)]:
        raise DataError(f"{what} {' and '.join(found)}. {remedy}")
    return names.get_indexer(labels)


def chosen(strata: Any, keys: Keys) -> Mask:
    """A mask from one label, a list of labels, or a mask."""
    labels = keys.labels
    if isinstance(strata, pd.Series) and pd.api.types.is_bool_dtype(strata):
        strata = strata.iloc[keys.positions(strata.index, "The Series of True and False")]
    names = np.atleast_1d(np.asarray(list(strata) if isinstance(strata, set) else strata))
    if names.dtype == bool:
        if len(names) != len(labels):
            raise DataError(f"Give True or False for each of the {len(labels):,} strata.")
        return names
    if not names.size:
        return np.zeros(len(labels), bool)
    text = columns.label_text(names, labels)
    if len(absent := text.difference(labels)):
        if (joined := ", ".join(map(str, text))) in labels:  # the command line split it there
            return np.asarray(labels == joined)
        raise DataError(f"No stratum is labelled {listed(absent)}. Choose from {listed(labels)}.")
    return labels.isin(text)


def aligned_rows(values: Any, keys: Keys, what: str) -> pd.DataFrame:
    """Numbers with a row for each stratum: by label if they carry labels, else by position."""
    labels, values = keys.labels, columns.as_frame(values) if columns.is_frame(values) else values
    if isinstance(values, dict):
        table = pd.DataFrame(pd.Series(values))
        table = table.iloc[by_label(table.index, labels, what)]
    elif columns.dimensions(values) not in (1, 2):
        raise DataError(f"{what} must hold numbers, with a row for each stratum.")
    else:
        table = pd.DataFrame(values)
        is_labelled = isinstance(values, pd.Series | pd.DataFrame)
        table = table.iloc[(keys if is_labelled else Keys(labels)).positions(table.index, what)]
    limits.check(table.shape[1], limits.COVARIATES, f"columns in {what}", "Use fewer.")
    checked = [columns.numbers(column, what, stratum_at(labels)) for _, column in table.items()]
    return pd.DataFrame(np.column_stack(checked), labels, table.columns)


def aligned_vector(values: Any, keys: Keys, what: str) -> Array:
    """One number for each stratum, aligned as in `aligned_rows`."""
    if not isinstance(values, dict) and columns.dimensions(values) != 1:
        raise DataError(f"{what} must be a list of numbers, one for each stratum.")
    return aligned_rows(values, keys, what).to_numpy()[:, 0]


def stratum_at(labels: pd.Index) -> columns.Place:
    """Name strata by their labels in a message."""
    return lambda position: f"stratum {labels[position]!r}"


def _unlabelled(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.start == 0 and index.name is None


def aligned_covariance(matrix: Any, keys: Keys, what: str, needed: Mask | None = None) -> Array:
    """A checked covariance matrix in the order of the labels, with 0 for those not `needed`."""
    labels, count = keys.labels, len(keys.labels)
    limits.check(
        count, limits.STRATA_WITH_FULL_MATRIX, "strata with a full matrix", "Merge strata."
    )
    needed = np.ones(count, bool) if needed is None else needed
    kept, matrix = labels[needed], columns.as_frame(matrix) if columns.is_frame(matrix) else matrix
    if columns.dimensions(matrix) != 2 or len(set(np.shape(matrix))) != 1:
        raise DataError(
            f"{what} must be a square matrix, with a row and a column for each stratum."
        )
    table = pd.DataFrame(matrix)
    keys = keys if isinstance(matrix, pd.DataFrame) else Keys(labels)
    # The matrix may leave out the strata that it is not needed for.
    covered, wanted = (
        (keys.subset(needed), slice(None)) if len(table) == len(kept) else (keys, needed)
    )
    across = table.columns
    down = across if _unlabelled(table.index) and not _unlabelled(across) else table.index
    table = table.iloc[
        covered.positions(down, what)[wanted], covered.positions(across, what)[wanted]
    ]
    full = np.zeros((count, count))
    full[np.ix_(needed, needed)] = checked_covariance(table, kept, what)
    return full


def checked_covariance(
    matrix: Any, names: Sequence[Any] | pd.Index, what: str, *, definite: bool = False
) -> Array:
    """A symmetric, positive semi-definite matrix with a row for each name, or a `definite` one."""
    count = len(names)
    matrix = np.atleast_2d(matrix) if columns.dimensions(matrix) >= 0 else np.empty(0)
    if matrix.shape != (count, count):
        raise DataError(f"{what} has shape {matrix.shape}. Give {count} by {count} numbers.")

    def cell(at: int) -> str:
        return f"row {names[at // count]!r}, column {names[at % count]!r}"

    problem = f"{what} has missing values: a number is missing"
    columns.refuse(pd.isna(matrix), cell, problem, "Fill it in.")
    values = columns.numbers(matrix.ravel(), what, cell).reshape(count, count)
    bound = np.sqrt(np.abs(np.outer(values.diagonal(), values.diagonal())))
    asymmetric = np.triu(np.abs(values - values.T) > _ROUNDING * bound)
    columns.refuse(asymmetric, cell, f"{what} is not symmetric", "Fill in both triangles alike.")

    problem = f"{what} is not positive {'definite' if definite else 'semi-definite'}"
    negative = np.diag(values.diagonal() < 0)
    columns.refuse(negative, cell, f"{problem}: it has a negative variance", "Correct it.")
    too_large = np.triu(np.abs(values) > bound * (1 + _ROUNDING))
    columns.refuse(too_large, cell, f"{problem}: it implies a correlation beyond 1", "Correct it.")
    correlation = np.divide(values, bound, out=np.zeros_like(values), where=bound > 0)
    slack = -_SINGULAR if definite else _ROUNDING
    if (failing := first_dependent(correlation + slack * np.eye(count))) is not None:
        raise DataError(
            f"{problem}: row {names[failing]!r} is impossible, or redundant, given the rows before "
            "it. Correct it, or give more digits."
        )
    return (values + values.T) / 2


def first_dependent(matrix: Array) -> int | None:
    """The first row at which a symmetric matrix stops being positive definite."""
    from scipy.linalg.lapack import dpotrf

    _, failed_at = dpotrf(matrix, lower=True)
    return failed_at - 1 if failed_at else None


def spans(Z: Array, x: Array) -> bool:
    """Whether x is a combination of the columns of Z."""
    Q = np.linalg.qr(Z).Q
    return bool(np.abs(x - Q @ (Q.T @ x)).max() <= 1e-9 * np.abs(x).max())


def first_collinear(X: Array, tolerance: float) -> tuple[int, Indices] | None:
    """The first column that those before it determine, and which of them do (none, if it is 0).

    They determine it if they leave no more than `tolerance` of its length.
    """
    lengths = np.linalg.norm(X, axis=0)
    R = np.linalg.qr(X / np.where(lengths > 0, lengths, 1), mode="r")
    for j in np.flatnonzero(np.abs(R.diagonal()) <= tolerance):
        shares = np.abs(np.linalg.solve(R[:j, :j], R[:j, j]))
        return int(j), np.flatnonzero(shares > 1e-6)  # smaller shares are rounding error
    return None


def check_columns(Z: Array, names: Sequence[str]) -> None:
    """Refuse a design whose coefficients the sampled strata cannot tell apart."""
    n, p = Z.shape
    if p > n:
        raise DataError(f"{p} coefficients need {p} sampled strata, not {n}. Use fewer covariates.")
    if p == 1 and Z.any():
        return
    if found := first_collinear(Z, _COLLINEAR):
        others = listed(names[k] for k in found[1])
        fault = f"collinear with {others}" if others else "0 in every sampled stratum"
        raise DataError(f"Covariate {names[found[0]]!r} is {fault}. Leave it out.")
