"""Tell ratios that have not been logged by their limits, which are symmetric only in logs."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.inputs.numerals import rounding_error

if TYPE_CHECKING:
    from bayesstrata.strata.data.strata import Strata

ROWS_SEARCHED = 30  # enough to recognise a column of limits
_SKEWED = 0.02  # of an interval's width, beyond what rounding explains
_MULTIPLES = np.array([1.645, 1.96, 2.576])  # of an se, for limits of 90%, 95% and 99%
_MISFIT = 0.1  # the share of that distance by which a limit may be off, beyond rounding
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?|\.\d+")


def skew(y: Array, lower: Array, upper: Array, log: bool) -> Array:
    """How far each estimate is off centre, beyond rounding, as a share of the half width."""
    rows = np.array([lower, y, upper])
    errors = rounding_error(rows)
    errors[1] = np.minimum(errors[1], errors[::2].max(0))  # 0.40 arrives as 0.4
    with np.errstate(all="ignore"):
        if log:
            rows, errors = np.log(rows), errors / rows
        gap = np.abs([1, -2, 1] @ rows) - [1, 2, 1] @ errors
        return np.maximum(gap, 0) / (rows[2] - rows[0])


def are_ratios(y: Array, lower: Array, upper: Array) -> bool:
    """Whether most of the intervals that are not symmetric lose most of their skew in logs."""
    if (lower < 0).any():
        return False
    plain, logged = (skew(y, lower, upper, log) for log in (False, True))
    skewed = (plain > _SKEWED) & (lower > 0) & (lower < y) & (y < upper)
    return bool(2 * (skewed & (logged < plain / 3)).sum() > skewed.sum())


def check_scale(table: pd.DataFrame, strata: "Strata", log: bool) -> None:
    """Refuse estimates and standard errors on scales that the table's own limits contradict.

    The limits are known by where they lie, whatever their names.
    """
    rows = np.flatnonzero(strata.se[:ROWS_SEARCHED] > 0)
    y, se = strata.estimate[rows], strata.se[rows]
    y = np.exp(y) if log else y
    if not (rows.size and table.shape[1] and y.min() > 0):
        return
    names, numbers = _last_numbers(table.iloc[rows])
    # RevMan prints the se of the ratio's log, and Stata that of the ratio itself.
    slack = np.minimum(rounding_error(se) / se, 0.1)  # an se of 0.3 may well be 0.30
    of_log, of_ratio = (
        min(_nearest_limits(numbers, y, z * log_se, slack) for z in _MULTIPLES)
        for log_se in (se, se / y)
    )
    misfit, low, high = min(of_log, of_ratio)
    if misfit > _MISFIT or not are_ratios(y, numbers[low], numbers[high]):
        return
    # Surveys print such limits for prevalences, which are rightly averaged as they stand.
    is_se_of_log = of_log <= of_ratio
    are_prevalences = not is_se_of_log and (
        strata.size is not None or np.nanmax(numbers[high]) <= 1
    )
    if is_se_of_log if log else are_prevalences:
        return

    place = f"columns {names[low]!r} and {names[high]!r}"
    remedy = f"in place of the se, give --log --lower {names[low]!r} --upper {names[high]!r} "
    remedy += "(in Python, log=True, lower= and upper=)"
    if names[low] == names[high]:
        place = f"column {names[low]!r}"
        remedy = "split it in two, and in place of the se give --log, --lower and --upper"
        if is_se_of_log:
            remedy = "give --log (in Python, log=True)"
    fault = "the standard errors are not those of the logs" if log else "they must be logged"
    raise DataError(
        f"The limits in {place} are symmetric about the estimates only on the log scale. If these "
        f"are ratios, such as odds ratios, {fault}: {remedy}. If they are prevalences or rates, "
        "use them as they stand: give --lower '' and no --log (in Python, drop the limits)."
    )


def _last_numbers(table: pd.DataFrame) -> tuple[list[Any], Array]:
    """Two rows for each column: the last number in each cell, and any before it, as in [1, 2]."""
    names, numbers = [], []
    for name, cells in zip(table.columns, table.to_numpy(object).T, strict=True):
        pairs = [["nan", "nan", *_NUMBER.findall(str(cell))][-2:] for cell in cells]
        numbers += [[float(pair[k].replace(",", ".")) for pair in pairs] for k in (0, 1)]
        names += [name, name]
    return names, np.array(numbers)


def _nearest_limits(numbers: Array, y: Array, reach: Array, slack: Array) -> tuple[float, int, int]:
    """The rows of `numbers` most like y exp(-reach) and y exp(reach), after their misfit."""
    with np.errstate(all="ignore"):
        shares = np.log(numbers / y) / reach
    misfits = np.nan_to_num(np.abs([shares + 1, shares - 1]) - slack, nan=1, posinf=1)
    typical = np.quantile(misfits, 0.7, axis=-1)  # a few rows may be misprinted
    low, high = typical.argmin(1)
    return typical.min(1).max(), low, high
