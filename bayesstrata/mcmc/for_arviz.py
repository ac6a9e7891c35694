"""The groups of a DataTree that PyMC and ArviZ need beside the draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesstrata.core.arrays import Array

SAMPLE_DIMS = ("chain", "draw")


def group(variables: dict[str, Any], posterior: xr.Dataset, **coords: Any) -> xr.Dataset:
    """Variables that have a value for each draw in `posterior`."""
    coords |= {dim: posterior[dim] for dim in SAMPLE_DIMS}
    return xr.Dataset(variables, coords, {"sample_dims": list(SAMPLE_DIMS)})


def log_prior_group(priors: dict[str, Array], posterior: xr.Dataset) -> xr.Dataset:
    """ArviZ cannot power-scale a constant, so flat priors get a ripple as small as rounding."""
    if not any(np.ptp(each) for each in priors.values()):
        runs = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
        ripple = 1e-10 * np.random.default_rng(0).random(runs)
        priors = priors | {"mu": priors.get("mu", 0) + ripple}
    return group({name: (SAMPLE_DIMS, each) for name, each in priors.items()}, posterior)


def lazy(compute: Callable[[], Array], shape: tuple[int, ...], *dims: str) -> xr.Variable:
    """A variable over chain, draw and `dims` that takes no time or memory until it is read.

    `compute` has to pickle.
    """
    return xr.Variable([*SAMPLE_DIMS, *dims], indexing.LazilyIndexedArray(_Lazy(compute, shape)))


class _Lazy(BackendArray):
    def __init__(self, compute: Callable[[], Array], shape: tuple[int, ...]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    @cached_property
    def values(self) -> Array:
        return self.compute().reshape(self.shape)

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self.values.__getitem__)


def add_data(tree: xr.DataTree, graph: Any) -> None:
    """Record a graph's data under its own names. PyMC takes any that it cannot find as changed."""

    def labelled(values: dict[str, Any]) -> xr.Dataset:
        variables = {}
        for name, each in values.items():
            unnamed = [f"{name}_dim_{axis}" for axis in range(np.ndim(each))]
            variables[name] = xr.Variable(graph.named_vars_to_dims.get(name, unnamed), each)
        dims = {dim for each in variables.values() for dim in each.dims} & set(graph.coords)
        return xr.Dataset(variables, {dim: np.array(graph.coords[dim], object) for dim in dims})

    from pymc.backends.arviz import find_constants, find_observations

    constants = labelled(find_constants(graph))
    if "constant_data" in tree.children:
        constants = tree["constant_data"].to_dataset().assign(constants)
    tree["constant_data"], tree["observed_data"] = constants, labelled(find_observations(graph))
