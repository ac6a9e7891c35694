"""What any fit with a theta for each stratum can answer, beyond theta_s."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.display import Section
from bayesstrata.core.errors import DataError, listed, real_number
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS, tail_probabilities, without_false_moments
from bayesstrata.fits import Fit
from bayesstrata.inputs.columns import refuse
from bayesstrata.inputs.matrices import aligned_vector, chosen, stratum_at
from bayesstrata.mcmc.sampling import Settings
from bayesstrata.protocol import Description
from bayesstrata.strata import strata_prose
from bayesstrata.strata.data.covariates import new_rows
from bayesstrata.strata.exact.given_tau import effective_weights
from bayesstrata.strata.strata_model import NO_WEIGHTS

if TYPE_CHECKING:
    import xarray as xr


def dirichlet_average(theta: Array, counts: Array, rng: np.random.Generator) -> Array:
    """w'theta for each row of theta, with its own w ~ Dirichlet(counts)."""
    parts = []
    for at in blocks(len(theta), len(counts)):
        gammas = rng.standard_gamma(counts, theta[at].shape)
        parts.append(np.vecdot(gammas, theta[at]) / gammas.sum(1))
    return np.concatenate(parts)


def _ranks(theta: Array) -> Array:
    """Ranks along the last axis. Ties, which only census strata have, share their average."""
    order = theta.argsort()
    if not np.diff(np.take_along_axis(theta[:1], order[:1], -1)).all():
        from scipy.stats import rankdata

        return rankdata(theta, axis=-1)
    ranks = np.empty(theta.shape)
    np.put_along_axis(ranks, order, np.arange(1, theta.shape[-1] + 1), -1)
    return ranks


def _describe_within(quantity: Quantities, limits: Array, positive: bool, p: Array) -> Array:
    return without_false_moments(quantity.describe(p), limits, positive)


def _lacking_sds(table: pd.DataFrame) -> list[str]:
    endless = table.index[~np.isfinite(table["sd"])]
    return (
        [f"No finite sd exists for {', '.join(endless)}: use the interval."] if len(endless) else []
    )


class _LackingError(DataError, AttributeError):
    """To `hasattr`, such a fit simply lacks what needs an engine, or the closed form."""


