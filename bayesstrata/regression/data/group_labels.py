"""The labels of groups, from one table to the next."""

import re

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Indices
from bayesstrata.core.errors import DataError

_DATE = r"\d{4}-\d\d-\d\d"


def refuse_respelt(fitted: pd.Index, new: pd.Index) -> None:
    """A group whose label lost its zeros or capitals in another file must not pass for new."""

    def plain(label: str) -> str:
        return re.sub(r"^0*(\d+?)(?:\.0*)?$", r"\1", label.strip().casefold())

    if new.empty:
        return
    spellings = {plain(label): label for label in fitted}
    are_dates = fitted.str.match(_DATE).all()
    for label in new:
        if are_dates and re.search(r"\d{4}|\d[/.]\d", label) and not re.match(_DATE, label):
            raise DataError(f"Group {label!r} seems to be a date. Write it like {fitted[0]!r}.")
        if (old := spellings.get(plain(label))) is not None:
            raise DataError(
                f"Group {label!r} was not fitted, but {old!r} was. Spell it that way, or if it is "
                "a new group, give it a clearly different label."
            )


def extend(known: pd.Index, found: pd.Index) -> tuple[Indices, pd.Index]:
    """The positions of `found` among `known`, once the new ones are put at the end."""
    positions = known.get_indexer(found)
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    return positions, known.append(found[new]) if new.any() else known
