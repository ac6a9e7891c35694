"""Ctrl-C stops any work within a second, quietly, and leaves nothing running."""

import json
import os
import signal
import sys
import time
from concurrent import futures
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

from bayesstrata.cli.workers import executor_for
from tests.accidents import processes
from tests.accidents.processes import COMMAND, KINDS, MODELS, PLANS, SLEEP, TRIALS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
# Many draws by tiny steps, which would outlast any of these tests.
ENDLESS = ["--draws", 100_000, "--target-accept", 0.9999999]
ANNOUNCE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

def announce(owner, name):
    original = getattr(owner, name)
    def announcing(*args, **kwargs):
        setattr(owner, name, original)
        print("begun", flush=True)
        return original(*args, **kwargs)
    setattr(owner, name, announcing)
"""
SAMPLING = ANNOUNCE + "import nutpie; announce(nutpie, 'sample')\n"
COMPILING = ANNOUNCE + "import numba.core.compiler as c; announce(c, 'compile_extra')\n"
COMMANDS = {"fit": PLANS, "counts": TRIALS, "regress": SLEEP}


def one_second():
    """How long a second of work now takes, which is longer on a busy machine."""
    began, worked = time.perf_counter(), time.thread_time()
    while time.thread_time() < worked + 0.3:
        pass
    return (time.perf_counter() - began) / 0.3


def members(group):
    """The live processes in a process group."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                found.append(path.parent.name)
    return found


@contextmanager
def interrupted(*arguments, after=0.5, **options):
    """A process that has had Ctrl-C, whose `answered()` says if under a second has passed."""
    with processes.start(*arguments, **options) as process:
        try:
            assert process.stdout.readline() == "begun\n", process.stderr.read()
            time.sleep(after)
            allowed, began = one_second(), time.perf_counter()
            os.killpg(process.pid, signal.SIGINT)
            process.answered = lambda: time.perf_counter() - began < max(allowed, one_second())
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def check_command_stops(code, *arguments, **options):
    with interrupted(code + COMMAND, *arguments, **options) as process:
        assert process.wait(30) == 130
        assert process.answered()
        assert process.communicate(timeout=30) == ("", "")
        time.sleep(0.2)
        assert not members(process.pid)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_stops_while_sampling(command):
    check_command_stops(SAMPLING, command, *COMMANDS[command], *ENDLESS)


@pytest.mark.parametrize(("command", "after"), [("fit", 2), ("counts", 1), ("regress", 8)])
def test_a_command_stops_while_compiling(command, after, tmp_path):
    cold = processes.caches_in(tmp_path)
    check_command_stops(COMPILING, command, *COMMANDS[command], *ENDLESS, after=after, env=cold)


@pytest.mark.parametrize("after", [0.5, 8])
@pytest.mark.parametrize(
    "arguments",
    [
        ["calibrate", *PLANS, "--method", "mcmc", "--simulations", 5000],
        ["study", "--datasets", 500],
    ],
    ids=["calibrate", "study"],
)
def test_a_command_stops_its_workers(arguments, after):
    code = ANNOUNCE + "import concurrent.futures as f; announce(f.ProcessPoolExecutor, 'map')\n"
    check_command_stops(code, *arguments, "--workers", 2, after=after)


def test_a_command_that_is_deep_in_compiled_code_stops_and_leaves_no_draft(tmp_path):
    code = f"""{ANNOUNCE}
import hashlib, os
os.fsync = lambda _: hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
announce(os, "fsync")
"""
    check_command_stops(code, "fit", *PLANS, "--method", "exact", "--save", tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", KINDS)
def test_python_stops_its_chains_and_can_sample_again(kind):
    code = f"""{MODELS}
import json, os, time
before = {kind}.sample(seed=1).summary()
time.sleep(0.5)
threads = len(os.listdir("/proc/self/task"))
{SAMPLING}
try:
    {kind}.sample(draws=100_000, target_accept=0.9999999, progress=False)
except KeyboardInterrupt as error:
    kept = error  # as a notebook keeps it, with every frame's variables
    print("stopped", flush=True)
time.sleep(0.5)
more = len(os.listdir("/proc/self/task")) - threads
print(json.dumps([more, {kind}.sample(seed=1).summary().equals(before)]))
"""
    with interrupted(code) as process:
        assert process.stdout.readline() == "stopped\n"
        assert process.answered()
        assert json.loads(process.stdout.readline()) == [0, True]
        assert process.wait(60) == 0


def test_ctrl_c_is_not_lost_when_llvm_calls_back_into_python(tmp_path):
    code = f"""{ANNOUNCE}
from numba.core.codegen import CPUCodeLibrary
receive, calls = CPUCodeLibrary._object_compiled_hook, []

def interrupted(*arguments):
    calls.append(None)
    if len(calls) == 30:
        signal.raise_signal(signal.SIGINT)
    receive(*arguments)

CPUCodeLibrary._object_compiled_hook = staticmethod(interrupted)
{MODELS}
try:
    strata.sample(seed=1)
except KeyboardInterrupt:
    print("stopped", len(calls) < 35, strata.sample(seed=1).validation.passed)
"""
    done = processes.run(code, env=processes.caches_in(tmp_path))
    assert (done.stdout, done.stderr) == ("stopped True True\n", "")


def test_windows_gets_no_more_workers_than_it_allows(monkeypatch):
    monkeypatch.setattr(futures, "ProcessPoolExecutor", pool := Mock())
    monkeypatch.setattr(sys, "platform", "win32")
    with executor_for(100):
        assert pool.call_args.args[0] == 61
