"""The kernel gives the posterior means of Brumback et al.'s formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.strata import posterior_means as means

ROUNDING = {"rtol": 1e-9, "atol": 1e-9}


def random_strata(rng):
    n = rng.integers(3, 12)
    return rng.normal(10, 3, n), rng.uniform(0.2, 3, n), rng.dirichlet(np.full(n, 2))


@pytest.mark.parametrize("tau", [0, 0.05, 1, 30])
@pytest.mark.parametrize("seed", range(4))
def test_models_1_and_2(seed, tau):
    Y, se, w = random_strata(np.random.default_rng(seed))
    first, second = (model(bs.Strata(Y, se, w)).given(tau) for model in (bs.Model1, bs.Model2))
    assert_allclose(first.mu, means.model1_mu(Y, se, tau), **ROUNDING)
    assert_allclose(first.theta, means.model1_theta(Y, se, tau), **ROUNDING)
    assert_allclose(first.theta_s, means.model1_theta_s(Y, se, w, tau), **ROUNDING)
    assert_allclose(second.mu, means.model2_mu(Y, se, w, tau), **ROUNDING)
    assert_allclose(second.theta, means.model2_theta(Y, se, w, tau), **ROUNDING)
    assert_allclose(second.theta_s, means.model2_theta_s(Y, se, w, tau), **ROUNDING)


@pytest.mark.parametrize("tau", [0.05, 1, 30])
@pytest.mark.parametrize("seed", range(4))
def test_the_general_model(seed, tau):
    rng = np.random.default_rng(seed)
    Y, _, w = random_strata(rng)
    n = len(Y)
    Sigma, T = (np.cov(rng.normal(size=(n, 3 * n))) for _ in range(2))
    Z, h = np.column_stack([np.ones(n), rng.normal(size=n)]), rng.normal(size=n)
    given = bs.GeneralModel(bs.Strata(Y, covariance=Sigma, weight=w), Z=Z, h=h, T=T).given(tau)
    model = Y, Sigma, Z, h, tau**2 * T
    assert_allclose(given.delta, means.general_delta(*model), **ROUNDING)
    assert_allclose(given.mu, means.general_mu(*model), **ROUNDING)
    assert_allclose(given.theta, means.general_theta(*model), **ROUNDING)
    assert_allclose(given.theta_s, w @ means.general_theta(*model), **ROUNDING)
