"""The `bayesstrata` command, which is also `python -m bayesstrata`."""

import gc
import sys

from bayesstrata.cli import interrupts, main


def run() -> None:
    """Run the command in a process of its own."""
    # Loading PyMC makes a million lasting objects, and searching them for garbage, during the run
    # and once more at exit, would be a fifth of a small fit's time.
    gc.set_threshold(200_000)
    interrupts.watch()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
