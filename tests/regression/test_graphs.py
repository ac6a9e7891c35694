"""Every PyMC graph describes the distribution that SciPy's densities do, row by row.

A graph's log density less the log Jacobian of its map to the model's parameters, which is found by
differences, must differ from SciPy's by a constant. Nothing here is compiled.
"""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytensor.compile import Mode
from scipy import stats
from scipy.optimize._numdiff import approx_derivative
from scipy.spatial.distance import squareform

import bayesstrata as bs
from bayesstrata.priors import Exponential, Fixed, Flat, HalfNormal, Normal, Uniform
from bayesstrata.regression.sampler import graph, loops, running
from tests.regression.designs import groups_of, simulate

pytestmark = pytest.mark.mcmc
PYTHON = Mode("py", "fast_compile")
SHAPES = PYTHON.including("ShapeOpt", "canonicalize")
SCRIPT = Path(__file__).parents[2] / "models" / "random_coefficients.py"
FRAME = simulate([1, 5, 7], 2, 1).assign(x0=lambda f: 3 * f.x0 + 5, se=np.linspace(0.5, 2, 13))
MATRICES = {i: 0.7 * np.eye(n) + 0.3 for i, n in enumerate([1, 5, 7])}
MODELS = {
    "default": ({}, {}),
    "uncentred": ({}, {"centre": False, "corr": 1, "mu": Normal([1, 2, 3], [4, 5, 6])}),
    "common": ({}, {"residual": "common", "covariance": "diagonal", "sigma": Uniform(0.1, 9)}),
    "mixed": ({}, {"sd": [Uniform(0.1, 5), 2, Uniform(0, 3)], "sigma": 1.5, "sigma_spread": 0.3}),
    "se": ({"se": "se"}, {"fixed": ["x1"], "sd": {"x0": Exponential(2)}}),
    "matrices": ({"covariance": MATRICES}, {"fixed": ["x0", "x1"], "sd": HalfNormal(2)}),
}


def model_named(name):
    data, options = MODELS[name]
    return bs.RandomCoefficients(groups_of(FRAME, **data), **options)


def free_parameters(model, at):
    priors = model.hierarchy
    named = {prior: at[name] for prior, name in priors.subjects.items()}
    parts = [at["mu"], at["beta"][:, model.varying]]
    parts += [named["sd"][[not isinstance(prior, Fixed) for prior in priors.sd]]]
    parts += [named["corr"]] if priors.corr else []
    scales = [name for name in ("sigma", "sigma_spread") if name in named]
    parts += [named[name] for name in scales if not isinstance(getattr(priors, name), Fixed)]
    parts += [at["sigma"]] if model.residual == "by_group" else []
    return np.concatenate([np.ravel(each) for each in parts])


def scipy_density(model, at):
    priors, rows = model.hierarchy, model.groups.rows
    named = {prior: at[name] for prior, name in priors.subjects.items()}
    corr = np.eye(len(priors.sd)) + squareform(named.get("corr", []), checks=False)
    total = (model.corr - 1) * np.linalg.slogdet(corr)[1]
    pairs = [*zip(priors.sd, named["sd"], strict=True)]
    pairs += [(getattr(priors, k), named[k]) for k in ("sigma", "sigma_spread") if k in named]
    total += sum(prior.logpdf(value) for prior, value in pairs if not isinstance(prior, Fixed))
    if not isinstance(model.mu, Flat):
        total += stats.norm(model.mu.mean, model.mu.sd).logpdf(at["mu"]).sum()
    if model.residual == "by_group":
        total += stats.lognorm(at["sigma_spread"], scale=named["sigma"]).logpdf(at["sigma"]).sum()

    u = (at["beta"] - at["mu"])[:, model.varying]
    if priors.centred:
        u[:, 0] = (at["beta"] - at["mu"]) @ rows.X.mean(0)
    total += stats.multivariate_normal(cov=corr).logpdf(u / named["sd"]).sum()
    total -= len(u) * np.log(named["sd"]).sum()
    for i, sigma in enumerate(np.broadcast_to(at.get("sigma", 1), 3)):
        own = rows.codes == i
        V = np.diag(np.ones(own.sum()) if rows.se is None else rows.se[own] ** 2)
        V = V if rows.covariances is None else MATRICES[i]
        total += stats.multivariate_normal(rows.X[own] @ at["beta"][i], sigma**2 * V).logpdf(
            rows.y[own]
        )
    return total


