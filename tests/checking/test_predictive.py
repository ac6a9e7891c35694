from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import squareform

import bayesstrata as bs
from bayesstrata.priors import HalfNormal, Normal
from bayesstrata.regression import regression_replicates
from tests.reference import cases

GROUPS = ["prior", "prior_predictive", "posterior_predictive", "observed_data"]


def flat(group, name="y"):
    values = group[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def assert_normal(draws, mean, cov):
    """Whitened, the draws have mean 0 and covariance I, within 4.5 Monte Carlo errors."""
    z = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    error = 4.5 / np.sqrt(len(draws))
    assert np.abs(z.mean(1)).max() < error
    assert np.abs(z @ z.T / len(draws) - np.eye(len(z))).max() < error * np.sqrt(2)


def test_replicates_match_dense_algebra():
    Sigma = np.array([[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]])
    T, h = np.array([[1, 0.5, 0.2], [0.5, 2, 0], [0.2, 0, 1]]), np.array([0, 1, -1])
    y = np.array([3, 5, 9])
    model = bs.GeneralModel(bs.Strata(y, covariance=Sigma), 2, Normal(4, 3), h=h, T=T)
    idata = bs.predictive(model.exact(), seed=1, draws=4000).idata
    V = 2**2 * T + 3**2
    assert_normal(flat(idata["prior_predictive"]), 4 + h, V + Sigma)
    gain = V @ np.linalg.inv(V + Sigma)
    mean = 4 + h + gain @ (y - 4 - h)
    assert_normal(flat(idata["posterior_predictive"]), mean, V - gain @ V + Sigma)
    assert idata["prior"].attrs["conditioned_on"] == "nothing"


def test_a_flat_mu_is_held_and_said_to_be():
    fit = bs.Model2(cases.strata("medicaid"), HalfNormal(2)).exact()
    result, mu = bs.predictive(fit, seed=1), fit.summary("mu")["median"].item()
    prior = result.idata["prior"]
    assert "mu" not in prior
    assert f"conditional on mu = {mu:.2f}" in " ".join(str(result).split())
    assert "conditional on mu" in result.idata["prior_predictive"].attrs["conditioned_on"]
    tau = flat(prior, "tau")
    assert stats.kstest(tau, stats.halfnorm(scale=2).cdf).pvalue > 1e-3
    assert_normal(
        (flat(prior, "theta") - mu) / tau[:, None], 0, np.diag(1 / fit.model.strata.weight)
    )


def test_an_improper_tau_is_held_too():
    result = bs.predictive(bs.Model1(cases.strata("medicaid"), "flat").exact())
    assert "conditional on tau" in result.notes[0]
    assert set(result.idata["prior"].data_vars) == {"theta_s", "theta"}


def test_unsampled_strata_have_no_replicates_and_a_census_ties():
    y, se = [1, 2, np.nan, 3, 70.1], [1, 1, np.nan, 1, 0]
    result = bs.predictive(bs.Anchored(bs.Strata(y, se, unsampled=[3], census=[5])).exact())
    assert (
        np.isnan(flat(result.idata["posterior_predictive"])).all(0).tolist() == np.isnan(y).tolist()
    )
    assert result.table.loc["maximum", "p_value"] == 0.5
    assert np.isfinite(result.table).all(axis=None)


def test_finds_strata_related_to_their_weights():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    strata = bs.Strata(x + rng.normal(0, 1.5, 300), np.full(300, 1.5), np.exp(x))
    assert "slope on log weight" in bs.predictive(bs.Model1(strata).exact()).unusual
    explained = bs.Strata(strata.estimate, strata.se, strata.weight, covariates=x)
    assert bs.predictive(bs.Model1(explained).exact()).unusual == []


def test_the_seed_repeats_the_draws_and_the_posterior_is_untouched():
    fit = bs.Anchored(cases.strata("medicaid")).exact()
    posterior = fit.idata["posterior"].to_dataset().copy(deep=True)
    first, again, other = (bs.predictive(fit, seed).table for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    xr.testing.assert_identical(fit.idata["posterior"].to_dataset(), posterior)


def test_neither_the_checks_nor_a_report_change_the_fit():
    fit = bs.Model1(cases.strata("medicaid")).exact(seed=7)
    fit.idata["prior"] = xr.Dataset({"mine": 1.0})
    before = fit.idata.copy(deep=True)
    result = bs.predictive(fit)
    fit.report()
    xr.testing.assert_identical(fit.idata, before)
    assert "tau" in result.idata["prior"]
    assert result.seed == 7


def test_a_large_exact_fit_makes_only_the_draws_needed():
    rng = np.random.default_rng(1)
    fit = bs.Model1(bs.Strata(rng.normal(0, 2, 6000), np.ones(6000))).exact()
    assert bs.predictive(fit, draws=50).idata["posterior"]["theta"].shape == (1, 50, 6000)
    assert "stored" not in vars(fit)


@pytest.mark.parametrize(("draws", "message"), [(0, "10 or more"), (10**9, "past the limit")])
def test_refuses_bad_numbers_of_draws(draws, message):
    with pytest.raises(bs.DataError, match=message):
        bs.predictive(bs.Model1(cases.strata("medicaid")).exact(), draws=draws)


def test_refuses_a_model_in_place_of_a_fit():
    with pytest.raises(bs.DataError, match=r"model\.exact"):
        bs.predictive(bs.Model1(cases.strata("medicaid")))


def assert_arviz_plots(idata):
    import arviz as az
    import matplotlib.pyplot as plt

    assert set(GROUPS) <= set(idata.children)
    plots = [
        az.plot_ppc_dist(idata, num_samples=3),
        az.plot_ppc_dist(idata, group="prior_predictive", num_samples=3),
        az.plot_ppc_interval(idata),
        az.plot_prior_posterior(idata, var_names=["tau" if "tau" in idata["prior"] else "sd"]),
    ]
    for plot in plots:
        figure = plot.viz["figure"].item()
        assert figure.axes[0].has_data()
        plt.close(figure)


def test_arviz_plots_the_groups():
    assert_arviz_plots(bs.predictive(bs.Anchored(cases.strata("medicaid")).exact()).idata)


def small_model(errors="none", intercept=True):
    """Groups of 1, 2, 3 and 8 rows, around the 3 coefficients."""
    rng = np.random.default_rng(1)
    codes = rng.permutation(np.repeat(range(4), [1, 2, 3, 8]))
    known = {
        "none": {},
        "se": {"se": rng.lognormal(size=14)},
        "matrices": {"covariances": [np.eye(n) + 0.7 for n in np.bincount(codes)]},
    }[errors]
    X, y = rng.normal(5, 2, (14, 3 - intercept)), rng.normal(50, 9, 14)
    return bs.RandomCoefficients(bs.Groups.from_arrays(X, y, codes, intercept=intercept, **known))


@pytest.mark.parametrize("errors", ["none", "se", "matrices"])
@pytest.mark.parametrize("intercept", [True, False])
def test_replicated_factors_are_distributed_as_those_of_replicated_rows(errors, intercept):
    model, rng = small_model(errors, intercept), np.random.default_rng(2)
    groups, rows = model.groups, model.groups.rows
    one = regression_replicates.draw_prior(model, 1, rng, np.array([40, 1, 2]))
    repeated = regression_replicates.as_fit(model, one.isel(draw=[0] * 300))
    column = regression_replicates.replicate_factors(repeated, rng)[0]
    name, summary = regression_replicates.group_summary(groups, column)
    direct = regression_replicates.statistics(groups, column) | {name: summary[:, 0]}

    known = {"se": rows.se, "covariances": rows.covariances, "intercept": intercept}
    through_rows = []
    for y in regression_replicates.replicate_rows(repeated, rows, rng)[0]:
        new = bs.Groups.from_arrays(rows.X[:, intercept:], y, rows.codes, **known)
        summary = regression_replicates.group_summary(new, new.R[..., -1])[1]
        through_rows.append(
            regression_replicates.statistics(new, new.R[..., -1]) | {name: summary[0]}
        )
    assert len(direct) >= 5
    for statistic, values in pd.DataFrame(through_rows).items():
        assert stats.ks_2samp(values, direct[statistic]).pvalue > 1e-4


def test_prior_draws_follow_the_stated_priors():
    model = replace(small_model(), corr=3, sd=HalfNormal(2), centre=False)
    prior = regression_replicates.draw_prior(model, 4000, np.random.default_rng(3), np.zeros(3))
    corr, sd = flat(prior, "corr"), flat(prior, "sd")
    # Each correlation of LKJ(eta) in d dimensions is Beta(eta - 1 + d / 2, the same) on (-1, 1).
    for pair in corr.T:
        assert stats.kstest(pair, stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(sd[:, 1], stats.halfnorm(scale=2).cdf).pvalue > 1e-3
    root = sd[..., None] * np.linalg.cholesky([np.eye(3) + squareform(each) for each in corr])
    assert_normal(np.matvec(np.linalg.inv(root), flat(prior, "beta")[:, 2]), 0, np.eye(3))


@pytest.fixture(scope="module")
def sleep():
    frame = bs.datasets.sleepstudy()
    groups = bs.Groups.from_frame(frame, "Reaction", ["Days"], "Subject")
    return frame, bs.RandomCoefficients(groups, "common").sample(seed=1)


@pytest.mark.mcmc
def test_one_residual_sd_does_not_fit_the_sleep_study(sleep):
    frame, fit = sleep
    result = bs.predictive(fit)
    assert {"sd of own residual sd", "residual kurtosis"} <= set(result.unusual)
    by_subject = frame.groupby("Subject")
    slopes = by_subject.apply(lambda rows: np.polyfit(rows["Days"], rows["Reaction"], 1)[0])
    observed = result.table["observed"]
    assert observed["sd of own Days slope"] == pytest.approx(slopes.std(ddof=0))
    assert observed["sd of group mean"] == pytest.approx(by_subject["Reaction"].mean().std(ddof=0))
    assert_arviz_plots(result.idata)


@pytest.mark.mcmc
def test_a_loaded_regression_gets_the_same_checks_by_group(sleep, tmp_path):
    _, fit = sleep
    fit.save(tmp_path / "fit.nc")
    result = bs.predictive(bs.load(tmp_path / "fit.nc"))
    assert_arviz_plots(result.idata)
    pd.testing.assert_frame_equal(result.table, bs.predictive(fit).table.iloc[:4])
    assert result.idata["posterior_predictive"]["group_mean"].shape == (4, 250, 18)
    assert "not held" in str(result)
    assert len(result.plot().axes) == 3


@pytest.mark.mcmc
def test_proportions_are_replicated_as_counts():
    model = bs.Proportions([0, 3, 12], [15, 20, 40], [100, 300, 600])
    result = bs.predictive(model.sample(seed=1))
    y, theta = flat(result.idata["posterior_predictive"]), flat(result.idata["posterior"], "theta")
    assert np.isin(y, np.arange(41)).all()
    assert (np.abs(y.mean(0) - model.trials * theta.mean(0)) < 4.5 * y.std(0) / len(y) ** 0.5).all()
    assert result.table["observed"]["strata with a zero count"] == 1
    assert result.table["observed"]["weighted mean"] == pytest.approx(0.225)


@pytest.mark.mcmc
def test_replicated_tables_keep_their_margins():
    model = bs.OddsRatios([4, 0, 7, 0], [20, 20, 30, 9], [8, 3, 9, 0], [20, 20, 30, 9])
    result = bs.predictive(model.sample(seed=1))
    assert flat(result.idata["prior_predictive"]).max(0).tolist() == [12, 3, 16, 0]
    assert result.table["observed"]["minimum"] == pytest.approx(np.log(0.5 * 17.5 / 20.5 / 3.5))
    assert list(result.replicates.labels) == ["1", "2", "3"]


def test_only_a_proper_prior_is_said_to_put_values_anywhere():
    strata = bs.Strata([3, 5, 9], [1, 1, 2])
    assert "prior puts" not in bs.predictive(bs.Model1(strata).exact(), 1).verdict
    proper = bs.Model1(strata, tau=0, mu="normal(100, 10)").exact()
    words = bs.predictive(proper, 1).verdict.split("between ")[1].replace(";", "").split()
    assert [float(words[0]), float(words[2])] == pytest.approx([80.2, 119.8], abs=3)
