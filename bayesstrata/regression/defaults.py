"""What the data decide about a model's structure, where the user has not."""

import numpy as np

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.inputs.design import Design
from bayesstrata.regression.data.groups import Groups
from bayesstrata.regression.data.rank import project_out
from bayesstrata.regression.ml.modes import AMPLE_ROWS

_ROUNDING = 1e-9  # as a share of the length of a group's scaled columns


def has_ample_scatter(groups: Groups) -> bool:
    """Whether every group's own rows give a usable estimate of its residual variance.

    Maximum likelihood treats those variances as known, and trusts a group that is tidy by chance.
    """
    spare_rows = groups.n.min() - len(groups.coefficients)
    return bool(spare_rows >= AMPLE_ROWS and groups.own_fits()[1].all())


def group_level(groups: Groups) -> Mask:
    """The coefficients for which no group has a slope of its own.

    Within every group, such a column repeats simpler ones: a school's sector repeats the intercept,
    and ses:sector repeats ses.
    """
    centred = groups.R[:, :, :-1]
    as_written = centred @ groups.scaling.inverse
    as_written /= np.linalg.norm(as_written, axis=(0, 1))

    simpler: list[int] = []
    for j in _simplest_first(groups.design, as_written):
        # With no rows to spare, any column is a combination of the others. That shows nothing.
        if groups.n.max() > len(simpler):
            repeats = bool(simpler) and _spanned(centred, simpler, j)
        else:
            repeats = any(_spanned(as_written, [k], j) for k in simpler)
        if not repeats:
            simpler.append(j)
    return ~np.isin(np.arange(len(groups.coefficients)), simpler)


def _simplest_first(design: Design, X: Array) -> list[int]:
    """Main effects before interactions, factors before numbers, and x before x times a dummy."""
    lengths = np.linalg.norm(X, axis=1)
    groups_without = (lengths <= _ROUNDING * lengths.max(1, keepdims=True)).sum(0)
    ranks: dict[int, tuple[int, int, int]] = {}
    for variables, term in zip(design.products, design.terms, strict=True):
        numbers = sum(design.variables[k].levels is None for k in variables)
        ranks |= {j: (len(variables), numbers, groups_without[j]) for j in term.columns}
    return sorted(ranks, key=ranks.__getitem__)


def _spanned(X: Array, others: list[int], j: int) -> bool:
    """Whether in every group column j is a combination of the others."""

    def holds(part: Array) -> bool:
        residuals = project_out(part[:, :, others], part[:, :, [j]])[1]
        lengths = np.linalg.norm(part, axis=(1, 2))
        return bool((np.linalg.norm(residuals, axis=(1, 2)) <= _ROUNDING * lengths).all())

    return holds(X[:10]) and holds(X)  # the first few groups usually settle it
