"""Read a user's draws, and match them to strata."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array, Indices
from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.fits import Fit
from bayesstrata.inputs.columns import label_text, refuse
from bayesstrata.inputs.matrices import by_label, stratum_at
from bayesstrata.mcmc.for_arviz import SAMPLE_DIMS

_FEWEST_DRAWS = 8  # in a chain, whose halves R-hat compares
_ROUNDING = 1e-5  # of theta's size; it allows for single precision


class Match(NamedTuple):
    """Where each stratum stands in the draws, and whether their labels said so."""

    order: Indices
    by_label: bool


def read_draws(given: Any) -> xr.DataTree:
    """A tree of our own with a posterior, whose arrays are shared with the user's."""
    if isinstance(given, Fit):
        given = given.stored
    if isinstance(given, str | PathLike):
        given = _open(Path(given).expanduser())
    if isinstance(given, xr.DataArray):
        given = given.to_dataset(name=given.name or "theta")
    if isinstance(given, xr.DataTree) and not given.children:  # one group, as idata.posterior is
        given = given.to_dataset()
    if isinstance(given, xr.Dataset):
        given = xr.DataTree.from_dict({"posterior": given})
    if not isinstance(given, xr.DataTree):
        raise DataError(
            "Give the draws as pm.sample returns them, or as an xarray Dataset or a netCDF file, "
            f"not a {type(given).__name__}. az.from_dict converts arrays."
        )
    if "posterior" not in given.children:
        raise DataError(f"The draws have no posterior group, only {listed(given.children)}.")
    groups = {name: group.to_dataset() for name, group in given.children.items()}
    sizes = groups["posterior"].sizes
    if not set(SAMPLE_DIMS) <= set(sizes):
        raise DataError(
            f"The draws need the dims 'chain' and 'draw', but have {listed(sizes)}. Give them as "
            "the sampler did, without stacking or selecting a chain."
        )
    if sizes["draw"] < _FEWEST_DRAWS:
        raise DataError(f"Each chain has only {sizes['draw']} draws. Draw more.")
    return xr.DataTree.from_dict({name: _plain(group) for name, group in groups.items()})


def _open(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="access") as tree:
            values = sum(each.size for node in tree.subtree for each in node.data_vars.values())
            limits.check(values, 2 * limits.STORED_VALUES, "stored values", "Thin the draws.")
            return tree.load()
    except (OSError, ValueError, LookupError, RuntimeError) as error:
        remedy = "Write the draws with idata.to_netcdf(path)."
        raise DataError(f"Cannot read {path} as netCDF ({error}). {remedy}") from error


def _plain(group: xr.Dataset) -> xr.Dataset:
    """With chain and draw first, and labels and attributes that netCDF can hold."""
    group = group.transpose(*SAMPLE_DIMS, ..., missing_dims="ignore")
    for dim, index in dict(group.indexes).items():
        if dim in group.dims and index.dtype.kind == "O" and index.inferred_type != "string":
            levels = [label_text(index.get_level_values(at)) for at in range(index.nlevels)]
            text = list(map(", ".join, zip(*levels, strict=True)))
            old = {dim, *index.names} & set(group.coords)
            group = group.drop_vars(old).assign_coords({dim: text})
    holders: list[Any] = [group, *group.variables.values()]
    for holder in holders:
        holder.attrs = {
            name: value
            if np.asarray(value, object).ndim < 2 and _is_storable(value)
            else str(value)
            for name, value in holder.attrs.items()
        }
    return group


def _is_storable(value: Any) -> bool:
    items = value if isinstance(value, list | np.ndarray) else [value]
    kinds = {np.asarray(item).dtype.kind if np.isscalar(item) else "O" for item in items}
    return kinds <= {"U"} or kinds <= set("iuf")


