from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import voigt_profile

import bayesstrata as bs
from bayesstrata.priors import Gamma, HalfCauchy, HalfNormal, Jeffreys, Normal, Uniform
from bayesstrata.strata.analyses import deletion
from bayesstrata.strata.population import Population
from tests.reference import cases


@dataclass(frozen=True, repr=False, eq=False)
class HeldFixed(bs.GeneralModel):
    """Any model's Z, h, T, x and priors, on other strata."""

    x: np.ndarray | None = None
    prior: object = None

    population = property(lambda self: Population(self.design, self.T, self.h, self.x))
    tau_prior = property(lambda self: self.prior)


def literal_refit(model, estimates):
    old = model.strata
    absent = np.isnan(estimates)
    errors = {"se": np.where(absent, np.nan, old.se)}
    if old.covariance is not None:
        errors = {"covariance": old.covariance}
    strata = bs.Strata(
        estimates, weight=old.weight, unsampled=absent, census=old.census & ~absent, **errors
    )
    parts = {"Z": model.design, "h": model.population.h, "T": model.population.T}
    return HeldFixed(strata, mu=model.mu, x=model.anchor, prior=model.tau_prior, **parts).exact()


def assert_equals_refits(model, rows=None):
    table = bs.leave_one_out(model).table
    positions = np.flatnonzero(model.strata.sampled)
    for row in range(len(table)) if rows is None else rows:
        got, at = table.iloc[row], positions[row]
        estimates = model.strata.estimate.copy()
        estimates[at] = np.nan
        fit = literal_refit(model, estimates)
        mean, sd = fit.summary("theta_s").iloc[0, :2]
        assert got["mean"] == pytest.approx(mean, rel=1e-14, abs=1e-6 * sd)
        assert got["sd"] == pytest.approx(sd, rel=1e-6)
        evidence = [each.posterior.log_marginal_likelihood for each in (model, fit.model)]
        assert got["log_score"] == pytest.approx(evidence[0] - evidence[1], rel=1e-9, abs=1e-6)
        if model.strata.covariance is None:
            mean, sd = fit.summary(f"theta[{at + 1}]").iloc[0, :2]
            assert got["predicted"] == pytest.approx(mean, rel=1e-14, abs=1e-6 * sd)
            assert got["predicted_sd"] == pytest.approx(np.hypot(sd, model.strata.se[at]), rel=1e-6)
            # The chance of an estimate below this one, as theta's CDF averaged over the error.
            seen, error = model.strata.estimate[at], model.strata.se[at]
            if 1e-6 * abs(seen) < error < sd:
                nodes, mass = np.polynomial.hermite_e.hermegauss(40)
                below = [fit.probability(f"theta[{at + 1}]", below=seen + error * z) for z in nodes]
                below = mass @ below / mass.sum()
                assert got["p_value"] == pytest.approx(2 * min(below, 1 - below), abs=2e-3)


def random_strata(seed, n, full=False, covariates=0, tau=1.5, **declared):
    rng = np.random.default_rng(seed)
    se, X = rng.lognormal(0, 0.5, n), rng.normal(size=(n, covariates))
    y = 10 + X.sum(1) + np.hypot(se, tau) * rng.normal(size=n)
    y[[label - 1 for label in declared.get("unsampled", [])]] = np.nan
    se[[label - 1 for label in declared.get("census", [])]] = 0
    correlation = 0.6 ** np.abs(np.subtract.outer(range(n), range(n)))
    errors = {"covariance": correlation * np.outer(se, se)} if full else {"se": se}
    return bs.Strata(y, weight=rng.lognormal(size=n), covariates=X, **errors, **declared)


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.Anchored])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("covariates", "mu"), [(0, "flat"), (2, "flat"), (1, Normal(5, 4))])
def test_equals_literal_refits(kind, full, covariates, mu):
    assert_equals_refits(kind(random_strata(1, 9, full, covariates), mu=mu))


