import json

import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.cli import main

FORMULA = "Reaction ~ Days + I(Days**2)"


@pytest.fixture(scope="module")
def ml():
    groups = bs.Groups.from_formula(FORMULA, bs.datasets.sleepstudy(), "Subject")
    return bs.RandomCoefficients(groups).ml()


@pytest.fixture
def regress(tmp_path):
    bs.datasets.sleepstudy().to_csv(path := tmp_path / "sleep.csv", index=False)
    return ["regress", str(path), "--formula", FORMULA, "--group=Subject", "--method=ml"]


def test_select_writes_the_functions_estimates_as_tidy_tables(regress, ml, tmp_path, capsys):
    files = [f"--tables={tmp_path / 'out.csv'}", f"--plot={tmp_path / 'out.png'}"]
    assert main([*regress, "--select=importance", "--force=Days", *files]) == 0
    assert "Passed." in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["group", "coefficient", "included", "estimate", "se_ignoring_selection"]
    expected = bs.select(ml, "I1", force="Days").coefficients.to_numpy().ravel()
    assert table["estimate"].to_numpy() == pytest.approx(expected)
    assert len(pd.read_csv(tmp_path / "out.fitted.csv")) == 180
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_json_holds_the_selection_the_guarantee_and_the_tradeoff(regress, ml, capsys):
    options = ["--select=M1", "--common-set", "--search=exhaustive", "--tradeoff", "--folds=3"]
    assert main([*regress, *options, "--strategies=M1,D1", "--seed=2", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["selection"]["common"]
    assert printed["guarantee"]["passed"]
    table = bs.tradeoff(ml, folds=3, search="exhaustive", common=True, seed=2).table
    expected = table["ratio"].drop(["MAIC", "S1", "I1"])
    assert [row["ratio"] for row in printed["tradeoff"]["table"]] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--select=M2"], "no strategy"),
        (["--select=M1", "--force=Weeks"], "no term"),
        (["--force=Days"], "need --select"),
        (["--select=M1", "--folds=3"], "belong to --tradeoff"),
        (["--tradeoff", "--folds=11"], "at most 10"),
    ],
)
def test_bad_options_exit_with_2(regress, options, message, capsys):
    assert main([*regress, *options]) == 2
    assert message in capsys.readouterr().err


def test_select_predicts_from_the_groups_own_estimates(regress, ml, tmp_path, capsys):
    new = pd.DataFrame({"Subject": ["308", "335"], "Days": 10})
    new.to_csv(path := tmp_path / "new.csv", index=False)
    assert main([*regress, "--select=M1", f"--predict={path}", "--json"]) == 0
    found = [row["estimate"] for row in json.loads(capsys.readouterr().out)["predictions"]]
    assert found == pytest.approx(bs.select(ml, "M1").predict(new).tolist())


def test_a_baseline_does_not_fail_with_a_guide_that_it_never_uses(regress, capsys):
    bs.datasets.sleepstudy().iloc[8:].to_csv(regress[1], index=False)
    assert main([*regress, "--residual=by_group", "--select=M1"]) == 2
    assert main([*regress, "--residual=by_group", "--select=MAIC"]) == 0
    assert "too few rows" in capsys.readouterr().out
