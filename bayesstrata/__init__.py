"""Bayesian weighted averages of strata, and regression in many groups."""

from importlib import import_module
from typing import Any

from bayesstrata import pytensor_folder

__version__ = "0.1.0"
pytensor_folder.ensure_writable()

# Each name loads its module on first use, so that importing the package costs nothing.
_HOMES = {
    "DataError": "errors",
    "FitWarning": "errors",
    "Fit": "results",
    "Strata": "strata.data",
    "Model1": "strata.models",
    "Model2": "strata.models",
    "Anchored": "strata.models",
    "GeneralModel": "strata.models",
    "fit": "strata.models",
    "estimate": "strata.estimators",
    "homogeneity": "strata.estimators",
    "compare_estimators": "strata.estimators",
    "optimal_weights": "strata.estimators",
    "simulate": "strata.simulation",
    "Proportions": "strata.counts",
    "OddsRatios": "strata.counts",
    "log_odds_ratios": "strata.counts",
    "sensitivity": "robustness.dispatch",
    "power_scaling": "robustness.dispatch",
    "sweep": "robustness.sweep",
    "bounds": "robustness.bounds",
    "tau_trace": "robustness.trace",
    "implied": "robustness.implied",
    "predictive": "checking.predictive",
    "leave_one_out": "checking.leave_one_out",
    "compare_models": "checking.comparison",
    "calibrate": "checking.calibration",
    "load": "saving",
    "Groups": "regression.data",
    "RandomCoefficients": "regression.model",
    "select": "regression.selection",
    "tradeoff": "regression.tradeoff",
    "pooling_study": "regression.study",
    "read_table": "files.reading",
    "write_tables": "files.writing",
}
_MODULES = ["datasets", "priors"]
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
