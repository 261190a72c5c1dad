"""A small network's position as one vector, which a sampler then moves by one kernel.

XLA compiles and launches a kernel for each leaf of each tree in a sampler's state.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.types import Array, PyTree
from fprior_jax.samplers import SGHMC, Gradient, Sampler

_MOST_NUMBERS = 2**15  # beyond so many, copying the leaves in and out costs more than it saves
_NO_TREE = jax.tree.structure(None)  # None itself would raise an error when compared with one


@dataclasses.dataclass(frozen=True)
class Packing:
    """With no shapes, it leaves everything as it is."""

    structure: Any = _NO_TREE
    shapes: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, sampler: Sampler, positions: PyTree) -> Self:
        """For positions (chains, ...). Any other sampler may count on seeing the tree."""
        leaves, structure = jax.tree.flatten(positions)
        shapes = tuple(leaf.shape[1:] for leaf in leaves)
        is_small = sum(map(math.prod, shapes)) <= _MOST_NUMBERS
        is_alike = len({leaf.dtype for leaf in leaves}) == 1
        return cls(structure, shapes) if type(sampler) is SGHMC and is_small and is_alike else cls()

    def vector(self, tree: PyTree) -> PyTree:
        if not self.shapes:
            return tree
        return jnp.concatenate([leaf.reshape(-1) for leaf in jax.tree.leaves(tree)])

    def tree(self, vector: PyTree) -> PyTree:
        if not self.shapes:
            return vector
        pieces = jnp.split(vector, np.cumsum([*map(math.prod, self.shapes)])[:-1])
        return self.structure.unflatten(map(jnp.reshape, pieces, self.shapes))

    def packed(self, state: Any) -> Any:
        return self._changed(state, self.vector)

    def unpacked(self, state: Any) -> Any:
        return self._changed(state, self.tree)

    def gradient(self, of_trees: Gradient) -> Gradient:
        def damped(position: PyTree, velocity: PyTree, temperature: Array) -> PyTree:
            own: Any = of_trees.damped
            return self.vector(own(self.tree(position), self.tree(velocity), temperature))

        return Gradient(
            lambda position: of_trees.log_density(self.tree(position)), of_trees.damped and damped
        )

    def _changed(self, state: Any, change: Callable[[PyTree], PyTree]) -> Any:
        if not self.shapes:
            return state
        trees = {name: change(getattr(state, name)) for name in ("position", "velocity", "scale")}
        moments = state.moments._make(own if own is None else change(own) for own in state.moments)
        return state._replace(**trees, moments=moments)
