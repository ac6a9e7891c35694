"""Work that is spread over a real Dask cluster, on loopback, gives the in-process result."""

import os
from concurrent.futures import Executor
from functools import partial

import pandas as pd
import pytest

import bayesstrata as bs
from tests.strata.dense import Y, medicaid

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


def sleep():
    return bs.RandomCoefficients(
        bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    )


def refits(**options):
    fit = sleep().sample(seed=1)
    far = {"low": "normal(200, 1; 10, 1)", "high": "normal(300, 1; 10, 1)"}  # beyond reweighting
    return bs.sensitivity(fit, far, **options).table


JOBS = {
    "simulation": lambda **options: (
        bs.simulate(medicaid(), Y, replicates=4000, seed=1, **options).table
    ),
    "calibration": lambda **options: (
        bs.calibrate(bs.Model1(medicaid()), 60, seed=1, **options).table
    ),
    "cross-validation": lambda **options: (
        bs.tradeoff(sleep().ml(), folds=4, seed=1, **options).table
    ),
    "study": lambda **options: (
        bs.pooling_study(datasets=2, groups=10, predictors=3, seed=1, **options).table
    ),
    "refits": refits,
}


def cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    return distributed.LocalCluster(n_workers=workers, **options)


@pytest.fixture(scope="module")
def in_process():
    return {name: job() for name, job in JOBS.items()}


@pytest.mark.parametrize("workers", [1, 2])
def test_any_number_of_workers_gives_the_same_tables(workers, in_process):
    with cluster(workers) as machines, distributed.Client(machines) as client:
        for name, job in JOBS.items():
            pd.testing.assert_frame_equal(job(executor=client.get_executor()), in_process[name])


def die_once(marker, work, *job):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return work(*job)


class Sabotaged(Executor):
    """The worker that takes the second job dies with it."""

    def __init__(self, executor, marker):
        self.executor, self.marker, self.submitted = executor, marker, 0

    def submit(self, work, /, *job):
        self.submitted += 1
        return self.executor.submit(
            partial(die_once, self.marker, work) if self.submitted == 2 else work, *job
        )


def test_a_worker_that_dies_midway_changes_nothing(in_process, tmp_path):
    with cluster(2) as machines, distributed.Client(machines) as client:
        for name, job in JOBS.items():
            executor = Sabotaged(client.get_executor(), tmp_path / name)
            pd.testing.assert_frame_equal(job(executor=executor), in_process[name])
            assert executor.marker.exists()
