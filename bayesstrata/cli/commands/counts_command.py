"""`bayesstrata counts`: the posterior of proportions, rates or odds ratios."""

from argparse import ArgumentParser, Namespace

from bayesstrata.cli.options import counts_input, questions
from bayesstrata.cli.options.sampler_options import add_sampler_options
from bayesstrata.cli.outputs import add_output_options


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    counts_input.add_counts_options(parser)
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=["mcmc", "exact"], help="NUTS (default) or quadrature")
    add_sampler_options(parser)
    questions.add_question_options(parser)
    add_output_options(parser, report=True, save=True)


def run(args: Namespace) -> int:
    """Fit, print and write."""
    return questions.fit_and_answer(counts_input.read_counts(args), args)
