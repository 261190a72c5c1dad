"""Class labels of any type, and their positions among the classes."""

import datetime
import decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import frames, tables
from fprior_jax._data.cells import is_gap
from fprior_jax._data.columns import plain

_KINDS = str, int | float | decimal.Decimal, datetime.datetime, datetime.date


def _vector(y: ArrayLike) -> Array:
    # As objects, since NumPy would turn a list's numbers and NaNs into text beside its strings.
    labels = y if traced(y) else frames.objects("y", y)
    if labels.ndim not in (1, 2) or labels.shape[1:] not in ((), (1,)) or not labels.size:
        raise ValueError(
            f"y must hold one label for each row, but has shape {labels.shape}. "
            "If it is one-hot, pass y.argmax(axis=1)."
        )
    return labels.reshape(-1)


def missing_labels(y: ArrayLike) -> np.ndarray:
    """Which rows have None, NaN or pandas' NA."""
    return np.array([not isinstance(label, str) and is_gap(label) for label in _vector(y)])


def read_labels(y: ArrayLike, keep: Array | None) -> tuple[tuple[Any, ...], np.ndarray]:
    """The distinct labels of the kept rows, sorted, and each such row's position among them."""
    vector = _vector(y)
    if keep is not None:
        tables.same_length("y", vector, "mask", keep)
    rows = np.arange(len(vector)) if keep is None else np.flatnonzero(keep)
    labels = [plain(label) for label in vector[rows]]
    for row, label in zip(rows, labels, strict=True):
        if not isinstance(label, _KINDS) or label != label:
            raise ValueError(
                f"y has {label!r} in row {row}, which is missing or no label. Labels are strings, "
                "booleans, numbers or dates; drop such rows or fill them in."
            )
    distinct = set(labels)
    if len({tuple(isinstance(label, kind) for kind in _KINDS) for label in distinct}) > 1:
        raise ValueError("y mixes text and numbers, or dates. Give all the labels one type.")
    if len(distinct) < 2:
        raise ValueError(f"y has only one class, {labels[0]!r}. A classifier needs at least two.")
    fractions = any(isinstance(own, float | decimal.Decimal) and own % 1 != 0 for own in distinct)
    if fractions and len(distinct) > len(labels) / 2:
        raise ValueError(
            f"y has {len(distinct)} continuous values in {len(labels)} rows, which are not "
            'classes. Use task="regression".'
        )
    classes = tuple(sorted(distinct))
    return classes, np.asarray(encode_labels(labels, classes))


def class_array(classes: tuple[Any, ...]) -> np.ndarray:
    """The classes, each exactly. They are objects if no type of NumPy's holds them all."""
    array = np.array(classes)  # NumPy makes floats of 1 and 2**63 together
    return array if array.tolist() == list(classes) else np.array(classes, object)


def traceable_classes(classes: tuple[Any, ...]) -> jax.Array:
    """The classes as a JAX array, provided that one can hold them."""
    array = class_array(classes)
    narrow = array.dtype.kind in "biuf" and array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if narrow is False or (array.dtype.kind != "f" and not np.array_equal(narrow, array)):
        raise TypeError(
            "Text labels, dates, decimals and integers too large for JAX cannot be traced. "
            "Use probs().argmax(axis=1) under jit."
        )
    return jnp.asarray(narrow)


def encode_labels(y: ArrayLike, classes: tuple[Any, ...]) -> Array:
    """Each label's position in `classes`. A traced label that is absent gets one past the end."""
    labels = _vector(y)
    if traced(labels):
        found = labels[:, None] == traceable_classes(classes)
        return jnp.where(found.any(axis=1), found.argmax(axis=1), len(classes))
    position = {label: index for index, label in enumerate(classes)}
    index = np.array([position.get(label, -1) for label in labels], np.int32)
    if index.min() < 0:
        shown = list(classes) if len(classes) <= 12 else f"{classes[0]!r} to {classes[-1]!r}"
        raise ValueError(
            f"y has the label {labels[index.argmin()]!r} in row {index.argmin()}, which is not "
            f"among the classes {shown}. Leave out such rows, or use a model with that class."
        )
    return index
