import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from tests.strata import dense
from tests.strata.dense import SE, SIZE, Y, medicaid

W = SIZE / SIZE.sum()
MODELS = [bs.Model1, bs.Model2, bs.Anchored]


@pytest.mark.parametrize("tau", [0.1, 2.0, 30.0])
def test_model_1_matches_the_talks_scalar_formulas(tau):
    gamma = 1 / (tau**2 + SE**2)
    mu = gamma @ Y / gamma.sum()
    eta = gamma * (tau**2 * W + (gamma * SE**2) @ W / gamma.sum())
    given = bs.Model1(medicaid()).given(tau)
    assert_allclose([given.mu, given.theta_s], [mu, eta @ Y])
    assert_allclose(given.eta, eta)
    assert_allclose(given.delta, tau**2 * gamma * (Y - mu))
    assert given.mu_variance == pytest.approx(1 / gamma.sum())
    assert given.delta.sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("tau", [0.1, 2.0, 30.0])
def test_model_2_matches_the_talks_scalar_formulas(tau):
    gamma = 1 / (tau**2 / W + SE**2)
    mu = gamma @ Y / gamma.sum()
    given = bs.Model2(medicaid()).given(tau)
    assert_allclose([given.mu, given.theta_s], mu)
    assert_allclose(given.eta, gamma / gamma.sum())
    assert_allclose(given.delta, tau**2 / W * gamma * (Y - mu))
    assert W @ given.delta == pytest.approx(0, abs=1e-12)
    assert given.theta_s_variance < given.mu_variance


def test_the_general_model_matches_the_talks_matrix_formulas():
    rng = np.random.default_rng(0)
    n, tau, inv = 7, 1.3, np.linalg.inv
    Sigma, T = dense.random_covariance(rng, n), dense.random_covariance(rng, n)
    Z, h, y, w = rng.normal(size=(n, 2)), rng.normal(size=n), rng.normal(size=n), np.full(n, 1 / n)
    to_mu = inv(Z.T @ inv(Sigma) @ Z) @ Z.T @ inv(Sigma)
    A, T_inverse = inv(Sigma) @ (np.eye(n) - Z @ to_mu), inv(tau**2 * T)
    delta = inv(A + T_inverse) @ (A @ y + T_inverse @ h)
    given = bs.GeneralModel(bs.Strata(y, covariance=Sigma), Z=Z, h=h, T=T).given(tau)
    assert_allclose(given.delta, delta)
    assert_allclose(given.mu, to_mu @ (y - delta))
    assert_allclose(given.theta_s, w @ (Z @ given.mu + delta))
    assert_allclose(given.theta_s, w @ h + given.eta @ (y - h))
    assert_allclose(Z.T @ inv(T) @ (given.delta - h), 0, atol=1e-10)


@pytest.mark.parametrize("seed", range(30))
def test_means_and_variances_match_dense_algebra(seed):
    model, oracle = dense.random_problem(seed)
    Z, w = model.design, model.strata.weight
    (n, p), given = Z.shape, model.given(1.7)
    mean, cov, _ = oracle(1.7)
    rows = np.vstack([np.eye(n + p), np.column_stack([-Z, np.eye(n)]), np.append(np.zeros(p), w)])
    assert_allclose(np.hstack([given.mu, given.theta, given.delta, given.theta_s]), rows @ mean)
    variances = [
        given.mu_variance,
        given.theta_variance,
        given.delta_variance,
        given.theta_s_variance,
    ]
    assert_allclose(np.hstack(variances), np.diag(rows @ cov @ rows.T), atol=1e-10)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("tau", [1e7, np.inf])
def test_a_large_tau_gives_the_direct_estimate(kind, tau):
    given = kind(medicaid()).given(tau)
    assert_allclose([given.theta_s, given.theta_s_variance], [W @ Y, W**2 @ SE**2])
    assert_allclose(given.eta, W)
    assert (given.mu_variance == np.inf) == (tau == np.inf)


@pytest.mark.parametrize("kind", MODELS[:2])
@pytest.mark.parametrize("tau", [1e-7, 0])
def test_a_small_tau_gives_the_inverse_variance_estimate(kind, tau):
    given, precision = kind(medicaid()).given(tau), SE**-2
    assert_allclose(given.theta, precision @ Y / precision.sum())
    assert_allclose(given.eta, precision / precision.sum())
    assert given.theta_s_variance == pytest.approx(1 / precision.sum())


@pytest.mark.parametrize("kind", MODELS)
def test_eta_reproduces_the_posterior_mean(kind):
    model = kind(medicaid())
    assert model.given(1.0).eta @ Y == pytest.approx(model.given(1.0).theta_s)
    fit = model.exact()
    assert fit.eta @ Y == pytest.approx(fit.summary().loc["theta_s", "mean"])
    assert fit.eta.sum() == pytest.approx(1)


@pytest.mark.parametrize("tau", [-1, np.nan])
def test_an_impossible_tau_is_refused(tau):
    with pytest.raises(bs.DataError, match="0 or more"):
        bs.Model1(medicaid()).given(tau)


def test_with_no_spread_a_census_fixes_everything():
    given = bs.Model1(bs.Strata([1, 2, 4], [0, 1, 2], census=["1"])).given(0)
    assert given.theta_s == pytest.approx(1)
    assert (given.mu_variance, *given.theta_variance) == (0, 0, 0, 0)
