"""The shared frame, driven through a command that only echoes its input."""

import io
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bayesstrata import cli
from bayesstrata.cli import outputs
from bayesstrata.cli.options import roles

ROLES = [roles.ESTIMATE, roles.SE, roles.VARIANCE, roles.WEIGHT, roles.LABEL]
DATA = "Trials\nStudy, YI ,vi,remark\n01,0.5,0.1,n/a\n東京,0.7,,x\n"


def add_arguments(parser):
    roles.add_input_options(parser, ROLES)
    outputs.add_output_options(parser, report=True)


def run(args):
    frame, _ = roles.read_input(args, ROLES)
    tables = {"rows": frame.assign(far=np.inf)}
    return outputs.emit(SimpleNamespace(tables=tables.copy, to_dict=tables.copy), args)


@pytest.fixture
def echo(monkeypatch, tmp_path, capsys):
    command = SimpleNamespace(add_arguments=add_arguments, run=run)
    monkeypatch.setitem(sys.modules, "bayesstrata.cli.commands.echo_command", command)
    monkeypatch.setitem(cli.COMMANDS, "echo", "echo")
    monkeypatch.chdir(tmp_path)

    def call(*options, data=DATA, file="in.csv"):
        Path("in.csv").write_text(data, encoding="utf-8")
        status = cli.main(["echo", file, *options])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    call.command = command
    return call


def test_conventional_columns_need_no_flags(echo):
    done = echo()
    assert done.out.startswith("Columns: estimate = 'YI'; variance = 'vi'; label = 'Study'\n")
    assert done.err == "note: Skipped row 1, above the table: 'Trials'.\n"


def test_json_is_strict(echo, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DATA.encode("utf-16"))))
    content = json.loads(echo("--json", file="-").out, parse_constant=pytest.fail)
    assert content["rows"][1] == {"row": 4, "Study": "東京", "YI": 0.7, "vi": None, "far": None}
    assert content["input"]["columns"]["estimate"] == "YI"


@pytest.mark.parametrize(
    ("header", "message", "remedy"),
    [
        ("yi,estimate,se", "could each be the estimate", ["--estimate", "YI"]),
        ("yi,sei,vi", "--se or --variance", ["--variance", "vi"]),
        ("estimat,se,x", "Did you mean 'estimat'?", ["--estimate", "estimat"]),
        ("yi,se,wieght", "Did you mean 'wieght'?", ["--weight", ""]),
        ("yi,a,b", "Choose one with --se", ["--se", "b"]),
    ],
)
def test_unclear_columns(echo, header, message, remedy):
    data = f"{header}\n1,2,3\n4,5,6\n"
    done = echo(data=data)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert echo(*remedy, data=data).status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tables", "absent/out.csv"], "no folder"),
        (["--tables", "."], "is a folder"),
        (["--tables", "out.txt"], "must end in"),
        (["--tables", "in.csv"], "overwrite the input"),
        (["--tables", "soft.csv"], "overwrite the input"),
        (["--tables", "hard.csv"], "overwrite the input"),
        (["--plot", "out.png", "--report", "twin.html"], "same file"),
        (["--tables", "x" * 300 + ".csv"], "too long"),
    ],
)
def test_outputs_are_checked_before_any_work(echo, options, message):
    Path("in.csv").touch()
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    Path("twin.html").symlink_to("out.png")
    echo.command.run = lambda args: pytest.fail("the work started")
    done = echo(*options)
    assert done.status == 2
    assert message in done.err


def test_further_tables_cannot_land_on_the_input(echo):
    Path("out.strata.csv").write_text(DATA, encoding="utf-8")
    assert "overwrite the input" in echo("--tables", "out.csv", file="out.strata.csv").err


def test_tables_are_written(echo):
    assert "wrote out.csv" in echo("--tables", "out.csv").err
    assert Path("out.csv").read_text("utf-8-sig").splitlines()[1] == "3,01,0.5,0.1,inf"


@pytest.mark.filterwarnings("always")
def test_warnings_are_one_line_and_an_interrupt_is_quiet(echo):
    def interrupted(args):
        warnings.warn("two\nlines \x1b[31m", stacklevel=1)
        raise KeyboardInterrupt

    echo.command.run = interrupted
    done = echo()
    assert (done.status, done.err) == (130, "warning: two lines \\x1b[31m\n")


def test_a_terminal_that_cannot_encode(echo, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert echo("--label", "東京", data="東京,yi,se\nA,1,2\n").status == 0
    assert rb"\u6771" in terminal.buffer.getvalue()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bayesstrata", "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_help_is_light():
    script = (
        "import sys, bayesstrata.cli.options.roles;"
        "from bayesstrata.cli import main; main(['--help']);"
        "sys.exit('numpy' in sys.modules or 'pandas' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert all(name in done.stdout for name in cli.COMMANDS)


def test_a_misspelt_command(capsys):
    assert cli.main(["regres"]) == 2
    assert "Did you mean 'regress'?" in capsys.readouterr().err
