"""The rat tumours of Bayesian Data Analysis, section 5.3, against the book's own grid method."""

import json

import numpy as np
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.cli import main

pytestmark = pytest.mark.filterwarnings("error::bayesstrata.FitWarning")
RATS = bs.datasets.rat_tumours()
MODEL = bs.BetaBinomial.from_frame(RATS, "tumours", "rats")


@pytest.fixture(scope="module")
def grid():
    """alpha, beta and the probability, evenly in log(alpha / beta) and log(alpha + beta)."""
    mu, size = np.linspace(-2.5, -1.1, 281)[:, None], np.exp(np.linspace(1, 7, 601))
    a, b = special.expit(mu) * size, special.expit(-mu) * size
    log_mass = np.log(a * b) - 2.5 * np.log(a + b)
    for (y, n), times in RATS.value_counts(["tumours", "rats"]).items():
        log_mass += times * (special.betaln(a + y, b + n - y) - special.betaln(a, b))
    return a, b, special.softmax(log_mass)


def test_the_grid_gives_the_figures_of_pymcs_worked_example(grid):
    a, b, mass = grid
    assert [a.flat[mass.argmax()], b.flat[mass.argmax()]] == pytest.approx([2.21, 13.27], rel=0.01)


def test_exact_against_the_grid(grid):
    (a, b, mass), fit = grid, MODEL.exact()
    last = (a + 4) / (a + b + 14)
    for name, value, within in [
        ("mu", np.log(a / b), 0),
        ("tau", (a + b) ** -0.5, 0),
        ("theta[71]", last, last * (1 - last) / (a + b + 15)),
        ("theta_new", a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    ]:
        mean = (mass * value).sum()
        sd = (mass * ((value - mean) ** 2 + within)).sum() ** 0.5
        assert fit.summary(name).iloc[0, :2].tolist() == pytest.approx([mean, sd], abs=1e-3 * sd)
    below = (mass * stats.beta.cdf(0.3, a + 4, b + 10)).sum()
    assert fit.probability("theta[71]", below=0.3) == pytest.approx(below, abs=1e-4)


def test_alpha_and_beta_have_quantiles_but_no_mean(grid):
    (a, b, mass), fit = grid, MODEL.exact()
    for name, value in ("alpha", a), ("beta", b):
        mean, sd, *quantiles = fit.summary(name).iloc[0]
        assert mean == sd == np.inf  # tau has density at 0, where they grow as 1 / tau^2
        below = [mass[value < each].sum() for each in quantiles]
        assert below == pytest.approx([0.025, 0.5, 0.975], abs=1e-3)
        assert fit.probability(name, below=quantiles[1]) == pytest.approx(0.5, abs=1e-3)
    assert np.isfinite(
        MODEL.with_priors(tau="log-normal(-1, 1)").exact().summary("beta")["sd"]
    ).all()


@pytest.mark.mcmc
def test_the_sampler(grid):
    (a, b, mass), fit = grid, MODEL.sample(seed=1)
    assert fit.diagnostics.divergences == 0
    assert fit.validate().passed
    row = fit.summary("theta[71]").iloc[0]
    expected = (mass * (a + 4) / (a + b + 14)).sum()
    assert row["mean"] == pytest.approx(expected, abs=4 * row["mcse_mean"])
    np.testing.assert_allclose(fit.values("alpha") + fit.values("beta"), fit.values("tau") ** -2)


@pytest.mark.mcmc
@pytest.mark.parametrize("mu", [None, "flat", "normal(-1, 2)"])
def test_the_marginal_form_has_the_density_even_as_tau_vanishes(mu):
    y, n = np.array([0, 3, 12]), np.array([15, 20, 40])
    model = bs.BetaBinomial(y, n, mu=mu)
    graph, gaps = model.to_pymc("marginal"), []
    outputs = [graph.logp(), *graph.replace_rvs_by_values([graph["mu"]])]
    function = graph.compile_fn(outputs, inputs=graph.value_vars, mode="FAST_COMPILE")
    prior = {None: stats.logistic, "flat": stats.uniform(-50, 100)}.get(mu, stats.norm(-1, 2))
    for tau, z in (2, 0.3), (0.3, -1), (0.01, 1), (1e-12, 0.5):
        (logp, m), (_, further) = (
            function({"tau_log__": np.log(tau), "z_mu": z + d}) for d in (0.0, 1.0)
        )
        p = special.expit(m)
        counts = (
            stats.betabinom(n, p / tau**2, (1 - p) / tau**2) if tau > 1e-9 else stats.binom(n, p)
        )
        gaps.append(logp - np.log((further - m) * tau) - prior.logpdf(m) - counts.logpmf(y).sum())
    assert np.ptp(gaps) < 1e-8


def test_with_tau_fixed_alpha_and_beta_share_a_known_sum():
    model = bs.BetaBinomial([0, 3, 12], [15, 20, 40], tau=0.25)
    assert model.exact().summary(["alpha", "beta"])["mean"].sum() == pytest.approx(16)
    pooled = model.with_priors(tau=0).exact()
    assert pooled.summary("theta_typical")["mean"].item() == pytest.approx(16 / 77, abs=1e-5)
    assert "alpha" not in pooled.to_dict()["summary"]


def test_prior_draws_of_theta_are_beta():
    model = bs.BetaBinomial([1, 2], [5, 5], tau=2, mu="normal(-1, 1e-9)")
    theta = model.simulator.draw_prior(4000, np.random.default_rng(0))["theta"].to_numpy().ravel()
    shapes = special.expit([-1, 1]) / 4
    assert np.mean(theta < 0.01) == pytest.approx(stats.beta.cdf(0.01, *shapes), abs=4 * 0.5 / 89)


def test_a_mean_that_only_the_priors_set_is_flagged():
    rare = bs.BetaBinomial([0, 0, 1, 0, 0], [2000, 2500, 3000, 1000, 500]).exact()
    assert rare.summary("theta_typical")["median"].item() > 0.1
    assert "comes from the priors" in " ".join(rare.model.findings(rare))
    assert "comes from the priors" not in " ".join(MODEL.findings(MODEL.exact()))


def test_the_improper_default_stops_no_analysis_of_the_priors():
    model = bs.BetaBinomial([0, 3, 12, 7], [15, 20, 40, 35])
    own = model.exact().summary("theta_typical")["mean"].item()
    swept = bs.sweep(model, scales=[1e-4, 100]).table["mean"]
    assert swept.tolist() == pytest.approx([23 / 112, own], abs=1e-4)
    assert "tau / 4" not in bs.sensitivity(model).priors.index
    assert set(bs.compare_models(model).results) == {"Beta-binomial", "tau = 0"}
    with pytest.raises(bs.DataError, match="improper"):
        bs.compare_models(model, method="bayes_factor")


def test_what_it_cannot_fit_is_refused():
    with pytest.raises(bs.DataError, match=r"improper.*both an event and a non-event"):
        bs.BetaBinomial([0, 0, 5], [5, 5, 5])
    assert bs.BetaBinomial([0, 0], [5, 5], tau="half-normal(0.5)").exact().passed
    for option in {"nu": 4}, {"anchored": True}, {"covariates": {"x": [1, 2, 4]}}:
        with pytest.raises(bs.DataError, match=r"use bs\.Proportions"):
            bs.BetaBinomial([1, 2, 3], [5, 5, 5], **option)
    with pytest.raises(bs.DataError, match="must be flat or normal"):
        bs.Proportions([1, 2], [5, 5], mu="logistic")


@pytest.mark.slow
def test_the_command_line(tmp_path, capsys):
    RATS.to_csv(path := tmp_path / "rats.csv", index=False)
    columns = ["--events", "tumours", "--trials", "rats", "--beta-binomial"]
    assert main(["counts", str(path), *columns, "--method", "exact", "--json"]) == 0
    alpha = json.loads(capsys.readouterr().out)["summary"]["alpha"]
    assert alpha["median"] == pytest.approx(MODEL.exact().summary("alpha")["median"].item())
