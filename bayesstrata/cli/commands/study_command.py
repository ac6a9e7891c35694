"""`bayesstrata study`: Reiter's simulation study of pooling strategies."""

from argparse import ArgumentParser, Namespace

from bayesstrata.cli.arguments import comma_list, given_values
from bayesstrata.cli.outputs import add_output_options, emit
from bayesstrata.cli.workers import add_workers_option

_NUMBERS = {
    "datasets": (int, "data sets for each scenario (default: 4)"),
    "groups": (int, "groups in a data set (default: 50)"),
    "rows": (int, "rows in a group, to fit and again to predict (default: 40)"),
    "predictors": (int, "number of predictors (default: 14)"),
    "variance": (float, "error variance (default: 40)"),
    "seed": (int, "seed, to repeat a run (default: a new one, which the output shows)"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help="paper, differing or all (the default); or your own, like mu=2, mu=0/4, mu=2,sd=1 "
        "or mu=0/4,shuffled",
    )
    for name, (kind, text) in _NUMBERS.items():
        add(f"--{name}", type=kind, metavar="N", help=text)
    add("--strategies", type=comma_list, metavar="A,B", help="default: M1,I1,S1,D1,MAIC")
    add("--search", choices=["stepwise", "exhaustive"], help="default: stepwise")
    add_workers_option(parser)
    add_output_options(parser)


def run(args: Namespace) -> int:
    from bayesstrata.regression.selection.study import pooling_study

    given = given_values(args, [*_NUMBERS, "strategies", "search"])
    return emit(pooling_study(args.scenarios or "all", **given, executor=args.executor), args)
