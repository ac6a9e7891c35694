"""Convergence diagnostics: R-hat, effective sample sizes and Monte Carlo errors, as in ArviZ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Section
from bayesstrata.core.errors import listed
from bayesstrata.core.results import Result
from bayesstrata.core.summaries import is_constant

# The advice of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
LARGEST_R_HAT = 1.01
SMALLEST_ESS = 400
LARGEST_SHARE_AT_MAX_DEPTH = 0.05  # where PyMC warns. A few such draws only cost time.
DIAGNOSTICS = ["mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
_MAX_DEPTH_NAMES = ["maxdepth_reached", "reached_max_treedepth"]


def convergence(draws: Array) -> dict[str, Array]:
    """The diagnostics of each quantity in (quantity, chain, draw); NaN where it is constant."""
    from bayesstrata.mcmc.chain_statistics import sizes_and_r_hat  # an exact fit loads no Numba

    varies = ~is_constant(draws)
    moving = draws if varies.all() else draws[varies]
    ess_mean, bulk, tail, r_hat = sizes_and_r_hat(moving)
    table = np.full((4, len(draws)), np.nan)
    table[:, varies] = moving.std(axis=(1, 2), ddof=1) / np.sqrt(ess_mean), bulk, tail, r_hat
    return dict(zip(DIAGNOSTICS, table, strict=True))


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Result):
    """Whether the chains can be trusted. `table` has a row for each quantity diagnosed."""

    table: pd.DataFrame
    divergences: int | None = 0  # None if the sampler left no record of them
    chains: int = 0
    draws: int = 0
    at_max_depth: int = 0  # draws whose trajectory NUTS had to cut short

    table_names = {"diagnostics": "table"}

    @classmethod
    def of_chains(cls, table: pd.DataFrame, sample_stats: Any) -> "Diagnostics":
        """With the counts in a run's `sample_stats`, under nutpie's names or PyMC's."""
        names = [name for name in _MAX_DEPTH_NAMES if name in sample_stats]
        at_max_depth = int(sample_stats[names[0]].sum()) if names else 0
        divergences = int(sample_stats["diverging"].sum()) if "diverging" in sample_stats else None
        chains, draws = sample_stats.sizes["chain"], sample_stats.sizes["draw"]
        return cls(table, divergences, chains, draws, at_max_depth)

    @property
    def diverged(self) -> str:
        """The number of divergences, in words."""
        count = "no record of" if self.divergences is None else f"{self.divergences:,}"
        return f"{count} divergences"

    @property
    def r_hat(self) -> float:
        """The largest R-hat."""
        return float(self.table["r_hat"].max())

    @property
    def r_hat_limit(self) -> float:
        """1.01 for up to 100 quantities. The largest of more is larger by chance alone.

        R-hat - 1 then scales like a chi-squared on the split chains, so the limit follows that.
        """
        df = max(2 * self.chains - 1, 1)
        growth = chdtri(df, 0.05 / max(len(self.table), 100)) / chdtri(df, 0.05 / 100)
        return 1 + (LARGEST_R_HAT - 1) * float(growth)

    @property
    def ess_bulk(self) -> float:
        """The smallest bulk effective sample size."""
        return float(self.table["ess_bulk"].min())

    @property
    def ess_tail(self) -> float:
        """The smallest tail effective sample size."""
        return float(self.table["ess_tail"].min())

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that is wrong, with its remedy."""
        table, found = self.table, []
        if self.divergences:
            found.append(f"{self.divergences:,} draws diverged. Raise target_accept.")
        if self.at_max_depth > LARGEST_SHARE_AT_MAX_DEPTH * self.chains * self.draws:
            found.append(
                f"{self.at_max_depth:,} draws reached the maximum tree depth, so the chains may "
                "have missed part of the posterior. Lower target_accept, or tune for longer."
            )
        if self.chains == 1:
            found.append("One chain cannot show convergence. Run at least 2.")
        elif self.chains and table["ess_bulk"].isna().all():
            found.append("The chains never moved.")
        if len(apart := table.index[table["r_hat"] > self.r_hat_limit]):
            limit = f"{self.r_hat_limit:.4g}"
            found.append(f"R-hat is above {limit} for {listed(apart, 4)}. Tune for longer.")
        if len(few := table.index[table[["ess_bulk", "ess_tail"]].min(axis=1) < SMALLEST_ESS]):
            found.append(
                f"There are under {SMALLEST_ESS} effective draws of {listed(few, 4)}. Draw more."
            )
        return found

    @property
    def passed(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """The headline figures, for JSON."""
        names = ["passed", "divergences", "at_max_depth", "chains", "draws"]
        names += ["r_hat", "ess_bulk", "ess_tail", "problems"]
        return {name: getattr(self, name) for name in names}

    def sections(self) -> list[Section]:
        if not self.chains:
            return [Section("Diagnostics", text="None needed: there is no Markov chain.")]
        counts = self.diverged
        if self.at_max_depth:
            counts += f", {self.at_max_depth:,} at the maximum tree depth"
        figures = (
            f"{self.chains} chains of {self.draws:,} draws, {counts}. "
            f"Largest R-hat {self.r_hat:.3f}; smallest effective sample size "
            f"{self.ess_bulk:,.0f} (bulk), {self.ess_tail:,.0f} (tail)."
        )
        title = f"Diagnostics: {'passed' if self.passed else 'FAILED'}"
        return [Section(title, text="\n".join([figures, *self.problems]))]
