"""One table gives one result, whatever its format and whether Python or a command reads it."""

import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.cli import main

NAMES = ["North side", "Zürich", "O'Brien, J", 'say "hi"', "a;b", "東京", "null", "x|y", "St. Ann"]
DOSES = ["placebo", "low", "high"]
CODE = -99


def some_labels(rng, kind, count):
    """Labels as a table holds them, and as every result must show them."""
    numbers = rng.choice(np.arange(1, 28), count, replace=False)
    if kind == "text":
        return [rng.choice(NAMES, count, replace=False).tolist()] * 2
    if kind == "codes":
        return [[f"{n:03}" for n in numbers]] * 2
    if kind == "dates":
        return pd.to_datetime(text := [f"2020-02-{n:02}" for n in numbers]), text
    if kind == "halves":
        return numbers / 2, [f"{n / 2:g}" for n in numbers]
    return numbers.astype(kind), [str(n) for n in numbers]


def packed(pack):
    return lambda frame, path: path.write_bytes(pack(frame.to_csv(index=False).encode()))


def zipped(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/table.csv", frame.to_csv(index=False))
        archive.writestr("__MACOSX/data/._table.csv", "")


def spss(frame, path):
    factors = frame.select_dtypes("category")
    labels = {name: dict(enumerate(c.cat.categories)) for name, c in factors.items()}
    codes = frame.assign(**{name: c.cat.codes.astype(float) for name, c in factors.items()})
    pyreadstat.write_sav(codes, path, variable_value_labels=labels)


def sas(frame, path):
    text = dict.fromkeys(frame.select_dtypes("category"), "str")
    pyreadstat.write_xport(frame.astype(text), path)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "gz": packed(gzip.compress),
    "bz2": packed(bz2.compress),
    "xz": packed(lzma.compress),
    "zst": packed(lambda data: pa.compress(data, "zstd", asbytes=True)),
    "zip": zipped,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "sav": spss,
    "xpt": sas,
}
KEEP_ORDER = {"parquet", "dta", "sav"}
KINDS = ["text", "codes", "dates", "halves", "int64", "float64"]


def files(frame, folder, kind):
    for suffix, write in WRITERS.items():
        if (suffix, kind) != ("txt", "halves"):  # as a label, 1,5 stays as it is typed
            write(frame, path := folder / f"table.{suffix}")
            yield suffix, path


def frames(frame):
    return [frame, pa.Table.from_pandas(frame), pl.from_pandas(frame)]


