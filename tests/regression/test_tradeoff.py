from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.regression.selection.continuum import relative_errors
from bayesstrata.regression.selection.tradeoff import _deal


def simulate(seed, groups=10, rows=14):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(groups * rows, 3)), columns=list("abc"))
    frame["g"], frame["se"] = np.arange(len(frame)) % groups, rng.uniform(0.5, 2, len(frame))
    return frame.assign(y=rng.normal(frame["a"] + frame["g"] / 5, frame["se"]))


def model_of(frame, **known):
    return bs.RandomCoefficients(bs.Groups.from_frame(frame, "y", list("abc"), "g", **known))


@pytest.mark.parametrize("known", [{}, {"se": "se"}])
def test_it_matches_a_loop_that_refits_everything_from_the_training_rows(known):
    frame = simulate(1)
    result = bs.tradeoff(model_of(frame, **known), folds=3, seed=5, force="c")
    fold_of = _deal(model_of(frame).groups, 3, 5)
    predicted = pd.DataFrame(np.nan, frame.index, result.table.index)
    for fold in range(3):
        train, test = frame[fold_of != fold], frame[fold_of == fold]
        ml = model_of(train, **known).ml()
        for code in ["SEG", "MAIC", "D1", "S1", "I1", "M1"]:
            predicted.loc[test.index, code] = bs.select(ml, code, force="c").predict(test)
        predicted.loc[test.index, "HNRM"] = ml.predict(test)
        weighted = train.assign(one=1.0).div(train["se"] if known else 1, axis=0)
        pooled = np.linalg.lstsq(weighted[["one", *"abc"]], weighted["y"])[0]
        predicted.loc[test.index, "POOLED"] = pooled[0] + test[list("abc")] @ pooled[1:]
    errors = predicted.sub(frame["y"], axis=0).div(frame["se"] if known else 1, axis=0)
    mse = (errors**2).mean().to_numpy()
    assert result.table["mean_squared_error"].to_numpy() == pytest.approx(mse, rel=1e-4)
    assert result.table["ratio"].to_numpy() == pytest.approx(mse / mse[0], rel=1e-4)


def test_correlated_errors_are_scored_given_the_training_rows():
    frame, lags = simulate(2), np.abs(np.subtract.outer(range(14), range(14)))
    V = 0.7**lags
    model = model_of(frame, covariance=dict.fromkeys(range(10), V))
    result, fold_of = bs.tradeoff(model, folds=2, seed=1), _deal(model.groups, 2, 1)
    rows = frame[frame["g"] == 3].assign(one=1.0)
    X, y, total = rows[["one", *"abc"]].to_numpy(), rows["y"].to_numpy(), 0
    for fold in range(2):
        new = fold_of[rows.index] == fold
        W = np.linalg.inv(V[~new][:, ~new])
        error = y - X @ np.linalg.solve(X[~new].T @ W @ X[~new], X[~new].T @ W @ y[~new])
        gain = V[new][:, ~new] @ W
        surprise = error[new] - gain @ error[~new]
        total += surprise @ np.linalg.solve(V[new][:, new] - gain @ V[~new][:, new], surprise)
    assert result.by_group.loc["3", "SEG"] == pytest.approx(total / 14)


def test_the_standard_error_of_a_ratio_matches_its_spread():
    rng = np.random.default_rng(3)
    shared = rng.chisquare(10, (300, 60))
    pairs = zip(shared + rng.chisquare(8, shared.shape), shared, strict=True)
    rows = [relative_errors(pd.DataFrame({"SEG": a, "M1": b})).loc["M1"] for a, b in pairs]
    ratio, se = np.transpose(rows)
    assert se.mean() == pytest.approx(ratio.std(), rel=4 / np.sqrt(2 * 300))


def test_folds_are_even_within_groups():
    frame = simulate(4)
    counts = pd.crosstab(frame["g"], _deal(model_of(frame).groups, 4, 1)).to_numpy()
    assert set(counts.ravel()) == {3, 4}


def test_workers_change_nothing_and_the_seed_is_reported():
    model = model_of(simulate(5))
    alone = bs.tradeoff(model.ml(), folds=4)
    with ThreadPoolExecutor(3) as pool:
        assert bs.tradeoff(model, folds=4, seed=alone.seed, executor=pool).table.equals(alone.table)


def test_small_groups_are_named():
    frame = simulate(6)
    frame = frame[frame.groupby("g").cumcount() < frame["g"].map({0: 1, 1: 5}).fillna(99)]
    model = bs.RandomCoefficients(model_of(frame).groups, residual="common")
    with pytest.warns(bs.FitWarning, match="'0' has one row.*'1' could not support"):
        result = bs.tradeoff(model, folds=3, seed=1)
    assert np.isfinite(result.table[["ratio", "ratio_se"]].to_numpy()).all()


def test_a_fold_that_cannot_be_fitted_is_named():
    frame = simulate(7)
    with pytest.raises(bs.DataError, match=r"rows of fold \d.*'c'"):
        bs.tradeoff(model_of(frame.assign(c=(frame.index == 0) * 1.0)), folds=2, seed=1)


def test_a_guide_with_given_variances_is_refused():
    with pytest.raises(bs.DataError, match="cannot be refitted"):
        bs.tradeoff(model_of(simulate(8)).given(np.eye(4), 1.0))


@pytest.mark.parametrize(("folds", "message"), [(1, "2 or more"), (2.5, "whole"), (15, "most 14")])
def test_bad_folds_are_refused(folds, message):
    with pytest.raises(bs.DataError, match=message):
        bs.tradeoff(model_of(simulate(8)), folds=folds)


@pytest.mark.mcmc
@pytest.mark.slow
def test_a_posterior_guide_is_sampled_again_in_each_fold():
    groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    model = bs.RandomCoefficients(groups, residual="common")
    by_mcmc = bs.tradeoff(model.sample(seed=1), folds=3, seed=1)
    by_ml = bs.tradeoff(model, folds=3, seed=1)
    assert by_mcmc.method == "MCMC"
    assert by_mcmc.table.loc["MAIC"].equals(by_ml.table.loc["MAIC"])
    gap = abs(by_mcmc.table["ratio"] - by_ml.table["ratio"])["HNRM"]
    assert 0 < gap < by_ml.table.loc["HNRM", "ratio_se"]


def test_something_other_than_an_executor_is_explained():
    groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    with pytest.raises(bs.DataError, match=r"not int.*client\.get_executor"):
        bs.tradeoff(groups, executor=4)
