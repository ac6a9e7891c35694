"""Predictions and weighted averages from a regression's draws, for fitted and for new groups."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.core.quantities import Quantities
from bayesstrata.core.summaries import COLUMNS, describe_draws, tail_probabilities
from bayesstrata.inputs.columns import Place, as_frame, column, is_frame, numbers, refuse, rows_of
from bayesstrata.mcmc.sampling import choose_seed
from bayesstrata.regression.data.groups import Groups

if TYPE_CHECKING:
    from bayesstrata.regression.regression_fit import RegressionFit

_BLOCK = 2**20  # numbers held at a time


class _Population:
    """Draws of any group's coefficients and sigma. A new group's follow its label and the seed."""

    def __init__(self, fit: "RegressionFit", labels: pd.Index, seed: int | None) -> None:
        self.fit, self.labels, self.fitted = fit, labels, len(fit.model.groups.n)
        self.seed = choose_seed(fit.seed if seed is None else seed)
        self.draws = {
            str(k): each.to_numpy() for k, each in fit.idata["posterior"].data_vars.items()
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
) -> pd.DataFrame:
    """Summaries of x beta_i + sigma_i e for each row, or of x beta_i alone."""
    groups = fit.model.groups
    tail_probabilities(level)
    frame = as_frame(frame) if is_frame(frame) else frame
    X = _design(groups, frame)
    codes, labels = groups.locate(frame)
    errors = _errors(groups, frame, noise, se)
    population, table = _Population(fit, labels, seed), np.empty((len(frame), len(COLUMNS)))
    for code, members in _members(codes):
        beta, rng = population.beta(code), population.generator(code, 2)
        sigma = population.sigma(code) if noise else None
        for rows in np.array_split(members, -(-len(members) * len(beta) // _BLOCK)):
            draws = X[rows] @ beta.T
            if sigma is not None:
                draws += errors[rows, None] * sigma * rng.standard_normal(draws.shape)
            table[rows] = np.column_stack(list(describe_draws(draws, level).values()))
        table[members, 0] = X[members] @ population.centre(code)
    return pd.DataFrame(table, frame.index, COLUMNS).assign(new_group=codes >= len(groups.n))


def average(fit: "RegressionFit", of: Any, weights: Any, seed: int | None) -> Quantities:
    """sum_i w_i x' beta_i for each x, or one such sum over rows that name their own groups."""
    groups = fit.model.groups
    of = as_frame(of) if is_frame(of) else of
    if isinstance(of, pd.DataFrame) and groups.group in of.columns:
        X, (codes, labels) = _design(groups, of), groups.locate(of)
        w, population = _row_weights(of, weights), _Population(fit, labels, seed)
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
        population = _Population(fit, labels, seed)
        beta = np.zeros((fit.sigmas[..., 0].size, X.shape[1]))
        for code in np.flatnonzero(w).tolist():
            beta += w[code] * population.beta(code)
        draws = X @ beta.T
        title = f"{what} averaged over {np.count_nonzero(w):,} groups"
    note = "The weights are equal." if weights is None else ""
    if len(new := labels[len(groups.n) :]):
        note += f" Not fitted, so drawn from the hierarchy: {listed(new)}."
    return Quantities.from_draws(title, names, draws, note.strip())


def _members(codes: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    order = np.argsort(codes, kind="stable")
    found, firsts = np.unique(codes[order], return_index=True)
    return zip(found.tolist(), np.split(order, firsts[1:]), strict=True)


def _design(groups: Groups, frame: Any) -> Array:
    if not isinstance(frame, pd.DataFrame) or not len(frame):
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
    return _not_negative(column(frame, se), f"Column {se!r}", rows_of(frame.index))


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
    codes, labels = groups.locate(pd.DataFrame({groups.group: given.index}))
    counts = np.bincount(codes, minlength=len(labels))
    if (counts == 0).any():
        raise DataError(f"Group {listed(labels[counts == 0])} has no weight. Give one, or 0.")
    if (counts > 1).any():
        raise DataError(f"Group {listed(labels[counts > 1])} has several weights. Give one.")
    w = _not_negative(given, "The weight", lambda position: f"group {labels[codes[position]]!r}")
    return _normalised(np.bincount(codes, w)), labels


def _row_weights(frame: pd.DataFrame, name: Any) -> Array:
    if name is None:
        return _normalised(np.ones(len(frame)))
    if not isinstance(name, str | int):
        raise DataError("These rows name their groups, so `weights` must name a column of theirs.")
    return _normalised(_not_negative(column(frame, name), f"Column {name!r}", rows_of(frame.index)))


def _not_negative(values: pd.Series, what: str, place: Place) -> Array:
    found = numbers(values, what, place)
    refuse(found < 0, place, f"{what} is negative", "Give 0 or more.")
    return found


def _normalised(weights: NDArray[Any]) -> Array:
    if not weights.any():
        raise DataError("Every weight is 0. Make at least one positive.")
    relative = weights / weights.max()
    return relative / relative.sum()
