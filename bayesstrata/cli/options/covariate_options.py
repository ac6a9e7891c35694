"""Covariates on the command line, for strata and counts alike."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from bayesstrata.cli.options.roles import COVARIATES, Role, read_with_terms
from bayesstrata.core.errors import DataError

ROLES = [
    COVARIATES,
    Role("factors", "covariates whose numbers are categories", text=True, many=True, shares=True),
]


def add_formula_option(parser: ArgumentParser) -> None:
    """Add --formula."""
    add = parser.add_argument_group("covariates").add_argument
    add("--formula", metavar="'~ f * log(x)'", help="in place of --covariates")


def read_input(args: Namespace, roles: Sequence[Role]) -> tuple[Any, dict[str, Any]]:
    """The table, or a folder's path, and the keywords of `from_frame` that name its columns."""
    from bayesstrata.strata.data.covariates import formula_design, named_columns

    names, formula = named_columns(args.covariates, args.factors, args.formula)
    factors = args.factors or []
    if formula is not None:
        factors = [*factors, *formula_design(formula).factors]
    terms = {"covariates": [name for name in names if name not in factors], "factors": factors}
    is_folder = "units" in args and bool(args.units) and args.file.is_dir()
    rows, columns, headers = read_with_terms(args, roles, terms, is_folder)
    if formula is None:
        return rows, columns | {"covariates": [headers[name] for name in names]}
    # A formula is parsed as it was typed, so its names must be those of columns.
    for name, header in headers.items():
        if name != header:
            raise DataError(f"In the formula, spell {name!r} as the file does: `{header}`.")
    return rows, columns | {"covariates": [], "formula": formula}
