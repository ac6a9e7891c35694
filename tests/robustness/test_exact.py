import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.priors import (
    DuMouchel,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfT,
    InverseGamma,
    Jeffreys,
    LogNormal,
    Normal,
    Uniform,
    UniformShrinkage,
)
from bayesstrata.strata import normal_model
from tests.reference import cases
from tests.strata import test_hard_cases as hard
from tests.strata.dense import medicaid, random_problem

VARIED = [
    *(family(scale) for family in (HalfNormal, HalfCauchy) for scale in (1e-3, 1, 1e3)),
    *[HalfT(3, 2), Exponential(0.5), LogNormal(0, 0.05), Gamma(0.5, 1), InverseGamma(1e-3, 1e-3)],
    *[Uniform(0, 0.5), Uniform(1, 2), Uniform(), Jeffreys(), DuMouchel(), UniformShrinkage(3), 2.0],
]


def assert_same(rows, fresh):
    """To 1e-6 sd. Where no sd exists, the interval gives the scale."""
    rows, fresh = np.atleast_2d(rows), fresh.to_numpy()
    assert np.array_equal(rows[~np.isfinite(fresh)], fresh[~np.isfinite(fresh)], equal_nan=True)
    sd = np.where(np.isfinite(fresh[:, 1]), fresh[:, 1], (fresh[:, 4] - fresh[:, 2]) / 4)
    finite = np.isfinite(fresh)
    gap = np.abs(np.where(finite, rows, 0) - np.where(finite, fresh, 0))
    assert (
        gap <= 1e-6 * sd[:, None] + 8 * np.spacing(np.abs(fresh[:, 3:4]) + 1e-3 * sd.max())
    ).all()


def assert_rows_are_fresh_fits(model, priors, names=("theta_s", "mu", "tau", "theta")):
    result = bs.sensitivity(model, priors)
    for label, prior in zip(result.priors.index, priors, strict=True):
        fresh = replace(model, tau=prior).exact()
        for name in names:
            assert_same(result.summary(name).loc[label].to_numpy(), fresh.summary(name))


@pytest.mark.parametrize("kind", [bs.Model1, bs.Model2, bs.Anchored])
def test_each_row_is_a_fresh_fit_though_scales_differ_a_millionfold(kind):
    assert_rows_are_fresh_fits(kind(medicaid()), [*VARIED, 0.0])


@pytest.mark.parametrize("seed", range(8))
def test_general_models(seed):
    assert_rows_are_fresh_fits(random_problem(seed)[0], VARIED[1::2])


@pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning")
@pytest.mark.parametrize("case", [c for c in hard.CASES if c != "narrow peak"])
def test_hard_cases_beside_priors_of_other_scales(case):
    kind, strata, prior, *_ = hard.CASES[case]
    own = kind(strata, prior).tau_prior
    priors = [own.scaled(factor) for factor in np.geomspace(1e-3, 1e3, 7)]
    assert_rows_are_fresh_fits(kind(strata), priors, ["theta_s", "mu", "tau"])


def test_a_hundred_priors_share_their_quantile_tables():
    model, scales = bs.Anchored(medicaid()), np.geomspace(1e-3, 1e3, 100)
    table = bs.sensitivity(model, [HalfNormal(scale) for scale in scales], level=0.99).table
    for row in range(0, 100, 9):
        fresh = replace(model, tau=HalfNormal(scales[row])).exact().summary("theta_s", level=0.99)
        assert_same(table.iloc[row].to_numpy(), fresh)


def test_a_row_matches_bayesmeta():
    table = bs.sensitivity(bs.Model2(cases.strata("medicaid")), {"five": HalfNormal(5)}).table
    expected = cases.expected("medicaid")["posterior"]["model2_half_normal"]["theta_s"]
    assert list(table) == ["mean", "sd", "lower", "median", "upper"]
    assert table.loc["five", "upper"] == pytest.approx(expected["q975"], abs=1e-6)