def variable(tree: xr.DataTree, name: str, group: str = "posterior") -> xr.DataArray:
    """The draws of a variable that has a value for each stratum."""
    if group not in tree.children:
        raise unknown("group", group, tree.children)
    found = tree[group].to_dataset()
    if name not in found.data_vars:
        remedy = "Name the one with a value for each stratum, with var_name= (--var-name)."
        raise DataError(f"{unknown('variable', name, found.data_vars)} {remedy}")
    draws, sizes = found[name], tree["posterior"].sizes
    is_whole = draws.shape[:2] == tuple(sizes[dim] for dim in SAMPLE_DIMS)
    if draws.dims[:-1] != SAMPLE_DIMS or not is_whole or draws.dtype.kind not in "fiub":
        raise DataError(
            f"{name!r} must have a number for each chain, draw and stratum of the posterior, but "
            f"its dims are {dict(draws.sizes)}. Join several dims into one with .stack."
        )
    return draws


def are_positions(draws: xr.DataArray) -> bool:
    """Whether the draws are only numbered from 0, as PyMC and Bambi number them."""
    index = draws.get_index(draws.dims[-1])
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def are_names(labels: pd.Index) -> bool:
    """Strata that were given no labels are numbered from 1."""
    return not labels.equals(pd.RangeIndex(1, len(labels) + 1).astype("str"))


def match(draws: xr.DataArray, labels: pd.Index, what: str = "strata") -> Match:
    """By label if both have labels, and otherwise by position."""
    index = draws.get_index(draws.dims[-1])
    if not are_positions(draws) and (are_names(labels) or label_text(index).isin(labels).all()):
        remedy = f"Give the draws and the {what} the same labels."
        about = f"The dim {draws.dims[-1]!r} of {draws.name!r}"
        return Match(by_label(index, labels, about, remedy), True)
    if len(index) != len(labels):
        raise DataError(
            f"{draws.name!r} has {len(index):,} values in each draw, but there are "
            f"{len(labels):,} {what}. Give one for each."
        )
    return Match(np.arange(len(index)), label_text(index).equals(labels))


def in_order(draws: xr.DataArray, order: Indices) -> Array:
    """The draws as floats, shaped (chain, draw, stratum), and copied only if they must be."""
    values = np.asarray(draws, float)
    return values if (np.diff(order) == 1).all() else values.take(order, -1)


def check_finite(values: Array, name: str, labels: pd.Index) -> None:
    """Refuse the draws of a stratum that are missing or infinite."""
    bad = ~np.isfinite(values).all(axis=(0, 1))
    refuse(bad, stratum_at(labels), f"A draw of {name!r} is not finite", "Correct the model.")


def observed_in_order(tree: xr.DataTree, estimate: Array) -> list[Any]:
    """The dim of any observed data that are the strata's. In another order, they are refused."""
    observed = tree["observed_data"].data_vars if "observed_data" in tree.children else {}
    dims = []
    for name, values in observed.items():
        if values.shape != estimate.shape or values.dtype.kind not in "fiu":
            continue
        y = values.to_numpy()
        is_same_set = np.allclose(np.sort(y), np.sort(estimate), 1e-6, 0)
        if is_same_set and not np.allclose(y, estimate, 1e-6, 0):
            raise DataError(
                f"The draws cannot be matched by label, and their observed {name!r} has the "
                "strata's data in another order. Give the strata and theta's dim the same labels."
            )
        if is_same_set and len(np.unique(y)) == len(y):  # equal estimates could have been swapped
            dims.append(values.dims[0])
    return dims


def wrong_average(theta_s: Array, theta: Array, strata: Any) -> str | None:
    """What the user's theta_s is, if it is not the average of `theta` with the strata's weights."""
    tolerance = _ROUNDING * max(theta.max(), -theta.min())
    count, size = len(strata), strata.weight if strata.size is None else strata.size
    candidates = {
        None: strata.weight,
        "is the plain average of theta, without the weights": np.full(count, 1 / count),
        "is a total: the weights were not divided by their sum": size,
        "is the plain sum of theta, without the weights": np.ones(count),
    }
    for fault, weights in candidates.items():
        allowed = {"rtol": 0, "atol": tolerance * weights.sum()}
        if theta_s.shape == theta.shape[:2] and np.allclose(theta_s, theta @ weights, **allowed):
            return fault
    return "is not the average of theta with the strata's weights"
