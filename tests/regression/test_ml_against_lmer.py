"""On the public data of lme4, mlmRev and nlme, our maximum is never below lmer's."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs
from tests.regression.designs import simulate

pytestmark = pytest.mark.slow

# package, data set, group, formula, varying terms, covariance
CASES = [
    ("lme4", "Dyestuff", "Batch", "Yield ~ 1", "1", "full"),
    ("lme4", "Dyestuff2", "Batch", "Yield ~ 1", "1", "full"),
    ("lme4", "Pastes", "batch", "strength ~ cask", "cask", "full"),
    ("lme4", "Penicillin", "plate", "diameter ~ sample", "1", "full"),
    ("lme4", "cake", "replicate", "angle ~ recipe * temp", "recipe + temp", "full"),
    ("lme4", "sleepstudy", "Subject", "Reaction ~ Days", "Days", "diagonal"),
    ("lme4", "Arabidopsis", "popu", "log1p(total.fruits) ~ nutrient + amd", "nutrient", "full"),
    ("lme4", "InstEval", "d", "y ~ service", "service", "full"),
    ("mlmRev", "bdf", "schoolNR", "langPOST ~ IQ.verb + ses + sex", "IQ.verb + ses", "full"),
    ("mlmRev", "bdf", "schoolNR", "aritPOST ~ aritPRET + ses", "aritPRET + ses", "diagonal"),
    ("mlmRev", "Chem97", "school", "score ~ gcsescore + gender + age", "gcsescore", "full"),
    ("mlmRev", "Chem97", "lea", "score ~ gcsescore + gender", "gcsescore + gender", "full"),
    ("mlmRev", "Early", "id", "cog ~ age * trt", "age", "full"),
    ("mlmRev", "egsingle", "childid", "math ~ year + female", "year", "full"),
    ("mlmRev", "Exam", "school", "normexam ~ standLRT + sex + schavg", "standLRT + sex", "full"),
    ("mlmRev", "Exam", "school", "normexam ~ standLRT + intake", "standLRT + intake", "full"),
    ("mlmRev", "Gcsemv", "school", "written ~ course + gender", "course + gender", "full"),
    ("mlmRev", "Hsb82", "school", "mAch ~ meanses * cses + sector * cses", "cses", "full"),
    ("mlmRev", "Hsb82", "school", "mAch ~ ses + minrty + sx", "ses + minrty + sx", "full"),
    ("mlmRev", "Mmmec", "nation", "log(expected) ~ uvb", "uvb", "full"),
    ("mlmRev", "Oxboys", "Subject", "height ~ age + I(age^2)", "age + I(age^2)", "full"),
    ("mlmRev", "ScotsSec", "primary", "attain ~ verbal + social + sex", "verbal + social", "full"),
    ("mlmRev", "star", "sch", "math ~ read + sx + cltype", "read + cltype", "full"),
    ("nlme", "Orthodont", "Subject", "distance ~ age * Sex", "age", "full"),
    ("nlme", "BodyWeight", "Rat", "weight ~ Time * Diet", "Time", "full"),
    ("nlme", "Machines", "Worker", "score ~ Machine", "Machine", "full"),
    ("nlme", "Oats", "Block", "yield ~ nitro + Variety", "nitro + Variety", "full"),
    ("nlme", "Pixel", "Dog", "pixel ~ day + I(day^2)", "day", "full"),
    ("datasets", "ChickWeight", "Chick", "weight ~ Time + I(Time^2)", "Time + I(Time^2)", "full"),
    ("datasets", "Orange", "Tree", "circumference ~ age", "age", "diagonal"),
]


def rscript(code):
    return subprocess.run(["Rscript", "-"], input=code, text=True, capture_output=True)


@pytest.fixture(scope="module")
def lmer(tmp_path_factory):
    """The folder in which R has left each case's data, and its ML and REML log-likelihoods."""
    if not shutil.which("Rscript") or rscript("library(mlmRev); library(nlme)").returncode:
        pytest.skip("needs R with lme4, mlmRev and nlme")
    folder = tmp_path_factory.mktemp("lmer")
    code = f"library(lme4); setwd({json.dumps(str(folder))})\n"
    for k, (package, name, group, formula, varying, covariance) in enumerate(CASES):
        bar = "|" if covariance == "full" else "||"
        code += f"""
            f <- {formula} + ({varying} {bar} {group})
            d <- na.omit(as.data.frame({package}::{name})[all.vars(f)])
            for (v in names(d)) if (is.factor(d[[v]])) d[[v]] <- paste0("level ", d[[v]])
            write.csv(d, "{k}.csv", row.names = FALSE)
            control <- lmerControl(calc.derivs = FALSE)
            fit <- function(reml) logLik(lmer(f, d, REML = reml, control = control))
            writeLines(sprintf("%.8f", c(fit(FALSE), fit(TRUE))), "{k}.txt")
        """
    done = rscript(code)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("k", range(len(CASES)), ids=[case[1] for case in CASES])
