"""`jit` for work that is often small: NumPy runs a traced program sooner than XLA compiles it.

XLA takes about a millisecond to compile an operation, and NumPy a few microseconds to run it on a
small array. The choice depends only on the program and its shapes, so that a call always gives the
same numbers. The two ways agree up to rounding, except in subnormal numbers and at poles.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from fprior_jax._core.primitives import (
    DEAR,
    IGNORED,
    RULES,
    SEVERAL,
    USUAL,
    VIEWS,
    keys_of,
    words_of,
)
from fprior_jax._core.tracing import collector_paused, inside_transformation

Function = TypeVar("Function", bound=Callable[..., Any])
_Costed = tuple[Callable[..., Any], float]
# Costs are about nanoseconds.
_MOST, _STEP, _DEAR, _PRODUCT = 1.5e8, 3000, 5.0, 0.03
_TURNS = 6  # assumed of a loop that has no fixed length
_CALLS = {"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
_EXTREMES = "reduce_max", "reduce_min"
_programs: weakref.WeakKeyDictionary[Any, "_Program | None"] = weakref.WeakKeyDictionary()


def jit_if_large(
    fn: Function, static_argnums: int | tuple[int, ...] = (), *, calls: int = 1
) -> Function:
    """`jax.jit(fn)`, which compiles only if NumPy would be slow or lacks one of its operations.

    `calls` is about how often in a row it is called with the same shapes, as by an optimiser.
    """
    jitted, static = jax.jit(fn, static_argnums=static_argnums), np.ravel(static_argnums).tolist()

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        leaves = jax.tree.leaves([arg for i, arg in enumerate(args) if i not in static])
        if not _may_interpret(leaves):
            return jitted(*args)
        with collector_paused():
            program = _program((traced := jitted.trace(*args)).jaxpr)
        if program is None or calls * program.cost > _MOST:
            return jitted(*args)
        with np.errstate(all="ignore"):
            results = program(*map(_on_host, leaves, traced.jaxpr.in_avals))
        return traced.out_tree.unflatten(_on_device(results, traced.jaxpr.out_avals))

    return cast(Function, call)


def _may_interpret(leaves: list[Any]) -> bool:
    """Not while tracing or debugging, nor on arrays that were put on devices on purpose."""
    settings = jax.config.values
    if settings["jax_disable_jit"] or settings["jax_debug_nans"] or inside_transformation(leaves):
        return False
    is_placed = any(isinstance(leaf, jax.Array) and leaf.committed for leaf in leaves)
    return settings["jax_threefry_partitionable"] and not is_placed


def _program(closed: Any) -> "_Program | None":
    if closed not in _programs:
        try:
            _programs[closed] = _Program(closed)
        except NotImplementedError:
            _programs[closed] = None
    return _programs[closed]


def _is_key(aval: Any) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _dtype(aval: Any) -> np.dtype:
    if str(getattr(aval, "dtype", "")) == "key<fry>":
        return np.dtype(np.uint64)
    if not isinstance(dtype := getattr(aval, "dtype", None), np.dtype):
        raise NotImplementedError(aval)
    if dtype.name not in ("bool", "int32", "int64", "uint32", "uint64", "float32", "float64"):
        raise NotImplementedError(dtype)
    return dtype


def _on_host(value: Any, aval: Any) -> np.ndarray:
    dtype = _dtype(aval)
    return (
        keys_of(np.asarray(jax.random.key_data(value)))
        if _is_key(aval)
        else np.asarray(value, dtype)
    )


def _on_device(values: list[np.ndarray], avals: Sequence[Any]) -> list[jax.Array]:
    are_keys = [*map(_is_key, avals)]
    # A result may be a view of the caller's array, whose memory JAX would then share.
    values = [
        words_of(v) if is_key else v.copy() for v, is_key in zip(values, are_keys, strict=True)
    ]
    return [
        jax.random.wrap_key_data(array, impl="threefry2x32") if is_key else array
        for array, is_key in zip(jax.device_put(values), are_keys, strict=True)
    ]


class _Step(NamedTuple):
    rule: Callable[..., Any]
    inputs: list[int]  # places among a program's values
    outputs: dict[int, np.dtype]
    has_several: bool  # results, and so returns a sequence
    cost: float


class _Program:
    """A jaxpr as a flat list of steps, with its calls written out and without its dead code."""

    def __init__(self, closed: Any) -> None:
        self._values: list[Any] = [None] * len(closed.in_avals)
        equations: list[tuple[Any, list[int], list[int]]] = []
        for aval in closed.in_avals:
            _dtype(aval)  # which refuses any that NumPy lacks
        self._results = self._written_out(closed, range(len(self._values)), equations)
        self._steps: list[tuple[_Step, set[int]]] = []  # each with the values that it needs last
        needed = set(self._results)
        for equation, inputs, outputs in reversed(equations):
            if equation.effects:
                raise NotImplementedError(equation.effects)
            if needed.intersection(outputs):
                self._steps.append((_step(equation, inputs, outputs), set(inputs) - needed))
                needed.update(inputs)
        self._steps.reverse()
        self.cost = sum(step.cost for step, _ in self._steps)

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        values = [*arguments, *self._values[len(arguments) :]]
        for (rule, inputs, outputs, has_several, _), spent in self._steps:
            results = rule(*[values[place] for place in inputs])
            for place, result in zip(outputs, results if has_several else [results], strict=True):
                values[place] = np.asarray(result, outputs[place])
            for place in spent:
                values[place] = None
        return [values[place] for place in self._results]

    def _added(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _written_out(
        self, closed: Any, arguments: Sequence[int], equations: list[Any]
    ) -> list[int]:
        """Append a jaxpr's equations with the places of their values, and return its results'."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        places = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            places[variable] = self._added(_on_host(value, variable.aval))

        def place(atom: Any) -> int:
            is_literal = hasattr(atom, "val")
            return self._added(_on_host(atom.val, atom.aval)) if is_literal else places[atom]

        for equation in jaxpr.eqns:
            inputs, params = [*map(place, equation.invars)], equation.params
            if equation.primitive.name in _CALLS:
                (name,) = params.keys() & {"jaxpr", "call_jaxpr", "call"}
                outputs = self._written_out(params[name], inputs, equations)
            else:
                outputs = [self._added() for _ in equation.outvars]
                equations.append((equation, inputs, outputs))
            places.update(zip(equation.outvars, outputs, strict=True))
        return [*map(place, jaxpr.outvars)]


