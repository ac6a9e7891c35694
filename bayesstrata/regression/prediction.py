"""Predictions and weighted averages from a regression, for fitted and for new groups."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Indices, blocks
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS, describe_draws, tail_probabilities
from bayesstrata.inputs.columns import (
    as_frame,
    column,
    is_frame,
    not_negative,
    rows_of,
)
from bayesstrata.inputs.matrices import by_label
from bayesstrata.mcmc.sampling import choose_seed
from bayesstrata.regression.data.groups import Groups

if TYPE_CHECKING:
    from bayesstrata.regression.regression_fit import RegressionFit


class Predicted(pd.DataFrame):
    """A posterior's predictions: mean, sd, lower, median, upper and new_group for each row."""

    def summary(self) -> pd.DataFrame:
        """The same table, as every kind of prediction gives it."""
        return pd.DataFrame(self, copy=True)


class Expected(pd.Series):
    """Predictions from point estimates, which carry and print each row's `new_group` flag."""

    _metadata = ["_name", "new_group"]
    new_group: pd.Series

    def summary(self) -> pd.DataFrame:
        """The columns of a posterior's predictions that need no draws: mean and new_group."""
        return self.to_frame("mean").assign(new_group=self.new_group)

    def __getitem__(self, key: Any) -> Any:
        is_flag = isinstance(key, str) and key == "new_group"
        return self.new_group if is_flag else super().__getitem__(key)

    def __repr__(self) -> str:
        return repr(self.to_frame().assign(new_group=self.new_group))


def expected(groups: Groups, frame: Any, beta: pd.DataFrame, mu: pd.Series | None) -> Expected:
    """x beta_i for each row. A group that was not fitted gets `mu`, or without one is refused."""
    codes, labels = groups.locate(frame)
    frame, fitted = as_frame(frame), len(groups.n)
    if mu is None and len(labels) > fitted:
        raise DataError(
            f"Group {listed(labels[fitted:])} has no rows in the fitted data, so it has no "
            "estimates of its own. Remove its rows, or predict from the hierarchical fit."
        )
    lines = beta.to_numpy() if mu is None else np.vstack([beta, mu])
    values = np.vecdot(groups.design.matrix(frame), lines[np.minimum(codes, fitted)])
    found = Expected(values, frame.index, name=groups.design.response)
    found.new_group = pd.Series(codes >= fitted, frame.index, name="new_group")
    return found


class _GroupDraws:
    """Draws of any group's coefficients and sigma. A new group's follow its label and the seed."""

    def __init__(self, fit: "RegressionFit", labels: pd.Index, seed: int | None) -> None:
        self.fit, self.labels, self.fitted = fit, labels, len(fit.model.groups.n)
        self.seed = choose_seed(fit.seed if seed is None else seed)
        self.draws = {
            str(k): each.to_numpy() for k, each in fit.stored["posterior"].data_vars.items()
        }
        self.sigmas = fit.sigmas

    def generator(self, code: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, *self.labels[code].encode()])

    def centre(self, code: int) -> Array:
        """The posterior mean of the group's coefficients, free of any simulation noise."""
        draws = self.draws["beta"][:, :, code] if code < self.fitted else self.draws["mu"]
        return draws.mean((0, 1))

    def beta(self, code: int) -> Array:
        """Shaped (draw, coefficient)."""
        if code < self.fitted:
            return np.concatenate(self.draws["beta"][:, :, code])
        roots = np.concatenate(self.fit.roots)
        z = self.generator(code, 0).standard_normal((len(roots), roots.shape[-1]))
        return np.concatenate(self.draws["mu"]) + np.einsum("dkj,dj->dk", roots, z)

    def sigma(self, code: int) -> Array:
        if code < self.fitted:
            return self.sigmas[..., code].ravel()
        if "sigma_typical" in self.draws:
            z = self.generator(code, 1).standard_normal(self.sigmas.shape[:2])
            return (self.draws["sigma_typical"] * np.exp(self.draws["sigma_spread"] * z)).ravel()
        if np.ptp(self.sigmas[0, 0]):
            raise DataError(f"No sigma was given for group {self.labels[code]!r}. Use noise=False.")
        return self.sigmas[..., 0].ravel()


def predict(
    fit: "RegressionFit", frame: pd.DataFrame, noise: bool, se: Any, level: float, seed: int | None
) -> Predicted:
    """Summaries of x beta_i + sigma_i e for each row, or of x beta_i alone."""
    groups = fit.model.groups
    tail_probabilities(level)
    frame = as_frame(frame)
    X = _design(groups, frame)
    codes, labels = groups.locate(frame)
    errors = _errors(groups, frame, noise, se)
    population, table = _GroupDraws(fit, labels, seed), np.empty((len(frame), len(COLUMNS)))
    for code, members in _members(codes):
        beta, rng = population.beta(code), population.generator(code, 2)
        sigma = population.sigma(code) if noise else None
        for rows in (members[block] for block in blocks(len(members), len(beta))):
            draws = X[rows] @ beta.T
            if sigma is not None:
                draws += errors[rows, None] * sigma * rng.standard_normal(draws.shape)
            table[rows] = np.column_stack(list(describe_draws(draws, level).values()))
        table[members, 0] = X[members] @ population.centre(code)
    summary = pd.DataFrame(table, frame.index, COLUMNS)
    return Predicted(summary.assign(new_group=codes >= len(groups.n)))


