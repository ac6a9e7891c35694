"""Fractional counts, as a survey gives them."""

import numpy as np
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.cli import main

Y, N = np.array([3.7, 0, 12.25, 0.4]), np.array([21.4, 8.9, 40, 0.8])
MODELS = {
    "Proportions": bs.Proportions(Y, N),
    "Rates": bs.Rates(Y, N),
    "OddsRatios": bs.OddsRatios(Y, N, [5.1, 2.6, 9, 1.2], [19.3, 11.1, 35.5, 3.3]),
}
ETA = np.linspace(-3, 3, 7)[:, None]


@pytest.mark.parametrize("kind", MODELS)
def test_they_are_kept_as_given_and_the_model_says_so(kind):
    model = MODELS[kind]
    assert model.to_frame()["events"].tolist() == Y.tolist()
    assert "effective counts" in " ".join(model.notes())
    assert type(model).from_state(model.to_state()).effective
    assert "effective" not in str(bs.Proportions([1, 0.1 * 30], [9, 9]))


@pytest.mark.parametrize(
    ("arguments", "mistake"),
    [
        (([0.2, 0.35], [1, 1]), "shares"),
        (([0.2, 0.35], [41.3, 50]), "shares"),
        (([20.5, 35.1], [100, 100]), "percentages"),
        (([8120.5, 30125.1], [51000.2, 98000.7]), "weighted totals"),
        (([3669.4, 392.6, 712.6], [4421, 755, 1018], [4421, 755, 1018]), "weighted totals"),
    ],
)
def test_what_only_looks_like_a_count_is_stopped_unless_vouched_for(arguments, mistake):
    with pytest.raises(bs.DataError, match=f"row 1.*look like {mistake}.*effective=True"):
        bs.Proportions(*arguments)
    assert bs.Proportions(*arguments, effective=True).with_priors(tau=1).effective


def test_a_rare_outcome_is_not_taken_for_shares():
    assert bs.Proportions([0.6, 0, 0], [8.3, 5.5, 12.1]).effective
    with pytest.raises(bs.DataError, match="look like shares"):
        bs.Proportions([0.6, 0, 0], [8, 5, 12])


def test_an_effective_size_below_one_keeps_its_proportion():
    assert MODELS["Proportions"].own_estimates()[-1] == 0.5


def test_a_fractional_table_lies_between_its_whole_neighbours():
    def whole(y):
        return stats.nchypergeom_fisher.logpmf(y, y + 21, y + 9, y + 4, np.exp(ETA))

    tables = bs.OddsRatios(
        [2.3, 1], non_events=[9, 1], control_events=[4, 1], control_trials=[12, 2]
    )
    found = tables.likelihood.log_density(ETA)[:, :1]
    np.testing.assert_allclose(found, 0.7 * whole(2) + 0.3 * whole(3))


def test_rare_events_in_a_table_are_binomial_between_the_arms():
    y, control = np.array([0.3, 2.6]), np.array([1.9, 0.7])
    found = bs.OddsRatios(y, [1e7] * 2, control, [1e7] * 2, effective=True).likelihood.log_density(
        ETA
    )
    binomial = y * special.log_expit(ETA) + control * special.log_expit(-ETA)
    assert np.ptp(found - binomial, axis=0).max() < 1e-4


def test_a_fractional_table_keeps_its_symmetries_and_its_zero_cells():
    a, b, c, d = np.array([[3.7, 0.1, 0.7], [17.7, 0.2, 0], [5.1, 0.7, 2.2], [14.2, 0, 0]])

    def table(a, b, c, d):
        return bs.OddsRatios(a, a + b, c, c + d, effective=True).likelihood

    given = table(a, b, c, d)
    for swapped in table(c, d, a, b), table(b, a, d, c):
        np.testing.assert_allclose(swapped.log_density(-ETA), given.log_density(ETA), atol=1e-9)
    assert given.two_sided.tolist() == [True, False, False]
    assert given.informative.tolist() == [True, True, False]


@pytest.mark.parametrize("kind", MODELS)
def test_replicates_have_the_likelihoods_mean_and_stay_possible(kind):
    likelihood, eta = MODELS[kind].likelihood, np.full(4, 0.5)
    y = likelihood.draw(np.tile(eta, (20_000, 1)), np.random.default_rng(0))
    fewest, most = likelihood.bounds
    assert ((fewest <= y) & (y <= most)).all()
    _, score, variance = likelihood.evaluate(eta)
    # A table's replicates come from a whole table, whose cells differ by up to a half.
    slack = 4 * (variance / len(y)) ** 0.5 + 0.15 * (kind == "OddsRatios")
    assert (abs(y.mean(0) - (Y - score)) < slack).all()
    # No distribution has a fractional size, so the variance may be off by half a trial's share.
    allowed = 0.5 / (most - fewest) + 4 * (3 / len(y)) ** 0.5
    assert (abs(y.var(0) / variance - 1) < allowed).all()


@pytest.mark.mcmc
@pytest.mark.parametrize("kind", MODELS)
def test_pymc_truncates_nothing(kind):
    import pymc as pm

    model = MODELS[kind]
    graph, eta = model.to_pymc(), np.array([-1, -2, 0.3, 0])
    logp = graph.compile_fn(graph.logp(graph["y"], sum=False), mode="FAST_COMPILE")
    (found,) = logp({"tau_log__": 0.0, "mu": 0.0, "z": eta})
    np.testing.assert_allclose(found, model.likelihood.log_density(eta))
    if kind != "Rates":
        assert (pm.draw(graph["y"], 50, random_seed=0, mode="FAST_COMPILE") % 1).any()


def test_the_command_line_stops_shares(tmp_path, capsys):
    (path := tmp_path / "c.csv").write_text("events,trials\n0.2,30\n0.4,25\n")
    assert main(["counts", str(path)]) == 2
    assert "--effective" in capsys.readouterr().err
