"""The models of counts in PyMC, and their draws."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesstrata.core.errors import DataError
from bayesstrata.mcmc import sampling
from bayesstrata.priors import Fixed
from bayesstrata.strata.clusters import cluster_forms
from bayesstrata.strata.exact.draws import data_groups, posterior_group
from bayesstrata.strata.sampler import reparameterised, textbook
from bayesstrata.strata.sampler.approximation import approximate

if TYPE_CHECKING:
    from bayesstrata.strata.counts.counts_model import CountsModel

FORMS = ["conditional", "noncentred", "centred"]


@sampling.in_double_precision()
def build(model: "CountsModel", form: str) -> pm.Model:
    """The PyMC model in the named form."""
    form = textbook.named_form(form, FORMS)
    if form != "conditional":
        return textbook.build(model, centred=form == "centred")
    with pm.Model(coords=textbook.coords(model)) as graph:
        _conditional(model)
    return graph


def _conditional(model: "CountsModel") -> None:
    """The same density, in the coordinates that suit a normal approximation.

    Each stratum is centred as far as its own data outweigh the population: delta is measured from
    its shrunken working estimate, in units of its approximate sd given mu and tau.
    """
    normal, eta_mean, eta_sd = approximate(model)
    tau, tau_cluster, beta, mu = reparameterised.population(normal.without_outliers())
    Z_mu = mu[0] if model.has_one_mean else pm.Data("Z", model.design) @ mu
    mean, sd = model.population.anchored_in_pymc(Z_mu, tau)
    sd = reparameterised.with_tails(sd, model.nu)

    y = pm.Data("working_estimate", normal.strata.estimate)
    v = pm.Data("working_variance", normal.strata.se**2)
    if tau_cluster is not None:
        mean += cluster_forms.alpha(
            normal, (tau_cluster, beta, mu), y - mean, 1 / (v + sd**2), False
        )
    residual, shrinkage = y - mean, v / (v + sd**2)
    u = sd * residual / (v + sd**2) + pt.sqrt(shrinkage) * pm.Flat("z", dims="stratum")
    pm.Potential("delta_prior", -0.5 * (u**2).sum())  # u = delta / sd is standard normal
    pm.Potential("delta_jacobian", 0.5 * pt.log(shrinkage).sum())
    eta = mean + sd * u
    pm.Potential("likelihood", model.likelihood.potential(eta, eta_mean, eta_sd).sum())
    theta = getattr(pm.math, model.link.in_pymc)(eta) if model.link.in_pymc else eta
    theta = pm.Deterministic("theta", theta, dims="stratum")
    pm.Deterministic("theta_s", (pm.Data("w", model.strata.weight) * theta).sum())


@sampling.in_double_precision()
def build_beta_binomial(model: "CountsModel", form: str) -> pm.Model:
    """The textbook form, or that of mu and tau alone."""
    form = textbook.named_form(form, ["marginal", "centred"])
    if model.tau_prior == Fixed(0):
        raise DataError("With tau = 0, alpha and beta are infinite. Use the exact method.")
    if form == "centred":
        return textbook.build(model, centred=True)
    with pm.Model(coords=textbook.coords(model), check_bounds=False) as graph:
        y, n = pm.Data("events", model.likelihood.y), pm.Data("trials", model.likelihood.bounds[1])
        tau = model.tau_prior.to_pymc("tau")
        # mu is measured from its estimate given tau, by the counts over their design effects.
        share = (1 + tau**2) / (1 + n * tau**2)
        a, b = 1 + (share * y).sum(), 1 + (share * (n - y)).sum()
        sd = pt.sqrt(1 / a + 1 / b)
        mu = pm.Deterministic("mu", pt.log(a / b) + sd * pm.Flat("z_mu"))
        pm.Potential("mu_jacobian", pt.log(sd))
        pm.Potential("mu_prior", model.mu_prior.pymc_logpdf("mu", mu))
        size = tau**-2
        pooled = -y * pt.softplus(-mu) - (n - y) * pt.softplus(mu)
        extra = _rise(size * pt.sigmoid(mu), y) + _rise(size * pt.sigmoid(-mu), n - y)
        pm.Potential("likelihood", (pooled + extra - _rise(size, n)).sum())
    return graph


def _rise(a: Any, k: Any) -> Any:
    """log Gamma(a + k) / (Gamma(a) a^k). For a large a, Stirling's series loses no digits."""
    series = (a + k - 0.5) * pt.log1p(k / a) - k + (1 / (a + k) - 1 / a) / 12
    return pt.where(a > 1000, series, pt.gammaln(a + k) - pt.gammaln(a) - k * pt.log(a))


def sample(model: "CountsModel", form: str, settings: sampling.Settings) -> xr.DataTree:
    """Draws of theta_s, mu, tau, theta and, if the model is anchored, beta."""
    graph = model.to_pymc(form)
    names = ["theta_s", "mu", "tau", "theta", *model.extra_variables, "mu_cluster"]
    keep = [name for name in names if name in graph.named_vars]
    idata = sampling.sample(graph, keep, settings)
    posterior = idata["posterior"].to_dataset()[keep].assign_attrs(form=form)
    if "theta" not in keep:  # the beta is conjugate
        draws = {name: posterior[name].to_numpy().ravel() for name in keep}
        a, b = model.layer.parameters(draws["mu"][:, None], draws["tau"][:, None]).values()
        y, n, rng = (
            model.likelihood.y,
            model.likelihood.bounds[1],
            np.random.default_rng(settings.seed),
        )
        draws["theta"] = rng.beta(a + y, b + (n - y))
        posterior = posterior_group(model, draws, settings.chains).assign_attrs(posterior.attrs)
    posterior = posterior.assign_coords(stratum=model.strata.labels.to_numpy(object))
    groups = {"posterior": posterior, "sample_stats": idata["sample_stats"].to_dataset()}
    return xr.DataTree.from_dict(groups | data_groups(model))
