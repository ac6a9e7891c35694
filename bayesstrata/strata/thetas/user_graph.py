"""What is kept of a user's PyMC or Bambi model: its lines, and its densities at the draws.

The graph itself is not kept, so that a fit can be pickled and saved without any code in it.
"""

import re
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, listed
from bayesstrata.inputs.columns import label_text
from bayesstrata.mcmc.for_arviz import SAMPLE_DIMS

_NO_MODEL = "the fit was made without its model. Pass model= to from_pymc"


class Outline(NamedTuple):
    """The densities are shaped (chain, draw). If they are missing, `obstacle` says why."""

    lines: list[str]
    priors: dict[str, str]  # the top-level ones
    layers: list[str]  # the other free variables
    foreign: list[str]  # the variables in the draws that the model lacks
    log_prior: dict[str, Array]
    log_likelihood: Array | None
    obstacle: str = ""


def outline(model: Any, tree: xr.DataTree, theta: xr.DataArray) -> Outline:
    """Of a `pm.Model`, of a Bambi model, or of what the draws alone record."""
    if model is None:
        return _from_groups(tree)
    import pymc as pm

    if (is_bambi := _is_bambi(model)) and not model.built:
        model.build()
    graph = model.backend.model if is_bambi else model
    if not isinstance(graph, pm.Model):
        raise DataError(
            f"model must be the pm.Model or Bambi model that made the draws, not a "
            f"{type(model).__name__}."
        )
    posterior, free = tree["posterior"].to_dataset(), [rv.name for rv in graph.free_RVs]
    top = _top_level(graph, theta)
    # Bambi discards the standard normals of its non-centred terms.
    if lacking := [name for name in (top if is_bambi else free) if name not in posterior]:
        raise DataError(
            f"The draws lack the model's {listed(lacking)}. Pass the model that was sampled, with "
            "all of its draws, or leave model out."
        )
    # Our flat priors hold a value for prior predictive draws, which is no part of the model.
    lines = _lines(re.sub(r"~ Flat\(.*\)", "~ Flat()", graph.str_repr()))
    own = _lines(str(model).partition("------")[0]) if is_bambi else []
    distributions = dict(line.split(" ~ ", 1) for line in [*lines, *own] if " ~ " in line)
    priors = {name: distributions.get(name, "not printed by PyMC") for name in top}
    expected = {*graph.named_vars, theta.name, "theta_s"}
    foreign = [name for name in map(str, posterior) if name not in expected and name[-2:] != "__"]
    known = own or lines, priors, [name for name in free if name not in top], foreign
    if obstacle := _obstacle(graph, tree, top, is_bambi):
        return Outline(*known, {}, None, obstacle)
    try:
        prior, likelihood = (_of_bambi if is_bambi else _of_pymc)(model, posterior, top)
    except (ValueError, LookupError, AssertionError, AttributeError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0]
        return Outline(*known, {}, None, f"the model cannot be evaluated at the draws: {reason}")
    return Outline(*known, _totals(prior), sum(_totals(likelihood).values(), np.zeros(())))


def _lines(printed: str) -> list[str]:
    lines = map(str.strip, printed.splitlines())
    return [line for line in lines if line and " = Data(" not in line]


def _obstacle(graph: Any, tree: xr.DataTree, top: list[str], is_bambi: bool) -> str:
    """Why the graph cannot give the prior and the likelihood that made the draws, if it cannot."""
    has_likelihood = graph.observed_RVs or len(_prior_potentials(graph, top)) < len(
        graph.potentials
    )
    if not has_likelihood or (is_bambi and graph.potentials):
        return "they cannot be told apart in this model. Write the likelihood with observed="
    sampled = tree["constant_data"].data_vars if "constant_data" in tree.children else {}
    for data in (each for each in graph.data_vars if each.name in sampled):
        now, then = (
            np.sort(each, None) for each in (data.get_value(), sampled[data.name].to_numpy())
        )
        if now.shape != then.shape or not np.allclose(now, then, equal_nan=True):
            return f"the model's {data.name!r} has changed since it was sampled. Set it back"
    return ""


def _prior_potentials(graph: Any, top: list[str]) -> list[str]:
    """Those that involve only top-level variables. The rest count as likelihood."""
    if not graph.observed_RVs and len(graph.potentials) == 1:
        return []
    above = {graph[name] for name in top}
    return [each.name for each in graph.potentials if _parents(graph, each) <= above]


def _parents(graph: Any, *variables: Any) -> set[Any]:
    """The nearest free variables that these depend on."""
    from pytensor.graph.traversal import ancestors

    free = set(graph.free_RVs)
    return free.intersection(ancestors(variables, blockers=free))


def follows_rows(graph: Any) -> bool:
    """Whether a `pm.Model` is given whose observed data depend on nothing through an index."""
    if not hasattr(graph, "observed_RVs"):
        return False
    from pytensor.graph.traversal import ancestors

    steps = [type(each.owner.op).__name__ for each in ancestors(graph.observed_RVs) if each.owner]
    return not any(name.startswith("Advanced") for name in steps)


