"""A formula as a `Design`. formulaic expands the terms; nothing in the text is run as code."""

import ast
import re
from collections import Counter
from typing import Any

from formulaic import Formula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from bayesstrata.core import limits
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs.design import NO_RESPONSE, Design
from bayesstrata.inputs.variables import FUNCTIONS, Tree, Variable

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_CALLS = ["center", "scale", *filter(str.isidentifier, FUNCTIONS)]
_WORD = re.compile(
    r"""`[^`]+`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%in%|[\w.]++(?P<call>\(|\s*=(?!=))?"""
)
_NUMBER = re.compile(r"[\d.][\d._]*(?:[eE]\d*)?")


class _Masked:
    """A formula with stand-ins for its names and quoted text.

    formulaic passes whatever is inside a call through Python's parser, which refuses a name such
    as yield, respells others, and garbles names in backticks.
    """

    def __init__(self, formula: str) -> None:
        self.uses: Counter[str] = Counter()
        self._words: dict[str, str] = {}
        self._stand_ins: dict[str, str] = {}
        # Inside I(), Python would read R's power sign as another operator with another precedence.
        self.text = _WORD.sub(self._mask, formula).replace("^", "**")

    def _mask(self, found: re.Match[str]) -> str:
        word = found[0]
        if found["call"] or word in ("%in%", "True", "False") or _NUMBER.fullmatch(word):
            return word
        is_text = word[0] in "'\""
        word = re.sub(r"""\\(['"\\])""", r"\1", word[1:-1]) if is_text else word
        name = word if is_text else word.strip("`")
        stand_in = self._stand_ins.setdefault(name, f"_{len(self._stand_ins)}_")
        self._words.setdefault(stand_in, word)
        self.uses[name] += not is_text
        return repr(stand_in) if is_text else stand_in

    def name(self, stand_in: Any) -> Any:
        """The column's name or the text that this stands for."""
        return next((name for name, each in self._stand_ins.items() if each == stand_in), stand_in)

    def written(self, text: str) -> str:
        """Part of the formula, as the user spelt it."""
        return re.sub(r"\b_\d+_\b", lambda found: self._words.get(found[0], found[0]), text)


def parse(formula: str, has_response: bool = True) -> Design:
    """The design that a formula describes, before it has met any data."""
    if not isinstance(formula, str):
        raise DataError("The formula comes first, as text such as 'y ~ x1 + x2'.")
    remedy = "Name the columns in a list."
    limits.check(len(formula), limits.FORMULA_CHARACTERS, "characters in a formula", remedy)
    masked = _Masked(formula)
    if "|" in masked.text and not has_response:
        raise DataError("Leave terms such as (1 | g) out. Each stratum has its own random effect.")
    if "|" in masked.text:
        raise DataError(
            "Leave terms such as (x | g) out of the formula and name the grouping column in "
            "`group`. Then list in the model's `fixed` the terms that were only outside the "
            "brackets. Those that are constant within groups are fixed already."
        )
    if re.search(r"(?<![\w.])\.(?![\w.])", masked.text):
        raise DataError("A formula cannot use '.' for the other columns. Name each one.")
    try:
        _refuse_arithmetic(formula, masked)
        if _size(DefaultFormulaParser().get_ast(masked.text)) > limits.FORMULA_TERMS:
            raise DataError("The formula expands to too many terms. Use fewer interactions.")
        parsed: Any = Formula(masked.text if has_response else f"y {masked.text}")
    except DataError:
        raise
    except RecursionError:
        raise DataError(
            "The formula has too many terms, or brackets within brackets. A model can have "
            f"{limits.COEFFICIENTS} coefficients: use fewer, and compute long sums as columns."
        ) from None
    except Exception as error:  # formulaic lets TypeError and others through, besides its own
        reason = masked.written(str(error).split("\n")[0])
        raise DataError(f"The formula {formula!r} cannot be read: {reason}") from None
    if len(getattr(parsed, "lhs", ())) != 1 or len(parsed.lhs[0].factors) != 1:
        raise DataError(f"The formula {formula!r} needs one response, as in 'y ~ x1 + x2'.")

    variables: dict[Variable, int] = {}

    def position(factor: Any) -> int:
        return variables.setdefault(_variable(factor.expr, masked), len(variables))

    products = tuple(tuple(position(f) for f in term.factors if f != "1") for term in parsed.rhs)
    target = _variable(parsed.lhs[0].factors[0].expr, masked) if has_response else NO_RESPONSE
    if target.tree[0] == "factor":
        raise DataError(f"The response must be a number, not the factor {target.name!r}.")
    design = Design(target, tuple(variables), products)
    used = {*target.columns, *design.columns}
    if lost := [name for name, count in masked.uses.items() if count == 1 and name not in used]:
        raise DataError(
            f"In a formula, a minus sign removes a term, so {listed(lost)} would play no part. "
            "For a difference, write I(a - b)."
        )
    return design


