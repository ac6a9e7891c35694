import json

import pytest

import bayesstrata as bs
from bayesstrata.cli import main

TABLES = "study,ai,n1i,ci,n2i\nA,4,20,8,20\nB,0,10,3,15\nC,0,12,0,40\nD,7,30,9,30\n"
DISTRICTS = "stratum,events,trials,size\nN,0,15,100\nS,3,20,300\nE,12,40,600\nW,,,50\n"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "in.csv").write_text(text)
        return main(["counts", "in.csv", *options]), *capsys.readouterr()

    return run


@pytest.mark.mcmc
def test_proportions_as_json(run):
    status, out, _ = run(DISTRICTS, "--unsampled", "W", "--seed", "1", "--json", "--above", "0.9")
    content = json.loads(out)
    assert status == 0
    assert content["validation"]["passed"]
    assert content["direct"]["mean"] == pytest.approx(0.225)
    assert list(content["summary"])[-2:] == ["theta[W]", "theta_typical"]
    assert content["answers"]["probability"]["theta_s"]["probability"] == 0


@pytest.mark.mcmc
def test_odds_ratios_saved_reported_and_plotted(run, tmp_path):
    files = ["--save", "fit.nc", "--report", "fit.html", "--plot", "fit.png"]
    status, out, _ = run(TABLES, "--seed", "1", *files)
    assert status == 0
    assert str(bs.load("fit.nc")) in out
    assert "agree with the exact posterior" in (tmp_path / "fit.html").read_text()
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_log_odds_ratios_in_a_normal_model(run):
    rule = ["--double-zero", "unsampled"]
    status, out, _ = run(TABLES, "--normal", "1", "--method", "exact", "--json", *rule)
    tables = [4, 0, 0, 7], [20, 10, 12, 30], [8, 3, 0, 9], [20, 15, 40, 30]
    fit = bs.Model1(bs.log_odds_ratios(*tables, double_zero="unsampled")).exact()
    assert status == 0
    assert json.loads(out)["summary"]["theta_s"] == fit.summary("theta_s").iloc[0].to_dict()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TABLES.replace("7,30", "37,30"), [], "above column 'n1i' in stratum 'D' (row 5)"),
        (TABLES.replace("0,40", "0,0"), [], "control arm is empty in stratum 'C' (row 4)"),
        (TABLES.replace("n2i", "others"), [], "--control-trials"),
        (TABLES, ["--correction", "0.1"], "Add --normal"),
        (DISTRICTS, [], "missing in stratum 'W'"),
        (DISTRICTS, ["--normal", "1"], "need the control arm"),
    ],
)
def test_bad_input(run, text, options, message):
    status, out, err = run(text, *options)
    assert (status, out) == (2, "")
    assert message in err