def flat_function(pymc_model, outputs):
    """The outputs as a function of one unconstrained vector, and that vector's length."""
    values = pymc_model.value_vars
    function = pymc_model.compile_fn(
        outputs, inputs=values, mode=PYTHON, on_unused_input="ignore", point_fn=False
    )
    transformed = [
        transform.forward(rv, *rv.owner.inputs) if transform else rv
        for rv, transform in ((rv, pymc_model.rvs_to_transforms[rv]) for rv in pymc_model.free_RVs)
    ]
    shapes = [each.shape.eval(mode=SHAPES) for each in transformed]
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    return lambda z: function(*map(np.reshape, np.split(z, ends[:-1]), shapes)), ends[-1]


def assert_describes(model, pymc_model, translate=lambda recorded: recorded):
    variables = [*pymc_model.free_RVs, *pymc_model.deterministics]
    record, size = flat_function(pymc_model, pymc_model.replace_rvs_by_values(variables))
    logp, _ = flat_function(pymc_model, pymc_model.logp())

    def at(z):
        return translate({v.name: np.array(x) for v, x in zip(variables, record(z), strict=True)})

    gaps = []
    for z in np.random.default_rng(0).normal(0, 0.5, (3, size)):
        jacobian = approx_derivative(lambda z: free_parameters(model, at(z)), z)
        gaps += [logp(z) - np.linalg.slogdet(jacobian)[1] - scipy_density(model, at(z))]
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_the_samplers_graph(name):
    model = model_named(name)
    target = graph.build(model)

    def translate(recorded):
        found = running.in_user_terms(
            model, target, {k: v[None, None] for k, v in recorded.items()}
        )
        return {name: values[0, 0] for name, (_, values) in found.items()}

    assert_describes(model, target.graph, translate)


@pytest.mark.parametrize("name", MODELS)
def test_the_readable_graph(name):
    model = model_named(name)
    assert_describes(model, model.to_pymc())


def test_the_readable_graph_without_rows():
    model = model_named("default")
    assert_describes(model, replace(model, groups=replace(model.groups, rows=None)).to_pymc())


def test_the_textbook_script():
    model = bs.RandomCoefficients(groups_of(FRAME), centre=False)
    rows, priors = model.groups.rows, model.hierarchy
    scales = [prior.scale for prior in priors.sd]
    script = runpy.run_path(str(SCRIPT))["build"](
        rows.X, rows.y, rows.codes, scales, priors.sigma.scale
    )
    pairs = np.triu_indices(3, 1)
    assert_describes(model, script, lambda at: at | {"corr": at["Sigma_corr"][pairs]})


@pytest.mark.parametrize("name", ["uncentred", "common"])
def test_the_gradient_matches_differences(name):
    conditional = model_named(name).to_pymc("conditional")
    logp, size = flat_function(conditional, conditional.logp())
    gradient, _ = flat_function(conditional, conditional.dlogp(conditional.free_RVs))
    z = np.random.default_rng(1).normal(0, 0.5, size)
    np.testing.assert_allclose(gradient(z), approx_derivative(logp, z), rtol=1e-5, atol=1e-6)


def test_the_coordinates_make_the_coefficients_standard_normal():
    conditional = model_named("uncentred").to_pymc("conditional")
    last = conditional.dlogp([conditional["u_z"], conditional["mu_z"]])
    gradient, size = flat_function(conditional, last)
    z = np.random.default_rng(2).normal(size=size)
    np.testing.assert_allclose(gradient(z), -z[-12:], atol=1e-8)


@pytest.mark.parametrize("unit", [1e-280, 1, 1e280])
def test_the_log_determinant_of_many_groups_in_any_units(unit):
    root = np.random.default_rng(0).normal(size=(2000, 3, 8))
    H = unit * root @ root.mT
    found = loops._eliminate(np.moveaxis(H, 0, -1).copy())
    assert found == pytest.approx(np.linalg.slogdet(H)[1].sum() / 2, rel=1e-12)
