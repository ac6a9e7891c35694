"""The result of fitting any model, by MCMC or by quadrature."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError, FitWarning, real_number
from bayesstrata.core.results import Result
from bayesstrata.core.summaries import Rows, check_range, describe_draws, find_rows, row_labels
from bayesstrata.inputs.columns import as_list
from bayesstrata.mcmc.diagnostics import Diagnostics, convergence
from bayesstrata.mcmc.validation import Validation

if TYPE_CHECKING:
    from pathlib import Path

    import xarray as xr
    from matplotlib.figure import Figure


class Shareable(Result):
    """A fit that can be drawn and saved. The code for both loads on first use."""

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """Strata: "forest", "posterior", "tau", "weights". Regression: "lines". MCMC: "chains"."""
        from bayesstrata.plots.fit_plots import plot

        return plot(self, kind, **options)

    def save(self, path: "str | Path") -> None:
        """Write a netCDF file, which `bs.load` and plain ArviZ both open."""
        from bayesstrata.saving.netcdf import save

        save(self, path)


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Shareable):
    """A posterior, with its diagnostics and its validation against the closed form.

    >>> import bayesstrata as bs
    >>> fit = bs.Model1(bs.Strata(estimate=[3, 5, 9], se=[1, 1, 2], weight="equal")).exact()
    >>> fit.summary("theta_s").round(2)
             mean    sd  lower  median  upper
    theta_s  5.26  0.81   3.71    5.26   6.86
    """

    model: Any
    mcmc: "xr.DataTree | None"  # None when the posterior came from quadrature
    _summaries: dict[tuple[str, float], pd.DataFrame] = field(default_factory=dict, init=False)

    @property
    def method(self) -> str:
        """Either "mcmc" or "exact"."""
        return "exact" if self.mcmc is None else "mcmc"

    @property
    def idata(self) -> "xr.DataTree":
        """The draws, for ArviZ."""
        assert self.mcmc is not None
        return self.mcmc

    @property
    def seed(self) -> int | None:
        """The seed that repeats the run."""
        return None if self.mcmc is None else int(self.mcmc["posterior"].attrs["seed"])

    @property
    def names(self) -> list[str]:
        """The variables that `summary` lists, in order."""
        return [str(name) for name in self.idata["posterior"].data_vars]

    @property
    def headline(self) -> str:
        """The quantity that a question is about unless it names one."""
        return self.names[0]

    def labels(self, name: str) -> list[str]:
        """The rows of one variable in `summary`."""
        variable = self.idata["posterior"].dataset[name]
        return row_labels(name, [variable[dim].to_numpy() for dim in variable.dims[2:]])

    def values(self, name: str) -> Array:
        """One variable's draws, shaped (row of the summary, chain, draw)."""
        draws = self.idata["posterior"].variables[name].to_numpy()
        return np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)

    def summary(
        self, names: str | Iterable[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Means, sds and equal-tailed intervals of whole variables, or rows like "theta[North]".

        A moment that does not exist shows as inf, or as NaN for a mean with two heavy tails.
        """
        wanted = self.names if names is None else as_list(names)
        level = real_number(level, "level")
        tables = []
        for name, rows in map(self._find, wanted):
            if rows != slice(None):
                tables.append(self._summarise(name, rows, level))
                continue
            if (name, level) not in self._summaries:
                self._summaries[name, level] = self._summarise(name, rows, level)
            tables.append(self._summaries[name, level])
        if not tables:
            raise DataError("Name at least one variable to summarise.")
        return pd.concat(tables) if len(tables) > 1 else tables[0].copy(deep=False)

    def summary_of_rows(self, name: str, rows: Iterable[int]) -> pd.DataFrame:
        """Some rows of a variable by position, without the cost of all the others."""
        rows = list(rows)
        if (name, 0.95) in self._summaries or len(rows) == len(self.labels(name)):
            return self.summary(name).iloc[rows]
        return self._summarise(name, rows, 0.95)

    def probability(
        self, name: str | None = None, *, above: float = -math.inf, below: float = math.inf
    ) -> float | pd.Series:
        """The posterior probability of lying above and/or below a value, for each row of `name`.

        Left out, `name` is the fit's `headline`.
        """
        check_range(above, below)
        name, rows = self._find(self.headline if name is None else name)
        chances = self._probability(name, rows, above, below)
        if len(chances) == 1:
            return float(chances[0])
        return pd.Series(chances, self.labels(name), name="probability")

    def validate(self) -> Validation:
        """Compare the posterior with the closed form."""
        raise NotImplementedError

    @cached_property
    def validation(self) -> Validation:
        """The outcome of `validate` when the model was fitted."""
        return self.validate()

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat, effective sample sizes, Monte Carlo errors and divergences."""
        columns = ["mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
        if self.mcmc is None:
            return Diagnostics(pd.DataFrame(columns=columns, dtype=float))
        table = self.summary(self._diagnosed())[columns]
        return Diagnostics.of_chains(table, self.mcmc["sample_stats"])

    @property
    def passed(self) -> bool:
        """Whether the fit passed its diagnostics and did not fail validation."""
        return self.diagnostics.passed and self.validation.passed is not False

    def checked(self) -> Self:
        """Run the diagnostics and validation, and warn if either fails."""
        problems = self.diagnostics.problems
        if self.validation.passed is False:
            problems = [*problems, self.validation.verdict.partition("\n")[0]]
        if problems:
            warnings.warn(" ".join(problems), FitWarning, stacklevel=3)
        return self

    def report(self, path: "str | Path | None" = None) -> "str | Path":
        """A self-contained HTML report: written to `path`, or returned as text without one."""
        from bayesstrata.report import page

        return page.page(self) if path is None else page.write(self, path)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The results as tidy tables, by name."""
        summary = self.summary().rename_axis("quantity")
        return {"summary": summary, "validation": self.validation.table}

    def to_dict(self) -> dict[str, Any]:
        """Everything that the printed fit shows, for JSON."""
        return {
            "summary": self.summary().to_dict("index"),
            "diagnostics": self.diagnostics.to_dict(),
            "validation": self.validation.to_dict(),
            "method": self.method,
            "seed": self.seed,
        }

    def _verdict_sections(self) -> list[Section]:
        checks = [] if self.mcmc is None else self.diagnostics.sections()
        return [*checks, self.validation.headline()]

    def _diagnosed(self) -> list[str]:
        """The variables on which the chains are judged."""
        return self.names

    def _unlisted(self) -> list[str]:
        """Variables that `summary` gives only when asked by name."""
        return [str(name) for name in self.idata["posterior"].data_vars]

    def _find(self, wanted: str) -> tuple[str, Rows]:
        """The variable and rows that a name stands for."""
        return find_rows(wanted, [*self.names, *self._unlisted()], self.labels)

    def _summarise(self, name: str, rows: Rows, level: float) -> pd.DataFrame:
        draws = self.values(name)[rows]
        blocks = []
        step = max(1, 2**20 // draws[0].size)
        for first in range(0, len(draws), step):
            block = np.ascontiguousarray(draws[first : first + step])
            blocks.append(pd.DataFrame(describe_draws(block, level) | convergence(block)))
        table = pd.concat(blocks) if len(blocks) > 1 else blocks[0]
        return table.set_axis(pd.Index(self.labels(name))[rows])

    def _probability(self, name: str, rows: Rows, above: float, below: float) -> Array:
        draws = self.values(name)[rows]
        return ((draws > above) & (draws < below)).mean(axis=(1, 2))
