"""Check and align the vectors that a user gives for each stratum, naming the place of a fault."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata import columns, limits
from bayesstrata.arrays import Array
from bayesstrata.columns import Place, refuse
from bayesstrata.errors import DataError, listed
from bayesstrata.strata.matrices import Keys, aligned_covariance

type Mask = NDArray[np.bool_]


class Inputs:
    """The vectors as given, with the words that place a fault in them."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        role, first = next(iter(given.items()))
        if np.ndim(first) != 1:
            raise DataError(f"{role} must be a list of numbers, one for each stratum.")
        self.count = len(first)
        limits.check(self.count, limits.STRATA, "strata", "Merge strata.")
        series = [each for each in (first, given.get("label")) if isinstance(each, pd.Series)]
        if "label" not in given:
            series += [each for each in given.values() if isinstance(each, pd.Series)]
        self.index = index = series[0].index if series else None
        row = columns.rows_of(range(1, self.count + 1) if index is None else index)
        self.place: Place = row
        for role, values in given.items():
            self.check_length(self.title(role), values)
        if "label" in given:
            label = given["label"]
            if isinstance(label, pd.Series) and index is not None:
                label = label.iloc[
                    Keys(columns.label_text(index), index).positions(label.index, "label")
                ]
            self.labels = columns.labels(label, self.title("label"), row)
            self.place = lambda at: f"stratum {self.labels[at]!r} ({row(at)})"
            repeated = self.labels.duplicated(keep=False)
            refuse(repeated, self.place, "A label is repeated", "Give each stratum its own label.")
        elif index is not None and _names_strata(index):
            self.labels = columns.labels(index, "The index", row)
        else:
            self.labels = _numbered(self.count).view()
        self.keys = Keys(self.labels, index)
        self.given = {role: self.aligned(self.title(role), given[role]) for role in given}

    def check_length(self, title: str, values: Any) -> None:
        if np.ndim(values) == 0 or len(values) != self.count:
            raise DataError(
                f"{title} has {np.size(values):,} values, but there are {self.count:,} strata. "
                "Give one for each stratum."
            )

    def aligned(self, title: str, values: Any) -> Any:
        """A Series in the order of the strata. Anything else is in that order already."""
        self.check_length(title, values)
        if not isinstance(values, pd.Series) or values.index is self.index:
            return values
        ordered = values.iloc[self.keys.positions(values.index, title)]
        return ordered.to_numpy() if self.index is None else ordered.set_axis(self.index)

    def title(self, role: str) -> str:
        name = getattr(self.given[role], "name", None)
        return role if name is None else f"Column {name!r}"

    def numbers(self, role: str, may_be_missing: Mask | bool = False) -> Array:
        remedy = "Fill it in or remove the row"
        if role != "weight":
            remedy += "; declare a stratum with no sample as unsampled"
        return columns.numbers(
            self.given[role],
            self.title(role),
            self.place,
            may_be_missing=may_be_missing,
            if_missing=remedy + ".",
        )

    def positive(self, role: str, otherwise: str, excused: Mask | bool = False) -> Array:
        values = self.numbers(role, excused)
        bad = (values < 0) | ((values == 0) & ~np.asarray(excused))
        problem = f"{self.title(role)} is not positive"
        refuse(bad, self.place, problem, f"Give a positive value, or {otherwise.lower()}")
        return values


@lru_cache(4)
def _numbered(count: int) -> pd.Index:
    return pd.RangeIndex(1, count + 1).astype("str")


def _names_strata(index: pd.Index) -> bool:
    """Text, or the keys of a groupby, as opposed to the numbers of a frame's or file's rows."""
    is_named = index.name not in (None, "row") or index.inferred_type in ("string", "categorical")
    return is_named and index.nlevels == 1 and index.is_unique


