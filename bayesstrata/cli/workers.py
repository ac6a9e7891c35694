"""The --workers option, for commands whose jobs are independent."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from typing import Any

from bayesstrata.errors import DataError

MOST_WORKERS = 256


def add_workers_option(parser: Any) -> None:
    """Add --workers to a parser or to one of its groups."""
    text = "processes to use; the result is the same for any number (default: 1)"
    parser.add_argument("--workers", type=int, default=1, metavar="N", help=text)


@contextmanager
def executor_for(workers: int) -> Iterator[Executor | None]:
    """A pool of processes, or None to work in this one."""
    if not 1 <= workers <= MOST_WORKERS:
        raise DataError(f"--workers must be from 1 to {MOST_WORKERS}, not {workers}.")
    if workers == 1:
        yield None
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Forking is unsafe once a sampler or a progress bar has started threads.
    pool = ProcessPoolExecutor(workers, get_context("spawn"))
    try:
        yield pool
    except BrokenExecutor:
        raise DataError("A worker died, perhaps short of memory. Use fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)
