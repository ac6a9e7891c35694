import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata import priors
from bayesstrata.strata.sampler import coordinates
from tests.strata import dense
from tests.strata.dense import SE, SIZE, Y, medicaid
from tests.strata.test_hard_cases import BIMODAL, CASES, with_census

pytestmark = [
    pytest.mark.mcmc,
    pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning"),
]


@pytest.fixture(scope="module")
def fit():
    return bs.Model1(medicaid()).sample(seed=1)


def assert_sound(fit):
    assert fit.diagnostics.passed, fit.diagnostics.problems
    assert fit.validation.passed, fit.validation.verdict


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.Anchored])
@pytest.mark.parametrize("n", [2, 5, 40])
def test_defaults_are_sound_on_ordinary_data(kind, n):
    rng = np.random.default_rng(n)
    se = rng.lognormal(0, 0.5, n)
    assert_sound(
        kind(bs.Strata(rng.normal(50, np.hypot(se, 1)), se, rng.lognormal(size=n))).sample(seed=1)
    )


def test_the_draws_match_the_closed_form_within_monte_carlo_error(fit):
    drawn, exact = fit.summary(), fit.model.exact().summary()
    assert (drawn["mcse_mean"] < 0.03 * exact["sd"]).all()
    assert (np.abs(drawn["mean"] - exact["mean"]) < 4 * drawn["mcse_mean"]).all()


def test_arviz_reads_the_draws_and_agrees_on_the_diagnostics(fit):
    import arviz as az

    theirs = az.summary(fit.idata, var_names=fit.names, round_to="none")
    columns = ["mean", "sd", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
    assert_allclose(fit.summary()[columns], theirs.loc[fit.summary().index, columns], rtol=1e-3)
    posterior = fit.idata["posterior"]
    assert posterior["theta"].dims == ("chain", "draw", "stratum")
    assert_allclose(posterior["theta_s"], posterior["theta"].to_numpy() @ SIZE / SIZE.sum())


def test_a_seed_repeats_the_run_and_a_run_reports_its_seed():
    first = bs.Model1(medicaid()).sample()
    again = bs.Model1(medicaid()).sample(seed=first.seed)
    assert (first.values("theta") == again.values("theta")).all()


def test_validation_fails_against_a_wrong_model(fit):
    assert not fit.validate(against=bs.Model2(medicaid())).passed
    wrong_se = bs.Strata(Y, SE * [1, 1, 1, 1.2, 1], SIZE)
    validation = fit.validate(against=bs.Model1(wrong_se))
    assert not validation.passed
    assert "theta[4]" in validation.verdict


def test_validation_fails_on_stuck_chains():
    fit = bs.Model1(medicaid()).sample(seed=2)
    for variable in fit.idata["posterior"].data_vars.values():
        variable.values[:] = variable.values[:, :1]
    assert not fit.validate().passed


def test_too_few_draws_fail_with_a_warning():
    with pytest.warns(bs.FitWarning, match="Too few effective draws"):
        fit = bs.Model1(medicaid()).sample(seed=1, draws=30)
    assert not fit.validate().passed
    assert not fit.passed


def test_a_fault_in_the_closed_form_does_not_reach_the_samplers_target(monkeypatch):
    truth, honest = bs.Model1(medicaid()), coordinates.fit_curves
    wrong = bs.Model1(bs.Strata(Y + 0.3 * np.arange(5), SE * 1.5, SIZE))
    monkeypatch.setattr(
        coordinates,
        "fit_curves",
        lambda *_: honest(wrong.reduction, wrong.posterior, wrong.tau_prior),
    )
    fit = truth.sample(seed=1)
    assert fit.validate().passed
    assert not fit.validate(against=wrong).passed


@pytest.mark.parametrize("seed", range(4))
def test_the_bimodal_case_never_passes_with_one_mode(seed):
    assert_sound(bs.Model1(BIMODAL).sample(seed=seed))
    fit = bs.Model1(BIMODAL).sample(seed=seed, form="conditional")
    assert not fit.validation.passed or abs(fit.probability("tau", below=0.2) - 0.561) < 0.1


@pytest.mark.parametrize(
    "case", ["far origin", "tiny units", "huge units", "huge spread", "equal censuses"]
)
def test_awkward_data_sample_soundly(case):
    kind, strata, prior, *_ = CASES[case]
    assert_sound(kind(strata, prior).sample(seed=1))


def test_unsampled_and_census_strata_sample_soundly():
    strata = bs.Strata([10, 12, np.nan, 15, 11], [0, 1, np.nan, 2, 1], unsampled=[3], census=[1])
    fit = bs.Anchored(strata).sample(seed=1)
    assert_sound(fit)
    assert (fit.values("theta")[0] == 10).all()


def test_many_strata_integrate_theta_out_and_say_so():
    rng = np.random.default_rng(0)
    fit = bs.Model2(
        bs.Strata(rng.normal(size=400) * 2, np.ones(400), rng.lognormal(size=400))
    ).sample(seed=1)
    assert_sound(fit)
    table = fit.validation.table
    assert set(table.loc[table["independent"], "quantity"]) == {"mu", "log(tau)"}
    assert "drawn from the closed form" in fit.validation.verdict
    drawn, exact = fit.summary("theta"), fit.model.exact().summary("theta")
    assert (np.abs(drawn["mean"] - exact["mean"]) < 5 * drawn["mcse_mean"]).all()
    assert np.abs(drawn["sd"] / exact["sd"] - 1).max() < 5 / np.sqrt(2 * 3000)


def test_derived_quantities_from_draws_match_the_exact_ones(fit):
    exact = fit.model.exact()
    for ask in (
        lambda f: f.contrast(1, 2),
        lambda f: f.predict(),
        lambda f: f.average([2, 9, 3, 1, 5], estimated=True),
    ):
        middle = ask(exact).summary(level=0.5).iloc[0]
        share = ask(fit).probability(above=middle["lower"], below=middle["upper"])
        assert abs(share - 0.5) < 4 * 0.5 / np.sqrt(1500)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2, 5, 7])
