"""What a PyMC user types, with default arguments, gives the right numbers on every kind of fit.

A row of `FITS` is a fit, and each function in `CALLS` makes some calls and checks their values.
A new kind of model joins through `MODELS` in test_contract.py.
"""

import pickle
import re
import tracemalloc
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.core.arrays import set_frozen
from bayesstrata.strata.sampler.forms import FORMS
from tests.regression import usual_calls
from tests.strata.dense import medicaid
from tests.test_contract import EVENTS, EXACT, MODELS, TRIALS

pytestmark = [
    pytest.mark.mcmc,
    pytest.mark.filterwarnings("error::UserWarning"),
    # With few strata ArviZ rightly doubts some, and `loo` below holds the others to the truth.
    pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto"),
]
SAVED = Path(__file__).parent / "saved" / "format_1"
Y, SE = [3, 5, 9, 4, np.nan, 6, 5, 7], np.array([1, 1, 2, 0, 1, 1.5, 2, 1])
ODD = {"census": [4], "unsampled": [5], "weight": np.arange(1, 9)}
AGE = {"age": [1, 4, 2, 3, 2, 0, 1, 2]}


def odd_strata():
    se = np.where(np.isnan(Y), np.nan, SE)
    return bs.Anchored(bs.Strata(Y, se, covariates=AGE, **ODD), "half-normal(3)")


def correlated():
    strata = bs.Strata(Y, covariance=np.outer(SE, SE) * (0.3 + 0.7 * np.eye(8)), **ODD)
    return bs.GeneralModel(strata, "half-normal(3)", T=np.eye(8) + 0.5, h=np.linspace(0, 1, 8))


def clustered():
    strata = bs.Strata(np.nan_to_num(Y), SE + 0.5, ODD["weight"], cluster=list("aabbbccd"))
    return bs.Anchored(strata, "half-normal(3)")


def clustered_counts():
    events, trials = [*EVENTS, 8, 9, 2], [*TRIALS, 12, 30, 25]
    return bs.Proportions(events, trials, ODD["weight"], cluster=list("aabbbccd"), covariates=AGE)


def odd_counts():
    events, trials = [*EVENTS, 0, 9.5, 2], [*TRIALS, 0, 30.2, 25]
    return bs.Proportions(events, trials, ODD["weight"], unsampled=[6], covariates=AGE, mu="flat")


def sampled(model, form):
    with warnings.catch_warnings(action="ignore", category=bs.FitWarning):
        return model.sample(seed=1, draws=300, form=form, target_accept=0.95)


FITS = {
    **{kind: lambda kind=kind: MODELS[kind]().exact() for kind in EXACT},
    "census, unsampled and covariates": lambda: odd_strata().exact(),
    "correlated": lambda: correlated().exact(),
    "fixed tau": lambda: bs.Model1(medicaid(), 2, "normal(15, 5)").exact(),
    "improper tau": lambda: bs.Model1(odd_strata().strata, "uniform", "normal(5, 3)").exact(),
    "clusters": lambda: clustered().exact(),
    "clusters of counts": lambda: sampled(clustered_counts(), "conditional"),
    "effective counts": lambda: odd_counts().exact(),
    **{
        form: lambda form=form: sampled(bs.Model1(medicaid(), "half-normal(5)"), form)
        for form in FORMS
    },
    **{
        f"format 1, {name}": lambda name=name: bs.load(SAVED / f"{name}.nc")
        for name in ["strata_exact", "strata_mcmc", "anchored_proportions", "double_zero"]
    },
}
QUICK, COMPILED = ["census, unsampled and covariates", "no rows"], ["Model1", "OddsRatios"]


@cache
def fitted(name):
    fit = (FITS | usual_calls.FITS)[name]()
    if fit.method == "exact" and name not in [*COMPILED, *ROUTES]:  # PyMC loops over the draws
        set_frozen(fit, stored=fit.bare_draws(250, seed=1))
    return fit, fit.model.to_pymc()


def flat(draws):
    return draws.to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)


def eta_of(fit):
    return fit.model.link.to_eta(flat(fit.stored["posterior"]["theta"]))


def observed(model, graph):
    """The strata that have a y. An unsampled one has none, or else a count of 0 out of 0."""
    (dim,) = graph.named_vars_to_dims["y"]
    return model.strata.labels.isin(graph.coords[dim])


def own_stream():
    """Not the random numbers that made any fit's thetas."""
    return np.random.default_rng([1, 16])


def is_normal(model):
    return model.has_closed_form or bool(model.strata.clusters and model.has_exact)


def assert_same_distribution(found, expected):
    """Each column's mean, and its mean distance from there, differ only by chance."""
    centre = expected.mean(0)
    for gaps in (found - expected, abs(found - centre) - abs(expected - centre)):
        assert (abs(gaps.mean(0)) <= 4.5 * gaps.std(0) / len(gaps) ** 0.5 + 1e-9).all()


