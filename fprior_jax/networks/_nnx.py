"""An NNX module as a function of its state, in evaluation mode. NNX is slow to import."""

import dataclasses
import functools
from typing import Any

import jax
from flax import nnx

from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks._layout import by_path

# `eval` only sets defaults, which a module's own call can override. These layers ignore the call.


class _BatchNorm(nnx.BatchNorm):
    def __call__(self, x: Array, use_running_average: Any = None, **options: Any) -> Array:
        return super().__call__(x, use_running_average=True, **options)


class _Dropout(nnx.Dropout):
    def __call__(self, inputs: jax.Array, **_: Any) -> jax.Array:
        return inputs


class _Attention(nnx.MultiHeadAttention):
    def __call__(self, *inputs: Any, **options: Any) -> jax.Array:
        options.update(deterministic=True, decode=False)
        return super().__call__(*inputs, **options)


@functools.cache
def _evaluating(kind: type) -> type:
    """A subclass keeps its own code, and reaches the layer above by `super()`."""
    for own in (_BatchNorm, _Dropout, _Attention):
        if issubclass(kind, own.__bases__) and not issubclass(kind, own):
            return own if kind is own.__base__ else type(kind.__name__, (kind, own), {})
    return kind


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Forward:
    module: Any
    options: dict[str, Any]
    graph: Any
    rest: Any  # variables that no draw holds, such as random keys

    def __call__(self, params: PyTree, x: Array) -> Array:
        return nnx.merge(self.graph, params, *self.rest, copy=True)(x, **self.options)


def split(module: Any, params: PyTree, options: dict[str, Any]) -> tuple[Any, PyTree, list[str]]:
    """The function, its parameters, and the paths of those that are statistics."""
    copy = nnx.clone(module)
    copy.eval()
    for _, layer in nnx.iter_modules(copy):
        object.__setattr__(layer, "__class__", _evaluating(type(layer)))
    if params is not None:
        nnx.update(copy, params)
    graph, params, *rest = nnx.split(copy, (nnx.Param, nnx.BatchStat), ...)
    frozen = list(by_path(nnx.state(copy, nnx.BatchStat))[0])
    return _Forward(module, options, graph, rest), params, frozen
