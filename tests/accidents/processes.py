"""Real processes to have accidents in, and commands for them to run."""

import os
import subprocess
import sys
from pathlib import Path

import bayesstrata as bs

ROOT = Path(bs.__file__).parents[1]
DATA = ROOT / "bayesstrata" / "datasets"
PLANS = [DATA / "medicaid.csv", "--estimate", "mean", "--se", "se", "--weight", "size"]
SLEEP = [DATA / "sleepstudy.csv", "--response", "Reaction", "--predictors", "Days"]
SLEEP += ["--group", "Subject"]
TRIALS = [DATA / "bcg.csv", "--events", "control_cases", "--non-events", "control_noncases"]
COMMAND = "from bayesstrata.__main__ import run; run()"
MODELS = """
import bayesstrata as bs
strata = bs.Anchored(bs.Strata([3.1, 5.3, 9.7, 4.9], [1.1, 0.9, 2.1, 1.3], [1, 2, 3, 4]))
proportions = bs.Proportions([0, 3, 12], [15, 20, 40])
odds_ratios = bs.OddsRatios([3, 5, 1], [20, 30, 25], [6, 9, 2], [20, 30, 25])
groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
regression = bs.RandomCoefficients(groups)
"""
KINDS = ["strata", "proportions", "odds_ratios", "regression"]


def start(code, *arguments, env=(), before=(), **options):
    """Python running `code`, in a process group of its own as a terminal would give it."""
    return subprocess.Popen(
        [*before, sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in dict(env).items()},
        text=True,
        start_new_session=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def run(*arguments, **options):
    with start(*arguments, **options) as process:
        out, err = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def output(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def limited(size):
    """What `ulimit -f` does. It fails a write partway, as a full disk does, and needs no mount."""
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))\n"


def caches_in(folder):
    return {
        "NUMBA_CACHE_DIR": folder / "numba",
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }
