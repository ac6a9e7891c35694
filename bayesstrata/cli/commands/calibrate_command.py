"""`bayesstrata calibrate`: simulation-based calibration of a model's computation."""

from argparse import ArgumentParser, Namespace
from typing import Any

from bayesstrata.cli.arguments import given_values
from bayesstrata.cli.options.sampler_options import add_sampler_options, sampler_settings
from bayesstrata.cli.options.subject import add_subject_options, read_subject
from bayesstrata.cli.outputs import add_output_options, emit
from bayesstrata.cli.workers import add_workers_option


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add_subject_options(parser)
    group = parser.add_argument_group("calibration")
    add = group.add_argument
    add("--method", choices=["exact", "mcmc"], help="default: exact, or mcmc for a regression")
    add("--simulations", type=int, metavar="N", help="default: 1000 if quick, or else 200")
    add("--true-tau", metavar="PRIOR", help="simulate with this prior on tau, and fit with --tau")
    add("--form", help="the form that mcmc samples, as in `bayesstrata fit`")
    add_workers_option(group)
    add_sampler_options(parser)
    add_output_options(parser)


def run(args: Namespace) -> int:
    """Calibrate, print and write."""

    from bayesstrata.analyses.calibration import calibrate
    from bayesstrata.strata.requirements import exact_model

    model = read_subject(args)
    truth: Any = args.true_tau and exact_model(model, "--true-tau").with_priors(tau=args.true_tau)
    settings = sampler_settings(args) | given_values(args, ["form", "method"])
    result = calibrate(model, args.simulations, truth=truth, executor=args.executor, **settings)
    return emit(result, args, result.passed)
