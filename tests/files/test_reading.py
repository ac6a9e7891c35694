import csv
import io
import itertools
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.core import limits

CLEAN = "plan,size,mean,se\n01,2364,16.46,0.84\nNA,22126,-17.33,0.97\nZürich,655,9.75,0.3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
RIGHT = {
    "plan": ["01", "NA", "Zürich"],
    "size": [2364, 22126, 655],
    "mean": [16.46, -17.33, 9.75],
    "se": [0.84, 0.97, 0.3],
}
NAMED = {"labels": "plan", "numbers": ["size", "mean", "se"]}
ROWS = [list(RIGHT), *map(list, zip(*RIGHT.values(), strict=True))]


def read(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return bs.read_table(io.BytesIO(data), **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def saved(frame, method, **options):
    content = io.BytesIO()
    getattr(frame, method)(content, **options)
    return content.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "no final line break": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("2364", "2.364").replace("22126", "22.126"),
    "thousands commas": CLEAN.replace("2364", '"2,364"').replace("22126", '"22,126"'),
    "thousands spaces": GERMAN.replace("2364", "2\u202f364").replace("22126", "22 126"),
    "thousands apostrophes": CLEAN.replace("2364", "2'364").replace("22126", "22'126"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "titles": "Ages, by plan, 2007\nDuval County\n\n" + CLEAN,
    "padded titles": "Table 1;;;\nYear;2007;;\n;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\nNA", "\n\n,,,\n \nNA") + "\n\n",
    "note": CLEAN + "Source: AHCA, 2007\n",
    "padded notes": CLEAN + "* provisional,,,\nAges in years,,,\n",
    "note set apart": CLEAN + "\nFigures are provisional\n",
    "a sentence": CLEAN + "Ages are rounded,,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "Unicode minus": CLEAN.replace("-", "−"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "Excel": workbook(Data=ROWS),
    "Excel with a cover": workbook(Cover=[["Ages"]], Data=[["Table 1"], [], *ROWS, ["Source: x"]]),
    "Excel with text numbers": workbook(Data=[*ROWS[:3], ["Zürich", 655, "9,75", "0,3"]]),
    "Parquet": saved(pd.DataFrame(RIGHT), "to_parquet"),
    "Parquet with an index": saved(pd.DataFrame(RIGHT).set_index("plan"), "to_parquet"),
    "Stata": saved(pd.DataFrame(RIGHT).astype({"se": "f4"}), "to_stata", write_index=False),
    "new Stata": saved(pd.DataFrame(RIGHT), "to_stata", write_index=False, version=118),
}


@pytest.mark.parametrize("options", [{}, NAMED], ids=["all columns", "named columns"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(form, options):
    assert read(SAVED_AS[form], **options).to_dict("list") == RIGHT


def test_random_tables_come_back_exactly():
    rng = np.random.default_rng(3)
    names = ["O'Brien, J", 'say "hi"', "a;b", "two\nlines", "007", "null", "東京", "x|y"]
    for delimiter, mark, title in itertools.product(",;\t", ".,", ["", "Table 2\r\n\r\n"]):
        right = {"name": rng.permutation(names).tolist()}
        right |= {c: (rng.normal(size=8) * 10.0 ** rng.integers(-9, 9, 8)).tolist() for c in "xy"}
        text = io.StringIO()
        rows = [
            [name, *(repr(value).replace(".", mark) for value in values)]
            for name, *values in zip(*right.values(), strict=True)
        ]
        csv.writer(text, delimiter=delimiter).writerows([list(right), *rows])
        assert read(title + text.getvalue()).to_dict("list") == right


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["São Paulo", "Tromsø"]),
        ("cp1250", ["Łódź", "Poznań"]),
        ("cp932", ["東京都"] * 2),
    ],
)
def test_windows_encodings(encoding, labels):
    text = "plan;mean\n" + "".join(f"{label};1\n" for label in labels)
    assert read(text.encode(encoding))["plan"].tolist() == labels


