import warnings

import numpy as np
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.mcmc.chain_statistics import effective_size
from tests.strata.counts import quadrature

pytestmark = [
    pytest.mark.mcmc,
    pytest.mark.filterwarnings("error::bayesstrata.core.errors.FitWarning"),
]
RUN = {"seed": 1, "draws": 4000}
TABLES = [4, 0, 0, 7], [20, 10, 12, 30], [8, 3, 0, 9], [20, 15, 40, 30]


def assert_moments(fit, expected):
    mean, sd = expected
    rows = [*(fit.values(name)[:1] for name in ("theta_s", "mu", "tau")), fit.values("theta")]
    x = (np.concatenate(rows) - mean[:, None, None]) / sd[:, None, None]
    for series, target in [(x, 0), (x**2, 1)]:
        error = series.std((1, 2)) / np.sqrt(effective_size(series))
        assert (error < 0.08).all()
        assert (np.abs(series.mean((1, 2)) - target) < 4 * error).all()


def binomial_moments(y, n, model, **slope):
    curves, w = quadrature.binomial(y, n), model.strata.weight
    return quadrature.moments(curves, special.expit, w, 4, stats.halfnorm(), **slope)


@pytest.fixture(scope="module")
def odds_fit():
    return bs.OddsRatios(*TABLES, [1, 2, 3, 4], label=list("abcd"), anchored=False).sample(**RUN)


@pytest.mark.parametrize(
    ("y", "n"), [([0, 3, 12], [15, 20, 40]), ([0, 0, 0], [5, 3, 8]), ([9, 0, 1], [9, 0, 30])]
)
def test_proportions_against_quadrature(y, n):
    model = bs.Proportions(y, n, [5, 3, 1], unsampled=np.equal(n, 0), anchored=False)
    assert_moments(model.sample(**RUN), binomial_moments(y, n, model))


def test_odds_ratios_against_quadrature(odds_fit):
    curves, w = quadrature.conditional(*TABLES), np.array([0.1, 0.2, 0.3, 0.4])
    assert_moments(odds_fit, quadrature.moments(curves, lambda eta: eta, w, 2.5, stats.halfnorm()))


@pytest.mark.slow
def test_anchored_proportions_against_quadrature():
    y, n = [0, 3, 12, 2, 5, 9], [15, 20, 40, 30, 12, 11]
    model = bs.Proportions(y, n, [1, 3, 6, 1, 5, 9])
    a = model.strata.weight / n
    T = 1 + (a - a.mean()) ** 2 / np.mean(a**2)
    expected = binomial_moments(y, n, model, x=model.anchor, slope_prior=stats.cauchy(), T=T)
    # Under beta's heavy tails, the error of a second moment takes a longer run to estimate.
    assert_moments(model.sample(**RUN | {"draws": 16000}), expected)


@pytest.mark.slow
def test_a_covariate_against_quadrature():
    y, n, year = [0, 3, 12, 8], [15, 20, 40, 12], np.array([1990.0, 2000, 2003, 2015])
    model = bs.Proportions(y, n, covariates={"year": year})
    slope = {"x": year - year.mean(), "slope_prior": stats.norm(0, 2.5 / year.std())}
    fit = model.sample(**RUN)
    assert_moments(fit, binomial_moments(y, n, model, **slope))
    new = fit.predict({"year": year.mean()}).summary()["median"].item()
    assert new == pytest.approx(special.expit(fit.summary("mu")["median"].iloc[0]), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["noncentred", "centred"])
def test_the_textbook_forms_against_quadrature(form):
    prior = stats.lognorm(0.3)
    model = bs.OddsRatios(*TABLES, tau="log-normal(0, 0.3)")
    curves, w = quadrature.conditional(*TABLES), model.strata.weight
    expected = quadrature.moments(curves, lambda eta: eta, w, 2.5, prior)
    assert_moments(model.sample(form=form, **RUN), expected)


@pytest.mark.slow
def test_tau_fixed_at_zero_is_one_binomial_sample():
    fit = bs.Proportions([2, 9, 4], [10, 30, 20], tau=0, mu="flat").sample(**RUN)
    found = fit.summary("theta_s").iloc[0]
    assert abs(found["mean"] - 15 / 60) < 4 * found["mcse_mean"]


