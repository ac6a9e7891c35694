from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import bayesstrata as bs
from bayesstrata.core.summaries import describe_draws
from bayesstrata.mcmc import diagnostics
from bayesstrata.mcmc.chain_statistics import effective_size
from bayesstrata.mcmc.validation import Reference, compare, judge


def chains(quantities, correlation, length=1000, seed=0):
    noise = np.random.default_rng(seed).normal(size=(quantities, 4, length + 100))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[..., 100:]


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.9, 0.999])
@pytest.mark.parametrize("length", [21, 400])
def test_the_batched_statistics_equal_arvizs(correlation, length):
    draws = chains(80, correlation, length)
    draws[:20] = draws[:20].round(1)  # ties, as when a chain stays put
    draws[20:30, 0] += 1
    together = diagnostics.convergence(draws)
    expected = {
        "mcse_mean": array_stats.mcse(draws, method="mean"),
        "ess_bulk": array_stats.ess(draws, method="bulk"),
        "ess_tail": array_stats.ess(draws, method="tail", prob=(0.11, 0.89)),
        "r_hat": array_stats.rhat(draws),
    }
    for name, values in expected.items():
        assert_allclose(together[name], values, rtol=1e-9)


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_the_batched_effective_size_is_arvizs_and_the_theoretical_one(correlation):
    draws = chains(300, correlation)
    together = effective_size(draws)
    assert_allclose(together[:20], array_stats.ess(draws[:20], method="mean"), rtol=1e-9)
    assert together.mean() == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.05)


@pytest.mark.parametrize("places", [(0, 0, 1, 1), (0, 1, 2, 3), (0.1, 0.1, 0.1, 0.7), (0, 1)])
def test_stuck_chains_among_many_quantities_have_arvizs_r_hat(places):
    draws = chains(80, 0, 100)[:, : len(places)]
    draws[7] = np.array(places)[:, None]
    draws[8] = np.sign(draws[8] - np.median(draws[8]))  # two values, equally far from the median
    found = diagnostics.convergence(draws)["r_hat"]
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = array_stats.rhat(draws)
    # With no variance within chains, rounding decides between infinity and a vast number.
    assert_allclose(found.clip(max=1e9), expected.clip(max=1e9), rtol=1e-9, equal_nan=False)
    assert found[7] > 1e9


def test_diagnostics_do_not_depend_on_the_units():
    draws = chains(3, 0.8)
    assert_allclose(*(diagnostics.convergence(draws * unit)["ess_bulk"] for unit in (1, 1e-20)))


@pytest.mark.mcmc
def test_a_quantity_that_tau_fixes_prints_as_a_constant():
    fit = bs.Model1(bs.Strata([3, 5, 9], [1, 1, 1]), tau=10).sample(seed=1)
    assert ["I2", "99.01", "0", "99.01", "99.01", "99.01"] in map(str.split, str(fit).splitlines())


def test_rounding_is_not_variation_but_a_small_spread_is():
    noise = chains(1, 0)[0]
    draws = np.array([0.1 * noise / noise, np.full_like(noise, 1e4 / 101), 1 + 1e-13 * noise])
    assert np.ptp(draws[0]) > 0
    assert_allclose(describe_draws(draws)["sd"], [0, 0, 1e-13], rtol=0.05)
    assert np.isnan(diagnostics.convergence(draws)["r_hat"]).tolist() == [True, True, False]


def verdict(draws):
    count = len(draws)
    reference = Reference.normal(np.zeros(count), np.ones(count))
    return judge([compare([f"x{i}" for i in range(count)], draws, reference)], "")


def test_false_alarms_are_under_one_in_a_hundred():
    runs = chains(8 * 500, 0.4).reshape(500, 8, 4, 1000)
    assert sum(not verdict(draws).passed for draws in runs) < 5


@pytest.mark.parametrize(
    "spoil", [lambda x: x + 0.15, lambda x: x * 1.1, lambda x: x.clip(-1.9, 9)]
)
def test_a_wrong_mean_sd_or_tail_fails(spoil):
    assert not verdict(spoil(chains(1, 0.2))).passed


@pytest.mark.parametrize("count", [3, 500])
def test_one_stray_chain_fails_among_any_number_of_quantities(count):
    def diagnose(draws):
        return diagnostics.Diagnostics(pd.DataFrame(diagnostics.convergence(draws)), 0, 4, 1000)

    draws = chains(count, 0.3)
    assert diagnose(draws).passed
    draws[1, 0] += 0.5
    assert "R-hat is above 1.01" in diagnose(draws).problems[0]


@pytest.mark.parametrize("name", ["maxdepth_reached", "reached_max_treedepth"])
@pytest.mark.parametrize(("count", "passed"), [(0, True), (200, True), (201, False), (4000, False)])
def test_draws_at_the_maximum_depth_are_counted_and_many_fail(name, count, passed):
    flags = {"diverging": np.zeros(4000, bool), name: np.arange(4000) < count}
    stats = xr.Dataset({k: (["chain", "draw"], v.reshape(4, -1)) for k, v in flags.items()})
    table = pd.DataFrame(diagnostics.convergence(chains(3, 0.3)))
    found = diagnostics.Diagnostics.of_chains(table, stats)
    assert found.passed is passed
    assert found.to_dict()["at_max_depth"] == count
    assert (f"{count:,} at the maximum tree depth" in str(found)) == (count > 0)


@pytest.mark.mcmc
def test_a_fit_whose_trajectories_were_cut_short_says_so(monkeypatch):
    import nutpie

    model = bs.Anchored(bs.Strata([3, 5, 9, 4], [1, 1, 2, 1], [1, 2, 3, 4]))
    assert model.sample(seed=1).diagnostics.at_max_depth == 0
    monkeypatch.setattr(nutpie, "sample", partial(nutpie.sample, maxdepth=2))
    with pytest.warns(bs.FitWarning, match="maximum tree depth"):
        fit = model.sample(seed=1)
    assert fit.diagnostics.at_max_depth > 200
    assert "at the maximum tree depth" in " ".join(str(fit).split())


def test_the_diagnostics_and_the_validation_are_written_like_any_result(tmp_path):
    draws = chains(2, 0.0)
    checks = diagnostics.Diagnostics(pd.DataFrame(diagnostics.convergence(draws)), 0, 4, 1000)
    verdict = judge([compare(["a", "b"], draws, Reference.normal(np.zeros(2), np.ones(2)))], "")
    for result, column in [(checks, "r_hat"), (verdict, "z")]:
        (path,) = bs.write_tables(result, tmp_path / f"{column}.csv")
        assert_allclose(pd.read_csv(path)[column], result.table[column])
