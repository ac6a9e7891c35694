"""Leave-one-out from draws, against dense algebra, literal refits and exact answers."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.analyses import cross_validation, psis
from bayesstrata.cli import main
from tests.regression.designs import groups_of, simulate, sleep_groups
from tests.regression.test_variance_checks import dense

pytestmark = pytest.mark.mcmc
FRAME = simulate([1, 2, 5, 9, 4, 6], 1, 1).sample(frac=1, random_state=0).reset_index(drop=True)
FRAME = FRAME.assign(x0=lambda f: 20 + 3 * f.x0, se=np.linspace(0.5, 2, len(FRAME)))
MATRICES = {g: 0.7 * np.eye(n) + 0.3 for g, n in FRAME.groupby("g").size().items()}


@pytest.fixture(scope="module")
def sleep():
    return bs.RandomCoefficients(sleep_groups()).sample(seed=1)


def prior_draws(model):
    """Any draws will do for checking a density."""
    from bayesstrata.protocol import as_fit

    return as_fit(model, model.simulator.draw_prior(3, np.random.default_rng(0)))


@pytest.mark.parametrize("known", [{}, {"se": "se"}, {"covariance": MATRICES}])
def test_a_rows_density_is_that_of_dense_matrices(known):
    model = bs.RandomCoefficients(groups_of(FRAME, **known), sigma_spread=None if known else 0.5)
    fit, rows = prior_draws(model), model.groups.rows
    units, found = fit.units("row"), np.empty(len(FRAME))
    for at in units.batches:
        found[at] = units.log_density(fit, at)[1]
    V = dense(rows, fit.roots[0, 1], fit.sigmas[0, 1])
    for members, matrix in zip(rows.members, rows.covariances or (), strict=False):
        V[np.ix_(members, members)] += matrix - np.eye(len(members))
    r = rows.y - rows.X @ fit.values("mu")[:, 0, 1]
    each = [np.delete(np.arange(len(r)), j) for j in range(len(r))]
    rest = [stats.multivariate_normal.logpdf(r[at], cov=V[np.ix_(at, at)]) for at in each]
    np.testing.assert_allclose(found, stats.multivariate_normal.logpdf(r, cov=V) - rest, rtol=1e-6)


@pytest.mark.parametrize("known", [{}, {"se": "se"}])
@pytest.mark.parametrize("by", ["row", "group"])
def test_a_model_without_a_unit_has_the_other_data_and_the_same_priors(known, by):
    model = bs.RandomCoefficients(groups_of(FRAME, **known), "known" if known else "common")
    without = prior_draws(model).units(by).without(3)
    rest = FRAME.drop(index=3) if by == "row" else FRAME[FRAME.g != int(model.groups.labels[3])]
    variances = [[2, 0.1], [0.1, 0.3]], None if known else 1.3
    expected = replace(model, groups=groups_of(rest, **known)).given(*variances)
    np.testing.assert_allclose(without.given(*variances).mu_cov, expected.mu_cov)
    np.testing.assert_allclose(without.given(*variances).mu, expected.mu)
    assert without.priors() == model.priors()
    np.testing.assert_array_equal(without.hierarchy.loading, model.hierarchy.loading)


def log_mean_and_error(log_density):
    """The error allows for chains that are worth a quarter of their length."""
    ratio = np.exp(log_density - log_density.max())
    error = 2 * ratio.std() / ratio.mean() / ratio.size**0.5
    return special.logsumexp(log_density) - np.log(ratio.size), error


def literally(fit, frame, left_out, rng):
    """Fit the other rows afresh, and predict these from draws of a group's own coefficients."""
    priors = {"sd": list(fit.model.hierarchy.sd), "sigma": fit.model.hierarchy.sigma}
    groups = bs.Groups.from_frame(frame[~left_out], "Reaction", ["Days"], "Subject")
    refit, rows = bs.RandomCoefficients(groups, **priors).sample(seed=2), frame[left_out]
    X, y = np.c_[np.ones(len(rows)), rows["Days"]], rows["Reaction"].to_numpy()
    if (label := str(rows["Subject"].iloc[0])) in groups.labels:
        at = refit.idata["posterior"].to_dataset().sel(group_label=label)
        return log_mean_and_error(stats.norm.logpdf(y, at["beta"].data @ X[0], at["sigma"].data))
    typical, spread, *mu = (
        each.ravel()
        for name in ("sigma_typical", "sigma_spread", "mu")
        for each in refit.values(name)
    )
    sigma, root = rng.lognormal(np.log(typical), spread), X @ np.concatenate(refit.roots)
    V, r = root @ root.mT + sigma[:, None, None] ** 2 * np.eye(len(y)), y - (X @ mu).T
    deviance = np.linalg.slogdet(2 * np.pi * V)[1] + np.vecdot(r, np.matvec(np.linalg.inv(V), r))
    return log_mean_and_error(-deviance / 2)


