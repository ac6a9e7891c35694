"""Groups read a partition at a time equal those built in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.inputs import partitions

pytest.importorskip("pyarrow")
FORMULA = "y ~ scale(x) * f + time"


@pytest.fixture
def frame(monkeypatch):
    """Sorted so that the first pieces lack some levels and groups, and have other means."""
    monkeypatch.setattr(partitions, "PIECE_ROWS", 170)
    rng = np.random.default_rng(3)
    g = np.sort(rng.integers(20, size=900)) + rng.integers(3, size=900)
    x, time = rng.normal(g / 5), rng.normal(1.7e9, 1e3, 900)
    f = np.where(np.arange(900) < 400, "m", rng.choice(list("amz"), 900))
    y = x + rng.normal(size=23)[g] + rng.normal(size=900)
    return pd.DataFrame({"g": g, "x": x, "time": time, "f": f, "y": y, "se": 1 + rng.random(900)})


def save(frame, folder):
    for k, (start, end) in enumerate([(0, 0), (0, 1), (1, 400), (400, 900)]):
        frame[start:end].to_parquet(folder / f"{k}.parquet", row_group_size=100)


def assert_equal(ours, expected):
    assert ours.design.names == expected.design.names
    order = ours.labels.get_indexer(expected.labels)
    assert list(ours.n[order]) == list(expected.n)
    assert_allclose(ours.log_det[order], expected.log_det)
    assert_allclose(ours.scaling.scale, expected.scaling.scale, rtol=1e-9)
    assert_allclose((ours.R.mT @ ours.R)[order], expected.R.mT @ expected.R, atol=1e-7)


@pytest.mark.parametrize("se", [None, "se"])
def test_parquet_equals_memory(frame, tmp_path, se):
    save(frame, tmp_path)
    expected = bs.Groups.from_formula(FORMULA, frame, "g", se=se)
    for paths in [tmp_path, str(tmp_path / "*.parquet"), sorted(tmp_path.iterdir())]:
        ours = bs.Groups.from_parquet(paths, formula=FORMULA, group="g", se=se)
        assert_equal(ours, expected)
        assert list(ours.labels) == list(expected.labels)
    residual, fixed = "known" if se else "common", ["f", "scale(x):f", "time"]
    a, b = (bs.RandomCoefficients(g, residual, fixed=fixed).ml() for g in (ours, expected))
    assert a.loglik == pytest.approx(b.loglik, abs=1e-6)
    assert_allclose(a.predict(frame), b.predict(frame), atol=1e-5)


def test_dask_equals_memory(frame):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(frame, npartitions=5)
    ours = bs.Groups.from_dask(lazy[lazy["g"] > 6], "y", ["x", "f"], "g")
    assert_equal(ours, bs.Groups.from_frame(frame[frame["g"] > 6], "y", ["x", "f"], "g"))


def merged_equals_memory(frame):
    dd = pytest.importorskip("dask.dataframe")
    sectors = pd.DataFrame({"g": range(23), "w": np.cos(np.arange(23))})
    lazy = dd.from_pandas(frame.sample(frac=1, random_state=1), npartitions=5)
    lazy = lazy.merge(dd.from_pandas(sectors, npartitions=4), on="g").repartition(npartitions=15)
    expected = bs.Groups.from_frame(lazy.compute(), "y", ["x", "w"], "g")
    assert_equal(bs.Groups.from_dask(lazy, "y", ["x", "w"], "g"), expected)


def test_every_row_of_a_shuffled_dask_frame_counts_once(frame):
    merged_equals_memory(frame)


def test_a_shuffle_that_cannot_be_repeated_is_refused_until_it_is_persisted(frame):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(frame, 5).shuffle("g", shuffle_method="disk").repartition(npartitions=13)
    with pytest.raises(bs.DataError, match="persist"):
        bs.Groups.from_dask(lazy, "y", ["x"], "g")
    kept = lazy.persist()
    expected = bs.Groups.from_frame(kept.compute(), "y", ["x"], "g")
    assert_equal(bs.Groups.from_dask(kept, "y", ["x"], "g"), expected)


@pytest.mark.slow
def test_and_so_it_does_on_a_cluster(frame):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster):
        merged_equals_memory(frame)


def test_folders_named_for_a_column(frame, tmp_path):
    frame.to_parquet(tmp_path / "data", partition_cols=["f"])
    ours = bs.Groups.from_parquet(tmp_path / "data", "y", ["x", "f"], "g")
    assert_equal(ours, bs.Groups.from_frame(frame, "y", ["x", "f"], "g"))


def test_folder_names_keep_their_zeros_and_their_fractions(frame, tmp_path):
    frame["g"] = np.array(["1", "01", "1.10", "1.1", "a/b", "10"])[frame["g"] % 6]
    frame["dose"] = np.array([-0.5, 1, 2.25])[frame.index % 3]
    frame.to_parquet(tmp_path / "data", partition_cols=["g", "dose"])
    expected = bs.Groups.from_frame(frame, "y", ["x", "dose"], "g")
    for pattern in ["data", "data/g=*", "**/*.parquet", "data/**"]:
        ours = bs.Groups.from_parquet(tmp_path / pattern, "y", ["x", "dose"], "g")
        assert sorted(ours.labels) == sorted(expected.labels)
        assert_equal(ours, expected)


def test_category_order_is_kept_and_types_may_differ_between_files(frame, tmp_path):
    frame["f"] = pd.Categorical(frame["f"], ["z", "m", "a"])
    save(frame, tmp_path)
    frame[400:].astype({"g": float}).set_index("g").to_parquet(tmp_path / "3.parquet")
    ours = bs.Groups.from_parquet(tmp_path, "y", ["x", "f"], "g")
    assert_equal(ours, bs.Groups.from_frame(frame, "y", ["x", "f"], "g"))


def test_problems_name_the_file(frame, tmp_path):
    def read(paths):
        return bs.Groups.from_parquet(paths, "y", ["x"], "g")

    with pytest.raises(bs.DataError, match="no Parquet files"):
        read(tmp_path)
    frame.loc[599, "x"] = np.nan
    save(frame, tmp_path)
    with pytest.raises(bs.DataError, match=r"'x' is missing in row .*3\.parquet', 200\)"):
        read(tmp_path)
    with pytest.raises(bs.DataError, match="no rows"):
        read(tmp_path / "0.parquet")
    with pytest.raises(bs.DataError, match="listed twice"):
        read([tmp_path / "2.parquet", tmp_path])
    frame[["y", "g"]].to_parquet(tmp_path / "3.parquet")
    with pytest.raises(bs.DataError, match=r"3\.parquet: There is no column 'x'"):
        read(tmp_path)
    (tmp_path / "3.parquet").write_text("y,x,g\n")
    with pytest.raises(bs.DataError, match=r"Cannot read .*3\.parquet"):
        read(tmp_path)


def test_codes_in_folder_names_stay_apart_under_an_outer_folder_with_the_same_key(frame, tmp_path):
    codes = ["250", "250.0", "250.1", "V10"]
    coded = frame.assign(g=np.resize(codes, len(frame)))
    coded.to_parquet(tmp_path / "g=9" / "table", partition_cols=["g"])
    groups = bs.Groups.from_parquet(tmp_path / "g=9" / "table", "y", ["x"], "g")
    assert sorted(groups.labels) == codes
