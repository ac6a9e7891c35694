"""PyTensor cannot be imported without a folder to write in, and a read-only home has none."""

import atexit
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_LEAST_FREE_BYTES = 2**20


def ensure_writable() -> None:
    """If PyTensor could not write in its folder, give it a temporary one for this process."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    with suppress(OSError, RuntimeError):  # with no home or temporary folder, PyTensor must speak
        if "pytensor" in sys.modules or _is_writable(_folder(flags)):
            return
        import tempfile

        spare = Path(tempfile.mkdtemp(prefix="pytensor-"))
        atexit.register(shutil.rmtree, spare, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f'{flags},base_compiledir="{spare.as_posix()}"'


def _folder(flags: str) -> Path:
    """The last that the user's settings name, or else PyTensor's default."""
    files = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    paths = [Path(name).expanduser() for name in files]
    settings = [path.read_text("latin-1") for path in paths if os.access(path, os.R_OK)]
    text = "\n".join([*settings, *flags.split(",")])
    if named := re.findall(r"(?m)^ *base_compiledir *[=:](.*)", text):
        return Path(named[-1].strip(" \"'")).expanduser()
    if sys.platform == "win32" and "LOCALAPPDATA" in os.environ:
        return Path(os.environ["LOCALAPPDATA"], "PyTensor")
    return Path.home() / ".pytensor"


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in [folder, *folder.parents] if os.path.lexists(path))
    return shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES and all(
        path.is_dir() and os.access(path, os.R_OK | os.W_OK | os.X_OK)
        for path in [nearest, *folder.glob("compiledir_*"), *folder.glob("numba")]
    )
