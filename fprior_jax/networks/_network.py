"""The network protocol, which priors, matching and solvers work with, and its wrapper."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, assembled
from fprior_jax._core.numerics import in_pieces
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike, Flat, Key, PyTree
from fprior_jax._data import tables
from fprior_jax.networks._frozen import width_of
from fprior_jax.networks._layout import Layout

Kind = TypeVar("Kind", bound="Network")


class Network(Component):
    """A function of a parameter tree and a batch of inputs. Print it to see its leaves.

    It works in two steps. `features` depends on no sampled weight, so a solver computes it once
    for each row, and `outputs` does the rest. To change either, subclass `Wrapper`.
    """

    _is_bare: ClassVar[bool] = False
    _rest: ClassVar[str | None] = None  # the name of what its `_terms` leave of the function

    @property
    def layout(self) -> Layout:
        """The path, shape, role and fan-in of each leaf."""
        raise NotImplementedError

    @property
    def input_shape(self) -> Any:
        """The shape of one input; None if `from_function` was shown no inputs."""
        raise NotImplementedError

    @property
    def num_outputs(self) -> Any:
        """The number of outputs; likewise."""
        raise NotImplementedError

    @property
    def fixed(self) -> Flat:
        """The values of the leaves that are not sampled, by path."""
        return {}

    @property
    def module(self) -> Any:
        """The Flax module, if there is one."""
        return None

    def features(self, x: ArrayLike) -> PyTree:
        """All that no sampled weight changes, as arrays with a row for each point of x."""
        return self._features(self._inputs(x))

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        """The outputs (points, outputs) of one parameter tree, from any rows of the features."""
        raise NotImplementedError

    def apply(self, params: PyTree, x: ArrayLike) -> Array:
        """The outputs (points, outputs) of one parameter tree at x (points, inputs)."""
        self.layout.flatten(params)
        whole = self._uncut()
        return whole.outputs(params, whole._features(whole._inputs(x)))

    def with_fixed(self, fixed: Flat) -> Self:
        """The same network with these values for the leaves that are not sampled."""
        return self._with_bare(lambda bare: bare.replace(_fixed=fixed))

    def find(self, kind: type[Kind]) -> Kind | None:
        """The outermost network of this class, among this one and those that it wraps."""
        return next((layer for layer in self._layers() if isinstance(layer, kind)), None)

    def _layers(self) -> Iterator["Network"]:
        yield self

    def _with_bare(self, change: Callable[[Any], "Network"]) -> Self:
        """With the code at its core changed, however deeply that is wrapped."""

        def is_bare(node: Any) -> bool:
            return isinstance(node, Network) and node._is_bare

        return jax.tree.map(lambda n: change(n) if is_bare(n) else n, self, is_leaf=is_bare)

    def _eased(self, share: Array) -> Self:
        """As it is for a chain that has come this far, from 0 to 1, in freeing its scales."""
        return self

    def _uncut(self) -> Self:
        """With its frozen layers left to `outputs`, which reads their weights from `params`."""
        return self._with_bare(lambda bare: bare.replace(_cuts=False))

    def _for(self, input_shape: tuple[int, ...]) -> Self:
        """This network with its shapes known, if they were not."""
        if self.input_shape is not None:
            return self
        return self._with_bare(lambda bare: bare._shown(input_shape))

    @property
    def _origin(self) -> Array | None:
        """What `_inputs` subtracts, so that 1e6 + 0.01 keeps its detail in float32."""
        return None

    @property
    def _width(self) -> int:
        """The numbers computed for each point, which bounds memory."""
        return 1

    @property
    def _tokens(self) -> int:
        """If inputs are tokens, how many kinds there are."""
        return 0

    @property
    def _has_features(self) -> bool:
        return True

    def _inputs(self, x: ArrayLike, keep: Array | None = None, name: str = "x") -> Array:
        """x, checked, in the working precision, and relative to any origin."""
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
        if self._origin is None:
            return x if self._tokens else tables.working(name, x)
        origin = self._origin.reshape(x.shape[1:])
        if traced(x, origin):
            return jnp.asarray(x - origin, float)
        return (x - np.asarray(origin)).astype(float_type())

    def _features(self, x: Array) -> PyTree:
        """`features`, from what `_inputs` returns."""
        return self.features(x)

    def _trimmed(self, features: PyTree) -> PyTree:
        """A solver's features, without any part that has no effect at these rows."""
        return features

    def _started(self, key: Key, units: Flat) -> Flat:
        """Where a chain begins, given where the prior would have it."""
        return units

    def _terms(self) -> list[tuple[str, "Network"]]:
        """The stated terms of its function by name, as networks of the same draws and inputs."""
        return []

    def _parameters(self, draws: Flat) -> dict[str, Array]:
        """Any of these draws' weights that mean something to the user, by name."""
        return {}

    def _check_reach(self, x: Array) -> None:
        """Warn of points, as `_inputs` returns them, at which its target says nothing."""

    def _outputs_of_each(self, params_of: Callable[..., PyTree], draws: PyTree, x: Array) -> Array:
        """(draws, points, outputs), in bounded memory. `params_of` makes one draw a whole tree."""

        def at(x: Array) -> Array:
            features = self._features(x)
            width = width_of(features, self._width)

            def one(draw: PyTree) -> Array:
                return in_pieces(functools.partial(self.outputs, params_of(draw)), features, width)

            return in_pieces(jax.vmap(one), draws, 2 * self.layout.size + len(x) * width)

        if not self._has_features:
            return at(x)
        return in_pieces(lambda x: at(x).swapaxes(0, 1), x, self._width).swapaxes(0, 1)

    def _codes(self, x: Array) -> Array:
        """Which inputs of x may number the rows of an embedding, and so must not be rescaled."""
        if self._tokens or x.ndim > 2:
            return np.full(x.shape[1:], self._tokens > 0)
        return ((x == x.round()) & (x >= 0) & (x < self.layout.vocabulary)).all(axis=0)

    def _also_check(self) -> str:
        """An addition to errors about numbers that are not finite, which Flax gives such tokens."""
        return " Check too that no token lies beyond its embedding." * bool(self.layout.vocabulary)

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
        groups = {leaf: str(number) for number, leaf in enumerate(self.layout.sampled, 1)}
        table = [("leaf", "shape", "role", "fan-in", "group")]
        for leaf in self.layout.leaves:
            fan_in = str(leaf.fan_in) if leaf.role == "weight" else "-"
            table.append((leaf.path, str(leaf.shape), leaf.role, fan_in, groups.get(leaf, "-")))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        shapes = "" if self.input_shape is None else f" {self.input_shape} -> {self.num_outputs}"
        return "\n".join([f"Network{shapes}, {self.layout.size:,} parameters sampled", *lines])


