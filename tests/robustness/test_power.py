import numpy as np
import pytest
import xarray as xr
from arviz_stats import psense
from numpy.testing import assert_allclose
from scipy import stats

import bayesstrata as bs
from bayesstrata.priors import HalfNormal, Normal
from tests.strata.dense import medicaid

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
MODELS = {
    "model 1": bs.Model1(medicaid(), HalfNormal(2)),
    "model 2, normal mu": bs.Model2(medicaid(), HalfNormal(1), Normal(12, 2)),
    "anchored": bs.Anchored(medicaid(), HalfNormal(1)),
}


def by_arviz(model, posterior):
    """ArviZ's sensitivities, shaped (quantity, 2), from log densities written out here."""
    log_prior = stats.halfnorm(scale=model.tau.scale).logpdf(posterior["tau"])
    if isinstance(model.mu, Normal):
        log_prior += stats.norm(model.mu.mean, model.mu.sd).logpdf(posterior["mu"])
    if "beta" in posterior:
        log_prior += stats.cauchy.logpdf(posterior["beta"])
    strata = model.strata
    log_likelihood = stats.norm(posterior["theta"], strata.se).logpdf(strata.estimate).sum(-1)
    groups = {"log_prior": log_prior, "log_likelihood": log_likelihood}
    groups = {name: xr.Dataset({"all": (("chain", "draw"), v)}) for name, v in groups.items()}
    tree = xr.DataTree.from_dict({"posterior": posterior, **groups})
    names = ["theta_s", "mu", "tau", "theta"]
    both = [psense(tree, names, group=group) for group in ("prior", "likelihood")]
    return np.array([np.hstack([each[name] for name in names]) for each in both]).T


def assert_close_to_arviz(model, runs):
    """Within 4 standard errors, plus the upward bias of a distance between noisy CDFs."""
    exact = bs.power_scaling(model).table[["prior", "likelihood"]].to_numpy()
    error = np.std(runs, axis=0, ddof=1) / np.sqrt(len(runs))
    assert error.max() < 0.025
    assert (np.abs(np.mean(runs, axis=0) - exact) < 4 * error + 0.004).all()


@pytest.mark.parametrize("name", MODELS)
def test_it_is_what_arviz_finds_in_independent_draws(name):
    model, fit = MODELS[name], MODELS[name].exact()
    draws = [fit.draw(seed=seed)["posterior"].to_dataset() for seed in range(16)]
    assert_close_to_arviz(model, [by_arviz(model, each) for each in draws])


def test_it_matches_arviz_closely_without_sampling_noise():
    model = MODELS["model 1"]
    tau = model.posterior.tau_quantile(np.arange(1, 4001) / 4001).reshape(4, -1)
    values = {"posterior": tau, "log_prior": stats.halfnorm(scale=2).logpdf(tau)}
    groups = {name: xr.Dataset({"tau": (("chain", "draw"), v)}) for name, v in values.items()}
    expected = psense(xr.DataTree.from_dict(groups), group="prior")["tau"].item()
    assert bs.power_scaling(model).table.loc["tau", "prior"] == pytest.approx(expected, rel=0.02)


@pytest.mark.mcmc
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning")
def test_centred_and_noncentred_fits_give_the_same_answer():
    model, tables = MODELS["model 1"], []
    for form in ("centred", "noncentred"):
        fits = [model.sample(form=form, seed=seed, draws=4000) for seed in range(8)]
        thinned = [f.idata["posterior"].to_dataset().isel(draw=slice(0, None, 4)) for f in fits]
        assert_close_to_arviz(model, [by_arviz(model, each) for each in thinned])
        tables.append(bs.power_scaling(fits[0]).table)
    assert tables[0].equals(tables[1])


def test_flat_priors_have_no_effect_and_a_conflict_is_flagged():
    assert_allclose(bs.power_scaling(bs.Model1(medicaid(), "flat")).table["prior"], 0, atol=1e-6)
    result = bs.power_scaling(bs.Model1(medicaid(), HalfNormal(0.3)), "theta_s")
    assert result.table["diagnosis"].tolist() == ["possible prior-data conflict"]
    assert result.verdict.startswith("theta_s is sensitive")


def test_it_does_not_depend_on_the_units():
    strata = medicaid()
    months = bs.Strata(12 * strata.estimate + 1e6, 12 * strata.se, strata.weight)
    tables = [bs.power_scaling(bs.Anchored(each)).values for each in (strata, months)]
    assert_allclose(*tables, atol=1e-5)


def test_what_a_census_and_full_pooling_fix_is_sensitive_to_nothing():
    strata = bs.Strata([3.1, 5.2, 9.7], [1, 0, 2], label=["a", "b", "c"], census=["b"])
    values = bs.power_scaling(bs.Model1(strata, tau=0)).values
    np.testing.assert_allclose(values, 0, atol=1e-6)
