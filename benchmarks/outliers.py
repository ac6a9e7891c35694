"""How often a Student-t layer names an outlier: in normal populations, and with one planted."""

import numpy as np

import bayesstrata as bs

PLANTED = 10  # sds of an estimate from the mean


def named(count, tau, nu, is_planted, rng):
    """Whether any stratum is named or, if one is planted, whether that one is."""
    sd = np.hypot(tau, se := np.geomspace(0.7, 1.4, count))
    y = rng.normal(0, sd)
    y[0] = PLANTED * sd[0] if is_planted else y[0]
    found = bs.Model1(bs.Strata(y, se), nu=nu).exact().outliers().index
    return "1" in found if is_planted else len(found) > 0


def table(replicates=200):
    yield ["Strata", "nu", "tau / se", "Clean data: any named", f"{PLANTED} sds out: it is named"]
    rng = np.random.default_rng(1)
    for count, nu, tau in (
        (8, 4, 0),
        (8, 4, 2),
        (8, 4, 5),
        (30, 4, 1),
        (30, 4, 5),
        (8, 2, 5),
        (8, 1, 5),
    ):
        shares = [
            np.mean([named(count, tau, nu, is_planted, rng) for _ in range(size)])
            for is_planted, size in [(False, replicates), (True, replicates // 10)]
        ]
        yield [count, nu, tau, *(f"{share:.1%}" for share in shares)]
