"""`bayesstrata check`: predictive checks, leave-one-out and model comparison."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bayesstrata as bs
from bayesstrata.cli import common
from bayesstrata.cli.options.subject import add_subject_options, read_subject
from bayesstrata.core.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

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
        type=common.comma_list,
        metavar="A,B",
        help="the models' relative prior probabilities, in the table's order (default: equal)",
    )
    common.add_output_options(parser)


@dataclass(frozen=True)
class Checks:
    """The results by name, and the reason for each check that could not be made."""

    results: dict[str, Any]
    skipped: dict[str, str]

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {name: t for each in self.results.values() for name, t in each.tables().items()}

    def to_dict(self) -> dict[str, Any]:
        made = {name.replace("-", "_"): each.to_dict() for name, each in self.results.items()}
        return made | {"skipped": self.skipped}

    def plot(self) -> "Figure":
        from bayesstrata.plots import checking_plots

        plots: list[Any] = [
            checking_plots.predictive,
            checking_plots.leave_one_out,
            checking_plots.comparison,
        ]
        by_name = dict(zip(CHECKS, plots, strict=True))
        return checking_plots.stacked(
            [(by_name[name], each) for name, each in self.results.items()]
        )

    def __str__(self) -> str:
        from bayesstrata.core.display import Section, as_text

        sections = [section for each in self.results.values() for section in each.sections()]
        skipped = [Section(f"Skipped: {name}", text=why) for name, why in self.skipped.items()]
        return as_text([*sections, *skipped])


def run(args: Namespace) -> int:
    """Check, print and write. A check that was not asked for by name may be skipped."""
    from bayesstrata.strata.models import NormalModel
    from bayesstrata.strata.normal_fit import StrataFit

    subject = read_subject(args)
    fit = subject.exact() if isinstance(subject, NormalModel) else subject
    jobs = {  # in this order, a bad --model-prior is refused before the longer checks
        "compare": lambda: bs.compare_models(fit, prior=args.model_prior),
        "predictive": lambda: bs.predictive(fit, args.seed, draws=args.draws),
        "leave-one-out": lambda: bs.leave_one_out(fit),
    }
    demanded = {*(args.only or ["predictive"]), *["compare"] * bool(args.model_prior)}
    results, skipped = {}, {}
    for name, job in jobs.items():
        if name not in demanded and (args.only or not isinstance(fit, StrataFit)):
            continue
        try:
            results[name] = job()
        except DataError as error:
            if name in demanded:
                raise
            skipped[name] = str(error)
    common.emit(Checks({name: results[name] for name in CHECKS if name in results}, skipped), args)
    return 0
