"""Factors and formulas, against columns coded by hand and weighted least squares."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesstrata as bs

STUDIES = pd.DataFrame(
    {
        "yi": [0.3, 1.1, -0.2, 0.5, 0.9, 0.1, 0.2, 1.4, -0.4],
        "sei": [0.1, 0.2, 0.15, 0.3, 0.1, 0.2, 0.25, 0.2, 0.1],
        "arm": ["low", "mid", "top"] * 3,
        "code": [2, 10, 30] * 3,
        "dose": [1.0, 2, 4, 8, 3, 5, 7, 9, 6],
        "blind": [True, False, False, True, True, False, False, True, True],
        "events": [3, 12, 1, 5, 9, 2, 4, 15, 0],
        "trials": 30,
    }
)
DUMMIES = np.array([STUDIES["arm"] == level for level in ("mid", "top")], float).T


def strata_of(frame=STUDIES, **options):
    return bs.Strata.from_frame(frame, "yi", "sei", **options)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (STUDIES, {"covariates": ["arm"]}),
        (STUDIES, {"covariates": "~ arm"}),
        (STUDIES, {"factors": "code"}),
        (STUDIES, {"formula": "~ C(code)"}),
        (STUDIES, {"formula": "code", "factors": ["code"]}),
        (STUDIES.astype({"code": "category"}), {"covariates": ["code"]}),
    ],
)
def test_every_way_to_give_a_factor_gives_its_contrasts(frame, options):
    np.testing.assert_array_equal(strata_of(frame, **options).covariates, DUMMIES)
    counts = bs.Proportions.from_frame(frame, "events", "trials", **options)
    np.testing.assert_array_equal(counts.strata.covariates, DUMMIES)
    arms = ("events", "trials", "code", "trials")
    if frame is STUDIES:
        odds = bs.OddsRatios.from_frame(frame, *arms, **options).strata
        for each in (odds, bs.log_odds_ratios(*arms, frame=frame, **options)):
            np.testing.assert_array_equal(each.covariates, DUMMIES)


def test_predictions_are_those_of_weighted_least_squares_also_when_loaded(tmp_path):
    def rows(frame):
        x, dummies = np.log(frame["dose"]), [frame["arm"] == level for level in ("mid", "top")]
        return np.column_stack([x * 0 + 1, x, frame["blind"], *dummies, *(x * d for d in dummies)])

    new = pd.DataFrame({"arm": ["top", "low"], "dose": [2.5, 10], "blind": [True, False]}, [*"ab"])
    Z, g = rows(STUDIES), 1 / (STUDIES["sei"].to_numpy() ** 2 + 0.3**2)
    cov = np.linalg.inv(Z.T * g @ Z)
    mean = rows(new) @ cov @ (Z.T * g) @ STUDIES["yi"]
    sd = np.sqrt(np.diag(rows(new) @ cov @ rows(new).T) + 0.3**2)

    fit = bs.Model1(strata_of(formula="~ arm * log(dose) + blind"), tau=0.3).exact()
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bs.load(tmp_path / "fit.nc")):
        table = each.predict(new.assign(unused=1)).summary()
        assert list(table.index) == ["theta_new[a]", "theta_new[b]"]
        np.testing.assert_allclose(table[["mean", "sd"]].T, [mean, sd])
        one = each.predict(dict(new.loc["b"])).summary()
        assert one.loc["theta_new", "mean"] == pytest.approx(mean[1])
    with pytest.raises(bs.DataError, match=r"did not: 'none'. Use one of 'low'"):
        fit.predict(new.assign(arm="none"))


def test_a_contrast_of_counts_has_one_prior_however_rare_its_level():
    model = bs.Proportions.from_frame(STUDIES, "events", "trials", covariates=["arm", "dose"])
    assert model.mu_prior.sd == pytest.approx([4, 2.5, 2.5, 2.5 / STUDIES["dose"].std(ddof=0)])
    assert dataclasses.replace(model, tau=1).coefficients == model.coefficients


@pytest.mark.mcmc
@pytest.mark.slow
def test_counts_predict_each_levels_own_proportion(tmp_path):
    p = expit(DUMMIES @ [1.5, -1.0] - 1)
    frame = STUDIES.assign(trials=100_000, events=(100_000 * p).round())
    model = bs.Proportions.from_frame(frame, "events", "trials", covariates=["arm"], tau=0.01)
    model.sample(seed=1).save(tmp_path / "fit.nc")
    table = bs.load(tmp_path / "fit.nc").predict({"arm": ["low", "mid", "top"]}).summary()
    assert table["mean"].to_numpy() == pytest.approx(p[:3], abs=0.002)


@pytest.mark.parametrize("level", ["a first", "the last"])
def test_a_level_seen_only_in_unsampled_strata_is_named(level):
    frame = pd.concat([STUDIES, pd.DataFrame({"arm": [level]})], ignore_index=True)
    with pytest.raises(bs.DataError, match=f"No sampled stratum has 'arm' at '{level}'"):
        strata_of(frame, covariates=["arm"], unsampled=frame["yi"].isna())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "yi ~ arm"}, "no response"),
        ({"formula": "~ 0 + arm"}, "keeps its intercept"),
        ({"formula": "~ arm + (1 | code)"}, "own random effect"),
        ({"formula": "~ arms"}, "Did you mean 'arm'"),
        ({"formula": "~ arm", "covariates": ["dose"]}, "one or the other"),
        ({"formula": "~ arm", "factors": ["code"]}, "among the covariates"),
    ],
)
def test_formulas_that_cannot_be_meant(options, message):
    with pytest.raises(bs.DataError, match=message):
        strata_of(**options)


def test_respondents_bring_the_covariates_of_their_strata():
    rows = STUDIES.assign(town=[*"abcdefghi"]).iloc[np.r_[8:-1:-1, :9]].assign(y=np.arange(18))
    strata = bs.Strata.from_units(rows, "y", "town", covariates=["arm"])
    np.testing.assert_array_equal(strata.covariates, DUMMIES[::-1])
    with pytest.raises(bs.DataError, match="'y' is not constant in stratum 'a'"):
        bs.Strata.from_units(rows, "yi", "town", formula="~ y")
