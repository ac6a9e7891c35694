"""Compile a PyMC model's log density for nutpie, once for each structure of graph.

`nutpie.compile_pymc_model` rewrites and links the graph again in every process and for every
model, which takes far longer than sampling a small one. Here the C callbacks are named by a
hash of the graph, with all data and shapes passed at run time, so Numba's disk cache can
supply them. The model's transforms must keep shapes, and its vectors need dims.
"""

import hashlib
import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.link.numba.cache  # gives compiled symbols names that are unique across processes
import pytensor.tensor as pt
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel, address_as_void_pointer
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, graph_replace
from pytensor.link.numba.dispatch import numba_funcify

from bayesstrata.core import jit
from bayesstrata.core.arrays import Array

_ROW = 6  # an input's row in the table: its address, then up to five lengths
_DOUBLES = types.CPointer(types.double)
_RECIPES: dict[str, Callable[[], Any]] = {}


def compile_model(
    graph: pm.Model, keep: Sequence[str], start: Callable[[int], dict[str, Array]]
) -> CompiledPyMCModel:
    """A model for `nutpie.sample` that records the variables in `keep`.

    `start(seed)` gives unconstrained starting values by name; the rest start in (-1, 1).
    """
    values = graph.value_vars
    free = [graph.values_to_rvs[value].name for value in values]
    key, shared = identify(graph, keep)
    inputs = [*values, *shared]

    def logp_and_gradient() -> list[Any]:
        logp = rewrite_pregrad(graph.logp())
        return [logp, *pt.grad(logp, values, disconnected_inputs="ignore")]

    def kept() -> list[Any]:
        return graph.replace_rvs_by_values([graph[name] for name in keep])

    _RECIPES[f"logp_{key}"] = lambda: _reader(inputs, len(values), logp_and_gradient())
    _RECIPES[f"expand_{key}"] = lambda: _reader(inputs, len(values), kept())

    shapes = {name: _shape(graph, name) for name in [*free, *keep]}
    sizes = [math.prod(shapes[name]) for name in free]
    data = [np.array(each.get_value(borrow=True), order="C") for each in shared]
    table = np.zeros((len(inputs), _ROW), np.int64)
    offsets = np.dtype(float).itemsize * np.cumsum([0, *sizes[:-1]])  # within nutpie's position
    table[:, 0] = [*offsets, *(array.ctypes.data for array in data)]
    input_shapes = [*(shapes[name] for name in free), *(array.shape for array in data)]
    for row, shape in zip(table, input_shapes, strict=True):
        row[1 : 1 + len(shape)] = shape

    def initial_point(seed: int) -> Array:
        rng, given = np.random.default_rng([seed, 1]), start(seed)
        parts = [given.get(name, rng.uniform(-1, 1, shapes[name])) for name in free]
        pairs = zip(parts, free, strict=True)
        return np.concatenate(
            [np.broadcast_to(p, shapes[n]).ravel() for p, n in pairs], dtype=float
        )

    dims = {name: graph.named_vars_to_dims[name] for name in keep if shapes[name]}
    logp_callback, expand_callback = _callbacks(key)
    return CompiledPyMCModel(
        compiled_logp_func=logp_callback,
        compiled_expand_func=expand_callback,
        initial_point_func=initial_point,
        user_data=table,
        shared_data=dict(enumerate(data)),  # keeps alive the arrays that the table points to
        shared_var_keys={},
        n_expanded=sum(math.prod(shapes[name]) for name in keep),
        shape_info=(list(keep), None, [shapes[name] for name in keep]),
        dims=dims,
        logp_func=None,
        expand_func=None,
        _n_dim=sum(sizes),
        _shapes=shapes,
        _coords={dim: list(graph.coords[dim]) for each in dims.values() for dim in each},
    )


def identify(graph: pm.Model, keep: Sequence[str]) -> tuple[str, list[Any]]:
    """The name of a model's compiled code, and the data that the code will read."""
    outputs = [graph.logp(), *graph.replace_rvs_by_values([graph[name] for name in keep])]
    shared = [each for each in ancestors(outputs) if isinstance(each, SharedVariable)]
    return _structure(outputs, [*graph.value_vars, *shared]), shared


def _shape(graph: pm.Model, name: str) -> tuple[int, ...]:
    dims = graph.named_vars_to_dims.get(name, ())
    if len(dims) != graph[name].ndim:
        raise ValueError(f"The variable {name!r} needs a named dim for each axis.")
    return tuple(len(graph.coords[dim]) for dim in dims)


