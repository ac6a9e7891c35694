import json
import os

import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.cli import main
from bayesstrata.cli.workers import executor_for

SMALL = {"datasets": 2, "groups": 12, "rows": 14, "predictors": 4, "seed": 1}
COMMAND = ["study", "mu=0/4", *(f"--{name}={value}" for name, value in SMALL.items())]


def test_worker_processes_give_the_result_of_the_function(capsys):
    assert main([*COMMAND, "--json", "--workers", "2"]) == 0
    printed = json.loads(capsys.readouterr().out)
    expected = bs.pooling_study("mu=0/4", **SMALL).table["ratio"]
    assert [row["ratio"] for row in printed["study"]] == expected.tolist()


def test_it_writes_a_tidy_table_and_the_chart(tmp_path, capsys):
    table, chart = tmp_path / "study.csv", tmp_path / "study.png"
    assert main([*COMMAND, "--strategies=M1", f"--tables={table}", f"--plot={chart}"]) == 0
    assert list(pd.read_csv(table)["procedure"]) == ["SEG", "M1", "HNRM", "POOLED"]
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert "mu=0/4" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["nonsense"], ["--workers=0"], ["--rows=3"]])
def test_bad_input_exits_with_2(arguments, capsys):
    assert main(["study", *arguments]) == 2
    assert capsys.readouterr().err.startswith("error: ")


def test_a_worker_that_dies_is_reported():
    with pytest.raises(bs.DataError, match="fewer --workers"), executor_for(2) as pool:
        pool.submit(os._exit, 1).result()
