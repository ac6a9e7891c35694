"""`Strata`: the estimates, their uncertainty and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayesstrata import columns
from bayesstrata.arrays import Array
from bayesstrata.columns import refuse
from bayesstrata.display import Printable, Section
from bayesstrata.errors import DataError, listed
from bayesstrata.results import tail_probabilities
from bayesstrata.strata import units
from bayesstrata.strata.inputs import Inputs, Mask, covariate_matrix, standard_errors
from bayesstrata.strata.matrices import Keys, check_columns, chosen

type Chosen = Sequence[Any] | Mask


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Strata(Printable):
    """An estimate for each stratum, with its uncertainty and its weight.

    Give the uncertainty as exactly one of `se`, `variance`, `sd` with `n`, or a full
    `covariance` matrix (a DataFrame is aligned by label). Weights are counts or shares; without
    them the strata count equally. `covariates` is a DataFrame, a dict of columns or a matrix.

    An empty cell or a zero is usually a mistake, so two kinds of stratum must be declared, by
    label: `unsampled` ones have a weight but no estimate, and `census` ones have no sampling error.

    >>> strata = Strata(estimate=[16.5, 17.3], se=[0.8, 1.0], weight=[100, 300])
    >>> strata.weight
    array([0.25, 0.75])
    """

    keys: Keys
    estimate: Array  # NaN where unsampled
    se: Array  # NaN where unsampled, 0 for a census
    weight: Array  # sums to 1
    size: Array | None  # the weights as given; None if there were none
    covariates: Array  # (stratum, covariate), without the intercept
    covariate_names: tuple[str, ...]
    covariance: Array | None  # None if the sampling errors are independent
    remarks: tuple[str, ...]  # how the estimates were made, printed with every result

    def __init__(
        self,
        estimate: ArrayLike,
        se: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        *,
        variance: ArrayLike | None = None,
        sd: ArrayLike | None = None,
        n: ArrayLike | None = None,
        covariance: ArrayLike | pd.DataFrame | None = None,
        label: Sequence[Any] | pd.Series | pd.Index | None = None,
        covariates: ArrayLike | pd.DataFrame | Mapping[str, ArrayLike] | None = None,
        unsampled: Chosen = (),
        census: Chosen = (),
        remarks: Sequence[str] = (),
    ) -> None:
        given = {"estimate": estimate, "se": se, "variance": variance, "sd": sd, "n": n}
        given |= {"weight": weight, "label": label}
        inputs = Inputs({k: v for k, v in given.items() if v is not None or k == "estimate"})
        is_unsampled, is_census = chosen(unsampled, inputs.keys), chosen(census, inputs.keys)
        place = inputs.place
        refuse(is_unsampled & is_census, place, "Unsampled and census are both declared", "Choose.")
        if (count := int((~is_unsampled).sum())) < 2:
            raise DataError(
                f"At least 2 strata need an estimate, but {count} has one. "
                "With one stratum, its own estimate and standard error are the answer."
            )

        y = inputs.numbers("estimate", is_unsampled)
        refuse(
            is_unsampled & ~np.isnan(y),
            place,
            "An unsampled stratum has an estimate",
            "Empty the cell, or do not declare the stratum unsampled.",
        )
        refuse(np.abs(y) > 1e60, place, "The estimate is beyond 1e60", "Change the units.")
        errors, matrix = standard_errors(inputs, covariance, is_unsampled, is_census)
        size = inputs.positive("weight", "Remove the row.") if weight is not None else None
        shares = np.ones(len(y)) if size is None else size / size.max()
        names, values = covariate_matrix(covariates, inputs)
        with_intercept = np.column_stack([np.ones(len(y)), values])
        check_columns(with_intercept[~is_unsampled], ["Intercept", *names])

        fields = {"keys": inputs.keys, "estimate": y, "se": errors, "size": size}
        fields |= {"weight": shares / shares.sum(), "covariance": matrix, "remarks": tuple(remarks)}
        for name, value in (fields | {"covariates": values, "covariate_names": names}).items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        estimate: str,
        se: str | None = None,
        weight: str | None = None,
        *,
        variance: str | None = None,
        sd: str | None = None,
        n: str | None = None,
        covariance: ArrayLike | pd.DataFrame | None = None,
        label: str | None = None,
        covariates: Sequence[str] = (),
        unsampled: Chosen = (),
        census: Chosen = (),
    ) -> Self:
        """Strata from a table with a row for each, by column names.

        >>> import bayesstrata as bs
        >>> len(Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size", label="plan"))
        5
        """
        names = {"estimate": estimate, "se": se, "weight": weight, "variance": variance}
        names |= {"sd": sd, "n": n, "label": label}
        series: dict[str, Any] = {
            role: columns.column(frame, name) for role, name in names.items() if name is not None
        }
        wanted = [covariates] if isinstance(covariates, str) else list(covariates)
        if len(set(wanted)) < len(wanted):
            raise DataError(f"A covariate is named twice in {listed(wanted)}. Name each once.")
        return cls(
            **series,
            covariates={name: columns.column(frame, name) for name in wanted},
            covariance=covariance,
            unsampled=unsampled,
            census=census,
        )

    @classmethod
    def from_units(
        cls,
        rows: Any,
        response: str,
        label: str,
        population: str | Mapping[Any, float] | pd.Series | None = None,
        *,
        pool: bool = False,
        unsampled: Sequence[Any] = (),
        census: Sequence[Any] = (),
    ) -> Self:
        """Strata from a simple random sample in each, with the finite population correction.

        `rows` is a DataFrame, Parquet files or a Dask DataFrame. `population` holds the sizes
        that become the weights: a column, or a Series or dict by label. A stratum whose rows show
        no variation has no standard error, and is refused unless `pool` lends it the others'.

        >>> import bayesstrata as bs
        >>> units = pd.DataFrame({"age": [30, 34, 50, 58], "town": ["a", "a", "b", "b"]})
        >>> Strata.from_units(units, "age", "town", {"a": 8, "b": 200}).se.round(2)
        array([1.73, 3.98])
        """
        table, remarks = units.summarise(rows, response, label, population, pool, unsampled, census)
        return cls(
            table["mean"],
            table["se"],
            table.get("population"),
            remarks=remarks,
            unsampled=unsampled,
            census=census,
        )

    def to_state(self) -> dict[str, Any]:
        """Arrays and plain values from which `from_state` makes the same strata."""
        errors = {"se": self.se} if self.covariance is None else {"covariance": self.covariance}
        return errors | {
            "estimate": self.estimate,
            "weight": self.size,
            "label": self.labels.tolist(),
            "remarks": list(self.remarks),
            "covariates": self.covariates,
            "covariate_names": list(self.covariate_names),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The strata that `to_state` described."""
        given = dict(state)
        names, values = given.pop("covariate_names"), given.pop("covariates")
        unsampled = np.isnan(given["estimate"])
        errors = given["se"] if "se" in given else np.diag(given["covariance"])
        covariates = dict(zip(names, values.T, strict=True))
        return cls(
            **given, covariates=covariates, unsampled=unsampled, census=(errors == 0) & ~unsampled
        )

    def __len__(self) -> int:
        return len(self.estimate)

    @property
    def labels(self) -> pd.Index:
        """Each stratum's name, as text."""
        return self.keys.labels

    @property
    def sampled(self) -> Mask:
        """Which strata have an estimate."""
        return ~np.isnan(self.estimate)

    @property
    def census(self) -> Mask:
        """Which strata have no sampling error."""
        return self.se == 0

    @property
    def variance(self) -> Array:
        """The sampling variances, with 0 for the unsampled strata."""
        return np.where(self.sampled, self.se**2, 0)

    @property
    def sampled_weight(self) -> Array:
        """The weights rescaled to sum to 1 over the sampled strata, and 0 for the rest."""
        weight = self.weight * self.sampled
        return weight / weight.sum()

    def times_covariance(self, vector: Array) -> Array:
        """Sigma times a vector, with 0 for the unsampled strata."""
        if self.covariance is None:
            return self.variance * vector
        return self.covariance @ vector

    def direct(self) -> tuple[float, float]:
        """The weighted mean of the estimates and its standard error, over the sampled strata."""
        w = self.sampled_weight
        variance = max(float(w @ self.times_covariance(w)), 0.0)
        return float(w @ np.nan_to_num(self.estimate)), float(np.sqrt(variance))

    def direct_interval(self, level: float) -> list[float]:
        """The same, followed by its lower limit, itself again and its upper limit."""
        value, se = self.direct()
        return [value, se, *(value + se * ndtri(tail_probabilities(level)))]

    def to_frame(self) -> pd.DataFrame:
        """A row for each stratum: estimate, se, weight and covariates."""
        values = np.column_stack([self.estimate, self.se, self.weight, self.covariates])
        names = ["estimate", "se", "weight"]
        names += [f"{name} (covariate)" if name in names else name for name in self.covariate_names]
        return pd.DataFrame(values, self.labels.rename("stratum"), names)

    def notes(self) -> list[str]:
        """What a reader of any result should know about these strata."""
        notes = ["No weights were given, so the strata count equally."] * (self.size is None)
        if not self.sampled.all():
            share = self.weight[~self.sampled].sum()
            notes.append(
                f"Unsampled, and so known only through the model: "
                f"{listed(self.labels[~self.sampled])} ({share:.1%} of the weight)."
            )
        if self.census.any():
            notes.append(f"Known without error: {listed(self.labels[self.census])}.")
        notes += ["The sampling errors are correlated."] * (self.covariance is not None)
        return [*notes, *self.remarks]

    def sections(self) -> list[Section]:
        return [Section(f"{len(self):,} strata", self.to_frame(), "\n".join(self.notes()))]
