"""What a model makes of each column, with the uncertainty that its draws give."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.random import host_generator
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._data import frames, tables
from fprior_jax._data.clocks import NAIVE, clock_of
from fprior_jax._data.columns import in_order, position_of
from fprior_jax._data.encoder import UNUSED, Codes, codes_of
from fprior_jax._data.levels import GAP
from fprior_jax._data.text import as_quantity
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import RegressionPrediction

MAX_SHOWN, _NUM_POINTS = 20, 25
DAY = np.timedelta64(86_400_000_000, "us")


class _Drawn(Component):
    draws: np.ndarray

    def mean(self) -> np.ndarray:
        """The posterior mean."""
        return self.draws.mean(axis=0)

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central band that holds this share of the draws."""
        level = float(checks.real("level", level, 0, 1))
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return low, high


class Importance(_Drawn):
    """What `Model.importance` returns. Print it for a table, or index it by a column's name.

    Attributes:
        draws: (draws, columns): under each draw, the share of the function's variance that a
            column has a part in. With interactions, the shares add up to more than 1.
        names: The columns' names, or their positions.
    """

    names: tuple[Hashable, ...] = static()

    def __getitem__(self, column: Hashable) -> np.ndarray:
        return self.draws[:, position_of("column", column, self.names, len(self.names))]

    def __repr__(self) -> str:
        mean, (low, high) = self.mean(), self.interval()
        order = np.argsort(-mean, kind="stable")[:MAX_SHOWN]
        width = max(len(str(self.names[place])) for place in order)
        lines = [
            f"{self.names[i]!s:<{width}}  {mean[i]:.3f}  (90%: {low[i]:.3f} to {high[i]:.3f})"
            for i in order
        ]
        return "\n".join(lines + ["..."] * (len(mean) > MAX_SHOWN))


class Dependence(_Drawn):
    """What `Model.partial_dependence` returns.

    Attributes:
        draws: (draws, grid) or (draws, grid, outputs): each draw's mean of y, or its probability
            of each class, averaged over the rows with the column set to each value of the grid.
        grid: Those values: numbers, dates, durations or levels.
        column: The column's name, or its position.
        outputs: The names of the targets or the classes, if there are several.
    """

    grid: np.ndarray
    column: Hashable = static()
    outputs: tuple[Hashable, ...] = static()

    def __repr__(self) -> str:
        return f"<Dependence on {self.column!r} at {len(self.grid)} values>"


def importance(model: Any, key: Key, x: ArrayLike, num_rows: int) -> Importance:
    """Jansen's estimate of each column's total Sobol index."""
    random, codes = host_generator(checks.key(key)), _codes(model, x)
    if len(codes) < 2:
        raise ValueError("x has one row, but importance compares rows. Pass the training rows.")
    order = np.resize(random.permutation(len(codes)), checks.count("num_rows", num_rows, 2) + 1)
    rows, others = codes[order[:-1]], codes[order[1:]]
    usual = _expected(model, rows)
    shares = np.zeros((len(usual), codes.shape[1]))
    for place in np.flatnonzero(np.any(rows != others, axis=0)):
        swapped = _expected(model, np.where(np.arange(codes.shape[1]) == place, others, rows))
        shares[:, place] = _share(model, np.mean((swapped - usual) ** 2, 1) / 2, usual.var(axis=1))
    return Importance(shares, model.scaler.columns or tuple(range(codes.shape[1])))


def _share(model: Any, parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Several targets count alike, whatever their units; classes count by their variance."""
    if model.classes is not None:
        parts, wholes = parts.sum(axis=1, keepdims=True), wholes.sum(axis=1, keepdims=True)
    return np.mean(parts / np.maximum(wholes, np.finfo(float).tiny), axis=1)


def partial_dependence(
    model: Any, x: ArrayLike, column: Hashable, grid: ArrayLike | None, num_rows: int
) -> Dependence:
    codes, scaler = _codes(model, x), model.scaler
    place = position_of("column", column, scaler.columns, codes.shape[1])
    name, encoder = scaler.columns[place] if scaler.columns else place, scaler.encoder
    kind, levels = (encoder.kinds[place], encoder.levels[place]) if encoder else ("number", ())
    if kind in UNUSED:
        raise ValueError(
            f"column is {name!r}, which the model does not use ({kind}). Pick another."
        )
    if grid is None:
        values = _default_grid(codes[:, place], kind)
        grid = _as_read(values, kind, levels)
    else:
        given = frames.read_columns("grid", grid)[0]._replace(name=name)
        # Naive times are on the column's own clock, as those of the default grid are.
        if encoder and (kind != "date" or clock_of(as_quantity("grid", given, kind)) != NAIVE):
            values = encoder._codes_at("grid", given, place)
        else:
            values = codes_of("grid", given, kind)
        grid = np.asarray(grid).astype(str) if levels else _as_read(values, kind, levels)
    count = min(len(codes), checks.count("num_rows", num_rows))
    rows, is_set = (
        codes[np.linspace(0, len(codes) - 1, count).astype(int)],
        np.arange(codes.shape[1]) == place,
    )
    draws = np.stack([_expected(model, np.where(is_set, v, rows)).mean(1) for v in values], axis=1)
    if scaler.classes is None and model.posterior._flat:
        return Dependence(draws[..., 0], grid, name, ())
    outputs = scaler.classes or scaler.y_columns or tuple(range(draws.shape[2]))
    return Dependence(draws, grid, name, outputs)


def _default_grid(codes: np.ndarray, kind: str) -> np.ndarray:
    present = codes[codes > GAP] if kind == "category" else codes[~np.isnan(codes)]
    if not len(present):
        raise ValueError("x has no known value in that column. Pass other rows, or a grid.")
    values, counts = np.unique(present, return_counts=True)
    if kind == "category":
        return np.sort(values[np.argsort(-counts, kind="stable")[:MAX_SHOWN]])
    if kind == "ordered" or len(values) <= _NUM_POINTS:
        return values
    low, high = np.quantile(present, [0.02, 0.98])
    return np.linspace(low, high, _NUM_POINTS)


def _as_read(values: np.ndarray, kind: str, levels: tuple[str, ...]) -> np.ndarray:
    if levels:
        return np.array(levels)[values.astype(int)]
    if kind == "number":
        return values
    return values * DAY + np.datetime64(0, "us") if kind == "date" else values * DAY


def _codes(model: Any, x: ArrayLike) -> np.ndarray:
    scaler = model.scaler
    if scaler.encoder is not None:
        return np.asarray(scaler.encoder.read(x, scaler.columns).values)
    if scaler.x_shift.ndim != 1:
        raise ValueError("The model was fitted on images, which have no columns to explain.")
    return np.asarray(tables.rows("x", in_order("x", x, scaler.columns)))


def _expected(model: Any, codes: np.ndarray) -> np.ndarray:
    """Each draw's mean of y or probabilities, (draws, rows, outputs)."""
    encoder = model.scaler.encoder
    x = codes if encoder is None else Codes(codes, bool(encoder.unknown(codes).any()))
    prediction: Any = model.predict(x)
    if isinstance(prediction, ClassPrediction):
        return np.exp(np.asarray(prediction._log_probs(), float))
    if isinstance(prediction, RegressionPrediction):
        values = prediction._from_standard(prediction._expected())
    else:
        values = prediction.functions
    return np.asarray(values, float).reshape(-1, *values.shape[2:])
