"""A stated part beside a free network, with one parameter tree for both."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.numerics import widened
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Flat, Key, PyTree
from fprior_jax.networks._law import SHOCKS
from fprior_jax.networks._layout import Layout, by_path
from fprior_jax.networks._network import Network, Wrapper

_ENTRY = "stated"


@saved()
class Stated(Network):
    """A shaped network, less `level`, which takes the last of a model's inputs.

    Attributes:
        shaped: Its weights go under the entry "stated".
        shift: What has been taken from those inputs.
        starts: For a law, shocks (draws, size) in its likely modes, which no chain would find.
    """

    shaped: Network
    shift: Array
    level: Array
    num_inputs: int = static()
    starts: Array | None = None

    @property
    def layout(self) -> Layout:
        return _layout(None, self.shaped.layout)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.num_inputs,)

    @property
    def num_outputs(self) -> int:
        return self.shaped.num_outputs

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        return self.shaped.outputs({"params": params[_ENTRY]}, features) - self.level

    def _own(self, x: Any) -> Any:
        origin = 0 if self.shaped._origin is None else self.shaped._origin
        return x[:, -self.shift.shape[-1] :] + (self.shift - origin)

    def _features(self, x: Array) -> PyTree:
        return self.shaped._features(self._own(x))

    @property
    def _width(self) -> int:
        return self.shaped._width


@saved(network="part")
class Summed(Wrapper):
    """What `fit` makes of a target with an `unknown` term: `network` plus the stated terms.

    Its parameter tree is the network's, with one more entry, "stated". The network takes the
    leading inputs, and the stated part the rest.
    """

    stated: Stated

    features = Network.features

    @property
    def layout(self) -> Layout:
        return _layout(self.network.layout, self.stated.shaped.layout)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.stated.input_shape

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        free = self.network.outputs(self.network.layout.unflatten(by_path(params)[0]), features[0])
        return free + widened(self.stated.outputs(params, features[1]), free.shape[1])

    def _features(self, x: Array) -> PyTree:
        own = x[:, : self.network.input_shape[0]]
        return self.network._features(own), self.stated._features(x)

    def _started(self, key: Key, units: Flat) -> Flat:
        if (starts := self.stated.starts) is None:
            return units
        return units | {f"{_ENTRY}/{SHOCKS}": jax.random.choice(jax.random.fold_in(key, 1), starts)}

    def _trimmed(self, features: PyTree) -> PyTree:
        return features[0], self.stated.shaped._trimmed(features[1])

    @property
    def _origin(self) -> Array | None:
        if (origin := self.network._origin) is None:
            return None
        xp: Any = np if isinstance(origin, np.ndarray) else jnp
        return xp.pad(origin, (0, self.stated.shift.shape[-1]))

    @property
    def _width(self) -> int:
        return self.network._width + self.stated._width

    def _parameters(self, draws: Flat) -> dict[str, Array]:
        own = {path.removeprefix(f"{_ENTRY}/"): leaf for path, leaf in draws.items()}
        return self.stated.shaped._parameters(own)

    def _terms(self) -> list[tuple[str, Network]]:
        bare = self.stated.replace(level=0 * self.stated.level)
        return [(name, bare.replace(shaped=own)) for name, own in self.stated.shaped._terms()]

    def _check_reach(self, x: Array) -> None:
        self.stated.shaped._check_reach(self.stated._own(x))


@functools.lru_cache(maxsize=64)
def _layout(free: Layout | None, shaped: Layout) -> Layout:
    leaves = {f"{_ENTRY}/{p.path}": p._replace(path=f"{_ENTRY}/{p.path}") for p in shaped.leaves}
    entry = jax.tree.unflatten(shaped.structure, shaped.leaves)["params"]
    tree: Any = {}
    if free is not None:
        leaves |= {leaf.path: leaf for leaf in free.leaves}
        tree = free.unflatten(dict.fromkeys(leaves, 0))
    entry = {layer: dict.fromkeys(names, 0) for layer, names in entry.items()}
    paths, structure = by_path((tree if type(tree) is dict else {"params": tree}) | {_ENTRY: entry})
    return Layout(tuple(leaves[path] for path in paths), structure)