def test_general_models_sample_soundly(seed):
    assert_sound(dense.random_problem(seed)[0].sample(seed=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "tau",
    [0, 2.0, "half-cauchy(2)", "half-t(3, 2)", "exponential(2)", "log-normal(0, 1)", "gamma(2, 1)",
     "inverse-gamma(1, 1)", "uniform(1, 4)", "uniform", "dumouchel", "jeffreys"],
)  # fmt: skip
def test_every_prior_serves_the_sampler(tau):
    assert_sound(bs.Model1(medicaid(), tau).sample(seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["centred", "noncentred"])
def test_the_textbook_forms_reach_the_same_posterior(form):
    strata = with_census([10, 14, 19, 8, 12], [0, 1, 2, 1, 1], [5, 3, 2, 2, 2])
    model = bs.Model2(strata, priors.HalfNormal(2), priors.Normal(10, 5))
    fit = model.sample(form=form, seed=1, draws=4000, target_accept=0.95)
    assert fit.validation.passed, fit.validation.verdict


@pytest.mark.slow
def test_the_funnel_of_the_centred_form_is_caught():
    schools = bs.Strata.from_frame(bs.datasets.eight_schools(), "estimate", "se")
    assert not bs.Model1(schools, priors.HalfNormal(5)).sample(form="centred", seed=1).passed


@pytest.mark.parametrize(
    "y", [[-41.46, 22.89, -44.77, -34.2, 12.97], [14.12, 2.8, 21.57, 19.31, 8.61]]
)
def test_anchored_is_sound_when_its_term_explains_the_strata(y):
    assert_sound(bs.Anchored(bs.Strata(y, SE, SIZE)).sample(seed=1))


@pytest.mark.parametrize("gap", [10, 100, 1000, 10_000])
@pytest.mark.parametrize("pattern", [[0, 1, 0.6], [0, -1, 0.4]])
def test_three_strata_far_apart_are_sampled_soundly(gap, pattern):
    strata = bs.Strata(np.multiply(gap, pattern), [0.6, 1.4, 1], [1, 3, 2])
    assert_sound(bs.Anchored(strata).sample(seed=1))


def test_two_strata_far_apart_give_two_modes_and_both_are_sampled():
    fit = bs.Anchored(bs.Strata([162, 176], [0.1, 0.12], [40, 60])).sample(seed=1)
    assert fit.idata["posterior"].attrs["form"] == "collapsed"
    assert_sound(fit)
    assert "Checked independently: tau." in fit.validation.verdict
