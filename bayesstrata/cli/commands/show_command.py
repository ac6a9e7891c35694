"""`bayesstrata show`: print, question, plot or report a saved fit."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesstrata.cli import common
from bayesstrata.cli.options import questions


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("file", metavar="FIT.nc", type=Path, help="a fit written by --save")
    questions.add_question_options(parser)
    common.add_output_options(parser, report=True)


def run(args: Namespace) -> int:
    """Load, print and write."""
    from bayesstrata.saving.netcdf import load

    return questions.answer(load(args.file), args)
