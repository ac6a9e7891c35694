"""From a row for each respondent to a mean and standard deviation for each stratum."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata.core.errors import DataError
from bayesstrata.inputs import columns
from bayesstrata.inputs.columns import refuse
from bayesstrata.inputs.headings import suggests
from bayesstrata.inputs.matrices import Keys, by_label, chosen, stratum_at
from bayesstrata.inputs.partitions import one_row_each, partitions


def summarise(
    rows: Any,
    response: str,
    label: str,
    population: Any,
    sampling_weight: str | None,
    unsampled: Sequence[Any],
    census: Sequence[Any],
) -> dict[str, Any]:
    """The keywords of `Strata` that these rows give: means, sds, n and, if known, sizes."""
    columns.check_names(response=response, label=label, sampling_weight=sampling_weight)
    if sampling_weight is not None and population is not None:
        raise DataError("Give population sizes or sampling weights, not both.")
    size_column = population if isinstance(population, str) else sampling_weight
    table = pd.DataFrame()
    for frame in partitions(rows, [response, label, *filter(None, [size_column])]):
        part = _statistics(frame, response, label, size_column)
        table = part if table.empty else _merge(pd.concat([table, part]))
    if table.empty:
        raise DataError("The data have no rows.")
    columns.refuse_twins(table.index, f"Column {label!r}")
    if isinstance(population, str):
        _refuse_sampling_weights(population, table["population"])
    if size_column:
        varies = (table["least_size"] != table["population"]).to_numpy()
        problem = f"Column {size_column!r} is not constant"
        remedy = "Give each stratum one population size."
        if sampling_weight:
            remedy = (
                "Weights that vary within a stratum need survey software, such as R's svyby. "
                "Give its estimate, se and n for each stratum."
            )
            table["population"] *= table["n"]
        refuse(varies, stratum_at(table.index), problem, remedy)
    elif population is not None:
        table = _join(table, population, unsampled)

    place, n = stratum_at(table.index), table["n"].to_numpy()
    is_census = chosen(census, Keys(table.index))
    remedy = "Remove its rows, or do not declare it unsampled."
    has_rows = chosen(unsampled, Keys(table.index)) & (n > 0)
    refuse(has_rows, place, "An unsampled stratum has respondents", remedy)
    squares = table["squares"].where(table["least"] < table["most"], 0)
    found: dict[str, Any] = {
        "estimate": table["mean"],
        "sd": np.sqrt(squares / np.maximum(n - 1, 1)),
        "n": table["n"],
    }
    if "population" in table:
        N = table["population"].to_numpy()
        if sampling_weight:
            remedy = "Give weights that say how many people each respondent stands for."
            refuse((n >= N) & ~is_census, place, "The sampling weight is not above 1", remedy)
        refuse(N <= 0, place, "The population size is not positive", "Leave the stratum out.")
        refuse(n > N, place, "There are more rows than people", "Give population sizes as counts.")
        remedy = "Declare it a census, or correct its population size."
        refuse((n == N) & ~is_census, place, "The whole population was observed", remedy)
        remedy = "Correct its population size, or do not declare it a census."
        refuse((n < N) & is_census, place, "Part of a census is unobserved", remedy)
        remark = f"From {n.sum():,.0f} respondents in a population of {N.sum():,.0f}."
        found |= {"weight": table["population"], "sampling_fraction": n / N, "remarks": [remark]}
    return found


def _refuse_sampling_weights(name: str, sizes: pd.Series) -> None:
    """A column of population sizes counts people, and is not called a weight."""
    has_fractions = (sizes % 1).any() and not re.search("pop|size", name.lower())
    if has_fractions or suggests(name, "sampling weight"):
        raise DataError(
            f"Column {name!r} looks like each respondent's sampling weight, which is not the size "
            f"of a stratum. If it is one, give --sampling-weight {name!r} (in Python, "
            "sampling_weight=). If it holds population sizes, rename it 'population_size'."
        )


def by_stratum(rows: Any, label: str, names: list[Any], labels: pd.Index) -> pd.DataFrame:
    """Columns that are constant within strata, with a row for each of the `labels`."""
    if not names:
        return pd.DataFrame()
    table = one_row_each(rows, label, names, "is not constant in stratum {}. Give each one value.")
    remedy = "Give the covariates as a DataFrame indexed by label, or a table of strata."
    refuse(~labels.isin(table.index), stratum_at(labels), "No row gives the covariates", remedy)
    return table


def _statistics(frame: pd.DataFrame, response: str, label: str, size: str | None) -> pd.DataFrame:
    place = columns.rows_of(frame.index)

    def checked(name: str) -> np.ndarray:
        return columns.numbers(columns.column(frame, name), f"Column {name!r}", place)

    codes, found = columns.label_codes(columns.column(frame, label))
    values = pd.Series(checked(response)).groupby(codes)
    table = values.agg(n="count", mean="mean", least="min", most="max")
    table["squares"] = values.var(ddof=0) * table["n"]
    if size:
        sizes = pd.Series(checked(size)).groupby(codes)
        table["least_size"], table["population"] = sizes.min(), sizes.max()
    return table.set_axis(found)


def _merge(parts: pd.DataFrame) -> pd.DataFrame:
    """Combine rows with the same label; the squares gain the spread between their means."""
    ways = {"n": "sum", "least": "min", "most": "max", "least_size": "min", "population": "max"}

    def total(values: pd.Series) -> pd.Series:
        return values.groupby(level=0, sort=False).sum()

    table = parts.groupby(level=0, sort=False).agg({k: ways[k] for k in ways if k in parts})
    table["mean"] = total(parts["n"] * parts["mean"]) / table["n"]
    gaps = parts["mean"] - table["mean"].reindex(parts.index)
    return table.assign(squares=total(parts["squares"] + parts["n"] * gaps**2))


def _join(table: pd.DataFrame, population: Any, unsampled: Sequence[Any]) -> pd.DataFrame:
    """Population sizes by label. Strata declared unsampled get a row with n = 0."""
    if not isinstance(population, Mapping | pd.Series):
        raise DataError(
            "Give the population sizes as a column's name, or a dict or Series by label."
        )
    sizes = population if isinstance(population, pd.Series) else pd.Series(dict(population))
    labels = columns.labels(sizes.index, "A population size's label", lambda at: f"entry {at + 1}")
    wanted = table.index.union(labels[chosen(unsampled, Keys(labels))], sort=False)
    remedy = "Make the labels match, and declare any stratum with no sample as unsampled."
    faults = {"lacking": "has no population size for {}", "unknown": "has no rows for {}"}
    sizes = sizes.iloc[by_label(labels, wanted, "The input", remedy, **faults)]
    counts = columns.numbers(sizes, "The population size", stratum_at(wanted))
    return table.reindex(wanted).fillna({"n": 0}).assign(population=counts)
