import json
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesstrata as bs

TABLES = [4, 0, 0, 7], [20, 10, 12, 30], [8, 3, 0, 9], [20, 15, 40, 30]


@pytest.mark.parametrize(
    ("events", "trials", "message"),
    [
        ([3, 21], [9, 20], r"events is above trials in stratum 'b' \(row 2\), with 21 of 20"),
        ([3, 0], [9, 0], "no trials in stratum 'b'.*unsampled"),
        ([0.25, 1], [9, 4], "events is not a whole number in stratum 'a'.*0.25"),
        ([-1, 1], [9, 4], "events is negative in stratum 'a'"),
        ([1, None], [9, 4], "events is missing in stratum 'b'"),
        ([1, "x"], [9, 4], "events is not a number in stratum 'b'"),
        ([1, 1], [9, 1e12], "over 2,000,000,000 trials in stratum 'b'"),
        ([1, 1], [9], "trials has 1 values"),
        ([1, 1], None, "exactly one of trials and non_events"),
    ],
)
def test_bad_counts_are_named(events, trials, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Proportions(events, trials, label=["a", "b"])


@pytest.mark.parametrize("make", [bs.OddsRatios, bs.log_odds_ratios])
def test_bad_tables_are_named(make):
    with pytest.raises(bs.DataError, match="control arm is empty in row 2"):
        make([1, 2], [5, 5], [1, 0], [5, 0])
    with pytest.raises(bs.DataError, match="treated arm is empty in row 1"):
        make([0, 2], [0, 5], [1, 0], [5, 5])
    with pytest.raises(bs.DataError, match="control_events is above control_trials in row 1"):
        make([1, 2], [5, 5], [6, 0], [5, 5])
    with pytest.raises(bs.DataError, match="Give control_events"):
        make([1, 2], [5, 5])


def test_a_frame_is_named_by_column_and_row_and_left_alone():
    frame = pd.DataFrame({"ill": [1, 9], "seen": [5, 8], "N": [10, 0]}, index=[7, 8])
    before = frame.copy()
    with pytest.raises(bs.DataError, match="Column 'ill' is above column 'seen' in row 8"):
        bs.Proportions.from_frame(frame, "ill", "seen")
    with pytest.raises(bs.DataError, match="Column 'N' is not positive in row 8"):
        bs.Proportions.from_frame(frame, "ill", non_events="seen", weight="N")
    assert bs.Proportions.from_frame(frame, "ill", non_events="seen").trials.tolist() == [6, 17]
    pd.testing.assert_frame_equal(frame, before)


def test_improper_posteriors_are_refused():
    with pytest.raises(bs.DataError, match="leave mu unbounded"):
        bs.Proportions([0, 0, 0], [5, 5, 5], mu="flat")
    with pytest.raises(bs.DataError, match=r"improper.*prior on tau"):
        bs.Proportions([0, 0, 2], [5, 5, 5], tau="flat")
    with pytest.raises(bs.DataError, match="Every table is double-zero"):
        bs.OddsRatios([0, 5], [5, 5], [0, 5], [5, 5])
    assert bs.Proportions([1, 3, 2], [5, 5, 5], tau="flat", mu="flat").moment_limit == 1


def test_models_are_frozen_and_their_priors_replaceable():
    model = bs.OddsRatios(*TABLES, [1, 2, 3, 4], covariates={"age": [3, 1, 4, 1]})
    with pytest.raises(FrozenInstanceError):
        model.tau = 1
    with pytest.raises(ValueError, match="read-only"):
        model.events[0] = 1
    wider = replace(model, tau="half-cauchy(2)")
    assert wider.priors() == model.priors() | {"tau": "half-cauchy(2)"}
    pd.testing.assert_frame_equal(wider.to_frame(), model.to_frame())


@pytest.mark.parametrize(
    "model",
    [
        bs.Proportions([1, None, 3], [4, None, 9], [5, 6, 7], unsampled=["2"], tau=0.5, mu="flat"),
        bs.OddsRatios(*TABLES, label=list("abcd"), covariates={"x/y": [3, 1, 4, 1]}, anchored=True),
    ],
)
def test_the_state_rebuilds_the_model(model):
    state = model.to_state()
    plain = {name: value for name, value in state.items() if not isinstance(value, np.ndarray)}
    del plain["covariates"]  # holds an array
    again = type(model).from_state(state | json.loads(json.dumps(plain)))
    assert str(again) == str(model)
    pd.testing.assert_frame_equal(again.to_frame(), model.to_frame())
    np.testing.assert_array_equal(again.design, model.design)


def test_the_anchor_is_for_many_weighted_strata_out_of_proportion():
    y, n, size = [1, 2, 3, 4, 5, 6], np.array([10, 20, 10, 30, 10, 20]), [9, 1, 4, 2, 7, 3]
    x = bs.Proportions(y, n, size).anchor
    assert np.corrcoef(x, size / n)[0, 1] == pytest.approx(1)
    assert x @ size == pytest.approx(0)
    assert bs.Proportions(y, n).anchor is None
    assert bs.Proportions(y, n, 7 * n).anchor is None
    assert bs.Proportions(y, n, size, anchored=False).anchor is None
    assert bs.Proportions([0] * 6, n, size).anchor is None
    assert bs.Proportions(y[:2], n[:2], size[:2]).anchor is None
    assert bs.Proportions(y[:3], n[:3], size[:3]).anchor is not None


def test_the_direct_proportion():
    value, se, lower, _, upper = bs.Proportions([2, 10], [10, 20], [3, 1]).direct()
    assert value == pytest.approx(0.275)
    assert se**2 == pytest.approx(0.75**2 * 0.16 / 9 + 0.25**2 * 0.25 / 19)
    assert 0 < lower < value < upper < 1
    # With no events and proportional weights it is one binomial sample of 30.
    interval = stats.binomtest(0, 30).proportion_ci()
    assert bs.Proportions([0, 0], [10, 20], [1, 2]).direct()[2::2] == pytest.approx(list(interval))


def test_log_odds_ratios_are_metafors():
    # escalc("OR", ai=c(4,0,0,7), n1i=c(20,10,12,30), ci=c(8,3,0,9), n2i=c(20,15,40,30))
    strata = bs.log_odds_ratios(*TABLES, double_zero="correct")
    np.testing.assert_allclose(
        strata.estimate, [-0.9808293, -1.7715568, 1.1755733, -0.3422862], atol=1e-7
    )
    np.testing.assert_allclose(
        strata.se**2, [0.5208333, 2.4609524, 4.1046914, 0.3450656], atol=1e-7
    )
    printed = " ".join(str(bs.Model1(strata).exact()).split())
    assert "0.5 was added to each cell of the tables with a zero cell: '2', '3'" in printed
    assert "double-zero tables are kept" in printed
    assert bs.Strata.from_state(strata.to_state()).notes() == strata.notes()


def test_double_zero_tables_can_keep_their_weight_without_an_estimate():
    strata = bs.log_odds_ratios(*TABLES, double_zero="unsampled", correction=0.25)
    assert strata.sampled.tolist() == [True, True, False, True]
    assert strata.weight[2] == 0.25
    assert strata.estimate[1] == pytest.approx(np.log(0.25 * 12.25 / (10.25 * 3.25)))
    with pytest.raises(bs.DataError, match="rule for double-zero"):
        bs.log_odds_ratios(*TABLES, double_zero="drop")
    with pytest.raises(bs.DataError, match="correction must be a positive"):
        bs.log_odds_ratios(*TABLES, correction=0)


def test_log_odds_ratios_from_a_frame():
    trials = bs.datasets.bcg()
    strata = bs.log_odds_ratios(
        "vaccinated_cases",
        non_events="vaccinated_noncases",
        control_events="control_cases",
        control_non_events="control_noncases",
        label="study",
        covariates=["latitude"],
        frame=trials,
    )
    np.testing.assert_allclose(strata.estimate, trials["log_odds_ratio"])
    np.testing.assert_allclose(strata.se, trials["se"])
    assert (strata.labels[0], strata.covariate_names) == ("Aronson 1948", ("latitude",))


def test_double_zero_tables_make_no_effect():
    tables = [0] * 8 + [5, 10], [50] * 10, [0] * 8 + [20, 40], [200] * 10
    assert bs.Model1(bs.log_odds_ratios(*tables, "equal")).exact().summary().iloc[
        0, 3
    ] == pytest.approx(0, abs=1e-9)
    exact = bs.OddsRatios(*tables, "equal")
    assert exact.direct()[0] == pytest.approx(0)
    assert exact.to_frame()["estimate"].isna().sum() == 8


def test_the_direct_interval_covers_when_a_small_stratum_is_heavy():
    from scipy.stats import binom

    chance = 0
    for a, b in np.ndindex(6, 25):
        _, _, lower, _, upper = bs.Proportions([a, b], [5, 100], [9, 1]).direct()
        chance += (lower <= 0.095 <= upper) * binom.pmf(a, 5, 0.1) * binom.pmf(b, 100, 0.05)
    assert chance > 0.95