@pytest.mark.parametrize(
    ("strata", "trials", "mu", "tau"),
    [(3, 1e6, -1, 1), (3, 1e6, -1, 0), (30, 100, -4, 3), (200, 20, -4, 1), (200, 1e6, -2, 0.5)],
)
def test_no_divergences_from_tiny_strata_to_huge(strata, trials, mu, tau):
    rng = np.random.default_rng(0)
    n = np.ceil(trials * rng.lognormal(0, 0.7, strata)).astype(int)
    y = rng.binomial(n, special.expit(rng.normal(mu, tau, strata)))
    assert bs.Proportions(y, n, rng.lognormal(size=strata)).sample(seed=1).diagnostics.passed


@pytest.mark.parametrize("trials", [400_000, 2_000_000_000])  # the largest have no polynomials
def test_huge_tables_agree_with_the_normal_model(trials):
    rng = np.random.default_rng(0)
    n = np.full(5, trials)
    tables = rng.binomial(n, rng.uniform(0.3, 0.32, 5)), n, rng.binomial(n, 0.25), n
    found = bs.OddsRatios(*tables).sample(seed=1).summary()
    normal = bs.Model1(bs.log_odds_ratios(*tables), "half-normal(1)", "normal(0, 2.5)").exact()
    assert ((found["mean"] - normal.summary()["mean"]).abs() < 4 * found["mcse_mean"]).all()


def test_the_fit_says_what_it_is(odds_fit):
    assert odds_fit.validate().passed
    assert odds_fit.passed
    printed = " ".join(str(odds_fit).split())
    assert "Validation: passed" in printed
    assert "known only through the model: 'c' (30.0% of the weight)" in printed
    content = odds_fit.to_dict()
    assert content["odds_ratio"]["upper"] == np.exp(content["summary"]["theta_s"]["upper"])
    direct = bs.log_odds_ratios(*TABLES, [1, 2, 3, 4]).direct()
    assert odds_fit.direct()[["mean", "sd"]].tolist() == pytest.approx(direct)
    assert odds_fit.average().summary()["mean"].item() == pytest.approx(
        content["summary"]["theta_s"]["mean"]
    )


def replicates(fit):
    checks = bs.predictive(fit, seed=0, draws=fit.values("tau").size)
    return checks.idata["posterior_predictive"]["y"].to_numpy()


def test_replicates_follow_the_draws(odds_fit):
    fit = bs.Proportions([0, 3, 12], [15, 20, 40]).sample(seed=1)
    y = replicates(fit)
    gap = (y - [15, 20, 40] * fit.idata["posterior"]["theta"].to_numpy()).reshape(-1, 3)
    assert (np.abs(gap.mean(0)) < 4 * gap.std(0) / np.sqrt(len(gap))).all()
    y = replicates(odds_fit)
    assert y.shape == (4, RUN["draws"], 4)
    assert (y.max((0, 1)) <= [12, 3, 0, 16]).all()


@pytest.mark.slow
def test_moments_that_do_not_exist_are_not_reported():
    # Tails this heavy mix slowly. A mark here would lose to the module's own filter.
    with warnings.catch_warnings(action="ignore", category=bs.FitWarning):
        model = bs.OddsRatios([2, 0], [9, 9], [3, 4], [9, 9], "equal", tau="half-cauchy(1)")
        fit = model.sample(seed=1)
    assert np.isinf(fit.summary()["sd"]).tolist() == [True, False, True, False, True]
    assert np.isinf(fit.contrast("1", "2").summary()["sd"].item())


def test_without_weights_the_headline_is_the_population():
    fit = bs.OddsRatios(*TABLES).sample(seed=1)
    mu = fit.summary().iloc[0]
    assert (mu.name, fit.probability(below=0)) == ("mu", np.mean(fit.values("mu") < 0))
    assert fit.to_dict()["odds_ratio"]["upper"] == np.exp(mu["upper"])

    fit = bs.Proportions([0, 3, 12], [15, 20, 40]).sample(seed=1)
    assert fit.probability(above=0.2) == np.mean(fit.values("mu") > special.logit(0.2))
    assert fit.summary("theta_new").iloc[0, :5].equals(fit.predict().summary().iloc[0])
    assert bs.sensitivity(fit, ["half-normal(0.9)"]).chosen().index.tolist() == ["theta_typical"]


def test_the_sampled_prior_is_the_printed_one():
    from bayesstrata.strata.sampler.approximation import approximate

    model = bs.Proportions([0, 0, 1, 9, 0], [30, 25, 40, 35, 50], tau="jeffreys")
    tau = np.geomspace(0.1, 10, 5)
    assert approximate(model)[0].tau_prior.logpdf(tau) == pytest.approx(model.tau_prior.logpdf(tau))
