"""Standardisation of a table or of images: in float64 on the host, or traced by JAX."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import in_order
from fprior_jax._data.dataset import Dataset, filled
from fprior_jax._data.encoder import Codes, Encoder, Unknowns
from fprior_jax._data.labels import encode_labels

_FAR = 100  # standard deviations from zero


@saved()
class Scaler(Component):
    """Maps data to standard units: `(x - x_shift) / x_scale`, and likewise for y.

    A table first goes through `encoder`, which leaves ordinary numbers as they are.

    Attributes:
        columns: The names in the DataFrame that was fitted, if it was one.
        y_columns: Likewise, for a y of several columns.
        classes: The sorted labels if y holds labels, which become their positions here.
        rescales_y: False if y keeps its own units, with a shift of 0 and a scale of 1.
        encoder: How each column of a table is read; None for images.
        raw: Whether the data keep their own units, in which a target is then stated. A shift of y
            only saves its digits, and is taken out of the target too.
    """

    x_shift: np.ndarray
    x_scale: np.ndarray
    y_shift: np.ndarray
    y_scale: np.ndarray
    columns: tuple[Any, ...] = static(default=())
    y_columns: tuple[Any, ...] = static(default=())
    classes: tuple[Any, ...] | None = static(default=None)
    rescales_y: bool = static(default=True)
    encoder: Encoder | None = None
    raw: bool = static(default=False)

    @classmethod
    def of(
        cls, x: ArrayLike, y: ArrayLike, *, standardize: bool = True, labels: bool = False
    ) -> "Scaler":
        """The scaler that gives each column mean 0 and variance 1, or else changes nothing.

        The pixels of an image share one shift and scale for each colour. With `labels`, y is
        taken as classes.
        """
        data = Dataset.read(x, y, labels=labels)
        scaler = cls._for(data, inputs=standardize, targets=standardize and not labels)
        return scaler.replace(raw=not standardize)

    @classmethod
    def _for(cls, data: Dataset, *, inputs: bool | np.ndarray, targets: bool) -> "Scaler":
        """The scaler of the marked inputs and, if `targets`, of y."""
        x, y = data.x, data.y.reshape(len(data.y), -1)
        inputs = np.broadcast_to(inputs, x.shape[1:])
        pooled, weights = x.reshape(-1, 1 if x.ndim == 3 else x.shape[-1]), data.weights
        each = None if weights is None else np.repeat(weights, len(pooled) // len(x))
        shift, scale = _moments(pooled, 1.0, each)
        if data.encoder is not None:
            scale, inputs = data.encoder.scales(scale), inputs & ~data.encoder.discrete
        y_shift, y_scale = np.zeros(y.shape[1]), np.ones(y.shape[1])
        if targets:
            y_shift, y_scale = _moments(y, _constant_target_scale(x), weights)
        shift, scale = np.where(inputs, shift, 0), np.where(inputs, scale, 1)
        shift = np.where(np.abs(shift) > _FAR * scale, rounded(shift), shift)  # as under `jit`
        names = data.columns, data.y_columns, data.classes
        return cls(shift, scale, y_shift, y_scale, *names, targets, data.encoder)

    def transform_x(self, x: ArrayLike) -> Array:
        """Inputs in standard units. A DataFrame's columns are matched by name."""
        return self._inputs(x)[0]

    def _inputs(self, x: ArrayLike) -> tuple[Array, Unknowns | None]:
        def standard(inputs: Array) -> Array:
            return _apply("x", inputs, self.x_shift, self.x_scale, self._has_detail(x))

        if (encoder := self.encoder) is None:
            return standard(tables.rows("x", in_order("x", x, self.columns))), None
        codes = encoder.read(x, self.columns)
        inputs = standard(encoder.features(codes.values))
        where = encoder.unknown(codes.values)
        if codes.has_unknowns:
            return inputs, Unknowns(where, standard(encoder.features(encoder.stand_ins)))
        # A gap that shows only at run time cannot be integrated over, and must not be hidden.
        return jnp.where(where, np.nan, inputs) if traced(x) else inputs, None

    def _has_detail(self, x: Any) -> bool:
        is_traced = isinstance(x, Codes) and traced(x)
        return is_traced and getattr(x.remainders, "shape", None) == x.values.shape

    def _detail(self, x: Any) -> Array | None:
        """What traced codes have lost to rounding, in the units of the inputs."""
        if self.encoder is None or not self._has_detail(x):
            return None
        values, remainders = jax.lax.stop_gradient((jnp.nan_to_num(x.values), x.remainders))
        return jax.jvp(self.encoder.features, (values,), (remainders,))[1] / self.x_scale

    def transform_y(self, y: ArrayLike) -> Array:
        """Targets in standard units, in the shape they came in; or the positions of labels."""
        if self.classes is not None:
            return encode_labels(y, self.classes)
        y, flat = tables.targets(in_order("y", y, self.y_columns), gaps=True)
        y = _apply("y", y, self.y_shift, self.y_scale)
        return y[:, 0] if flat else y

    def _density_in_units(self, log_prob: Array, y: Array) -> Array:
        """A log density of standardised targets as one of targets in their own units."""
        return log_prob - log_unit(self.y_scale, y)

    def _check_suits(self, data: Dataset) -> None:
        """That other data have the shapes of those that it was made for."""
        _check_shape("x", data.x, self.x_shift)
        _check_shape("y", data.y.reshape(len(data.y), -1), self.y_shift)

    def _transform(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and targets, in standard units, of the data that the scaler was made for."""
        y = (data.y - self.y_shift) / self.y_scale if self.rescales_y else data.y
        return (data.x - self.x_shift) / self.x_scale, y


def log_unit(scale: Array, y: Array) -> Array:
    """For each row of y, the sum of the logarithms of the scales of the targets that it has."""
    xp: Any = jnp if traced(scale, y) else np
    logs = xp.log(scale if traced(scale) else np.asarray(scale, float))
    return (logs * (y == y).reshape(len(y), -1)).sum(axis=1)


def _constant_target_scale(x: np.ndarray) -> float:
    """The scale of a target that never varies, as a share of its size.

    One row says nothing about how y varies, so the scale starts at y's own size. Each further
    input with the same y halves it, until the prediction is that constant.
    """
    distinct: set[bytes] = set()
    for row in x:
        distinct.add(row.tobytes())
        if len(distinct) > 30:
            return 1e-9
    return 0.5 ** (len(distinct) - 1)


def _moments(
    table: np.ndarray, constant_scale: float, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    weights = ~np.isnan(table) * (1.0 if weights is None else weights[:, None])
    table = filled(table)
    # Rounding alone gives a constant column a tiny spread, which must not be blown up to 1.
    size = np.abs(table).max(axis=0)
    constant = np.ptp(table, axis=0) <= 4 * np.spacing(size)
    size = np.where(size == 0, 1, size)
    centred = (table - table[0]) / size  # neither squares nor sums can overflow
    mean = np.average(centred, 0, weights)
    spread = size * np.sqrt(np.average((centred - mean) ** 2, 0, weights))
    return table[0] + size * mean, np.where(constant, constant_scale * np.maximum(size, 1), spread)


def _check_shape(name: str, table: Array, shift: np.ndarray) -> None:
    if table.shape[1:] != shift.shape:
        sizes = ", ".join(map(str, shift.shape))
        fitted = f"{sizes} columns" if shift.ndim == 1 else f"inputs of shape {shift.shape}"
        raise ValueError(
            f"{name} has shape {table.shape}, but the model was fitted on {fitted}. "
            f"Pass an array of shape (rows, {sizes}); one point is one row."
        )


def _apply(
    name: str, table: Array, shift: np.ndarray, scale: np.ndarray, has_detail: bool = False
) -> Array:
    _check_shape(name, table, shift)
    concrete_scale = traced(table) and not traced(shift, scale) and not has_detail
    if concrete_scale and np.any(np.finfo(table.dtype).eps * np.abs(shift) > 0.01 * scale):
        warnings.warn(
            f"{name} is traced in {table.dtype}, which blurs values with so large an offset by "
            "over 1% of their spread. Enable jax_enable_x64, or subtract the offset before fit.",
            RuntimeWarning,
            stacklevel=4,
        )
    return (table - shift) / scale
