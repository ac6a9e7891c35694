"""The regressions' rows of the table in test_pymc_and_arviz.py, and their calls."""

import warnings
from dataclasses import replace
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesstrata as bs
from bayesstrata.priors import Exponential, HalfNormal, Normal
from bayesstrata.protocol import as_fit
from bayesstrata.regression import regression_replicates
from tests.regression.designs import groups_of, simulate

SAVED = Path(__file__).parents[1] / "saved" / "format_1"
SIZES = [3, 5, 7, 4, 6, 8, 5, 6]
FRAME = simulate(SIZES, 2, 1).assign(x0=lambda f: 3 * f.x0 + 5, se=np.linspace(0.5, 2, sum(SIZES)))
MATRICES = {g: 0.7 * np.eye(n) + 0.3 for g, n in enumerate(SIZES)}
SIGMA = np.outer([2, 0.3, -1], [2, 0.3, -1]) + np.diag([0, 0, 0.5])  # singular


def regression(known=None, **options):
    return bs.RandomCoefficients(groups_of(FRAME, **known or {}), **options)


def run(model, *given):
    with warnings.catch_warnings(action="ignore", category=bs.FitWarning):  # they are short
        return (model.sample_given if given else model.sample)(*given, seed=1, draws=250)


def simulated(model):
    """The calls hold at any values of the parameters, and these need no sampler compiled."""
    model = replace(model, mu=Normal(1, 4))
    draws = regression_replicates.draw_prior(model, 1000, np.random.default_rng(2), np.ones(3))
    return as_fit(model, in_chains(draws))


def in_chains(draws):
    """One chain of independent draws as four."""
    quarters = [
        draws.isel(draw=slice(k, None, 4)).drop_vars("draw", errors="ignore") for k in range(4)
    ]
    joined = xr.concat(quarters, "chain").assign_attrs(seed=1)
    return joined.assign_coords(chain=range(4), draw=range(joined.sizes["draw"]))


def without_rows(fit):
    return replace(fit.model, groups=replace(fit.model.groups, rows=None)).fit_of(fit.stored)


FITS = {
    "regression": lambda: run(regression()),
    "common sigma, diagonal": lambda: simulated(
        regression(residual="common", covariance="diagonal")
    ),
    "own priors, a fixed slope": lambda: simulated(
        regression(fixed=["x1"], sd=[HalfNormal(3), Exponential(1)], mu=Normal(1, 4), centre=False)
    ),
    "known errors": lambda: simulated(regression({"se": "se"}, fixed=["x0", "x1"])),
    "known matrices": lambda: simulated(regression({"covariance": MATRICES})),
    "given": lambda: run(regression(), SIGMA, np.linspace(0.5, 2, 8)),
    "given, common sigma": lambda: run(regression(residual="common"), SIGMA, 1.5),
    "no rows": lambda: without_rows(run(regression())),
    "format 1, regression": lambda: bs.load(SAVED / "regression.nc"),
}


def flat(draws):
    return draws.to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)


def residuals(fit, y):
    """Standardised by the stored beta and sigma. A graph with known matrices whitens y itself."""
    rows = fit.model.groups.rows
    X, se = (rows.whitened()[:, :-1], None) if rows.covariances else (rows.X, rows.se)
    beta = np.concatenate(fit.stored["posterior"]["beta"].to_numpy())[:, rows.codes]
    sd = np.concatenate(fit.sigmas)[:, rows.codes] * (1 if se is None else se)
    return (y - (X * beta).sum(-1)) / sd, sd


def posterior_predictive(fit, graph):
    if fit.model.groups.rows is None:
        with pytest.raises(bs.DataError, match="does not hold its rows"):
            pm.sample_posterior_predictive(fit.idata, graph)
        return
    found = pm.sample_posterior_predictive(fit.idata, graph, random_seed=1)["posterior_predictive"]
    z = residuals(fit, flat(found[graph.observed_RVs[0].name]))[0]
    assert stats.kstest(z, "norm").pvalue.min() > 1e-5
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-4


def log_likelihood(fit, graph):
    name, rows = graph.observed_RVs[0].name, fit.model.groups.rows
    found = flat(pm.compute_log_likelihood(fit.idata, model=graph)["log_likelihood"][name])
    expected = np.concatenate(fit.log_likelihood())
    if rows is not None:
        z, sd = residuals(fit, fit.idata["observed_data"][name].to_numpy())
        expected = stats.norm.logpdf(z) - np.log(sd)
    np.testing.assert_allclose(found, expected, atol=1e-4 if fit.variances_fixed else 1e-8)


