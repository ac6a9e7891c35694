"""The closed-form posterior at given variances, in the user's units and with labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesstrata.core.arrays import Array
from bayesstrata.core.display import Printable, Section
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs.columns import as_frame, label_codes, numbers, refuse
from bayesstrata.regression.closed_form import Conditional, conditional
from bayesstrata.regression.data.groups import Groups

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients


class Expected(pd.Series):
    """Expected responses, which carry and print the `new_group` flag of a posterior's table."""

    _metadata = ["_name", "new_group"]  # noqa: RUF012  (pandas reads this list)
    new_group: pd.Series

    def __getitem__(self, key: Any) -> Any:
        is_flag = isinstance(key, str) and key == "new_group"
        return self.new_group if is_flag else super().__getitem__(key)

    def __repr__(self) -> str:
        return repr(self.to_frame().assign(new_group=self.new_group))


@dataclass(frozen=True, eq=False, repr=False)
class Given(Printable):
    """The normal posterior of mu and of each group's coefficients, for one Sigma and sigma.

    >>> import bayesstrata as bs
    >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    >>> model = bs.RandomCoefficients(groups, residual="common")
    >>> model.given(Sigma=[[600, 10], [10, 35]], sigma=25).beta.shape
    (18, 2)
    """

    groups: Groups
    residual: str
    varying: NDArray[np.bool_]
    root: Array  # Sigma = root root'; this and the next two are in the scaled units
    noise: Array
    scaled: Conditional
    structure: dict[str, Any]  # the model's own account of itself

    @property
    def mu(self) -> pd.Series:
        """The mean coefficients."""
        return pd.Series(self._to_user(self.scaled.mu_mean), self.groups.coefficients, name="mu")

    @property
    def mu_cov(self) -> pd.DataFrame:
        """The covariance of `mu`."""
        return self._square(self._covariance(self.scaled.mu_cov))

    @property
    def mu_se(self) -> pd.Series:
        """The standard error, or posterior SD, of `mu`."""
        se = np.sqrt(self._covariance(self.scaled.mu_cov).diagonal())
        return pd.Series(se, self.groups.coefficients, name="se")

    @property
    def Sigma(self) -> pd.DataFrame:
        """The covariance of the coefficients between groups, with zeros for the fixed ones."""
        root = self.groups.scaling.matrix @ self.root * self.varying[:, None]
        return self._square(root @ root.T)

    @property
    def sigma(self) -> pd.Series | float:
        """The residual SD of each group; one number if it is common, and 1 if it is known."""
        sigma = self.noise * self.groups.scaling.y_scale
        if self.residual == "by_group":
            return pd.Series(sigma, self.groups.labels, name="sigma")
        return 1.0 if self.residual == "known" else float(sigma[0])

    @property
    def beta(self) -> pd.DataFrame:
        """Each group's coefficients, groups by coefficients."""
        mu, beta = self._to_user(self.scaled.mu_mean), self._to_user(self.scaled.beta_mean)
        return self._by_group(np.where(self.varying, beta, mu))

    @property
    def beta_cov(self) -> Array:
        """The covariance of each group's coefficients, with mu's uncertainty but not Sigma's."""
        return self._covariance(self.scaled.beta_cov)

    @property
    def beta_sd(self) -> pd.DataFrame:
        """The SDs in `beta_cov`, groups by coefficients."""
        return self._by_group(np.sqrt(self.beta_cov.diagonal(0, 1, 2)))

    def predict(self, frame: pd.DataFrame) -> Expected:
        """The expected response of each row. A `new_group` was not fitted, and gets `mu`."""
        codes, _ = self.groups.locate(frame)
        frame = as_frame(frame)
        beta = np.vstack([self.beta, self.mu])[np.minimum(codes, len(self.groups.labels))]
        values = (self.groups.design.matrix(frame) * beta).sum(1)
        expected = Expected(values, frame.index, name=self.groups.design.response)
        expected.new_group = pd.Series(codes >= len(self.groups.n), frame.index, name="new_group")
        return expected

    def tables(self) -> dict[str, pd.DataFrame]:
        """Tidy tables of `mu`, `Sigma` (a row a pair), `beta` and `sigma`."""
        names, labels = self.groups.coefficients, self.groups.labels
        a, b = np.nonzero(np.triu(np.outer(self.varying, self.varying)))
        pairs = {"coefficient": names[a], "other": names[b]}
        pairs["covariance"] = self.Sigma.to_numpy()[a, b]
        pairs["correlation"] = self._correlation()[a, b]
        beta = pd.DataFrame({"estimate": self.beta.stack(), "se": self.beta_sd.stack()})
        return {
            "mu": self._mu_table().reset_index(),
            "Sigma": pd.DataFrame(pairs),
            "beta": beta.reset_index(),
            "sigma": pd.DataFrame({"n": self.groups.n, "sigma": self.sigma}, labels).reset_index(),
        }

    def to_dict(self) -> dict[str, Any]:
        """The tables and the model's structure, for JSON."""
        return {**self.tables(), "model": self.structure}

    def sections(self) -> list[Section]:
        notes = "\n".join(self.structure["notes"])
        return [Section("Posterior given Sigma and sigma", text=notes), *self._estimates()]

    def _estimates(self) -> list[Section]:
        sections = [Section("Mean coefficients", self._mu_table())]
        if np.count_nonzero(np.triu(np.nan_to_num(self._correlation()), 1)):
            correlation = self._square(self._correlation().round(4)).loc[self.varying, self.varying]
            sections.append(Section("Correlations between groups", correlation))
        groups = self.beta
        if isinstance(self.sigma, pd.Series):
            groups = pd.concat([groups, self.sigma], axis=1)
        return [*sections, Section("Group coefficients", groups, most_rows=10)]

    def _mu_table(self) -> pd.DataFrame:
        between = np.sqrt(np.diag(self.Sigma))
        return pd.DataFrame({"estimate": self.mu, "se": self.mu_se, "sd_between_groups": between})

    def _correlation(self) -> Array:
        sd = np.sqrt(np.diag(self.Sigma))
        sd = np.where(sd > 0, sd, np.nan)
        return self.Sigma.to_numpy() / np.outer(sd, sd)

    def _to_user(self, beta: Array) -> Array:
        return self.groups.scaling.to_user(beta)

    def _covariance(self, scaled: Array) -> Array:
        return self.groups.scaling.matrix @ scaled @ self.groups.scaling.matrix.T

    def _square(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self.groups.coefficients, self.groups.coefficients.rename(None))

    def _by_group(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self.groups.labels, self.groups.coefficients)


