"""Looks at the bytes of a column, several times faster than Arrow's tests of each cell.

They decide nothing: they only spare the cells that are plainly in order from the slower work.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def _chunks(cells: pa.ChunkedArray) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int64]]]:
    """Each chunk's bytes, and the bounds of its cells among them."""
    for chunk in cells.cast(pa.large_string()).fill_null("").chunks:
        if len(chunk):
            _, offsets, text = chunk.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
            yield np.frombuffer(text or b"\0", np.uint8), bounds


def first_bytes(cells: pa.ChunkedArray) -> NDArray[np.uint8]:
    """Each cell's first byte, or 0 if it is empty."""
    found = [
        text.take(bounds[:-1], mode="clip") * (bounds[1:] > bounds[:-1])
        for text, bounds in _chunks(cells)
    ]
    return np.concatenate([np.zeros(0, np.uint8), *found])


def is_tidy(cells: pa.ChunkedArray) -> bool:
    """Whether every cell is ASCII, and neither empty nor edged with a space."""
    return all(
        (bounds[1:] > bounds[:-1]).all()
        and text[bounds[0] : bounds[-1]].max() < 128
        and min(text.take(bounds[:-1]).min(), text.take(bounds[1:] - 1).min()) > ord(" ")
        for text, bounds in _chunks(cells)
    )
