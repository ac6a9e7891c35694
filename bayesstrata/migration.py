"""Bring the state of a fit saved in format 1 up to date, so that it says what it said.

Format 1 left defaults to be worked out on loading. Each step here writes out what they were.
"""

from typing import Any

import xarray as xr


def from_format_1(state: dict[str, Any], idata: xr.DataTree) -> dict[str, Any]:
    """The state as format 2 would hold it. `idata` has the fit's draws, if there are any."""
    if state["kind"] == "RandomCoefficients":
        _regression(state["model"])
    return state


def _regression(model: dict[str, Any]) -> None:
    """Only what was listed was fixed, and `residual` held for every method.

    The default priors are still worked out as they were then. The tests' saved files hold them.
    """
    model["groups"]["design"]["empty_cells"] = []
    model.update(vary=[], fixed_by_default=[], residual_is_default=False, default_priors=None)
