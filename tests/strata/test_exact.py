import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayesstrata as bs
from bayesstrata import priors
from tests.reference import cases
from tests.strata import dense
from tests.strata.dense import SE, SIZE, Y, medicaid

MODELS = [bs.Model1, bs.Model2, bs.Anchored]
FAMILIES = {
    "half_normal": priors.HalfNormal,
    "half_cauchy": priors.HalfCauchy,
    "uniform": priors.Uniform,
    "jeffreys": priors.Jeffreys,
    "dumouchel": priors.DuMouchel,
    "uniform_shrinkage": priors.UniformShrinkage,
}
CASES = [
    "medicaid",
    "eight_schools",
    "bcg",
    "berkey_correlated",
    "milk",
    "eight_schools_noncentered",
]


def assert_matches(table, expected):
    wanted = np.column_stack(
        [np.ravel(expected[key]) for key in ("mean", "sd", "q025", "q50", "q975")]
    )
    wanted = wanted.astype(float)
    assert (np.isfinite(wanted) == np.isfinite(table.to_numpy())).all()
    unit = np.where(np.isfinite(wanted[:, 1]), wanted[:, 1], wanted[:, 3])[:, None]
    assert np.nanmax(np.abs(table.to_numpy() - wanted) / unit) < 1e-6


@pytest.mark.parametrize("case", CASES)
def test_reference_posteriors(case):
    strata = cases.strata(case)
    for expected in cases.expected(case)["posterior"].values():
        tau, mu = expected["prior"]["tau"], expected["prior"]["mu"]
        family = FAMILIES[tau["family"]]
        prior = family(tau["scale"]) if "half" in tau["family"] else family()
        mu = priors.Normal(mu["mean"], mu["sd"]) if mu["family"] == "normal" else "flat"
        fit = MODELS[expected["model"] - 1](strata, prior, mu).exact()
        for name in fit.names:
            assert_matches(fit.summary(name), expected[name])
        if expected["theta_new"]:
            centre = dict(zip(strata.covariate_names, strata.covariates.mean(0), strict=True))
            assert_matches(fit.predict(centre).summary(), expected["theta_new"])
        if evidence := expected["log_marginal_likelihood"]:
            assert fit.log_marginal_likelihood == pytest.approx(evidence, abs=1e-7)
        assert fit.validate().passed


@pytest.mark.parametrize("seed", range(12))
def test_the_general_model_matches_dense_quadrature(seed):
    model, oracle = dense.random_problem(seed)
    p = model.design.shape[1]
    w = np.append(np.zeros(p), model.strata.weight)

    def integrand(tau):
        mean, cov, log_p = oracle(tau)
        m, v = w @ mean, w @ cov @ w
        tail = stats.norm.sf(3, m, np.sqrt(v))
        return (
            np.exp(log_p + 15)
            * stats.halfnorm.pdf(tau, scale=2)
            * np.r_[1, tau, m, m**2 + v, tail, mean]
        )

    nodes, weights = np.polynomial.legendre.leggauss(150)
    total, *sums = 10 * weights @ np.array([integrand(10 * (node + 1)) for node in nodes])
    tau, mean, square, tail, *means = np.array(sums) / total
    fit = model.exact()
    table = fit.summary()
    assert_allclose(table["mean"], [mean, *means[:p], tau, *means[p:]], atol=1e-6)
    assert table.loc["theta_s", "sd"] == pytest.approx(np.sqrt(square - mean**2), abs=1e-6)
    assert fit.probability("theta_s", above=3) == pytest.approx(tail, abs=1e-6)
    assert fit.log_marginal_likelihood == pytest.approx(np.log(total) - 15, abs=1e-6)


@pytest.mark.parametrize("mu_prior", [None, (np.array([12.0, 0]), np.array([3.0, 1]))])
def test_anchored_matches_a_direct_integral_over_its_cauchy(mu_prior):
    rng = np.random.default_rng(1)
    Sigma, Z = np.diag(SE**2) + 0.05, np.column_stack([np.ones(5), rng.normal(size=5)])
    w = SIZE / SIZE.sum()
    x = Sigma @ w / np.sqrt(w @ Sigma @ w)

    T = np.diag(1 + (x - x.mean()) ** 2 / np.mean(x**2))

    def integrand(angle):
        beta = np.tan(angle)
        h = beta * (x - w @ x)
        mean, cov, log_p = dense.conditional(Y, Sigma, Z, h, T, 0.8, mu_prior)
        return np.exp(log_p + 20) / np.pi * np.r_[1, mean, beta, mean**2 + np.diag(cov), beta**2]

    sums = integrate.quad_vec(integrand, -np.pi / 2, np.pi / 2, epsrel=1e-10)[0]
    mean, square = np.split(sums[1:] / sums[0], 2)
    strata = bs.Strata(Y, weight=w, covariance=Sigma, covariates=Z[:, 1])
    fit = bs.Anchored(strata, 0.8, priors.Normal(*mu_prior) if mu_prior else "flat").exact()
    assert_allclose(
        fit.summary(["mu", "theta", "beta"])[["mean", "sd"]].T,
        [mean, np.sqrt(square - mean**2)],
        rtol=1e-6,
    )
    assert fit.log_marginal_likelihood == pytest.approx(np.log(sums[0]) - 20, abs=1e-7)


