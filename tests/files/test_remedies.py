"""Doing what a message of the reader says gives the right table."""

import gzip
import io
import re
import shlex
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import bayesstrata as bs
from bayesstrata.cli import main
from bayesstrata.core import limits
from tests.files.test_reading import read, saved, workbook

HEAD = "study,estimate,se,size\n"
BODY = "Oak,1.25,0.5,2364\nAsh,2.5,0.25,1200\nFir,4.75,0.5,655\n"
MEAN = (1.25 * 2364 + 2.5 * 1200 + 4.75 * 655) / 4219
ROWS = [line.split(",") for line in (HEAD + BODY).split()]
AS_TEXT = [
    ROWS[0],
    ["Oak", 1.25, 0.5, "2.364"],
    ["Ash", 2.5, 0.25, "1.200"],
    ["Fir", 4.75, 0.5, 655],
]


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, command, *options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        out = tmp_path / "fit.nc"
        method = {"fit": "exact", "regress": "ml"}[command]
        status = main([command, str(path), "--method", method, "--save", str(out), *options])
        return bs.load(out) if status == 0 else None, capsys.readouterr().err

    return run


ADVISED = {
    "a row of descriptions": (HEAD + "Name,Mean income,Its error,People\n" + BODY, "--first-row"),
    "a row of units": (HEAD + ",(years),years,1000s\n" + BODY, "--first-row"),
    "a better header": ("a,b,c,d\n" + HEAD + BODY, None),
    "a total": (HEAD + BODY + "Total,2.15,0.3,4219\n", "--total"),
    "a rounded total": (HEAD + BODY + "Florida,2.15,0.3,4220\n", "--total"),
    "thousands": (HEAD + BODY.replace("2364", '"2,364"').replace("1200", '"1,200"'), None),
    "sizes typed as text": (workbook(Data=AS_TEXT), "--decimal comma"),
    "two sheets": (workbook(A=ROWS, B=ROWS[:3]), "--sheet"),
    "two tables": (HEAD + BODY + HEAD + "Yew,9,1,5\nElm,8,1,7\n", "--last-row"),
    "a note": (HEAD + BODY + "Draft figures,,,\n", "--last-row"),
    "yen under a title": ("Prices\n" + HEAD + re.sub(r"(?<=[a-z]),", ",¥", BODY), None),
    "semicolons in headings": (HEAD.strip() + ",a; b\n" + BODY.replace("\n", ",x\n"), None),
}


@pytest.mark.parametrize("name", ADVISED)
def test_the_option_that_is_named_gives_the_right_mean(name, run):
    content, option = ADVISED[name]
    fit, message = run(content, "fit")
    if option:
        assert fit is None
        (advice, *_) = (
            re.findall(rf"{option}(?: [\w']+)?", message) if " " not in option else [option]
        )
        assert advice in message
        fit, message = run(content, "fit", *shlex.split(advice))
    assert fit.model.strata.direct()[0] == pytest.approx(MEAN)


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["trial", "cohort", "trial"], "holds text"),
        (["trial", "trial", "trial"], "holds text"),
        (["1.5", "2.5*", "3"], "plain number"),
        (["1.5", "2.5 (0.3)", "3"], "plain number"),
        (["1.5", "2.5%", "3"], "% signs"),
    ],
)
def test_a_cell_that_holds_information_is_not_called_missing(cells, remedy):
    text = "n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells, 4))
    with pytest.raises(bs.DataError, match=remedy) as error:
        read(text, numbers=["n", "x"])
    assert "missing" not in " ".join([str(error.value), *read(text).attrs["notes"]])


@pytest.mark.parametrize("row", ["Yew,*,*,90", "Yew,n/a,n/a,90"])
def test_a_suppressed_first_row_is_not_called_a_heading(row, run):
    text, mark = f"{HEAD}{row}\n{BODY}", row.split(",")[1]
    assert f"--missing '{mark}'" in run(text, "fit")[1]
    assert "unsampled" in run(text, "fit", "--missing", mark)[1]
    fit, _ = run(text, "fit", "--missing", mark, "--unsampled", "Yew")
    assert fit.model.strata.direct()[0] == pytest.approx(MEAN)


def test_nor_is_one_suppressed_cell_beside_a_label():
    with pytest.raises(bs.DataError, match="--missing 'n/a'"):
        read("place,kind,y\nOak,old,n/a\nAsh,new,2\nFir,old,3\n", numbers="y")


