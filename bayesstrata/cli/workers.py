"""The --workers option, for commands whose jobs are independent."""

import signal
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from typing import Any

from bayesstrata.core.errors import DataError

MOST_WORKERS = 256
_MOST_ON_WINDOWS = 61  # Python's limit there. The result is the same with fewer.


def add_workers_option(parser: Any) -> None:
    """Add --workers to a parser or to one of its groups. The pool is then `args.executor`."""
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
    from multiprocessing import active_children, get_context

    if sys.platform == "win32":
        workers = min(workers, _MOST_ON_WINDOWS)
    others = set(active_children())
    # Forking is unsafe once a sampler or a progress bar has started threads. Ctrl-C reaches the
    # workers too, and they leave it to this process.
    pool = ProcessPoolExecutor(
        workers, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        yield pool
    except BrokenExecutor:
        raise DataError("A worker died, perhaps short of memory. Use fewer --workers.") from None
    except KeyboardInterrupt:
        for worker in set(active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
