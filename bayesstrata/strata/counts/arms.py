"""Check the counts that users give, and describe their strata."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, Mask
from bayesstrata.core.errors import DataError
from bayesstrata.inputs.columns import refuse
from bayesstrata.inputs.matrices import chosen
from bayesstrata.strata.data.strata import Chosen
from bayesstrata.strata.data.vectors import Inputs, is_equal

ARM = "events", "trials", "non_events"
MOST_TRIALS = 2e9


class Counts(Inputs):
    """The vectors as given, read as arms of events out of trials."""

    def __init__(
        self,
        given: Mapping[str, Any],
        unsampled: Chosen,
        covariates: Any,
        factors: Any,
        formula: str | None,
    ) -> None:
        self.covariates = {"covariates": covariates, "factors": factors, "formula": formula}
        present = {role: values for role, values in given.items() if values is not None}
        self.equal = present.pop("weight") if is_equal(present.get("weight")) else None
        super().__init__({"events": given["events"], **present})
        self.unsampled: Mask = chosen(unsampled, self.keys)

    def arm(self, prefix: str = "") -> tuple[Array, Array]:
        """The events and trials of one arm, both 0 in an unsampled stratum."""
        events, trials, others = (prefix + role for role in ARM)
        if events not in self.given or (trials in self.given) == (others in self.given):
            raise DataError(f"Give {events}, with exactly one of {trials} and {others}.")
        y = self.whole(events)
        n = self.whole(trials) if trials in self.given else y + self.whole(others)
        source = self.title(trials if trials in self.given else others)
        refuse(
            y > n,
            lambda at: f"{self.place(at)}, with {y[at]:,.0f} of {n[at]:,.0f}",
            f"{self.title(events)} is above {source[0].lower() + source[1:]}",
            f"Events cannot exceed trials. Correct the counts, or give non-events as {others}.",
        )
        arm = {"": "treated", "control_": "control"}[prefix]
        refuse(
            (n == 0) & ~self.unsampled,
            self.place,
            f"The {arm} arm is empty" if "control_events" in self.given else "There are no trials",
            "Correct the counts, remove the row, or declare the stratum unsampled.",
        )
        remedy = "Set its counts to 0, or do not declare the stratum unsampled."
        refuse((n > 0) & self.unsampled, self.place, "An unsampled stratum has trials", remedy)
        problem = f"There are over {MOST_TRIALS:,.0f} trials"
        refuse(n > MOST_TRIALS, self.place, problem, "Use a normal model on the estimates.")
        return y, n

    def whole(self, role: str) -> Array:
        """A column of counts, 0 in an unsampled stratum that has none."""
        values = np.nan_to_num(self.numbers(role, self.unsampled))
        refuse(values < 0, self.place, f"{self.title(role)} is negative", "Give a count.")
        # A count worked out as a share times a total may be off in its last bits.
        refuse(
            ~np.isclose(values, values.round(), rtol=1e-12, atol=1e-9),
            lambda at: f"{self.place(at)}, with {values[at]:.15g}",
            f"{self.title(role)} is not a whole number",
            "Give plain counts, not shares, weighted totals or counts with a correction added.",
        )
        return values.round()

    def strata_arguments(self, estimate: Array, se: Array, unsampled: Mask) -> dict[str, Any]:
        """The keywords of a `Strata` with these estimates and the user's other columns."""
        estimate = np.where(unsampled, np.nan, estimate)
        return {
            "estimate": estimate if self.index is None else pd.Series(estimate, self.index),
            "se": np.where(unsampled, np.nan, se),
            "weight": self.given.get("weight", self.equal),
            "label": self.given.get("label"),
            "unsampled": unsampled,
            **self.covariates,
        }