def log_prior(fit, graph):
    """Ours are PyMC's for the top-level priors. Its corr is in other coordinates."""
    theirs = pm.stats.compute_log_prior(fit.idata, model=graph)["log_prior"]
    ours = fit.idata["log_prior"].to_dataset()
    assert fit.variances_fixed or set(ours) == set(fit.model.hierarchy.subjects)
    for prior in set(ours) - {"corr"}:
        name = fit.model.hierarchy.subjects[prior]
        parts = [flat(theirs[each]) for each in theirs if each.rstrip("_012") == name]
        np.testing.assert_allclose(flat(ours[prior])[:, 0], np.hstack(parts).sum(1), atol=1e-8)


def summary(fit, graph):
    """Only variances that were given, and so are constant, may make ArviZ warn."""
    action = "ignore" if fit.variances_fixed else "error"
    with warnings.catch_warnings(action=action, category=RuntimeWarning):
        found = az.summary(fit.idata, round_to="none")
        _, diagnosed = az.diagnose(fit.idata, return_diagnostics=True)
    expected = fit.summary()[["mean", "sd", "ess_bulk", "r_hat"]]
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, rtol=1e-6)
    if "sample_stats" in fit.stored:
        assert diagnosed["treedepth"]["n_max"] == fit.diagnostics.at_max_depth


def loo(fit, graph):
    """test_leaving_out.py holds these densities to dense algebra, and the scores to refits."""
    units = fit.units()
    expected = np.hstack([units.log_density(fit, at) for at in units.batches])
    order = np.concatenate(units.batches)
    np.testing.assert_allclose(flat(fit.idata["log_likelihood"]["y"])[:, order], expected)
    if "sample_stats" not in fit.stored:  # simulated draws are too far from the data to reweight
        return
    ranked = az.compare({"a": fit.idata, "b": fit.idata}, round_to="none")
    np.testing.assert_allclose(ranked["elpd"], az.loo(fit.idata).elpd)


def psense(fit, graph):
    """The priors that ArviZ scales are those that `bs.power_scaling` does."""
    if fit.variances_fixed:  # only mu has a prior
        assert list(fit.idata["log_prior"]) == ["mu"]
        return
    found, expected = az.psense_summary(fit.idata)["prior"], bs.power_scaling(fit).table["prior"]
    np.testing.assert_allclose(found[expected.index], expected, atol=0.003, rtol=0.05)


def prior_predictive(fit, graph):
    """A flat mu is held at the pooled fit, and the rest follow the model's NumPy simulator."""
    model, rng, rows = fit.model, np.random.default_rng(1), fit.model.groups.rows
    names = [*model.hierarchy.subjects.values(), "beta"] if rows is None else None
    found = pm.sample_prior_predictive(500, graph, names, random_seed=1)
    expected = regression_replicates.draw_prior(model, 500, rng, flat(found["prior"]["mu"])[0])
    for name in set(expected) & set(found["prior"]):
        assert stats.ks_2samp(flat(expected[name]), flat(found["prior"][name])).pvalue.min() > 1e-5
    if rows is not None:
        y = flat(found["prior_predictive"][graph.observed_RVs[0].name])
        z = residuals(as_fit(model, found["prior"].to_dataset()), y)[0]
        assert stats.kstest(z.ravel(), "norm").pvalue > 1e-4


def drawing(fit, graph):
    """The graph can be drawn, and ArviZ draws each usual plot."""
    assert "mu --> beta" in pm.model_to_mermaid(graph)
    checks, names = bs.predictive(fit, seed=1).idata, [n for n in fit.names if n in ("mu", "corr")]
    plots = [
        az.plot_forest(fit.idata, var_names=fit.names),
        az.plot_trace_dist(fit.idata, var_names=names),
        az.plot_ppc_dist(checks, num_samples=3),
        az.plot_prior_posterior(checks, var_names="beta", coords={"coefficient": "Intercept"}),
    ]
    assert all(plot.viz["figure"].item().axes for plot in plots)
    plt.close("all")


CALLS = [
    *[posterior_predictive, log_likelihood, log_prior, summary, loo],
    *[psense, prior_predictive, drawing],
]