def test_index_and_notes_use_the_files_row_numbers():
    frame = read("Ages\n\n" + CLEAN.replace("\nNA", "\n\nNA") + "\nSource: AHCA\n")
    assert frame.index.tolist() == [4, 6, 7]
    assert frame.attrs["notes"] == [
        "Skipped row 1, above the table: 'Ages'.",
        "Skipped row 9, below the table: 'Source: AHCA'.",
    ]


@pytest.mark.parametrize(
    "last",
    [
        "Plan 10,,,",
        "Plan 10",
        "\nPlan 10,,,",
        "Saint Vincent and the Grenadines,,,",
        "Smith and Jones et al.,,,",
        "Source A,,,",
        "*Plan 10,,,",
        "Note: new plan,500,,",
        "Plan 10,500,,\nSource: AHCA",
    ],
)
def test_a_last_row_with_missing_cells_is_data(last):
    frame = read(CLEAN + last + "\n", **NAMED)
    assert len(frame) == 4
    assert np.isnan(frame["mean"].iloc[-1])


def test_rows_can_be_given():
    text = "a,b,c,d\n" + CLEAN + "whatever,,,\n"
    assert read(text, header_row=2, last_row=5).to_dict("list") == RIGHT


@pytest.mark.parametrize("labels", [["01", "02", "10"], ["1", "NA", "3"], ["nan", "1", "2"]])
def test_labels_stay_as_typed_unasked(labels):
    assert read("plan,y\n" + "".join(f"{x},1.5\n" for x in labels))["plan"].tolist() == labels


def test_named_labels_and_loose_headers():
    frame = read(" Plan ,MEAN\n1.1,2\n1.10,3\n", labels="plan", numbers="mean")
    assert frame.to_dict("list") == {"plan": ["1.1", "1.10"], "mean": [2, 3]}


def test_numeric_headers_of_a_matrix():
    frame = read("1,2\n0.5,0.1\n0.1,0.7\n")
    assert frame.to_dict("list") == {"1": [0.5, 0.1], "2": [0.1, 0.7]}


@pytest.mark.parametrize(
    ("text", "cell"),
    [('plan,size\nA,655\nB,"2,364"\n', "2,364"), ("plan;size\nA;655\nB;2.364\n", "2.364")],
)
def test_a_number_that_could_be_either(text, cell):
    with pytest.raises(bs.DataError, match=rf"'size' has '{cell}' in row 3.*--decimal"):
        read(text)
    assert read(text, decimal=cell[1])["size"].tolist() == [655, 2.364]
    assert read(text, decimal="point" if "," in cell else "comma")["size"].tolist() == [655, 2364]


def test_three_decimals_are_no_thousands():
    assert read("y,se\n2.364,1.125\n3.125,1.500\n")["y"].tolist() == [2.364, 3.125]
    assert read("y;se\n2,364;0,125\n3,125;1,500\n")["y"].tolist() == [2.364, 3.125]
    assert read("y;se\n2.364;0.125\n3.125;1.500\n")["y"].tolist() == [2.364, 3.125]
    mixed = workbook(Data=[["y", "se"], [2.364, "0,5"], [3.125, "1,5"]])
    assert read(mixed).to_dict("list") == {"y": [2.364, 3.125], "se": [0.5, 1.5]}


@pytest.mark.parametrize("mark", ["<5", "*", "n/a"])
@pytest.mark.parametrize("text", [CLEAN, GERMAN])
def test_a_suppressed_cell(text, mark):
    text = re.sub("0.97", mark, text)
    place = re.escape(f"in row 3 ('{mark}').")
    with pytest.raises(bs.DataError, match=f"'se' is not a number {place}.*--missing"):
        read(text, **NAMED)
    with pytest.raises(bs.DataError, match=place):
        bs.Strata.from_frame(read(text), estimate="mean", se="se")
    np.testing.assert_equal(read(text, missing=mark)["se"].to_numpy(), [0.84, np.nan, 0.3])
    assert read(text, numbers="mean")["mean"].tolist() == RIGHT["mean"]