def test_a_file_without_a_header():
    assert "--header-row 0" in read(BODY + "Yew,1,1,1\nElm,2,1,5\n").attrs["notes"][0]
    assert read(BODY, header_row=0)["column 4"].tolist() == [2364, 1200, 655]
    assert not read("label,1,2\n1,0.5,0.1\n2,0.1,0.7\n").attrs["notes"]


def test_columns_with_one_heading_are_named_by_position():
    text = (
        "Study,Drug,,Placebo,\n,Events,Total,Events,Total\nOak,3,40,7,41\nAsh,5,61,9,58\n,,,,\n"
        "Total (95% CI),,101,,99\nTotal events,8,,16,\nHeterogeneity: Q = 0.1,,,,\n"
    )
    with pytest.raises(bs.DataError, match="Several columns") as error:
        read(text, numbers="events", header_row=2)
    names = re.findall(r"'(Events [^']+)'", str(error.value))
    frame = read(text, numbers=names, header_row=2, total="drop")
    assert frame.to_numpy().tolist() == [[3, 7], [5, 9]]


@pytest.mark.parametrize("mark", ["-99", "-99.0"])
@pytest.mark.parametrize("cell", ["-99", "-99.0", "-99.00", "−99", '"-99,0"'])
def test_a_missing_code_is_a_number(cell, mark):
    assert read(f"a,x\nA,5\nB,{cell}\n", missing=mark)["x"].isna().tolist() == [False, True]


def clinics(names):
    rows = [
        f"{name},{x},{np.sin(x + k * k) + x:.3f}" for k, name in enumerate(names) for x in range(5)
    ]
    return "\n".join(["group,x,response", *rows])


def test_na_does_not_become_a_group(run):
    text = clinics(["1", "2", "NA", "3"])
    assert "'NA' in row 12, which may mean no value" in run(text, "regress")[1]
    assert "'group' is missing in row 12" in run(text, "regress", "--missing", "NA")[1]
    assert len(run(text, "regress", "--missing", "")[0].groups.labels) == 4
    assert len(run(clinics(["EU", "NA", "APAC"]), "regress")[0].groups.labels) == 3
    frame = read(text)
    with pytest.raises(bs.DataError, match="may mean no value"):
        bs.Groups.from_frame(frame, "response", ["group"], "x", factors=["group"])
    kept = bs.Groups.from_frame(frame[frame["group"] != "NA"], "response", [], "group")
    assert list(kept.labels) == ["1", "2", "3"]


def test_a_stratum_named_as_a_missing_mark_keeps_its_name():
    frame = read("country,y\nNA,1\nZA,NA\n", labels="country", missing="NA")
    assert frame["country"].tolist() == ["NA", "ZA"]
    assert frame["y"].isna().tolist() == [False, True]


def test_labels_that_were_read_as_one_number_are_not_merged():
    text = clinics(["2.1", "2.2", "2.10"])
    with pytest.raises(bs.DataError, match=r"'2.1' and '2.10'.*labels='group'"):
        bs.Groups.from_frame(read(text), "response", [], "group")
    groups = bs.Groups.from_frame(read(text, labels="group"), "response", [], "group")
    assert list(groups.labels) == ["2.1", "2.2", "2.10"]
    assert "group" in bs.Groups.from_frame(read(text), "response", ["group"], "x").coefficients


def test_text_predictors_are_factors_unless_they_are_mostly_numbers(run):
    frame = read(clinics("abcd")).assign(arm=["new", "old"] * 10, k=[1, 2, 3, "4+"] * 5)
    text, fixed = frame.to_csv(index=False), ["--fixed", "arm"]
    assert run(text, "regress", "--predictors", "arm", *fixed)[0].mu.index[1] == "arm[old]"
    assert "name it in --factors" in run(text, "regress", "--predictors", "k")[1]
    assert run(text, "regress", "--factors", "k", "--fixed", "k")[0].mu.index[-1] == "k[4+]"


def with_value_labels(kind, frame, labels, folder):
    if kind == "Stata":
        return saved(frame, "to_stata", write_index=False, value_labels=labels)
    pyreadstat.write_sav(frame, folder / "t.sav", variable_value_labels=labels)
    return (folder / "t.sav").read_bytes()


