"""The models of counts in PyMC, and their draws."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesstrata.core.errors import DataError, unknown
from bayesstrata.mcmc import sampling
from bayesstrata.priors import Fixed
from bayesstrata.strata.counts.approximation import approximate
from bayesstrata.strata.counts.distribution import LogLikelihood, noncentral_hypergeometric
from bayesstrata.strata.counts.interpolation import tabulate
from bayesstrata.strata.counts.likelihoods import Binomial
from bayesstrata.strata.sampler import reparameterised

if TYPE_CHECKING:
    from bayesstrata.strata.counts.counts_model import CountsModel

FORMS = ["conditional", "noncentred", "centred"]


@sampling.in_double_precision()
def build(model: "CountsModel", form: str) -> pm.Model:
    """The PyMC model in the named form."""
    form = str(form).lower().replace("-", "").replace("centered", "centred")
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    if form == "centred" and model.tau_prior == Fixed(0):
        raise DataError('With tau = 0 there is no centred form. Use "noncentred".')
    coords = {"stratum": model.strata.labels.tolist(), "coefficient": model.coefficients}
    with pm.Model(coords=coords) as graph:
        theta = _conditional(model) if form == "conditional" else _textbook(model, form)
        pm.Deterministic("theta_s", (pm.Data("w", model.strata.weight) * theta).sum())
    return graph


def _prior_mean(model: "CountsModel", mu: Any, beta: Any) -> Any:
    """Z mu + x beta."""
    mean = mu if model.has_one_mean else pm.Data("Z", model.design) @ mu
    return mean if model.anchor is None else mean + beta * pm.Data("x", model.anchor)


def _delta_sd(model: "CountsModel", tau: Any) -> Any:
    """tau sqrt(T)."""
    if model.anchor is None:
        return tau
    return tau * pm.Data("spread", np.sqrt(model.delta_covariance), dims="stratum")


def _textbook(model: "CountsModel", form: str) -> Any:
    """One line for each equation."""
    data = model.likelihood
    sd = _delta_sd(model, model.tau_prior.to_pymc("tau"))
    mu = model.mu_prior.to_pymc("mu", None if model.has_one_mean else "coefficient")
    mean = _prior_mean(model, mu, None if model.anchor is None else pm.Cauchy("beta", 0, 1))
    name = "log_odds" if isinstance(data, Binomial) else "theta"
    if form == "centred":
        eta = pm.Normal(name, mean, sd, dims="stratum")
    else:
        eta = pm.Deterministic(name, mean + sd * pm.Normal("z", dims="stratum"), dims="stratum")

    y = pm.Data("events", data.y.astype(np.int64), dims="stratum")
    if isinstance(data, Binomial):
        n = pm.Data("trials", data.n.astype(np.int64), dims="stratum")
        pm.Binomial("y", n, logit_p=eta, observed=y, dims="stratum")
        return pm.Deterministic("theta", pt.sigmoid(eta), dims="stratum")
    margins = {"trials": data.n1, "control_trials": data.n0, "all_events": data.m}
    n1, n0, m = (pm.Data(name, values, dims="stratum") for name, values in margins.items())
    noncentral_hypergeometric("y", eta, n1, n0, m, observed=y, dims="stratum")
    return eta


def _conditional(model: "CountsModel") -> Any:
    """The same density, in the coordinates that suit a normal approximation.

    Each stratum is centred as far as its own data outweigh the population: delta is measured from
    its shrunken working estimate, in units of its approximate sd given mu and tau.
    """
    normal, eta_mean, eta_sd = approximate(model)
    tau, beta, mu = reparameterised.population(normal)
    mean = _prior_mean(model, mu[0] if model.has_one_mean else mu, beta)

    residual = pm.Data("working_estimate", normal.strata.estimate) - mean
    v = pm.Data("working_variance", normal.strata.se**2)
    sd = _delta_sd(model, tau)
    shrinkage = v / (v + sd**2)
    u = sd * residual / (v + sd**2) + pt.sqrt(shrinkage) * pm.Flat("z", dims="stratum")
    pm.Potential("delta_prior", -0.5 * (u**2).sum())  # u = delta / sd is standard normal
    pm.Potential("delta_jacobian", 0.5 * pt.log(shrinkage).sum())
    eta = mean + sd * u
    table = pm.Data("likelihood_table", tabulate(model.likelihood, eta_mean, eta_sd))
    pm.Potential("likelihood", LogLikelihood(type(model.likelihood).__name__)(eta, table)[0].sum())
    theta = pt.sigmoid(eta) if isinstance(model.likelihood, Binomial) else eta
    return pm.Deterministic("theta", theta, dims="stratum")


def sample(model: "CountsModel", form: str, settings: sampling.Settings) -> xr.DataTree:
    """Draws of theta_s, mu, tau, theta and, if the model is anchored, beta."""
    graph = build(model, form)
    keep = [name for name in ("theta_s", "mu", "tau", "theta", "beta") if name in graph.named_vars]
    idata = sampling.sample(graph, keep, settings)
    counts = xr.Dataset.from_dataframe(model.to_frame().drop(columns="estimate"))
    counts = counts.assign_coords(stratum=model.strata.labels.to_numpy(object))
    posterior = idata["posterior"].to_dataset()[keep].assign_attrs(form=form)
    groups = {
        "posterior": posterior.assign_coords(stratum=counts["stratum"]),
        "sample_stats": idata["sample_stats"].to_dataset(),
        "observed_data": counts[["events"]].rename(events="y"),
        "constant_data": counts.drop_vars("events"),
    }
    return xr.DataTree.from_dict(groups)
