"""Foreign objects as pytrees: a user's plain part, and another library's state from a file."""

from typing import Any

import jax
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.types import Array, PyTree


class Leaves(Component):
    """A loaded state of another library's class: its arrays by path. `state=` accepts it."""

    paths: tuple[str, ...] = static()
    values: list[Array]


def leaves_by_path(tree: PyTree) -> dict[str, Array]:
    """A tree's leaves, with any `Leaves` in it under the paths that they had when saved."""
    found: dict[str, Array] = {}
    for path, node in jax.tree.leaves_with_path(tree, lambda node: isinstance(node, Leaves)):
        pairs = (
            zip(node.paths, node.values, strict=True) if isinstance(node, Leaves) else [("", node)]
        )
        found |= {jax.tree_util.keystr(path) + rest: leaf for rest, leaf in pairs}
    return found


def same_tree(name: str, tree: PyTree, expected: PyTree) -> PyTree:
    """A state to continue from, in the structure of a fresh one, whose shapes it must have."""
    given, fresh = leaves_by_path(tree), leaves_by_path(expected)
    found, wanted = ({path: np.shape(leaf) for path, leaf in t.items()} for t in (given, fresh))
    for path in wanted | found:
        if found.get(path) != wanted.get(path):
            raise ValueError(
                f"{name} comes from a run with other settings: {name}{path} is "
                f"{found.get(path, 'absent')} and should be {wanted.get(path, 'absent')}. "
                f"Pass the `.state` of a result with the same parts and sizes, or omit {name}."
            )
    return jax.tree.unflatten(jax.tree.structure(expected), [given[path] for path in fresh])


class _Snapshot:
    """Equal only to the same object with the same attributes, so a changed one recompiles."""

    def __init__(self, value: Any) -> None:
        self.value, self.attributes = value, tuple(getattr(value, "__dict__", {}).values())

    def __hash__(self) -> int:
        return hash(tuple(map(id, (self.value, *self.attributes))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Snapshot) and hash(self) == hash(other)


class Opaque(Component):
    """Carries an object that is not a pytree through `jit`, as part of the structure."""

    _snapshot: _Snapshot = static()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._snapshot.value, name)


def adopt(name: str, part: Any, *methods: str) -> Any:
    """A user's own part as a pytree, provided that it has the methods it needs."""
    if isinstance(part, type):
        raise TypeError(f"{name} is the class {part.__name__}; pass an instance of it instead.")
    if missing := [method for method in methods if not hasattr(part, method)]:
        raise TypeError(
            f"{name} must have the methods {', '.join(methods)}, but the {type(part).__name__} "
            f"given has no {missing[0]}. Check the order of the arguments."
        )
    return Opaque(_Snapshot(part)) if jax.tree_util.all_leaves([part]) else part
