"""JSON and a list of arrays as results again."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from fprior_jax._core.component import assembled
from fprior_jax._core.records import RECORDS, kind_named
from fprior_jax._core.trees import Leaves, adopt, leaves_by_path
from fprior_jax._core.types import Array
from fprior_jax._data.columns import plain
from fprior_jax.networks import CNN, MLP, Bare, Layout, Leaf, MonotoneMLP, describe
from fprior_jax.storage import _names
from fprior_jax.storage._archive import FileError
from fprior_jax.storage._encoding import Omitted, class_name, is_builtin
from fprior_jax.storage._upgrades import upgraded
from fprior_jax.targets import Belief, terms_of

_MODULES = {"MLP": MLP, "CNN": CNN, "MonotoneMLP": MonotoneMLP}
# The argument of `load` that supplies a field's code, where it has another name.
_ARGUMENTS = {"own": "prior", "noise": "likelihood"} | dict.fromkeys(
    ("kernel", "_kernel", "mean", "simulator", "law"), "target"
)
_SEQUENCES = {"list": list, "tuple": tuple}


@dataclasses.dataclass
class Decoder:
    """Builds objects from what `Encoder` made, and from the user's code, which a file lacks."""

    source: object  # names the file in errors
    arrays: list[Array]
    version: int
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
        kind = kind_named(name)
        found = upgraded(
            name, {key: self.decode(node) for key, node in fields.items()}, self.version
        )
        values = {field: found[field.lstrip("_")] for field in RECORDS[kind].fields}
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
        self._compare("network", *map(_described, (network.layout.leaves, saved)))
        return network.layout

    def _network(
        self,
        builtin: Any,
        input_shape: Any,
        num_outputs: int | None,
        layout: Any,
        fixed: Any,
        function: Any = None,
        tokens: int = 0,
    ) -> Bare:
        shape, layout = self.decode(input_shape), self._layout(**layout, own=builtin is None)
        if function is None:
            network = self._network_code(builtin, shape)
        else:
            network = Bare(self.decode(function), layout, {}, _num_tokens=tokens)
        network = network.replace(_layout=layout, _fixed=self.decode(fixed))
        if shape is not None:
            network = network._for(shape)
            given = {"its input": network.input_shape, "its output": network.num_outputs}
            self._compare("network", given, {"its input": shape, "its output": num_outputs})
        return network

    def _network_code(self, builtin: Any, input_shape: tuple[int, ...]) -> Bare:
        """The built-in network that the file describes, or else the one that was given."""
        given, activation = self.parts.get("network"), "a function of your own"
        network = None if given is None else given.find(Bare)
        if builtin is not None:
            saved = describe(_MODULES[builtin[0]](**self.decode(builtin[1])), input_shape)
            network = saved if network is None or self.has_own_network else network
            activation = saved.module.activation
        if network is None:
            self._ask_for("network", "your own network or activation")
        if is_builtin(network):
            name = "its activation"
            self._compare("network", {name: network.module.activation}, {name: activation})
        return network

    def _part(self, name: str, kind: str, leaves: Any) -> Any:
        field, name, saved = name, _ARGUMENTS.get(name, name), self.decode(leaves)
        if (given := self.parts.get(name)) is None:
            code = f"a target whose {field.lstrip('_')} is your own code"
            self._ask_for(name, code if name == "target" != field else f"your own {name}, a {kind}")
        parts, kind = terms_of(given) if name == "target" else (given,), kind.lstrip("_")
        if field in ("kernel", "_kernel", "mean"):
            beliefs = filter(None, map(Belief.of, parts))
            parts = tuple(getattr(own.process, field.lstrip("_")) for own in beliefs) or parts
        nested = (inner for part in (*parts, given) for inner in _nested(part))
        given = next((part for part in nested if class_name(part) == kind), parts[0])
        self._compare(name, {"its class": class_name(given)}, {"its class": kind})
        if jax.tree_util.all_leaves([given]):  # a plain object, which has no numbers to restore
            return adopt(name, given) if field in ("own", "target") else given
        own = leaves_by_path(given)
        self._compare(name, *({k: np.shape(v) for k, v in d.items()} for d in (own, saved)))
        return jax.tree.unflatten(jax.tree.structure(given), [saved[path] for path in own])

    def _omitted(self, name: str, kind: str) -> Any:
        if (given := self.parts.get(name)) is None:
            return Omitted(kind)
        self._compare(name, {"its class": class_name(given)}, {"its class": kind})
        return adopt(name, given)


def _nested(part: Any) -> Iterator[Any]:
    """A part, and in turn each that it wraps."""
    yield part
    fields = vars(part) if type(part) in RECORDS else {}
    for name in ("network", "noise", "own", "left", "right", "_kernel"):
        if fields.get(name) is not None:
            yield from _nested(fields[name])


def _described(leaves: tuple[Leaf, ...]) -> dict[str, str]:
    return {f"leaf {p.path!r}": f"a {p.role} of shape {p.shape}, fan-in {p.fan_in}" for p in leaves}
