"""The labels of groups and the levels of factors: as text, in order, and across tables."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.columns import as_label, labels, rows_of
from bayesstrata.errors import DataError


def label_codes(values: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's position among the distinct labels, which are text, in order of appearance."""
    codes, distinct = values.array.factorize(use_na_sentinel=False)
    text = as_text(distinct)
    if any(not label.strip() for label in text):
        labels(values, f"Column {values.name!r}", rows_of(values.index))
    position: dict[str, int] = {}
    merged = np.array([position.setdefault(label, len(position)) for label in text], np.intp)
    return merged[codes], pd.Index(list(position), dtype="str")


def as_text(values: Any) -> list[str]:
    """Each label written by itself, whatever the others are. A missing one is empty."""
    objects = np.asarray(values, object)
    return [
        "" if missing else str(as_label(v))
        for v, missing in zip(objects.tolist(), pd.isna(objects).tolist(), strict=True)
    ]


def in_order(levels: Iterable[str]) -> list[str]:
    """Sorted, by value if all are numbers: a file's codes arrive as text, and 2 is before 10."""
    by_text = sorted(levels)
    try:
        return sorted(by_text, key=float)
    except ValueError:
        return by_text


def refuse_respelt(fitted: pd.Index, new: pd.Index) -> None:
    """A group whose label lost its zeros or capitals in another file must not pass for new."""

    def plain(label: str) -> str:
        return re.sub(r"^0*(\d+?)(?:\.0*)?$", r"\1", label.strip().casefold())

    if new.empty:
        return
    spellings = {plain(label): label for label in fitted}
    for label in new:
        if (old := spellings.get(plain(label))) is not None:
            raise DataError(
                f"Group {label!r} was not fitted, but {old!r} was. Spell it that way, or if it is "
                "a new group, give it a clearly different label."
            )


def extend(known: pd.Index, found: pd.Index) -> tuple[NDArray[np.intp], pd.Index]:
    """The positions of `found` among `known`, once the new ones are put at the end."""
    positions = known.get_indexer(found)
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    return positions, known.append(found[new]) if new.any() else known
