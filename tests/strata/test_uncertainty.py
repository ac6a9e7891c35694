"""Limits and margins, against the standard errors that they were made from."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesstrata as bs


@pytest.mark.parametrize("level", [0.9, 0.95, 0.99])
@pytest.mark.parametrize("n", [None, np.array([4, 9, 50])])
def test_limits_and_margins_give_back_their_standard_errors(level, n):
    y, se = np.array([3.0, -1, 8]), np.array([0.5, 2, 1])
    lower, upper = (stats.norm(y, se) if n is None else stats.t(n - 1, y, se)).interval(level)
    for form in ({"lower": lower, "upper": upper}, {"margin": upper - y}):
        strata = bs.Strata(y, n=n, level=level, **form)
        assert strata.se == pytest.approx(se)
        assert f"{level:.0%} {'normal' if n is None else 't'} intervals" in strata.remarks[0]


@pytest.mark.parametrize("seed", range(30))
def test_printed_ratios_are_told_from_printed_differences(seed):
    rng = np.random.default_rng(seed)
    count, digits = rng.integers(2, 12), rng.integers(2, 4)
    y, se = rng.normal(0, 0.5, count), rng.uniform(0.2, 0.6, count)
    limits = np.array([y, y - 1.96 * se, y + 1.96 * se])

    def strata(values, **options):
        y, lower, upper = values
        return bs.Strata(y, lower=lower, upper=upper, **options)

    # Positive, so that only their symmetry tells them from ratios.
    for places in (1, digits):
        differences = strata((limits + 0.2 - limits.min()).round(places))
        assert differences.se == pytest.approx(se, abs=10.0**-places)
    ratios = np.exp(limits).round(digits)
    with pytest.raises(bs.DataError, match=r"only on the log scale.*log=True"):
        strata(ratios)
    assert strata(ratios, log=True).se == pytest.approx(se, rel=0.05)


def test_a_frames_own_limits_must_agree_with_the_scale_of_its_se():
    ratio, se = np.array([0.45, 2.2, 3.1]), np.array([0.3, 0.2, 0.4])
    limits = {"conf.low": ratio / np.exp(1.96 * se), "conf.high": ratio * np.exp(1.96 * se)}
    frame = pd.DataFrame({"or": ratio, "log_or": np.log(ratio), "se": se, **limits})
    frame["se_of_ratio"] = se * ratio
    for column, log in [("se", False), ("se_of_ratio", False), ("se_of_ratio", True)]:
        with pytest.raises(bs.DataError, match="only on the log scale"):
            bs.Strata.from_frame(frame, "or", column, log=log)
    for estimate, log in [("or", True), ("log_or", False)]:
        strata = bs.Strata.from_frame(frame, estimate, "se", log=log)
        assert strata.estimate == pytest.approx(np.log(ratio))


def test_the_bounds_of_income_bands_are_no_confidence_limits():
    bands = {"mean": [14.2, 28.3, 56.5], "se": 0.3, "lower": [10, 20, 40], "upper": [20, 40, 80]}
    assert bs.Strata.from_frame(pd.DataFrame(bands), "mean", "se").estimate[0] == 14.2


def test_lopsided_limits_are_named():
    strata = bs.Strata([0.95, 0.51], lower=[0.76, 0.41], upper=[0.99, 0.61], label=["a", "b"])
    assert "limits of 'a' are far from symmetric" in strata.remarks[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": [1, 1]}, "needs its level"),
        ({"margin": [1, 1], "level": 90}, "between 0 and 1"),
        ({"se": [1, 1], "level": 0.9}, "goes with limits"),
        ({"lower": [0, 1]}, "lower with upper"),
        ({"lower": [2, 3], "upper": [0, 1]}, "right way round"),
        ({"lower": [0, 1], "upper": [2, 3], "log": True}, "lower is not positive"),
        ({"se": pd.Series([1, 1], name="Margin of Error")}, "margin= with level="),
    ],
)
def test_uncertainty_that_cannot_be_meant(options, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Strata([1, 2], **options)


@pytest.mark.parametrize("zero", [0, 1e-16])
def test_the_se_of_one_respondent_is_lent_by_the_others(zero):
    y, se = [52.0, 61, 58, 49], [zero, 2, 3, 2.5]
    with pytest.raises(bs.DataError, match=r"as good as 0, in row 1\..*give n"):
        bs.Strata(y, se)
    strata = bs.Strata(y, se, n=[1, 16, 9, 12])
    # The others' respondents have sds of 8 to 9, and the models allow for a borrowed variance.
    assert strata.working_se[0] > 9
    of_rows = bs.Strata(y, sd=[np.nan, 8, 9, 2.5 * 12**0.5], n=[1, 16, 9, 12])
    assert strata.working_se == pytest.approx(of_rows.working_se)
    assert np.isfinite(bs.sensitivity(bs.Model1(strata)).table["median"]).all()


def test_sensitivity_copes_with_the_smallest_se_that_is_accepted():
    tables = [
        bs.sensitivity(bs.Model1(bs.Strata([1, 2, 3, 5], [se, 1, 1, 2], [1, 2, 3, 4]))).table
        for se in (2e-13, 1e-4)
    ]
    assert tables[0]["mean"].iloc[0] == pytest.approx(tables[1]["mean"].iloc[0], abs=1e-3)


def test_the_remedy_for_several_effects_of_one_study_allows_for_their_dependence():
    y, se, study = [0.25, 0.75, 0.1], [0.2, 0.2, 0.3], ["Li", "Li", "Wu"]
    with pytest.raises(bs.DataError, match=r"not independent: give the study as cluster"):
        bs.Strata(y, se, label=study)
    clustered = bs.Model1(bs.Strata(y, se, label=study, cluster=study), tau=0, tau_cluster=0.3)
    combined = bs.Model1(bs.Strata([0.5, 0.1], variance=[0.04 / 2, 0.09]), tau=0.3)
    one, other = (each.exact().summary("mu") for each in (clustered, combined))
    np.testing.assert_allclose(one, other)


def test_the_other_columns_of_a_table_of_means_are_not_taken_for_limits():
    rng = np.random.default_rng(0)
    for _ in range(200):
        n = rng.integers(10, 60, rng.integers(3, 9))
        samples = [pd.Series(rng.lognormal(rng.normal(1, 0.5), 0.6, size)) for size in n]
        frame = pd.DataFrame(
            [x.agg(["mean", "sem", "std", "min", "max", "count"]) for x in samples]
        )
        assert len(bs.Strata.from_frame(frame.round(2), "mean", "sem")) == len(n)


def test_strata_without_weights_print_none():
    assert "weight" not in str(bs.Strata([1, 2], [1, 1]))
    assert "weight" in str(bs.Strata([1, 2], [1, 1], [1, 3]))


def test_a_rounded_zero_is_refused_in_a_diagonal_covariance_as_it_is_in_se():
    se = np.array([1e-16, 1, 2])
    for errors in {"se": se}, {"covariance": np.diag(se**2)}:
        with pytest.raises(bs.DataError, match="as good as 0, in row 1"):
            bs.Strata([3, 5, 9], **errors)
