"""JSON and a list of arrays as results again."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from fprior_jax._core.component import assembled
from fprior_jax._core.records import RECORDS
from fprior_jax._core.trees import Leaves, adopt, leaves_by_path
from fprior_jax._core.types import Array
from fprior_jax._data.columns import plain
from fprior_jax.networks import Network, _builtin
from fprior_jax.networks._basis import Basis
from fprior_jax.networks._detail import detail_of
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._monotone import MonotoneMLP
from fprior_jax.storage import _names
from fprior_jax.storage._archive import FileError
from fprior_jax.storage._encoding import Omitted, class_name, is_builtin
from fprior_jax.targets._hierarchical import Belief

_MODULES = {"MLP": _builtin.MLP, "CNN": _builtin.CNN, "MonotoneMLP": MonotoneMLP}
_OF_TARGET = ("kernel", "mean", "simulator")  # fields that hold code from the user's target
_SEQUENCES = {"list": list, "tuple": tuple}


@dataclasses.dataclass
class Decoder:
    """Builds objects from what `Encoder` made, and from the user's code, which a file lacks."""

    source: object  # names the file in errors
    arrays: list[Array]
    parts: dict[str, Any] = dataclasses.field(default_factory=dict)  # by the name of the argument
    has_own_network: bool = True  # if so, the given network is that one, and others are left alone
    carried: Sequence[Any] | None = None  # in a pickle, the objects of foreign classes

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return plain(node)
        ((tag, content),) = node.items()
        match tag:
            case "array":
                return self.arrays[content]
            case "masked":
                data, mask, fill = map(self.decode, content)
                return np.ma.MaskedArray(data, mask, fill_value=fill)
            case "list" | "tuple":
                return _SEQUENCES[tag](map(self.decode, content))
            case "dict":
                return {self.decode(key): self.decode(value) for key, value in content}
            case "name":
                return _names.rebuilt(*map(self.decode, content))
            case "record":
                return self._record(*content)
            case "network":
                return self._network(**content)
            case "layout":
                return self._layout(**content)
            case "state":
                leaves = self.decode(content)
                return Leaves(tuple(leaves), list(leaves.values()))
            case "part":
                return self._part(*content)
            case "omitted":
                return self._omitted(*content)
            case "carried" if self.carried is not None:
                return self.carried[content]
        raise ValueError(f"it has an entry of the unknown kind {tag!r}")

    def _record(self, name: str, fields: dict[str, Any]) -> Any:
        kind = {record.name: kind for kind, record in RECORDS.items()}[name]
        values = {field: self.decode(fields[field.lstrip("_")]) for field in RECORDS[kind].fields}
        if issubclass(kind, tuple):
            return kind(**values)
        # Not by its constructor, which would refuse the extra axes of a result of `vmap`.
        record = assembled(kind, values)
        if self.carried is None and hasattr(record, "_check_loaded"):
            record._check_loaded()
        return record

    def _ask_for(self, name: str, what: str) -> NoReturn:
        raise FileError(
            f"{self.source} was saved with {what}, and a file holds no code. "
            f"Build it again, and pass it: fp.load(path, {name}=...)."
        )

    def _compare(self, name: str, given: dict[str, Any], saved: dict[str, Any]) -> None:
        for path in saved | given:
            if given.get(path) != saved.get(path):
                raise FileError(
                    f"{name} does not fit {self.source}: {path} is {given.get(path, 'absent')}, "
                    f"but {saved.get(path, 'absent')} in the file. Pass the one it was saved with."
                )

    def _layout(self, leaves: list[list[Any]], tree: Any, own: bool = False) -> Layout:
        saved = tuple(Leaf(path, tuple(shape), *rest) for path, shape, *rest in leaves)
        network = self.parts.get("network")
        if tree is not None and (network is None or (self.has_own_network and not own)):
            return Layout(saved, jax.tree.structure(self.decode(tree)))
        if network is None:
            self._ask_for("network", "your own network")
        self._compare("network", *map(_described, (network._layout.leaves, saved)))
        return network._layout

    def _network(
        self,
        builtin: Any,
        input_shape: Any,
        num_outputs: int | None,
        layout: Any,
        fixed: Any,
        function: Any = None,
        tokens: int = 0,
        stage: Any = None,
        centre: Any = None,
    ) -> Network:
        stage, shape = self.decode(stage), self.decode(input_shape)
        layout = self._layout(**layout, own=builtin is None and not isinstance(stage, Basis))
        if isinstance(stage, Basis):
            network = stage.network(shape)
        elif function is None:
            detail = detail_of(stage)  # which widens what the code takes
            inner = shape if detail is None else (shape[0] + np.shape(detail.places)[-1],)
            network = self._network_code(builtin, inner)
            network = network if detail is None else network.replace(input_shape=shape)
        else:
            network = Network(self.decode(function), layout, {}, _tokens=tokens)
        fixed, centre = self.decode(fixed), self.decode(centre)
        network = network.replace(_layout=layout, _fixed=fixed, _stage=stage, _centre=centre)
        if shape is not None:
            network = network._for(shape)
            given = {"its input": network.input_shape, "its output": network.num_outputs}
            self._compare("network", given, {"its input": shape, "its output": num_outputs})
        return network

    def _network_code(self, builtin: Any, input_shape: tuple[int, ...]) -> Network:
        """The built-in network that the file describes, or else the one that was given."""
        network, activation = self.parts.get("network"), "a function of your own"
        if builtin is not None:
            saved = _builtin.describe(_MODULES[builtin[0]](**self.decode(builtin[1])), input_shape)
            network = saved if network is None or self.has_own_network else network
            activation = saved.module.activation
        if network is None:
            self._ask_for("network", "your own network or activation")
        if is_builtin(network):
            name = "its activation"
            self._compare("network", {name: network.module.activation}, {name: activation})
        return network

    def _part(self, name: str, kind: str, leaves: Any) -> Any:
        given, saved = self.parts.get(name), self.decode(leaves)
        if name in _OF_TARGET:
            if (given := self.parts.get("target")) is None:
                self._ask_for("target", f"a target whose {name} is your own code")
            if name != "simulator" and (belief := Belief.of(given)) is not None:
                given = getattr(belief.process, name)
            name = "target"
        if given is None:
            self._ask_for(name, f"your own {name}, a {kind}")
        self._compare(name, {"its class": type(given).__name__}, {"its class": kind})
        if jax.tree_util.all_leaves([given]):  # a plain object, which has no numbers to restore
            return given
        own = leaves_by_path(given)
        self._compare(name, *({k: np.shape(v) for k, v in d.items()} for d in (own, saved)))
        return jax.tree.unflatten(jax.tree.structure(given), [saved[path] for path in own])

    def _omitted(self, name: str, kind: str) -> Any:
        if (given := self.parts.get(name)) is None:
            return Omitted(kind)
        self._compare(name, {"its class": class_name(given)}, {"its class": kind})
        return adopt(name, given)


def _described(leaves: tuple[Leaf, ...]) -> dict[str, str]:
    return {f"leaf {p.path!r}": f"a {p.role} of shape {p.shape}, fan-in {p.fan_in}" for p in leaves}
