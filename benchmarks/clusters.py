"""The exact posterior with clusters, against metafor's three-level REML fit."""

import numpy as np
import pandas as pd

import bayesstrata as bs
from benchmarks.harness import Row, r_seconds, seconds


def table(rows):
    """The school calendar studies for 56 rows, and otherwise simulated clusters of 5 on average."""
    if rows == 56:
        return bs.datasets.school_calendars().rename(columns={"district": "cluster"})
    rng = np.random.default_rng(rows)
    cluster, variance = np.sort(rng.integers(rows // 5, size=rows)), rng.uniform(0.01, 0.1, rows)
    estimate = rng.normal(0, 0.3, rows // 5)[cluster] + rng.normal(0, np.sqrt(variance + 0.2**2))
    return pd.DataFrame({"estimate": estimate, "variance": variance, "cluster": cluster})


def our_seconds(frame, repeats):
    def fit():
        strata = bs.Strata.from_frame(frame, "estimate", variance="variance", cluster="cluster")
        return bs.Model1(strata).exact().summary(["mu", "tau", "tau_cluster"])

    return seconds(fit, repeats)


def metafor_row(rows, sparse, target):
    frame = table(rows)
    y, v, cluster = (
        ",\n".join(map(repr, frame[name].tolist())) for name in ("estimate", "variance", "cluster")
    )
    setup = f"library(metafor); y <- c({y}); v <- c({v}); g <- c({cluster}); row <- seq_along(y)"
    work = f"rma.mv(y, v, random = ~ 1 | g / row, sparse = {str(sparse).upper()})"
    peer = r_seconds(setup, work, calls=10 if rows < 100 else 1)
    job = f"`exact()` and the summary of μ and both spreads, {rows:,} rows"
    name = "metafor rma.mv, sparse" if sparse else "metafor rma.mv"
    return Row(job, our_seconds(frame, 21), name, peer, target)


def run():
    yield metafor_row(56, False, 2)
    yield metafor_row(1000, True, 5)
    small, large = (our_seconds(table(rows), 3) for rows in (10_000, 100_000))
    note = "linear time gives 1"
    yield Row("the same, 100,000 rows", large, "10 times our 10,000", 10 * small, 0.8, note=note)