def posterior_predictive(fit, graph):
    """New data at each draw of theta, as the likelihood's own NumPy code makes them."""
    pm.sample_posterior_predictive(fit.idata, graph, extend_inferencedata=True, random_seed=1)
    found, model = fit.idata["posterior_predictive"]["y"], fit.model
    expected = model.likelihood.draw(eta_of(fit), own_stream())
    used = observed(model, graph)
    assert_same_distribution(flat(found), expected[:, used])
    np.testing.assert_array_equal(fit.idata["observed_data"]["y"], model.likelihood.y[used])


def log_likelihood(fit, graph):
    """PyMC's answer is given theta. The fit keeps its own, which is not."""
    before, model, strata = fit.idata["log_likelihood"]["y"].copy(), fit.model, fit.model.strata
    found = flat(pm.compute_log_likelihood(fit.idata, model=graph)["log_likelihood"]["y"])
    if strata.covariance is None:
        expected = model.likelihood.log_density(eta_of(fit))[:, observed(model, graph)]
    else:
        noisy = strata.sampled & ~strata.census
        errors, Sigma = (eta_of(fit) - strata.estimate)[:, noisy], strata.covariance
        expected = stats.multivariate_normal.logpdf(errors, cov=Sigma[noisy][:, noisy])[:, None]
    np.testing.assert_allclose(found, expected, atol=1e-8)
    xr.testing.assert_identical(fit.idata["log_likelihood"]["y"], before)


def log_prior(fit, graph):
    """PyMC's answer has the fit's top-level priors, and the thetas' layer, which the fit omits."""
    theirs = pm.stats.compute_log_prior(fit.idata, model=graph)["log_prior"]
    ours = fit.idata["log_prior"].data_vars
    left_out = {name for name in theirs.data_vars if flat(theirs[name]).any()} - set(ours)
    assert {graph.named_vars_to_dims[name][0] for name in left_out} - {"cluster"} == {"stratum"}
    for name in ours:
        np.testing.assert_allclose(flat(ours[name])[:, 0], flat(theirs[name]).sum(1), atol=1e-8)


def textbook_forms(fit, graph):
    """The two forms have one prior, but for the Jacobian of theta = mean + tau z."""
    if "z" not in graph:
        return
    draws, totals = fit.idata.isel(draw=slice(20)), []
    for each in (graph, fit.model.to_pymc("centred")):
        terms = pm.stats.compute_log_prior(draws, model=each, extend_inferencedata=False)
        totals.append(sum(flat(terms[name]).sum(1) for name in terms))
    jacobian = len(fit.model.strata) * np.log(flat(draws["posterior"]["tau"])[:, 0])
    assert np.ptp(totals[0] - jacobian - totals[1]) < 1e-6


def summary(fit, graph):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant's R-hat
        found, (_, diagnosed) = (
            az.summary(fit.idata, round_to="none"),
            az.diagnose(fit.idata, return_diagnostics=True),
        )
    expected = fit.summary(["theta_s", "theta"])
    found = found.loc[expected.index]
    assert (abs(found["mean"] - expected["mean"]) <= 4.5 * found["mcse_mean"] + 1e-9).all()
    if fit.method == "mcmc":
        run = fit.stored["sample_stats"]
        assert diagnosed["divergent"]["n_divergent"] == run["diverging"].sum()
        assert diagnosed["treedepth"]["n_max"] == run["maxdepth_reached"].sum()
    assert not {"z", "log_odds"} & {name.partition("[")[0] for name in fit.to_dict()["summary"]}


def by_dense_algebra(model, draw):
    """log p(Y_i | the other Y), from the joint density with and without each estimate."""
    strata, (Z, T, h, x) = model.strata, model.population[:4]
    mean = Z @ draw["mu"].ravel() + h + (0 if x is None else draw["beta"] * x)
    C = np.diag(np.nan_to_num(strata.variance)) if strata.covariance is None else strata.covariance
    C = C + draw["tau"] ** 2 * (np.diag(T) if T.ndim == 1 else T)
    if strata.clusters:
        C = C + draw["tau_cluster"] ** 2 * np.equal.outer(*[strata.clusters.index] * 2)

    def joint(at):
        return stats.multivariate_normal.logpdf(strata.estimate[at], mean[at], C[at][:, at])

    rows = np.flatnonzero(strata.sampled)
    return [joint(rows) - joint(rows[rows != row]) for row in rows]


