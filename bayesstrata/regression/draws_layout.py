"""The names, dims and coordinates of a regression's parameters, from the prior or the posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesstrata.core.arrays import Array

if TYPE_CHECKING:
    from bayesstrata.regression.random_coefficients import RandomCoefficients

PAIR = ("varying", "varying_other")
type Variables = dict[str, tuple[tuple[str, ...], Array]]  # the dims leave out chain and draw


def coords(model: "RandomCoefficients") -> dict[str, list[str]]:
    """The labels along each dim."""
    names = model.groups.coefficients
    found = {"group": model.groups.labels.tolist(), "coefficient": names.tolist()}
    return found | dict.fromkeys(PAIR, names[model.varying].tolist())


def sd_and_corr(root: Array, suffix: str = "") -> Variables:
    """Those of the covariance matrices root root'."""
    sd = np.linalg.norm(root, axis=-1)
    unit = root / np.where(sd > 0, sd, 1)[..., None]
    corr = unit @ unit.mT
    np.einsum("...kk->...k", corr)[...] = 1
    return {f"sd{suffix}": (("varying",), sd), f"corr{suffix}": (PAIR, corr)}


def between_groups(model: "RandomCoefficients", root: Array) -> Variables:
    """sd and corr from roots of the covariance of u_i, and their centred forms if there are any."""
    found = sd_and_corr(model.hierarchy.loading[model.varying] @ root)
    return found | sd_and_corr(root, "_centred") if model.hierarchy.centred else found


def dataset(model: "RandomCoefficients", found: Variables, attrs: dict[Any, Any]) -> xr.Dataset:
    """Variables whose values begin with the axes of chain and draw."""
    chains, draws = found["mu"][1].shape[:2]
    variables = {name: (("chain", "draw", *dims), each) for name, (dims, each) in found.items()}
    runs = {"chain": np.arange(chains), "draw": np.arange(draws)}
    return xr.Dataset(variables, {**runs, **coords(model)}, attrs)
