"""The PyMC forms with clusters: their densities, their draws, and the validation of those."""

import numpy as np
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.strata.sampler import by_scores
from tests.strata.clusters.test_cluster_posterior import CLUSTER, MODELS, SE, W, Y, metadat, strata

pytestmark = [pytest.mark.mcmc, pytest.mark.filterwarnings("error::bayesstrata.FitWarning")]
EVENTS, TRIALS = (
    np.array([0, 9, 2, 14, 7, 1, 3, 5, 20]),
    np.array([12, 30, 25, 28, 15, 40, 33, 9, 35]),
)
DENSITIES = MODELS | {
    "bounded": lambda: bs.Model1(strata(), "uniform(0, 3)", tau_cluster="uniform(0.1, 2)"),
    "counts": lambda: bs.Proportions(EVENTS, TRIALS, W, cluster=CLUSTER, anchored=True),
}


def log_density(model, tau=None, tau_cluster=None, mu=None, beta=0, mu_cluster=None, theta=None):
    """By SciPy, of the parameters that are given, with the rest integrated out."""
    total, spreads, data = stats.cauchy.logpdf(beta).sum(), [], model.strata
    for value, prior in (tau, model.tau_prior), (tau_cluster, model.tau_cluster_prior):
        spreads.append(prior.value if value is None else value.item())
        total += 0 if value is None else prior.logpdf(value.item())
    if isinstance(model.mu_prior, bs.priors.Normal):
        total += stats.norm.logpdf(mu, *model.mu_prior.arrays(len(mu))).sum()
    (Z, T, h, x), (tau, tau_cluster), seen = model.population[:4], spreads, data.sampled
    C, mean = np.eye(5)[data.clusters.index], Z @ mu + h + (0 if x is None else beta * x)
    Sigma = np.diag(data.variance) if data.covariance is None else data.covariance
    if theta is None:
        V = (Sigma + tau**2 * np.diag(T) + tau_cluster**2 * C @ C.T)[np.ix_(seen, seen)]
        return total + stats.multivariate_normal.logpdf(Y[seen], mean[seen], V)
    alpha = mu_cluster - (data.weight * mean) @ C / (data.weight @ C)
    total += stats.norm.logpdf(alpha, 0, tau_cluster).sum()
    total += stats.norm.logpdf(theta, mean + C @ alpha, tau * np.sqrt(T)).sum()
    if not model.has_exact:
        return total + stats.binom.logpmf(EVENTS, TRIALS, special.expit(theta)).sum()
    return total + stats.multivariate_normal.logpdf(Y[seen], theta[seen], Sigma[np.ix_(seen, seen)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["Model 2", "Anchored", "correlated", "bounded", "tau fixed", "counts"]
)
def test_every_form_has_the_models_density(case):
    """A form's log density less its numerical Jacobian is SciPy's, up to one constant."""
    model = DENSITIES[case]()
    for form in ["centred", "noncentred", "conditional", *["marginal"] * model.has_exact]:
        assert np.ptp(list(gaps(model, model.to_pymc(form)))) < 1e-4, form


def gaps(model, graph):
    fixed = [name for name, prior in model.priors().items() if prior.startswith("fixed")]
    names = ["tau", "tau_cluster", "mu", "beta", "mu_cluster", "theta"]
    names = [name for name in names if name in graph.named_vars and name not in fixed]
    outputs = [graph.logp(), *graph.replace_rvs_by_values([graph[name] for name in names])]
    function = graph.compile_fn(outputs, inputs=graph.value_vars, mode="FAST_COMPILE")
    lengths = {name: len(values) for name, values in graph.coords.items()}
    shapes = {
        graph.rvs_to_values[rv].name: [
            lengths[dim] for dim in graph.named_vars_to_dims.get(rv.name, [])
        ]
        for rv in graph.free_RVs
    }
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])

    def at(point):
        parts = zip(shapes.items(), np.split(point, ends[:-1]), strict=True)
        logp, *values = function({name: part.reshape(shape) for (name, shape), part in parts})
        values = dict(zip(names, map(np.ravel, values), strict=True))
        return logp, values | (
            {"theta": model.link.to_eta(values["theta"])} if "theta" in names else {}
        )

    for point in np.random.default_rng(1).normal(0, 0.7, (3, ends[-1])):
        logp, values = at(point)
        steps = 1e-5 * np.eye(len(point))
        up, down = (
            [np.hstack([*at(point + s * step)[1].values()]) for step in steps] for s in (1, -1)
        )
        yield (
            logp - np.linalg.slogdet(np.subtract(up, down) / 2e-5)[1] - log_density(model, **values)
        )


