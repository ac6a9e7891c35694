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


def estimates(chooser: Chooser, codes: Iterable[str]) -> tuple[Array, Array]:
    """Each procedure's beta in the user's units, and its mean number of predictors in a group."""
    groups, scaled = chooser.groups, []
    sizes: list[float] = []
    pooling = {"HNRM": chooser.guide, "POOLED": np.tile(groups.pooled_fit, (len(groups.n), 1))}
    for code in codes:
        if code in pooling:
            scaled.append(pooling[code])
            sizes.append(len(groups.coefficients))
        else:
            scaled.append(chooser.coefficients(code))
            sizes.append(chooser.kept(code).sum(axis=1).mean())
    predictors = np.array(sizes, float) - groups.design.intercept
    return groups.scaling.to_user(np.array(scaled)), predictors


def relative_errors(squares: pd.DataFrame) -> pd.DataFrame:
    """Each column's total over SEG's, with the standard error of that ratio.

    Rows are groups. They are the independent units: within one, all errors share its estimates.
    """
    totals, count = squares.sum(), len(squares)
    ratio = totals / totals["SEG"]
    deviations = (squares - np.outer(squares["SEG"], ratio)) / totals["SEG"]
    se = np.sqrt((deviations**2).sum() * count / (count - 1))
    return pd.DataFrame({"ratio": ratio, "ratio_se": se}).rename_axis("procedure")
