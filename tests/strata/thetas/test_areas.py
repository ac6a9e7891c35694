"""`average(by=)` against one call for each area, and against dense algebra."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.cli import main

rng = np.random.default_rng(3)
TABLE = pd.DataFrame(
    {
        "name": list("abcdefghijkl"),
        "y": rng.normal(10, 2, 12),
        "se": rng.uniform(0.5, 2, 12),
        "size": rng.integers(20, 200, 12),
        "x": rng.normal(size=12),
        "region": [10, 2, 2, 10, 7, 7, 2, 10, 2, 10, 2, 30],
        "kind": ["town", "farm"] * 6,
    },
    index=rng.permutation(12),
)


def strata(table=TABLE, **options):
    return bs.Strata.from_frame(table, "y", "se", "size", label="name", **options)


def sampled(model):
    return model.fit_of(model.exact().stored)


GAPS = TABLE.assign(y=TABLE["y"].mask(TABLE["name"].isin(["b", "e", "f"])))
GAPS["se"] = GAPS["se"].mask(GAPS["y"].isna())
FITS = {
    "anchored": lambda: bs.Anchored(strata(covariates=["x"])).exact(),
    "a whole area unsampled": lambda: bs.Model2(strata(GAPS, unsampled=["b", "e", "f"])).exact(),
    "full matrix": lambda: bs.GeneralModel(strata(), T=np.eye(12) + 0.5).exact(),
    "draws": lambda: sampled(bs.Model1(strata())),
}


@pytest.mark.parametrize("kind", FITS)
def test_each_area_is_what_a_call_of_its_own_gives(kind):
    fit = FITS[kind]()
    averages, totals = pickle.loads(pickle.dumps(fit.average(by="region"))), fit.total(by="region")
    assert averages.labels.tolist() == ["2", "7", "10", "30"]
    for region, names in TABLE.groupby("region")["name"]:
        one, row = fit.average(strata=names.tolist()), str(region)
        np.testing.assert_allclose(averages.summary().loc[row], one.summary().iloc[0], 1e-6)
        assert averages.probability(above=10)[row] == pytest.approx(one.probability(above=10))
        total = fit.total(names.tolist()).summary().iloc[0]
        np.testing.assert_allclose(totals.summary().loc[row], total, 1e-6)


def test_the_ways_to_name_areas_agree():
    fit = bs.Model1(strata()).exact()
    wanted, by_name = fit.average(by="kind").summary(), TABLE.set_index("name")["kind"]
    ways = TABLE["kind"].tolist(), TABLE["kind"].sort_index(), by_name[::-1], by_name.to_dict()
    for by in [*ways, ["kind"], TABLE[["kind"]], TABLE["kind"].to_numpy()]:
        np.testing.assert_allclose(fit.average(by=by).summary(), wanted)
    both = fit.average(by=["kind", TABLE["region"]])
    means = fit.summary("theta")["mean"].to_numpy() * TABLE["size"]
    groups = [TABLE["kind"], TABLE["region"]]
    expected = means.groupby(groups).sum() / TABLE["size"].groupby(groups).sum()
    assert both.labels.tolist() == [(kind, str(region)) for kind, region in expected.index]
    np.testing.assert_allclose(both.summary()["mean"], expected)
    axes = both.plot().axes[0]
    top = both.summary()["median"].idxmax()
    assert axes.get_yticklabels()[-1].get_text() == ", ".join(top)


def test_estimated_weights_vary_within_each_area():
    fit = sampled(bs.Model1(strata()))
    counts = np.array([3, 1, 2, 4, 1, 2, 1, 1, 3, 2, 2, 5])
    found = fit.average(counts, by="kind", estimated=True).summary()
    theta = fit.values("theta").reshape(12, -1)[::2]
    w = counts[::2] / counts[::2].sum()
    # The law of total variance, with the Dirichlet's covariance.
    variance = (w @ theta).var() + (w @ (theta - w @ theta) ** 2).mean() / (counts[::2].sum() + 1)
    assert found.loc["town", "sd"] == pytest.approx(variance**0.5, rel=4 / (2 * 4000) ** 0.5)
    assert found.loc["town", "sd"] > 1.1 * (w @ theta).std()


def test_an_area_without_weight_is_named():
    found = bs.Model1(strata()).exact().average(strata=list("abcd"), by="region")
    assert found.labels.tolist() == ["2", "10"]
    assert "no weight: '7', '30'" in str(found)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("regoin", "Did you mean 'region'"),
        ([1, 2, 3], "no column '1'"),
        (np.ones(5), "each of the 12 strata"),
        (["a"] * 11 + [None], "missing in stratum 'l'"),
        ({"a": 1}, "lacks 'b'"),
        ([], "empty"),
    ],
)
def test_bad_areas_are_refused(by, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Model1(strata()).exact().average(by=by)


def test_the_cost_is_not_areas_times_strata():
    count, rng = 20_000, np.random.default_rng(0)
    fit = bs.Model1(bs.Strata(rng.normal(size=count), np.ones(count), "equal"), tau=1).exact()
    fit.average(by=np.arange(count) % 2).summary()
    tracemalloc.start()
    table = fit.average(by=np.arange(count) % 4000).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * count * 4000
    theta = fit.summary("theta")["mean"].to_numpy()
    np.testing.assert_allclose(table["mean"], theta.reshape(5, -1).mean(0), atol=1e-10)


def test_the_command_line_and_a_saved_fit_know_the_columns(tmp_path, capsys):
    TABLE.to_csv(table := tmp_path / "t.csv", index=False)
    saved, asked = str(tmp_path / "fit.nc"), ["--by", "kind,region", "--above", "10", "--json"]
    fit = ["fit", str(table), "--estimate", "y", "--label", "name", "--method", "exact"]
    wanted = bs.Anchored(strata()).exact().average(by=["kind", "region"])
    for command in [*fit, "--save", saved], ["show", saved]:
        assert main([*command, *asked]) == 0
        row = json.loads(capsys.readouterr().out)["answers"]["areas"]["farm, 10"]
        assert row["mean"] == pytest.approx(wanted.summary().loc[("farm", "10"), "mean"])
        assert row["probability"] == pytest.approx(wanted.probability(above=10)["farm", "10"])
    assert main(["show", saved, "--by", "county"]) == 2


def test_a_saved_fit_has_only_the_columns_that_were_named(tmp_path):
    table = TABLE.assign(remark="confidential", events=TABLE["size"] // 9)
    fit = bs.Model1(bs.Strata.from_frame(table, "y", "se", "size")).exact()
    fit.save(path := tmp_path / "fit.nc", columns="kind")
    assert b"confidential" not in path.read_bytes()
    bs.load(path).save(path)
    assert bs.load(path).average(by="kind").summary().equals(fit.average(by="kind").summary())
    with pytest.raises(bs.DataError, match="columns="):
        bs.load(path).average(by="region")
    counts = bs.Proportions.from_frame(table, "events", "size")
    assert counts.with_priors(tau=1).strata.table.equals(table)


@pytest.mark.slow
def test_the_areas_of_counts_agree_with_independent_draws():
    table = TABLE.assign(events=TABLE["size"] // 9 + TABLE["region"] % 3)
    fit = bs.Proportions.from_frame(table, "events", "size", weight="size", anchored=False).exact()
    found, draws = fit.average(by="kind").summary(), fit.values("theta").reshape(12, -1)
    for kind, rows in table.groupby("kind").indices.items():
        drawn = np.average(draws[rows], 0, table["size"].to_numpy()[rows])
        assert abs(found.loc[kind, "mean"] - drawn.mean()) < 4 * drawn.std() / drawn.size**0.5
        assert found.loc[kind, "sd"] == pytest.approx(drawn.std(), rel=4 / (2 * drawn.size) ** 0.5)
