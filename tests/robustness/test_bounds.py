from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, ndtr

import bayesstrata as bs
from bayesstrata.priors import Fixed, Gamma, HalfCauchy, HalfNormal, LogNormal, Uniform
from bayesstrata.strata.analyses.bounds import _refined
from tests.strata.dense import SE, SIZE, Y, conditional, medicaid, random_problem
from tests.strata.test_hard_cases import BIMODAL, with_census

MODELS = [
    *(kind(medicaid()) for kind in (bs.Model1, bs.Model2, bs.Anchored)),
    bs.Model1(BIMODAL),
    bs.Model1(with_census([10, 11, 15], [0, 0, 2])),
    *(random_problem(seed)[0] for seed in range(4)),
]


def random_prior(rng):
    scale, shape = 10 ** rng.uniform(-2, 3), 10 ** rng.uniform(-1.5, 0.5)
    priors = [HalfNormal(scale), HalfCauchy(scale), Fixed(scale), Gamma(1 + shape, 1 / scale)]
    return rng.choice([*priors, LogNormal(np.log(scale), shape), Uniform(scale / 2, scale)])


def answers(fit, cut):
    return np.array([fit.summary("theta_s").iloc[0, 0], fit.probability(above=cut)])


@pytest.mark.parametrize("index", range(len(MODELS)))
def test_no_prior_in_a_random_family_escapes(index):
    model, rng = MODELS[index], np.random.default_rng(index)
    own = model.exact()
    cut = own.summary("theta_s", level=0.7).iloc[0]["lower"]
    table = bs.bounds(model, above=cut).table
    assert_allclose(table.loc[0.0], np.repeat(answers(own, cut), 2))
    lower, upper = table.iloc[1:, ::2].to_numpy(), table.iloc[1:, 1::2].to_numpy()
    for _ in range(30):
        other = replace(model, tau=random_prior(rng)).exact()
        log_odds = other.log_marginal_likelihood - own.log_marginal_likelihood
        share = expit(logit(table.index[1:].to_numpy()) + log_odds)[:, None]
        mixed = (1 - share) * answers(own, cut) + share * answers(other, cut)
        assert (mixed > lower - 1e-7).all()
        assert (mixed < upper + 1e-7).all()


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 1.0])
def test_the_bounds_are_reached_in_dense_algebra(epsilon):
    model, w = bs.Model2(medicaid()), SIZE / SIZE.sum()
    own = model.exact()

    def contaminated(log_tau):
        parts = np.diag(SE**2), np.ones((5, 1)), np.zeros(5), np.diag(1 / w)
        mean, cov, log_p = conditional(Y, *parts, np.exp(log_tau))
        mean, sd = w @ mean[1:], np.sqrt(w @ cov[1:, 1:] @ w)
        share = expit(logit(epsilon) + log_p - own.log_marginal_likelihood)
        return (1 - share) * centre + share * np.array([mean, ndtr((mean - 15) / sd)])

    centre, grid, expected = answers(own, 15), np.linspace(-12, 7, 200), []
    values = np.array([contaminated(at) for at in grid])
    for k in range(2):
        for sign in (1, -1):
            best = grid[(sign * values[:, k]).argmin()]
            found = minimize_scalar(
                lambda at, k=k, sign=sign: sign * contaminated(at)[k],
                bounds=best + np.array([-0.1, 0.1]),
            )
            expected.append(sign * found.fun)
    assert_allclose(
        bs.bounds(model, above=15, epsilon=epsilon).table.loc[epsilon], expected, atol=2e-6
    )


def test_an_extreme_between_the_two_classical_estimates_is_found():
    model = bs.Anchored(medicaid())
    lowest = minimize_scalar(lambda tau: model.given(tau).theta_s, bounds=(0.5, 3)).fun
    assert lowest < min(model.given(0).theta_s, model.given(np.inf).theta_s)
    assert bs.bounds(model).table.loc[1.0, "mean_lower"] == pytest.approx(lowest, abs=1e-8)


def test_a_narrow_likelihood_far_from_the_prior_is_not_missed():
    strata = bs.Strata(np.repeat([2, -2], 5000), np.ones(10_000), np.repeat([3, 1], 5000))
    model = bs.Model1(strata, Uniform(1.6, 1.65))
    rival = replace(model, tau=1.75).exact().summary("theta_s").iloc[0, 0]
    upper = bs.bounds(model, epsilon=0.01).table.loc[0.01, "mean_upper"]
    assert rival < upper < model.given(1.85).theta_s


def test_an_improper_prior_has_only_the_bounds_over_every_prior():
    result = bs.bounds(bs.Model1(medicaid(), "flat"))
    assert list(result.table.index) == [0, 1]
    assert "between 11.802 and 16.048" in result.verdict


@pytest.mark.parametrize("options", [{"epsilon": 10}, {"epsilon": "some"}, {"name": "tau"}])
def test_bad_requests_are_refused(options):
    with pytest.raises(bs.DataError):
        bs.bounds(bs.Model1(medicaid()), **options)


def test_rounding_noise_is_not_chased():
    calls = []

    def noisy(x):
        calls.append(len(x))
        assert sum(calls) < 5000
        return (np.exp(-((x - 0.37) ** 2)) + 1e-8 * np.sin(1e9 * x))[:, None]

    assert _refined(noisy, np.linspace(-20, 20, 100)).max() == pytest.approx(1, abs=3e-8)
