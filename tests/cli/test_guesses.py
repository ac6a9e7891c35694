"""Tables that contradict a column's name are refused, and each remedy gives the right answer."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from bayesstrata.cli import main

Y, SE = np.array([-0.8, 0.3, -0.2, 0.6, 0.1]), np.array([0.12, 0.31, 0.2, 0.45, 0.26])
MEAN = [Y.mean(), np.linalg.norm(SE) / 5]
PLAIN = pd.DataFrame({"estimate": Y, "se": SE})
REVIEW = 1 / (SE**2 + 0.09)
RATIOS = {"CI Start": np.exp(Y - 1.96 * SE), "CI End": np.exp(Y + 1.96 * SE)}
RATIOS = pd.DataFrame({"estimate": np.exp(Y), **RATIOS}).round(4)
PEOPLE = pd.DataFrame({"stratum": [*"aabb"], "y": [1, 3, 10, 14], "weight": [30, 30, 10, 10]})
WEIGHTED = [(60 * 2 + 20 * 12) / 80, np.sqrt(0.75**2 * 29 / 30 + 0.25**2 * 4 * 0.9)]
ARMS = pd.DataFrame({"events": [4, 10], "trials": 20, "placebo_cases": [8, 10], "placebo_n": 20})


@pytest.fixture
def run(tmp_path, capsys):
    def run(frame, options, command="fit --method exact"):
        frame.to_csv(path := tmp_path / "data.csv", index=False)
        name, *rest = shlex.split(f"{command} {options} --json")
        status, (out, err) = main([name, str(path), *rest]), capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.mark.parametrize(
    ("frame", "mistake", "advice", "remedy", "direct"),
    [
        (PLAIN.assign(Weight=(100 * REVIEW / REVIEW.sum()).round(1)), "", "--weight ''", "", MEAN),
        (PLAIN.assign(weights=REVIEW / REVIEW.sum()), "", "--weight ''", "", MEAN),
        (PLAIN.assign(weight=SE**-2), "", "--weight ''", "", MEAN),
        (PLAIN.assign(se=SE * 6, Ne=36, Sc=1), "", "--sd 'se'", "--n Ne", MEAN),
        (PLAIN[["estimate"]].assign(MOE=1.645 * SE), "", "--confidence 0.9", "", MEAN),
        (PLAIN.assign(moe=1.645 * SE), "--se moe", "--margin", "moe --level 0.9", MEAN),
        (RATIOS, "", "--log", "", MEAN),
        (RATIOS.assign(se=SE), "", "--log --lower 'CI Start' --upper 'CI End'", "", MEAN),
        (RATIOS.assign(se=SE), "", "--lower ''", "", [RATIOS["estimate"].mean(), MEAN[1]]),
        (
            PLAIN.assign(se=[*SE[:4], -999]),
            "--census 5",
            "--missing -999",
            "--census 5",
            [Y.mean(), np.linalg.norm(SE[:4]) / 5],
        ),
        (PEOPLE, "--units y", "--sampling-weight 'weight'", "--units y", WEIGHTED),
        (PEOPLE, "--units y --weight weight", "--sampling-weight 'weight'", "--units y", WEIGHTED),
        (PEOPLE, "--units y", "--weight ''", "--units y", [7, np.sqrt(5) / 2]),
    ],
)
def test_following_the_advice_gives_the_right_answer(run, frame, mistake, advice, remedy, direct):
    assert advice in run(frame, mistake)
    found = run(frame, f"{advice} {remedy}")["direct"]
    assert [found["mean"], found["sd"]] == pytest.approx(direct, abs=1e-3)


@pytest.mark.parametrize(
    "weight", [[35, 25, 10, 20, 10], [0.5, 0.1, 0.2, 0.05, 0.15], [5400, 900, 2100, 300, 1200]]
)
def test_shares_of_a_population_need_no_flag(run, weight):
    direct = run(PLAIN.assign(weight=weight, lower="n/a", upper="<1"), "")["direct"]["mean"]
    assert direct == pytest.approx(np.average(Y, weights=weight))


def test_unused_control_columns_are_asked_about(run):
    assert "'placebo_cases', 'placebo_n' look like a control arm" in run(ARMS, "", "counts")
    named = "--control-events placebo_cases --control-trials placebo_n --normal 1 --method exact"
    direct = run(ARMS, named, "counts")["direct"]["mean"]
    assert direct == pytest.approx(np.log((4 / 16) / (8 / 12)) / 2)


@pytest.mark.mcmc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame", "options"),
    [(ARMS, "--control-events ''"), (ARMS.iloc[:, :2].assign(CI=["0.1-0.4", "0.3-0.7"]), "")],
)
def test_one_arm_gives_proportions(run, frame, options):
    assert run(frame, options, "counts --seed 1")["direct"]["mean"] == pytest.approx(0.35)


@pytest.mark.parametrize(
    "options",
    [
        "--covariates design --new-stratum design=trial",
        "--factors code --new-stratum code=07",
        "--formula '~ C(code)' --new-stratum code=07",
        "--covariates blind --new-stratum blind=true",
        "--formula '~ log(dose)' --new-stratum dose=7",
    ],
)
def test_a_new_stratum_at_one_level_has_that_levels_mean(run, options):
    trial = np.array([True, False, True, False, True])
    frame = PLAIN.assign(design=np.where(trial, "trial", "cohort"), blind=trial)
    frame = frame.assign(code=np.where(trial, "07", "12"), dose=np.where(trial, 7, 12))
    new = run(frame, f"{options} --tau 0")["answers"]["new_stratum"]["theta_new"]
    assert new["mean"] == pytest.approx(np.average(Y, weights=trial / SE**2))


def test_a_factor_needs_the_intercept(run):
    frame = PLAIN.assign(design=[*"ababa"])
    assert "held at 0" in run(frame, "--covariates design --no-intercept")
