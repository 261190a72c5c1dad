"""Results as JSON and a list of arrays. docs/files.md gives the format."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.records import RECORDS
from fprior_jax._core.trees import Leaves, Opaque, leaves_by_path
from fprior_jax._data.columns import plain
from fprior_jax.networks import Bare, Layout, Network
from fprior_jax.storage import _names

_NAME_FIELDS = ("columns", "y_columns", "classes")  # these hold names, of any class


class ForeignObject(TypeError):
    """Something is of a class that the format does not have."""


class Omitted(Component):
    """In a loaded recipe, stands for a part whose code or data the file did not keep."""

    kind: str = static()

    def __repr__(self) -> str:
        return f"{self.kind} (not saved)"


def class_name(part: Any) -> str:
    if isinstance(part, Omitted):
        return part.kind
    return type(part._snapshot.value if isinstance(part, Opaque) else part).__name__.lstrip("_")


def check_complete(recipe: Any) -> None:
    """That nothing in a recipe, or in a part of one, was left out of its file."""
    for node in jax.tree.leaves(recipe, lambda node: isinstance(node, Omitted)):
        if isinstance(node, Omitted):
            raise ValueError(
                f"The recipe was loaded without its {node.kind}, which a file cannot hold. Put "
                "that part back by replace(...), or if it is the target, pass it to fp.load as "
                "target=."
            )


def is_builtin(network: Bare) -> bool:
    return network.is_builtin and not callable(network.module.activation)


def _is_storable(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufcUS" or jax.dtypes.issubdtype(value.dtype, np.number)
    return isinstance(value, jax.Array)


class Encoder:
    """For files. Subclasses change what becomes of arrays, and of objects of foreign classes."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.own_network: Any = None  # the function of the one network that is not built in
        self._numbers: dict[int, int] = {}  # an array that appears twice is stored once

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if _is_storable(value) and isinstance(value, np.ma.MaskedArray):
            parts = value.data, np.ma.getmaskarray(value), np.asarray(value.fill_value)
            return {"masked": [self._array(part) for part in parts]}
        if _is_storable(value):
            return self._array(value)
        if kind in (list, tuple):
            return {kind.__name__: [self.encode(item) for item in value]}
        if kind is dict:
            return {"dict": [[self._key(k), self.encode(v)] for k, v in value.items()]}
        if kind in RECORDS:
            name, fields, _ = RECORDS[kind]
            return {"record": [name, {f.lstrip("_"): self._field(value, f) for f in fields}]}
        if kind is Bare:
            return {"network": self._network(value)}
        if kind is Leaves:
            return self._state(value)
        if kind is Layout:
            return {"layout": self._layout(value)}
        return self._foreign(value)

    def _array(self, array: Any) -> Any:
        if id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._numbers[id(array)]}

    def _foreign(self, value: Any) -> Any:
        raise ForeignObject(
            f"result holds a {type(value).__name__}, which cannot be saved. Save a model, a "
            "posterior, a prior, a result of match_prior, a state, or arrays of numbers or text."
        )

    def _state(self, value: Any) -> Any:
        return {"state": self.encode(leaves_by_path(value))}

    def _key(self, key: Any) -> Any:
        key = plain(key)
        is_known = type(key) is tuple or _names.taken_apart(key)[0] is not None
        return self._name(key) if is_known else self.encode(key)

    def _name(self, name: Any) -> Any:
        name = plain(name)
        if name is None or isinstance(name, int | float | str):
            return name  # JSON writes a subclass, such as an IntEnum, as the value that it equals
        if isinstance(name, tuple):
            return {"tuple": [self._name(item) for item in name]}
        kind, values = _names.taken_apart(name)
        return {"name": [repr(name), kind, self._name(values)]}

    def _field(self, record: Any, name: str) -> Any:
        value, foreign = getattr(record, name), RECORDS[type(record)].foreign.get(name)
        if name.lstrip("_") in _NAME_FIELDS:
            return self._name(value)
        if foreign == "optional" and not self._keeps(value):
            return {"omitted": [name, class_name(value)]}
        try:
            return self.encode(value)
        except ForeignObject:
            if foreign is None:
                raise
        if foreign == "state":
            return self._state(value)
        self.own_network = self.own_network or (value if isinstance(value, Network) else None)
        leaves = {} if jax.tree_util.all_leaves([value]) else leaves_by_path(value)
        return {"part": [name, class_name(value), self.encode(leaves)]}

    def _layout(self, layout: Layout) -> dict[str, Any]:
        try:
            tree = self.encode(layout.structure.unflatten(range(len(layout.leaves))))
        except ForeignObject:  # such as an NNX state, which only the user's network can rebuild
            tree = None
        return {"leaves": [list(leaf) for leaf in layout.leaves], "tree": tree}

    def _network(self, network: Bare) -> dict[str, Any]:
        code: dict[str, Any] = {"builtin": None}
        if is_builtin(network):
            names = (field.name for field in dataclasses.fields(network.module))
            settings = {n: getattr(network.module, n) for n in names if n not in ("parent", "name")}
            code["builtin"] = [type(network.module).__name__, self.encode(settings)]
        else:
            code |= self._own_code(network)
        return code | {
            "input_shape": self.encode(network.input_shape),
            "num_outputs": network.num_outputs,
            "layout": self._layout(network.layout),
            "fixed": self.encode(network.fixed),
        }

    def _own_code(self, network: Bare) -> dict[str, Any]:
        """What is kept of the function of a network that is not built in: in a file, nothing."""
        if self.own_network not in (None, network._forward):
            raise ValueError("result holds two networks of your own. Save each in its own file.")
        self.own_network = network._forward
        return {}

    def _keeps(self, value: Any) -> bool:
        """Whether an optional part is in the format."""
        try:
            (trial := Encoder()).encode(value)
        except ForeignObject:
            return False
        return trial.own_network is None
