"""The type of an array, and how to work through a large one."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
_BLOCK = 2**14  # values in a working array; larger ones miss the cache and cost page faults


def set_frozen(instance: object, **fields: object) -> None:
    """Set a frozen dataclass's fields to their checked values. Arrays become read-only."""
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(instance, name, value)


def blocks(count: int, cost: int, size: int = _BLOCK) -> list[slice]:
    """Split `count` items, each needing `cost` working values, so that memory stays bounded."""
    step = max(1, size // max(cost, 1))
    return [slice(first, first + step) for first in range(0, count, step)]
