"""Reiter's simulation study, and scenarios in which the groups really differ."""

import math
import re
import warnings
import zlib
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError, FitWarning, whole_number
from bayesstrata.core.parallel import run_jobs
from bayesstrata.core.results import Result
from bayesstrata.inputs.columns import as_list
from bayesstrata.inputs.design import Design
from bayesstrata.mcmc.sampling import choose_seed
from bayesstrata.regression.closed_form import conditional
from bayesstrata.regression.data.groups import Groups
from bayesstrata.regression.ml.maximum import maximise
from bayesstrata.regression.selection import continuum
from bayesstrata.regression.selection.strategies import Chooser, Rules

PAPER = ("mu=4", "mu=3", "mu=2", "mu=1", "mu=0", "mu=0/4")
DIFFERING = ("mu=1,sd=1", "mu=0,sd=2", "mu=0/4,sd=1", "mu=0/4,shuffled")
_SETS = {"paper": PAPER, "differing": DIFFERING, "all": PAPER + DIFFERING}
_NUMBER = r"\d{1,6}(?:\.\d+)?"
_SCENARIO = re.compile(rf"mu=(-?{_NUMBER})(?:/(-?{_NUMBER}))?(?:,sd=({_NUMBER}))?(,shuffled)?")

# Read from the text of Reiter's section 5, which reports 4 data sets a scenario.
_REPORTED = {
    "mu=4": {"HNRM": 0.67, "M1": 1.0, "I1": 1.0, "S1": 1.0, "D1": 1.0, "MAIC": 1.2},
    "mu=3": {"HNRM": 0.67},
    "mu=2": {"HNRM": 0.67, "M1": 0.94, "I1": 1.0, "S1": 1.0, "D1": 1.0},
    "mu=1": {"HNRM": 0.67, "M1": 0.85, "I1": 0.92, "S1": 0.97, "D1": 1.0, "MAIC": 1.0},
    "mu=0": {"HNRM": 0.67, "M1": 0.72, "I1": 0.72, "S1": 0.84, "D1": 0.72, "MAIC": 0.84},
    "mu=0/4": {"HNRM": 0.67, "M1": 0.8, "I1": 0.8, "S1": 0.93, "D1": 0.91, "MAIC": 0.95},
}


class Layout(NamedTuple):
    """The size of each simulated data set."""

    groups: int
    rows: int
    predictors: int
    variance: float


@dataclass(frozen=True)
class Scenario:
    """How the true slopes are drawn."""

    name: str
    means: tuple[float, float]  # of the first half of the predictors, and of the second
    sd: float
    shuffled: bool

    @classmethod
    def parse(cls, name: str) -> "Scenario":
        found = _SCENARIO.fullmatch(name)
        if not found:
            raise DataError(
                f"There is no scenario {name!r}. Use 'paper', 'differing' or 'all', or write one "
                "like 'mu=2', 'mu=0/4', 'mu=2,sd=1' or 'mu=0/4,shuffled'."
            )
        low, high, sd, shuffled = found.groups()
        return cls(name, (float(high or low), float(low)), float(sd or 0), bool(shuffled))

    def slopes(self, layout: Layout, rng: np.random.Generator) -> Array:
        first_half = np.arange(layout.predictors) < layout.predictors / 2
        means = np.tile(np.where(first_half, *self.means), (layout.groups, 1))
        return rng.normal(rng.permuted(means, axis=1) if self.shuffled else means, self.sd)


def pooling_study(
    scenarios: str | Iterable[str] = "all",
    *,
    datasets: int = 4,
    groups: int = 50,
    rows: int = 40,
    predictors: int = 14,
    variance: float = 40.0,
    strategies: str | Iterable[str] | None = None,
    search: str = "stepwise",
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> "PoolingStudy":
    """Each procedure's squared error on new simulated rows, over that of SEG, the full model.

    The defaults are the paper's, with `datasets` for each scenario. A scenario is written as
    "mu=2" (every slope is 2), "mu=0/4" (half are 0, half 4), "mu=2,sd=1" (slopes vary between
    groups) or "mu=0/4,shuffled" (each group has its own half). "paper" stands for the paper's six,
    "differing" for four in which the groups differ, and "all" for both. With an `executor` the data
    sets run in parallel, to the same result.

    >>> import bayesstrata as bs
    >>> study = bs.pooling_study("mu=0", datasets=2, groups=20, rows=20, predictors=5, seed=1)
    >>> bool(study.ratios.loc["mu=0", "M1"] < study.ratios.loc["mu=0", "MAIC"] < 1)
    True
    """
    given = as_list(scenarios)
    names = ["".join(str(name).lower().split()) for name in given]
    names = list(dict.fromkeys(each for name in names for each in _SETS.get(name, [name])))
    if not names:
        raise DataError("Name at least one scenario, such as 'paper' or 'mu=2'.")
    parsed = [Scenario.parse(name) for name in names]
    layout = _layout(groups, rows, predictors, variance)
    datasets = whole_number(datasets, "datasets", 1)
    codes, seed = continuum.procedure_codes(strategies), choose_seed(seed)
    stored = 2 * len(names) * datasets * layout.groups * len(codes)
    limits.check(stored, limits.STORED_VALUES, "stored values", "Ask for fewer data sets.")
    design = Design.of_columns("y", [f"x{j + 1}" for j in range(predictors)], (), True)
    work = partial(_one_dataset, layout, Rules.of(design, codes, search, (), False), codes)
    jobs = list(product(parsed, range(datasets), [seed]))
    outcomes = run_jobs(work, jobs, executor, "Simulating", progress)

    tables = {}
    for k, name in enumerate(names):
        squares, sizes, _ = zip(*outcomes[k * datasets : (k + 1) * datasets], strict=True)
        errors = pd.DataFrame(np.concatenate(squares), columns=list(codes))
        tables[name] = continuum.relative_errors(errors).assign(
            mean_squared_error=errors.mean(), predictors=np.mean(sizes, axis=0)
        )
        if layout == (50, 40, 14, 40):  # the paper's sizes
            tables[name]["paper"] = pd.Series(_REPORTED.get(name, {}), dtype=float)
    if failed := sum(not converged for *_, converged in outcomes):
        message = f"The guide did not converge on {failed} of {len(jobs)} data sets."
        warnings.warn(message, FitWarning, stacklevel=2)
    return PoolingStudy(pd.concat(tables, names=["scenario"]), layout, datasets, search, seed)


@dataclass(frozen=True, eq=False, repr=False)
class PoolingStudy(Result):
    """Relative prediction errors by scenario and procedure.

    With the paper's sizes, `table` also has the column `paper`: the figures that its text gives.

    >>> import bayesstrata as bs
    >>> study = bs.pooling_study("mu=1", datasets=1, groups=10, rows=12, predictors=3, seed=1)
    >>> list(study.table.columns)
    ['ratio', 'ratio_se', 'mean_squared_error', 'predictors']
    """

    table: pd.DataFrame
    layout: Layout
    datasets: int
    search: str
    seed: int

    table_names = {"study": "table"}
    drawn_by = "selection_plots:plot_study"

    @property
    def ratios(self) -> pd.DataFrame:
        """Scenarios by procedures: squared prediction error over SEG's."""
        return self._wide("ratio")

    def to_dict(self) -> dict[str, Any]:
        """The table and the settings that repeat it, for JSON."""
        how = {"datasets": self.datasets, "search": self.search, "seed": self.seed}
        return {"study": self.table, **self.layout._asdict(), **how}

    def sections(self) -> list[Section]:
        groups, rows, predictors, variance = self.layout
        text = (
            f"Data sets for each scenario: {self.datasets:,}, of {groups:,} groups with {rows:,} "
            f"rows, {predictors} predictors and error variance {variance:g} (seed {self.seed}, "
            f"{self.search} search). Below 1 is a gain. The largest standard error is "
            f"{self.table['ratio_se'].max():.3f}. HNRM, the hierarchical fit, and POOLED, one "
            "regression for all groups, pool the data; the others do not."
        )
        shown = self.ratios.drop(columns="SEG").map("{:.2f}".format)
        sections = [Section("Squared prediction error over that of the full model", shown, text)]
        if "paper" in self.table and self.table["paper"].notna().any():
            paper = self._wide("paper").dropna(how="all").dropna(how="all", axis=1)
            shown = paper.map("{:.2f}".format, na_action="ignore").fillna("-")
            sections.append(Section("As given in the text of Reiter's paper", shown))
        return sections

    def _wide(self, name: str) -> pd.DataFrame:
        scenarios, codes = (self.table.index.unique(level) for level in (0, 1))
        return self.table[name].unstack().loc[scenarios, codes]


def _layout(groups: int, rows: int, predictors: int, variance: float) -> Layout:
    predictors = whole_number(predictors, "predictors", 1)
    limits.check(predictors + 1, limits.COEFFICIENTS, "coefficients", "Use fewer predictors.")
    groups = whole_number(groups, "groups", 2)
    rows = whole_number(rows, f"With {predictors} predictors, rows", predictors + 2)
    stored = 2 * groups * rows * (predictors + 2)
    limits.check(stored, limits.STORED_VALUES, "simulated values", "Use fewer groups or rows.")
    if not 0 < variance < math.inf:
        raise DataError(f"The error variance must be a positive number, not {variance}.")
    return Layout(groups, rows, predictors, float(variance))


def _one_dataset(
    layout: Layout, rules: Rules, codes: tuple[str, ...], job: tuple[Scenario, int, int]
) -> tuple[Array, Array, bool]:
    """Each group's mean squared error by procedure, the mean sizes, and whether ML converged."""
    scenario, number, seed = job
    # Seeded by name, so that a scenario's result does not depend on which others are run.
    rng = np.random.default_rng([seed, zlib.crc32(scenario.name.encode()), number])
    count, rows, p, variance = layout
    X = rng.normal(size=(2, count, rows, p))  # rows to fit, then rows to predict
    y = np.matvec(X, scenario.slopes(layout, rng))
    y += rng.normal(0, math.sqrt(variance), y.shape)
    groups = Groups.from_arrays(X[0].reshape(-1, p), y[0].ravel(), np.arange(count).repeat(rows))

    best = maximise(groups, "by_group", "full", np.ones(p + 1, bool), False)
    chooser = Chooser(groups, conditional(groups.R, best.root, best.sigma).beta_mean, rules)
    beta, sizes = continuum.estimates(chooser, codes)
    errors = y[1] - beta[..., :1] - np.matvec(X[1], beta[..., 1:])
    return (errors**2).mean(axis=2).T, sizes, best.converged
