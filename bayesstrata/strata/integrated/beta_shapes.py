"""The exact posterior of a beta layer's alpha and beta, which are functions of mu and tau."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError
from bayesstrata.core.summaries import Rows
from bayesstrata.strata.exact.marginals import Marginals, targets_of
from bayesstrata.strata.integrated.lattice import Lattice

# Normal scores. Given tau, beta can be all but fixed, so tau needs far more of them than mu.
_OF_TAU, _OF_MU, _EVERY = np.linspace(-6, 6, 4001), np.linspace(-5, 5, 41), 25


class BetaLattice(Lattice):
    """Given tau, alpha and beta only restate mu."""

    def extra(self, name: str) -> Any:
        raise DataError(f"This analysis cannot follow {name}. Ask about mu or tau, which fix it.")

    def log_predictive(self, mu: Array, tau: Array, *_: Any, **__: Any) -> Array:
        return super().log_predictive(mu, tau)


class _Points(NamedTuple):
    """One quantity's distribution, as sorted values with their probabilities."""

    values: Array
    mass: Array
    kurtosis: Array = np.array([np.nan])  # no check uses it

    @property
    def mean(self) -> Array:
        return self.mass[None] @ self.values

    @property
    def sd(self) -> Array:
        return np.sqrt(self.mass[None] @ (self.values - self.mean) ** 2)

    def quantile(self, p: Array) -> Array:
        return np.interp(p, self.mass.cumsum() - self.mass / 2, self.values)[:, None]

    def between(self, above: float, below: float) -> Array:
        return np.diff(
            np.interp([above, below], self.values, self.mass.cumsum() - self.mass / 2, 0, 1)
        )


class BetaMarginals(Marginals):
    """Adds alpha and beta, from a grid of the quantiles of tau, and of mu given tau."""

    def mixtures(
        self, name: str, rows: Rows = slice(None), moments_only: bool = False
    ) -> Iterator[Any]:
        if name not in self.model.extra_variables:
            yield from super().mixtures(name, rows, moments_only)
            return
        posterior, model = self.posterior, self.model
        if posterior.panels is None:
            tau = np.full(len(_OF_TAU), posterior.tau[0])
        else:
            tau = posterior.tau_quantile(ndtr(_OF_TAU))
        with np.errstate(divide="ignore"):
            given = model.engine.at(np.log(tau[::_EVERY])).given_tau(targets_of(model, "mu"))
        mu = [
            np.interp(_OF_TAU, _OF_TAU[::_EVERY], row)
            for row in given.quantile(ndtr(_OF_MU))[..., 0]
        ]
        values = model.layer.parameters(np.array(mu), tau)[name].ravel()
        mass, order = np.exp(-0.5 * np.add.outer(_OF_MU**2, _OF_TAU**2)).ravel(), values.argsort()
        yield _Points(values[order].clip(max=1e150), mass[order] / mass.sum())
