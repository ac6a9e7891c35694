"""The posterior of a normal strata model by quadrature."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS, Rows, tail_probabilities
from bayesstrata.fits import DIAGNOSTICS
from bayesstrata.mcmc.diagnostics import Diagnostics
from bayesstrata.mcmc.validation import Validation
from bayesstrata.strata.exact import derived
from bayesstrata.strata.sampler import exact_checks
from bayesstrata.strata.strata_fit import StrataFit

if TYPE_CHECKING:
    import xarray as xr

    from bayesstrata.strata.normal_model import NormalModel

# Made once, since building an index takes a tenth of a small exact fit.
_COLUMNS, _THETA_S = pd.Index(COLUMNS), pd.Index(["theta_s"])
_MOST_STRATA_DRAWN_IN_FULL = 5000


@dataclass(frozen=True, repr=False, eq=False)
class ExactFit(StrataFit):
    """Its summaries have no Monte Carlo error. Draws are made only if they are asked for."""

    model: "NormalModel"
    _draw_seed: int = 0

    method = "exact"

    @property
    def draw_seed(self) -> int:
        return self._draw_seed

    @cached_property
    def idata(self) -> "xr.DataTree":  # type: ignore[override]
        """Independent draws, for ArviZ."""
        return self.draw(seed=self.draw_seed)

    @cached_property
    def diagnostics(self) -> Diagnostics:  # type: ignore[override]
        """Empty, since there are no chains."""
        return Diagnostics(pd.DataFrame(columns=DIAGNOSTICS, dtype=float))

    def draws_for(self, size: int, seed: int) -> "xr.DataTree":
        if len(self.model.strata) > _MOST_STRATA_DRAWN_IN_FULL:
            return self.draw(size, chains=1, seed=seed)
        return super().draws_for(size, seed)

    def validate(self, against: Any = None) -> Validation:
        """Compare the quadrature with a finer one."""
        if against is not None:
            raise DataError(
                "An exact fit has no sampler's draws to hold against another model. Use "
                "model.sample().validate(against=other), or compare the two summaries."
            )
        return exact_checks.against_finer_grid(self.model)

    def _summarise(self, name: str, rows: Rows, level: float) -> pd.DataFrame:
        values = self.model.marginals.summary(name, tail_probabilities(level), rows)
        labels = self.labels(name)
        chosen = labels[rows] if isinstance(rows, slice) else [labels[row] for row in rows]
        index = _THETA_S.view() if name == "theta_s" else chosen
        return pd.DataFrame(values, index, _COLUMNS.view(), copy=False)

    def _probability(self, name: str, rows: Rows, above: float, below: float) -> Array:
        return self.model.marginals.probability(name, above, below, rows)

    def _combination(self, title: str, label: str, coefficients: Array) -> Quantities:
        target = self.model.reduction.combinations(coefficients[None])
        return derived.exact(self.model, title, pd.Index([label]), target)

    def _estimated_average(self, title: str, counts: Array, seed: int) -> Quantities:
        return derived.estimated_average(self.model, title, counts, seed)

    def _new_strata(self, title: str, labels: pd.Index, Z: Array, spread: float) -> Quantities:
        target = self.model.reduction.coefficients(Z, spread)
        return derived.exact(self.model, title, labels, target)
