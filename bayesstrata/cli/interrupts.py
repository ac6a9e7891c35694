"""End the process promptly on Ctrl-C, even while compiled code keeps Python from noticing."""

import os
import signal
import socket
import sys
import threading
import time

from bayesstrata.cli import INTERRUPTED
from bayesstrata.files.atomic import DRAFTS

_GRACE_SECONDS = 0.5  # for the KeyboardInterrupt to end things in the ordinary way
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it


def watch() -> None:
    """Start a thread that learns of a signal as it arrives, before the main thread can."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    threading.Thread(target=_leave_after_interrupt, args=[reader], daemon=True).start()


def _leave_after_interrupt(signals: socket.socket) -> None:
    while signals.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE_SECONDS)
    try:
        for draft in list(DRAFTS):
            draft.unlink(missing_ok=True)
        if multiprocessing := sys.modules.get("multiprocessing"):
            for worker in multiprocessing.active_children():
                worker.terminate()
        if sys.stderr.isatty():
            os.write(sys.stderr.fileno(), _SHOW_CURSOR.encode())
    finally:
        os._exit(INTERRUPTED)
