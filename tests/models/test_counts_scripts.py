"""The scripts for counts describe the same distributions as the packaged models."""

import numpy as np
import pytest

import bayesstrata as bs
from tests.models.test_strata_scripts import assert_same_distribution, build

pytestmark = pytest.mark.mcmc
TABLES = np.array([[4, 0, 0, 7], [20, 10, 12, 30], [8, 3, 0, 9], [20, 15, 40, 30]])
W = np.array([0.1, 0.2, 0.3, 0.4])


def test_proportions():
    packaged = bs.Proportions(*TABLES[:2], W, anchored=False).to_pymc()
    assert_same_distribution(build("proportions", *TABLES[:2], W), packaged)


def test_beta_binomial():
    packaged = bs.BetaBinomial(*TABLES[:2], W).to_pymc()
    assert_same_distribution(build("beta_binomial", *TABLES[:2], W), packaged)


def test_rates():
    packaged = bs.Rates(*TABLES[:2], W, per=10, mu="normal(0, 10)", anchored=False).to_pymc()
    assert_same_distribution(build("rates", TABLES[0], TABLES[1] / 10, W), packaged)


def test_odds_ratios():
    assert_same_distribution(
        build("odds_ratios", *TABLES, W), bs.OddsRatios(*TABLES, W, anchored=False).to_pymc()
    )


@pytest.mark.slow
def test_the_packaged_odds_ratios_work_under_plain_pymc():
    import pymc as pm

    model = bs.OddsRatios(*TABLES, W, anchored=False)
    with model.to_pymc():
        idata = pm.sample(chains=2, draws=200, random_seed=1, quiet=True, nuts_sampler="nutpie")
        found = pm.compute_log_likelihood(idata, progressbar=False)["log_likelihood"]["y"]
        y = pm.sample_posterior_predictive(idata, progressbar=False)["posterior_predictive"]["y"]
    expected = model.likelihood.evaluate(idata["posterior"]["theta"].to_numpy())[0]
    np.testing.assert_allclose(found, expected)
    assert (y.max(["chain", "draw"]) <= [12, 3, 0, 16]).all()
