"""The exact posterior with clusters, against dense algebra, metafor and its own limits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import bayesstrata as bs
from tests.strata.clusters.brute_force import Grid

COLUMNS = ["mean", "sd", "lower", "median", "upper"]
REFERENCE = Path(__file__).parents[2] / "reference" / "three_level"
Y = np.array([0.3, 1.9, 0.8, 3.1, 2.4, -0.6, 0.1, 1.2, 4.0])
SE = np.array([0.5, 0.9, 0.3, 0.6, 1.2, 0.4, 0.8, 0.2, 0.7])
CLUSTER, W = list("abacbddec"), np.array([1, 5, 2, 9, 3, 4, 2, 1, 6.0])
X = {"dose": [1, 2, 3, 1, 4, 2, 2, 5, 3.0], "year": [0, 1, 0, 3, 1, 2, 2, 5, 3.0]}


def strata(**options):
    return bs.Strata(Y, SE, cluster=CLUSTER, **options)


def with_gaps(**options):
    """One stratum of a sampled cluster is unsampled, and so is a whole cluster."""
    gaps = np.isin(range(9), [1, 7])
    y, se = np.where(gaps, np.nan, [Y, SE])
    return bs.Strata(y, se, W, cluster=CLUSTER, unsampled=gaps, **options)


def correlated():
    """Equal variances give eigenvalues that several clusters share."""
    same = np.equal.outer(CLUSTER, CLUSTER)
    return bs.Strata(Y, weight=W, covariance=0.2 * (same + np.eye(9)), cluster=CLUSTER)


MODELS = {
    "plain": lambda: bs.Model1(strata()),
    "two clusters": lambda: bs.Model1(bs.Strata(Y[:5], SE[:5], cluster=list("aabba"))),
    "three clusters": lambda: bs.Model1(bs.Strata(Y[:5], SE[:5], cluster=CLUSTER[:5])),
    "no cluster of two": lambda: bs.Model1(bs.Strata(Y, SE, cluster=range(9))),
    "no spread": lambda: bs.Model1(bs.Strata(Y / 20, SE, cluster=CLUSTER)),
    "covariates": lambda: bs.Model1(strata(weight=W, covariates=X)),
    "unsampled": lambda: bs.Model1(with_gaps(), mu="normal(0, 2)"),
    "Model 2": lambda: bs.Model2(with_gaps(), tau_cluster="log-normal(0, 0.5)"),
    "Anchored": lambda: bs.Anchored(with_gaps(covariates={"dose": X["dose"]})),
    "correlated": lambda: bs.Model1(correlated()),
    "general": lambda: bs.GeneralModel(strata(), h=Y[::-1], T=W / 3, tau="uniform"),
    "tau fixed": lambda: bs.Model1(strata(), tau=0.4),
    "tau_cluster fixed": lambda: bs.Anchored(strata(weight=W), tau_cluster=0.7),
}


@pytest.mark.parametrize("case", MODELS)
def test_every_summary_agrees_with_a_grid_of_dense_algebra(case):
    model = MODELS[case]()
    fit, grid = model.exact(), Grid(model, high=12 if "clusters" in case else 7)
    spreads = [name for name in ("tau", "tau_cluster") if case != f"{name} fixed"]
    table = fit.summary([*spreads, "mu", "theta_s", "mu_cluster", "theta", "theta_new"])
    errors = {label: grid.errors(label, row.to_numpy()).max() for label, row in table.iterrows()}
    assert max(errors.values()) < 1e-3, errors
    assert model.posterior.log_marginal_likelihood == pytest.approx(
        grid.log_marginal_likelihood, abs=1e-3
    )
    assert fit.validate().passed


@pytest.mark.parametrize("case", ["plain", "no cluster of two", "no spread"])
def test_I2_is_that_of_both_spreads_together(case):
    model = MODELS[case]()
    fit, grid, g = model.exact(), Grid(model, high=7), SE**-2
    typical = 8 * g.sum() / (g.sum() ** 2 - g @ g)  # Higgins and Thompson's
    row = fit.summary("I2").iloc[0]
    for column, p in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        total = np.sqrt(typical * row[column] / (100 - row[column]))
        assert grid.total_below(total) == pytest.approx(p, abs=2e-4)
        assert fit.probability("I2", below=row[column]) == pytest.approx(p, abs=1e-5)


@pytest.mark.parametrize("case", ["plain", "Model 2", "Anchored", "correlated", "tau fixed"])
def test_independent_draws_follow_the_exact_posterior(case):
    model = MODELS[case]()
    exact = model.exact()
    drawn = model.fit_of(exact.stored)
    for name in [*exact.names, "theta_new", "I2", *model.extra_variables]:
        if model.priors().get(name, "").startswith("fixed"):
            continue
        below = drawn.values(name) < exact.summary(name, 0.8)["upper"].to_numpy()[:, None, None]
        np.testing.assert_allclose(below.mean((1, 2)), 0.9, atol=4.2 * 0.3 / 4000**0.5)


def test_a_bounded_prior_is_a_flat_one_cut_short():
    cut, wide = (bs.Model1(strata(), tau_cluster=f"uniform(0, {end})").exact() for end in (1, 50))
    share = wide.probability("tau_cluster", below=0.6) / wide.probability("tau_cluster", below=1)
    assert cut.probability("tau_cluster", below=0.6) == pytest.approx(share, abs=1e-5)


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.Anchored])
def test_without_spread_between_them_clusters_change_nothing(kind):
    names = ["theta_s", "mu", "tau", "I2", "theta_new", "theta"]
    ours = kind(strata(weight=W), tau_cluster=0).exact().summary(names)
    theirs = kind(bs.Strata(Y, SE, W)).exact().summary(names)
    assert ((ours - theirs).abs().max(axis=1) < 1e-3 * theirs["sd"]).all()


def test_without_spread_within_them_each_cluster_is_one_stratum():
    frame = pd.DataFrame({"g": SE**-2, "gy": Y / SE**2}).groupby(np.array(CLUSTER)).sum()
    pooled = bs.Model1(bs.Strata(frame["gy"] / frame["g"], frame["g"] ** -0.5), "half-normal(2)")
    ours = bs.Model1(strata(), tau=0, tau_cluster="half-normal(2)").exact()
    np.testing.assert_allclose(
        ours.summary(["mu", "tau_cluster", "theta_new", "mu_cluster"]),
        pooled.exact().summary(["mu", "tau", "theta_new", "theta"]),
        atol=1e-4,
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_the_answer_follows_the_units_and_the_order_of_the_rows(unit, origin):
    order = np.random.default_rng(0).permutation(9)
    y, se, cluster = (origin + unit * Y)[order], unit * SE[order], np.array(CLUSTER)[order]
    names = ["mu", "tau", "tau_cluster"]
    moved = bs.Model1(bs.Strata(y, se, cluster=cluster)).exact().summary(names)
    moved.loc["mu", ["mean", "lower", "median", "upper"]] -= origin
    np.testing.assert_allclose(moved / unit, bs.Model1(strata()).exact().summary(names), atol=1e-5)


def test_many_clusters_of_one_leave_the_total_spread_as_sharp_as_without_clusters():
    """The posterior is then a thin ridge along a circle, which no coarse grid can follow."""
    rng = np.random.default_rng(1)
    y, se = rng.normal(0, 1, 600), np.full(600, 0.2)
    prior = "half-normal(1)"
    fit = bs.Model1(bs.Strata(y, se, cluster=range(600)), prior, tau_cluster=prior).exact()
    # With these priors the angle is uniform, and the radius has a Rayleigh prior.
    from scipy.stats import rayleigh

    flat = bs.Model1(bs.Strata(y, se), rayleigh()).exact()
    ours, theirs = fit.summary(["mu", "I2"]), flat.summary(["mu", "I2"])
    assert ((ours - theirs).abs().max(axis=1) < 2e-3 * theirs["sd"]).all()
    spreads = fit.summary(["tau", "tau_cluster"]).to_numpy()
    np.testing.assert_allclose(spreads[0], spreads[1], atol=1e-3 * spreads[0, 1])
    assert spreads[0, 0] == pytest.approx(2 / np.pi * flat.summary("tau")["mean"].item(), abs=1e-5)


def test_moments_that_too_few_clusters_leave_undefined_are_not_reported():
    two = bs.Strata(Y, SE, cluster=list("aaaabbbbb"), covariates={"dose": X["dose"]})
    sds = bs.Model1(two).exact().summary()["sd"]
    lacking = ["mu[Intercept]", "theta_typical", "tau_cluster", "theta_new"]
    assert sds.index[np.isinf(sds)].tolist() == lacking


def metadat(case):
    if case == "konstantopoulos2011":
        frame = bs.datasets.school_calendars()
        return bs.Strata.from_frame(frame, "estimate", variance="variance", cluster="district")
    frame, covariates = pd.read_csv(REFERENCE / "assink2016.csv"), ["year"] * ("year" in case)
    return bs.Strata.from_frame(frame, "yi", variance="vi", cluster="study", covariates=covariates)


@pytest.mark.parametrize("case", ["konstantopoulos2011", "assink2016", "assink2016 by year"])
def test_against_metafor(case):
    data, theirs = metadat(case), json.loads((REFERENCE / "expected.json").read_text())[case]
    (tau,), (tau_cluster,), se = theirs["tau"], theirs["tau_cluster"], np.array(theirs["se"])

    def given(tau, tau_cluster):
        return bs.Model1(data, float(tau), tau_cluster=float(tau_cluster)).exact()

    # With a flat mu the likelihood is REML's. The tolerance is that of metafor's optimiser.
    found = optimize.minimize(
        lambda at: -given(*np.exp(at)).log_marginal_likelihood, [-1, -1], tol=1e-6
    )
    np.testing.assert_allclose(np.exp(found.x), [tau, tau_cluster], atol=1e-4)
    at_reml = given(tau, tau_cluster)
    np.testing.assert_allclose(at_reml.summary("mu")[["mean", "sd"]].T, [theirs["mu"], se], 1e-6)
    centres = at_reml.model.cluster_layer.means[:, :-2] @ theirs["mu"]
    np.testing.assert_allclose(
        at_reml.summary("mu_cluster")["mean"] - centres, theirs["alpha"], atol=1e-7
    )
    assert pytest.approx(theirs["Q"][0]) == bs.homogeneity(data).Q

    # The full posterior is close: it averages over the spreads, where REML plugs them in.
    fit = bs.Model1(data).exact()
    mu, spreads = fit.summary("mu"), fit.summary(["tau", "tau_cluster"])
    assert (abs(mu["mean"] - theirs["mu"]) < 0.1 * se).all()
    for end in ("lower", "upper"):
        assert (abs(mu[end] - theirs[end]) < 0.25 * se).all()
    assert (abs(spreads["median"] - [tau, tau_cluster]) < 0.25 * spreads["sd"]).all()
