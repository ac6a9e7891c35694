import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.regression.selection.study import PAPER, Layout, Scenario

SMALL = {"datasets": 2, "groups": 12, "rows": 14, "predictors": 4, "seed": 1}

# From a separate implementation of the paper, with the guide fitted by EM: 24 data sets each.
EXPECTED = pd.DataFrame(
    [
        [0.64, 1.00, 1.00, 1.00, 1.00, 1.08],
        [0.65, 0.98, 1.00, 1.00, 1.00, 1.18],
        [0.64, 0.92, 1.00, 0.99, 1.02, 1.15],
        [0.64, 0.79, 0.88, 0.97, 0.97, 1.00],
        [0.65, 0.67, 0.66, 0.86, 0.67, 0.86],
        [0.66, 0.80, 0.80, 0.94, 0.92, 0.96],
    ],
    PAPER,
    ["HNRM", "M1", "I1", "S1", "D1", "MAIC"],
)


def test_the_papers_study_matches_a_separate_implementation():
    study = bs.pooling_study("paper", datasets=24, seed=1)
    assert (study.ratios[EXPECTED.columns] - EXPECTED).abs().to_numpy().max() < 0.03
    # Least squares with an intercept and p normal predictors has a known prediction error.
    theory = 40 * (1 + 1 / 40) * (40 - 2) / (40 - 14 - 2)
    full = study.table.xs("SEG", level="procedure")["mean_squared_error"]
    assert full.mean() == pytest.approx(theory, rel=0.015)  # 4 SEs of a mean over 7,200 groups
    assert study.table.loc[("mu=4", "MAIC"), "paper"] == 1.2


def test_a_scenario_does_not_depend_on_its_company():
    alone = bs.pooling_study("mu=1, sd=1", **SMALL).table
    assert bs.pooling_study(["mu=0", "differing"], **SMALL).table.loc[["mu=1,sd=1"]].equals(alone)


def test_scenarios_draw_what_they_say():
    layout, rng = Layout(4000, 40, 14, 40), np.random.default_rng(1)
    assert (Scenario.parse("mu=0/4").slopes(layout, rng) == [4] * 7 + [0] * 7).all()
    varying = Scenario.parse("mu=-2,sd=0.5").slopes(layout, rng)
    assert varying.mean(axis=0) == pytest.approx(-2, abs=4 * 0.5 / 4000**0.5)
    assert varying.std(axis=0) == pytest.approx(0.5, abs=4 * 0.5 / 8000**0.5)
    shuffled = Scenario.parse("mu=0/4,shuffled").slopes(layout, rng)
    assert ((shuffled == 4).sum(axis=1) == 7).all()
    assert shuffled.mean(axis=0) == pytest.approx(2, abs=4 * 2 / 4000**0.5)


def test_one_regression_for_all_fails_when_groups_differ_widely():
    ratios = bs.pooling_study("mu=0,sd=20", **SMALL).ratios.iloc[0]
    assert ratios["POOLED"] > 5
    assert ratios["HNRM"] < 1.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": "mu=two"}, "no scenario 'mu=two'"),
        ({"scenarios": []}, "at least one"),
        ({"rows": 15}, "16 or more"),
        ({"datasets": 0}, "1 or more"),
        ({"datasets": 10**9}, "past the limit"),
        ({"groups": 10**5, "rows": 10**5}, "past the limit"),
        ({"variance": 0}, "positive"),
        ({"predictors": 30}, "other than D1"),
        ({"strategies": ["M2"]}, "no strategy"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(bs.DataError, match=message):
        bs.pooling_study(**arguments)
