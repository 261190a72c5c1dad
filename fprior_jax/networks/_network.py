"""The network object that priors, matching and sampling work with."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import in_pieces, precise_products
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax._data import tables
from fprior_jax.networks import _frozen
from fprior_jax.networks._layout import Flat, Layout, by_path
from fprior_jax.networks._stage import Stage

_TRIAL_ROWS = 1021  # a prime, so that the axis of rows can be told from any other


class Network(Component):
    """A function of a parameter tree and a batch of inputs. Print it to see its leaves.

    Attributes:
        input_shape: The shape of one input; None if `from_function` was shown no inputs.
        num_outputs: The number of outputs; likewise.
    """

    _forward: Callable[[PyTree, Array], Array] = static()
    _layout: Layout = static()
    _fixed: Flat  # the leaves that are not sampled
    input_shape: Any = static(default=None)
    num_outputs: Any = static(default=None)
    _width: int = static(default=0)  # numbers computed for each point, which bounds memory
    _tokens: int = static(default=0)  # if inputs are tokens, how many kinds there are
    _stage: Stage | None = None  # what stands around `_forward`, or in its place
    _centre: Flat | None = None  # if it is linearised, the sampled leaves at which it is

    @property
    def module(self) -> Any:
        """The Flax module, if there is one."""
        return getattr(self._forward, "module", None)

    def apply(self, params: PyTree, x: ArrayLike) -> Array:
        """The outputs (points, outputs) of one parameter tree at x (points, inputs)."""
        self._layout.flatten(params)
        return self._outputs(params, self._features(self._inputs(x)))

    def _features(self, x: Array) -> PyTree:
        """All that depends on no weight, from what `_inputs` returns."""
        return x if self._stage is None else self._stage.features(x)

    def _encoded(self, x: Array) -> PyTree:
        """The same, carried on through any frozen layers that come before the sampled ones."""
        if not self._layout.frozen:
            return self._features(x)
        encode = functools.partial(_frozen.encoded, self._code, self._layout, self._fixed)
        with precise_products():
            stage = self._stage
            return encode(x) if stage is None else stage.encoded(self._features(x), encode)

    def _outputs(self, params: PyTree, features: PyTree) -> Array:
        """From what either of those two returns."""

        def forward(params: PyTree, x: PyTree) -> Array:
            outputs = _frozen.head_outputs(self._code, self._layout, params, x)
            return outputs.reshape(len(outputs), -1)

        def outputs(params: PyTree) -> Array:
            if self._stage is None:
                return forward(params, features)
            return self._stage.outputs(forward, params, features)

        with precise_products():
            return outputs(params) if self._centre is None else self._linearised(outputs, params)

    def _linearised(self, outputs: Callable[[PyTree], Array], params: PyTree) -> Array:
        leaves = by_path(params)[0]
        centre = {path: jnp.asarray(value, float) for path, value in (self._centre or {}).items()}
        steps = {path: jnp.asarray(leaves[path], float) - centre[path] for path in centre}
        at_centre, change = jax.jvp(
            lambda sampled: outputs(self._layout.unflatten(leaves | sampled)), (centre,), (steps,)
        )
        return at_centre + change

    def _outputs_of_each(self, params_of: Callable[..., PyTree], draws: PyTree, x: Array) -> Array:
        """(draws, points, outputs), in bounded memory. `params_of` makes one draw a whole tree."""

        def at(x: Array) -> Array:
            features = self._encoded(x)
            width = _frozen.width_of(features, self._width)

            def one(draw: PyTree) -> Array:
                return in_pieces(functools.partial(self._outputs, params_of(draw)), features, width)

            return in_pieces(jax.vmap(one), draws, 2 * self._layout.size + len(x) * width)

        if self._stage is None and not self._layout.frozen:
            return at(x)
        return in_pieces(lambda x: at(x).swapaxes(0, 1), x, self._width).swapaxes(0, 1)

    def _code(self, params: PyTree, x: Array) -> Array:
        """`_forward`, with tokens as integers again if a stage made floats of them."""
        is_blurred = self._tokens and self._stage is not None
        return self._forward(params, x.round().astype(np.int32) if is_blurred else x)

    def _for(self, input_shape: tuple[int, ...]) -> Self:
        """This network with its shapes known, if they were not."""
        if self.input_shape is not None:
            return self
        types = tuple((path, jnp.result_type(value)) for path, value in self._fixed.items())
        forward = _Same(self._forward)
        return self.replace(**_shapes(forward, self._layout, types, input_shape, self._tokens))

    def _inputs(self, x: ArrayLike, keep: Array | None = None, name: str = "x") -> Array:
        """x, checked, in the working precision, and relative to the stage's origin."""
        x = tables.rows(name, x, keep)
        if self.input_shape is None:
            return self._for(x.shape[1:])._inputs(x, None, name)
        if x.shape[1:] != self.input_shape:
            got, wanted = (" x ".join(map(str, s)) for s in (x.shape[1:], self.input_shape))
            raise ValueError(
                f"{name} has {got} inputs per row, but the network takes {wanted}. "
                f"Pass an array of shape (rows, {wanted}); one point is one row."
            )
        x = self._as_tokens(name, x) if self._tokens else x
        if self._stage is not None:
            return self._stage.relative(x)
        return x if self._tokens else tables.working(name, x)

    def _codes(self, x: np.ndarray) -> np.ndarray:
        """Which inputs of x may number the rows of an embedding, and so must not be rescaled."""
        if self._tokens or x.ndim > 2:
            return np.full(x.shape[1:], self._tokens > 0)
        return np.all((x == x.round()) & (x >= 0) & (x < self._layout.vocabulary), axis=0)

    def _also_check(self) -> str:
        """An addition to errors about numbers that are not finite, which Flax gives such tokens."""
        return " Check too that no token lies beyond its embedding." * bool(self._layout.vocabulary)

    def _as_tokens(self, name: str, x: Array) -> Array:
        # Traced points, such as uniform measurement points, go to the nearest token.
        size = self._tokens
        if not traced(x) and np.any(wrong := (x != x.round()) | (x < 0) | (x >= size)):
            raise ValueError(
                f"{name} holds {x[wrong][0]:g}, but the network takes whole numbers "
                f"from 0 to {size - 1}. Pass token numbers, and do not standardise them; if only "
                "some columns are tokens, build the network with tokens=0 and cast those in it."
            )
        return x.round().astype(np.int32)

    def __repr__(self) -> str:
        groups = {leaf: str(number) for number, leaf in enumerate(self._layout.sampled, 1)}
        table = [("leaf", "shape", "role", "fan-in", "group")]
        for leaf in self._layout.leaves:
            fan_in = str(leaf.fan_in) if leaf.role == "weight" else "-"
            table.append((leaf.path, str(leaf.shape), leaf.role, fan_in, groups.get(leaf, "-")))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        shapes = "" if self.input_shape is None else f" {self.input_shape} -> {self.num_outputs}"
        return "\n".join([f"Network{shapes}, {self._layout.size:,} parameters sampled", *lines])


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
    """Trace the network once, to learn what it takes, gives and needs."""
    real, own = float_type(), dict(types)
    leaves = {p.path: jax.ShapeDtypeStruct(p.shape, own.get(p.path, real)) for p in layout.leaves}

    def trace(dtype: Any) -> Any:
        x = jax.ShapeDtypeStruct((_TRIAL_ROWS, *input_shape), dtype)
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
    return {
        "input_shape": input_shape,
        "num_outputs": math.prod(shape[1:]),
        "_width": math.prod(input_shape) + _numbers_per_row(program.jaxpr),
        "_tokens": tokens,
    }


def _numbers_per_row(program: Jaxpr) -> int:
    sizes = (getattr(v.aval, "size", 0) for equation in program.eqns for v in equation.outvars)
    inner = (part for equation in program.eqns for part in jaxprs_in_params(equation.params))
    own = sum(size // _TRIAL_ROWS for size in sizes if size % _TRIAL_ROWS == 0)
    return own + sum(map(_numbers_per_row, inner))


def check_network(network: Any) -> None:
    example = "fp.networks.mlp(num_inputs) or fp.networks.from_flax(module, x)"
    checks.instance("network", network, Network, example)


def network_for(network: Any, x: ArrayLike, keep: Array | None = None) -> Network:
    """`network`, checked, and with its shapes known."""
    check_network(network)
    known = network.input_shape is not None
    return network if known else network._for(tables.rows("x", x, keep).shape[1:])