def by_a_grid(model, draw):
    """The centred graph's own densities, summed over each stratum's eta."""
    graph = pm.model.transform.conditioning.remove_value_transforms(model.to_pymc("centred"))
    *above, layer = graph.free_RVs
    terms = graph.logp([layer, graph["y"]], sum=False)
    density = graph.compile_fn(terms, inputs=graph.value_vars, on_unused_input="ignore")
    point, used = {rv.name: draw[rv.name] for rv in above}, observed(model, graph)
    steps = np.linspace(-7.5, 6.5, 500)[:, None]
    eta, width = model.likelihood.rough_estimate() + 0.1 * np.sinh(steps), 0.1 * np.cosh(steps)
    to_layer = model.link.to_theta if layer.name == "theta" else np.asarray
    width = width * (to_layer(eta + 1e-4) - to_layer(eta - 1e-4)) / 2e-4 * (14 / 499)
    values = [density(point | {layer.name: row}) for row in to_layer(eta)]
    joint = np.array([prior[used] + likelihood for prior, likelihood in values])
    return special.logsumexp(joint, 0, width[:, used])[model.likelihood.informative[used]]


def integrated_likelihood(fit, graph):
    """The fit's own pointwise likelihood has theta integrated out."""
    posterior = fit.stored["posterior"].to_dataset().isel(chain=0)
    at = posterior["tau"].to_numpy().argsort()[-10]
    draw = {name: each[at].to_numpy() for name, each in posterior.items()}
    expected = (by_dense_algebra if is_normal(fit.model) else by_a_grid)(fit.model, draw)
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"][0, at], expected, atol=1e-4)


def loo(fit, graph):
    """Where ArviZ trusts itself, it gives the exact score of leaving a stratum out."""
    found, n = az.loo(fit.idata, pointwise=True), flat(fit.idata["posterior"]["tau"]).size
    ranked = az.compare({"a": fit.idata, "b": fit.idata}, round_to="none")
    np.testing.assert_allclose(ranked["elpd"], found.elpd)
    if n < 1000 or not fit.model.has_closed_form:
        return
    exact = bs.leave_one_out(fit).table["log_score"].to_numpy()
    ratios = fit.idata["log_likelihood"].to_dataset().map(lambda each: np.exp(-each))
    error = (az.mcse(ratios)["y"] / ratios["y"].mean(["chain", "draw"])).to_numpy()
    trusted = found.pareto_k.to_numpy() < 0.5
    assert trusted.any()
    assert (abs(found.elpd_i - exact) < 4.5 * error)[trusted].all()


def psense(fit, graph):
    """ArviZ scales the top-level priors alone, even once PyMC has worked out the others."""
    theirs = pm.stats.compute_log_prior(fit.idata, model=graph)
    top = [name for name in fit.model.priors() if name in theirs["log_prior"]]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant's row
        found = az.psense_summary(fit.idata, round_to=6).loc["theta_s", "prior"]
    expected = az.psense(theirs, var_names=["theta_s"], group_var_names=top)["theta_s"]
    assert found == pytest.approx(expected.item(), abs=1e-5)


def prior_predictive(fit, graph):
    """An improper prior's parameter is held, and the rest follow the model's NumPy simulator."""
    found, model = pm.sample_prior_predictive(1000, graph, random_seed=1), fit.model
    prior, rng = found["prior"], own_stream()
    held = {name: flat(prior[name])[0] for name in ("mu", "tau")}
    parameters = model.simulator.draw_prior(1000, rng, held)
    expected = flat(model.simulator.new_data(parameters, rng))[:, observed(model, graph)]
    for ours, theirs in [
        (expected, found["prior_predictive"]["y"]),
        (flat(parameters["tau"]), prior["tau"]),
    ]:
        assert stats.ks_2samp(ours, flat(theirs)).pvalue.min() > 1e-5
    assert (np.ptp(flat(prior["mu"]), 0) == 0).all() == (str(model.mu_prior) == "flat")


def drawing(fit, graph):
    """There is a path of arrows from mu to y."""
    arrows, reached = re.findall(r"(\w+) --> (\w+)", pm.model_to_mermaid(graph)), {"mu"}
    for _ in arrows:
        reached |= {child for parent, child in arrows if parent in reached}
    assert {"theta", "theta_s", "y"} <= reached


CALLS = [
    *[posterior_predictive, log_likelihood, log_prior, summary, integrated_likelihood, loo],
    *[textbook_forms, psense, prior_predictive, drawing],
]
# These rows differ from others only in where their draws came from.
ROUTES = [name for name in FITS if name in FORMS or name.startswith("format 1")]
READING_THE_DRAWS = [posterior_predictive, log_likelihood, summary, integrated_likelihood]