class Wrapper(Network):
    """A network around another, which is that one until a subclass overrides a member.

    Override `features`, `outputs` or both, and `input_shape` or `num_outputs` if they change.
    Wrappers nest, and every function that takes a network takes them.

    Example:
        ```python
        class Odd(fp.networks.Wrapper):
            def features(self, x):
                return self.network.features(x), self.network.features(-x)

            def outputs(self, params, features):
                right, left = (self.network.outputs(params, part) for part in features)
                return (right - left) / 2**0.5


        print(fp.sample_functions(key, Odd(network), prior, [-1.0, 0.0, 1.0], 1))
        ```
    """

    network: Network

    def __post_init__(self) -> None:
        if self.network is not None:  # a prior's frame wraps nothing until it meets its network
            checked_network(self.network)

    @property
    def layout(self) -> Layout:
        return self.network.layout

    @property
    def input_shape(self) -> Any:
        return self.network.input_shape

    @property
    def num_outputs(self) -> Any:
        return self.network.num_outputs

    @property
    def fixed(self) -> Flat:
        return self.network.fixed

    @property
    def module(self) -> Any:
        return self.network.module

    def features(self, x: ArrayLike) -> PyTree:
        return self.network.features(x)

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        return self.network.outputs(params, features)

    def _layers(self) -> Iterator[Network]:
        yield self
        yield from self.network._layers()

    def _eased(self, share: Array) -> Self:
        return assembled(type(self), vars(self) | {"network": self.network._eased(share)})

    @property
    def _width(self) -> int:
        return self.network._width

    @property
    def _tokens(self) -> int:
        return self.network._tokens

    def __repr__(self) -> str:
        return Component.__repr__(self) if self.network is None else super().__repr__()


def checked_network(network: Any, x: ArrayLike | None = None, keep: Array | None = None) -> Network:
    """`network`, if it is one. If it was built without any inputs, x tells it their shape."""
    example = "fp.networks.mlp(num_inputs) or fp.networks.from_flax(module, x)"
    checks.instance("network", network, Network, example)
    if x is None or network.input_shape is not None:
        return network
    return network._for(tables.rows("x", x, keep).shape[1:])
