import numpy as np
import pytest
from scipy import integrate, stats

import bayesstrata as bs
from bayesstrata.priors import HalfNormal, Jeffreys, Normal, Uniform

THREE = bs.Strata([16.46, 17.33, 15.48], [0.84, 0.97, 0.81], [2364, 22126, 26812])
SLOPED = bs.Strata(THREE.estimate, THREE.se, THREE.weight, covariates={"x": [0, 1, 3]})


def test_an_atom_at_zero_matches_a_sixty_digit_integral():
    # Computed with mpmath: half the prior probability on tau = 0, half on the default prior.
    result = bs.compare_models(bs.Model1(THREE), bs.Model1(THREE, tau=0))
    assert result.table["probability"]["tau = 0"] == pytest.approx(0.66855921, abs=1e-8)
    averaged = result.summary().loc["averaged"]
    assert averaged[["mean", "sd"]].tolist() == pytest.approx([16.31562759, 0.51938753], abs=1e-8)
    assert result.probability(below=averaged["lower"]) == pytest.approx(0.025)


def test_bayes_factor_between_designs_matches_dense_integration():
    def evidence(Z, T):
        def integrand(tau):
            cov = np.diag(THREE.se**2 + tau**2 * T) + 100 * Z @ Z.T
            density = stats.multivariate_normal.pdf(THREE.estimate, 5 * Z.sum(1), cov)
            return density * stats.halfnorm.pdf(tau, scale=2)

        return integrate.quad(integrand, 0, 20, epsabs=0)[0]

    priors = {"tau": HalfNormal(2), "mu": Normal(5, 10)}
    models = {"slope": bs.Model1(SLOPED, **priors), "level": bs.Model2(THREE, **priors)}
    expected = evidence(models["slope"].design, 1) / evidence(np.ones((3, 1)), 1 / THREE.weight)
    result = bs.compare_models(models, prior={"level": 1, "slope": 3})
    assert result.bayes_factor("slope", "level") == pytest.approx(expected, rel=1e-6)
    assert result.table["probability"]["slope"] == pytest.approx(3 * expected / (1 + 3 * expected))


def test_a_flat_mu_is_the_limit_of_a_wide_one():
    flat, wide = (bs.compare_models(bs.Anchored(THREE, mu=mu)) for mu in ("flat", Normal(16, 1e5)))
    assert list(flat.table.index) == ["Anchored", "Model 1", "Model 2", "tau = 0"]
    assert np.allclose(flat.table["probability"], wide.table["probability"], atol=1e-6)


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.GeneralModel])
@pytest.mark.parametrize("tau", [None, HalfNormal(2), "dumouchel", 1.5, 0])
def test_with_equal_weights_models_1_and_2_are_one_model_and_count_once(kind, tau):
    strata = bs.Strata([1, 4, 9, 2], [1, 2, 1, 1])
    assert bs.compare_models(bs.Model1(strata), bs.Model2(strata)).bayes_factor(
        "Model 1", "Model 2"
    ) == pytest.approx(1)
    result = bs.compare_models(kind(strata, tau))
    spread, _ = result.table.index
    odds = result.bayes_factor("tau = 0", spread)
    assert result.table["probability"]["tau = 0"] == pytest.approx(odds / (1 + odds))


def test_units_do_not_matter():
    moved = bs.Strata(1e9 + 1e3 * THREE.estimate, 1e3 * THREE.se, THREE.weight)
    before, after = bs.compare_models(THREE), bs.compare_models(moved)
    assert np.allclose(before.table["probability"], after.table["probability"])
    assert np.allclose(1e3 * before.summary()["sd"], after.summary()["sd"])


def test_census_strata_that_differ_rule_out_tau_zero():
    result = bs.compare_models(bs.Strata([10, 11, 15], [0, 0, 2], [5, 3, 2], census=[1, 2]))
    assert result.table["probability"]["tau = 0"] == 0
    assert list(result.summary().index) == ["Model 1", "Model 2", "averaged"]


def test_models_of_one_kind_get_distinct_names():
    result = bs.compare_models([bs.Model1(THREE, 1), bs.Model1(THREE, 2).exact()])
    assert list(result.table.index) == ["Model 1 (1)", "Model 1 (2)"]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([bs.Model1(THREE, Uniform())], "prior on tau is improper"),
        ([bs.Model1(THREE), bs.Model2(THREE, Jeffreys())], "prior on tau is improper"),
        ([bs.Model1(THREE), bs.Model1(SLOPED)], "different covariates"),
        ([bs.Model1(THREE), bs.GeneralModel(THREE, Z=[[2], [2], [2]])], "different covariates"),
        ([bs.Model1(THREE), bs.Model1(THREE, mu=Normal(0, 9))], "only one of them"),
        ([bs.Model1(THREE), bs.Model1(bs.Strata([1, 2], [1, 1]))], "same strata"),
        ([bs.Model1(THREE), bs.Model1(bs.Strata(THREE.estimate, THREE.se))], "same strata"),
        ([bs.Strata([10, 10, 15], [0, 0, 2], census=[1, 2])], "agree exactly"),
        ([], "at least two"),
    ],
)
def test_refuses_what_is_undefined(models, message):
    with pytest.raises(bs.DataError, match=message):
        bs.compare_models(*models)


@pytest.mark.parametrize("prior", [[1, 1], [1, 1, -1], {"Model 1": 1}, "equal"])
def test_refuses_bad_prior_probabilities(prior):
    with pytest.raises(bs.DataError, match="positive prior probability for each"):
        bs.compare_models(THREE, prior=prior)


@pytest.mark.parametrize("tau", ["log-odds-ratio", "logit-proportion", "dumouchel"])
def test_a_prior_that_the_model_completes_is_kept_and_put_on_one_scale(tau):
    model = bs.Model2(THREE, tau)
    models = bs.compare_models(model).models
    median = model.tau_prior.quantile(0.5)
    assert models["Model 2"].tau_prior.quantile(0.5) == pytest.approx(median)
    assert models["Model 1"].tau_prior.quantile(0.5) == pytest.approx(median / model.tau_unit)


def test_averaging_leaves_a_full_census_known():
    strata = bs.Strata([4, 5, 7], [0, 0, 0], label=["a", "b", "c"], census=["a", "b", "c"])
    averaged = bs.compare_models(strata).summary("theta_s").loc["averaged"]
    assert (averaged["mean"], averaged["sd"]) == (pytest.approx(16 / 3), 0)