def _refuse_arithmetic(formula: str, masked: _Masked) -> None:
    """Outside I(), signs act on terms: y - z would quietly mean y, and log(x)^2 mean log(x)."""
    tokens = list(tokenize(masked.text))
    words = [token.token for token in tokens]
    is_variable = [token.kind in (Token.Kind.NAME, Token.Kind.PYTHON) for token in tokens]
    tilde = next((k for k, word in enumerate(words) if word[0] == "~" and not is_variable[k]), 0)
    if sum(word not in ("(", ")") for word in words[:tilde]) > 1:
        raise DataError(
            f"The formula {formula!r} needs one response. For arithmetic, write "
            f"I({formula.rpartition('~')[0].strip()})."
        )
    opened, start = [], 0  # `start` is where the last variable or bracket began
    buried = False
    for k, word in enumerate(words):
        if is_variable[k]:
            start = k
        elif word == "(":
            opened.append(k)
        elif word == ")" and opened:
            start = opened.pop()
        elif word == "**" and (sum(is_variable[start:k]) < 2 or "+" not in words[start:k]):
            base = masked.written("".join(words[start:k]))
            power = f"{base}^{next(filter(str.isdigit, words[k:]), 2)}"
            raise DataError(
                f"In a formula, {power} crosses a term with itself and adds nothing. "
                f"For a power, write I({power})."
            )
        elif word == "in":  # formulaic would add the main effect, which R does not
            raise DataError("In place of a %in% b, write a:b, or b / a to include b as well.")
        elif word[0].isdigit() and "**" not in words[k - 1 : k]:
            if word not in ("0", "1"):
                raise DataError(
                    f"The number {word} is not a term. Put arithmetic inside I(), as in "
                    f"I(x / {word})."
                )
            is_added = word == "1" and words[k - 1] != "-"
            near = words if opened else words[k - 1 : k + 2]
            buried |= bool((opened and not is_added) or {":", "*", "/", "**"} & set(near))
    if buried:  # formulaic would keep the intercept of (0 + x), which R drops
        raise DataError("Write the intercept's 0 or 1 on its own, outside brackets and products.")


def _size(node: Any) -> float:
    """A bound on the terms that formulaic writes out on its way to expanding this node."""
    if not hasattr(node, "operator"):
        return 1
    first, *rest = map(_size, node.args)
    symbol, second = node.operator.symbol, sum(rest)
    if symbol == "**":
        return min(first, 1e6) ** min(float(node.args[1].token), 20)
    return {":": first * second, "*": 3 * first * second}.get(symbol, first + second)


def _variable(text: str, masked: _Masked) -> Variable:
    try:
        match node := ast.parse(text, mode="eval").body:
            case ast.Name(name):
                return Variable(masked.name(name), ("column", masked.name(name)))
            case ast.Call(ast.Name("C" | "factor"), [ast.Name(stand_in)], keywords):
                name = masked.name(stand_in)
                match keywords:
                    case []:
                        return Variable(name, ("factor", name))
                    case [ast.keyword("base", ast.Constant(level))]:
                        return Variable(name, ("factor", name, masked.name(level)))
            case ast.Constant():
                pass
            case _:
                return Variable(masked.written(text), _tree(node, masked))
    except (SyntaxError, RecursionError, OverflowError):
        pass
    raise DataError(
        f"{masked.written(text)!r} is not allowed in a formula. Use column names (in `backticks` "
        "if they have spaces), C(column), C(column, base='level'), arithmetic inside I(), "
        f"and {', '.join(_CALLS)}. Compute anything else as a column first."
    )


def _tree(node: ast.expr, masked: _Masked) -> Tree:
    match node:
        case ast.Name(name):
            return ("column", masked.name(name))
        case ast.Constant(int(value) | float(value)):
            return ("number", float(value))
        case ast.UnaryOp(ast.USub(), operand):
            return ("-", ("number", 0.0), _tree(operand, masked))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return (_OPERATORS[type(op)], _tree(left, masked), _tree(right, masked))
        case ast.Call(ast.Name("I"), [inner], []):
            return _tree(inner, masked)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [inner], []):
            if name in _CALLS:
                return (name, _tree(inner, masked))
    raise SyntaxError
