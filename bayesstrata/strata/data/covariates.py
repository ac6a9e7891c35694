"""The covariates of strata: numbers, factors and formulas, coded by the regression's `Design`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.inputs import columns
from bayesstrata.inputs.design import NO_RESPONSE, Design

if TYPE_CHECKING:
    from bayesstrata.strata.data.vectors import Inputs


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of Z after the intercept. Plain columns of numbers need no `design`."""

    names: tuple[str, ...]
    values: Array
    design: Design | None = None

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    @property
    def scales(self) -> Array:
        """A large but ordinary change in each column: its sd, or the step between two values."""
        low, high = self.values.min(0), self.values.max(0)
        is_dummy = ((self.values == low) | (self.values == high)).all(0)
        return np.where(is_dummy, high - low, self.values.std(0))

    def to_state(self) -> dict[str, Any]:
        design = self.design and self.design.to_state()
        return {"names": list(self.names), "values": self.values, "design": design}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        design = state["design"] and Design.from_state(state["design"])
        return cls(tuple(state["names"]), state["values"], design)


def formula_design(formula: Any) -> Design:
    """The design of a formula for strata, before it has met any data."""
    from bayesstrata.inputs.formula import parse

    if not isinstance(formula, str) or formula.rpartition("~")[0].strip():
        raise DataError("Write the formula as text with no response, such as '~ design + dose'.")
    design = parse("~" + formula.rpartition("~")[2], has_response=False)
    if not design.intercept:
        raise DataError(
            "A formula for strata keeps its intercept: remove the 0 or -1. For the mean at each "
            "level use fit.predict (--new-stratum), and for another Z use the general model."
        )
    return design


def named_columns(covariates: Any, factors: Any, formula: Any) -> tuple[list[Any], Any]:
    """The columns that a table must supply, and the formula, which may come as `covariates`."""
    if formula is None and isinstance(covariates, str) and covariates.lstrip().startswith("~"):
        covariates, formula = None, covariates
    wanted = columns.as_list(covariates)
    if formula is not None:
        if wanted:
            raise DataError("A formula names the covariates itself. Give one or the other.")
        return formula_design(formula).columns, formula
    for name in (factors := columns.as_list(factors)) + wanted:
        columns.check_names(covariate=name)
    if len(set(wanted)) < len(wanted):
        raise DataError(f"A covariate is named twice in {listed(wanted)}. Name each once.")
    return list(dict.fromkeys([*wanted, *factors])), None


def coded(given: Any, factors: Any, formula: Any, inputs: "Inputs", sampled: Mask) -> Covariates:
    """The covariates as numbers, with a column for each level of a factor but its first."""
    factors = [str(name) for name in columns.as_list(factors)]
    if isinstance(given, Covariates):
        if formula is not None or factors:
            raise DataError("Give the table of covariates again, with the formula or factors.")
        inputs.check_length("Each covariate", given.values)
        return given
    table = _by_name(given)
    if formula is None:
        design = replace(Design.of_columns("", list(table), (), True), target=NO_RESPONSE)
    else:
        design = formula_design(formula)
    design, used = design.with_factors(factors, "covariates"), design.columns
    for name in used:
        if name not in table:
            raise unknown("covariate", name, table)
    limits.check(len(used), limits.COVARIATES, "covariates", "Use fewer.")

    found, numbers = {}, []
    for name in used:
        values = inputs.aligned(f"Covariate {name!r}", table[name])
        if columns.dimensions(values) != 1:
            raise DataError(f"Covariate {name!r} must be a list, with one value for each stratum.")
        found[name] = values = pd.Series(values)
        if values.dtype.kind != "O" and name not in factors and formula is None:
            numbers.append(columns.numbers(values, f"Covariate {name!r}", inputs.place))
    if formula is None and len(numbers) == len(used):
        return Covariates(tuple(used), np.reshape(numbers, (len(used), inputs.count)).T)

    rows = pd.RangeIndex(1, inputs.count + 1) if inputs.index is None else inputs.index
    frame = pd.DataFrame({name: values.array for name, values in found.items()}, rows)
    for values in found.values():
        frame.attrs |= values.attrs  # what `read_table` knows of codes and doubtful labels
    design = design.learn(lambda _: [frame], frame)
    _refuse_unseen_levels(design, frame, sampled)
    return Covariates(design.names[1:], design.matrix(frame)[:, 1:], design)


def _by_name(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, str):
        raise DataError(
            "covariates must hold the values, as a DataFrame or a dict of columns. Put a formula "
            "in formula=, or use from_frame to name columns."
        )
    if columns.is_frame(given):
        given = columns.as_frame(given)
    elif isinstance(given, pd.Series | pd.Categorical):
        given = {getattr(given, "name", None) or "x1": given}
    elif not isinstance(given, Mapping):
        matrix = np.atleast_2d(np.asarray(given, getattr(given, "dtype", object)).T)
        given = {f"x{j + 1}": pd.Series(x).infer_objects().array for j, x in enumerate(matrix)}
    table = {str(name): values for name, values in given.items()}
    if "Intercept" in table or len(table) < len(list(given)):
        raise DataError("Give each covariate its own name, other than 'Intercept'.")
    return table


def _refuse_unseen_levels(design: Design, frame: pd.DataFrame, sampled: Mask) -> None:
    for each in design.variables:
        seen = set(each.values(frame)[sampled]) if each.levels else set()
        if unseen := [level for j, level in enumerate(each.levels or ()) if j not in seen]:
            raise DataError(
                f"No sampled stratum has {each.name!r} at {listed(unseen)}, so nothing shows how "
                "that level differs. Merge it with another level, or leave the covariate out."
            )


def new_rows(
    given: Any, coefficients: Sequence[str], design: Design | None
) -> tuple[pd.Index, Array]:
    """The names of new strata and their rows of Z, from a dict or a table of their covariates."""
    needed = design.columns if design else [name for name in coefficients if name != "Intercept"]
    frame = _new_frame(given, needed)
    if design:
        Z = design.matrix(frame)
    else:
        Z = np.ones((len(frame), len(coefficients)))
        slopes = Design.of_columns("", needed, (), False).matrix(frame)
        Z[:, [coefficients.index(name) for name in needed]] = slopes
    if len(frame) == 1:
        return pd.Index(["theta_new"]), Z
    return "theta_new[" + columns.label_text(frame.index) + "]", Z


def _new_frame(given: Any, needed: list[str]) -> pd.DataFrame:
    """A table may have other columns, but an unknown key of a dict is a mistake."""
    if columns.is_frame(given):
        frame = columns.as_frame(given).rename(columns=str)
    else:
        given = {} if given is None else given
        if not isinstance(given, Mapping | pd.Series) or {*map(str, given.keys())} != {*needed}:
            raise DataError(
                "Give the new stratum's covariates as a dict or DataFrame, exactly: "
                f"{listed(needed) or 'none'}."
            )
        lists = {str(name): columns.as_list(values) for name, values in given.items()}
        count = max(map(len, lists.values()), default=1)
        if any(len(values) not in (1, count) for values in lists.values()):
            raise DataError("Give each covariate one value, or one for each new stratum.")
        full = {
            name: values * count if len(values) == 1 else values for name, values in lists.items()
        }
        frame = pd.DataFrame(full, range(1, count + 1))
    if not len(frame):
        raise DataError("There are no new strata to predict. Give at least one row.")
    return frame
