"""Which run a checkpoint belongs to: the arguments that the user passed, in the file format.

So an identity passes through the migrations, and holds neither a number that the library computed
nor the name of anything private.
"""

import hashlib
import json
import math
from typing import Any

import jax
import numpy as np

from fprior_jax.networks import Bare
from fprior_jax.storage import _archive
from fprior_jax.storage._encoding import Encoder

# Numbers that the user's own program computed, and a run's first steps, are rounded otherwise on
# another machine. After matching, differences of up to 3e-4 have been measured.
TOLERANCE = 1e-3
_MAX_LISTED = 1000  # a larger array is known by its digest
_SETTLED = {"source", "standardized"}  # these fields act through the recipe, which the file keeps


def digest(data: Any) -> str:
    """Changes with any one entry, but not with the last bits of float64, which vary by machine."""
    array = np.asarray(data, float)
    found = hashlib.sha256(str(array.shape).encode())
    for values in (array, array - array[:1]):  # the second resolves detail under a large offset
        fractions, exponents = np.frexp(values)
        found.update(fractions.astype("<f4").tobytes() + exponents.astype("<i4").tobytes())
    return found.hexdigest()


class _IdentityEncoder(Encoder):
    has_own_code = False

    def _array(self, array: Any) -> Any:
        values = _archive.pack(array)[1]
        return values.tolist() if values.size <= _MAX_LISTED else digest(values)

    def _foreign(self, value: Any) -> Any:
        self.has_own_code = True
        leaves = [] if jax.tree_util.all_leaves([value]) else jax.tree.leaves(value)
        return {"own": [self.encode(leaf) for leaf in leaves]}

    def _keeps(self, value: Any) -> bool:
        return True

    def _field(self, record: Any, name: str) -> Any:
        return None if name.lstrip("_") in _SETTLED else super()._field(record, name)

    def _own_code(self, network: Bare) -> dict[str, Any]:
        self.has_own_code = True
        return {}


def identity(arguments: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The arguments that are not None as JSON, and whether any holds code that JSON cannot show."""
    encoder = _IdentityEncoder()
    encoded = {name: encoder.encode(v) for name, v in arguments.items() if v is not None}
    return json.loads(json.dumps(encoded)), encoder.has_own_code


def agree(ours: Any, theirs: Any) -> bool:
    """Whether two pieces of JSON are the same, but for rounding."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = ours.keys() - _SETTLED
        return keys == theirs.keys() - _SETTLED and all(agree(ours[k], theirs[k]) for k in keys)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=TOLERANCE) or repr(ours) == repr(theirs)
    return bool(ours == theirs)
