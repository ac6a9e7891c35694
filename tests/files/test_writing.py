import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.files.atomic import atomic_write

LABELS = ["=cmd()", "+a", "-1+2", "@x", "{=A1}", "<b>", "$x$", "a/b", "東京", "01", "-3"]
TABLE = pd.DataFrame({"=y": np.arange(11) / 7 - 1}, index=pd.Index(LABELS, name="label"))


def test_excel_holds_text_as_text(tmp_path):
    odd = pd.DataFrame({"x": [np.nan, np.inf, 1], "ok": [True, False, True]})
    bs.write_tables({"a/b": TABLE, "A?B": odd}, tmp_path / "out.xlsx")
    first, second = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [cell.value for cell in first["A"]] == ["label", *LABELS]
    assert {cell.data_type for cell in [*first["A"], first["B1"]]} == {"s"}
    assert [cell.value for cell in first["B"][1:]] == pytest.approx(TABLE["=y"], rel=1e-15)
    assert list(second.values) == [("x", "ok"), (None, True), ("inf", False), (1, True)]


def test_csv_holds_no_formula_and_every_digit(tmp_path):
    paths = bs.write_tables({"main": TABLE, "../x": TABLE}, tmp_path / "out.csv")
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    back = pd.read_csv(paths[0])
    assert back["label"].tolist() == [f"'{label}" for label in LABELS[:4]] + LABELS[4:]
    assert back["'=y"].tolist() == TABLE["=y"].tolist()


def test_tables_do_not_overwrite_their_input(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("Title\na,b\n1,2\n")
    (tmp_path / "link.csv").symlink_to(source)
    with pytest.raises(bs.DataError, match="overwrite the input"):
        bs.write_tables(bs.read_table(source), tmp_path / "link.csv")
    assert source.read_text() == "Title\na,b\n1,2\n"


def test_no_table_is_written_unless_all_can_be(tmp_path):
    (tmp_path / "out.b.csv").mkdir()
    with pytest.raises(bs.DataError, match="folder"):
        bs.write_tables({"a": TABLE, "b": TABLE}, tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["out.b.csv"]


@pytest.mark.parametrize(
    ("failure", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, bs.DataError)]
)
def test_a_failed_write_leaves_the_earlier_file(tmp_path, failure, seen):
    path = tmp_path / "out.txt"
    path.write_text("earlier")
    with pytest.raises(seen), atomic_write(path) as draft:
        draft.write_text("half")
        raise failure
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_permissions_and_links_survive(tmp_path):
    path, plain, link = tmp_path / "out.csv", tmp_path / "plain", tmp_path / "link.csv"
    plain.touch()
    bs.write_tables(TABLE, path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    bs.write_tables(pd.DataFrame({"a": [1]}), link)
    assert link.is_symlink()
    assert path.read_text() == "a\n1\n"
    assert path.stat().st_mode & 0o777 == 0o640
