"""Class labels of any type, and their positions among the classes."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike


def _vector(y: ArrayLike) -> Array:
    # As objects, since NumPy would turn a list's numbers and NaNs into text beside its strings.
    labels = y if _checks.traced(y) else np.asarray(y, object)
    if labels.ndim not in (1, 2) or labels.shape[1:] not in ((), (1,)) or not labels.size:
        raise ValueError(
            f"y must hold one label for each row, but has shape {labels.shape}. "
            "If it is one-hot, pass y.argmax(axis=1)."
        )
    return labels.reshape(-1)


def classes_of(y: ArrayLike) -> tuple[Any, ...]:
    """The distinct labels, sorted, as Python values."""
    labels = [_checks.plain(label) for label in _vector(y)]
    for row, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(
                f"y has {label!r} in row {row}, which is missing or no label. Labels are strings, "
                "booleans or numbers; drop such rows or fill them in."
            )
    distinct = set(labels)
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError("y mixes text and numbers. Give all the labels one type.")
    if len(distinct) < 2:
        raise ValueError(f"y has only one class, {labels[0]!r}. A classifier needs at least two.")
    fractions = any(isinstance(label, float) and not label.is_integer() for label in distinct)
    if fractions and len(distinct) > len(labels) / 2:
        raise ValueError(
            f"y has {len(distinct)} continuous values in {len(labels)} rows, which are not "
            'classes. Use task="regression".'
        )
    return tuple(sorted(distinct))


def encode(y: ArrayLike, classes: tuple[Any, ...]) -> Array:
    """Each label's position in `classes`. A traced label that is absent gets one past the end."""
    labels = _vector(y)
    if _checks.traced(labels):
        found = labels[:, None] == jnp.asarray(classes)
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