def average(fit: "RegressionFit", of: Any, weights: Any, seed: int | None) -> Quantities:
    """sum_i w_i x' beta_i for each x, or one such sum over rows that name their own groups."""
    groups = fit.model.groups
    of = as_frame(of) if is_frame(of) else of
    if isinstance(of, pd.DataFrame) and groups.group in of.columns:
        X, (codes, labels) = _design(groups, of), groups.locate(of)
        w, population = _row_weights(of, weights), _GroupDraws(fit, labels, seed)
        draws = np.zeros((1, fit.sigmas[..., 0].size))
        for code, rows in _members(codes):
            draws += population.beta(code) @ (w[rows] @ X[rows])
        title, names = f"Expected response averaged over {len(of):,} rows", pd.Index(["theta_s"])
    else:
        X, names, what = _contrasts(groups, of)
        limits.check(
            len(X) * fit.sigmas[..., 0].size, limits.STORED_VALUES, "draws", "Ask for less."
        )
        w, labels = _group_weights(groups, weights)
        population = _GroupDraws(fit, labels, seed)
        beta = np.zeros((fit.sigmas[..., 0].size, X.shape[1]))
        for code in np.flatnonzero(w).tolist():
            beta += w[code] * population.beta(code)
        draws = X @ beta.T
        title = f"{what} averaged over {np.count_nonzero(w):,} groups"
    note = "The weights are equal." if weights is None else ""
    if len(new := labels[len(groups.n) :]):
        note += f" Not fitted, so drawn from the hierarchy: {listed(new)}."
    return Quantities.from_draws(title, names, draws, note.strip())


def _members(codes: Indices) -> Iterable[tuple[Any, Any]]:
    """Each code that occurs, and its positions."""
    return pd.Series(codes).groupby(codes).indices.items()


def _design(groups: Groups, frame: pd.DataFrame) -> Array:
    if not len(frame):
        raise DataError("Give the new rows as a pandas DataFrame with at least one row.")
    return groups.design.matrix(frame)


def _errors(groups: Groups, frame: pd.DataFrame, noise: bool, se: Any) -> Array:
    """What multiplies sigma_i in each new row."""
    if not (noise and groups.known):
        if se is not None:
            raise DataError("`se` is for the noise of a fit with known variances. Leave it out.")
        return np.ones(len(frame))
    if se is None:
        raise DataError(
            "The variances are known, so a new response needs its own standard error. Name that "
            "column as `se`, or ask for the expected response with noise=False."
        )
    return not_negative(column(frame, se), f"Column {se!r}", rows_of(frame.index))


def _contrasts(groups: Groups, of: Any) -> tuple[Array, pd.Index, str]:
    """The rows x, their names, and what x' beta is."""
    if isinstance(of, pd.DataFrame):
        X = _design(groups, of)
        rows = of[groups.design.columns].to_dict("records") or [{}] * len(of)
        names = [", ".join(f"{key} = {value}" for key, value in row.items()) for row in rows]
        return X, pd.Index(names), "Expected response"
    known = groups.coefficients
    names = known.tolist() if of is None else [of] if isinstance(of, str) else list(of)
    if isinstance(of, dict) or not names:
        raise DataError(
            "Name the coefficients to average, or give predictor values as a DataFrame."
        )
    for name in names:
        if name not in known:
            raise unknown("coefficient", name, known)
    return np.eye(len(known))[known.get_indexer(pd.Index(names))], pd.Index(names), "Coefficients"


def _group_weights(groups: Groups, weights: Any) -> tuple[Array, pd.Index]:
    """Weights that sum to 1, for the fitted groups and then any others that they name."""
    if weights is None or (isinstance(weights, str) and weights == "size"):
        return _normalised(np.ones(len(groups.n)) if weights is None else groups.n), groups.labels
    if not isinstance(weights, dict | pd.Series):
        raise DataError("Give the weights as a dict or Series by group label, or as 'size'.")
    given = pd.Series(weights)
    _, labels = groups.locate(pd.DataFrame({groups.group: given.index}))
    lacking = "leaves out group {}, which has no weight"
    order = by_label(given.index, labels, "`weight`", "Give one for each, or 0.", lacking=lacking)
    w = not_negative(given.iloc[order], "The weight", lambda at: f"group {labels[at]!r}")
    return _normalised(w), labels


def _row_weights(frame: pd.DataFrame, name: Any) -> Array:
    if name is None:
        return _normalised(np.ones(len(frame)))
    if not isinstance(name, str | int):
        raise DataError("These rows name their groups, so `weight` must name a column of theirs.")
    return _normalised(not_negative(column(frame, name), f"Column {name!r}", rows_of(frame.index)))


def _normalised(weights: NDArray[Any]) -> Array:
    if not weights.any():
        raise DataError("Every weight is 0. Make at least one positive.")
    relative = weights / weights.max()
    return relative / relative.sum()