def test_priors_on_mu_alone_or_with_tau():
    model = bs.Anchored(medicaid(), tau=HalfNormal(3))
    priors = {"a": Normal(12, 1), "b": {"mu": "normal(12, 1)", "tau": 1}, "c": "normal(20, 2)"}
    table = bs.sensitivity(model.exact(), priors).table
    changes = [{"mu": priors["a"]}, priors["b"], {"mu": priors["c"]}]
    for name, change in zip(priors, changes, strict=True):
        assert_same(table.loc[name].to_numpy(), replace(model, **change).exact().summary("theta_s"))


def test_the_default_set_covers_three_models_and_the_prior_on_mu():
    result = bs.sensitivity(bs.Model2(medicaid(), HalfNormal(1), Normal(15, 4)))
    kinds = {"Model 1": bs.Model1, "Model 2": bs.Model2, "Anchored": bs.Anchored}
    assert set(result.priors["model"]) == set(kinds)
    assert set(result.priors["mu"]) == {"flat", "normal(15, 2)", "normal(15, 4)", "normal(15, 8)"}
    fresh = bs.Model1(medicaid(), HalfNormal(5**0.5), Normal(15, 2)).exact()
    assert_same(result.table.loc["Model 1: mu sd / 2"].to_numpy(), fresh.summary("theta_s"))
    for name, kind in kinds.items():
        for prior, tau in [("default", None), ("Jeffreys", Jeffreys())]:
            fresh = kind(medicaid(), tau, Normal(15, 4)).exact().summary("theta_s")
            assert_same(result.table.loc[f"{name}: {prior}"].to_numpy(), fresh)


def test_equal_weights_make_models_1_and_2_agree_under_every_default_prior():
    result = bs.sensitivity(bs.Model1(bs.Strata([3, 5, 9, 4, 1], [1, 1, 2, 3, 1])))
    for name in ("theta_s", "tau"):
        table = result.summary(name)
        assert_allclose(*(table.filter(like=f"Model {k}", axis=0) for k in "12"), rtol=1e-6)


def test_the_default_set_follows_the_units():
    strata = medicaid()
    months = bs.Strata(12 * strata.estimate + 100, 12 * strata.se, strata.weight)
    tables = [bs.sensitivity(bs.Anchored(each)).table for each in (strata, months)]
    assert_allclose(12 * tables[0] + [100, 0, 100, 100, 100], tables[1], rtol=1e-7)


def test_improper_posteriors_are_named_when_left_out_and_refused_when_asked_for():
    model = bs.Model1(medicaid([0, 1]))
    result = bs.sensitivity(model, all_models=False)
    assert "flat" not in result.table.index
    assert "improper: 'flat'" in str(result)
    assert "Medians stand in" in str(bs.sensitivity(replace(model, tau=HalfCauchy(1))))
    with pytest.raises(bs.DataError, match=r"'vague'.*improper"):
        bs.sensitivity(model, {"vague": "flat"})


def test_the_sentence_and_movements_give_the_largest_shift():
    model = bs.Model1(medicaid())
    result = bs.sensitivity(model, {"narrow": HalfNormal(0.5), "wide": HalfNormal(50)})
    own, narrow = (m.exact().summary() for m in (model, replace(model, tau=HalfNormal(0.5))))
    shifts = (narrow["mean"] - own["mean"]).abs() / own["sd"]
    assert f"at most {shifts['theta_s']:.2f} posterior sds" in result.verdict
    assert " ".join(str(result).split()).endswith(result.verdict)
    assert result.movement.loc["theta[2]", "shift"] == pytest.approx(shifts["theta[2]"])
    assert result.movement.loc["theta_s", "under"] == "narrow"
    assert list(result.tables()) == ["theta_s", "mu", "tau", "theta", "movement", "priors"]
    assert pickle.loads(pickle.dumps(result)).table.equals(result.table)


