"""The base class that makes every part of the library an immutable pytree."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, Self, dataclass_transform

import jax
import numpy as np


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
            return assembled(cls, zip(statics + leaves, (*structure, *children), strict=True))

        # Not `register_dataclass`: two classes with the same fields would then have equal
        # structures, and `jit` could run one's code for the other.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **values: Any) -> None:
        """Store fields in a component that no one else has seen yet, as in `__post_init__`."""
        vars(self).update(values)

    # Without these two, copying would go through pickling, and so through the file format.

    def __copy__(self) -> Self:
        return assembled(type(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return assembled(type(self), copy.deepcopy(vars(self), memo))

    def __repr__(self) -> str:
        shown = {k: v for k, v in vars(self).items() if v is not None or not k.startswith("_")}
        fields = (f"{name.lstrip('_')}={_brief(value)}" for name, value in shown.items())
        return f"{type(self).__name__}({', '.join(fields)})"


def assembled(kind: Any, fields: Any) -> Any:
    """A component with these fields as they are, which `__post_init__` does not see."""
    component = object.__new__(kind)
    vars(component).update(fields)
    return component


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, np.ndarray | jax.Array):
        return repr(value)
    if isinstance(value, jax.core.Tracer) or value.dtype not in ("f4", "f8"):
        return f"{value.dtype}{list(value.shape)}"
    if value.size > 4:
        first, same = np.ravel(value)[0], value.ndim == 1 and np.ptp(np.asarray(value)) == 0
        return f"[{first:.4g}] * {value.size}" if same else f"{value.dtype}{list(value.shape)}"
    numbers = ", ".join(f"{number:.4g}" for number in np.ravel(value))
    return f"[{numbers}]" if value.ndim else numbers
