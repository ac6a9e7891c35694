"""From a frame to a design matrix, by a description that is plain data and can be saved."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, reduce
from itertools import chain, combinations, product
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.inputs.columns import refuse, rows_of
from bayesstrata.inputs.variables import Scan, Variable, fix_moments, learn

type Coding = tuple[tuple[int, int | None], ...]
"""One design column: a product of (variable, level of a factor or None)."""

INTERCEPT = "Intercept"
NO_RESPONSE = Variable("", ("number", 0.0))


@dataclass(frozen=True)
class DesignTerm:
    """Design columns that belong together. `margins` are the terms that this one contains."""

    name: str
    columns: tuple[int, ...]
    margins: tuple[int, ...]


@dataclass(frozen=True)
class Design:
    """The response, and terms as products of variables. The empty product is the intercept.

    `empty_cells` are the combinations of interacting factors' levels that no row has.
    """

    target: Variable
    variables: tuple[Variable, ...]
    products: tuple[tuple[int, ...], ...]
    empty_cells: tuple[Coding, ...] = ()

    @classmethod
    def of_columns(
        cls, response: Any, predictors: Sequence[Any], factors: Sequence[Any], intercept: bool
    ) -> "Design":
        """One term for each named column. Names are looked up, never parsed."""
        variables = tuple(Variable(str(name), ("column", _plain(name))) for name in predictors)
        products = (*([()] if intercept else []), *((k,) for k in range(len(variables))))
        target = Variable(str(response), ("column", _plain(response)))
        return cls(target, variables, products).with_factors(factors)

    def with_factors(self, factors: Sequence[Any], among: str = "predictors") -> "Design":
        """The same design, with these columns as factors whatever they hold."""
        if strays := [name for name in factors if name not in self.columns]:
            raise DataError(f"The factors {listed(strays)} must be among the {among} too.")
        variables = tuple(
            Variable(each.name, ("factor", each.tree[1]))
            if each.tree[0] == "column" and each.tree[1] in factors
            else each
            for each in self.variables
        )
        return replace(self, variables=variables)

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

    @property
    def factors(self) -> list[Any]:
        """Those of the `columns` that are factors."""
        return [each.tree[1] for each in self.variables if each.tree[0] == "factor"]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each design column: x, f[b], x:f[b]."""

        def name(k: int, level: int | None, term: list[Coding]) -> str:
            each = self.variables[k]
            if level is None or (each.is_comparison and all((k, 0) not in c for c in term)):
                return each.name
            return self._level_name(k, level)

        return tuple(
            ":".join(name(*part, term) for part in coding) or INTERCEPT
            for term in self._codings
            for coding in term
        )

    @property
    def notes(self) -> list[str]:
        """What was left out, and why."""
        if not self.empty_cells:
            return []
        whole, kept = replace(self, empty_cells=()), set(chain(*self._codings))
        columns = zip(whole.names, chain(*whole._codings), strict=True)
        left_out = [name for name, coding in columns if coding not in kept]
        return [
            f"No row has {listed(map(self._cell_name, self.empty_cells))}, so there is no "
            f"coefficient {listed(left_out)}."
        ]

    def columns_named(self, name: str) -> tuple[int, ...]:
        """The columns of a term or coefficient, however it is spaced or its factors ordered."""
        known: dict[str, tuple[int, ...]] = {each: (j,) for j, each in enumerate(self.names)}
        known |= {term.name: term.columns for term in self.terms}
        return known[as_named(name, known, "coefficient or term")]

    @cached_property
    def terms(self) -> tuple[DesignTerm, ...]:
        ends = np.cumsum([0, *map(len, self._codings)])
        sets = [set(term) for term in self.products]
        return tuple(
            DesignTerm(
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
        terms: list[list[Coding]] = []
        total = 0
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
            terms.append(self._estimable(codings, term, terms))
        return terms

    def _estimable(
        self, codings: list[Coding], term: tuple[int, ...], earlier: list[list[Coding]]
    ) -> list[Coding]:
        """A term's columns, less those that its empty cells make redundant, as in lme4."""
        cells = self._cells(term)
        filled = [set(cell) for cell in cells if cell not in self.empty_cells]
        if len(filled) == len(cells):
            return codings
        slope = {(k, None) for k in term if self.variables[k].levels is None}

        def indicator(coding: Coding) -> list[bool]:
            return [slope <= set(coding) <= cell | slope for cell in filled]

        kept: list[Coding] = []
        span = [indicator(coding) for each in earlier for coding in each]
        rank = np.linalg.matrix_rank(span) if span else 0
        for coding in codings:
            span.append(indicator(coding))
            if np.linalg.matrix_rank(span) > rank + len(kept):
                kept.append(coding)
        return kept

    def _cells(self, term: tuple[int, ...]) -> list[Coding]:
        """Every combination of the levels of a term's factors."""
        factors = [(k, levels) for k in sorted(term) if (levels := self.variables[k].levels)]
        return list(product(*([(k, j) for j in range(len(levels))] for k, levels in factors)))

    def _level_name(self, k: int, level: Any) -> str:
        return f"{self.variables[k].name}[{(self.variables[k].levels or ())[level]}]"

    def _cell_name(self, cell: Coding) -> str:
        return " with ".join(self._level_name(*part) for part in cell)

    def matrix(self, frame: pd.DataFrame) -> Array:
        """The design rows of a frame, in the user's units."""
        values = [each.values(frame) for each in self.variables]
        for cell in self.empty_cells:
            inside = np.all([values[k] == level for k, level in cell], axis=0)
            problem = f"The fitted data had no {self._cell_name(cell)}, which is asked for"
            remedy = "Remove the row, or fit the model without that interaction."
            refuse(inside, rows_of(frame.index), problem, remedy)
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
        return replace(design, empty_cells=design._find_empty_cells(scan))

    def _find_empty_cells(self, scan: Scan) -> tuple[Coding, ...]:
        empty = dict.fromkeys(c for term in self.products for c in self._cells(term) if len(c) > 1)
        crossed = sorted({k for cell in empty for k, _ in cell})
        columns = list(dict.fromkeys(name for k in crossed for name in self.variables[k].columns))
        for piece in scan(columns) if empty else ():
            codes = pd.DataFrame({k: self.variables[k].values(piece) for k in crossed})
            found = codes.drop_duplicates()
            empty = {c: None for c in empty if not found[[*dict(c)]].eq(dict(c)).all(axis=1).any()}
        return tuple(empty)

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
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Design":
        def variable(saved: Mapping[str, Any]) -> Variable:
            return Variable(saved["name"], _as_tuples(saved["tree"]), _as_tuples(saved["levels"]))

        variables = tuple(map(variable, state["variables"]))
        products, empty_cells = _as_tuples(state["products"]), _as_tuples(state["empty_cells"])
        return cls(variable(state["target"]), variables, products, empty_cells)


def as_named(typed: Any, known: Collection[str], kind: str) -> str:
    """The known name that was meant: I(age^2) is I(age ** 2), and C(b):a is a:b."""

    def essence(name: str) -> list[str]:
        name = re.sub(r"\b(?:C|factor)\(([^,()]*)(?:,[^()]*)?\)", r"\1", name)
        name = re.sub(r"[\s`_]|\.(?!\d)", "", name.casefold())  # as a command matches columns
        return sorted(name.replace("^", "**").split(":"))

    if str(typed) in known:
        return str(typed)
    alike = [name for name in known if essence(name) == essence(str(typed))]
    if len(alike) != 1:
        raise unknown(kind, typed, known)
    return alike[0]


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


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
