"""The network that a function of parameters and inputs makes, with no wrapper around it."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from fprior_jax._core.component import static
from fprior_jax._core.numerics import precise_products
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, Flat, PyTree
from fprior_jax.networks import _frozen
from fprior_jax.networks._layout import Layout
from fprior_jax.networks._network import Network

_TRIAL_ROWS = 1021  # a prime, so that the axis of rows can be told from any other


class Bare(Network):
    """What `mlp`, `cnn`, `from_flax` and `from_function` return.

    Its features are x, carried through any frozen layers that come before the sampled ones.
    """

    _is_bare: ClassVar[bool] = True
    _forward: Callable[[PyTree, Array], Array] = static()
    _layout: Layout = static()
    _fixed: Flat
    _input_shape: Any = static(default=None)
    _num_outputs: Any = static(default=None)
    _numbers: int = static(default=0)
    _num_tokens: int = static(default=0)
    _cuts: bool = static(default=True)
    _squeezes: bool = static(default=False)  # a batch of one row would lose its first axis

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def input_shape(self) -> Any:
        return self._input_shape

    @property
    def num_outputs(self) -> Any:
        return self._num_outputs

    @property
    def fixed(self) -> Flat:
        return self._fixed

    @property
    def module(self) -> Any:
        return getattr(self._forward, "module", None)

    @property
    def is_builtin(self) -> bool:
        """Whether its layers are this library's own."""
        return getattr(self._forward, "is_builtin", False)

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        with precise_products():
            outputs = _frozen.head_outputs(self._on_any_batch, self._layout, params, features)
        return outputs.reshape(len(outputs), -1)

    def _on_any_batch(self, params: PyTree, x: Array) -> Array:
        if self._squeezes and len(x) == 1:
            return self._forward(params, jnp.concatenate([x, x]))[:1]
        return self._forward(params, x)

    def _features(self, x: Array) -> PyTree:
        if not self._has_features:
            return x
        with precise_products():
            return _frozen.encoded(self._on_any_batch, self._layout, self._fixed, x)

    @property
    def _has_features(self) -> bool:
        return self._cuts and bool(self._layout.frozen)

    @property
    def _width(self) -> int:
        return self._numbers

    @property
    def _tokens(self) -> int:
        return self._num_tokens

    def _shown(self, input_shape: tuple[int, ...]) -> Self:
        types = tuple((path, jnp.result_type(value)) for path, value in self._fixed.items())
        forward = _Same(self._forward)
        return self.replace(**_shapes(forward, self._layout, types, input_shape, self._tokens))


class _Same:
    """A cache key for an object that may not be hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


@functools.lru_cache(maxsize=64)
def _shapes(
    forward: _Same,
    layout: Layout,
    types: tuple[Any, ...],
    input_shape: tuple[int, ...],
    tokens: int,
) -> dict[str, Any]:
    """Trace the network, to learn what it takes, gives and needs."""
    real, own = float_type(), dict(types)
    leaves = {p.path: jax.ShapeDtypeStruct(p.shape, own.get(p.path, real)) for p in layout.leaves}

    def trace(dtype: Any, rows: int = _TRIAL_ROWS) -> Any:
        x = jax.ShapeDtypeStruct((rows, *input_shape), dtype)
        return jax.make_jaxpr(forward.value, return_shape=True)(layout.unflatten(leaves), x)

    # Unless it is known, a network takes tokens if it has an embedding and refuses floats.
    trials = [(np.int32, tokens)] if tokens else [(real, 0), (np.int32, layout.vocabulary)]
    for dtype, tokens in trials[: 1 + bool(layout.vocabulary)]:  # noqa: B007
        try:
            program, output = trace(dtype)
            break
        except Exception as error:
            failure = error
    else:
        raise ValueError(
            f"The network cannot be applied to inputs of shape (rows, "
            f"{', '.join(map(str, input_shape))}). Check x against its parameters: {failure}"
        ) from failure
    shape = getattr(output, "shape", None)
    if not shape or shape[0] != _TRIAL_ROWS or sum(size > 1 for size in shape[1:]) > 1:
        got = type(output).__name__ if shape is None else f"shape {shape}"
        raise ValueError(
            f"The network must return one array (points, outputs), but for {_TRIAL_ROWS} points "
            f"it returns {got}. Pool or flatten its output, and keep the axis of points first."
        )
    try:
        single = program if getattr(forward.value, "is_builtin", False) else trace(dtype, 1)[0]
    except Exception:  # whatever the user's code makes of the missing axis
        single = None
    return {
        "_squeezes": single is None or _squeezed(single.jaxpr) != _squeezed(program.jaxpr),
        "_input_shape": input_shape,
        "_num_outputs": math.prod(shape[1:]),
        "_numbers": math.prod(input_shape) + _numbers_per_row(program.jaxpr),
        "_num_tokens": tokens,
    }


def _squeezed(program: Jaxpr) -> int:
    """How many axes it drops for having one entry."""
    own = (len(e.params["dimensions"]) for e in program.eqns if e.primitive.name == "squeeze")
    inner = (part for equation in program.eqns for part in jaxprs_in_params(equation.params))
    return sum(own) + sum(map(_squeezed, inner))


def _numbers_per_row(program: Jaxpr) -> int:
    sizes = (getattr(v.aval, "size", 0) for equation in program.eqns for v in equation.outvars)
    inner = (part for equation in program.eqns for part in jaxprs_in_params(equation.params))
    own = sum(size // _TRIAL_ROWS for size in sizes if size % _TRIAL_ROWS == 0)
    return own + sum(map(_numbers_per_row, inner))
