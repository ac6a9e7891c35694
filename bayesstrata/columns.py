"""Checked columns: where a user's values become arrays, or are refused by name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesstrata.arrays import Array
from bayesstrata.errors import DataError, unknown

type Place = Callable[[int], str]
"""Names the place at a position, for a message: "row 3", "stratum 'North'"."""


def as_list(items: Any) -> list[Any]:
    """Several things, one, or none. Text is one thing."""
    return list(items) if pd.api.types.is_list_like(items) else [] if items is None else [items]


def check_frame(frame: Any, remedy: str = "Convert it.") -> None:
    """Refuse anything else, naming its library too, since several have a DataFrame."""
    if not isinstance(frame, pd.DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise DataError(
            f"Expected a pandas DataFrame, not {kind.removeprefix('builtins.')}. {remedy}"
        )


def check_names(**names: Any) -> None:
    """Refuse several names, or a column's values, where an argument takes one name."""
    for role, name in names.items():
        if not pd.api.types.is_hashable(name):
            raise DataError(f"`{role}` must be one column's name, not {type(name).__name__}.")


def column(frame: pd.DataFrame, name: Any) -> pd.Series:
    """The one column with this name."""
    check_frame(frame)
    if not pd.api.types.is_hashable(name):
        raise DataError(f"Give one column's name, not a {type(name).__name__} of values.")
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"Several columns are named {name!r}. Give each its own name.")
    return values


def rows_of(index: pd.Index | range) -> Place:
    """Name rows by the frame's index, which `read_table` sets to the file's row numbers."""
    return lambda position: f"row {index[position]}"


def refuse(bad: NDArray[np.bool_], place: Place, problem: str, remedy: str) -> None:
    """Raise if anything is bad, naming the first few places."""
    if np.count_nonzero(bad):
        positions = np.flatnonzero(bad)
        places = ", ".join(place(int(position)) for position in positions[:5])
        more = f" and {positions.size - 5:,} more" if positions.size > 5 else ""
        raise DataError(f"{problem} in {places}{more}. {remedy}")


def numbers(
    values: ArrayLike,
    what: str,
    place: Place,
    *,
    may_be_missing: NDArray[np.bool_] | bool = False,
    if_missing: str = "Fill in the value or remove the row.",
) -> Array:
    """A fresh vector of finite floats. `what` names it in messages: "Column 'se'"."""
    if np.ndim(values) != 1:
        raise DataError(f"{what} must be a list of numbers, one for each row.")
    if type(values) is np.ndarray and values.dtype.kind in "fiu" and np.isfinite(values).all():
        return np.array(values, float)
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if series.dtype.kind in "mMc" or isinstance(series.dtype, pd.PeriodDtype):
        raise DataError(f"{what} holds {series.dtype} values. Convert them to plain numbers.")
    floats = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    if not np.isfinite(floats).all():
        missing = series.isna().to_numpy()
        refuse(
            np.isnan(floats) & ~missing,
            lambda position: f"{place(position)} ({series.iloc[position]!r})",
            f"{what} is not a number",
            "Replace the text with a number, or read it as empty with read_table(missing=...).",
        )
        refuse(missing & ~np.asarray(may_be_missing), place, f"{what} is missing", if_missing)
        refuse(np.isinf(floats), place, f"{what} is infinite", "Give a finite number.")
    return floats


def as_label(value: Any) -> Any:
    """3 and 3.0 are one label, since a column's type can change from one file to the next."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def label_text(values: Any) -> pd.Index:
    """Labels as text. The keys of a groupby on several columns become one label each."""
    index = pd.Index(values).to_flat_index()
    if index.dtype.kind in "fO" and index.dtype != "str":
        index = pd.Index(map(as_label, index.tolist()), dtype=object, tupleize_cols=False)
    return index.astype("str")


def labels(values: Sequence[Any] | pd.Series | pd.Index, what: str, place: Place) -> pd.Index:
    """Labels as text, with none missing or blank."""
    text = label_text(values).rename(None)
    blank = np.asarray(text.isna() | (text.str.strip() == ""))
    refuse(blank, place, f"{what} is missing", "Give every row a label.")
    return text
