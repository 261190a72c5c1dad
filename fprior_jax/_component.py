"""The base class that makes every part of the library an immutable pytree."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

PyTree: TypeAlias = Any
Array: TypeAlias = Any  # a JAX array, a tracer or a NumPy array
ArrayLike: TypeAlias = Any  # also a Python number, a list or a DataFrame
Key: TypeAlias = jax.Array


def static(*, default: Any = dataclasses.MISSING, kw_only: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is part of the tree's structure: a shape, a length or a function."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Component:
    """Subclass this to get a frozen dataclass that is also a pytree.

    Fields are leaves unless declared with `static()`. `__post_init__` may validate them; it
    does not run when JAX rebuilds the tree, whose leaves can then be anything.
    """

    def __init_subclass__(cls) -> None:
        made: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(made)
        statics = tuple(f.name for f in fields if f.metadata.get("static"))
        leaves = tuple(f.name for f in fields if f.name not in statics)

        def flatten(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(self)
            return [values[name] for name in leaves], tuple(values[name] for name in statics)

        def flatten_with_keys(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(self)
            return list(
                zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)
            ), structure

        def unflatten(structure: Sequence[Any], children: Any) -> Any:
            self = object.__new__(cls)
            vars(self).update(zip(statics + leaves, (*structure, *children), strict=True))
            return self

        # Not `register_dataclass`: two classes with the same fields would then have equal
        # structures, and `jit` could run one's code for the other.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **values: Any) -> None:
        """Store converted fields; for `__post_init__` only."""
        vars(self).update(values)

    def __repr__(self) -> str:
        fields = (f"{name}={_brief(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(fields)})"


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, np.ndarray | jax.Array):
        return repr(value)
    if isinstance(value, jax.core.Tracer) or value.size > 4 or value.dtype not in ("f4", "f8"):
        return f"{value.dtype}{list(value.shape)}"
    numbers = ", ".join(f"{number:.4g}" for number in np.ravel(value))
    return f"[{numbers}]" if value.ndim else numbers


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