@pytest.mark.parametrize(
    "tau",
    [
        0,
        2,
        HalfNormal(0.1),
        HalfCauchy(1),
        Uniform(0.2, 0.5),
        Uniform(),
        Gamma(0.05, 1),
        Jeffreys(),
    ],
)
@pytest.mark.parametrize("kind", [bs.Model1, bs.Anchored])
def test_equals_refits_under_any_prior(kind, tau):
    assert_equals_refits(kind(random_strata(2, 7), tau))


@pytest.mark.parametrize("full", [False, True])
def test_equals_refits_with_unsampled_and_census_strata(full):
    strata = random_strata(3, 10, full, unsampled=[2], census=[5, 6])
    T = 0.5 ** np.abs(np.subtract.outer(range(10), range(10)))
    assert_equals_refits(bs.Anchored(strata, HalfNormal(2)))
    assert_equals_refits(bs.GeneralModel(strata, T=T, h=np.linspace(0, 1, 10)))


@pytest.mark.parametrize("kind", [bs.Model1, bs.Anchored])
@pytest.mark.parametrize(
    ("y", "se"),
    [
        ([0, 1, -1, 0.5, 1e6], [1, 1, 2, 1, 1]),
        ([1e9, 1e9 + 1, 1e9 - 2, 1e9 + 5], [1, 1, 2, 1]),
        ([5, 4, 6.5, 5.2], [1e-8, 1, 1, 2]),
        ([5, 5 + 1e-8, 5 - 1e-8, 5, 4, 6.5], [1e-8] * 4 + [1, 1]),
        ([0] * 6 + [6.5], [0.01] * 6 + [1]),
        # Without the precise outlier a second mode of tau takes over, beyond a deep valley.
        ([0] * 30 + [3] + [-4, 4] * 8, [1e-4] * 31 + [1] * 16),
    ],
)
def test_equals_refits_when_one_stratum_changes_everything(kind, y, se):
    assert_equals_refits(kind(bs.Strata(y, se, np.arange(1, len(y) + 1))))


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.Anchored])
@pytest.mark.parametrize("tau", [0, 1.5])
def test_many_strata_need_no_refit(kind, tau):
    model = kind(random_strata(4, 3000, tau=tau))
    assert (deletion.downdate(model).error <= deletion.TOLERANCE).all()
    assert_equals_refits(model, rows=[0, 1500, 2999, np.argmax(model.strata.weight)])


def test_a_plain_model_refitted_with_the_stratum_unsampled_agrees():
    model = bs.Model2(cases.strata("medicaid"), HalfNormal(2))
    y, se = model.strata.estimate.copy(), model.strata.se.copy()
    y[1] = se[1] = np.nan
    strata = bs.Strata(y, se, model.strata.weight, unsampled=np.isnan(y))
    expected = replace(model, strata=strata).exact().summary("theta_s").iloc[0, :2]
    got = bs.leave_one_out(model.exact()).table.iloc[1]
    assert got[["mean", "sd"]].tolist() == pytest.approx(expected.tolist(), rel=1e-7)


def test_correlated_predictions_match_dense_algebra():
    strata = random_strata(5, 6, full=True)
    model = bs.Model1(strata, tau=1.5, mu=Normal(8, 3))
    precision = np.linalg.inv(strata.covariance + 1.5**2 * np.eye(6) + 3**2)
    sd = precision.diagonal() ** -0.5
    mean = strata.estimate - precision @ (strata.estimate - 8) * sd**2
    expected = np.array([mean, sd, stats.norm.logpdf(strata.estimate, mean, sd)])
    result = bs.leave_one_out(model)
    assert np.allclose(result.table[["predicted", "predicted_sd", "log_score"]].T, expected)
    assert result.elpd == pytest.approx(expected[2].sum())
    refits = np.array([deletion.refit(model, row) for row in np.eye(len(model.strata))[:6]])
    assert np.allclose(refits[:, [1, 2, 0]].T, expected)