def given(model: "RandomCoefficients", Sigma: Any, sigma: Any) -> Given:
    """The model's posterior at these variances."""
    groups, varying, scaling = model.groups, model.varying, model.groups.scaling
    user_root = _root(Sigma, groups.coefficients, varying, model.covariance == "diagonal")
    root = scaling.inverse[:, varying] @ user_root
    noise = _sigma(sigma, groups, model.residual) / scaling.y_scale
    scaled = conditional(groups.R, root, noise, scaling.equations(*model.mu_equations))
    return Given(groups, model.residual, varying, root, noise, scaled, model.to_dict())


def _root(Sigma: Any, names: pd.Index, varying: NDArray[np.bool_], diagonal: bool) -> Array:
    """A root of Sigma's varying block, having checked that it is a covariance for this model."""
    wanted = f"Give a matrix with a row and a column for each of {listed(names[varying])}."
    if isinstance(Sigma, pd.DataFrame):
        order = names if len(Sigma) == len(names) else names[varying]
        if any(sorted(map(str, axis)) != sorted(order) for axis in Sigma.axes):
            raise DataError(f"Sigma is labelled {listed(Sigma.columns)}. {wanted}")
        Sigma = Sigma.loc[order, order]
    try:
        S = np.array(Sigma, float, ndmin=2)
    except (TypeError, ValueError):
        raise DataError(f"Sigma must hold only numbers. {wanted}") from None
    if S.shape == (len(names), len(names)):
        if (stray := ~varying & (S.any(0) | S.any(1))).any():
            raise DataError(
                f"{listed(names[stray])} is fixed, so its entries in Sigma must be 0. If it is "
                "constant within groups and should vary all the same, name it in `vary` (--vary)."
            )
        S = S[np.ix_(varying, varying)]
    if S.shape != (varying.sum(),) * 2 or not np.isfinite(S).all():
        raise DataError(f"Sigma has shape {S.shape} or missing values. {wanted}")

    sd = np.sqrt(np.abs(S.diagonal()))
    unit = np.where(sd > 0, sd, 1)
    correlation = S / np.outer(unit, unit)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-8):
        raise DataError("Sigma is not symmetric. Fill in both triangles alike.")
    if diagonal and (np.abs(np.triu(correlation, 1)) > 1e-8).any():
        raise DataError("The model's Sigma is diagonal. Zero the rest, or use covariance='full'.")
    values, vectors = np.linalg.eigh(correlation)
    if (values < -1e-8).any() or S[sd == 0].any():
        raise DataError(
            "Sigma is not positive semi-definite. Check its variances and correlations."
        )
    return sd[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def _sigma(sigma: Any, groups: Groups, residual: str) -> Array:
    labels = groups.labels
    if residual == "known":
        if sigma is not None and np.any(np.asarray(sigma) != 1):
            raise DataError("The residual variances are known. Leave `sigma` out.")
        return np.ones(len(labels))
    if sigma is None:
        raise DataError("Give `sigma`, the residual SD: one number, or one for each group.")
    if isinstance(sigma, Mapping | pd.Series):
        sigma = pd.Series(sigma)
        codes, found = label_codes(sigma.index.to_series(name="sigma"), labels)
        if len(found) < len(sigma):
            raise DataError("`sigma` names a group twice. Give one value for each.")
        sigma = sigma.set_axis(found[codes]).reindex(labels)
    elif np.ndim(sigma) == 0:
        sigma = [sigma] * len(labels)
    if len(sigma) != len(labels):
        raise DataError(f"Give `sigma` as one number, or one for each of {len(labels):,} groups.")

    def place(position: int) -> str:
        return f"group {labels[position]!r}"

    values = numbers(sigma, "`sigma`", place, if_missing="Give a value for each group.")
    refuse(values <= 0, place, "`sigma` is not positive", "Give a residual SD above 0.")
    if residual == "common" and np.ptp(values) > 0:
        raise DataError(
            "The model has a common sigma. Give one number, or use residual='by_group'."
        )
    return values
