"""Covariates on the command line, for strata and counts alike."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from bayesstrata.cli import common
from bayesstrata.cli.common import Role
from bayesstrata.core.errors import DataError

ROLES = [
    common.COVARIATES,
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
        variables = formula_design(formula).variables
        factors = [*factors, *(each.tree[1] for each in variables if each.tree[0] == "factor")]
    others = [name for name in names if name not in factors]
    asked = Namespace(**{**vars(args), "covariates": others, "factors": factors})
    is_folder = bool(getattr(args, "units", None)) and args.file.is_dir()
    if is_folder:
        rows, columns = args.file, common.folder_columns(asked, roles)
    else:
        rows, columns = common.read_input(asked, roles)
    args.input, args.cells = asked.input, asked.cells
    headers = dict(zip(others + factors, columns["covariates"] + columns["factors"], strict=True))
    if formula is None:
        return rows, columns | {"covariates": [headers[name] for name in names]}
    # A formula is parsed as it was typed, so its names must be those of columns.
    for name, header in headers.items():
        if name != header:
            raise DataError(f"In the formula, spell {name!r} as the file does: `{header}`.")
    return rows, columns | {"covariates": [], "formula": formula}
