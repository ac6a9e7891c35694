"""Which cluster each stratum is in: a study with several effects, or an area with several cells."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, Indices, Mask
from bayesstrata.core.errors import DataError
from bayesstrata.inputs.columns import Place, refuse


@dataclass(frozen=True, eq=False)
class Clusters:
    """The clusters' labels in order of appearance, and each stratum's position among them."""

    labels: pd.Index
    index: Indices

    @classmethod
    def of(cls, of_strata: pd.Index) -> Self:
        """From the label of each stratum's cluster."""
        index, labels = of_strata.factorize()
        return cls(labels, index)

    @property
    def of_strata(self) -> pd.Index:
        """The label of each stratum's cluster."""
        return self.labels[self.index]

    def beside(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of the strata, with their clusters as its first column."""
        return table.assign(cluster=self.of_strata)[["cluster", *table]]

    def sums(self, values: Any) -> Array:
        """The total of a vector over each cluster's strata."""
        return np.bincount(self.index, values, len(self.labels))

    def means(self, columns: Array, weight: Array) -> Array:
        """The weighted mean of each column over each cluster's strata."""
        return (np.array([self.sums(weight * each) for each in columns.T]) / self.sums(weight)).T

    def told_apart(self, labels: pd.Index) -> pd.Index:
        """Labels that are unique: led by the cluster's if clusters share one, then numbered."""
        if labels.is_unique:
            return labels
        if labels.nunique() < len(pd.MultiIndex.from_arrays([self.index, labels]).unique()):
            labels = self.of_strata + ": " + labels
        turn = labels.to_series().groupby(level=0, sort=False).cumcount().to_numpy() + 1
        numbered = labels + " (" + pd.Index(turn).astype("str") + ")"
        return labels.where(~labels.duplicated(keep=False), numbered)

    def check(self, sampled: Mask, census: Mask, covariance: Array | None, place: Place) -> None:
        """Refuse what the model of clusters cannot take."""
        if (count := np.count_nonzero(self.sums(sampled))) < 2:
            raise DataError(
                f"At least 2 clusters need an estimate, but {count} has one. With one cluster, "
                "leave cluster out, and mu is then the mean of that cluster."
            )
        remedy = "Give it a small standard error, or leave cluster out."
        refuse(census, place, "With clusters, no stratum can be without error, but one is", remedy)
        if covariance is not None:
            crosses = ((covariance != 0) & (self.index[:, None] != self.index)).any(1)
            problem = "The sampling error is correlated with one in another cluster"
            refuse(crosses, place, problem, "Put correlated estimates in one cluster.")

    def notes(self, sampled: Mask) -> list[str]:
        """What a reader of any result should know about the clusters."""
        if self.sums(sampled).max() > 1:
            return []
        return [
            "No cluster has two estimates, so the data cannot tell tau from tau_cluster, and only "
            "the priors divide the spread between them."
        ]