def standard_errors(
    inputs: Inputs, covariance: Any, unsampled: Mask, census: Mask
) -> tuple[Array, Array | None, Array | None]:
    """The standard errors from whichever form was given, n, and the full matrix if it is needed.

    Where n is given, one row or rows that all agree may have a standard error of 0.
    """
    forms: list[str] = [role for role in ("se", "variance", "sd") if role in inputs.given]
    forms += [] if covariance is None else ["covariance"]
    has_n = "n" in inputs.given
    if len(forms) != 1 or forms == ["covariance" if has_n else "sd"]:
        got = listed([*forms, "n"] if has_n else forms) or "none"
        raise DataError(
            "Give the uncertainty as exactly one of se, variance, sd with n, or covariance "
            f"(given: {got})."
        )
    (form,), matrix, n = forms, None, None
    if form == "covariance":
        matrix = aligned_covariance(covariance, inputs.keys, "The covariance", ~unsampled)
        inputs.given[form] = np.diag(matrix)
    excused = unsampled | census
    if has_n:
        n = inputs.positive("n", "remove the row.", excused)
        se = np.nan_to_num(inputs.numbers(form, excused | (n == 1)))
        refuse(se < 0, inputs.place, f"{inputs.title(form)} is negative", "Correct the value.")
    else:
        se = inputs.positive(form, "declare the stratum a census if it has no error.", excused)
    se = np.sqrt(se) if form in ("variance", "covariance") else se
    if n is not None and form == "sd":
        se = np.where(excused, 0, se) / np.sqrt(np.where(excused, 1, n))
    remedy = "Make it 0 or empty, or do not declare the stratum a census."
    refuse(census & (se > 0), inputs.place, "A census stratum has a standard error", remedy)
    extreme = ~excused & (se > 0) & ((se < 1e-60) | (se > 1e60))
    refuse(extreme, inputs.place, "The standard error is beyond 1e-60 to 1e60", "Change the units.")
    if matrix is not None and np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix)):
        matrix = None
    return np.where(unsampled, np.nan, np.where(census, 0, se)), n, matrix


def unobserved_share(inputs: Inputs, excused: Mask) -> Array:
    """1 less the sampling fraction: the finite population correction to a variance."""
    if "sampling_fraction" not in inputs.given:
        return np.ones(inputs.count)
    if "sd" not in inputs.given:
        raise DataError("sampling_fraction goes with sd and n. An se should allow for it already.")
    fraction = np.where(excused, 0, inputs.numbers("sampling_fraction", excused))
    refuse(
        (fraction < 0) | (fraction >= 1),
        inputs.place,
        "The sampling fraction is not from 0 to below 1",
        "Give n over the population size, and declare a stratum that is wholly observed a census.",
    )
    return 1 - fraction


def is_equal(weight: Any) -> bool:
    """Whether a weight is the word that asks for the plain average."""
    return isinstance(weight, str) and weight == "equal"


def from_columns(
    frame: pd.DataFrame, names: Mapping[str, Any], covariates: Sequence[str] | None
) -> dict[str, Any]:
    """The columns that the names stand for, by role."""
    frame, wanted = columns.as_frame(frame), columns.as_list(covariates)
    if len(set(wanted)) < len(wanted):
        raise DataError(f"A covariate is named twice in {listed(wanted)}. Name each once.")

    def values(role: str, name: Any) -> Any:
        is_word = role == "weight" and is_equal(name) and name not in frame.columns
        return name if name is None or is_word else columns.column(frame, name)

    found = {role: values(role, name) for role, name in names.items()}
    return found | {"covariates": {name: columns.column(frame, name) for name in wanted}}


def covariate_matrix(covariates: Any, inputs: Inputs) -> tuple[tuple[str, ...], Array]:
    if covariates is None:
        covariates = {}
    elif columns.is_frame(covariates):
        covariates = columns.as_frame(covariates)
    elif isinstance(covariates, pd.Series):
        covariates = {covariates.name or "x1": covariates}
    elif not isinstance(covariates, Mapping):
        matrix = np.atleast_2d(np.asarray(covariates).T)
        covariates = {f"x{j + 1}": values for j, values in enumerate(matrix)}
    names = tuple(str(name) for name in covariates)
    limits.check(len(names), limits.COVARIATES, "covariates", "Use fewer.")
    if len({"Intercept", *names}) <= len(names):
        raise DataError("Give each covariate its own name, other than 'Intercept'.")
    matrix = np.empty((inputs.count, len(names)))
    for j, (name, values) in enumerate(covariates.items()):
        values = inputs.aligned(f"Covariate {name!r}", values)
        if pd.to_numeric(pd.Series(values), errors="coerce").isna().all():
            raise DataError(
                f"Covariate {name!r} holds no numbers. For categories, give a column of 0 and 1 "
                "for each but the first."
            )
        matrix[:, j] = columns.numbers(values, f"Covariate {name!r}", inputs.place)
    return names, matrix
