import json

import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.cli import main
from tests.reference import cases

COLUMNS = ["--estimate", "mean", "--se", "se", "--weight", "size", "--label", "plan"]
COMMAND = ["sensitivity", str(cases.folder("medicaid") / "data.csv"), *COLUMNS]
MODEL = bs.Model1(cases.strata("medicaid"), "half-normal(5)")
OPTIONS = ["--model", "1", "--tau", "half-normal(5)"]
ANALYSES = {
    "": lambda: bs.sensitivity(MODEL),
    "--no-all-models --level 0.8": lambda: bs.sensitivity(MODEL, all_models=False, level=0.8),
    "--sweep --above 14.5 --probability 0.9 --scales 0.1,1,10": lambda: bs.sweep(
        MODEL, above=14.5, probability=0.9, scales=[0.1, 1, 10]
    ),
    "--bounds --quantity mu --below 15 --epsilon 0.2": lambda: bs.bounds(
        MODEL, "mu", below=15, epsilon=0.2
    ),
    "--tau-trace": lambda: bs.tau_trace(MODEL),
    "--power-scaling": lambda: bs.power_scaling(MODEL),
    "--implied --prior below(3) --prior log-odds-ratio": lambda: bs.implied(
        MODEL, ["below(3)", "log-odds-ratio"]
    ),
}


@pytest.mark.parametrize("flags", ANALYSES)
def test_each_analysis_prints_what_python_does_and_gives_strict_json(flags, capsys):
    assert main([*COMMAND, *OPTIONS, *flags.split()]) == 0
    assert str(ANALYSES[flags]()) in capsys.readouterr().out
    assert main([*COMMAND, *OPTIONS, *flags.split(), "--json"]) == 0
    assert "input" in json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_named_priors_reach_the_files(tmp_path):
    given = ["narrow=half-normal(1)", "both=tau~2", "both=mu~normal(15, 1)", "flat"]
    flags = [word for prior in given for word in ("--prior", prior)]
    files = ["--tables", str(tmp_path / "out.csv"), "--plot", str(tmp_path / "out.png")]
    assert main([*COMMAND, *OPTIONS, *flags, *files]) == 0
    priors = {"narrow": "half-normal(1)", "both": {"tau": 2, "mu": "normal(15, 1)"}, "flat": "flat"}
    written = pd.read_csv(tmp_path / "out.csv", index_col=0)
    pd.testing.assert_frame_equal(
        written, bs.sensitivity(MODEL, priors).table, check_index_type=False
    )
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_saved_fit_brings_its_own_model(tmp_path, capsys):
    path = str(tmp_path / "fit.nc")
    MODEL.exact().save(path)
    assert main(["sensitivity", path]) == 0
    assert str(bs.sensitivity(MODEL)) in capsys.readouterr().out
    assert main(["sensitivity", path, "--tau", "1"]) == 2
    assert "Leave out --tau" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--above 15", "belongs to --sweep or --bounds"),
        ("--sweep --probability 0.9", "needs a claim"),
        ("--sweep --workers 2", "belongs to the default table"),
        ("--workers 0", "from 1 to"),
        ("--sweep --bounds", "not allowed with"),
        ("--prior a=1 --prior a=2", "given twice"),
        ("--prior a=half-nromal(1)", "Did you mean"),
        ("--sweep --scales a,b", "positive, finite numbers"),
    ],
)
def test_bad_options_exit_2(flags, message, capsys):
    assert main([*COMMAND, *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_an_equals_sign_inside_a_prior_names_nothing(capsys):
    assert main([*COMMAND, "--prior", "half-normal(scale=1)"]) == 2
    assert "Write it as half-normal(scale)" in capsys.readouterr().err
    assert main([*COMMAND, "--prior", "wide (x4)=half-normal(20)"]) == 0
    assert "wide (x4)  " in capsys.readouterr().out
