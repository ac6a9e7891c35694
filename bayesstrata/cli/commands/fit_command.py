"""`bayesstrata fit`: the posterior of a weighted average of strata."""

from argparse import ArgumentParser, Namespace

from bayesstrata.cli import common
from bayesstrata.cli.options import questions, strata_input
from bayesstrata.cli.options.sampler_options import add_sampler_options

_EXTRA = (common.Role("other_weights", "a second set of weights to average with", shares=True),)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    strata_input.add_strata_options(parser, _EXTRA, level_is_free=True)
    strata_input.add_model_options(parser)
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=["mcmc", "exact"], default="mcmc", help="NUTS (default) or quadrature")
    add("--form", help="auto (default), conditional, marginal, collapsed, noncentred or centred")
    add_sampler_options(parser)
    questions.add_question_options(parser)
    common.add_output_options(parser, report=True, save=True)


def run(args: Namespace) -> int:
    """Fit, print and write."""
    model = strata_input.build_model(args, strata_input.read_strata(args, _EXTRA))
    return questions.fit_and_answer(model, args, **{"form": args.form} if args.form else {})
