"""Every procedure from no pooling to full pooling, and how their errors compare."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.inputs.columns import as_list
from bayesstrata.regression.selection.strategies import STRATEGIES, Chooser, Strategy, strategy_code

PROCEDURES = STRATEGIES | {
    "HNRM": Strategy("Hierarchical fit", "explicit"),
    "POOLED": Strategy("One regression", "explicit"),
}


def procedure_codes(strategies: str | Iterable[str] | None) -> tuple[str, ...]:
    """The named strategies (all, if None) between SEG and the procedures that pool data."""
    always = [code for code in PROCEDURES if code == "SEG" or code not in STRATEGIES]
    wanted = {
        strategy_code(name)
        for name in (STRATEGIES if strategies is None else as_list(strategies))
        if str(name).upper() not in always
    }
    return tuple(code for code in PROCEDURES if code in wanted or code in always)


def coefficients(chooser: Chooser, code: str) -> Array:
    """A procedure's coefficients for each group, in the user's units."""
    R = chooser.groups.R
    if code == "HNRM":
        assert chooser.guide is not None
        scaled = chooser.guide
    elif code == "POOLED":
        stacked = R.reshape(-1, R.shape[-1])
        scaled = np.tile(np.linalg.lstsq(stacked[:, :-1], stacked[:, -1])[0], (len(R), 1))
    else:
        scaled = chooser.coefficients(code)
    return chooser.groups.scaling.to_user(scaled)


def sizes(chooser: Chooser, code: str) -> Array:
    """How many columns each group kept, besides the intercept."""
    groups = chooser.groups
    kept = chooser.kept(code) if code in STRATEGIES else np.ones(groups.R[:, 0, 1:].shape)
    return kept.sum(axis=1, dtype=float) - groups.design.intercept


def relative_errors(squares: pd.DataFrame) -> pd.DataFrame:
    """Each column's total over SEG's, with the standard error of that ratio.

    Rows are groups. They are the independent units: within one, all errors share its estimates.
    """
    totals, count = squares.sum(), len(squares)
    ratio = totals / totals["SEG"]
    deviations = (squares - np.outer(squares["SEG"], ratio)) / totals["SEG"]
    se = np.sqrt((deviations**2).sum() * count / (count - 1))
    return pd.DataFrame({"ratio": ratio, "ratio_se": se}).rename_axis("procedure")
