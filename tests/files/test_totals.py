"""Rows that sum other rows are found, and ordinary rows are left alone."""

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.files.totals import summed_totals
from tests.files.test_reading import read


def trials(rng, count):
    n = np.maximum(10, rng.lognormal(4.5, 0.8, count).round(rng.choice([0, -1]))).astype(int)
    m = n + rng.integers(-3, 4, count) * rng.integers(2)
    return pd.DataFrame({"a": rng.binomial(n, 0.2), "n": n, "c": rng.binomial(m, 0.3), "m": m})


def areas(rng, count):
    frame = pd.DataFrame({"y": rng.normal(15, 3, count), "se": rng.uniform(0.2, 2, count)})
    return frame.round(2).assign(size=rng.lognormal(8, 1, count).astype(int) + 1)


@pytest.mark.parametrize("step", [1, -1], ids=["above", "below"])
@pytest.mark.parametrize("has_grand_total", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_subtotals(seed, has_grand_total, step):
    rng = np.random.default_rng(seed)
    blocks = [trials(rng, count) for count in rng.permutation([1, 3, rng.integers(2, 6)])]
    parts = [part for b in blocks for part in (b.sum().to_frame().T, b.assign(is_study=True))]
    grand = [pd.concat(blocks).sum().to_frame().T] if has_grand_total else []
    frame = pd.concat([*grand, *parts], ignore_index=True)[::step]
    text = frame.drop(columns="is_study").rename("Row {}".format).to_csv(index_label="name")
    with pytest.raises(bs.DataError, match=r"total in rows .* --total drop"):
        read(text)
    studies = frame.dropna()[[*"ancm"]]
    assert read(text, total="drop")[[*"ancm"]].to_numpy().tolist() == studies.to_numpy().tolist()
    assert len(read(text, total="keep")) == len(frame)


@pytest.mark.parametrize(("whole", "digits"), [(100, 1), (100, 0), (1, 3), (2.5e6, -3)])
@pytest.mark.parametrize("seed", range(5))
def test_a_total_of_rounded_shares(seed, whole, digits):
    rng = np.random.default_rng(seed)
    frame = areas(rng, rng.integers(3, 7))
    shares = rng.dirichlet(np.full(len(frame), 9))
    frame["size"] = (whole * shares).round(digits)
    frame.loc[len(frame)] = [round(shares @ frame["y"], 2), 0.3, whole]
    text = frame.rename("Place {}".format).to_csv(index_label="name")
    assert len(read(text, total="drop")) == len(shares)


@pytest.mark.parametrize("make", [trials, areas])
def test_ordinary_tables_are_seldom_taken_for_sums(make):
    rng = np.random.default_rng(2)
    alarms = sum(bool(summed_totals(make(rng, rng.integers(3, 13)), False)) for _ in range(1000))
    assert alarms <= 5


@pytest.mark.parametrize("cycle", [[1, 2, 3], [30, 20, 10], [1, 1, 2], [5]])
def test_a_repeated_design_is_no_sum(cycle):
    x = np.resize(cycle, 120)
    assert not summed_totals(pd.DataFrame({"x": x, "y": np.sin(np.arange(120))}), False)


@pytest.mark.parametrize(
    "pooled",
    [
        ["FE Model", "RE Model"],
        ["Common effect model", "Random effects model", "Prediction interval"],
        ["Overall, IV", "Overall, DL"],
        ["I-V Overall", "D+L Overall"],
        ["Overall effect", "Pooled estimate"],
        ["Summary"],
        ["Summary OR"],
        ["Total", "Weighted mean"],
    ],
)
def test_pooled_rows_are_no_studies(pooled):
    studies = ["Abel 1999", "Sumner 2004", "Poole 2010", "Allen 2011"]
    frame = pd.DataFrame({"study": studies + pooled}).assign(y=lambda d: np.sin(d.index))
    with pytest.raises(bs.DataError, match="--total drop"):
        read(frame.to_csv(index=False))
    assert read(frame.to_csv(index=False), total="drop")["study"].tolist() == studies


def test_a_plan_above_the_total_may_have_total_in_its_name():
    text = "plan,y\nAetna,1\nMolina,5\nTotal Health Care,2\nTotal,3\n"
    assert len(read(text, total="drop")) == 3
