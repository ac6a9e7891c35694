import numpy as np
import pytest
from scipy import special, stats

from bayesstrata.strata.counts import interpolation
from bayesstrata.strata.counts.likelihoods import Binomial, Hypergeometric


def floats(*vectors):
    return [np.atleast_1d(np.array(each, float)) for each in vectors]


def test_binomial_is_scipys():
    y, n = floats([0, 3, 40, 123456], [5, 9, 40, 1e6])
    eta = np.array([-1.0, 0.3, 4, -1.96])
    log_p, score, information = Binomial(y, n).evaluate(eta)
    p = special.expit(eta)
    np.testing.assert_allclose(log_p, stats.binom.logpmf(y, n, p), atol=1e-8)
    np.testing.assert_allclose([score, information], [y - n * p, n * p * (1 - p)])


def test_hypergeometric_equals_the_sum_of_every_term():
    rng, expanded = np.random.default_rng(0), 0
    for _ in range(400):
        n1, n0 = np.ceil(10 ** rng.uniform(0, 4.5) * rng.uniform(0.1, 1, 2))
        m = rng.integers(0, n1 + n0 + 1)
        x = np.arange(max(m - n0, 0), min(n1, m) + 1)
        y, eta = rng.choice(x), rng.normal() * rng.choice([0.5, 3, 40])
        cells = np.array([x, n1 - x, m - x, n0 - m + x])
        log_p = special.log_softmax(x * eta - special.gammaln(cells + 1).sum(0))
        mean = np.exp(log_p) @ x
        variance = np.exp(log_p) @ (x - mean) ** 2
        found = Hypergeometric(*floats(y, n1, n0, m)).evaluate(np.array([eta]))[:, 0]
        assert found[0] == pytest.approx(log_p[x == y].item(), abs=1e-6)
        assert found[1] == pytest.approx(y - mean, abs=1e-4 * np.sqrt(variance) + 1e-6)
        assert found[2] == pytest.approx(variance, rel=0.005, abs=1e-9)
        expanded += cells[:, log_p.argmax()].min() > 500
    assert 10 < expanded < 390


def test_hypergeometric_is_scipys_and_draws_have_its_mean():
    tables = Hypergeometric(*floats([2, 0, 30], [20, 9, 60], [25, 9, 80], [9, 0, 55]))
    eta = np.array([-0.7, 1, 0.4])
    log_p, score, variance = tables.evaluate(eta)
    assert log_p[0] == pytest.approx(stats.nchypergeom_fisher.logpmf(2, 45, 20, 9, np.exp(-0.7)))
    assert log_p[1] == 0
    draws = tables.draw(np.tile(eta, (2000, 1)), np.random.default_rng(0))
    assert (np.abs(draws.mean(0) - (tables.y - score)) <= 4 * np.sqrt(variance / 2000)).all()


def test_a_wild_eta_gives_a_number_or_nan_at_once():
    tables = Hypergeometric(*floats(5e8, 1e9, 1e9, 1e9))
    log_p = tables.evaluate(np.array([[1e6], [-1e6], [np.inf], [np.nan]]))[0].ravel()
    assert (log_p[:2] < -1e14).all()
    assert np.isnan(log_p[2:]).all()


@pytest.mark.parametrize(
    ("y", "columns", "expected"),
    [
        ([0, 0, 0, 0], 1, False),
        ([0, 2, 0, 0], 1, True),
        ([0, 0, 2, 2], 2, False),
        ([0, 1, 2, 2], 2, False),
        ([0, 2, 0, 2], 2, True),
        ([0, 1, 1, 2], 2, True),
    ],
)
def test_separation(y, columns, expected):
    X = np.column_stack([np.ones(4), np.arange(4.0)])[:, :columns]
    assert Binomial(*floats(y, [2] * 4)).pins_down(X) is expected


def test_the_samplers_polynomials_equal_the_likelihood_in_and_out_of_range():
    rng = np.random.default_rng(0)
    n1, n0 = np.ceil(10 ** rng.uniform(0, 6, 500) * rng.uniform(0.1, 1, (2, 500)))
    y, control = rng.binomial([n1.astype(int), n0.astype(int)], rng.beta(0.5, 2, 500)) * 1.0
    data = Hypergeometric(y, n1, n0, y + control)
    mean = data.rough_estimate()
    sd = (data.evaluate(mean)[2] + 10 ** rng.uniform(-1, 3, 500)) ** -0.5
    table, evaluate = interpolation.tabulate(data, mean, sd), interpolation.log_likelihood
    assert np.isfinite(table).all(1).mean() > 0.95
    gaps = []
    for z in np.linspace(-9, 9, 60):
        log_p, score, _ = data.evaluate(mean + z * sd)
        value, slope = evaluate(mean + z * sd, table)
        gaps.append(value - log_p)
        assert (np.abs(slope - score) * sd < 1e-4).all()
    assert np.abs(gaps - np.median(gaps, 0)).max() < 1e-6


@pytest.mark.parametrize(
    ("n1", "n0", "m", "eta"),
    [(20, 25, 9, -0.7), (1, 1, 1, 0), (3, 40, 41, 2), (9, 300, 5, -1), (3000, 4000, 2500, 0.3)],
)
def test_hypergeometric_draws_have_scipys_distribution(n1, n0, m, eta):
    size, exact = 50_000, stats.nchypergeom_fisher(n1 + n0, n1, m, np.exp(eta))
    tables = Hypergeometric(*floats(0, n1, n0, m))
    draws = tables.draw(np.full((size, 1), eta), np.random.default_rng(0)).ravel().astype(int)
    found, expected = np.bincount(draws, minlength=m + 1), size * exact.pmf(np.arange(m + 1))
    assert not found[expected == 0].any()
    assert (np.abs(found - expected) < 4 * np.sqrt(expected) + 2).all()


def test_hypergeometric_draws_from_the_largest_tables_and_wildest_odds():
    tables, rng = Hypergeometric(*floats(5e8, 2e9, 2e9, 1e9)), np.random.default_rng(0)
    _, score, variance = tables.evaluate(np.array([0.3]))
    z = (tables.draw(np.full((4000, 1), 0.3), rng) - (5e8 - score)) / np.sqrt(variance)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
    wild = tables.draw(np.array([[np.inf], [-1e6], [np.nan]]), rng).ravel()
    np.testing.assert_array_equal(wild, [1e9, 0, np.nan])
