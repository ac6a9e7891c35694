"""`bayesstrata check`: predictive checks, leave-one-out and model comparison."""

from argparse import ArgumentParser, Namespace
from typing import Any

import bayesstrata as bs
from bayesstrata.cli.arguments import comma_list
from bayesstrata.cli.options.subject import add_subject_options, is_saved_fit, read_subject
from bayesstrata.cli.outputs import add_output_options, emit
from bayesstrata.core.errors import DataError

CHECKS = ["predictive", "leave-one-out", "compare"]


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add_subject_options(parser)
    add = parser.add_argument_group("checks").add_argument
    add("--only", choices=CHECKS, action="append", help="repeatable (default: all that apply)")
    add("--seed", type=int, metavar="N", help="seed of the predictive draws")
    add("--draws", type=int, metavar="N", help="predictive draws (default: up to 1000)")
    add(
        "--model-prior",
        type=comma_list,
        metavar="A,B",
        help="the models' relative prior probabilities, in the table's order (default: equal)",
    )
    add_output_options(parser)


def run(args: Namespace) -> int:
    """Check, print and write. A check that was not asked for by name may be skipped."""
    from bayesstrata.cli.bundle import Bundle
    from bayesstrata.core.display import Section

    subject = read_subject(args)
    fit = subject if is_saved_fit(args) else subject.exact()
    jobs = {  # in this order, a bad --model-prior is refused before the longer checks
        "compare": lambda: bs.compare_models(fit, prior=args.model_prior),
        "predictive": lambda: bs.predictive(fit, args.seed, draws=args.draws),
        "leave-one-out": lambda: bs.leave_one_out(fit),
    }
    demanded = set(args.only or ["predictive"])
    if args.model_prior:
        demanded.add("compare")
    results, skipped = {}, {}
    for name, job in jobs.items():
        if name not in demanded and (args.only or not fit.model.has_exact):
            continue
        try:
            results[name] = job()
        except DataError as error:
            if name in demanded:
                raise
            skipped[name] = str(error)
    parts = {name.replace("-", "_"): results[name] for name in CHECKS if name in results}
    printed = [section for part in parts.values() for section in part.sections()]
    printed += [Section(f"Skipped: {name}", text=why) for name, why in skipped.items()]
    checks = Bundle(
        fit=fit,
        parts=parts,
        printed=printed,
        draw=lambda: _stacked(parts),
        also_in_json={"skipped": skipped},
    )
    return emit(checks, args)


def _stacked(checks: dict[str, Any]) -> Any:
    from bayesstrata.plots.checking_plots import stacked

    return stacked(checks.values())
