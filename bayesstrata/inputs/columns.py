"""Checked columns: where a user's values become arrays, or are refused by name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from bayesstrata.core.arrays import Array, Indices, Mask
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.inputs.numerals import PROBE

type Place = Callable[[int], str]
"""Names the place at a position, for a message: "row 3", "stratum 'North'"."""

_TRUTH = {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d|\d+ days)[ T](\d\d:\d\d:\d\d)(?:\.0+)?")
_TIDY = "[!-9;-~]+( [!-9;-~]+)*"  # ASCII words with no colon, as a time would have
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\xad"))


def as_list(items: Any) -> list[Any]:
    """Several things, one, or none. Text is one thing."""
    return list(items) if pd.api.types.is_list_like(items) else [] if items is None else [items]


def dimensions(values: Any) -> int:
    """As `np.ndim`, but -1 for lists of unequal lengths."""
    try:
        return np.ndim(values)
    except ValueError:
        return -1


def is_frame(frame: Any) -> bool:
    """Whether this is a table in memory: of pandas, or of polars, Arrow or their like."""
    is_arrow = hasattr(type(frame), "__arrow_c_stream__") and hasattr(type(frame), "schema")
    return isinstance(frame, pd.DataFrame) or is_arrow


def as_frame(frame: Any, remedy: str = "Convert it.") -> pd.DataFrame:
    """A table as a pandas DataFrame. Anything else is refused, with its library's name."""
    if not is_frame(frame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise DataError(
            "Expected a pandas DataFrame, a polars DataFrame or an Arrow table, not "
            f"{kind.removeprefix('builtins.')}. {remedy}"
        )
    if isinstance(frame, pd.DataFrame):
        return frame
    table = pa.table(frame)
    return with_factors(table.to_pandas(), table.schema)


def with_factors(frame: pd.DataFrame, schema: Any) -> pd.DataFrame:
    """A frame from Arrow or Parquet, with the factors that its writer had."""
    for entry in (schema.pandas_metadata or {}).get("columns", []):
        # Parquet keeps only categories of text as such.
        if entry["pandas_type"] == "categorical" and entry["name"] in frame:
            frame[entry["name"]] = frame[entry["name"]].astype("category")
    for field in schema:
        # Unlike its Enum, a Categorical of polars has no order but that of first appearance.
        if field.name in frame and any(b"_PL_CATEGORICAL" in key for key in field.metadata or ()):
            levels = frame[field.name].cat
            frame[field.name] = levels.reorder_categories(in_order(levels.categories))
    return frame


def check_names(**names: Any) -> None:
    """Refuse several names, or a column's values, where an argument takes one name."""
    for role, name in names.items():
        if not pd.api.types.is_hashable(name):
            raise DataError(f"`{role}` must be one column's name, not {type(name).__name__}.")


def column(frame: pd.DataFrame, name: Any) -> pd.Series:
    """The one column with this name."""
    frame = as_frame(frame)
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


def cells_of(text: pd.Series) -> Place:
    """Name rows along with what they hold."""
    return lambda position: f"row {text.index[position]} ({text.iloc[position][:60]!r})"


def refuse(bad: Mask, place: Place, problem: str, remedy: str) -> None:
    """Raise if anything is bad, naming the first few places."""
    if np.count_nonzero(bad):
        positions = np.flatnonzero(bad)
        places = ", ".join(place(int(position)) for position in positions[:5])
        more = f" and {positions.size - 5:,} more" if positions.size > 5 else ""
        raise DataError(f"{problem} in {places}{more}. {remedy}")


def widened[T: (pd.Series, pd.Index)](values: T) -> T:
    """Single precision, Stata's default, by its shortest spelling: 16.46 is not 16.459999."""
    if values.dtype != np.float32:
        return values
    wide = pa.array(values).cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pd.Index(wide) if isinstance(values, pd.Index) else pd.Series(wide, values.index)


def numbers(
    values: ArrayLike,
    what: str,
    place: Place,
    *,
    may_be_missing: Mask | bool = False,
    if_missing: str = "Fill in the value or remove the row.",
) -> Array:
    """A fresh vector of finite floats. `what` names it in messages: "Column 'se'"."""
    if dimensions(values) != 1:
        raise DataError(f"{what} must be a list of numbers, one for each row.")
    if type(values) is np.ndarray and values.dtype.kind in "fiu" and np.isfinite(values).all():
        return np.array(values, float)
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if series.dtype.kind in "mMc" or isinstance(series.dtype, pd.PeriodDtype):
        raise DataError(f"{what} holds {series.dtype} values. Convert them to plain numbers.")
    if codes := stored_codes(series):
        series = series.map(lambda level: codes.get(level, level))
    floats = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    if not np.isfinite(floats).all():
        missing = series.isna().to_numpy()
        refuse(
            np.isnan(floats) & ~missing,
            lambda position: f"{place(position)} ({series.iloc[position]!r})",
            f"{what} is not a number",
            "Correct it, or if it means no value, name it in read_table(missing=...).",
        )
        refuse(missing & ~np.asarray(may_be_missing), place, f"{what} is missing", if_missing)
        refuse(np.isinf(floats), place, f"{what} is infinite", "Give a finite number.")
    return floats


def not_negative(values: ArrayLike, what: str, place: Place) -> Array:
    """The same, for weights or standard errors."""
    found = numbers(values, what, place)
    refuse(found < 0, place, f"{what} is negative", "Give 0 or more.")
    return found


class Saved(list[str]):
    """Labels that were settled before, as those of a saved fit were. They stay as they are."""


def _text(value: Any) -> str:
    """One label, written alike whatever type and spacing a file or a library gave it."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    if not text.isascii():  # macOS writes an accent as a character of its own
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    text = " ".join(text.split())
    if ":" in text and (moment := _MOMENT.fullmatch(text)):
        return " ".join(moment.groups()).removesuffix(" 00:00:00")
    return _TRUTH.get(text, text)


def _texts(index: pd.Index) -> pd.Index:
    """Each label by `_text`, which is slow, and needless for whole numbers and tidy words."""
    is_many = len(index) > PROBE and not index.hasnans
    if is_many and index.dtype in ("str", "int64"):
        text = pd.Index(pd.array(pa.array(index).cast(pa.large_string()), "str"))
        if text.str.fullmatch(_TIDY).all() and not text.isin(_TRUTH).any():
            return text
    return pd.Index([_text(value) for value in index.tolist()], dtype="str")


def label_text(values: Any, known: Iterable[str] = ()) -> pd.Index:
    """Labels as text, which is empty for a missing one. The keys of a groupby become one each.

    A label that stands for one of the `known` ones is spelt as that is, since a saved fit may
    hold "North " or "2020-01-01 00:00:00".
    """
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    index = pd.Index(values if hasattr(values, "dtype") else list(values)).to_flat_index()
    found = _texts(widened(index))
    if known := set(known.tolist() if isinstance(known, pd.Index) else known):
        to_search = [] if known.issuperset(found.tolist()) else sorted(known)
        spellings = {_text(old).removesuffix(".0"): old for old in to_search}
        text = [
            str(value) if str(value) in known else new if new in known else spellings.get(new, new)
            for value, new in zip(index.tolist(), found.tolist(), strict=True)
        ]
        found = pd.Index(text, dtype="str")
    return found.where(~index.isna(), "") if index.hasnans else found


def labels(values: Sequence[Any] | pd.Series | pd.Index, what: str, place: Place) -> pd.Index:
    """Labels as text, with none missing, and no two that differ only in letter case."""
    if isinstance(values, Saved):
        return pd.Index(list(values), dtype="str")
    text = label_text(values)
    refuse(np.asarray(text == ""), place, f"{what} is missing", "Give every row a label.")
    refuse_twins(text, what)
    return text


def label_codes(values: pd.Series, known: Iterable[str] = ()) -> tuple[Indices, pd.Index]:
    """Each row's position among the distinct labels, which are text, in order of appearance."""
    codes, distinct = values.array.factorize(use_na_sentinel=False)
    merged, found = label_text(distinct, known).factorize()
    if "" in found:
        blank = merged[codes] == found.get_loc("")
        problem, place = f"Column {values.name!r} is missing", rows_of(values.index)
        refuse(blank, place, problem, "Give every row a label, or remove those rows.")
    # `read_table` cannot know which columns will group the rows, so it leaves its doubts here.
    label, doubt = values.attrs.get("doubts", {}).get(values.name, ("", ""))
    if label in found and label not in known:
        raise DataError(doubt)
    return merged[codes], found


def labelled(codes: pd.Series, names: dict[Any, str]) -> tuple[pd.Series, dict[str, Any]]:
    """Codes as a factor in the order of `names`, and each level's code. No two codes merge."""
    levels = label_text([name or code for code, name in names.items()])
    levels = levels.where(~levels.duplicated(False), levels + " (" + label_text(names) + ")")
    factor = pd.Categorical(codes.map(dict(zip(names, levels, strict=True))), levels, ordered=True)
    return pd.Series(factor, codes.index), dict(zip(levels, names, strict=True))


def stored_codes(values: pd.Series) -> dict[str, Any]:
    """The number behind each level, if `read_table` made this factor from labelled numbers."""
    return values.attrs.get("codes", {}).get(values.name, {}) if values.dtype == "category" else {}


def refuse_twins(labels: Sequence[str] | pd.Index, what: str) -> None:
    """North and north are one name typed two ways. Short codes, such as Aa and AA, are not."""
    if len(labels) > PROBE:  # only labels that are alike, or are not ASCII, need a closer look
        plain = pd.Index(labels).str.lower().str.rstrip(".")
        if plain.str.isascii().all() and len(plain.array.unique()) == len(plain):
            return
    first: dict[str, str] = {}
    for label in list(labels):
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if len(key) > 2 and (twin := first.setdefault(key, label)) != label:
            raise DataError(
                f"{what} holds {listed([twin, label])}, which differ only in letter case, letter "
                "width or a final dot. Spell them alike, or give them clearly different labels."
            )


def in_order(levels: Iterable[str]) -> list[str]:
    """Sorted, by value if all are numbers: a file's codes arrive as text, and 2 is before 10."""
    by_text = sorted(levels)
    try:
        return sorted(by_text, key=float)
    except ValueError:
        return by_text
