"""From a frame to a design matrix, by a description that is plain data and can be saved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata import limits
from bayesstrata.arrays import Array
from bayesstrata.errors import DataError, listed
from bayesstrata.regression.variables import Scan, Variable, fix_moments, learn

type Coding = tuple[tuple[int, int | None], ...]
"""One design column: a product of (variable, level of a factor or None)."""

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Term:
    """Design columns that belong together. `margins` are the terms that this one contains."""

    name: str
    columns: tuple[int, ...]
    margins: tuple[int, ...]


@dataclass(frozen=True)
class Design:
    """The response, and terms as products of variables. The empty product is the intercept."""

    target: Variable
    variables: tuple[Variable, ...]
    products: tuple[tuple[int, ...], ...]

    @classmethod
    def of_columns(
        cls, response: Any, predictors: Sequence[Any], factors: Sequence[Any], intercept: bool
    ) -> "Design":
        """One term for each named column. Names are looked up, never parsed."""
        if strays := [name for name in factors if name not in predictors]:
            raise DataError(f"The factors {listed(strays)} must be among the predictors too.")
        variables = tuple(
            Variable(str(name), ("factor" if name in factors else "column", _plain(name)))
            for name in predictors
        )
        products = ((),) * intercept + tuple((k,) for k in range(len(variables)))
        return cls(Variable(str(response), ("column", _plain(response))), variables, products)

    @property
    def response(self) -> str:
        return self.target.name

    @property
    def intercept(self) -> bool:
        return () in self.products

    @property
    def columns(self) -> list[Any]:
        """The data columns that the predictors are made from."""
        return list(dict.fromkeys(name for each in self.variables for name in each.columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each design column: x, f[b], x:f[b]."""

        def name(k: int, level: int | None) -> str:
            each = self.variables[k]
            return each.name if level is None else f"{each.name}[{(each.levels or ())[level]}]"

        codings = (coding for term in self._codings for coding in term)
        return tuple(":".join(name(*part) for part in coding) or INTERCEPT for coding in codings)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        ends = np.cumsum([0, *map(len, self._codings)])
        sets = [set(term) for term in self.products]
        return tuple(
            Term(
                name=":".join(self.variables[k].name for k in term) or INTERCEPT,
                columns=tuple(range(ends[t], ends[t + 1])),
                margins=tuple(m for m, other in enumerate(sets) if other and other < sets[t]),
            )
            for t, term in enumerate(self.products)
        )

    @cached_property
    def _codings(self) -> list[list[Coding]]:
        """Each term's columns. A factor loses its base level where earlier terms span it."""
        sizes = {k: len(v.levels) for k, v in enumerate(self.variables) if v.levels is not None}
        spanned: set[frozenset[int]] = set()
        terms, total = [], 0
        for term in self.products:
            codings: list[Coding] = []
            for block in _blocks(term, sizes, spanned):
                choices = [
                    [(k, level) for level in range(block[k], sizes[k])]
                    if k in sizes
                    else [(k, None)]
                    for k in term
                    if k in block
                ]
                total += math.prod(map(len, choices))
                remedy = "Use fewer predictors, or factors with fewer levels."
                limits.check(total, limits.COEFFICIENTS, "coefficients", remedy)
                codings += [parts[::-1] for parts in product(*choices[::-1])]
            terms.append(codings)
        return terms

    def matrix(self, frame: pd.DataFrame) -> Array:
        """The design rows of a frame, in the user's units."""
        values = [each.values(frame) for each in self.variables]
        X = np.empty((len(frame), len(self.names)), order="F")
        for j, coding in enumerate(coding for term in self._codings for coding in term):
            parts = [values[k] if level is None else values[k] == level for k, level in coding]
            X[:, j] = reduce(np.multiply, parts) if parts else 1.0
        return X

    def outcome(self, frame: pd.DataFrame) -> Array:
        """The response of each row."""
        return np.array(self.target.values(frame))

    def learn(self, scan: Scan, first: pd.DataFrame) -> "Design":
        """Fill in what depends on the data: factor levels, and the means that center() takes off.

        `first` shows the columns' types; `scan(columns)` yields all the rows in pieces.
        """
        if not len(first):
            raise DataError("The data have no rows.")
        learned = [learn(each, scan, first) for each in self.variables]
        target = Variable(self.response, fix_moments(self.target.tree, scan))
        design = Design(target, tuple(learned), self.products)
        design.check()
        return design

    def check(self) -> None:
        """Refuse a design with nothing to estimate, or one that is circular or ambiguous."""
        if not self.names:
            raise DataError("The model has no coefficients. Keep the intercept or add a predictor.")
        if any(each.tree == self.target.tree for each in self.variables):
            raise DataError(f"{self.response!r} is the response. Remove it from the predictors.")
        if twice := sorted({name for name in self.names if self.names.count(name) > 1}):
            raise DataError(
                f"Two coefficients would be named {listed(twice)}. Remove or rename a predictor."
            )

    def to_state(self) -> dict[str, Any]:
        return _as_lists(asdict(self))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Design":
        def variable(saved: Mapping[str, Any]) -> Variable:
            return Variable(saved["name"], _as_tuples(saved["tree"]), _as_tuples(saved["levels"]))

        variables = tuple(map(variable, state["variables"]))
        return cls(variable(state["target"]), variables, _as_tuples(state["products"]))


def _blocks(
    term: tuple[int, ...], sizes: Mapping[int, int], spanned: set[frozenset[int]]
) -> list[dict[int, int]]:
    """What a term adds to `spanned`, as products {variable: first level used}."""
    factors = [k for k in term if k in sizes]
    remedy = "Use a simpler model."
    limits.check(len(factors), limits.FACTORS_IN_INTERACTION, "factors in one interaction", remedy)
    blocks: list[dict[int, int]] = []
    for size in range(len(factors) + 1):
        for chosen in combinations(factors, size):
            block = {k: 1 for k in term if k in chosen or k not in sizes}
            if frozenset(block) in spanned:
                continue
            spanned.add(frozenset(block))
            # A block, and that block times a factor's contrasts, span the same as all its levels.
            while smaller := [
                (k, rest)
                for k in chosen
                if block[k] and (rest := {j: v for j, v in block.items() if j != k}) in blocks
            ]:
                k, rest = smaller[-1]
                blocks.remove(rest)
                block[k] = 0
            blocks.append(block)
    return blocks


def _plain(name: Any) -> Any:
    return name.item() if isinstance(name, np.generic) else name


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_lists(each) for key, each in value.items()}
    return [_as_lists(each) for each in value] if isinstance(value, tuple) else value


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