@pytest.mark.parametrize("kind", ["Stata", "SPSS"])
def test_value_labels(kind, tmp_path, run):
    frame = read(clinics("abcd")).assign(age=[30, 41, 99, 52] * 5, twice=[1, 2] * 10)
    frame["mood"], frame["dose"] = frame["x"], frame["x"]
    labels = {
        "mood": dict(enumerate(["sad", "low", "flat", "good", "fine"])),
        "dose": dict(enumerate(["0", "10", "20", "50", "500"])),
        "age": {99: "Refused"},
        "twice": {1: "other", 2: "other"},
    }
    content = with_value_labels(kind, frame, labels, tmp_path)
    table = read(content)
    assert list(table["mood"].cat.categories) == list(labels["mood"].values())
    assert list(table["twice"].cat.categories) == ["other (1)", "other (2)"]
    assert "'Refused' for 99" in table.attrs["notes"][0]
    for mark in ("99", "Refused"):
        assert read(content, missing=mark)["age"].isna().tolist() == (frame["age"] == 99).tolist()
    assert read(content, numbers="mood")["mood"].tolist() == frame["x"].tolist()
    assert bs.Strata.from_units(table, "dose", "group").estimate.tolist() == [2] * 4

    def slopes(*options):
        return run(content, "regress", "--residual", "common", *options)[0].mu

    plain = slopes("--predictors", "x").tolist()
    assert slopes("--predictors", "dose").tolist() == plain
    for factors, names in [((), ["dose"]), (["dose"], ["dose[10]", "dose[20]"])]:
        groups = bs.Groups.from_frame(table, "response", ["dose"], "group", factors=factors)
        assert groups.coefficients[1:3].tolist() == names
    groups = bs.Groups.from_frame(table, "response", ["dose"], "group")
    assert groups.design.matrix(table)[:, 1].tolist() == frame["x"].tolist()
    assert slopes("--predictors", "X", "--fixed", "X").index[1] == "x"
    assert slopes("--formula", "response ~ I(MOOD + 0)").tolist() == pytest.approx(plain)
    assert slopes("--factors", "dose", "--fixed", "dose").index[1] == "dose[10]"
    assert slopes("--predictors", "mood", "--fixed", "mood").index[1] == "mood[low]"
    formula = ["--formula", "response ~ mood", "--factors", "mood", "--fixed", "mood"]
    assert slopes(*formula).index[1] == "mood[low]"


def test_missing_values_declared_in_spss(tmp_path):
    frame = pd.DataFrame({"age": [30, 999, 41.0]})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", missing_ranges={"age": [999]})
    assert bs.read_table(tmp_path / "t.sav")["age"].isna().tolist() == [False, True, False]


def archive(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, data in members.items():
            packed.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: archive(t=data)])
def test_compressed_files(pack, monkeypatch):
    data = (HEAD + BODY).encode()
    assert read(pack(workbook(Data=ROWS))).equals(read(data))
    for content, message in [(pack(data)[:-9], "damaged"), (pack(pack(data)), "twice")]:
        with pytest.raises(bs.DataError, match=message):
            read(content)
    monkeypatch.setattr(limits, "FILE_BYTES", 5000)
    with pytest.raises(bs.DataError, match="unpacked, is past the limit of 5,000"):
        read(pack(data * 100))


def test_an_archive_of_several_files_names_them():
    with pytest.raises(bs.DataError, match="'data', 'notes'"):
        read(archive(data=HEAD + BODY, notes="x"))


def test_a_stray_cell_is_refused_but_formatting_far_away_is_not(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Data=ROWS)))
    book.active["Z1048576"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert len(bs.read_table(tmp_path / "t.xlsx")) == 3
    book.active["Z1048576"] = "x"
    book.save(tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as parts:
        undeclared = {n: re.sub(rb"<dimension[^>]*>", b"", parts.read(n)) for n in parts.namelist()}
    for content in ((tmp_path / "t.xlsx").read_bytes(), archive(**undeclared)):
        with pytest.raises(bs.DataError, match=r"past the limit.*reaches to Z1048576"):
            read(content)


def test_advice_about_a_second_file_does_not_cut_the_first(run, tmp_path):
    new = tmp_path / "new.csv"
    new.write_text("group,x,z\nName,Its dose,Its age\na,1,3\nb,2,4\n")
    options = ["--predictors", "x", "--predict", str(new)]
    message = run(clinics("abcd"), "regress", *options)[1]
    assert "new.csv: Column 'x' is not a number in row 2" in message
    assert "-row" not in message
    new.write_text("group,x\na,1\nb,2\nTotal,3\n")
    assert "--total drop" in run(clinics("abcd"), "regress", *options)[1]
    assert run(clinics("abcd"), "regress", *options, "--total", "drop")[0] is not None