def _structure(outputs: Sequence[Any], inputs: Sequence[Any]) -> str:
    """A hash of everything that the compiled code depends on: operations, types and constants."""
    versions = (pm.__version__, pytensor.__version__, pytensor.config.numba__fastmath)
    words: list[object] = [versions, [repr(each.type) for each in inputs]]
    position = {each: index for index, each in enumerate(inputs)}
    nodes = list(ancestors(outputs, inputs))
    position |= {each: len(inputs) + i for i, each in enumerate(nodes) if each not in position}
    for each in nodes:
        words += [position[each], repr(each.type)]
        if isinstance(each, Constant):
            is_array = isinstance(each.data, np.ndarray | np.generic)
            words.append(each.data.tobytes() if is_array else repr(each.data))
        elif each.owner is not None and position[each] >= len(inputs):
            op = each.owner.op
            words += [_source(op.__class__), str(op), each.index]
            words += [getattr(op, "__props__", None) and op._props()]
            words += [position[parent] for parent in each.owner.inputs]
            if hasattr(op, "inner_outputs"):
                words.append(_structure(op.inner_outputs, op.inner_inputs))
    words += [position[each] for each in outputs]
    return hashlib.sha256(" ".join(map(str, words)).encode()).hexdigest()[:32]


@cache
def _source(kind: Any) -> str:
    """A library's operation is pinned by its version, and anyone else's by its source file."""
    if kind.__module__.partition(".")[0] in ("pytensor", "pymc"):
        return kind.__qualname__
    return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()


def _reader(inputs: list[Any], n_free: int, outputs: list[Any]) -> Callable[..., Array]:
    """Source for Numba that finds each input through the table and returns the flat outputs."""
    plain = [each.type() for each in inputs]
    flat = pt.concatenate([pt.as_tensor(each).ravel().astype("float64") for each in outputs])
    flat = graph_replace(flat, dict(zip(inputs, plain, strict=True)), strict=False)
    function = compile_graph(plain, flat, mode="NUMBA", on_unused_input="ignore")
    arguments = []
    for index, each in enumerate(plain):
        row = index * _ROW
        address = f"table[{row}]" + (" + np.int64(x.ctypes.data)" if index < n_free else "")
        shape = "".join(f"table[{row + 1 + axis}], " for axis in range(each.ndim))
        arguments.append(f"carray(pointer({address}), ({shape}), np.{each.dtype})")
    source = f"""def read(name, x, user_data):
        table = carray(user_data, {len(plain) * _ROW}, np.int64)
        return function({", ".join(arguments)})[0]"""
    scope = {"np": np, "carray": numba.carray, "pointer": address_as_void_pointer}
    scope["function"] = numba_funcify(function.maker.fgraph)
    exec(source, scope)
    return scope["read"]


def _evaluate(name: str, x: Array, user_data: Any) -> Array:
    """Stands for the named graph in the callbacks. Numba builds it only on a cache miss."""
    raise NotImplementedError


@numba.extending.overload(_evaluate, prefer_literal=True, strict=False)
def _build(name: Any, x: Any, user_data: Any) -> Any:
    return _RECIPES[name.literal_value]() if isinstance(name, types.StringLiteral) else None


@cache
def _callbacks(key: str) -> tuple[Any, Any]:
    """The two C functions that nutpie calls. Status above 0 is a divergence, below 0 is fatal."""
    logp_name, expand_name = f"logp_{key}", f"expand_{key}"

    def logp(size: int, x: Any, gradient: Any, value: Any, user_data: Any) -> int:
        try:
            outputs = _evaluate(logp_name, numba.carray(x, size), user_data)
        except Exception:
            return 1
        value[0] = total = outputs[0]
        for i in range(size):
            gradient[i] = outputs[np.int64(i) + 1]
            total += gradient[i]
        return 0 if np.isfinite(total) else 3

    def expand(size: int, n_kept: int, x: Any, kept: Any, user_data: Any) -> int:
        try:
            outputs = _evaluate(expand_name, numba.carray(x, size), user_data)
        except Exception:
            return -2
        if outputs.size != n_kept:
            return -1
        for i in range(outputs.size):
            kept[i] = outputs[i]
        return 0

    # The name picks the cache file, so processes compiling different graphs never share one.
    logp.__qualname__, expand.__qualname__ = logp_name, expand_name
    size, pointer = types.uint64, types.voidptr
    return (
        jit.cached_callback(types.int64(size, _DOUBLES, _DOUBLES, _DOUBLES, pointer))(logp),
        jit.cached_callback(types.int64(size, size, _DOUBLES, _DOUBLES, pointer))(expand),
    )
