"""The one call to the sampler."""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesstrata import limits
from bayesstrata.arrays import Array
from bayesstrata.display import wants_progress
from bayesstrata.errors import DataError, whole_number

if TYPE_CHECKING:
    import xarray as xr

type Start = Callable[[np.random.Generator], dict[str, Array]]
_STATISTICS = [
    "energy",
    "logp",
    "step_size",
    "n_steps",
    "depth",
    "maxdepth_reached",
    "mean_tree_accept",
]


def choose_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that the result can report."""
    if seed is None:
        return secrets.randbelow(2**31)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise DataError(f"The seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")
    return int(seed)


@dataclass(frozen=True)
class Settings:
    """How long to run NUTS. Every model's `sample` takes these as keywords."""

    draws: int = 1000
    chains: int = 4
    tune: int = 400
    target_accept: float = 0.8
    seed: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, least in [("draws", 10), ("chains", 1), ("tune", 10)]:
            object.__setattr__(self, name, whole_number(getattr(self, name), name, least))
        if not 0 < self.target_accept < 1:
            raise DataError(f"target_accept must lie between 0 and 1, not {self.target_accept}.")
        object.__setattr__(self, "seed", choose_seed(self.seed))

    def check_storage(self, quantities: int, remedy: str = "Ask for fewer draws.") -> None:
        """Refuse a run whose draws would not fit, before anything is compiled."""
        sampler_statistics = 20
        stored = self.chains * (self.draws + self.tune) * (quantities + sampler_statistics)
        limits.check(stored, limits.STORED_VALUES, "stored values (draws x quantities)", remedy)


@contextmanager
def in_double_precision() -> Iterator[None]:
    """Build and compile graphs in float64, whatever PyTensor's `floatX` is. Also a decorator."""
    import pytensor

    with pytensor.config.change_flags(floatX="float64", warn_float64="ignore"):
        yield


@in_double_precision()
def sample(
    graph: Any, keep: Sequence[str], settings: Settings, start: Start | None = None, thin: int = 1
) -> "xr.DataTree":
    """Run nutpie's NUTS on a PyMC model, recording the variables in `keep`.

    `start` draws unconstrained starting values by name; the rest start in (-1, 1). With `thin`, the
    chains run that many times longer, and a kept draw is divergent if any since the last was.
    """
    import nutpie
    import pyarrow as pa
    import pymc as pm
    import xarray as xr

    from bayesstrata.compiling import compile_model

    compiled = compile_model(
        graph, keep, lambda seed: start(np.random.default_rng(seed)) if start else {}
    )
    settings.check_storage(sum(math.prod(compiled.shapes[name]) for name in keep))
    began = time.perf_counter()
    running = nutpie.sample(
        compiled,
        draws=settings.draws * thin,
        chains=settings.chains,
        tune=settings.tune,
        target_accept=settings.target_accept,
        seed=settings.seed,
        return_raw_trace=True,  # nutpie's own conversion takes as long as a small run
        progress_bar=wants_progress(settings.progress),
        blocking=False,  # a blocking call would turn Ctrl-C into a result with missing draws
    )
    try:
        trace = running.wait()
    except BaseException:
        running.cancel()
        raise
    chains, statistics = trace.get_arrow_trace()
    kept = slice(thin - 1, None, thin)

    def gather(batches: list[Any], name: str, shape: tuple[int, ...] = ()) -> Array:
        """One column of every chain, after the warm-up."""
        columns = [pa.array(batch.column(name))[settings.tune :] for batch in batches]
        flat = [column.flatten() if shape else column for column in columns]
        return np.stack([each.to_numpy(zero_copy_only=False).reshape(-1, *shape) for each in flat])

    dims = ("chain", "draw")
    coords = {"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
    posterior = {
        name: (
            dims + tuple(compiled.dims.get(name, ())),
            gather(chains, name, compiled.shapes[name])[:, kept],
        )
        for name in keep
    }
    sample_stats: dict[str, Any] = {
        name: (dims, gather(statistics, name)[:, kept]) for name in _STATISTICS
    }
    diverging = gather(statistics, "diverging").reshape(settings.chains, -1, thin)
    sample_stats["diverging"] = dims, diverging.any(-1)
    labels = {dim: np.array(values, object) for dim, values in compiled.coords.items()}
    groups = {
        "posterior": xr.Dataset(posterior, coords | labels, {"sample_dims": list(dims)}),
        "sample_stats": xr.Dataset(sample_stats, coords, {"sample_dims": list(dims)}),
    }
    idata = xr.DataTree.from_dict(groups)
    recorded = {name: value for name, value in asdict(settings).items() if name != "progress"}
    idata["posterior"].attrs.update(
        recorded,
        sampling_time=time.perf_counter() - began,
        inference_library="nutpie",
        inference_library_version=nutpie.__version__,
        modeling_interface="pymc",
        modeling_interface_version=pm.__version__,
    )
    return idata