@pytest.mark.parametrize(("by", "unit"), [("row", 17), ("group", "330"), ("group", "332")])
@pytest.mark.slow
def test_the_scores_are_those_of_literal_refits(sleep, by, unit):
    frame = bs.datasets.sleepstudy()
    left_out = frame.index == unit if by == "row" else frame["Subject"].astype(str) == unit
    expected, error = literally(sleep, frame, np.asarray(left_out), np.random.default_rng(0))
    assert error < 0.2
    assert abs(bs.leave_one_out(sleep, by=by).table["log_score"][unit] - expected) < 4 * error


def test_the_scores_and_the_comparison_are_arviz_s(sleep):
    fits = {
        "by group": sleep,
        "one slope": replace(sleep.model, fixed=["Days"]).sample(seed=1),
    }
    with pytest.warns(bs.FitWarning, match="unreliable"):
        ours = bs.compare_models(fits, refits=0)
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = {name: az.loo(fit.idata, pointwise=True) for name, fit in fits.items()}
    # The two differ in the effective sample size that sets the length of the smoothed tail.
    found = ours.results["by group"].table
    np.testing.assert_allclose(found["log_score"], theirs["by group"].elpd_i, atol=0.02, rtol=0.02)
    for name, result in theirs.items():
        result.elpd_i[:], result.elpd = ours.scores[name], ours.scores[name].sum()
    expected = az.compare(theirs, round_to="none")
    assert ours.table.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(ours.table["weight"], expected["weight"], atol=0.005)
    np.testing.assert_allclose(ours.table["difference_se"], expected["dse"], rtol=0.005)
    np.testing.assert_allclose(ours.table["difference"].abs(), expected["elpd_diff"].abs())


def test_refits_go_to_the_worst_are_bounded_and_are_the_same_anywhere(sleep, monkeypatch):
    plain, smoothed = bs.leave_one_out(sleep, by="group"), psis._smoothed

    def doubted(*arguments):
        score, k = smoothed(*arguments)
        return score + 100, k + 5

    monkeypatch.setattr(psis, "_smoothed", doubted)
    with pytest.warns(bs.FitWarning, match="refits=18"):
        found = bs.leave_one_out(sleep, by="group", refits=2)
    with pytest.warns(bs.FitWarning), ThreadPoolExecutor(1) as pool:
        pooled = bs.leave_one_out(sleep, by="group", refits=2, executor=pool)
    pd.testing.assert_frame_equal(found.table, pooled.table)
    refitted = found.table.query("method == 'refitted'")
    assert set(refitted.index) == set(plain.table["pareto_k"].nlargest(2).index)
    np.testing.assert_allclose(
        refitted["log_score"], plain.table["log_score"][refitted.index], 0.01
    )
    assert not found.passed
    assert "18 of 18, and the model was refitted for 2" in found.verdict
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


@pytest.mark.slow
def test_the_command_compares_saved_regressions(sleep, tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.nc") for name in ("slopes", "one")]
    sleep.save(paths[0])
    replace(sleep.model, fixed=["Days"]).sample(seed=1).save(paths[1])
    outputs = ["--json", "--plot", str(tmp_path / "c.png"), "--tables", str(tmp_path / "c.csv")]
    assert main(["check", paths[0], "--against", paths[1], *outputs]) == 0
    got = json.loads(capsys.readouterr().out)
    assert got["leave_one_out"]["elpd"] == pytest.approx(bs.leave_one_out(sleep, by="group").elpd)
    assert got["compare"]["verdict"].startswith("'slopes' predicts a left-out group best")
    assert main(["check", paths[0], "--by", "row"]) == 2
    assert "does not hold its rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: bs.leave_one_out(fit.model), "sample"),
        (lambda fit: bs.leave_one_out(fit.model.ml()), "sample"),
        (lambda fit: bs.leave_one_out(fit, by="Subject"), '"row" or by "group"'),
        (lambda fit: bs.leave_one_out(fit, method="exact"), "no exact"),
        (lambda fit: bs.leave_one_out(fit, refits=-1), "refits"),
        (lambda fit: bs.compare_models(fit), "at least two"),
        (lambda fit: bs.compare_models(fit, fit, prior=[1, 2]), "Only Bayes factors"),
        (lambda fit: bs.compare_models(fit, fit, method="bayes_factor"), "exact answer"),
        (lambda fit: bs.compare_models(fit, bs.Model1(bs.Strata([1, 2], [1, 1]))), "different"),
    ],
)
def test_bad_requests_are_refused(sleep, ask, message):
    with pytest.raises(bs.DataError, match=message):
        ask(sleep)