def _step(equation: Any, inputs: list[int], outputs: list[int]) -> _Step:
    name, params = equation.primitive.name, equation.params
    operands, results = ([v.aval for v in own] for own in (equation.invars, equation.outvars))
    dtypes = dict(zip(outputs, map(_dtype, results), strict=True))
    if name in _LOOPS:
        rule, cost = _LOOPS[name](params, operands, results)
    elif (
        name in RULES
        and (name in SEVERAL or len(results) == 1)
        and _is_plain(name, operands, results)
    ):
        wanted = _parameters(RULES[name])
        others = (key for key in params.keys() - wanted - IGNORED if params[key] != USUAL.get(key))
        if any(others) or not wanted <= params.keys():  # as another release of JAX might have it
            raise NotImplementedError(name)
        rule = functools.partial(RULES[name], **{key: params[key] for key in wanted})
        cost = _cost(name, params, operands, results)
    else:
        raise NotImplementedError(name)
    return _Step(rule, inputs, dtypes, name in (*SEVERAL, *_LOOPS), _STEP + cost)


def _is_plain(name: str, operands: list[Any], results: list[Any]) -> bool:
    """Whether a rule meets none of the rare cases that it leaves out."""
    if name in ("gather", "scatter", "scatter-add", "cholesky", "triangular_solve", *_EXTREMES):
        return all(aval.size for aval in operands[:2])
    if name in ("dot_general", "mul"):
        return all(aval.dtype == results[0].dtype for aval in operands)
    return name != "bitcast_convert_type" or operands[0].shape == results[0].shape


@functools.cache
def _parameters(rule: Any) -> set[str]:
    code = getattr(rule, "__code__", None)
    return set(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ())


def _cost(name: str, params: dict[str, Any], operands: list[Any], results: list[Any]) -> float:
    size = sum(aval.size for aval in results)
    if name == "dot_general":
        depth = math.prod(operands[0].shape[axis] for axis in params["dimension_numbers"][0][0])
        size *= 1 + _PRODUCT * depth
    elif name in ("cholesky", "triangular_solve"):
        size *= 1 + _PRODUCT * operands[0].shape[-1]
    elif name.startswith(("reduce_", "arg", "pm")):
        size = 2 * operands[0].size
    each = 0 if name in VIEWS else _DEAR if name in DEAR else 1
    return each * size * _dtype(results[0]).itemsize / 4


def _cond(params: dict[str, Any], operands: list[Any], results: list[Any]) -> _Costed:
    branches = [*map(_Program, params["branches"])]

    def run(index: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
        return branches[int(index)](*operands)

    return run, max(branch.cost for branch in branches)


def _while(params: dict[str, Any], operands: list[Any], results: list[Any]) -> _Costed:
    goes_on, body = _Program(params["cond_jaxpr"]), _Program(params["body_jaxpr"])
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def run(*operands: np.ndarray) -> Sequence[np.ndarray]:
        carry: Sequence[np.ndarray] = operands[second:]
        while (lanes := goes_on(*operands[:first], *carry)[0]).any():
            new = body(*operands[first:second], *carry)
            # Under `vmap` each lane has its own condition, along the leading axes.
            carry = [np.where(lanes.T, a.T, b.T).T for a, b in zip(new, carry, strict=True)]
        return carry

    return run, _TURNS * (goes_on.cost + body.cost)


def _scan(params: dict[str, Any], operands: list[Any], results: list[Any]) -> _Costed:
    body, length = _Program(params["jaxpr"]), params["length"]
    # What is scanned over has one more axis outside than inside.
    inputs, outputs = params["jaxpr"].in_avals, params["jaxpr"].out_avals
    count = sum(a.ndim == b.ndim for a, b in zip(outputs, results, strict=True))
    first = sum(a.ndim == b.ndim for a, b in zip(inputs, operands, strict=True)) - count
    shapes = [(aval.shape, _dtype(aval)) for aval in results[count:]]

    def run(*operands: np.ndarray) -> list[np.ndarray]:
        carry, stacks = operands[first : first + count], [np.empty(*own) for own in shapes]
        for i in range(length)[:: -1 if params["reverse"] else 1]:
            found = body(*operands[:first], *carry, *(x[i, ...] for x in operands[first + count :]))
            carry = tuple(found[:count])
            for stack, value in zip(stacks, found[count:], strict=True):
                stack[i] = value
        return [*carry, *stacks]

    return run, length * body.cost


_LOOPS = {"cond": _cond, "while": _while, "scan": _scan}
