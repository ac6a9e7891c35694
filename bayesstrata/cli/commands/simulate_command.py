"""`bayesstrata simulate`: the bias, MSE and coverage of the estimators, given true values."""

from argparse import ArgumentParser, Namespace

from bayesstrata.cli.arguments import given_values
from bayesstrata.cli.commands.estimate_command import add_estimator_options, own_models
from bayesstrata.cli.options import counts_input, strata_input
from bayesstrata.cli.options.roles import Role
from bayesstrata.cli.outputs import add_output_options, emit, say
from bayesstrata.cli.workers import add_workers_option
from bayesstrata.core.errors import DataError

_EXTRA = (Role("truth", "its true value (default: its estimate)", ("truth",)),)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    if counts_input.add_counts_switch(parser):
        counts_input.add_counts_options(parser, _EXTRA)
        parser.add_argument("--level", type=float, metavar="P", help="of the intervals (0.95)")
    else:
        strata_input.add_strata_options(parser, _EXTRA)
        add_estimator_options(parser)
    group = parser.add_argument_group("simulation")
    add = group.add_argument
    add("--replicates", type=int, metavar="N", help="default: 10000, or 400 for counts")
    add("--seed", type=int, metavar="N", help="to repeat a run (default: a new one, shown)")
    add_workers_option(group)
    add_output_options(parser)


def run(args: Namespace) -> int:
    """Simulate, print and write."""
    from bayesstrata.strata.estimators.procedures import suited
    from bayesstrata.strata.estimators.simulation import DEFAULT, simulate

    if args.has_counts:
        design = counts_input.read_counts(args, _EXTRA)
        strata, estimators = design.strata, None
    else:
        if not (args.estimate or args.units or args.unsampled):
            args.estimate = args.truth  # a design need not have been sampled yet
        design = strata = strata_input.read_strata(args, _EXTRA)
        estimators = [*(args.estimators or suited(DEFAULT, strata)), *own_models(args, strata)]
    if "truth" not in args.values:
        if not strata.sampled.all():
            raise DataError("Unsampled strata need true values too. Name their column in --truth.")
        say("No --truth was given, so the estimates stand in for the true values.")
    truth = args.values.get("truth", strata.estimate)
    settings = given_values(args, ["replicates", "level", "seed", "executor"])
    settings |= {} if args.has_counts else {"alpha": args.alpha}
    return emit(simulate(design, truth, estimators, **settings), args)