def test_never_below_lmer(lmer, k, reml):
    _, _, group, formula, varying, covariance = CASES[k]
    frame = pd.read_csv(lmer / f"{k}.csv").rename(columns={"yield": "crop"})
    groups = bs.Groups.from_formula(formula.replace("yield", "crop"), frame, group)
    kept = {"Intercept", *varying.replace("^", " ** ").split(" + ")}
    fixed = [term.name for term in groups.design.terms if term.name not in kept]
    fit = bs.RandomCoefficients(groups, "common", covariance, fixed).ml(reml=reml)
    gain = fit.loglik - np.loadtxt(lmer / f"{k}.txt")[int(reml)]
    print(f"gain over lmer: {gain:.2e}")
    assert fit.converged
    assert gain > -1e-4
    if gain > 1e-3:
        assert fit.loglik == pytest.approx(row_by_row(fit), abs=1e-5)


def row_by_row(fit):
    """The log-likelihood at our estimates from the raw rows, to confirm a gain over lmer."""
    rows, deviance, information = fit.groups.rows, 0.0, 0.0
    for members in rows.members:
        X, r = rows.X[members], rows.y[members] - rows.X[members] @ fit.mu.to_numpy()
        V = X @ fit.Sigma.to_numpy() @ X.T + fit.sigma**2 * np.eye(len(X))
        deviance += np.linalg.slogdet(2 * np.pi * V)[1] + r @ np.linalg.solve(V, r)
        information += X.T @ np.linalg.solve(V, X)
    return -(deviance + fit.reml * np.linalg.slogdet(information / (2 * np.pi))[1]) / 2


def test_the_default_on_small_groups_is_never_below_lmer(lmer):
    frames = []
    for k in range(60):
        rng = np.random.default_rng(k)
        sizes = [4] * 6 if k % 2 else [1, 6, 6, *rng.integers(2, 7, 5)]
        frame = simulate(sizes, 1, rng.choice([0, 0.3, 1, 3]), seed=k)
        frames.append(frame.assign(k=k, z=rng.normal(size=len(sizes))[frame["g"]]))
    pd.concat(frames).to_csv(lmer / "small.csv", index=False)
    done = rscript(f"""
        d <- read.csv({json.dumps(str(lmer / "small.csv"))})
        fit <- function(rows) logLik(lme4::lmer(y ~ x0 + z + (x0 | g), rows, REML = FALSE))
        cat(sprintf("%.8f", sapply(split(d, d$k), fit)))
    """)
    assert done.returncode == 0, done.stderr
    for frame, theirs in zip(frames, map(float, done.stdout.split()), strict=True):
        fit = bs.RandomCoefficients(bs.Groups.from_formula("y ~ x0 + z", frame, "g")).ml()
        assert fit.converged
        assert fit.n_parameters == 7
        assert fit.loglik > theirs - 1e-4
        assert fit.loglik == pytest.approx(row_by_row(fit), abs=1e-5)
