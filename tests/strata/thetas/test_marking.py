"""`model.validate` passes right models, and names what is off in wrong ones."""

import json
import re

import numpy as np
import pytest
import xarray as xr

import bayesstrata as bs
from bayesstrata.cli import main

STRATA = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size", label="plan")
MODEL = bs.Model1(STRATA, tau="half-normal(5)")


def draws_of(model, seed=1):
    return (
        model.exact().draw(seed=seed)["posterior"].to_dataset()[["theta_s", "mu", "tau", "theta"]]
    )


RIGHT = draws_of(MODEL)


@pytest.mark.parametrize("names", [["theta_s"], ["mu", "tau"], ["theta"], list(RIGHT)])
def test_whatever_the_draws_have_is_compared(names):
    verdict = MODEL.validate(RIGHT.isel(stratum=[3, 1, 0, 4, 2])[names])
    assert verdict.passed
    compared = re.search(r"Compared: (.*)\.", verdict.verdict)[1].split(", ")
    assert set(compared) == {*names, *(["theta_s"] if "theta" in names else [])}


def test_the_direction_and_size_are_those_of_the_fault():
    exact = MODEL.exact().summary("mu").iloc[0]
    verdict = MODEL.validate(RIGHT.assign(mu=RIGHT["mu"] - 0.5 * exact["sd"]))
    gap, sds = re.search(r"mu is too low by (\S+) \((\S+) posterior sds", verdict.verdict).groups()
    assert [float(gap) / exact["sd"], float(sds)] == pytest.approx([0.5, 0.5], abs=4 / 4000**0.5)
    assert "No fault was found in theta_s, tau, theta" in verdict.verdict
    assert not verdict.passed
    squeezed = RIGHT.assign(mu=(RIGHT["mu"] + exact["mean"]) / 2)
    assert re.search(
        r"mu is too narrow.* 0\.(4[5-9]|5[0-5]) times", MODEL.validate(squeezed).verdict
    )
    assert "tau is too high" in MODEL.validate(RIGHT.assign(tau=RIGHT["tau"] ** 2)).verdict


def test_a_wrong_weight_fails_even_where_the_draws_could_not_show_it():
    verdict = MODEL.validate(RIGHT.assign(theta_s=RIGHT["theta_s"] + 0.002))
    assert verdict.table["passed"].all()
    assert not verdict.passed


def test_coefficients_are_matched_by_name():
    strata = bs.Strata.from_frame(bs.datasets.bcg(), "log_odds_ratio", "se", covariates="latitude")
    draws = draws_of(model := bs.Model1(strata))
    assert model.validate(draws.isel(coefficient=[1, 0])).passed
    assert "mu was not compared" in model.validate(draws.isel(coefficient=0)).verdict


def test_a_stuck_chain_does_not_pass():
    assert not MODEL.validate(RIGHT.assign(mu=0 * RIGHT["mu"] + 14.5)).passed


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (RIGHT[["mu"]].rename(mu="m"), "nothing to compare.*they have 'm'"),
        (RIGHT.assign(tau=-RIGHT["tau"]), "not positive"),
        (RIGHT.isel(stratum=[0, 1]), "lacks '4'"),
    ],
)
def test_what_cannot_be_compared_is_refused(draws, message):
    with pytest.raises(bs.DataError, match=message):
        MODEL.validate(draws)


def test_the_command_line(tmp_path, capsys):
    bs.datasets.medicaid().to_csv(table := tmp_path / "plans.csv", index=False)
    xr.DataTree.from_dict({"posterior": RIGHT}).to_netcdf(draws := tmp_path / "draws.nc")
    command = ["validate", str(table), str(draws), "--estimate", "mean", "--label", "plan"]
    assert main([*command, "--model", "1", "--tau", "half-normal(5)", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"]
    assert main([*command, "--model", "1", "--tau", "half-normal(1)"]) == 3
    assert "tau is too high" in capsys.readouterr().out


def by_hand(strata, centred, se, w, **settings):
    """As a student writes it, with no labels."""
    import pymc as pm

    with pm.Model():
        mu, tau = pm.Flat("mu"), pm.HalfNormal("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=len(w))
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=len(w)))
        pm.Deterministic("theta_s", theta @ w)
        pm.Normal("y", theta, se, observed=strata.estimate)
        return pm.sample(chains=4, cores=1, random_seed=1, quiet=True, **settings)


SCHOOLS = bs.Strata.from_frame(bs.datasets.eight_schools(), "estimate", "se", label="school")


@pytest.mark.mcmc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("strata", "centred", "se", "w", "expected"),
    [
        (STRATA, True, STRATA.se, STRATA.weight, None),
        (SCHOOLS, False, SCHOOLS.se, SCHOOLS.weight, None),
        (STRATA, True, STRATA.se**2, STRATA.weight, r"theta\[4\] is too narrow.* 0\.3\d times"),
        (STRATA, True, STRATA.se, np.full(5, 0.2), "(?s)plain average.*theta_s is too low by 1.3"),
        (SCHOOLS, True, SCHOOLS.se, SCHOOLS.weight, r"(?s)tau is too (short|high).*mu \+ tau \* z"),
    ],
    ids=["centred", "non-centred", "variance for sd", "forgotten weight", "funnel"],
)
def test_hand_written_models(strata, centred, se, w, expected):
    verdict = bs.Model1(strata, tau="half-normal(5)").validate(by_hand(strata, centred, se, w))
    assert verdict.passed is (expected is None)
    assert re.search(expected or "agree", verdict.verdict)


@pytest.mark.mcmc
@pytest.mark.slow
def test_a_hand_written_model_of_counts():
    import pymc as pm

    events, trials = [0, 3, 12, 7, 5], [15, 20, 40, 35, 11]
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 4), pm.HalfNormal("tau", 1)
        p = pm.Deterministic("p", pm.math.sigmoid(mu + tau * pm.Normal("z", shape=5)))
        pm.Binomial("y", trials, p, observed=events)
        draws = pm.sample(chains=4, cores=1, target_accept=0.95, random_seed=1, quiet=True)
    assert bs.Proportions(events, trials).validate(draws, var_name="p").passed
    other = bs.Proportions(events, trials, tau="half-normal(0.3)")
    assert "tau is too high" in other.validate(draws, var_name="p").verdict
    with pytest.raises(bs.DataError, match="another order"):
        bs.Proportions(events[::-1], trials[::-1]).validate(draws, var_name="p")
