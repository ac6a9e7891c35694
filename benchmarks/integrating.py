"""The exact posterior of counts, beside our own sampler."""

import warnings
from itertools import count

import bayesstrata as bs
from benchmarks.harness import Row, seconds, seconds_and_gigabytes
from benchmarks.strata import counts


def model(n, seed, weighted):
    events, trials, weight = counts(n, seed)
    return bs.Proportions(events, trials, weight if weighted else None)


def at_scale(n):
    setup = "from benchmarks.integrating import model; model(5, 0, True).exact()"
    return seconds_and_gigabytes(setup, f"model({n}, 0, True).exact().summary(['mu', 'tau'])")


def run():
    warnings.simplefilter("ignore", bs.FitWarning)
    for n, repeats in [(5, 7), (50, 5), (1000, 3)]:
        for weighted in (False, True):

            def timed(fit, n=n, weighted=weighted, repeats=repeats):
                seeds = count()
                return seconds(lambda: fit(model(n, next(seeds), weighted)), repeats)

            ours = timed(lambda each: each.exact().summary(["mu", "tau"]))
            whole = timed(lambda each: each.exact().summary(["mu", "tau", "theta_s"]))
            sampled = timed(lambda each: each.sample(seed=1, progress=False))
            job = f"`exact()` with μ and τ, {n:,} strata{' with weights' * weighted}"
            yield Row(job, ours, "our `sample()`", sampled, 5, note=f"{whole:.2g} s with θˢ")
    (tenth, _), (whole, peak) = at_scale(10_000), at_scale(100_000)
    job = "the same, 100,000 strata with weights"
    yield Row(job, whole, "10 times our 10,000", 10 * tenth, 0.8, note="linear time gives 1")
    yield Row("the same: peak memory", peak, "budget", 1.0, 1, "GB")