class StrataFit(Fit):
    """A fit of strata: its headline, and averages, totals, contrasts and ranks of its thetas."""

    def average(
        self, weight: Any = None, *, strata: Any = None, estimated: bool = False, seed: int = 0
    ) -> Quantities:
        """theta_s under other weights (by label, or in order), and/or over some `strata`.

        With `estimated`, the weights are counts in a sample, and w ~ Dirichlet(counts).

        >>> import bayesstrata as bs
        >>> fit = bs.Model1(bs.Strata([3, 5, 9], [1, 1, 2], label=["a", "b", "c"])).exact()
        >>> round(fit.average(strata=["a", "b"]).probability(above=4), 2)
        0.64
        """
        data = self.model.strata
        labels, shares, size = data.labels, data.weight, data.size
        given = size if weight is None else aligned_vector(weight, data.keys, "weight")
        weights = shares if given is None else given
        refuse(weights < 0, stratum_at(labels), "The weight is negative", "Give 0 or more.")
        weights = weights if strata is None else weights * chosen(strata, data.keys)
        if not weights.any():
            raise DataError("Every weight is 0. Choose at least one stratum with some weight.")
        title = "Plain average" if given is None else "Weighted average"
        title += "" if strata is None else f" of {listed(labels[weights > 0], 5)}"
        title += "" if weight is None else ", under other weights"
        if not estimated:
            return self._sum(title, "theta_s", weights / weights.sum())
        if given is None or weights.sum() < 2:
            raise DataError("Estimated weights must be counts in a sample, not shares.")
        title += f", with weights estimated from {weights.sum():,.0f} counts"
        quantity = self._estimated_average(title, weights, seed)
        return self._with_true_moments(quantity, weights[self.model.open_ended])

    def total(self, strata: Any = None) -> Quantities:
        """The sum of size times theta, over all strata or some."""
        labels, size = self.model.strata.labels, self.model.strata.size
        if size is None or size.max() < 1 or size.sum() < 1.5:  # shares sum to about 1
            raise DataError("A total needs population sizes. Give the weights as counts.")
        if strata is None:
            return self._sum("Population total", "total", size)
        within = chosen(strata, self.model.strata.keys)
        return self._sum(f"Total of {listed(labels[within], 5)}", "total", size * within)

    def contrast(self, first: Any, second: Any) -> Quantities:
        """One stratum's theta minus another's. A list of labels stands for its weighted average."""
        labels, shares = self.model.strata.labels, self.model.strata.weight
        sides = [shares * chosen(side, self.model.strata.keys) for side in (first, second)]
        if not all(side.any() for side in sides):
            raise DataError("Name at least one stratum on each side of the contrast.")
        title = " minus ".join(listed(labels[side > 0], 5) for side in sides)
        coefficients = sides[0] / sides[0].sum() - sides[1] / sides[1].sum()
        return self._sum(f"Contrast: {title}", "difference", coefficients)

    def predict(self, covariates: Any = None, weight: float | None = None) -> Quantities:
        """The theta of new strata, from a dict or DataFrame of their covariates as first given.

        Model 2 needs its `weight`, in the units of the others. In the general model the new delta
        is independent N(0, tau^2 / weight), with a weight of 1 unless given.
        """
        model, predictors = self.model, self.model.strata.predictors
        is_own_Z = model.coefficients != ["Intercept", *predictors.names]
        labels, Z = new_rows(
            covariates, model.coefficients, None if is_own_Z else predictors.design
        )
        if weight is not None and not 0 < real_number(weight, "weight") < math.inf:
            raise DataError(f"The new stratum's weight must be positive, not {weight}.")
        title = "A new stratum" if len(Z) == 1 else "New strata"
        title += (
            (", each" if len(Z) > 1 else "") + " in a new cluster" if model.strata.clusters else ""
        )
        new = self._new_strata(title, labels, model.centred(Z), model.new_delta_variance(weight))
        return self._with_true_moments(new, np.ones(1), is_new=True)

    def ranks(self, level: float = 0.95) -> pd.DataFrame:
        """Each stratum's rank, 1 being the smallest theta, from the draws in `idata`."""
        theta, p = self._theta_draws(), tail_probabilities(level)
        size, count = theta.shape
        ranks, at_ends = np.empty((count, size), np.float32), np.zeros((2, count))
        for at in blocks(size, count):
            ranks[:, at] = _ranks(theta[at]).T
            for shares, end in zip(at_ends, [np.min, np.max], strict=True):
                is_end = theta[at] == end(theta[at], axis=1, keepdims=True)
                shares += (1 / is_end.sum(1)) @ is_end / size
        ranks.sort()
        lower, median, upper = ranks[:, np.ceil(p * size).astype(int) - 1].T.round().astype(int)
        table = {"mean": ranks.mean(1, float), "lower": lower, "median": median, "upper": upper}
        table |= {"p_smallest": at_ends[0], "p_largest": at_ends[1]}
        return pd.DataFrame(table, self.model.strata.labels.rename("stratum"))

    def draw(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> "xr.DataTree":
        """Fresh, independent draws from the exact posterior, with the groups of `idata`."""
        return self.for_arviz(self.bare_draws(draws, chains, seed))

    def for_arviz(self, draws: "xr.DataTree") -> "xr.DataTree":
        from bayesstrata.strata.sampler.strata_idata import complete

        complete(self.model, tree := super().for_arviz(draws))
        return tree

    def bare_draws(
        self, draws: int = 1000, chains: int = 4, seed: int | None = None
    ) -> "xr.DataTree":
        """What `draw` gives, with only the groups of `stored`."""
        from bayesstrata.strata.exact.draws import independent_draws

        run = Settings(draws, chains, seed=seed)
        assert run.seed is not None
        return independent_draws(
            self._having(self.model.has_exact, "exact answer"), draws, chains, run.seed
        )

    @property
    def log_marginal_likelihood(self) -> float | None:
        """log p(Y), counting a flat mu's density as 1. None if the prior on tau is improper."""
        model = self._having(self.model.has_exact, "exact answer")
        return float(model.posterior.log_marginal_likelihood) if model.tau_prior.proper else None

    @property
    def eta(self) -> pd.Series:
        """The weight that the posterior mean of theta_s puts on each estimate."""
        model = self._having(self.model.has_closed_form, "closed form")
        eta = effective_weights(model, model.posterior)
        return pd.Series(eta, model.strata.labels.rename("stratum"), name="eta")

    @property
    def plots(self) -> dict[str, str]:
        kinds = ["forest", "posterior", "tau", *(["weights"] if self.model.has_closed_form else [])]
        return {kind: f"strata_plots:{kind}" for kind in kinds} | super().plots

    def describe(self) -> Description:
        return strata_prose.describe(self)

    @property
    def names(self) -> list[str]:
        return self.model.variables

    @property
    def headline(self) -> str:
        return self.model.headline

    def labels(self, name: str) -> list[str]:
        return self.model.labels(name)

    def values(self, name: str) -> Array:
        model = self.model
        if name == "I2":
            return model.I2(np.hypot(self.values("tau"), model.tau_unit * self._tau_cluster()))
        if name in ("theta_typical", "theta_new"):
            h, T = model.typical_delta
            z = model.strata.weight[None] @ model.design
            eta = self._draw_new(z, T if name == "theta_new" else 0)
            return model.link.to_theta(eta + h)
        return super().values(name)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables, direct = super().tables(), self.direct().to_frame().T.rename_axis("quantity")
        tables = {
            "summary": tables.pop("summary"),
            "strata": self._strata_table(),
            "clusters": self._clusters_table(),
            "direct": direct,
            **tables,
        }
        return {name: table for name, table in tables.items() if len(table)}

    def to_dict(self) -> dict[str, Any]:
        model = self.model
        return super().to_dict() | {
            "summary": self.summary(self._shown()).to_dict("index"),
            "headline": {"name": self.headline, "meaning": model.meaning(self.headline)},
            "direct": self.direct().to_dict(),
            "model": {"name": model.name, "equations": model.equations(), "priors": model.priors()},
            "notes": self.notes(),
            **model.figures(self),
        }

    def direct(self, level: float = 0.95) -> pd.Series:
        """The direct estimate, sum w_i Y_i, with its standard error and confidence interval."""
        return pd.Series(self.model.direct(level), COLUMNS, name="direct")

    def notes(self) -> list[str]:
        """What to know before quoting the headline."""
        model, notes = self.model, [*self.model.findings(self), *self.model.notes()]
        if model.strata.has_average and not model.strata.sampled.all():
            notes.append("The direct estimate covers the sampled strata only.")
        return notes

    def sections(self, answers: Iterable[Section] = ()) -> list[Section]:
        """What printing shows. The `answers` to further questions follow the headline."""
        results, model = self.results(), (self.model.structure(), self.model.prior_section())
        headline = results.pop("headline")
        return [headline, *answers, *results.values(), *model, *self._verdict_sections()]

    def results(self) -> dict[str, Section]:
        """The printed results: the "headline", the "strata" and what lies "between" them."""
        model, shown = self.model, Section.most_rows
        hidden, table = len(model.strata) - shown, model.shortened(self._strata_table(slice(shown)))
        found = {
            "headline": self._headline(),
            "strata": Section(
                "Strata: the data, then the posterior of each theta",
                table if model.strata.has_average else table.drop(columns="weight"),
                f"... and {hidden:,} more, in the summary." if hidden > 0 else "",
            ),
        }
        between = ["mu", "tau"] if model.strata.has_average else []
        extra = [each for each in model.extra_variables if between or each not in self.names]
        if between := [*between, *extra]:
            table = self.summary(between)[COLUMNS]
            words = [model.explain("tau", *extra), *_lacking_sds(table)]
            found["between"] = Section("Between strata", table, "\n".join(words))
        if model.strata.clusters:
            hidden = len(model.strata.clusters.labels) - shown
            found["clusters"] = Section(
                f"Clusters: the posterior of each mu_cluster, {model.meaning('mu_cluster')}",
                self._clusters_table(slice(shown)),
                f"... and {hidden:,} more, in the summary." if hidden > 0 else "",
            )
        return found

    def _headline(self) -> Section:
        """The quantity that was asked about, with the other one next to it."""
        model, how = self.model, "quadrature" if self.seed is None else f"MCMC, seed {self.seed}"
        if model.strata.has_average:
            title, names = "Weighted average", ["theta_s", model.centre]
            table = self.summary(names)[COLUMNS]
            table = pd.concat([table[:1], self.direct().to_frame().T, table[1:]])
            words = [f"{model.explain(*names)} direct estimates theta_s without the model."]
        else:
            title, names = (
                "Population mean",
                [name for name in self.names if name not in ("theta", "mu_cluster")],
            )
            table = self.summary(names)[COLUMNS]
            words = [model.explain(*names), NO_WEIGHTS.format(self.headline)]
        title = f"{title} ({model.name}; {how}; 95% equal-tailed intervals)"
        words += [*_lacking_sds(table), *self.notes()]
        return Section(title, table, "\n".join(words), most_rows=len(table))

    def _strata_table(self, rows: slice = slice(None)) -> pd.DataFrame:
        data = self.model.data_table().iloc[rows]
        summary = self.summary_of_rows("theta", range(len(self.model.strata))[rows])
        return data.join(summary[COLUMNS].set_axis(data.index))

    def _clusters_table(self, rows: slice = slice(None)) -> pd.DataFrame:
        if (clusters := self.model.strata.clusters) is None:
            return pd.DataFrame()
        data = pd.DataFrame(
            {"strata": np.bincount(clusters.index)}, clusters.labels.rename("cluster")
        )
        summary = self.summary_of_rows("mu_cluster", range(len(data))[rows])
        return data.iloc[rows].join(summary[COLUMNS].set_axis(data.index[rows]))

    def _having(self, has_it: bool, what: str) -> Any:
        if not has_it:
            raise _LackingError(f"This {self.model.name} model has no {what}. Use fit.idata.")
        return self.model

    def _theta_draws(self) -> Array:
        theta = self.stored["posterior"]["theta"].to_numpy()
        return theta.reshape(-1, theta.shape[-1])

    def _shown(self) -> list[str]:
        """Every variable that printing shows."""
        return list(dict.fromkeys([*self.names, self.model.centre, *self.model.extra_variables]))

    def _unlisted(self) -> list[str]:
        return ["I2", "theta_new", "theta_typical", *self.model.extra_variables]

    def _with_true_moments(
        self, quantity: Quantities, on_open: Array, is_new: bool = False
    ) -> Quantities:
        """`on_open` are its coefficients on the thetas that no data pin down."""
        if not on_open.any():
            return quantity
        model = self.model
        limits = model.row_limits("theta_new" if is_new else "theta", model.moment_limit)
        limits = limits if is_new else limits[model.open_ended][on_open != 0]
        limits = np.full(len(quantity.labels), limits.min())
        positive = model.link.is_positive and bool((on_open >= 0).all())
        return replace(quantity, describe=partial(_describe_within, quantity, limits, positive))

    def _sum(self, title: str, label: str, coefficients: Array) -> Quantities:
        quantity = self._combination(title, label, coefficients)
        return self._with_true_moments(quantity, coefficients[self.model.open_ended])

    def _combination(self, title: str, label: str, coefficients: Array) -> Quantities:
        raise NotImplementedError

    def _estimated_average(self, title: str, counts: Array, seed: int) -> Quantities:
        raise NotImplementedError

    def _new_strata(self, title: str, labels: pd.Index, Z: Array, spread: float) -> Quantities:
        raise NotImplementedError

    def _draw_new(self, z: Array, spread: float = 1.0) -> Array:
        """Draws of z'mu + N(0, spread tau^2), and a new cluster's alpha, by the fit's seed."""
        tau = self.values("tau")
        noise = np.random.default_rng([self.seed or 0, 1]).standard_normal(tau.shape)
        sd = np.hypot(spread**0.5 * tau, self._tau_cluster() if spread else 0)
        return np.tensordot(z, self.values("mu"), 1) + sd * noise

    def _tau_cluster(self) -> Array | float:
        return self.values("tau_cluster") if self.model.strata.clusters else 0.0
