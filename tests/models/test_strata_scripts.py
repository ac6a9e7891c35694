"""Each script in models/ describes the same distribution as the packaged model."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import bayesstrata as bs
from tests.strata import dense
from tests.strata.dense import SE, SIZE, Y, medicaid

pytestmark = pytest.mark.mcmc
MODELS = Path(__file__).parents[2] / "models"
W = SIZE / SIZE.sum()


def build(name, *data):
    return runpy.run_path(str(MODELS / f"{name}.py"))["build"](*data)


def assert_same_distribution(script, packaged, renamed=None):
    functions = [
        graph.compile_fn(
            [graph.logp(), *graph.replace_rvs_by_values([graph["theta_s"]])],
            inputs=graph.value_vars,
            mode="FAST_COMPILE",
        )
        for graph in (script, packaged)
    ]
    rng = np.random.default_rng(0)
    for _ in range(3):
        point = {
            name: rng.normal(size=value.shape) for name, value in script.initial_point().items()
        }
        theirs = {(renamed or {}).get(name, name): value for name, value in point.items()}
        np.testing.assert_allclose(functions[0](point), functions[1](theirs))


@pytest.mark.parametrize(
    ("name", "kind"), [("model_1", bs.Model1), ("model_2", bs.Model2), ("anchored", bs.Anchored)]
)
def test_diagonal_models(name, kind):
    assert_same_distribution(build(name, Y, SE, W), kind(medicaid(), "half-normal(5)").to_pymc())


def test_the_graph_can_be_transformed_and_starts_inside_the_priors_support():
    import pymc as pm

    graph = pm.do(bs.Model1(medicaid(), "uniform(7, 9)").to_pymc(), {"mu": 15.0})
    assert {each.name for each in graph.free_RVs} == {"tau", "z"}
    assert graph.initial_point()["tau_interval__"] == pytest.approx(0)


def test_student_t():
    packaged = bs.Model1(medicaid(), "half-normal(10)", nu=4).to_pymc()
    assert_same_distribution(build("student_t", Y, SE, W), packaged)


def test_three_level():
    strata, prior = bs.Strata(Y, SE, W, cluster=list("abacb")), "half-normal(0.5)"
    packaged = bs.Model1(strata, prior, tau_cluster=prior).to_pymc()
    script = build("three_level", Y, SE, W, np.array([0, 1, 0, 2, 1]))
    assert_same_distribution(script, packaged, {"z_cluster": "mu_cluster_z__"})


def test_general_model():
    rng = np.random.default_rng(0)
    Sigma, T = dense.random_covariance(rng, 5), dense.random_covariance(rng, 5)
    Z, h = rng.normal(size=(5, 2)), rng.normal(size=5)
    model = bs.GeneralModel(
        bs.Strata(Y, weight=W, covariance=Sigma), "half-normal(5)", Z=Z, h=h, T=T
    )
    assert_same_distribution(build("general", Y, Sigma, W, Z, h, T), model.to_pymc())


@pytest.mark.slow
def test_estimated_weights():
    import arviz as az
    import pymc as pm

    counts = np.array([2.0, 9, 3, 1, 5])
    graph = build("estimated_weights", Y, SE, counts)
    idata = pm.sample(
        model=graph, chains=4, draws=3000, target_accept=0.95, random_seed=1, quiet=True
    )
    drawn = az.summary(idata, var_names=["theta_s"], round_to="none").iloc[0]
    fit = bs.Model1(medicaid(), "half-normal(5)").exact()
    exact = fit.average(counts, estimated=True).summary().iloc[0]
    assert drawn["mcse_mean"] < 0.03 * exact["sd"]
    assert abs(drawn["mean"] - exact["mean"]) < 4 * drawn["mcse_mean"]
    assert abs(drawn["sd"] - exact["sd"]) < 4 * drawn["mcse_sd"]


@pytest.mark.slow
def test_the_packaged_graph_samples_under_plain_pymc():
    import pymc as pm

    model = bs.Model1(medicaid(), mu="normal(15, 10)")
    with model.to_pymc():
        prior = pm.sample_prior_predictive(2000, random_seed=1)
        idata = pm.sample(chains=4, target_accept=0.95, random_seed=1, quiet=True)
    below = (prior["prior"]["tau"] < model.tau_prior.quantile(0.5)).mean()
    assert abs(below - 0.5) < 4 * 0.5 / np.sqrt(2000)
    exact = model.exact().summary("theta_s").iloc[0]
    assert abs(idata["posterior"]["theta_s"].mean() - exact["mean"]) < 4 * exact["sd"] / np.sqrt(
        1000
    )