def test_anchored_is_the_direct_estimate_when_w_se2_is_constant():
    strata = bs.Strata(Y, SIZE**-0.5, SIZE)
    fit = bs.Anchored(strata).exact()
    assert_allclose(fit.summary("theta_s").iloc[0], fit.direct(), rtol=1e-9)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("seed", range(4))
def test_units_origin_weight_scale_and_order_change_nothing(kind, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 12)
    y, se, w, year = (
        rng.normal(0, 2, n),
        rng.lognormal(size=n),
        rng.lognormal(size=n),
        rng.normal(size=n),
    )
    factor, shift, order = 10 ** rng.uniform(-9, 9), rng.normal() * 1e4, rng.permutation(n)
    labels = np.arange(n)
    plain = kind(bs.Strata(y, se, w, label=labels, covariates=year)).exact()
    moved = bs.Strata(
        (y[order] + shift) * factor,
        se[order] * factor,
        w[order] * 1e7,
        label=labels[order],
        covariates=2000 + year[order],
    )
    names = ["theta_s", "theta"]
    table = kind(moved).exact().summary(names).loc[plain.summary(names).index] / factor
    table[["mean", "lower", "median", "upper"]] -= shift
    assert (np.abs(table - plain.summary(names)).max(axis=1) < 1e-6 * table["sd"]).all()


def test_equal_weights_make_the_two_models_one():
    strata = bs.Strata(Y, SE)
    first, second = (
        kind(strata).exact().summary(["theta_s", "mu", "theta"]) for kind in MODELS[:2]
    )
    assert_allclose(first, second, rtol=1e-8)


@pytest.mark.parametrize("name", ["theta_s", "mu", "tau", "theta[3]"])
def test_probabilities_invert_the_quantiles(name):
    fit = bs.Anchored(medicaid()).exact()
    row = fit.summary(name, level=0.8).iloc[0]
    assert fit.probability(name, below=row["lower"]) == pytest.approx(0.1, abs=1e-8)
    assert fit.probability(name, above=row["lower"], below=row["upper"]) == pytest.approx(
        0.8, abs=1e-8
    )


@pytest.mark.parametrize("model", [bs.Anchored(medicaid()), dense.random_problem(5)[0]], ids=type)
def test_independent_draws_follow_the_posterior(model):
    fit = model.exact()
    draws = fit.draw(draws=5000, seed=1)["posterior"]
    for name in fit.names:
        table, values = fit.summary(name), draws[name].to_numpy().reshape(20_000, -1)
        random = table["sd"].to_numpy() > 1e-9
        for column, p in [("lower", 0.025), ("median", 0.5), ("upper", 0.975)]:
            share = (values < table[column].to_numpy()).mean(0)[random]
            assert np.abs(share - p).max() < 4.5 * np.sqrt(p * (1 - p) / 20_000)


@pytest.mark.parametrize("prior", [priors.Uniform(), priors.Uniform(0, np.inf)])
def test_a_flat_prior_needs_two_more_strata_than_coefficients(prior):
    with pytest.raises(bs.DataError, match=r"improper.*at least 3"):
        bs.Model1(medicaid([0, 1]), prior).exact()
    fit = bs.Model1(medicaid([0, 1, 4]), prior).exact()
    table = fit.summary()
    assert table.loc["tau", "mean"] == np.inf
    assert np.isnan(table.loc["mu", "mean"])
    assert np.isfinite(table.loc["theta_s"]).all()
    assert fit.log_marginal_likelihood is None
    assert "No finite sd" in str(fit)


def test_validation_fails_on_a_grid_that_is_too_coarse():
    from bayesstrata.strata.exact import posterior, quadrature

    model = bs.Model1(medicaid())
    coarse = quadrature.Panels(np.array([-8.0]), np.array([8.0]))
    vars(model)["posterior"] = posterior.integrate(model.engine, model.tau_prior, coarse)
    assert model.exact().validate().passed is False


def test_the_exact_method_loads_neither_pymc_nor_matplotlib(tmp_path):
    bs.datasets.eight_schools().to_csv(tmp_path / "schools.csv", index=False)
    code = (
        "import sys; from bayesstrata.cli import main;"
        f"assert main(['fit', {str(tmp_path / 'schools.csv')!r}, '--method', 'exact']) == 0;"
        "assert not {'pymc', 'pytensor', 'matplotlib', 'arviz', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
