"""A 2 x 2 table in each stratum."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, check_keywords, listed
from bayesstrata.core.summaries import tail_probabilities
from bayesstrata.strata.counts import likelihoods
from bayesstrata.strata.counts.arms import ARM, Counts
from bayesstrata.strata.counts.counts_model import CountsModel
from bayesstrata.strata.counts.likelihoods import Hypergeometric, Likelihood
from bayesstrata.strata.counts.two_by_two import corrected_strata, read_tables
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.data.vectors import from_columns


@dataclass(frozen=True, repr=False, eq=False)
class OddsRatios(CountsModel):
    """A 2 x 2 table by stratum. theta_i is the log odds ratio, treated over control.

    The likelihood is exact and conditional on each table's total of events, so zero cells need no
    correction and baseline risks need no prior. Give each arm's events with its trials or its
    non-events. The other arguments are those of `Proportions`; `mu` is normal(0, 2.5) by default.

    >>> model = OddsRatios([4, 0, 7], [20, 20, 30], [8, 3, 9], [20, 20, 30])
    >>> model.priors()
    {'mu': 'normal(0, 2.5)', 'tau': 'half-normal(1)'}
    """

    events: Any
    trials: Any = None
    control_events: Any = None
    control_trials: Any = None
    weight: Any = None
    _: KW_ONLY
    non_events: Any = None
    control_non_events: Any = None

    name = "Odds ratios"
    _roles = tuple(arm + role for arm in ("", "control_") for role in ARM)
    _intercept_sd = 2.5
    _data_equations = (
        "events_i ~ NoncentralHypergeometric(margins of table i, odds ratio exp(theta_i))",
        "theta_i",
    )

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        events: str,
        trials: str | None = None,
        control_events: str | None = None,
        control_trials: str | None = None,
        weight: str | None = None,
        *,
        non_events: str | None = None,
        control_non_events: str | None = None,
        label: str | None = None,
        covariates: list[str] | None = None,
        factors: Sequence[str] = (),
        formula: str | None = None,
        **options: Any,
    ) -> Self:
        """From a table with a row for each stratum. `options` are the class's other keywords.

        >>> frame = pd.DataFrame({"a": [4, 0], "n1": [20, 20], "c": [8, 3], "n0": [20, 25]})
        >>> OddsRatios.from_frame(frame, "a", "n1", "c", "n0").control_trials
        array([20., 25.])
        """
        names = {"events": events, "trials": trials, "non_events": non_events}
        names |= {"control_events": control_events, "control_trials": control_trials}
        names |= {"control_non_events": control_non_events, "weight": weight, "label": label}
        check_keywords(options, signature(cls).parameters)
        return cls(**from_columns(frame, names, covariates, factors, formula), **options)

    def _read(self, counts: Counts) -> tuple[Likelihood, Strata, dict[str, Any]]:
        tables = read_tables(counts)
        if not likelihoods.informative(tables).any():
            raise DataError(
                "Every table is double-zero, with no events or only events in both arms, so "
                "nothing can be learnt of an odds ratio. Check the columns of events."
            )
        checked = {"events": tables.y, "trials": tables.n1}
        checked |= {"control_events": tables.m - tables.y, "control_trials": tables.n0}
        return tables, corrected_strata(counts, tables, counts.unsampled), checked

    @property
    def _estimable(self) -> np.ndarray:
        """The tables with an estimate of their own. A double-zero one's is only its correction."""
        informative = likelihoods.informative(self.likelihood)
        return informative if self.cautious_direct else self.strata.sampled

    def direct(self, level: float = 0.95) -> list[float]:
        used, strata = self._estimable, self.strata
        w = strata.weight[used] / strata.weight[used].sum()
        value, se = float(w @ strata.estimate[used]), float(np.linalg.norm(w * strata.se[used]))
        return [value, se, *(value + se * ndtri(tail_probabilities(level)))]

    def own_estimates(self) -> Array:
        return np.where(self._estimable, self.strata.estimate, np.nan)

    def own_intervals(self) -> Array:
        return np.where(self._estimable, super().own_intervals(), np.nan)

    @property
    def _working_variance(self) -> Array:
        n1, n0 = np.maximum(self.trials, 1), np.maximum(self.control_trials, 1)
        p = (self.events + self.control_events + 0.5) / (n1 + n0 + 1)
        return (1 / n1 + 1 / n0) / (p * (1 - p))

    def notes(self) -> list[str]:
        assert isinstance(self.likelihood, Hypergeometric)
        notes, strata = super().notes(), self.strata
        if (corrected := (self.likelihood.cells == 0).any(0) & self._estimable).any():
            notes.append(
                f"Tables with a zero cell: {listed(strata.labels[corrected])}. The posterior uses "
                "them as they are; the direct estimate and their own add 0.5 to each cell."
            )
        if (blank := ~likelihoods.informative(self.likelihood) & strata.sampled).any():
            share = f" ({strata.weight[blank].sum():.1%} of the weight)"
            notes.append(
                "The odds ratios of the double-zero tables are known only through the model: "
                f"{listed(strata.labels[blank])}{share if strata.has_average else ''}."
            )
        return notes
