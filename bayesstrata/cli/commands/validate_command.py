"""`bayesstrata validate`: hold the draws of a hand-written model against the exact answer."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesstrata.cli.options.subject import add_subject_options, read_subject
from bayesstrata.cli.outputs import add_output_options, emit


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add_subject_options(parser)
    parser.add_argument("posterior", metavar="DRAWS.nc", type=Path, help="from idata.to_netcdf")
    add = parser.add_argument_group("draws").add_argument
    add("--var-name", metavar="NAME", default="theta", help="the strata's values (default: theta)")
    add_output_options(parser)


def run(args: Namespace) -> int:
    """Compare, print and write."""
    from bayesstrata.strata.requirements import exact_model

    model = exact_model(read_subject(args), "Validation")
    verdict = model.validate(args.posterior, var_name=args.var_name)
    return emit(verdict, args, bool(verdict.passed))