def _top_level(graph: Any, theta: xr.DataArray) -> list[str]:
    """The free variables with no random parent, less the z of each non-centred layer.

    A z is a vector that is over the strata, or that some other random variable multiplies.
    """
    from pytensor.graph.traversal import ancestors

    parents, scaled = partial(_parents, graph), set()
    for made in ancestors([*graph.basic_RVs, *graph.deterministics]):
        name = str(made.owner.op).lower() if made.owner else ""
        if name == "mul" or "dot" in name or "matmul" in name:
            factors = [found for each in made.owner.inputs if (found := parents(each))]
            scaled |= {rv for found in factors if len(factors) > 1 == len(found) for rv in found}

    def is_layer(rv: Any) -> bool:
        transform = graph.rvs_to_transforms[rv]
        is_real = transform is None or transform.name == "zerosum"
        over_strata = theta.dims[-1] in graph.named_vars_to_dims.get(rv.name, ())
        is_theta = rv.name == theta.name or len(graph.free_RVs) == 1  # as with no pooling
        return bool(rv.ndim and is_real and (rv in scaled or (over_strata and not is_theta)))

    return [rv.name for rv in graph.free_RVs if not (parents(*rv.owner.inputs) or is_layer(rv))]


def _of_pymc(graph: Any, posterior: xr.Dataset, top: list[str]) -> tuple[xr.Dataset, xr.Dataset]:
    import pymc as pm
    from pymc.backends.arviz import apply_function_over_dataset

    for dim, labels in graph.coords.items():  # the draws may have been sorted since
        if labels is not None and dim in posterior.indexes:
            held, wanted = label_text(posterior.indexes[dim]), label_text(labels)
            if held.is_unique and set(held) == set(wanted):
                posterior = posterior.isel({dim: held.get_indexer(wanted)})
    tree = xr.DataTree.from_dict({"posterior": posterior})
    options = {"model": graph, "extend_inferencedata": False, "progressbar": False}
    prior = pm.stats.compute_log_prior(tree, var_names=top, **options) if top else xr.Dataset()
    likelihood = pm.compute_log_likelihood(tree, **options) if graph.observed_RVs else xr.Dataset()
    if graph.potentials:
        values = graph.compile_fn(graph.potentials, inputs=graph.free_RVs, on_unused_input="ignore")
        given, names = (
            posterior[[rv.name for rv in graph.free_RVs]],
            [p.name for p in graph.potentials],
        )
        terms = apply_function_over_dataset(
            values, given, output_var_names=names, coords={}, dims={}, progressbar=False
        )
        in_prior = _prior_potentials(graph, top)
        prior, likelihood = (
            prior.assign(terms[in_prior]),
            likelihood.assign(terms.drop_vars(in_prior)),
        )
    return prior, likelihood


def _of_bambi(model: Any, posterior: xr.Dataset, top: list[str]) -> tuple[xr.Dataset, xr.Dataset]:
    tree = xr.DataTree.from_dict({"posterior": posterior})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Bambi's, of xarray
        # The prior is on the intercept at the predictors' means, which is not the one in the draws.
        # ArviZ's moment matching calls the same method.
        model.compute_log_prior(centred := model._re_center_intercept(tree))
        model.compute_log_likelihood(tree)
    return centred["log_prior"].to_dataset()[top], tree["log_likelihood"].to_dataset()


def check_bambi_rows(model: Any, tree: xr.DataTree, name: str, cells: Any) -> None:
    """Bambi's predictions have no labels, but its model can predict the cells again."""
    if not _is_bambi(model) or name not in model.conditional_parameters:
        return
    posterior = tree["posterior"].to_dataset().isel(chain=[0], draw=slice(8))
    few = xr.DataTree.from_dict({"posterior": posterior})

    def again(**options: Any) -> Array:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            made = model.predict(few, data=cells, inplace=False, sample_new_groups=True, **options)
        return made["posterior"][name].to_numpy()

    try:
        first, second = again(random_seed=1), again(random_seed=2)
        without_groups = again(include_group_specific=False)
    except (LookupError, ValueError) as error:
        raise DataError(f"Bambi cannot predict from the table of cells ({error}).") from error
    given, is_seen = posterior[name].to_numpy(), (first == second).all((0, 1))  # a new group varies
    if not (
        np.allclose(given, without_groups) or np.allclose(given[..., is_seen], first[..., is_seen])
    ):
        raise DataError(
            f"The draws of {name!r} are predictions for other rows than the table's, or for "
            "another order. Give model.predict and from_pymc the same table."
        )


def usual_name(idata: Any, model: Any) -> str:
    """Theta's name in the draws, if the user gives none."""
    if isinstance(idata, xr.DataArray) and idata.name:
        return str(idata.name)
    return model.family.likelihood.parent if _is_bambi(model) else "theta"


def _is_bambi(model: Any) -> bool:
    return type(model).__module__.startswith("bambi.")


def _from_groups(tree: xr.DataTree) -> Outline:
    """With no graph to tell a prior from a layer, only single numbers count as top-level."""
    if not {"log_prior", "log_likelihood"} <= set(tree.children):
        return Outline([], {}, [], [], {}, None, _NO_MODEL)
    prior, likelihood = (tree[name].to_dataset() for name in ("log_prior", "log_likelihood"))
    single = prior[[name for name, values in prior.items() if values.ndim == 2]]
    return Outline([], {}, [], [], _totals(single), sum(_totals(likelihood).values(), np.zeros(())))


def _totals(densities: xr.Dataset) -> dict[str, Array]:
    """Each variable's log density, summed over its elements."""
    return {
        str(name): values.sum([dim for dim in values.dims if dim not in SAMPLE_DIMS]).to_numpy()
        for name, values in densities.items()
    }
