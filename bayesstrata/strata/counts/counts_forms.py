"""The models of counts in PyMC, and their draws."""

from typing import TYPE_CHECKING

import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesstrata.mcmc import sampling
from bayesstrata.strata.clusters import cluster_forms
from bayesstrata.strata.counts.approximation import approximate
from bayesstrata.strata.sampler import reparameterised, textbook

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
    tau, tau_cluster, beta, mu = reparameterised.population(normal)
    Z_mu = mu[0] if model.has_one_mean else pm.Data("Z", model.design) @ mu
    mean, sd = model.population.anchored_in_pymc(Z_mu, tau)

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


def sample(model: "CountsModel", form: str, settings: sampling.Settings) -> xr.DataTree:
    """Draws of theta_s, mu, tau, theta and, if the model is anchored, beta."""
    graph = build(model, form)
    names = ["theta_s", "mu", "tau", "theta", *model.extra_variables, "mu_cluster"]
    keep = [name for name in names if name in graph.named_vars]
    idata = sampling.sample(graph, keep, settings)
    counts = xr.Dataset.from_dataframe(
        model.to_frame().drop(columns=["estimate", "cluster"], errors="ignore")
    )
    counts = counts.assign_coords(stratum=model.strata.labels.to_numpy(object))
    posterior = idata["posterior"].to_dataset()[keep].assign_attrs(form=form)
    groups = {
        "posterior": posterior.assign_coords(stratum=counts["stratum"]),
        "sample_stats": idata["sample_stats"].to_dataset(),
        "observed_data": counts[["events"]].rename(events="y"),
        "constant_data": counts.drop_vars("events"),
    }
    return xr.DataTree.from_dict(groups)
