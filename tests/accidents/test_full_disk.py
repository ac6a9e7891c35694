"""A write that fails costs that file's new content, and nothing else."""

import json
import sys
from pathlib import Path

import pytest

from tests.accidents.processes import COMMAND, MODELS, PLANS, SLEEP, limited, output, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="/dev/full")]
EXACT = ["fit", *PLANS, "--method", "exact"]


@pytest.mark.parametrize(
    ("command", "option", "name", "size"),
    [
        (EXACT, "--save", "fit.nc", 150_000),
        (EXACT, "--save", "fit.nc", 100),
        (["regress", *SLEEP, "--method", "ml"], "--save", "fit.nc", 5000),
        (EXACT, "--report", "report.html", 20_000),
        (EXACT, "--plot", "plot.png", 5000),
        (EXACT, "--plot", "plot.svg", 5000),
        (EXACT, "--plot", "plot.pdf", 5000),
        (EXACT, "--tables", "tables.xlsx", 2000),
        (EXACT, "--tables", "tables.csv", 300),
    ],
)
def test_a_command_prints_its_answer_and_keeps_the_old_file(command, option, name, size, tmp_path):
    (path := tmp_path / name).write_text("old")
    done = run(limited(size) + COMMAND, *command, "--json", option, path)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1] == f"error: Could not write {path}: File too large."
    assert "Traceback" not in done.stderr
    assert json.loads(done.stdout) == json.loads(output(COMMAND, *command, "--json"))
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {name: "old"}


@pytest.mark.parametrize("arguments", [[*EXACT, "--json"], EXACT, ["--help"]])
def test_output_sent_to_a_full_disk_is_an_error(arguments):
    with Path("/dev/full").open("w") as full:
        done = run(COMMAND, *arguments, stdout=full, env={"PYTHONUNBUFFERED": ""})
    assert done.returncode == 2
    assert done.stderr == "error: Could not write to standard output: No space left on device.\n"


def test_python_gets_a_clear_error(tmp_path):
    code = f"""{MODELS}{limited(2000)}
fit = strata.exact()
writers = dict(nc=fit.save, html=fit.report, xlsx=lambda path: bs.write_tables(fit, path))
for suffix, write in writers.items():
    try:
        write("out." + suffix)
    except bs.DataError as error:
        print(error)
"""
    assert output(code, cwd=tmp_path).splitlines() == [
        f"Could not write out.{suffix}: File too large." for suffix in ("nc", "html", "xlsx")
    ]
    assert not list(tmp_path.iterdir())
