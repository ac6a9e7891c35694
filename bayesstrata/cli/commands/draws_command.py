"""`bayesstrata draws`: summarise or poststratify the draws of a user's own model."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import bayesstrata as bs
from bayesstrata.cli.arguments import comma_list, refuse_options
from bayesstrata.cli.options import questions, roles, strata_input
from bayesstrata.cli.outputs import add_output_options
from bayesstrata.core.errors import DataError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    strata_input.add_strata_options(parser)
    parser.add_argument("posterior", metavar="DRAWS.nc", type=Path, help="from idata.to_netcdf")
    add = parser.add_argument_group("draws").add_argument
    add("--var-name", metavar="NAME", default="theta", help="the strata's values (default: theta)")
    add("--group", metavar="NAME", default="posterior", help="where it is (default: posterior)")
    add("--in-order", action="store_true", help="draws without labels follow the table's rows")
    add(
        "--cells",
        dest="are_cells",
        action="store_true",
        help="FILE has no estimates; --label may then be A,B",
    )
    questions.add_question_options(parser)
    add_output_options(parser, report=True, save=True)


def run(args: Namespace) -> int:
    """Match the draws to the table, print and write."""
    data = _read_cells(args) if args.are_cells else _read_strata(args)
    options = {name: getattr(args, name) for name in ("var_name", "group", "in_order")}
    return questions.answer(bs.from_pymc(args.posterior, **data, **options), args)


def _read_strata(args: Namespace) -> dict[str, Any]:
    try:
        return {"strata": strata_input.read_strata(args)}
    except DataError as error:
        if args.estimate or args.units or "input" in args:  # its columns were named, or found
            raise
        raise DataError(f"{error} For a table with weights only, add --cells.") from None


def _read_cells(args: Namespace) -> dict[str, Any]:
    unused = [role.name for role in strata_input.ROLES if role not in (roles.WEIGHT, roles.LABEL)]
    unused += ["units", "population", "covariance", "formula", "confidence", "log", "known_se"]
    refuse_options(args, unused, "is for strata with estimates. Leave it out, or --cells")
    if args.unsampled or args.census:
        raise DataError("Cells have no estimates. Leave out --unsampled and --census.")
    equal = strata_input.take_equal_weight(args)
    args.label = args.label and comma_list(args.label)
    wanted = [replace(roles.WEIGHT, required=not equal), replace(roles.LABEL, many=True)]
    frame, columns = roles.read_input(args, wanted)
    return {"strata": frame, **columns, **equal}
