"""Pickles that hold the versioned format, so that they open in later releases as files do.

Objects that the format does not have, such as a user's network, are pickled beside it as usual.
"""

import copyreg
import dataclasses
import importlib
import io
import math
import sys
import types
from typing import Any, cast

import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.records import RECORDS
from fprior_jax.networks import Bare, Network
from fprior_jax.prediction import Prediction
from fprior_jax.priors import Prior
from fprior_jax.storage import _archive
from fprior_jax.storage._decoding import Decoder
from fprior_jax.storage._encoding import Encoder
from fprior_jax.storage._migrations import migrated_record
from fprior_jax.storage._predictions import prediction_fields
from fprior_jax.storage._upgrades import upgraded
from fprior_jax.targets import Sampled

# What older pickles name, and where that is now: whole modules, and single classes.
_MODULES = {
    "_archive": "storage._archive",
    "_chain": "sampling._chain",
    "_component": "_core.trees",
    "_health": "model._diagnostics",
    "_problem": "sampling._problem",
    "_scaler": "_data.scaler",
    "model._away": "model._novelty",
    "prediction._law": "storage._predictions",
    "prediction._support": "storage._predictions",
}
_CLASSES = {
    "_health.FitWarning": "_core.errors.FitWarning",
    "likelihoods._base.DensityPrediction": "prediction.DensityPrediction",
    "matching._Best": "matching._matcher._Best",
    "measurement._Cube": "measurement.Cube",
    "measurement._Shifted": "measurement.Shifted",
    "posterior.FitWarning": "_core.errors.FitWarning",
    "prediction._conformal.Stretch": "storage._upgrades.Stretch",
    "prediction._ordinal.Latent": "storage._predictions.Latent",
    "priors._scaled._FlatPrior": "priors.FlatPrior",
    "targets._Sampled": "targets.Sampled",
    "targets._sampled._Sampled": "targets.Sampled",
}
_BARE_FIELDS = {
    "input_shape": "_input_shape",
    "num_outputs": "_num_outputs",
    "_width": "_numbers",
    "_tokens": "_num_tokens",
}


class _CarryingEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.carried: list[Any] = []

    def _foreign(self, value: Any) -> Any:
        self.carried.append(value)
        return {"carried": len(self.carried) - 1}

    def _name(self, name: Any) -> Any:
        return self.encode(name)

    def _own_code(self, network: Bare) -> dict[str, Any]:
        return {"function": self._foreign(network._forward), "tokens": network._tokens}


def packed(value: Any) -> tuple[bytes, list[Any]]:
    """The bytes of a file that holds `value`, and the objects to be pickled beside them."""
    encoder, file = _CarryingEncoder(), io.BytesIO()
    _archive.dump(file, {"object": encoder.encode(value)}, encoder.arrays)
    return file.getvalue(), encoder.carried


def unpacked(data: bytes, carried: list[Any]) -> Any:
    """The inverse of `packed`. Pickles name this function, so it must stay where it is."""
    source = "The pickled object"
    header, arrays = _archive.parse(io.BytesIO(data), source, math.inf)
    with _archive.reporting_damage(source):
        return Decoder(source, arrays, header["version"], carried=carried).decode(header["object"])


def unpacked_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """Its attributes. Version 1 did not pack them, and kept the columns' names beside the model."""
    state = dict(unpacked(*state["packed"]) if "packed" in state else state)
    state = {name: _with_scalars(value) for name, value in state.items()}
    columns, model = state.pop("_columns", ()), state.get("model_")
    if columns and model is not None and not model.scaler.columns:
        state["model_"] = model.replace(scaler=model.scaler.replace(columns=columns))
    return state


def _with_scalars(value: Any) -> Any:
    """The format holds a NumPy scalar as an array, which scikit-learn does not take for one."""
    if type(value) is dict:
        return {key: _with_scalars(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_scalars, value))
    return value[()] if type(value) is np.ndarray and not value.ndim else value


def _restore_fields(component: Component, state: dict[str, Any]) -> None:
    """Fields pickled as they were: version 1 did so always, later ones where no file holds them."""
    if isinstance(component, Prediction):
        state = prediction_fields(state)
    if type(component) is Network:
        object.__setattr__(component, "__class__", Bare)
        state = {_BARE_FIELDS.get(name, name): value for name, value in state.items()}
    if (record := RECORDS.get(type(component))) is not None:
        fields = {name.lstrip("_"): value for name, value in state.items()}
        fields = upgraded(*migrated_record(record.name, fields, 1), 1)
        state = {name: fields[name.lstrip("_")] for name in record.fields}
    declared = dataclasses.fields(cast(Any, component))
    defaults = {f.name: f.default for f in declared if f.default is not dataclasses.MISSING}
    vars(component).update(defaults | state)


def register_pickling() -> None:
    """Call this once every saved class has been defined."""
    kind: Any
    for kind in (*RECORDS, Bare):
        if issubclass(kind, Component):
            copyreg.pickle(kind, lambda value: (unpacked, packed(value)))
            kind.__setstate__ = _restore_fields
    for kind in (Network, Prior, Sampled, Prediction, _module("matching").Matcher):
        kind.__setstate__ = _restore_fields
    for old, new in _MODULES.items():
        sys.modules[f"fprior_jax.{old}"] = _module(new)
    for old, new in _CLASSES.items():
        (home, name), (new_home, new_name) = old.rsplit(".", 1), new.rsplit(".", 1)
        setattr(_module(home), name, getattr(_module(new_home), new_name))


def _module(name: str) -> types.ModuleType:
    return importlib.import_module(f"fprior_jax.{name}")