def test_correlated_anchored_predictions_agree_by_both_routes():
    model = bs.Anchored(random_strata(6, 25, full=True, covariates=1))
    refits = np.array([deletion.refit(model, row) for row in np.eye(len(model.strata))[:25]])
    assert np.allclose(np.array(deletion.downdate(model)).T[:, :6], refits[:, :6], rtol=1e-6)


def test_names_an_outlier():
    strata = bs.Strata([0, 1, -1, 0.5, 0, -0.5, 12], [1] * 7, label=list("abcdefg"))
    result = bs.leave_one_out(bs.Model1(strata))
    assert result.outlying == ["g"]
    assert "Outlying, with a p-value below 0.05 / 7: 'g'" in result.verdict


@pytest.mark.parametrize("n", [3, 5, 12])
def test_p_values_are_uniform_when_the_data_come_from_the_model(n):
    rng, prior, found = np.random.default_rng(n), HalfNormal(2), []
    for _ in range(250):
        se, tau = rng.lognormal(0, 0.5, n), abs(rng.normal(0, 2))
        strata = bs.Strata(rng.normal(0, np.hypot(se, tau)), se)
        found.append(bs.leave_one_out(bs.Model1(strata, prior)).table["p_value"].iloc[0])
    assert stats.kstest(found, "uniform").pvalue > 0.001


@pytest.mark.parametrize("covariates", [0, 2])
def test_without_weights_it_follows_the_population_mean(covariates):
    rng = np.random.default_rng(3)
    y, se, X = rng.normal(size=8), rng.uniform(0.3, 1, 8), rng.normal(size=(8, covariates))
    model = bs.Model1(bs.Strata(y, se, covariates=X))
    result = bs.leave_one_out(model)
    for at in range(8):
        absent = np.arange(8) == at
        rest = bs.Strata(np.where(absent, np.nan, y), se, covariates=X, unsampled=absent)
        expected = bs.Model1(rest, model.tau_prior).exact().summary(model.headline).iloc[0, :2]
        assert result.table.iloc[at][["mean", "sd"]].tolist() == pytest.approx(expected, rel=1e-6)
    assert f"moves {'theta_typical' if covariates else 'mu'} most" in result.verdict


def test_a_stratum_alone_in_its_category_has_no_score():
    strata = bs.Strata([1, 2, 4, 3, 9], [1] * 5, covariates={"city": [0, 0, 0, 0, 1]})
    result = bs.leave_one_out(bs.Model1(strata))
    assert result.table["log_score"].isna().tolist() == [False] * 4 + [True]
    assert np.isnan(result.elpd)
    assert "cannot be fitted without '5'" in str(result)


def test_the_only_stratum_that_informs_beta_has_a_score_but_no_moments():
    model = bs.Anchored(bs.Strata([1, 2, 4, 3, 9], [1] * 5, [1, 1, 1, 1, 5]), tau=1, widened=False)
    got = bs.leave_one_out(model).table.iloc[-1]
    lever = model.anchor[-1] - model.anchor[0]
    assert got["log_score"] == pytest.approx(np.log(voigt_profile(9 - 2.5, 2.5**0.5, lever)))
    assert np.isnan(got["mean"])
    assert np.isinf(got["sd"])


def test_an_sd_that_does_not_exist_is_infinite():
    table = bs.leave_one_out(bs.Model1(random_strata(7, 3), HalfCauchy(1))).table
    assert np.isinf(table["sd"]).all()
    assert np.isfinite(table[["mean", "log_score"]]).all(axis=None)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bs.Model1(random_strata(8, 2)), "at least 3"),
        (bs.Model1(random_strata(8, 3), Uniform()), "improper"),
        (bs.Model1(random_strata(8, 4), np.inf), "infinite tau"),
        (bs.Model1(random_strata(8, 4, census=[1]), 0), "tau = 0 and a census"),
        (random_strata(8, 4), "bs.Anchored"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(bs.DataError, match=message):
        bs.leave_one_out(model)
