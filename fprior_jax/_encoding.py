"""Results as JSON and a list of arrays, and back.

The names in `_CLASSES`, and the fields of those classes, are part of the file format. Changing one
takes a new format version, a migration, and a new sample in tests/files.
"""

import dataclasses
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
import optax

from fprior_jax import _checks, likelihoods, priors
from fprior_jax._archive import FileError
from fprior_jax._chain import Chain
from fprior_jax._component import Array, Leaves, leaves_by_path
from fprior_jax._health import Diagnostics
from fprior_jax._scaler import Scaler
from fprior_jax.matching import MatchResult, MatchState, _Best
from fprior_jax.model import Model
from fprior_jax.networks import Network, _builtin
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.posterior import Posterior
from fprior_jax.priors._scaled import _FlatPrior
from fprior_jax.samplers import _sghmc, _stock
from fprior_jax.sampling import SamplingState
from fprior_jax.tempering import Tempered

_CLASSES: dict[str, Any] = {
    kind.__name__.lstrip("_"): kind
    for kind in (
        *(Model, Scaler, Diagnostics, Posterior, Tempered, MatchResult),
        *(priors.GaussianPrior, priors.LaplacePrior, priors.HierarchicalPrior, priors.FlowPrior),
        *(_FlatPrior, likelihoods.Gaussian, likelihoods.Heteroscedastic, likelihoods.StudentT),
        *(likelihoods.Bernoulli, likelihoods.Categorical),
        *(MatchState, _Best, optax.ScaleByAdamState, optax.EmptyState),
        *(SamplingState, Chain, _sghmc.SGHMCState, _sghmc.Moments, _stock.StockState),
    )
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_MODULES = {"MLP": _builtin.MLP, "CNN": _builtin.CNN}
_SEQUENCES = {"list": list, "tuple": tuple}
# Fields that may hold another library's or a user's class. A state is rebuilt by the loop that
# takes it, and a part from the instance that `load` is given.
_STATES, _PARTS = (
    ("sampler", "inner", "_optimizer", "_distance", "_free", "free"),
    ("prior", "likelihood"),
)


def _fields(kind: Any) -> list[str]:
    if issubclass(kind, tuple):
        return list(kind._fields)
    return [field.name for field in dataclasses.fields(kind)]


def _storable(array: Array) -> bool:
    return (
        isinstance(array, jax.Array) or array.dtype.kind in "biufcUS" or array.dtype == "bfloat16"
    )


def _is_builtin(network: Network) -> bool:
    return isinstance(network._forward, _builtin.Builtin) and not callable(
        network.module.activation
    )


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.own_network: Any = None  # the function of the one network that is not built in
        self._numbers: dict[int, int] = {}  # an array that appears twice is stored once

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic | jax.Array) and _storable(value):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {"array": self._numbers[id(value)]}
        if kind in (list, tuple):
            return {kind.__name__: [self.encode(item) for item in value]}
        if kind is dict:
            return {
                "dict": [[self.encode(_checks.plain(k)), self.encode(v)] for k, v in value.items()]
            }
        if kind in _NAMES:
            fields = {name.lstrip("_"): self._field(value, name) for name in _fields(kind)}
            return {"record": [_NAMES[kind], fields]}
        if kind is Network:
            return {"network": self._network(value)}
        if kind is Leaves:
            return {"state": self.encode(leaves_by_path(value))}
        if kind is Layout:
            return {"layout": self._layout(value)}
        raise TypeError(
            f"result holds a {kind.__name__}, which cannot be saved. Save a model, a posterior, a "
            "prior, a result of match_prior or a state, whose column names are text or numbers."
        )

    def _field(self, record: Any, name: str) -> Any:
        value = getattr(record, name)
        try:
            return self.encode(value)
        except TypeError:
            if name in _STATES:
                return {"state": self.encode(leaves_by_path(value))}
            if name in _PARTS:
                leaves = {} if jax.tree_util.all_leaves([value]) else leaves_by_path(value)
                return {"part": [name, type(value).__name__, self.encode(leaves)]}
            raise

    def _layout(self, layout: Layout) -> dict[str, Any]:
        try:
            tree = self.encode(layout.structure.unflatten(range(len(layout.leaves))))
        except TypeError:  # such as an NNX state, which only the user's network can rebuild
            tree = None
        return {"leaves": [list(leaf) for leaf in layout.leaves], "tree": tree}

    def _network(self, network: Network) -> dict[str, Any]:
        module, builtin = network.module, None
        if _is_builtin(network):
            names = (name for name in _fields(type(module)) if name not in ("parent", "name"))
            builtin = [type(module).__name__, self.encode({n: getattr(module, n) for n in names})]
        elif self.own_network not in (None, network._forward):
            raise ValueError("result holds two networks of your own. Save each in its own file.")
        else:
            self.own_network = network._forward
        return {
            "builtin": builtin,
            "input_shape": self.encode(network.input_shape),
            "num_outputs": network.num_outputs,
            "layout": self._layout(network._layout),
            "fixed": self.encode(network._fixed),
        }


