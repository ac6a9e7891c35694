"""Stop where the rest of a table contradicts what was taken from a column's name."""

from argparse import Namespace
from typing import TYPE_CHECKING

from bayesstrata.errors import DataError, listed
from bayesstrata.files.names import heading
from bayesstrata.inputs.headings import suggests

if TYPE_CHECKING:
    from bayesstrata.strata.data import Strata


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
    import numpy as np

    from bayesstrata.numerals import rounding_error

    total, used = strata.size.sum(), strata.se > 0
    w, v = strata.size[used], strata.se[used] ** 2
    are_percents = abs(total - 100) <= 1
    are_studies = are_trials or heading(args.input["columns"].get("label", "")).startswith("study")
    follow_precision = False
    if len(w) > 2 and np.ptp(v):
        # Inverse-variance weights have 1 / w = a + b se^2, where a / b is tau^2.
        design = np.column_stack([w, w * v / v.mean()])
        (a, b), *_ = np.linalg.lstsq(design, np.ones(len(w)))
        slack = 0.03 + np.minimum(rounding_error(w) / w + 2 * rounding_error(v**0.5) / v**0.5, 0.1)
        slack = slack if are_percents and len(w) > 4 else 0.02
        fits = b > 0 and a > -0.1 * b and (np.abs(design @ [a, b] - 1) < slack).all()
        is_scaled = are_percents or (len(w) > 3 and abs(total - 1) <= 0.01)
        follow_precision = (fits and is_scaled) or np.allclose(w * v, 1, atol=0.02)
    if follow_precision or (are_percents and are_studies):
        raise DataError(
            f"Column {name!r} looks like the weights that a meta-analysis prints, which follow "
            "from the standard errors. For the pooled effect, leave it out with --weight ''. If it "
            f"holds shares of a population to average over, give --weight {name!r}."
        )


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
