"""Pickles that hold the versioned format, so that they open in later releases as files do.

Objects that the format does not have, such as a user's network, are pickled beside it as usual.
"""

import copyreg
import dataclasses
import io
import math
from typing import Any, cast

from fprior_jax._core.component import Component
from fprior_jax._core.records import RECORDS
from fprior_jax.networks import Network
from fprior_jax.prediction import Prediction
from fprior_jax.storage import _archive
from fprior_jax.storage._decoding import Decoder
from fprior_jax.storage._encoding import Encoder
from fprior_jax.storage._migrations import migrated_fields
from fprior_jax.targets import _Sampled


class _CarryingEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.carried: list[Any] = []

    def _foreign(self, value: Any) -> Any:
        self.carried.append(value)
        return {"carried": len(self.carried) - 1}

    def _name(self, name: Any) -> Any:
        return self.encode(name)

    def _own_code(self, network: Network) -> dict[str, Any]:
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
        return Decoder(source, arrays, carried=carried).decode(header["object"])


def _restore_version_1(component: Component, state: dict[str, Any]) -> None:
    """The first release pickled a component's fields as they were. A user's subclass still does."""
    if (record := RECORDS.get(type(component))) is not None:
        fields = migrated_fields(record.name, {k.lstrip("_"): v for k, v in state.items()}, 1)
        state = {name: fields[name.lstrip("_")] for name in record.fields}
    declared = dataclasses.fields(cast(Any, component))
    defaults = {f.name: f.default for f in declared if f.default is not dataclasses.MISSING}
    vars(component).update(defaults | state)


def register_pickling() -> None:
    """Call this once every saved class has been defined."""
    kind: Any
    for kind in (*RECORDS, Network):
        if issubclass(kind, Component):
            copyreg.pickle(kind, lambda value: (unpacked, packed(value)))
            kind.__setstate__ = _restore_version_1
    for kind in (_Sampled, Prediction):
        kind.__setstate__ = _restore_version_1