@pytest.mark.parametrize("by", ["row", "group"])
def test_a_transformed_response_is_other_data(sleep, by):
    logs = bs.Groups.from_formula("log(Reaction) ~ Days", bs.datasets.sleepstudy(), "Subject")
    with pytest.raises(bs.DataError, match="different data"):
        bs.compare_models(sleep, prior_draws(bs.RandomCoefficients(logs)), by=by)


STRATA = bs.Strata([3, 5, 9, 4, 25, 6, 5], [1, 1, 2, 0.5, 1, 1.5, 2], np.arange(1, 8))
COUNTS = [3, 0, 9, 4, 60, 6, 5], [30, 12, 70, 50, 80, 40, 44]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: bs.Anchored(STRATA, "half-normal(3)"),
        lambda: bs.Model1(bs.Strata(STRATA.estimate, covariance=0.3 + np.eye(7)), "half-normal(3)"),
        lambda: bs.Proportions(*COUNTS, np.arange(1, 8), tau="half-normal(0.4)"),
    ],
)
def test_strata_give_their_exact_scores_and_the_outlier_is_refitted(make):
    fit = make().sample(seed=1)
    found, exact = bs.leave_one_out(fit, method="psis").table, bs.leave_one_out(fit).table
    assert found["method"].iloc[4] == "refitted"
    # Over seeds, the outlier's score has an sd of up to 0.18, and the others' of about 0.01.
    limits = 4 * np.where(found["method"] == "refitted", 0.18, 0.01)
    assert (abs(found["log_score"] - exact["log_score"]) < limits).all()


@pytest.mark.slow
def test_counts_in_clusters_that_do_not_differ_have_the_scores_of_plain_counts():
    fit = bs.Proportions(*COUNTS, cluster=list("aabbccc"), tau_cluster=0.001).sample(seed=1)
    exact = bs.leave_one_out(bs.Proportions(*COUNTS)).table["log_score"]
    np.testing.assert_allclose(bs.leave_one_out(fit).table["log_score"], exact, atol=0.2)


def test_bridge_sampling_finds_the_score_of_an_outlier():
    """y = 7 and mu ~ N(0, 1): hardly any draw without y comes near it."""
    z, y = np.random.default_rng(0).standard_normal((2, 4000)), 7
    without, within = (stats.norm.logpdf(y, mu) for mu in (z[0], y / 2 + z[1] / 2**0.5))
    assert psis._bridged(without, within) == pytest.approx(stats.norm.logpdf(y, 0, 2**0.5), abs=0.3)


def test_models_without_bayes_factors_are_compared_by_their_exact_scores():
    dose = bs.Strata(STRATA.estimate, STRATA.se, covariates={"dose": [0, 1, 2, 0, 9, 1, 1]})
    models = {"dose": bs.Model1(dose), "plain": bs.Model1(bs.Strata(dose.estimate, dose.se))}
    with pytest.raises(bs.DataError, match='method="loo"'):
        bs.compare_models(models)
    found = bs.compare_models(models, method="loo").table
    assert found["elpd"].to_dict() == pytest.approx(
        {k: bs.leave_one_out(m).elpd for k, m in models.items()}
    )
    assert found.index[0] == "dose"


@pytest.mark.parametrize("gap", [0.003, 0.3, 300])
def test_the_stacking_weights_are_the_best_on_a_grid(gap):
    scores, grid = np.random.default_rng(1).normal(0, gap, (200, 2)), np.linspace(0, 1, 2001)
    totals = special.logsumexp(scores[..., None], 1, np.array([grid, 1 - grid])).sum(0)
    assert cross_validation._stacking(scores)[0] == pytest.approx(grid[totals.argmax()], abs=0.001)


@pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning")
def test_a_group_that_alone_gives_a_coefficient_has_no_score_and_is_named():
    frame = simulate([8] * 8, 0, 1).assign(x0=lambda f: 1.0 * (f.g == 2))
    fit = bs.RandomCoefficients(groups_of(frame)).sample(seed=1)
    found = bs.compare_models(fit, fit, by="group", refits=0)
    assert found.scores.isna().any(axis=1).tolist() == [g == 2 for g in range(8)]
    assert found.table["elpd"].iloc[0] == pytest.approx(found.scores.iloc[:, 0].sum())
    assert "cannot be estimated without group '2'" in str(found)
    assert "omit 1" in str(found)
    dummy = groups_of(frame.assign(x0=1.0 * (frame.index == 5), se=2.0), se="se")
    leverage = prior_draws(bs.RandomCoefficients(dummy)).units("row").leverage
    np.testing.assert_allclose(leverage, np.where(frame.index == 5, 1, 1 / 63))
