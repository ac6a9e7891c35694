"""The marginal likelihood of a regression, and the check of its variances against that."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import bayesstrata as bs
from bayesstrata.regression.marginal import GroupLikelihood
from bayesstrata.regression.sampler import scale_graph, variance_checks
from tests.regression.designs import groups_of, simulate, sleep_groups

pytestmark = pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning")
FRAME = simulate([1, 2, 5, 9], 2, 1).assign(x1=lambda f: 50 + 7 * f.x1, se=lambda f: 1 + f.x0**2)


def dense(rows, root, sigma):
    """The covariance of all the rows, given mu."""
    noise = sigma[rows.codes] * (1 if rows.se is None else rows.se)
    same_group = rows.codes[:, None] == rows.codes
    return rows.X @ root @ root.T @ rows.X.T * same_group + np.diag(noise**2)


@pytest.mark.parametrize("se", [None, "se"])
@pytest.mark.parametrize("fixed", [[], ["x0"], ["Intercept"]])
def test_the_marginal_likelihood_is_that_of_dense_matrices(se, fixed):
    prior, rng = bs.priors.Normal([1, 2, 3], [30, 2, 1]), np.random.default_rng(0)
    model = bs.RandomCoefficients(groups_of(FRAME, se=se), fixed=fixed, mu=prior)
    likelihood, rows = GroupLikelihood(model), model.groups.rows
    root = rng.normal(size=(3, 3, model.varying.sum())) * model.varying[:, None]
    mu, sigma = rng.normal(size=(3, 3)), rng.lognormal(size=(3, 4))
    V, (mean, sd) = [dense(rows, *each) for each in zip(root, sigma, strict=True)], prior.arrays(3)
    expected = [
        stats.multivariate_normal(rows.X[at] @ mu[0], V[0][np.ix_(at, at)]).logpdf(rows.y[at])
        for at in rows.members
    ]
    np.testing.assert_allclose(likelihood.given_mu(mu, root, sigma)[0], expected)
    of_mu = rows.X * sd**2 @ rows.X.T
    expected = [stats.multivariate_normal(rows.X @ mean, v + of_mu).logpdf(rows.y) for v in V]
    np.testing.assert_allclose(np.diff(likelihood.over_mu(root, sigma, mu)[0]), np.diff(expected))


@pytest.mark.parametrize("spread", [0.01, 0.4, 2])
def test_each_sigma_is_integrated_out(spread):
    likelihood = GroupLikelihood(bs.RandomCoefficients(groups_of(FRAME), fixed=["x1"]))
    mu, root = np.array([[-6, 1, 0.14]]), np.array([[[1, 0], [0.3, 1], [0, 0]]])
    z = np.linspace(-12, 12, 4001)[:, None, None] + np.zeros(4)
    density = np.exp(likelihood.given_mu(mu, root, 1.5 * np.exp(spread * z))) * stats.norm.pdf(z)
    scatter = likelihood.model.hierarchy.scatter
    own = np.array([scatter.df, scatter.rss])
    _, nodes, log_weights = likelihood.sigma_nodes(np.array([1.5]), np.array([spread]), own, 32)
    found = np.exp(likelihood.given_mu(mu, root, nodes) + log_weights).sum(0)
    np.testing.assert_allclose(found, integrate.simpson(density, x=z, axis=0), rtol=1e-3)


def exact_column(fit, quantity):
    return fit.validation.table.query("quantity == @quantity")["exact"].to_numpy()


@pytest.mark.slow
def test_quadrature_gives_the_exact_posterior_of_model_1_even_from_wrong_draws():
    schools, tau = bs.datasets.eight_schools(), bs.priors.HalfNormal(10)
    groups = bs.Groups.from_frame(schools, "estimate", [], "school", se="se")
    model = bs.RandomCoefficients(groups, sd=tau)
    exact = bs.Model1(bs.Strata(schools["estimate"], schools["se"]), tau=tau).exact()
    expected = exact.summary("tau")[["lower", "median", "upper"]].to_numpy()[0]
    fit = model.sample(seed=1)
    assert fit.passed
    assert "by quadrature" in fit.validation.verdict
    # One of 4,096 points is 1% of the mass below the lower limit.
    np.testing.assert_allclose(np.exp(exact_column(fit, "log(sd[Intercept])")[2:]), expected, 0.03)
    wrong = model.fit_of(model.with_priors(sd=bs.priors.HalfNormal(1)).sample(seed=1).idata)
    assert wrong.validation.passed is False
    found = np.exp(exact_column(wrong, "log(sd[Intercept])")[3:])
    np.testing.assert_allclose(found, expected[1:], 0.03)


# Each changes numbers in the sampler's density, and leaves the model as it is.
MISTAKES = {
    "a prior on sd with a tenth of its scale": ("sd_0_scale", lambda scale: scale / 10),
    "a prior on sigma_spread with half its scale": ("spread_scale", lambda scale: scale / 2),
    "no Jacobian for the correlation": ("lkj_power", lambda power: power - 1),
}


def assert_only_the_variances_fail(fit):
    table = fit.validation.table
    assert fit.validation.passed is False
    assert table.loc[~table["passed"], "quantity"].str.match("log|atanh").all()


@pytest.mark.mcmc
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_sampler_is_caught(mistake, monkeypatch):
    (where, change), data = MISTAKES[mistake], scale_graph.data

    def planted(name, values):
        return data(name, change(np.array(values)) if name == where else values)

    monkeypatch.setattr(scale_graph, "data", planted)
    assert_only_the_variances_fail(bs.RandomCoefficients(sleep_groups()).sample(seed=1))


@pytest.mark.slow
def test_a_missing_jacobian_of_the_scales_is_caught(monkeypatch):
    right = scale_graph._with_prior

    def planted(*arguments):
        value, log_density = right(*arguments)
        return value, log_density + scale_graph.pt.log(value)

    monkeypatch.setattr(scale_graph, "_with_prior", planted)
    assert_only_the_variances_fail(bs.RandomCoefficients(sleep_groups()).sample(seed=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "priors",
    [
        {"sd": [bs.priors.Uniform(20, 30), 5], "sigma": 25, "sigma_spread": 0, "corr": 0.7},
        {"sd": 10, "sigma": 25, "sigma_spread": 0.5, "covariance": "diagonal"},
    ],
)
def test_fixed_and_bounded_priors_are_checked(priors):
    fit = bs.RandomCoefficients(sleep_groups(), **priors).sample(seed=1)
    assert fit.validation.passed
    assert "The variances were checked" in fit.validation.verdict


@pytest.mark.mcmc
def test_it_says_when_it_cannot_tell(monkeypatch):
    fit = bs.RandomCoefficients(sleep_groups()).sample(seed=1)
    distant = replace(fit.model, sd=bs.priors.LogNormal(-40, 0.01)).fit_of(fit.idata)
    assert "could not be checked" in distant.validation.verdict
    monkeypatch.setattr(variance_checks, "MOST_PARAMETERS", 4)
    assert "cannot cover 5 parameters" in fit.validate().verdict