@pytest.mark.slow
@pytest.mark.parametrize("case", ["konstantopoulos2011", "assink2016"])
def test_the_default_fit_of_real_data_is_sound(case):
    fit = bs.fit(metadat(case), seed=1)
    assert fit.diagnostics.divergences == 0
    assert fit.validation.passed
    assert {"log(tau_cluster)", "mu_cluster[11]"} <= set(fit.validation.table["quantity"])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["two clusters", "no cluster of two", "no spread", "Anchored"])
def test_spreads_that_the_data_hardly_fix_are_sampled_soundly(case):
    assert MODELS[case]().sample(seed=1).passed


@pytest.mark.slow
def test_the_marginal_form_draws_the_clusters_means_afterwards():
    fit = MODELS["plain"]().sample(seed=1, form="marginal")
    assert "(theta_s, mu_cluster, theta) were drawn" in fit.validation.verdict
    found, exact = fit.summary("mu_cluster"), fit.model.exact().summary("mu_cluster")
    assert (abs(found["mean"] - exact["mean"]) < 4 * found["mcse_mean"]).all()


@pytest.mark.slow
def test_validation_catches_planted_faults(monkeypatch):
    model = MODELS["plain"]()
    fit = model.sample(seed=1)
    assert not fit.validate(against=model.with_priors(tau_cluster="half-normal(1)")).passed
    assert not fit.validate(against=bs.Model1(bs.Strata(Y, SE))).passed
    assert not fit.validate(against=bs.Model1(bs.Strata(Y, SE, cluster=list("abacbddce")))).passed

    for name, wrongly in {
        "tau_cluster": lambda x: 1.1 * x,
        "mu_cluster": lambda x: x + 0.1,
    }.items():
        draws = fit.stored.copy(deep=True)
        draws["posterior"][name].data[:] = wrongly(draws["posterior"][name].data)
        table = model.fit_of(draws).validation.table
        assert table.loc[~table["passed"], "quantity"].str.contains(name).tolist()[:1] == [True]

    # The sampler's target alone gets a prior on tau_cluster that is too narrow.
    honest = by_scores.within_support

    def too_narrow(name, prior, t):
        return honest(name, prior.scaled(0.5 if name == "tau_cluster" else 1), t)

    monkeypatch.setattr(by_scores, "within_support", too_narrow)
    with pytest.warns(bs.FitWarning, match="disagree"):
        model.sample(seed=1)


@pytest.mark.slow
def test_large_counts_agree_with_the_normal_model_and_are_marked_as_not_validated(tmp_path):
    trials, priors = 100 * TRIALS, {"tau": "half-normal(1)", "mu": "normal(0, 3)"}
    events = np.round(trials * special.expit(Y / 2 - 1))
    fit = bs.Proportions(events, trials, cluster=CLUSTER, **priors).sample(seed=1)
    se = np.sqrt(1 / events + 1 / (trials - events))
    log_odds = bs.Strata(special.logit(events / trials), se, cluster=CLUSTER)
    names = ["mu", "tau", "tau_cluster", "mu_cluster"]
    found, exact = (
        fit.summary(names),
        bs.Model1(log_odds, **priors, tau_cluster="half-normal(1)").exact().summary(names),
    )
    assert (abs(found["mean"] - exact["mean"]) < 4 * found["mcse_mean"] + 0.01 * exact["sd"]).all()
    assert fit.validation.passed is None
    assert "not validated" in fit.validation.verdict
    fit.save(path := tmp_path / "fit.nc")
    assert str(bs.load(path)) == str(fit)
    assert "Not shown" not in fit.report()
