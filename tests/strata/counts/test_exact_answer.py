"""The exact fit of counts and its analyses, against refits, sums and the normal limit."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.cli import main
from bayesstrata.strata.analyses import reweighted_deletion
from bayesstrata.strata.counts.likelihoods import Binomial

Y, N, W = np.array([0, 3, 12, 7, 5]), np.array([15, 20, 40, 35, 11]), [1, 3, 6, 2, 1]
SMALL = {
    "proportions": lambda **more: bs.Proportions(Y, N, W, anchored=False, **more),
    "odds ratios": lambda **more: bs.OddsRatios(
        Y, N, [3, 5, 14, 9, 4], N, W, anchored=False, **more
    ),
    "rates": lambda **more: bs.Rates(Y, 10.5 * N, W, anchored=False, **more),
}


@pytest.fixture(scope="module")
def twins():
    """With cells this large, the log odds ratios are normal to about one part in a thousand."""
    n = np.full(5, 400_000)
    tables = [100_000, 101_000, 99_500, 101_800, 100_700], n, [100_000] * 5, n, W
    priors = {"tau": "half-normal(0.02)", "mu": "normal(0, 0.05)"}
    return (
        bs.OddsRatios(*tables, anchored=False, **priors),
        bs.Model1(bs.log_odds_ratios(*tables), **priors),
    )


@pytest.mark.parametrize(
    "table",
    [
        lambda model: bs.sweep(model, above=0.005, scales=[0.001, 0.01, 1]).table,
        lambda model: bs.bounds(model, above=0.005).table,
        lambda model: bs.tau_trace(model).sections()[0].table.iloc[:-1],
        lambda model: bs.implied(model).table,
        lambda model: bs.sensitivity(model, {"a": 0.01, "b": {"mu": "normal(0, 0.01)"}}).table,
        lambda model: bs.compare_models(model, model.with_priors(tau=0)).summary(),
        lambda model: bs.compare_models(model, model.with_priors(tau=0)).table["probability"],
        lambda model: bs.leave_one_out(model).table[["predicted", "mean", "sd", "shift"]],
        lambda model: model.exact().contrast("4", ["1", "2"]).summary(),
        lambda model: model.exact().predict().summary(),
    ],
)
def test_each_analysis_of_large_tables_is_that_of_the_normal_model(twins, table):
    counts, normal = map(table, twins)
    np.testing.assert_allclose(counts, normal, rtol=0.015, atol=3e-5)


def test_the_simulated_columns_of_leave_one_out_are_those_of_the_normal_model(twins):
    counts, normal = (bs.leave_one_out(model).table for model in twins)
    np.testing.assert_allclose(counts["predicted_sd"], normal["predicted_sd"], rtol=0.03)
    np.testing.assert_allclose(counts["p_value"], normal["p_value"], atol=0.015)


def test_a_row_of_the_sensitivity_table_is_a_refit():
    model = SMALL["proportions"]()
    table = bs.sensitivity(model).table
    refits = {"tau x 4": {"tau": "half-normal(4)"}, "mu sd / 2": {"mu": "normal(0, 2)"}}
    for name, priors in refits.items():
        refit = model.with_priors(**priors).exact().summary("theta_s").iloc[0]
        assert table.loc[name].to_numpy() == approx(refit.to_numpy(), abs=1e-3 * refit["sd"])


def test_the_marginal_likelihood_at_tau_0_is_one_integral():
    mu = np.linspace(-4, 2, 2001)
    likelihood = stats.binom.pmf(Y[:, None], N[:, None], special.expit(mu)).prod(0)
    expected = np.log(np.trapezoid(likelihood * stats.norm.pdf(mu, 0, 4), mu))
    assert SMALL["proportions"](tau=0).exact().log_marginal_likelihood == approx(expected, abs=1e-4)


def test_models_of_other_data_are_not_compared():
    model = SMALL["proportions"]()
    for other in bs.Proportions(2 * Y, 2 * N, W), bs.Rates(Y, N, W), bs.Model1(model.strata):
        with pytest.raises(bs.DataError, match="different"):
            bs.compare_models(model, other)


def test_a_mean_that_runs_away_with_tau_has_no_bound():
    with_zero = SMALL["odds ratios"]()
    table = bs.bounds(with_zero).table
    assert table.loc[1.0, "mean_lower"] == -np.inf
    assert np.isfinite(table.iloc[:-1]).all(axis=None)
    assert bs.tau_trace(with_zero).table["theta_s"].iloc[-1] == -np.inf
    far = [with_zero.with_priors(tau=tau).exact().summary("theta_s")["mean"] for tau in (20, 200)]
    assert far[1].item() < 5 * far[0].item() < 0
    assert np.isfinite(bs.bounds(with_zero, "theta[2]").table).all(axis=None)


@pytest.mark.parametrize("left_out", [0, 2])
def test_a_stratum_left_out_is_an_unsampled_one(left_out):
    model, kept = SMALL["proportions"](), np.arange(5) != left_out
    row = bs.leave_one_out(model).table.iloc[left_out]
    rest = bs.Proportions(Y * kept, N * kept, W, unsampled=~kept, anchored=False).exact()
    mean, sd = rest.summary("theta_s").iloc[0, :2]
    assert [row["mean"], row["sd"]] == approx([mean, sd], abs=2e-3 * sd)
    evidence = model.exact().log_marginal_likelihood - rest.log_marginal_likelihood
    assert row["log_score"] == approx(evidence, abs=1e-3)
    theta = rest.draw(10_000, seed=1)["posterior"]["theta"].to_numpy()[..., left_out]
    count, y = stats.binom(N[left_out], theta), Y[left_out]
    below = np.mean(count.cdf(y) - count.pmf(y) / 2)
    assert row["p_value"] == approx(2 * min(below, 1 - below), abs=0.015)


@pytest.mark.parametrize("kind", [pytest.param("proportions", marks=pytest.mark.slow), "rates"])
def test_reweighting_agrees_with_refitting(kind, monkeypatch):
    rats = bs.datasets.rat_tumours()[::6]
    y, n = rats["tumours"].to_numpy(), rats["rats"].to_numpy()
    model = bs.Proportions(y, n, "equal") if kind == "proportions" else bs.Rates(y, n)
    refitted = bs.leave_one_out(model).table
    monkeypatch.setattr(reweighted_deletion, "MOST_REFITS", 2)
    reweighted = bs.leave_one_out(model)
    assert "reweight" in " ".join(reweighted.notes)
    assert refitted["shift"].abs().max() > 0.4
    # 8,000 draws, of which at least half are effective, leave an error of 0.016 sds at most.
    for column in "shift", "log_score", "p_value":
        np.testing.assert_allclose(reweighted.table[column], refitted[column], atol=0.05)


def test_a_far_tail_of_a_count_is_estimated_without_bias():
    likelihood, rng = (
        Binomial(np.array([60.0, 0.0]), np.array([100.0, 80.0])),
        np.random.default_rng(1),
    )
    eta = np.tile(special.logit([0.4, 0.2]), (20_000, 1))
    below = likelihood.chance_below(eta, rng).mean(0)
    first = stats.binom(100, 0.4)
    assert 1 - below[0] == approx(first.sf(60) + first.pmf(60) / 2, rel=0.05)
    assert below[1] == approx(0.8**80 / 2, rel=0.05)


@pytest.mark.slow
def test_a_simulation_agrees_with_a_sum_over_every_data_set():
    n, truth = [2, 3], [0.2, 0.7]
    model = bs.Proportions([1, 1], n, [3, 1])
    result = bs.simulate(model, truth, replicates=60, seed=1)
    bias = 0.0
    for y in product(range(3), range(4)):
        mean = bs.Proportions(y, n, [3, 1]).exact().summary("theta_s")["mean"].item()
        bias += stats.binom.pmf(y, n, truth).prod() * (mean - 0.325)
    for name, expected in {"posterior": bias, "direct": 0}.items():
        row = result.table.loc[name]
        assert row["bias"] == approx(expected, abs=3 * row["bias_mcse"])
    with pytest.raises(bs.DataError, match="not a possible proportion"):
        bs.simulate(model, [0.2, 1.5])
    with pytest.raises(bs.DataError, match="other data"):
        bs.simulate(model, truth, [bs.Proportions([0, 1], n, [3, 1])])


@pytest.mark.slow
@pytest.mark.parametrize("kind", SMALL)
def test_calibration_passes(kind):
    assert bs.calibrate(SMALL[kind](), 100, seed=1).passed


@pytest.mark.slow
def test_calibration_fails_under_a_wrong_prior():
    model = SMALL["proportions"](mu="normal(0, 1)")
    assert not bs.calibrate(model, 30, truth=model.with_priors(tau="half-normal(5)"), seed=1).passed


@pytest.mark.mcmc
@pytest.mark.slow
@pytest.mark.parametrize("kind", SMALL)
def test_validation_passes_and_catches_a_wrong_prior_or_likelihood(kind):
    model = SMALL[kind]()
    fit = model.sample(seed=1)
    assert fit.validation.passed
    assert not fit.validate(against=model.with_priors(tau="half-normal(1.5)")).passed
    # As if the sampler had weighed the data half as much again.
    more = {role: 1.5 * n for role in model._roles if (n := getattr(model, role)) is not None}
    assert not fit.validate(against=replace(model, **more, effective=True)).passed


@pytest.mark.mcmc
def test_a_fault_in_the_samplers_likelihood_is_caught(monkeypatch):
    def as_poisson(self, eta, mean, sd):
        import pymc as pm

        return pm.Data("events", self.y) * eta - pm.Data("trials", self.n) * pm.math.exp(eta)

    monkeypatch.setattr(Binomial, "potential", as_poisson)
    with pytest.warns(bs.FitWarning, match="disagree"):
        assert not SMALL["proportions"]().sample(seed=1).passed


@pytest.mark.mcmc
@pytest.mark.slow
def test_importance_sampling_reports_its_error_and_validation_allows_for_it():
    lips = bs.datasets.lip_cancer()[::3]
    model = bs.Rates.from_frame(
        lips, "cases", expected="expected", formula="~ outdoor + I(outdoor^2)"
    )
    exact = model.exact()
    assert 0 < exact.to_dict()["monte_carlo_error"] < 0.05
    assert "importance sampling" in " ".join(str(exact).split())
    assert exact.passed
    validation = model.sample(seed=1).validation
    assert validation.passed
    assert "own Monte Carlo error" in validation.verdict


def test_draws_saved_without_validation_say_so_and_can_be_validated():
    fit = bs.load(Path(__file__).parents[2] / "saved" / "format_1" / "double_zero.nc")
    assert fit.validation.passed is None
    assert "saved without validation" in str(fit)
    assert len(fit.validate().table)


@pytest.fixture
def table(tmp_path):
    rows = [f"{y},{n},{w}" for y, n, w in zip(Y, N, W, strict=True)]
    (path := tmp_path / "counts.csv").write_text("\n".join(["events,trials,size", *rows]))
    return str(path)


@pytest.mark.slow
def test_the_exact_method_loads_no_pymc(table):
    code = (
        "import sys; from bayesstrata.cli import main;"
        f"assert main(['counts', {table!r}, '--method', 'exact', '--no-anchored', '--json']) == 0;"
        "assert not {'pymc', 'pytensor', 'arviz', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    expected = SMALL["proportions"]().exact().summary("theta_s")["mean"].item()
    assert json.loads(done.stdout)["summary"]["theta_s"]["mean"] == approx(expected)


@pytest.mark.parametrize(
    ("command", "analysis"),
    [
        (["sensitivity", "--counts"], bs.sensitivity),
        (["sensitivity", "--events", "events", "--bounds"], bs.bounds),
        (["check", "--counts", "--only", "leave-one-out"], bs.leave_one_out),
        (
            ["simulate", "--counts", "--replicates", "5", "--seed", "1"],
            lambda model: bs.simulate(model, Y / N, replicates=5, seed=1),
        ),
    ],
)
def test_the_analysis_commands_take_a_table_of_counts(table, command, analysis, capsys):
    assert main([command[0], table, "--no-anchored", *command[1:]]) == 0
    assert str(analysis(SMALL["proportions"]())) in capsys.readouterr().out
