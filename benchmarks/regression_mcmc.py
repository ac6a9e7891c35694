"""sample() against the textbook script in models/, each a whole process with nutpie's NUTS.

Effective draws are the smallest bulk ESS among mu and sd. The script is stopped after `BUDGET`
seconds of sampling; it is then given the benefit of the doubt, so those ratios are lower bounds.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time

import numpy as np

import bayesstrata as bs
from benchmarks.harness import ROOT, Row, with_caches_in
from benchmarks.regression_ml import simulate

BUDGET = 100
ENOUGH = 400
DESIGNS = {
    "50 groups, 40 rows, 15 coefficients, Sigma = 0": (50, 40, 14, 0, 40**0.5),
    "100 groups, 400 rows, 4 coefficients, large Sigma": (100, 400, 3, 2, 1),
}


def model_of(design):
    frame = simulate(*DESIGNS[design])
    predictors = [name for name in frame if name not in ("y", "g")]
    return bs.RandomCoefficients(bs.Groups.from_frame(frame, "y", predictors, "g"))


def ours(design):
    fit = model_of(design).sample(seed=1)
    ess = fit.summary(["mu", "sd"])["ess_bulk"].min()
    if not fit.passed or ess < ENOUGH:
        raise RuntimeError(str(fit))
    sampling = fit.idata["posterior"].attrs["sampling_time"]
    return {"ess": ess, "r_hat": fit.diagnostics.r_hat, "sampling": sampling}


def textbook(design, budget):
    import arviz as az
    import nutpie

    model = model_of(design)
    rows, priors = model.groups.rows, model.hierarchy
    build = runpy.run_path(str(ROOT / "models" / "random_coefficients.py"))["build"]
    scales = [prior.scale for prior in priors.sd]
    graph = build(rows.X, rows.y, rows.codes, scales, priors.sigma.scale)
    compiled = nutpie.compile_pymc_model(graph)
    if not float(budget):
        return {"sampling": 0}

    # This is what pm.sample does, except that it can be stopped.
    began = time.perf_counter()
    running = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False, blocking=False)
    try:
        draws = running.wait(timeout=float(budget))
    except TimeoutError:
        sampling, partial = time.perf_counter() - began, running.abort()
        stages = [partial[name] for name in partial.children if name.endswith("sample_stats")]
        iterations = sum(int(np.isfinite(stage["logp"]).sum()) for stage in stages)
        return {"iterations": iterations, "sampling": sampling}
    sampling = time.perf_counter() - began
    table = az.summary(draws, var_names=["mu", "sd"], round_to="none")
    return {"ess": table["ess_bulk"].min(), "r_hat": table["r_hat"].max(), "sampling": sampling}


def process(cache, *arguments):
    """Run one side in a new process, and add the time spent on everything but sampling."""
    command = [sys.executable, "-m", "benchmarks.regression_mcmc", *map(str, arguments)]
    began = time.perf_counter()
    output = subprocess.check_output(command, cwd=ROOT, env=with_caches_in(cache))
    found = json.loads(output.splitlines()[-1])
    return found | {"overhead": time.perf_counter() - began - found["sampling"]}


def compare(design, us, peer, cold):
    if "ess" in peer:
        ess, needed = peer["ess"], peer["sampling"] * max(1, ENOUGH / peer["ess"])
        rate_note = f"largest R-hat {us['r_hat']:.3f}, and the script's {peer['r_hat']:.2f}"
        time_note = f"the script reached {ess:.0f}, and its time is extrapolated to {ENOUGH}"
        time_note = time_note if ess < ENOUGH else "both are full runs"
    else:
        ess, needed = max(1, peer["iterations"]), peer["sampling"]
        stopped = f"a lower bound: the script was stopped after {ess:,} of 5,600 iterations"
        rate_note = f"{stopped}, each counted as an effective draw"
        time_note = f"{stopped}, and only that time is counted"
    costs = 1000 * us["sampling"] / us["ess"], "textbook script", 1000 * peer["sampling"] / ess
    yield Row(f"sample(), {design}", *costs, 20, "s per 1,000 effective draws", rate_note)
    for state, (mine, theirs) in {"warm": (us, peer), "cold": cold}.items():
        yield Row(
            f"sample(), {state} process to {ENOUGH} effective draws, {design}",
            mine["overhead"] + mine["sampling"],
            "textbook script",
            theirs["overhead"] + needed,
            2,
            note=f"ours is a full default run with its checks; {time_note}",
        )


def run():
    for design in DESIGNS:
        with tempfile.TemporaryDirectory() as mine, tempfile.TemporaryDirectory() as theirs:
            cold = process(mine, "ours", design), process(theirs, "textbook", design, 0)
            us, peer = process(mine, "ours", design), process(theirs, "textbook", design, BUDGET)
            yield from compare(design, us, peer, cold)


if __name__ == "__main__":
    side, *arguments = sys.argv[1:]
    print(json.dumps({"ours": ours, "textbook": textbook}[side](*arguments)))
