"""Prior and posterior predictive draws for any fit, and checks of the data against them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Printable, Section, number
from bayesstrata.core.errors import DataError, listed, whole_number
from bayesstrata.fits import Fit
from bayesstrata.mcmc.sampling import choose_seed
from bayesstrata.priors import Flat
from bayesstrata.regression import regression_replicates
from bayesstrata.regression.regression_fit import RegressionFit
from bayesstrata.strata import strata_replicates
from bayesstrata.strata.normal_fit import StrataFit
from bayesstrata.strata.requirements import checkable_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNUSUAL = 0.025  # a p-value this near to 0 or 1 is pointed out
MOST_ROWS = 50_000  # past this, a regression is replicated by group
_USUAL_DRAWS, _FEWEST_DRAWS, _USUAL_VALUES = 1000, 200, 5_000_000
_MOST_STRATA_DRAWN_IN_FULL = 5000


class Replicates(NamedTuple):
    """The data beside its replicates, shaped (replicate, value), on a scale that suits a plot."""

    name: str
    labels: pd.Index | None
    observed: Array
    prior: Array
    posterior: Array


class _Simulated(NamedTuple):
    prior: xr.Dataset
    observed: xr.DataArray
    prior_predictive: xr.DataArray
    posterior_predictive: xr.DataArray
    statistics: dict[str, tuple[Array, Array]]  # as observed, and as replicated
    replicates: Replicates
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class Predictive(Printable):
    """`idata` holds the draws. `table` has a row for each statistic of the data.

    `lower`, `median` and `upper` describe the statistic in posterior replicates (95%), and
    `p_value` is the share of replicates in which it is above the observed one, counting ties half.
    """

    idata: xr.DataTree
    table: pd.DataFrame
    replicates: Replicates
    notes: tuple[str, ...]
    seed: int

    @property
    def unusual(self) -> list[str]:
        """The statistics that the model rarely reproduces."""
        p = self.table["p_value"]
        return p.index[(p < UNUSUAL) | (p > 1 - UNUSUAL)].tolist()

    @property
    def verdict(self) -> str:
        """The main findings, in words."""
        found = (
            f"The model rarely reproduces the data's {listed(self.unusual)}."
            if self.unusual
            else "No statistic is unusual among the replicates."
        )
        # Replicates that borrow values from the posterior do not show what the prior expects.
        if self.idata["prior"].attrs["conditioned_on"] != "nothing":
            return found
        values = self.replicates
        prior = np.quantile(values.prior, [0.025, 0.975])
        ends = [*prior, values.observed.min(), values.observed.max()]
        low, high, least, most = (number(end, np.ptp(values.observed) / 2) for end in ends)
        return (
            f"{found} The prior puts 95% of values of the {values.name} between {low} and {high}; "
            f"the data run from {least} to {most}."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """The table, by name."""
        return {"predictive": self.table}

    def to_dict(self) -> dict[str, Any]:
        """The result without the draws, for JSON."""
        words = {"verdict": self.verdict, "unusual": self.unusual, "notes": list(self.notes)}
        return {"statistics": self.table.to_dict("index"), **words, "seed": self.seed}

    def plot(self) -> "Figure":
        """The data against prior and posterior replicates, and the p-values."""
        from bayesstrata.plots.checking_plots import predictive

        return predictive(self)

    def sections(self) -> list[Section]:
        count = len(self.replicates.posterior)
        title = f"Predictive checks ({count:,} posterior replicates; seed {self.seed})"
        return [Section(title, self.table, "\n".join([self.verdict, *self.notes]))]


def predictive(fit: Fit, seed: int | None = None, *, draws: int | None = None) -> Predictive:
    """Replicate the data from the prior and from the posterior, and compare.

    The result's `idata` is the fit's with the groups prior, prior_predictive and
    posterior_predictive added. The fit itself is not changed. A parameter with an improper prior,
    such as a flat mu, is held at its posterior median for the prior draws. There are 1,000
    `draws`, or down to 200 for large data. The seed is by default the fit's.

    >>> import bayesstrata as bs
    >>> fit = bs.Model1(bs.Strata(estimate=[3, 5, 9], se=[1, 1, 2])).exact()
    >>> checks = predictive(fit, seed=1)
    >>> checks.unusual
    []
    >>> checks.idata["posterior_predictive"]["y"].shape
    (4, 250, 3)
    """
    if not isinstance(fit, Fit):
        raise DataError(
            f"Predictive checks need a posterior, not a {type(fit).__name__}. "
            "Give the result of model.sample() or model.exact()."
        )
    if seed is None:
        seed = fit.draw_seed if isinstance(fit, StrataFit) and fit.mcmc is None else fit.seed
    seed = choose_seed(seed)
    # The extra word keeps these numbers apart from those that made the fit's own draws.
    rng, draws = np.random.default_rng([seed, 1]), _draws(fit, draws)
    if isinstance(fit, StrataFit):
        checkable_model(fit, "A predictive check")
    if isinstance(fit, StrataFit) and fit.mcmc is None and _size(fit) > _MOST_STRATA_DRAWN_IN_FULL:
        idata = fit.draw(draws, chains=1, seed=seed)
    else:
        idata = fit.idata.copy()  # of the tree; the arrays are shared
    posterior = idata["posterior"].to_dataset()
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    kept = min(-(-draws // chains), length)
    posterior = posterior.isel(draw=np.arange(kept) * length // kept)
    if isinstance(fit, RegressionFit):
        made = _of_groups(fit, posterior, draws, rng)
    else:
        made = _of_strata(fit, posterior, draws, rng)

    attrs = {"sample_dims": ["chain", "draw"], "seed": seed}
    about_prior = attrs | {"conditioned_on": " ".join(made.notes[:1]) or "nothing"}
    idata["prior"] = made.prior.assign_attrs(about_prior)
    idata["prior_predictive"] = made.prior_predictive.to_dataset().assign_attrs(about_prior)
    idata["posterior_predictive"] = made.posterior_predictive.to_dataset().assign_attrs(attrs)
    idata["observed_data"] = made.observed.to_dataset()
    notes = tuple(note for note in made.notes if note)
    return Predictive(idata, _table(made.statistics), made.replicates, notes, seed)


def _rows(fit: RegressionFit) -> Any:
    rows = fit.model.groups.rows
    return rows if rows is not None and len(rows.y) <= MOST_ROWS else None


def _size(fit: Fit) -> int:
    """The values in one replicate."""
    if not isinstance(fit, RegressionFit):
        return len(fit.model.strata)
    return max(fit.model.groups.R[..., 0].size, len(rows.y) if (rows := _rows(fit)) else 0)


def _draws(fit: Fit, draws: int | None) -> int:
    if draws is None:
        draws = min(max(_USUAL_VALUES // _size(fit), _FEWEST_DRAWS), _USUAL_DRAWS)
    draws = whole_number(draws, "draws", 10)
    stored = 3 * draws * _size(fit)
    limits.check(stored, limits.STORED_VALUES, "stored values", "Ask for fewer replicates.")
    return draws


def _held_note(held: dict[str, Array], priors: dict[str, str]) -> str:
    return " ".join(
        f"The {priors[name]} prior on {name} is improper, so the prior draws are conditional on "
        f"{name} = {', '.join(map(number, values))}, its posterior median."
        for name, values in held.items()
    )


def _flat(values: Any) -> Array:
    return np.reshape(np.asarray(values), (-1, values.shape[-1]))


def _of_strata(fit: Fit, posterior: xr.Dataset, draws: int, rng: np.random.Generator) -> _Simulated:
    model, improper = fit.model, strata_replicates.without_prior(fit.model)
    held = {name: fit.summary(name)["median"].to_numpy() for name in improper}
    prior = strata_replicates.draw_prior(model, draws, rng, held)
    before, after = (strata_replicates.replicate(model, each, rng) for each in (prior, posterior))
    is_normal = isinstance(fit, StrataFit)
    y = model.strata.estimate if is_normal else model.events
    if is_normal:  # rounding must not break a tie with an estimate that has no error
        after.data[..., model.strata.census] = y[model.strata.census]

    together = np.vstack([y, _flat(after)])
    found = strata_replicates.statistics(model, together)
    shown, labels, name = strata_replicates.own_estimates(model, together)
    shown_prior = strata_replicates.own_estimates(model, _flat(before))[0]
    caution = "Each replicate uses a theta fitted to the same stratum, so these checks are lenient."
    return _Simulated(
        prior.drop_vars(held),
        xr.DataArray(y, [after["stratum"]], name="y"),
        before,
        after,
        {statistic: (values[:1], values[1:]) for statistic, values in found.items()},
        Replicates(name, labels, shown[0], shown_prior, shown[1:]),
        [_held_note(held, improper), caution],
    )


def _of_groups(
    fit: RegressionFit, posterior: xr.Dataset, draws: int, rng: np.random.Generator
) -> _Simulated:
    model, groups, rows = fit.model, fit.model.groups, _rows(fit)
    mu = fit.summary("mu")["median"].to_numpy()
    held = {"mu": mu} if isinstance(model.mu, Flat) else {}
    prior = regression_replicates.draw_prior(
        model, draws, rng, mu, fit if fit.variances_fixed else None
    )
    sources = [regression_replicates.as_fit(model, each) for each in (prior, posterior)]
    own, column = groups.R[..., -1], regression_replicates.replicate_factors(sources[1], rng)
    observed, replicated = (
        regression_replicates.statistics(groups, each) for each in (own, column)
    )
    found = {statistic: (observed[statistic], replicated[statistic]) for statistic in observed}
    notes = [_held_note(held, {"mu": "flat"}), '"Own" means by least squares in each group alone.']
    if fit.variances_fixed:
        notes[0] = f"{notes[0]} The variances are held at the values given.".strip()

    if rows is None:
        name, y = regression_replicates.group_summary(groups, own)
        columns = regression_replicates.replicate_factors(sources[0], rng), column
        before, after = (regression_replicates.group_summary(groups, each)[1] for each in columns)
        data = xr.DataArray(y, [posterior["group"]], name=name)
        shown = Replicates(name.replace("_", " "), groups.labels, y, _flat(before), _flat(after))
        notes.append(
            f"The rows are {'not held' if groups.rows is None else 'many'}, so each group is "
            "replicated as a whole, and the shape of the residuals is not checked."
        )
    else:
        before, after = (regression_replicates.replicate_rows(each, rows, rng) for each in sources)
        found |= regression_replicates.residual_shapes(sources[1], rows, rng)
        data = xr.DataArray(rows.y, {"row": np.arange(len(rows.y))}, name="y")
        shown = Replicates("response", None, rows.y, _flat(before), _flat(after))

    def labelled(values: Array, source: xr.Dataset) -> xr.DataArray:
        coords = [source["chain"], source["draw"], data[data.dims[0]]]
        return xr.DataArray(values, coords, name=data.name)

    # What the model holds constant has no density to plot.
    drawn = [name for name in fit.names if name not in held]
    drawn += [name for name in map(str, prior.data_vars) if name.endswith("_centred")]
    predictions = labelled(before, prior), labelled(after, posterior)
    return _Simulated(prior[drawn], data, *predictions, found, shown, notes)


def _table(statistics: dict[str, tuple[Array, Array]]) -> pd.DataFrame:
    rows = [
        [
            np.median(observed),
            *np.quantile(replicated, [0.025, 0.5, 0.975]),
            np.mean(replicated > observed) + np.mean(replicated == observed) / 2,
        ]
        for observed, replicated in statistics.values()
    ]
    index = pd.Index(list(statistics), name="statistic")
    return pd.DataFrame(rows, index, ["observed", "lower", "median", "upper", "p_value"], float)
