import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.regression.selection.subsets import Criterion, Terms, search

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture(params=["best_subsets_independent", "best_subsets_correlated"])
def case(request):
    folder = REFERENCE / request.param
    return pd.read_csv(folder / "data.csv"), json.loads((folder / "expected.json").read_text())


def test_the_best_subset_of_every_size_matches_leaps(case):
    frame, expected = case
    names, p = np.array(expected["predictors"]), 15
    X = np.column_stack([np.ones(40), frame[names]])
    R = np.linalg.qr(np.column_stack([X, frame["y"]]), mode="r")
    factors = np.tile(np.column_stack([R[:p], np.zeros(p)]), (p, 1, 1))
    rss = Criterion(factors, np.ones((p, p), bool), *np.zeros((3, p)))
    terms = Terms(np.arange(p), np.zeros((p, p), bool), np.arange(p) == 0)
    kept = search(rss, terms, exhaustive=True, most_columns=np.arange(1, p + 1))
    for mask, best in zip(kept, expected["best"], strict=True):
        assert list(names[mask[1:]]) == best["subset"]
        found = np.linalg.lstsq(X[:, mask], frame["y"])[1][0]
        assert found == pytest.approx(best["rss"], rel=expected["tolerance"]["value"])


@pytest.mark.parametrize("how", ["stepwise", "exhaustive"])
def test_minimum_aic_matches_step_and_leaps(case, how):
    frame, expected = case
    best = expected["best"][expected["best_aic_size"]]
    best = expected["step"]["both_from_full"] if how == "stepwise" else best
    both = pd.concat([frame.assign(g="reference"), (3 * frame**2).assign(g="other")])
    groups = bs.Groups.from_frame(both, "y", expected["predictors"], "g")
    chosen = bs.select(groups, "MAIC", how)
    kept = chosen.included.loc["reference"]
    assert list(kept.index[kept]) == ["Intercept", *best["subset"]]
    tolerance = expected["tolerance"]["value"]
    assert chosen.criterion["reference"] == pytest.approx(best["aic"], rel=tolerance)
