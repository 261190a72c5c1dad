"""Type aliases."""

import os
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray  # a tracer counts as a JAX array
ArrayLike: TypeAlias = Any  # whatever a user may pass: also a number, a list or a DataFrame
Scalar: TypeAlias = Array | float
Key: TypeAlias = jax.Array
PyTree: TypeAlias = Any
Flat: TypeAlias = dict[str, Array]  # leaves by path
PathLike: TypeAlias = str | os.PathLike[str]
Params: TypeAlias = dict[str, Array]  # a likelihood's own