@pytest.mark.parametrize(
    "row",
    ["Total,25145,1,1", "TOTAL,,,", "All plans,1,1,1", "Duval County,25145,1,1", ",25145,,"],
)
@pytest.mark.parametrize("options", [{}, NAMED])
def test_a_total_row(row, options):
    text = CLEAN + row + "\n"
    with pytest.raises(bs.DataError, match=r"total in row 5.*--total drop"):
        read(text, **options)
    assert read(text, total="drop", **options).to_dict("list") == RIGHT
    assert len(read(text, total="keep", **options)) == 4


def test_what_is_no_total():
    assert len(read("plan,sex,w\nAll Saints,All,6\nTotal Care,All,3\nC,All,2\nD,All,1\n")) == 4


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("\ufeff", {}, "empty"),
        (" \n\n", {}, "empty|no rows"),
        (workbook(Data=[]), {}, "empty"),
        ("a,b\n", {}, "no rows of data"),
        (CLEAN, {"numbers": "maen"}, "Did you mean 'mean'"),
        ("se,se\n1,2\n", {"numbers": "se"}, "Several columns"),
        (CLEAN.replace("22126", "22,126"), {}, "Row 3 has more cells"),
        (CLEAN.replace("NA", '"NA'), {}, "Row 3 opens a quote"),
        ('y,plan\n1,A\n2,"B\n3,C\n', {}, "Row 3 opens a quote"),
        (GERMAN.replace("9,75", "9.75"), {}, r"row 4 \('9.75'\).*decimal mark"),
        (CLEAN.replace("9.75", "9.75%"), NAMED, "% signs"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "Line 4.*--encoding"),
        (CLEAN, {"encoding": "utf-9"}, "no encoding"),
        (CLEAN, {"encoding": "hex"}, "no encoding"),
        (CLEAN.replace("655", "0x10"), NAMED, "'size' is not a number in row 4"),
        (CLEAN, {"sheet": "Data"}, "no sheets"),
        (CLEAN, {"header_row": 9}, "from 1 to 4"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "not a CSV"),
        (SAVED_AS["Excel"][:900], {}, "damaged"),
        (SAVED_AS["new Stata"][:300], {}, "damaged"),
        (workbook(A=ROWS, B=ROWS), {}, "'A', 'B' could each.*--sheet"),
        (workbook(Data=ROWS), {"sheet": "Date"}, "Did you mean 'Data'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(content, options, message):
    with pytest.raises(bs.DataError, match=message):
        read(content, **options)


def test_paths(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(bs.DataError, match="Cannot read"):
            bs.read_table(path)


def test_limits(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "plan", "stray"
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(bs.DataError, match="reaches to XFD1048576"):
        bs.read_table(tmp_path / "stray.xlsx")
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    (tmp_path / "big.csv").write_text(CLEAN, encoding="utf-8")
    for source in (tmp_path / "big.csv", io.StringIO(CLEAN)):
        with pytest.raises(bs.DataError, match="past the limit of 10"):
            bs.read_table(source)


def test_the_end_of_a_long_file_is_checked_too():
    text = "plan,y\n" + "".join(f"{i},{i}.5\n" for i in range(1, 3000))
    assert read(text + "007,1\n")["plan"].iloc[-1] == "007"
    with pytest.raises(bs.DataError, match=r"row 3001 \('<5'\)"):
        read(text + "7,<5\n", numbers="y")
    with pytest.raises(bs.DataError, match="total in row 3001"):
        read(text + "Total,1\n")


def test_the_delimiter_is_found_under_titles_with_commas():
    titles = ["", "Table 1\n", "Ages, by plan, 2007\nDuval County, Florida\n\n"]
    notes = ["", "\nSource: AHCA, 2007; it's 'own' data\n"]
    for delimiter, mark, title, note, skip in itertools.product(
        ",;\t|", ".,", titles, notes, [0, 2]
    ):
        rows = [[str(cell).replace(".", mark) for cell in row[skip:]] for row in ROWS]
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        frame = read(title + text.getvalue() + note)
        assert frame.to_dict("list") == dict(list(RIGHT.items())[skip:])


@pytest.mark.parametrize(
    "header", ["plan;Mean, years", 'plan,"Mean; years"', '"plan"\t"Mean\n(years)"', "plan,2019"]
)
def test_headings_that_hold_other_delimiters(header):
    delimiter = header.replace('"', "")[4]
    frame = read(f"{header}\nA{delimiter}1.5\nB{delimiter}2.5\n")
    assert frame.to_numpy().tolist() == [["A", 1.5], ["B", 2.5]]


def test_naming_only_labels_keeps_the_other_columns():
    frame = read("Plan,y\n1.10,2\nZu\u0308rich,3\n", labels="plan")
    assert frame.to_dict("list") == {"plan": ["1.10", "Z\u00fcrich"], "y": [2, 3]}


def test_stata_codes():
    codes = pd.DataFrame({"plan": [1.0, 2.0], "y": [-99.0, 2.5]})
    frame = read(saved(codes, "to_stata", write_index=False), labels="plan", missing="-99")
    assert frame["plan"].tolist() == ["1", "2"]
    assert frame["y"].isna().tolist() == [True, False]


def test_a_doubtful_last_row_is_kept_and_pointed_out():
    frame = read(CLEAN + "Draft figures,,,\n")
    assert len(frame) == 4
    assert "--last-row 4" in frame.attrs["notes"][0]
    assert "Skipped row 5" in read(CLEAN + "Draft figures,,,\n", last_row=4).attrs["notes"][0]


def test_a_category_named_all_is_no_total():
    assert len(read("study,y,ages\nA,1,All\nB,2,Adults\nC,4,All\n")) == 3


def test_an_accent_far_down_is_never_garbled():
    text = "plan,y\n" + "a long plain label,1\n" * 60_000 + "Zürich,2\n"
    assert read(text)["plan"].iloc[-1] == "Zürich"
    with pytest.raises(bs.DataError, match=r"Line 60002.*--encoding"):
        read(text.encode("cp1252"))


@pytest.mark.parametrize("options", [{}, {"numbers": ["mean", "se"]}])
@pytest.mark.parametrize("first", [CLEAN, "plan,mean,se\nA,1.5,0.5\nB,2.5,0.4\nC,3.5,0.2\n"])
def test_neither_of_two_stacked_tables_is_chosen_unasked(first, options):
    text = f"Men\n{first}\nWomen\n{CLEAN}"
    with pytest.raises(bs.DataError, match=r"(another table|several tables).*--header-row 8"):
        read(text, **options)
    assert read(text, header_row=8).to_dict("list") == RIGHT
    assert read(text, last_row=5).equals(read("Men\n" + first))


def test_details_above_the_table_are_no_second_table():
    assert read("Year,2007\nWave,3\n\n" + CLEAN).to_dict("list") == RIGHT


def test_a_guessed_encoding_is_pointed_out():
    assert "Read as" in read(SAVED_AS["Windows"]).attrs["notes"][0]
    assert not read(SAVED_AS["UTF-16"]).attrs["notes"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932"])
def test_letters_and_quotes_survive_the_edges_of_blocks(encoding):
    labels = ["東京都", "大阪府", "北海道"] * 80_000 + ["大阪\n府"]
    text = pd.DataFrame({"plan": labels, "y": 1}).to_csv(index=False)
    assert read(text.encode(encoding))["plan"].tolist() == labels


def test_open_text_files():
    assert bs.read_table(io.StringIO("\ufeff" + CLEAN)).to_dict("list") == RIGHT
    with pytest.raises(bs.DataError, match="Give the file's path"):
        bs.read_table(io.TextIOWrapper(io.BytesIO(SAVED_AS["Windows"]), "utf-8"))


def test_a_negative_last_row_drops_nothing():
    with pytest.raises(bs.DataError, match="from 1 to 3"):
        read(SAVED_AS["Parquet"], last_row=-1)


def test_one_column_with_row_names_as_r_writes_it():
    assert read('"","yi"\n"3",1\n"1",5\n"2",9\n')["yi"].tolist() == [1, 5, 9]


@pytest.mark.parametrize("title", ["Table 2: means; by region, sex", "Report | draft | 2 May"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_titles_punctuation_is_not_the_delimiter(title, delimiter):
    assert read(f"{title}\n{CLEAN.replace(',', delimiter)}").to_dict("list") == RIGHT
