from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesstrata as bs
from bayesstrata.analyses import reweighting
from bayesstrata.analyses.reweighting import describe_weighted

pytestmark = pytest.mark.mcmc
Y, N = np.array([0, 3, 12, 7, 21]), np.array([15, 20, 40, 35, 60])


@pytest.fixture(scope="module")
def fit():
    return bs.Proportions(Y, N, [1, 3, 6, 2, 1], anchored=False).sample(seed=1, draws=2000)


@pytest.fixture(scope="module")
def regression():
    groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    return bs.RandomCoefficients(groups).sample(seed=1)


def from_draws(fit, priors, executor=None):
    """The route of a model without an exact answer, on a model that is quick to sample."""
    return reweighting.sensitivity(fit, priors, 0.95, executor)


def assert_row_matches_refit(fit, changes, moved):
    """`moved` is a row that the prior shifts by so much that ignoring the weights would fail."""
    result = from_draws(fit, {"other": changes})
    assert result.priors.loc["other", "method"] == "reweighted"
    refit = replace(fit.model, **changes).sample(seed=2)
    error = np.sqrt(1 / result.priors.loc["other", "ess_bulk"] + 1 / refit.diagnostics.ess_bulk)
    assert error < 0.06
    assert result.movement.loc[moved, "shift"] > 8 * error
    for name in fit.names:
        expected = refit.summary(name)
        found = result.summary(name).to_numpy()
        gaps = np.abs(found - expected.iloc[:, :5].to_numpy()) / expected[["sd"]].to_numpy()
        # Each statistic's standard error over the mean's, allowing for skewed posteriors.
        assert (gaps < 4 * error * np.array([1, 1.5, 4, 1.3, 4])).all(), name


@pytest.mark.parametrize(
    ("changes", "moved"), [({"tau": "half-normal(0.4)"}, "tau"), ({"mu": "normal(0, 0.7)"}, "mu")]
)
def test_reweighted_counts_match_refits(fit, changes, moved):
    assert_row_matches_refit(fit, changes, moved)


def test_a_reweighted_regression_matches_a_refit(regression):
    changes = {"sd": {"Days": "half-t(3, 3)"}, "corr": 4.0}
    assert_row_matches_refit(regression, changes, "sd[Days]")


def test_a_distant_prior_is_refitted_wherever_the_job_runs(fit):
    priors = {"far": "normal(3, 0.1)", "same": {}}
    result = from_draws(fit, priors)
    assert result.priors["method"].tolist() == ["refitted", "the fit"]
    assert result.priors.loc["far", "pareto_k"] > 0.7
    assert result.summary("mu").loc["far", "mean"] > 2.8
    assert result.passed
    with ThreadPoolExecutor(2) as executor:
        elsewhere = from_draws(fit, priors, executor=executor)
    np.testing.assert_array_equal(elsewhere.table, result.table)


def test_a_bounded_prior_is_reweighted(fit):
    result = from_draws(fit, {"bounded": "uniform(0.3, 1)"})
    tau = result.summary("tau").iloc[0]
    assert result.priors["method"].item() == "reweighted"
    assert 0.3 < tau["lower"] < tau["upper"] < 1


@pytest.mark.slow
def test_a_prior_that_reaches_past_the_draws_is_refitted():
    fit = bs.Proportions(Y, N, tau="uniform(0, 0.5)").sample(seed=1)
    priors = {"wider": "uniform(0, 3)", "narrower": "uniform(0, 0.4)", "fixed": 0.2}
    result = from_draws(fit, priors)
    assert result.priors["method"].tolist() == ["refitted", "reweighted", "refitted"]
    assert result.summary("tau").loc["wider", "median"] > 0.5


def test_failed_refits_are_reported():
    with pytest.warns(bs.FitWarning):
        short = bs.Proportions(Y, N).sample(seed=1, draws=30)
    with pytest.warns(bs.FitWarning, match="Under 'narrow'"):
        assert not from_draws(short, {"narrow": "half-normal(0.5)"}).passed


def test_the_default_set_for_a_regression(regression):
    result = bs.sensitivity(regression)
    days = result.summary("sd[Days]")["mean"]
    assert days["sd / 4"] < days["chosen"] < days["sd x 4"]
    assert "mu[" in result.verdict


def test_bad_priors_are_named(fit, regression):
    with pytest.raises(bs.DataError, match="In the prior 'a': There is no parameter 'sd'"):
        from_draws(fit, {"a": {"sd": 1}})
    with pytest.raises(bs.DataError, match=r"In the prior 'b'.*improper"):
        bs.sensitivity(regression, {"b": "flat"})
    with pytest.raises(bs.DataError, match="no variable 'beta'"):
        bs.power_scaling(fit, "beta")