def test_a_full_matrix_is_factorised_once(monkeypatch):
    calls, reduce = [], normal_model.reduce
    monkeypatch.setattr(normal_model, "reduce", lambda *args: calls.append(1) or reduce(*args))
    trials, covariance = bs.datasets.periodontal()
    strata = bs.Strata.from_frame(trials, "estimate", label="label", covariance=covariance)
    str(bs.sensitivity(bs.Model1(strata), VARIED))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({}, "at least one"),
        (["flat", "flat"], "share the name"),
        ({"a": "half-nromal(1)"}, "In the prior 'a'.*half-normal"),
        ({"a": {"sigma": 1}}, "no parameter 'sigma'"),
        ({"a": None}, "cannot have the prior"),
    ],
)
def test_bad_sets_are_refused(priors, message):
    with pytest.raises(bs.DataError, match=message):
        bs.sensitivity(bs.Model1(medicaid()), priors)


@pytest.mark.parametrize("job", ["sensitivity", "power_scaling", "sweep", "bounds", "tau_trace"])
def test_strata_without_a_model_are_refused(job):
    with pytest.raises(bs.DataError, match=r"bs.Anchored\(strata\)"):
        getattr(bs, job)(medicaid())


def test_the_default_set_is_refused_for_a_census_whose_values_agree():
    strata = bs.Strata([4, 4, 4], [0, 0, 0], label=["a", "b", "c"], census=["a", "b", "c"])
    with pytest.raises(bs.DataError, match="Every prior of the default set"):
        bs.sensitivity(bs.Model1(strata))


def test_a_known_value_has_no_sd_to_measure_a_shift_by():
    strata = bs.Strata([3.1, 5.2, 9.7], [1, 0, 2], label=["a", "b", "c"], census=["b"])
    movement = bs.sensitivity(bs.Model1(strata)).movement.loc["theta[b]"]
    assert movement["sd"] == 0
    assert np.isnan(movement["shift"])
    pooled = bs.sensitivity(bs.Model1(strata, tau=0), {"none": 1e9})
    assert "known to be 5.200; under the others its posterior mean lies between 6.000" in (
        pooled.verdict
    )


@pytest.mark.parametrize("kind", [bs.Model2, bs.Anchored])
def test_many_strata_solved_together_match_fresh_fits(kind):
    rng = np.random.default_rng(3)
    se = np.append(0, rng.lognormal(0, 1, 149))
    labels = [f"s{i}" for i in range(150)]
    strata = bs.Strata(rng.normal(0, 1 + se), se, 1 + rng.random(150), label=labels, census=["s0"])
    priors = {scale: HalfNormal(scale) for scale in (0.02, 0.1, 1, 100)}
    table = bs.sensitivity(kind(strata), priors).summary("theta")
    for name, prior in priors.items():
        fresh = kind(strata, prior).exact().summary("theta")
        assert (table.loc[str(name)] - fresh).abs().max(axis=1).le(1e-6 * fresh["sd"] + 1e-14).all()


def test_any_iterable_is_a_set_of_priors():
    model = bs.Model1(bs.Strata([3, 5, 9], [1, 1, 2]))
    want = bs.sensitivity(model, [0, 1, 2]).table
    for priors in range(3), (tau for tau in range(3)):
        assert bs.sensitivity(model, priors).table.equals(want)


@pytest.mark.parametrize("family", [HalfNormal, HalfCauchy, Exponential, DuMouchel])
@pytest.mark.parametrize("seed", range(4))
def test_scales_between_those_that_chose_the_panels_are_exact(family, seed):
    rng = np.random.default_rng(seed)
    n, spread = [(2, 1), (5, 3), (40, 0), (300, 30)][seed]
    se = rng.lognormal(size=n)
    strata = bs.Strata(rng.normal(0, np.hypot(se, spread)), se, rng.lognormal(size=n))
    kind, scales = [bs.Model1, bs.Anchored][seed % 2], rng.permutation(np.geomspace(0.03, 300, 80))
    result = bs.sensitivity(kind(strata), [*map(family, scales), 2.0])
    for row in [*range(0, 80, 8), 80]:
        want = kind(strata, family(scales[row]) if row < 80 else 2.0).exact()
        for name in "theta_s", "tau":
            expected = want.summary(name).to_numpy()[0]
            tolerance = 1e-6 * (expected[4] - expected[2]) / 4 + 1e-14
            assert_allclose(result.summary(name).iloc[row], expected, rtol=1e-7, atol=tolerance)