@dataclasses.dataclass
class Decoder:
    path: Path
    arrays: list[Array]
    network: Network | None
    parts: dict[str, Any]
    has_own_network: bool  # if so, `network` is that one, and other networks are left alone

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        match tag:
            case "array":
                return self.arrays[content]
            case "list" | "tuple":
                return _SEQUENCES[tag](map(self.decode, content))
            case "dict":
                return {self.decode(key): self.decode(value) for key, value in content}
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
        raise ValueError(f"it has an entry of the unknown kind {tag!r}")

    def _record(self, name: str, fields: dict[str, Any]) -> Any:
        kind = _CLASSES[name]
        record = kind(**{field: self.decode(fields[field.lstrip("_")]) for field in _fields(kind)})
        if isinstance(record, Posterior):
            lead = np.shape(record.diverged)
            for leaf in record.network._layout.sampled:
                shape = record._draws[leaf.path].shape
                if (shape[: len(lead)], shape[len(lead) + 1 :]) != (lead, leaf.shape):
                    raise ValueError(f"the draws of {leaf.path!r} have shape {shape}")
        return record

    def _ask_for(self, name: str, what: str) -> NoReturn:
        raise FileError(
            f"{self.path} was saved with {what}, and a file holds no code. "
            f"Build it again, and pass it: fp.load(path, {name}=...)."
        )

    def _compare(self, name: str, given: dict[str, Any], saved: dict[str, Any]) -> None:
        for path in saved | given:
            if given.get(path) != saved.get(path):
                raise FileError(
                    f"{name} does not fit {self.path}: {path} is {given.get(path, 'absent')}, but "
                    f"{saved.get(path, 'absent')} in the file. Pass the one it was saved with."
                )

    def _layout(self, leaves: list[list[Any]], tree: Any, own: bool = False) -> Layout:
        saved = tuple(Leaf(path, tuple(shape), *rest) for path, shape, *rest in leaves)
        if tree is not None and (self.network is None or (self.has_own_network and not own)):
            return Layout(saved, jax.tree.structure(self.decode(tree)))
        if self.network is None:
            self._ask_for("network", "your own network")
        self._compare("network", *map(_described, (self.network._layout.leaves, saved)))
        return self.network._layout

    def _network(
        self, builtin: Any, input_shape: Any, num_outputs: int | None, layout: Any, fixed: Any
    ) -> Network:
        shape, network = self.decode(input_shape), self.network
        layout = self._layout(**layout, own=builtin is None)
        activation = "a function of your own"
        if builtin is not None:
            saved = _builtin.describe(_MODULES[builtin[0]](**self.decode(builtin[1])), shape)
            network = saved if network is None or self.has_own_network else network
            activation = saved.module.activation
        if network is not None and _is_builtin(network):
            name = "its activation"
            self._compare("network", {name: network.module.activation}, {name: activation})
        if network is None:
            self._ask_for("network", "your own network or activation")
        network = network.replace(_layout=layout, _fixed=self.decode(fixed))
        if shape is not None:
            network = network._for(shape)
            given = {"its input": network.input_shape, "its output": network.num_outputs}
            self._compare("network", given, {"its input": shape, "its output": num_outputs})
        return network

    def _part(self, name: str, kind: str, leaves: Any) -> Any:
        given, saved = self.parts[name], self.decode(leaves)
        if given is None:
            self._ask_for(name, f"your own {name}, a {kind}")
        self._compare(name, {"its class": type(given).__name__}, {"its class": kind})
        if jax.tree_util.all_leaves([given]):  # a plain object, which has no numbers to restore
            return given
        own = leaves_by_path(given)
        self._compare(name, *({k: np.shape(v) for k, v in d.items()} for d in (own, saved)))
        return jax.tree.unflatten(jax.tree.structure(given), [saved[path] for path in own])


def _described(leaves: tuple[Leaf, ...]) -> dict[str, str]:
    return {f"leaf {p.path!r}": f"a {p.role} of shape {p.shape}, fan-in {p.fan_in}" for p in leaves}