def test_whole_weights_act_as_repeated_draws():
    rng = np.random.default_rng(0)
    draws, counts, p = rng.normal(size=(2, 5000)), rng.integers(0, 4, 5000), np.array([0.1, 0.5])
    repeated = np.repeat(draws, counts, axis=1)
    expected = [repeated.mean(1), repeated.std(1), *np.quantile(repeated, p, axis=1)]
    found = describe_weighted(draws, counts / counts.sum(), p)
    np.testing.assert_allclose(found.T, expected, atol=2e-3)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_power_scaling_is_arvizs_on_the_top_level_priors(fit):
    import arviz as az

    draws = fit.idata["posterior"].to_dataset()
    log_prior = {
        "mu": draws["mu"].copy(data=stats.norm.logpdf(draws["mu"], 0, 4)),
        "tau": draws["tau"].copy(data=stats.halfnorm.logpdf(draws["tau"])),
    }
    likelihood = {"y": draws["theta"].copy(data=stats.binom.logpmf(Y, N, draws["theta"]))}
    groups = {"log_prior": xr.Dataset(log_prior), "log_likelihood": xr.Dataset(likelihood)}
    idata = xr.DataTree.from_dict({"posterior": draws, **groups})
    table = reweighting.power_scaling(fit, None).table
    for part in ("prior", "likelihood"):
        values = az.psense(idata, group=part)
        expected = np.concatenate([values[name].to_numpy().ravel() for name in fit.names])
        np.testing.assert_allclose(table[part], expected, rtol=1e-6)


@pytest.mark.slow
def test_power_scaling_of_large_strata_matches_the_exact_normal_model():
    n = np.full(5, 20_000)
    tables = [5000, 5600, 4100, 7000, 6100], n, [5000] * 5, n
    priors = {"tau": "half-normal(0.2)", "mu": "normal(0, 0.3)"}
    drawn = bs.power_scaling(bs.OddsRatios(*tables, **priors))
    exact = bs.power_scaling(bs.Model1(bs.log_odds_ratios(*tables), **priors))
    np.testing.assert_allclose(drawn.values.loc[exact.values.index], exact.values, atol=0.02)
    assert exact.values.loc["tau", "prior"] > 0.1


@pytest.mark.slow
def test_power_scaling_is_the_same_in_every_form():
    model = bs.Proportions(5 * Y + 1, 5 * N, tau="log-normal(-1, 0.3)")
    first, *others = (
        reweighting.power_scaling(model.sample(form=form, seed=1, draws=10_000), None).values
        for form in ("conditional", "centred", "noncentred")
    )
    assert first.loc["tau", "prior"] > 0.1
    for other in others:
        np.testing.assert_allclose(other, first, atol=0.02)


def test_power_scaling_flags_a_regression_prior_in_conflict(regression):
    assert bs.power_scaling(regression, "sd").table.loc["sd[Days]", "diagnosis"] == "fine"
    narrow = replace(regression.model, sd={"Days": "half-t(30, 1)"}).sample(seed=1)
    assert "conflict" in bs.power_scaling(narrow, "sd").table.loc["sd[Days]", "diagnosis"]


@pytest.fixture(scope="module")
def under_flat_priors():
    model = bs.Proportions([1, 3, 12, 7, 21], [15, 20, 40, 35, 60], tau="uniform(0, 3)", mu="flat")
    return model.sample(seed=1)


def test_flat_priors_have_nothing_to_scale(under_flat_priors):
    result = bs.power_scaling(under_flat_priors)
    assert not result.table["prior"].any()
    assert result.table["likelihood"].all()
    assert "scaled: none" in result.notes[0]


def test_a_prior_with_a_level_top_is_reweighted(under_flat_priors):
    prior = stats.trapezoid(0.05, 0.6, 0, 3)
    result = from_draws(under_flat_priors, {"level": prior})
    tau = under_flat_priors.values("tau").ravel()
    assert result.priors["method"].item() == "reweighted"
    expected = np.average(tau, weights=prior.pdf(tau))
    assert result.summary("tau")["mean"].item() == pytest.approx(expected)


def test_tempering_a_density_with_a_level_top():
    density = np.minimum(np.random.default_rng(0).normal(size=(4, 1000)), 0)
    expected = np.exp(0.01 * density)
    assert reweighting._tempering(density, 1.01) == pytest.approx(expected / expected.sum())
