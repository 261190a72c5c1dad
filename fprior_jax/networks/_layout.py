"""What each leaf of a parameter tree is, and the units in which it is sampled."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import memory
from fprior_jax._core.types import Array, Flat, PyTree

_SAMPLED = ("weight", "bias", "gain", "embedding", "log_scale")
ROLES = (*_SAMPLED, "frozen", "tuned")  # matching sets a tuned leaf, and sampling holds it


class Leaf(NamedTuple):
    """One array of parameters. Each sampled leaf is a group with a prior scale of its own.

    Attributes:
        path, shape: Where it lies in the tree, such as "Dense_0/kernel", and its shape.
        role: One of those that `from_function` lists.
        fan_in: For a weight, how many of its numbers feed one output.
    """

    path: str
    shape: tuple[int, ...]
    role: str
    fan_in: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def unit(self) -> float:
        """The leaf's standard deviation under a prior of scale 1."""
        return 0.25 if self.role == "gain" else 1 / math.sqrt(self.fan_in)

    def to_units(self, value: Array) -> Array:
        return (value - 1 if self.role == "gain" else value) * (1 / self.unit)

    def from_units(self, units: Array) -> Array:
        return 1 + units * self.unit if self.role == "gain" else units * self.unit


def _names_positions(path: str) -> bool:
    """Whether a word of the path is about positions, as in pos_embedding but not in postcode."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path)
    pattern = r"pos(ition(al|s)?)?(emb(ed(ding)?s?)?|enc(oding)?)?"
    return any(re.fullmatch(pattern, word.lower()) for word in words)


def by_path(params: PyTree) -> tuple[Flat, Any]:
    """A tree's leaves under readable paths, and its structure."""
    pairs, structure = jax.tree.flatten_with_path(params)
    # An NNX variable is a node whose only leaf is its `value`.
    box = (jax.tree_util.GetAttrKey("value"),)
    paths = (path[:-1] if len(path) > 1 and path[-1:] == box else path for path, _ in pairs)
    names = (jax.tree_util.keystr(path, simple=True, separator="/") for path in paths)
    leaves = (leaf for _, leaf in pairs)
    return {k.removeprefix("params/"): v for k, v in zip(names, leaves, strict=True)}, structure


@dataclasses.dataclass(frozen=True)
class Layout:
    """What `network.layout` holds: a `Leaf` in `leaves` for each of the tree's, in its order."""

    leaves: tuple[Leaf, ...]
    structure: Any

    @property
    def sampled(self) -> tuple[Leaf, ...]:
        """The leaves that have a prior and a posterior."""
        return tuple(leaf for leaf in self.leaves if leaf.role in _SAMPLED)

    @property
    def fixed(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.role not in _SAMPLED)

    @property
    def frozen(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.role == "frozen")

    @property
    def tuned(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.role == "tuned")

    @property
    def vocabulary(self) -> int:
        """The rows of the largest embedding, sampled or not, that is not one of positions."""

        def is_table(leaf: Leaf) -> bool:
            named = leaf.role == "frozen" and "embed" in leaf.path.rpartition("/")[2].lower()
            return (named or leaf.role == "embedding") and not _names_positions(leaf.path)

        return max(
            (p.shape[0] for p in self.leaves if len(p.shape) == 2 and is_table(p)), default=0
        )

    @property
    def size(self) -> int:
        """How many numbers are sampled."""
        return sum(leaf.size for leaf in self.sampled)

    def check_fits(self) -> None:
        """That memory has room for one draw of the parameters and its random numbers."""
        memory.check_fits("A draw of the network", 2 * self.size, "Use fewer hidden units.")

    def flatten(self, params: PyTree, name: str = "params") -> Flat:
        """The leaves of one parameter tree by path, each checked."""
        flat, _ = by_path(params)
        found = {path: jnp.shape(value) for path, value in flat.items()}
        wanted = {leaf.path: leaf.shape for leaf in self.leaves}
        for path in wanted | found:
            if path.startswith("correction/") and path not in wanted:
                raise ValueError(
                    f"{name} is a draw of a corrected network. Apply posterior.network to it, or "
                    "take this network's own weights from it by that one's `own`."
                )
            if found.get(path) != wanted.get(path):
                raise ValueError(
                    f"{name} does not fit the network: its leaf {path!r} is "
                    f"{found.get(path, 'absent')} and should be {wanted.get(path, 'absent')}. "
                    "Pass one draw from this network's prior or posterior; use vmap for many."
                )
        return flat

    def flatten_draws(self, params: PyTree) -> tuple[Flat, tuple[int, ...]]:
        """The leaves of many trees, and their (chains, draws). A fixed leaf has its one value."""
        flat: Flat = {path: jnp.asarray(value) for path, value in by_path(params)[0].items()}
        lead = jnp.shape(flat.get(self.sampled[0].path, 0))[:2]
        for leaf in self.fixed:
            if leaf.path in flat and flat[leaf.path].shape == (*lead, *leaf.shape):
                flat[leaf.path] = flat[leaf.path][0, 0]
        found = {path: value.shape for path, value in flat.items()}
        wanted = {p.path: (*lead * (p in self.sampled), *p.shape) for p in self.leaves}
        for path in wanted | found:
            if found.get(path) != wanted.get(path) or len(lead) < 2:
                one = next((leaf.shape for leaf in self.leaves if leaf.path == path), "absent")
                raise ValueError(
                    f"params does not fit the network: its leaf {path!r} is "
                    f"{found.get(path, 'absent')}, and in one draw it is {one}. Give each leaf the "
                    "two leading axes (chains, draws); for one chain, add the first by leaf[None]."
                )
        return flat, lead

    def unflatten(self, flat: Mapping[str, Any]) -> PyTree:
        return self.structure.unflatten([flat[leaf.path] for leaf in self.leaves])

    def to_units(self, params: PyTree) -> Flat:
        """The sampled leaves, scaled so that a prior of scale 1 makes each standard."""
        flat = self.flatten(params)
        return {leaf.path: leaf.to_units(flat[leaf.path]) for leaf in self.sampled}

    def from_units(self, units: Flat, fixed: Flat) -> PyTree:
        """The whole parameter tree; the inverse of `to_units`."""
        return self.unflatten(fixed | self.rescaled(units))

    def rescaled(self, units: Flat) -> Flat:
        """The sampled leaves as the network takes them."""
        return {leaf.path: leaf.from_units(units[leaf.path]) for leaf in self.sampled}

    def split(self, vector: Array) -> Flat:
        """Cut a vector of `size` numbers into the sampled leaves."""
        pieces = jnp.split(vector, np.cumsum([leaf.size for leaf in self.sampled])[:-1])
        return {p.path: v.reshape(p.shape) for p, v in zip(self.sampled, pieces, strict=True)}

    def __repr__(self) -> str:
        return f"<{self.size:,} parameters in {len(self.sampled)} groups>"
