"""The names, dims and coordinates of a regression's parameters, from the prior or the posterior."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesstrata.core.arrays import Array

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients

GROUP = "group_label"  # ArviZ makes a dim of its own called "group"
type Variables = dict[str, tuple[tuple[str, ...], Array]]  # the dims leave out chain and draw


def coords(model: "RandomCoefficients") -> dict[str, list[str]]:
    """The labels along each dim."""
    names = model.groups.coefficients
    found = {GROUP: model.groups.labels.tolist(), "coefficient": names.tolist()}
    found["varying"] = names[model.varying].tolist()
    pairs = [f"{a}, {b}" for a, b in combinations(found["varying"], 2)]
    return found | {"pair": pairs} if model.is_correlated else found


def sd_and_corr(model: "RandomCoefficients", root: Array, suffix: str = "") -> Variables:
    """Those of the covariance matrices root root'. corr has the entries above the diagonal."""
    sd = np.linalg.norm(root, axis=-1)
    unit = root / np.where(sd > 0, sd, 1)[..., None]
    found: Variables = {f"sd{suffix}": (("varying",), sd)}
    if model.is_correlated:
        found[f"corr{suffix}"] = ("pair",), (unit @ unit.mT)[..., *np.triu_indices(sd.shape[-1], 1)]
    return found


def between_groups(model: "RandomCoefficients", root: Array) -> Variables:
    """sd and corr from roots of the covariance of u_i, and their centred forms if there are any."""
    found = sd_and_corr(model, model.hierarchy.loading[model.varying] @ root)
    return found | sd_and_corr(model, root, "_centred") if model.hierarchy.centred else found


def corr_root(pairs: Array, q: int) -> Array:
    """The lower triangular root of each correlation matrix, which may be singular."""
    corr = np.tile(np.eye(q), (*pairs.shape[:-1], 1, 1))
    corr[..., *np.triu_indices(q, 1)] = pairs
    values, axes = np.linalg.eigh(corr, "U")
    R = np.linalg.qr((axes * np.sqrt(np.maximum(values, 1e-30))[..., None, :]).mT, mode="r")
    return (R * np.copysign(1, R.diagonal(0, -2, -1))[..., None]).mT


def partial_angles(root: Array) -> Array:
    """atanh of each pair's correlation given the coefficients before both, from `corr_root`."""
    to_the_right = np.sqrt((root[..., ::-1] ** 2).cumsum(-1))[..., ::-1] + 1e-30
    b, a = np.triu_indices(root.shape[-1], 1)
    return np.arcsinh(root[..., a, b] / to_the_right[..., a, b + 1])


def dataset(model: "RandomCoefficients", found: Variables, attrs: dict[Any, Any]) -> xr.Dataset:
    """Variables whose values begin with the axes of chain and draw."""
    chains, draws = found["mu"][1].shape[:2]
    variables = {name: (("chain", "draw", *dims), each) for name, (dims, each) in found.items()}
    runs = {"chain": np.arange(chains), "draw": np.arange(draws)}
    return xr.Dataset(variables, {**runs, **coords(model)}, attrs)