def command(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("kind", KINDS)
def test_strata_and_counts(kind, tmp_path, capsys):
    rng = np.random.default_rng([14, KINDS.index(kind)])
    held, labels = some_labels(rng, kind, k := int(rng.integers(4, 9)))
    frame = pd.DataFrame({"place": held, "y": rng.normal(0, 9, k).round(4)})
    frame = frame.assign(se=rng.uniform(0.1, 3, k).round(4), size=rng.integers(50, 9000, k))
    frame["events"] = rng.binomial(frame["size"], 0.3).astype(float)
    frame.loc[1, ["y", "se"]] = CODE
    right = frame.mask(frame == CODE)

    def check(table):
        unsampled = [labels[1]]
        strata = bs.Strata.from_frame(table, "y", "se", "size", label="place", unsampled=unsampled)
        assert list(strata.labels) == labels
        assert_allclose([strata.estimate, strata.se, strata.size], right[["y", "se", "size"]].T)
        counts = bs.Proportions.from_frame(table, "events", "size", label="place")
        assert list(counts.strata.labels) == labels
        assert_allclose(counts.events, frame["events"])
        return strata

    for table in frames(right):
        strata = check(table)
    mean = strata.direct()[0]
    options = ["--estimate", "y", "--label", "place", f"--missing={CODE}"]
    options += ["--unsampled", '"{}"'.format(labels[1].replace('"', '""'))]
    for suffix, path in files(frame, tmp_path, kind):
        check(bs.read_table(path, missing=[CODE]))
        if suffix in ("csv", "txt", "xlsx", "parquet", "dta", "sav", "xpt"):
            out = tmp_path / "fit.nc"
            command(capsys, "fit", path, *options, "--method", "exact", "--save", out)
            saved = bs.load(out).model.strata
            assert list(saved.labels) == labels, suffix
            assert saved.direct()[0] == pytest.approx(mean, rel=1e-12)


def rows_in_groups(kind):
    rng = np.random.default_rng([41, KINDS.index(kind)])
    held, labels = some_labels(rng, kind, k := int(rng.integers(4, 7)))
    group = np.repeat(np.arange(k), 12)
    frame = pd.DataFrame({"site": pd.Series(held)[group].array, "x": rng.normal(size=12 * k)})
    frame["dose"] = pd.Categorical(rng.permuted(DOSES * 4 * k), DOSES)
    frame["flag"] = rng.random(12 * k) < 0.5
    noise = rng.normal(size=k)[group] + rng.normal(size=12 * k)
    frame["y"] = frame["x"] + frame["dose"].cat.codes + frame["flag"] + noise
    return frame.round({"x": 4, "y": 4}), labels


def check_groups(groups, frame, labels, levels):
    """Against each group's cross-products, worked out here."""
    names = [f"dose[{level}]" for level in levels[1:]]
    assert list(groups.coefficients) == ["Intercept", "x", *names, "flag"]
    assert sorted(groups.labels) == sorted(labels)
    dummies = [frame["dose"] == level for level in levels[1:]]
    table = np.column_stack([np.ones(len(frame)), frame["x"], *dummies, frame[["flag", "y"]]])
    scaled = (table.astype(float) - groups.scaling.centre) / groups.scaling.scale
    own = scaled.reshape(len(labels), 12, -1)
    R = groups.R[groups.labels.get_indexer(labels)]
    assert_allclose(R.mT @ R, own.mT @ own, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_groups(kind, tmp_path, capsys):
    frame, labels = rows_in_groups(kind)
    design = "y", ["x", "dose", "flag"], "site"
    for table in [*frames(frame)[:2], pl.from_pandas(frame).cast({"dose": pl.Enum(DOSES)})]:
        check_groups(bs.Groups.from_frame(table, *design), frame, labels, DOSES)
    check_groups(bs.Groups.from_frame(frames(frame)[2], *design), frame, labels, sorted(DOSES))
    options = ["--response", "y", "--predictors", "x,dose,flag", "--group", "site"]
    options += ["--fixed", "x,dose,flag", "--residual", "common", "--method", "ml"]
    for suffix, path in files(frame, tmp_path, kind):
        levels = DOSES if suffix in KEEP_ORDER else sorted(DOSES)
        check_groups(bs.Groups.from_frame(bs.read_table(path), *design), frame, labels, levels)
        if suffix in ("csv", "xlsx", *KEEP_ORDER):
            command(capsys, "regress", path, *options, "--save", tmp_path / "fit.nc")
            check_groups(bs.load(tmp_path / "fit.nc").groups, frame, labels, levels)
    check_groups(bs.Groups.from_parquet(tmp_path / "table.parquet", *design), frame, labels, DOSES)
    frame.to_parquet(tmp_path / "hive", partition_cols=["site", "flag"])
    check_groups(bs.Groups.from_parquet(tmp_path / "hive", *design), frame, labels, DOSES)
    for rows in [*frames(frame), tmp_path / "hive", bs.read_table(tmp_path / "table.csv")]:
        strata = bs.Strata.from_units(rows, "y", "site")
        means = pd.Series(strata.estimate, strata.labels)[labels]
        assert_allclose(means, frame["y"].to_numpy().reshape(-1, 12).mean(1))


@pytest.mark.parametrize("kind", KINDS)
def test_dask(kind):
    dd = pytest.importorskip("dask.dataframe")
    frame, labels = rows_in_groups(kind)
    groups = bs.Groups.from_dask(dd.from_pandas(frame, 5), "y", ["x", "dose", "flag"], "site")
    check_groups(groups, frame, labels, DOSES)


@pytest.mark.parametrize("kind", KINDS)
def test_new_rows_find_their_group_in_any_form(kind):
    frame, labels = rows_in_groups(kind)
    groups = bs.Groups.from_frame(frame, "y", ["x"], "site")
    fit = bs.RandomCoefficients(groups, "common").given(Sigma=np.eye(2), sigma=1)
    own = np.repeat(fit.beta.to_numpy(), 12, axis=0)
    for rows in [*frames(frame), frame.assign(site=np.repeat(labels, 12))]:
        assert_allclose(fit.predict(rows), own[:, 0] + own[:, 1] * frame["x"])


@pytest.mark.parametrize("date", ["03/02/2020", "2/3/20", "3 Feb 2020", "43864"])
def test_a_date_in_another_form_is_no_new_group(date):
    groups = bs.Groups.from_frame(rows_in_groups("dates")[0], "y", ["x"], "site")
    with pytest.raises(bs.DataError, match="Write it like '2020-02"):
        groups.locate(pd.DataFrame({"site": [date]}))
    assert groups.locate(pd.DataFrame({"site": ["2021-01-01", "new"]}))[0].min() == len(groups.n)


@pytest.mark.parametrize("folders", [None, ["k"]])
def test_categories_of_numbers_stay_a_factor_in_parquet(folders, tmp_path, monkeypatch):
    frame, _ = rows_in_groups("text")
    frame["k"] = pd.Categorical(np.resize([10, 2, 3], len(frame)))
    frame.to_parquet(tmp_path / "t", partition_cols=folders)
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    found = [bs.Groups.from_parquet("~/t", "y", ["k"], "site")]
    found += [] if folders else [bs.Groups.from_frame(bs.read_table("~/t"), "y", ["k"], "site")]
    for groups in found:
        assert list(groups.coefficients) == ["Intercept", "k[3]", "k[10]"]


def test_files_that_declare_only_their_own_categories_keep_the_order(tmp_path):
    frame, labels = rows_in_groups("text")
    few = (frame["dose"] != "low") & (frame.index < 20)
    frame[few].assign(dose=lambda f: f["dose"].cat.remove_unused_categories()).to_parquet(
        tmp_path / "a.parquet"
    )
    frame[~few].to_parquet(tmp_path / "b.parquet")
    groups = bs.Groups.from_parquet(tmp_path, "y", ["x", "dose", "flag"], "site")
    check_groups(groups, frame, labels, DOSES)


def by_every_route(names, folder):
    frame = pd.DataFrame({"g": np.repeat(names, 3), "y": np.sin(np.arange(3 * len(names)))})
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_parquet(folder / "t", partition_cols=["g"])
    for rows in (frame, bs.read_table(folder / "t.csv"), folder / "t"):
        build = bs.Groups.from_frame if isinstance(rows, pd.DataFrame) else bs.Groups.from_parquet
        yield lambda build=build, rows=rows: build(rows, "y", [], "g")
        yield lambda rows=rows: bs.Strata.from_units(rows, "y", "g")


def test_labels_that_look_the_same_are_the_same(tmp_path):
    names = ["North side", "North\xa0side", " North  side", "North side\u200b", "Zu\u0308rich"]
    for build in by_every_route([*names, "Zürich"], tmp_path):
        assert sorted(build().labels) == ["North side", "Zürich"]


def test_labels_that_differ_only_in_case_are_refused(tmp_path):
    names = ["North side", "north\xa0side", "South"]
    for build in [
        *by_every_route(names, tmp_path),
        lambda: bs.Strata([1, 2, 3], [1] * 3, label=names),
    ]:
        with pytest.raises(bs.DataError, match=r"'North side', 'north side'.*letter case"):
            build()


def test_short_codes_may_differ_only_in_case():
    assert len(bs.Strata([1, 2, 3], [1, 1, 1], label=["AA", "Aa", "aa"])) == 3


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frames_serve_wherever_a_dataframe_does(convert, tmp_path):
    frame = pd.DataFrame({"place": list("abc"), "y": [1.0, 2, 6], "se": [1, 2, 3], "z": [3, 1, 4]})
    table = convert(frame)
    Sigma = convert(pd.DataFrame(np.diag([9.0, 1, 4]), columns=list("cab")))
    extra = {"label": table["place"], "covariates": convert(frame[["z"]])}
    for error in ({"se": table["se"]}, {"covariance": Sigma}):
        strata = bs.Strata(table["y"], **error, **extra)
        assert strata.to_frame().equals(
            bs.Strata.from_frame(frame, "y", "se", label="place", covariates=["z"]).to_frame()
        )
    bs.write_tables(table, tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv").equals(frame)
    fit = bs.load(FORMAT_1 / "regression.nc")
    rows = bs.datasets.sleepstudy().head(5)
    assert fit.predict(convert(rows)).equals(fit.predict(rows))
    days = rows[["Days"]]
    assert fit.average(convert(days)).summary().equals(fit.average(days).summary())


# Saved by the version that wrote format 1, which kept every spelling of a label apart.
FORMAT_1 = Path(__file__).parents[1] / "saved" / "format_1"
UNTIDY = ["North side", "North\xa0side", "north side", " South"]


def test_a_saved_regression_keeps_its_labels_and_predicts_for_them():
    fit = bs.load(FORMAT_1 / "untidy_labels_ml.nc")
    labels = ["2020-01-01 00:00:00", "2020-02-01 00:00:00", *UNTIDY, "7.0"]
    predicted = [0.104127, 1.089479, 2.071786, 3.050528, 4.025469, 4.996675, 5.964511]
    assert list(fit.groups.labels) == labels
    as_read_now = [pd.Timestamp("2020-01-01"), "2020-02-01", *UNTIDY[:3], "South", 7]
    for groups, truth in [(labels, "TRUE"), (as_read_now, True)]:
        assert_allclose(fit.predict(pd.DataFrame({"g": groups, "f": truth})), predicted, atol=1e-6)


def test_saved_strata_keep_their_labels():
    fit = bs.load(FORMAT_1 / "untidy_labels_strata.nc")
    assert list(fit.model.strata.labels) == UNTIDY
    means = [fit.average(strata=[label]).summary()["mean"].item() for label in UNTIDY]
    assert_allclose(means, [1.375642, 2.239045, 3.965851, 7.419462], atol=1e-6)
    assert list(bs.load(FORMAT_1 / "untidy_labels_counts.nc").model.strata.labels) == UNTIDY


@pytest.mark.parametrize("odd", ["a  b", " a", "Zu\u0308rich", "TRUE", "2020-01-01 00:00:00", "z"])
def test_many_labels_are_written_as_a_few_are(odd):
    labels = [f"plan {k}" for k in range(1000)]
    many = bs.Strata(np.ones(1001), np.ones(1001), label=[*labels, odd]).labels
    assert many.tolist() == [*labels, bs.Strata([1, 1], [1, 1], label=["x", odd]).labels[1]]
    with pytest.raises(bs.DataError, match="letter case"):
        bs.Strata(np.ones(1002), np.ones(1002), label=[*labels, odd, "Plan 7."])
