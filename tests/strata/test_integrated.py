"""The engine for any likelihood and layer, against plain grids, the closed form and limits."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate as quadrature
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.strata.exact.marginals import Marginals
from bayesstrata.strata.exact.posterior import integrate
from bayesstrata.strata.integrated.densities import BETA_LAYER, NORMAL_LAYER, student_layer
from bayesstrata.strata.integrated.lattice import Lattice
from tests.strata import brute_force

COLUMNS = ["mean", "sd", "lower", "median", "upper"]


def assert_within(found, wanted, sds, name=""):
    gaps = np.abs(np.asarray(found) - wanted) / wanted[:, 1:2]
    assert gaps.max() < sds, (name, gaps)


def assert_agrees(fit, rows, columns=slice(None)):
    for name, wanted in rows.items():
        found = fit.summary(name)[COLUMNS].to_numpy()[: len(wanted)]
        assert_within(found[:, columns], wanted[:, columns], 1e-3, name)


def binomials(events, trials):
    pairs = zip(events, trials, strict=True)
    return [lambda eta, y=y, n=n: stats.binom.pmf(y, n, special.expit(eta)) for y, n in pairs]


@pytest.mark.parametrize(
    ("events", "trials"),
    [
        ([0, 0, 1, 9, 0], [30, 25, 40, 35, 50]),
        ([0, 0, 0, 0], [30, 25, 40, 35]),
        pytest.param([0, 7], [12, 20], marks=pytest.mark.slow),
        pytest.param([1, 0, 1, 5], [1, 1, 1, 5], marks=pytest.mark.slow),
    ],
)
def test_proportions_match_a_plain_grid(events, trials):
    eta, priors = np.linspace(-32, 24, 12_001), (stats.norm(0, 4).pdf, stats.halfnorm.pdf)
    rows, log_evidence = brute_force.marginals(
        eta, binomials(events, trials), stats.norm, *priors, 7, special.expit
    )
    fit = bs.Proportions(events, trials).exact()
    assert_agrees(fit, rows)
    assert fit.log_marginal_likelihood == pytest.approx(log_evidence, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("events", "trials"), [([0, 7], [12, 20]), ([0, 0], [12, 200])])
def test_the_average_of_two_proportions_matches_a_plain_grid(events, trials):
    given = binomials(events, trials), stats.norm(0, 4), stats.halfnorm.pdf, 7, special.expit
    row = brute_force.two_strata([0.25, 0.75], np.linspace(-28, 8, 4001), *given)
    assert_agrees(bs.Proportions(events, trials, [1, 3]).exact(), {"theta_s": row})


@pytest.mark.slow
def test_rates_match_a_plain_grid():
    pairs = [(0, 3.0), (14, 5.0)]
    poissons = [lambda eta, y=y, t=t: stats.poisson.pmf(y, t * np.exp(eta)) for y, t in pairs]
    eta, mu, tau = np.linspace(-10, 10, 8001), stats.norm(0, 1), stats.halfnorm(scale=0.3).pdf
    rows = brute_force.marginals(eta, poissons, stats.norm, mu.pdf, tau, 2.5, np.exp)[0]
    rows["theta_s"] = brute_force.two_strata(
        [0.75, 0.25], eta[2000:6000], poissons, mu, tau, 2.5, np.exp
    )
    model = bs.Rates([0, 14], [3, 5], [3, 1], mu="normal(0, 1)", tau="half-normal(0.3)")
    assert_agrees(model.exact(), rows)


@pytest.mark.slow
def test_odds_ratios_match_a_plain_grid():
    tables = [(4, 20, 8, 20), (0, 20, 3, 20), (0, 15, 0, 30), (7, 30, 0, 9)]

    def likelihood(y, n1, control, n0):
        x = np.arange(y + control + 1)
        ways = special.comb(n1, x) * special.comb(n0, y + control - x)
        return lambda eta: ways[y] / (np.exp(np.outer(eta, x - y)) @ ways)

    eta, priors = np.linspace(-24, 24, 12_001), (stats.norm(0, 2.5).pdf, stats.halfnorm.pdf)
    likelihoods = [likelihood(*table) for table in tables]
    rows = brute_force.marginals(eta, likelihoods, stats.norm, *priors, 7, np.asarray)[0]
    assert_agrees(bs.OddsRatios(*np.transpose(tables)).exact(), rows)


@pytest.mark.slow
def test_the_beta_binomial_matches_a_plain_grid():
    events, trials = [0, 9, 1, 0, 4, 2, 6, 3, 1, 5], [20, 24, 19, 12, 20, 25, 22, 30, 10, 46]
    rows = brute_force.beta_binomial(events, trials, 4)
    assert_agrees(bs.BetaBinomial(events, trials).exact(), rows)


@pytest.mark.parametrize(
    ("y", "se", "bimodal"),
    [
        ([0, 0.3, -0.2, 0.1, 5], [0.3, 0.3, 0.3, 0.3, 1], "theta[5]"),
        pytest.param([-3, -3.1, 3, 3.2], [0.3, 0.3, 0.3, 0.35], "mu", marks=pytest.mark.slow),
    ],
)
def test_a_posterior_with_two_modes_matches_a_plain_grid(y, se, bimodal):
    normals = [stats.norm(*each).pdf for each in zip(y, se, strict=True)]
    eta, priors = np.linspace(-15, 15, 10_001), (stats.norm(0, 5).pdf, stats.halfnorm(0, 0.2).pdf)
    rows = brute_force.marginals(eta, normals, stats.t(4), *priors, 2, np.asarray)[0]
    del rows["theta_new"]  # the grid cuts off its tails
    fit = bs.Model1(bs.Strata(y, se), "half-normal(0.2)", "normal(0, 5)", nu=4).exact()
    # A median in the gap between two modes is barely determined, so the limits are compared.
    assert_agrees(fit, rows, columns=[0, 1, 2, 4])
    edges = np.arange(-4.0, 8)
    shares = np.diff([fit.probability(bimodal, below=edge) for edge in edges - 0.5])
    is_peak = (shares[1:-1] > shares[:-2]) & (shares[1:-1] > shares[2:]) & (shares[1:-1] > 0.02)
    assert is_peak.sum() == 2


def test_a_billion_trials_are_a_normal_model_of_the_log_odds():
    p = np.array([0.2, 0.21, 0.05, 0.6, 0.33])
    strata = bs.Strata(special.logit(p), (1e9 * p * (1 - p)) ** -0.5)
    limit = bs.Model1(strata, "half-normal(1)", "normal(0, 4)").exact()
    fit = bs.Proportions(1e9 * p, np.full(5, 1e9)).exact()
    rows = {name: limit.summary(name)[COLUMNS].to_numpy() for name in ("mu", "tau")}
    for name, mean, sd in [
        ("theta", p, np.sqrt(p * (1 - p) / 1e9)),
        ("theta_s", p.mean(), np.sqrt((p * (1 - p)).sum() / 1e9) / 5),
    ]:
        rows[name] = np.column_stack(
            [mean, sd, *(mean + z * sd for z in special.ndtri(brute_force.P))]
        )
    assert_agrees(fit, rows)


def random_normal_model(seed, count, covariates=0):
    rng = np.random.default_rng(seed)
    se, X = rng.lognormal(0, 0.7, count), rng.normal(3, 2, (count, covariates))
    y = np.append(np.nan, rng.normal(100, np.hypot(1, se))[1:])
    columns = y, np.append(np.nan, se[1:]), rng.lognormal(0, 1, count)
    return bs.Strata(*columns, covariates=X if covariates else None, unsampled=np.isnan(y))


def by_integration(model):
    lattice = Lattice(model.likelihood, NORMAL_LAYER, model.link, model.population, model.mu_prior)
    return Marginals(model, integrate(lattice, model.tau_prior), model.tau_prior)


@pytest.mark.parametrize(
    ("kind", "count", "covariates"),
    [(bs.Model2, 7, 0), (bs.Anchored, 9, 0), (bs.Model1, 40, 1), (bs.Model1, 3000, 0)],
)
def test_integrating_a_normal_model_gives_its_closed_form(kind, count, covariates):
    model = kind(random_normal_model(count, count, covariates))
    integrated, p = by_integration(model), brute_force.P
    for name in ["theta_s", "mu", "tau", "theta_new", "theta"]:
        rows = slice(3) if name == "theta" else slice(None)
        wanted = model.marginals.summary(name, p, rows)
        assert_within(integrated.summary(name, p, rows), wanted, 1e-3, name)
    evidence = model.posterior.log_marginal_likelihood
    assert integrated.posterior.log_marginal_likelihood == pytest.approx(evidence, abs=1e-3)


@pytest.mark.parametrize("covariates", [0, 1])
def test_a_beta_with_two_modes_matches_the_closed_form(covariates):
    """Precise estimates that follow the weights put one mode at 0, and another in the thousands."""
    rng = np.random.default_rng(0)
    w, se = rng.lognormal(0, 0.5, 40), np.full(40, 0.005)
    y, X = rng.normal(3 * w), rng.normal(size=(40, 1)) if covariates else None
    model = bs.Anchored(bs.Strata(y, se, w, covariates=X), "half-normal(1)", "normal(0, 4)")
    integrated, p = by_integration(model), brute_force.P
    lower, _, upper = model.marginals.summary("beta", p)[0, 2:]
    assert lower < 0 and upper > 1000
    allowed = 2.7 * integrated.posterior.engine.error or 0.01  # as docs/maths.md states
    for name in ["mu", "tau", "beta", "theta_s"]:
        assert_within(integrated.summary(name, p), model.marginals.summary(name, p), allowed, name)


def test_importance_sampling_is_within_its_stated_error_of_the_closed_form():
    model = bs.Anchored(random_normal_model(1, 30, covariates=4))
    integrated, p = by_integration(model), brute_force.P
    error = integrated.posterior.engine.error
    assert 0.01 < error < 0.03
    for name in ["theta_s", "mu", "tau"]:
        found, wanted = integrated.summary(name, p), model.marginals.summary(name, p)
        assert_within(found[:, :2], wanted[:, :2], error, name)
        assert_within(found, wanted, 2.7 * error, name)  # a 2.5% point errs 2.7 times a mean


@pytest.mark.parametrize("layer", ["normal", "t", "beta"])
def test_each_stratums_integral_matches_adaptive_quadrature(layer):
    rng = np.random.default_rng(3)
    y, n = np.array([0, 1, 12, 400, 5]), np.array([30, 1, 40, 1000, 5])
    model, mu, tau = bs.Proportions(y, n), rng.normal(-1, 2, 8), np.geomspace(0.02, 30, 8)
    density = {"normal": NORMAL_LAYER, "t": student_layer(3), "beta": BETA_LAYER}[layer]
    lattice = Lattice(model.likelihood, density, model.link, model.population, model.mu_prior)
    found = lattice.log_predictive(mu[:, None], tau)
    if layer == "beta":
        a, b = (special.expit(side * mu)[:, None] / tau[:, None] ** 2 for side in (1, -1))
        assert_allclose(found, stats.betabinom.logpmf(y, n, a, b), atol=2e-5)
        return
    z = np.sinh(np.linspace(-12, 12, 200_001))
    log_layer = (stats.t(3) if layer == "t" else stats.norm).logpdf(z)
    for at, i in np.ndindex(found.shape):
        eta = mu[at] + tau[at] * z
        log_data = y[i] * special.log_expit(eta) + (n[i] - y[i]) * special.log_expit(-eta)
        area = quadrature.trapezoid(np.exp(log_data + log_layer - found[at, i]), z)
        assert area * special.comb(n[i], y[i]) == pytest.approx(1, abs=2e-5)


@pytest.mark.parametrize("covariates", [0, 2])
def test_independent_draws_follow_the_exact_posterior(covariates):
    rng = np.random.default_rng(5)
    trials = rng.integers(3, 60, 30)
    X = rng.normal(size=(30, covariates)) if covariates else None
    events = rng.binomial(trials, special.expit(rng.normal(-2, 0.8, 30)))
    fit = bs.Proportions(events, trials, rng.lognormal(size=30), covariates=X).exact()
    posterior = fit.draw(2500, seed=1)["posterior"]
    draws = {name: posterior[name].to_numpy() for name in ("theta_s", "tau")}
    draws["theta[1]"] = posterior["theta"].to_numpy()[..., 0]
    contrast = fit.contrast("1", "2").summary().iloc[0]
    rows = [(fit.summary(name).iloc[0], values) for name, values in draws.items()]
    rows.append((contrast, draws["theta[1]"] - posterior["theta"].to_numpy()[..., 1]))
    size = 10_000 if not covariates else 2500  # importance sampling has only so many points
    for row, values in rows:
        below = [(values < row[end]).mean() for end in ("lower", "median", "upper")]
        errors = np.sqrt(brute_force.P * (1 - brute_force.P) / size)
        assert (np.abs(below - brute_force.P) < 4 * errors).all()
        assert abs(values.mean() - row["mean"]) < 4 * row["sd"] / np.sqrt(size)


@pytest.mark.slow
def test_an_exact_fit_of_counts_imports_no_pymc():
    code = (
        "import sys, bayesstrata as bs; print(bs.OddsRatios([4, 0], [20, 20], [8, 3], [20, 20])"
        ".exact()); assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
