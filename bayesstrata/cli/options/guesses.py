"""Stop where the rest of a table contradicts what was taken from a column's name."""

from argparse import Namespace
from typing import TYPE_CHECKING

from bayesstrata.core.errors import DataError, listed
from bayesstrata.files.names import heading
from bayesstrata.inputs.headings import suggests

if TYPE_CHECKING:
    from bayesstrata.core.arrays import Array
    from bayesstrata.strata.data.strata import Strata


def _guessed(args: Namespace, role: str) -> str | None:
    """The column that plays a role because of its name alone."""
    return args.input["columns"].get(role) if getattr(args, role) is None else None


def check_se(args: Namespace) -> None:
    """Beside Sc, Se is the experimental arm's SD. Beside Sp, it is a test's sensitivity."""
    name = _guessed(args, "se")
    rivals = [header for header in args.headers if heading(header) in ("sc", "ne", "sp")]
    if name and heading(name) == "se" and rivals:
        raise DataError(
            f"Beside {listed(rivals)}, column {name!r} may be an arm's SD or a sensitivity. For an "
            f"SD, give --sd {name!r} and --n. If it is the standard error, give --se {name!r}."
        )


def check_weight(args: Namespace, strata: "Strata", are_trials: bool = False) -> None:
    """A review's weights say how precise each study is, not which average is wanted."""
    name = _guessed(args, "weight")
    if not name or heading(name) == "size" or strata.size is None or strata.has_equal_weights:
        return
    are_percents = abs(float(strata.size.sum()) - 100) <= 1
    are_studies = are_trials or any(heading(each).startswith("study") for each in args.headers)
    if (are_percents and are_studies) or _follow_precision(strata.size, strata.se, are_percents):
        raise DataError(
            f"Column {name!r} looks like the weights that a meta-analysis prints, which follow "
            "from the standard errors. For the pooled effect, leave it out with --weight ''. If it "
            f"holds shares of a population to average over, give --weight {name!r}."
        )


def _follow_precision(weight: "Array", se: "Array", are_percents: bool) -> bool:
    """Whether the weights are 1 / se^2, or shares in proportion to 1 / (tau^2 + se^2)."""
    import numpy as np

    from bayesstrata.inputs.numerals import rounding_error

    are_shares = are_percents or (len(weight) > 3 and abs(weight.sum() - 1) <= 0.01)
    weight, se = weight[se > 0], se[se > 0]
    if len(weight) < 3 or not np.ptp(se):
        return False
    if not are_shares:
        return np.allclose(weight * se**2, 1, atol=0.02)
    design = np.column_stack([weight, weight * se**2 / np.mean(se**2)])
    (a, b), *_ = np.linalg.lstsq(design, np.ones(len(weight)))
    rounding = rounding_error(weight) / weight + 2 * rounding_error(se) / se
    # A few round numbers would fit by chance if their rounding were allowed for.
    slack = 0.03 + np.minimum(rounding, 0.1) if are_percents and len(weight) > 4 else 0.02
    return bool(b > 0 and a > -0.1 * b and (np.abs(design @ [a, b] - 1) < slack).all())


def check_sampling_weights(args: Namespace) -> None:
    """Rows of respondents with weights should not be averaged as if they had none."""
    is_settled = args.weight is not None or args.population or args.sampling_weight
    if is_settled or "weight" in args.input["columns"]:
        return
    for name in args.unused:
        if suggests(name, "sampling weight"):
            raise DataError(
                f"Column {name!r} may hold each respondent's sampling weight. If so, give "
                f"--sampling-weight {name!r}. To go without weights, give --weight ''."
            )


def check_controls(args: Namespace) -> None:
    """Proportions would leave out the other arm of a table that has two."""
    unused = [name for name in args.unused if suggests(name, "control")]
    if args.control_events is None and len(unused) > 1:
        raise DataError(
            f"Columns {listed(unused)} look like a control arm. For odds ratios, name them with "
            "--control-events, and --control-trials or --control-non-events. For the proportions "
            "of one arm, give --control-events ''."
        )