@pytest.fixture
def uncompiled():
    """Compiling each graph would take ten times as long as running it in Python."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize(
    ("name", "call"),
    [
        pytest.param(name, call, marks=[] if name in QUICK else pytest.mark.slow)
        for fits, calls in [(FITS, CALLS), (usual_calls.FITS, usual_calls.CALLS)]
        for name in fits
        for call in calls
        if name not in ROUTES or call in READING_THE_DRAWS
    ],
)
def test_the_usual_calls(name, call, request):
    fit, graph = fitted(name)
    if name not in COMPILED:
        request.getfixturevalue("uncompiled")
    call(fit, graph)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Anchored", "Proportions", "correlated"])
def test_the_centred_graph_reads_the_same_draws(name, uncompiled):
    fit = fitted(name)[0]
    for call in (posterior_predictive, log_likelihood, log_prior):
        call(replace(fit), fit.model.to_pymc("centred"))


@pytest.mark.parametrize("form", ["conditional", "marginal", "collapsed"])
def test_a_samplers_own_form_gives_no_wrong_numbers(form, uncompiled):
    fit = bs.Model1(medicaid()).exact()
    graph = fit.model.to_pymc(form)
    with pytest.raises(KeyError, match="z_tau"):
        pm.compute_log_likelihood(fit.idata, model=graph)
    with pytest.warns(UserWarning, match="Potentials"):
        assert not pm.sample_posterior_predictive(fit.idata, graph).children
    with pytest.warns(UserWarning, match="Potentials"), pytest.raises(NotImplementedError):
        pm.sample_posterior_predictive(fit.idata, graph, var_names=["tau"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["centred", "noncentred"])
def test_a_textbook_form_with_a_census_samples_the_exact_posterior(form):
    model = bs.Model1(odd_strata().strata, "log-normal(0.5, 0.2)")
    assert model.sample(form=form, seed=1, target_accept=0.95).validation.passed


def test_the_graphs_z_can_be_replaced_by_another_layer():
    with bs.Model1(medicaid()).to_pymc() as graph:
        t = pm.StudentT("t", nu=3, dims="stratum")
    assert {rv.name for rv in pm.do(graph, {"z": t}).free_RVs} == {"mu", "tau", "t"}


@pytest.mark.slow
def test_new_thetas_give_the_exact_leave_one_out_p_values(uncompiled):
    fit = bs.Model1(bs.Strata([3, 5, 9, 4, 6, 5, 7, 2], [1, 1, 2, 2, 1, 2, 1, 1])).exact()
    idata, graph = fit.idata, fit.model.to_pymc()
    options = {"sample_vars": ["z", "y"], "extend_inferencedata": True, "random_seed": 1}
    pm.sample_posterior_predictive(idata, graph, **options)
    below = az.loo_pit(idata)["y"].to_numpy()
    exact = bs.leave_one_out(fit).table["p_value"]
    np.testing.assert_allclose(np.minimum(below, 1 - below), exact / 2, atol=4 * 0.5 / 2000**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Anchored", "Proportions", "conditional"])
def test_the_usual_plots(name, uncompiled):
    fit, graph = fitted(name)
    posterior_predictive(fit := replace(fit), graph)  # a copy, without the groups of other tests
    plots = [az.plot_forest, az.plot_ppc_interval, partial(az.plot_psense_dist, var_names="tau")]
    for plot in plots + [az.plot_energy] * (fit.method == "mcmc"):
        assert plot(fit.idata, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


def test_nothing_is_sensitive_to_flat_priors():
    idata = bs.Model1(medicaid(), tau=2).exact().idata
    assert not az.psense_summary(idata, var_names=["theta_s", "mu"])["prior"].any()


def test_the_large_groups_cost_nothing_until_they_are_read():
    rng = np.random.default_rng(1)
    fit = bs.Model1(bs.Strata(rng.normal(0, 2, 1000), np.ones(1000))).exact()
    size, _ = fit.stored["posterior"]["theta"].nbytes, fit.model.to_pymc()
    repr(bs.Model1(medicaid()).exact().idata)  # so that no import is counted
    tracemalloc.start()
    repr(fit.idata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * size
    assert len(pickled := pickle.dumps(fit)) < 1.1 * size
    assert pickle.loads(pickled).idata["log_likelihood"].equals(fit.idata["log_likelihood"])


def test_a_saved_fit_keeps_the_users_groups_and_works_out_its_own_again(tmp_path):
    fit = bs.Anchored(medicaid()).exact()
    fit.idata["mine"] = xr.Dataset({"answer": 42})
    fit.save(tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as plain:
        # Without z, PyMC would predict new strata.
        xr.testing.assert_equal(plain["posterior"]["z"], fit.idata["posterior"]["z"])
    loaded = bs.load(tmp_path / "fit.nc")
    assert "z" not in loaded.stored["posterior"]
    xr.testing.assert_equal(loaded.idata, fit.idata)
    fit.idata.to_netcdf(tmp_path / "whole.nc")
    with az.from_netcdf(tmp_path / "whole.nc") as whole:
        assert az.loo(whole).elpd == az.loo(fit.idata).elpd
