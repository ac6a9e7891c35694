"""Clusters in the data, in the analyses and on the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesstrata as bs
from bayesstrata.cli import main
from bayesstrata.strata.clusters.nested import Nested
from tests.strata.clusters.test_cluster_posterior import (
    CLUSTER,
    MODELS,
    SE,
    W,
    Y,
    correlated,
    metadat,
    strata,
)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (None, ["1", "2", "3", "4"]),
        (list("wxyz"), list("wxyz")),
        (list("abaa"), ["a (1)", "b", "a (2)", "a (3)"]),
        ([1, 1, 2, 2], ["a: 1", "b: 1", "a: 2 (1)", "a: 2 (2)"]),
    ],
)
def test_the_rows_of_a_cluster_need_no_labels_of_their_own(label, expected):
    data = bs.Strata(Y[:4], SE[:4], label=label, cluster=list("abaa"))
    assert data.labels.tolist() == expected
    assert data.to_frame()["cluster"].tolist() == list("abaa")


def test_a_series_of_clusters_is_aligned_with_the_estimates():
    y, cluster = pd.Series(Y, list("rstuvwxyz")), pd.Series(CLUSTER, list("rstuvwxyz"))
    assert bs.Strata(y, SE, cluster=cluster[::-1]).clusters.of_strata.tolist() == CLUSTER


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bs.Strata(Y, SE, label=CLUSTER), r"give the study as cluster \(--cluster\)"),
        (lambda: bs.Strata(Y, SE, cluster=CLUSTER[1:]), "cluster has 8 values"),
        (lambda: bs.Strata(Y, SE, cluster="study"), "use from_frame"),
        (lambda: bs.Strata(Y, SE, cluster=[None, *CLUSTER[1:]]), "cluster is missing in row 1"),
        (lambda: bs.Strata(Y, SE, cluster=["a"] * 9), "At least 2 clusters"),
        (lambda: bs.Strata(Y, [0, *SE[1:]], cluster=CLUSTER, census=[1]), "without error.*row 1"),
        (lambda: bs.Strata(Y, covariance=np.eye(9) + 0.1, cluster=CLUSTER), "another cluster"),
        (lambda: bs.GeneralModel(strata(), T=np.eye(9) + 0.1).exact(), "of the same cluster"),
        (lambda: bs.Model1(bs.Strata(Y, SE), tau_cluster=1), "tau_cluster needs clusters"),
        (lambda: bs.Model1(strata(), tau_cluster="uniform"), "must be proper"),
        (lambda: bs.estimate(strata(), "reml"), "these are in clusters"),
        (lambda: bs.Proportions([1, 2, 3], [9] * 3, cluster=list("aab")).exact(), "Use sample"),
    ],
)
def test_mistakes_are_refused_with_the_remedy(mistake, message):
    with pytest.raises(bs.DataError, match=message):
        mistake()


def test_rows_of_respondents_name_their_stratums_cluster():
    rows = pd.DataFrame({"y": Y[:8], "cell": list("pqrspqrs"), "area": list("abbcabbc")})
    assert bs.Strata.from_units(
        rows, "y", "cell", cluster="area"
    ).clusters.of_strata.tolist() == list("abbc")
    with pytest.raises(bs.DataError, match="not constant in stratum"):
        bs.Strata.from_units(rows.assign(area=CLUSTER[:8]), "y", "cell", cluster="area")


def test_clusters_of_one_get_a_note():
    assert "cannot tell tau from tau_cluster" in str(MODELS["no cluster of two"]().exact())
    assert "cannot tell" not in str(MODELS["plain"]().exact())


def test_the_direct_estimate_needs_no_model_and_so_ignores_the_clusters():
    plain, table = bs.Strata(Y, SE, W), bs.compare_estimators(strata(weight=W)).table
    assert (
        bs.Anchored(strata(weight=W)).exact().direct().equals(bs.Anchored(plain).exact().direct())
    )
    assert table.loc["inverse_variance", "value"] == pytest.approx(np.average(Y, weights=SE**-2))
    assert not table.index.str.match("adaptive|dl|pm|ml|reml").any()


def test_a_new_stratum_is_in_a_new_cluster():
    """So it is like an unsampled stratum only if that has a cluster of its own."""
    y, se, more = [*Y, np.nan, np.nan], [*SE, np.nan, np.nan], [*CLUSTER, "new", "a"]
    fit = bs.Model1(bs.Strata(y, se, cluster=more, unsampled=[10, 11])).exact()
    alone, beside = fit.summary(["theta[10]", "theta[11]"]).to_numpy()
    np.testing.assert_allclose(bs.Model1(strata()).exact().predict().summary().iloc[0], alone, 1e-5)
    assert beside[1] < 0.7 * alone[1]


def without(model, gone):
    """Written out in full, with the priors that all the data gave."""
    data = model.strata
    Sigma = np.diag(data.variance) if data.covariance is None else data.covariance
    y = np.where(gone, np.nan, Y)
    rest = bs.Strata(y, weight=data.given_weight, covariance=Sigma, cluster=CLUSTER, unsampled=gone)
    return replace(model, strata=rest, **model.prior_keywords()).exact()


@pytest.mark.parametrize("model", [bs.Model1(strata()), bs.Model2(correlated())], ids=["1", "2"])
@pytest.mark.parametrize("by", [None, "stratum"])
def test_leaving_out_is_a_refit_without_the_whole_cluster(model, by):
    table, full = bs.leave_one_out(model, by=by).table, model.exact()
    units = model.strata.labels if by else np.array(CLUSTER)
    assert table.index.tolist() == list(dict.fromkeys(units))
    for unit, row in table.iloc[:3].iterrows():
        rest = without(model, gone := np.asarray(units == unit))
        score = full.log_marginal_likelihood - rest.log_marginal_likelihood
        expected = [score, *rest.summary(model.headline).iloc[0, :2]]
        np.testing.assert_allclose(row[["log_score", "mean", "sd"]], expected, atol=1e-5)
        if model.strata.covariance is None:
            true = rest.average(SE**-2 * gone).summary().iloc[0]
            sd = np.sqrt(true["sd"] ** 2 + 1 / (SE[gone] ** -2).sum())
            expected = [np.average(Y, weights=SE**-2 * gone), true["mean"], sd]
            np.testing.assert_allclose(
                row[["estimate", "predicted", "predicted_sd"]], expected, 1e-4
            )


def test_leaving_one_of_three_clusters_out_leaves_no_sd():
    table = bs.leave_one_out(MODELS["three clusters"]()).table
    assert np.isinf(table[["sd", "predicted_sd"]]).all(axis=None)
    assert np.isfinite(table[["mean", "p_value"]]).all(axis=None)


def test_the_pointwise_likelihood_is_that_of_a_stratum_given_all_the_others():
    model, same = bs.Model2(correlated()), np.equal.outer(CLUSTER, CLUSTER)
    V = model.strata.covariance + 0.3**2 * np.diag(W.sum() / W) + 0.8**2 * same

    def joint(at):
        return stats.multivariate_normal.logpdf(Y[at] - 1.5, cov=V[np.ix_(at, at)])

    expected = [joint(np.arange(9)) - joint(np.delete(np.arange(9), i)) for i in range(9)]
    found = model.engine.log_predictive(np.array([[1.5]]), np.array([0.3]), np.array([0.8]))
    np.testing.assert_allclose(found[0], expected)


def test_sensitivity_to_either_prior_is_a_refit():
    model = bs.Model1(strata(weight=W))
    priors = {"a": {"tau": "half-normal(0.2)"}, "b": {"tau_cluster": "half-normal(0.3)"}}
    found = bs.sensitivity(model, priors)
    for name, given in priors.items():
        refit = model.with_priors(**given).exact()
        for quantity in "mu", "tau", "tau_cluster", "mu_cluster[c]":
            expected = refit.summary(quantity).iloc[0]
            np.testing.assert_allclose(found.summary(quantity).loc[name], expected, atol=2e-4)
    usual = bs.sensitivity(model).priors
    assert usual["tau_cluster"].nunique() == 4 and usual["model"].nunique() == 3


def test_the_analyses_of_tau_mix_over_tau_cluster_and_say_so():
    model = bs.Model1(strata())
    trace, sweep = bs.tau_trace(model), bs.sweep(model, scales=[0.1, 10])
    for tau, row in trace.table.iloc[[0, 70, 110]].iterrows():
        expected = bs.Model1(strata(), tau).exact().summary("mu").iloc[0, :2]
        np.testing.assert_allclose(row[["mu", "sd"]], expected, 1e-5)
    expected = bs.Model1(strata(), "half-cauchy(0.1)").exact().summary("mu").iloc[0]
    np.testing.assert_allclose(sweep.table.iloc[0], expected, atol=2e-4)
    bounds = bs.bounds(model)
    ends = trace.table["mu"].agg(["min", "max"])
    np.testing.assert_allclose(bounds.table.loc[1.0], ends, atol=1e-4)
    for result in trace, sweep, bounds:
        assert "tau_cluster" in result.verdict


def test_the_bayes_factor_for_clusters_is_against_the_model_without_them():
    usual, plain = bs.compare_models(strata()).table, bs.Model1(bs.Strata(Y, SE)).exact()
    evidence = usual.loc["tau_cluster = 0", "log_marginal_likelihood"]
    assert evidence == pytest.approx(plain.log_marginal_likelihood, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "Model 2"])
def test_calibration_passes(case):
    result = bs.calibrate(MODELS[case](), 300, seed=1)
    assert result.passed
    assert {"tau_cluster", "mu_cluster[a]"} <= set(result.table.index)


@pytest.mark.slow
def test_calibration_catches_a_fault_in_the_algebra(monkeypatch):
    honest = Nested.condition
    monkeypatch.setattr(Nested, "condition", lambda self, at, omega2: honest(self, at, 4 * omega2))
    assert not bs.calibrate(MODELS["plain"](), 150, seed=1).passed


def test_the_command_line(tmp_path, capsys):
    bs.datasets.school_calendars().to_csv(path := tmp_path / "schools.csv", index=False)
    options = ["--cluster", "district", "--label", "district", "--tau-cluster", "half-normal(1)"]
    assert main(["fit", str(path), *options, "--method", "exact", "--json"]) == 0
    found = pd.DataFrame(json.loads(capsys.readouterr().out)["summary"]).T
    fit = bs.Model1(metadat("konstantopoulos2011"), tau_cluster="half-normal(1)").exact()
    np.testing.assert_allclose(found, fit.summary())
    assert {"theta[11 (1)]", "mu_cluster[644]"} <= set(found.index)
