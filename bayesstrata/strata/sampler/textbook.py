"""Run a strata model's own PyMC lines, centred or non-centred."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesstrata.core.errors import DataError, unknown
from bayesstrata.inputs.matrices import first_dependent
from bayesstrata.priors import Fixed
from bayesstrata.strata.data.strata import Strata
from bayesstrata.strata.strata_model import StrataModel


def named_form(form: str, forms: list[str]) -> str:
    """One of the forms, in either spelling."""
    form = str(form).lower().replace("-", "").replace("centered", "centred")
    if form not in forms:
        raise unknown("form", form, forms)
    return form


def coords(model: StrataModel) -> dict[str, Any]:
    """The named dims of every form."""
    strata = model.strata
    named = {"stratum": strata.labels.tolist(), "coefficient": model.coefficients}
    if not strata.sampled.all():
        named["sampled"] = strata.labels[strata.sampled].tolist()
    return named


def is_possible(model: StrataModel) -> bool:
    """A full matrix with an error-free stratum or contrast has no textbook density."""
    strata = model.strata
    if strata.covariance is not None:
        return first_dependent(strata.covariance[np.ix_(strata.sampled, strata.sampled)]) is None
    return model.population.T.ndim == 1 or not strata.census.any()


def build(model: StrataModel, centred: bool) -> pm.Model:
    """The priors, and then the model's own lines."""
    if not is_possible(model):
        raise DataError('With a singular covariance there is no textbook form. Use "conditional".')
    if centred and model.tau_prior == Fixed(0):
        raise DataError('With tau = 0 there is no centred form. Use "noncentred".')
    with pm.Model(coords=coords(model)) as graph:
        tau = model.tau_prior.to_pymc("tau")
        mu = model.mu_prior.to_pymc("mu", None if model.has_one_mean else "coefficient")
        if not (model.has_one_mean and (model.design == 1).all()):
            Z = pm.Data("Z", model.design, dims=("stratum", "coefficient"))
            mu = Z[:, 0] * mu if model.has_one_mean else Z @ mu
        w = pm.Data("w", model.strata.weight, dims="stratum")
        model.in_pymc(mu, tau, w, _Normal(model.strata, centred))
    return graph


@dataclass
class _Normal:
    """`pm.Normal`, non-centred if asked, and ready for census, unsampled or correlated strata."""

    strata: Strata
    centred: bool
    population: tuple[Any, Any] = field(init=False)  # the mean and sd of the thetas

    def __call__(self, name: str, mean: Any, sd: Any, dims: str, observed: Any = None) -> Any:
        if observed is not None:
            return self._observed(name, mean, sd, observed, dims)
        self.population = mean, sd
        if not self.strata.census.any():
            return self._latent(name, mean, sd, dims)
        free = self._latent(f"{name}_free", mean, sd, dims)
        known = pm.Data("known", np.nan_to_num(self.strata.estimate), dims=dims)
        return pm.Deterministic(name, pt.where(self.strata.census, known, free), dims=dims)

    def _latent(self, name: str, mean: Any, sd: Any, dims: str) -> Any:
        """An `sd` that is a matrix is a root of the covariance."""
        if self.centred and sd.ndim == 2:
            return pm.MvNormal(name, mean, chol=sd, dims=dims)
        if self.centred:
            return pm.Normal(name, mean, sd, dims=dims)
        z = pm.Normal("z", dims=dims)
        return pm.Deterministic(name, mean + (sd @ z if sd.ndim == 2 else sd * z), dims=dims)

    def _observed(self, name: str, theta: Any, se: Any, Y: Any, dims: str) -> Any:
        strata, sampled = self.strata, self.strata.sampled
        if strata.census.any():
            # A census stratum's theta is its estimate, which is then a draw from the population.
            mean, sd = self.population
            theta, se = pt.where(strata.census, mean, theta), pt.where(strata.census, sd, se)
        if not sampled.all():
            dims = "sampled"
            index = pm.Data("sampled_index", np.flatnonzero(sampled), dims=dims)
            theta, se = theta[index], se[index]
        if strata.covariance is None:
            return pm.Normal(name, theta, se, observed=Y, dims=dims)
        root = np.linalg.cholesky(strata.covariance[np.ix_(sampled, sampled)])
        return pm.MvNormal(name, theta, chol=pm.Data("root_Sigma", root), observed=Y, dims=dims)
