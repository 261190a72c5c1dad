"""The user's data as a `Dataset`, with a warning for anything odd in it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fprior_jax._core.errors import warn
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames, tables
from fprior_jax._data.cells import Column
from fprior_jax._data.columns import column_names, in_order, signs_of, target_names
from fprior_jax._data.dataset import Dataset
from fprior_jax._data.encoder import Encoder
from fprior_jax._data.labels import class_array, encode_labels, missing_labels, read_labels
from fprior_jax._data.marks import Marks
from fprior_jax._data.pooling import with_effects, with_effects_again
from fprior_jax._data.reading import (
    choose_encoder,
    one_for_one,
    overruled,
    with_new_levels,
    with_new_limits,
)
from fprior_jax._data.scaler import Scaler
from fprior_jax._data.stated import Use, as_used, check_uses
from fprior_jax.tables import _notes


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the data.

    Attributes:
        labels: Whether y holds classes.
        columns: The kinds that the user gave.
        adapts: Whether to sort the columns, add cycles to dates and compress wild inputs.
        selects: Whether y may decide which numbers are target encoded too.
        monotonic: The user's directions. Such a column stays one rising input.
        like: An earlier fit's scaler, whose columns and classes these data must have.
        uses: What a stated belief takes of a table. It gets one input for each such column.
        rest: If that belief leaves a part unknown, what that part takes, which is read as usual.
    """

    labels: bool
    columns: Any = None
    adapts: bool = False
    selects: bool = False
    monotonic: Any = None
    like: Scaler | None = None
    uses: tuple[Use, ...] | None = None
    rest: Use | None = None

    def read(self, x: ArrayLike, y: ArrayLike, **by_row: ArrayLike | None) -> Dataset:
        """`by_row` holds any of the arguments `BY_ROW`."""
        like, notes = self.like, list[str]()
        tables.same_index(x, y=y, **by_row)
        if like is not None:
            x, y = in_order("x", x, like.columns), in_order("y", y, like.y_columns)
        is_table = frames.is_table(x) or _num_axes(x) in (1, 2)
        columns = frames.read_columns("x", x) if is_table else []
        if not columns or not len(columns[0].values):
            x = tables.rows("x", x, tables.mask(by_row.get("mask")))
        keep, weights, used = _rows_to_use(len(columns[0].values if columns else x), by_row)
        classes, targets, keep = self._targets(y, columns, keep, notes)
        shaped = np.empty((len(keep), targets[0].size))
        marks = Marks.of(by_row.get("censored"), by_row.get("y_std"), shaped, keep)
        marks = jax.tree.map(lambda own: own[keep], marks)
        used += tuple(k for k, own in (marks.options() if marks else {}).items() if own is not None)
        names, encoder, exposure = column_names("x", x), None, by_row.get("exposure")
        weights = None if weights is None else weights[keep]
        if weights is not None and weights.mean() < 0.1:
            notes.append(
                f"sample_weight adds up to {weights.sum():.3g}, so the {len(weights)} rows count "
                "as that many. Unless that is meant, scale the weights to average 1."
            )
        if columns:
            columns = [column.rows(keep) for column in columns]
            table = np.eye(len(classes))[targets] if classes else targets.reshape(len(targets), -1)
            counts = np.ones(len(table)) if weights is None else weights
            if like is None:
                encoder, codes, inputs = self._encoded(columns, names, table, counts)
                notes += _notes.left_out(columns, encoder) + _notes.odd_levels(columns, encoder)
            else:
                encoder, codes, inputs = _encoded_like(like, columns, table, counts, self.adapts)
                notes += _notes.unknown_cells(columns, codes, encoder)
            notes += _notes.wild_inputs(columns, codes, encoder, np.flatnonzero(keep))
        elif self.columns is not None:
            raise ValueError("columns is for tables, but x holds images. Leave it out.")
        else:
            codes = inputs = np.asarray(x)[keep]
        if exposure is not None:
            exposure = np.asarray(tables.exposure(exposure, len(keep), keep))[keep, 0]
            used += ("exposure",)
        names, y_names = (
            (names, target_names(y)) if like is None else (like.columns, like.y_columns)
        )
        by_rows = exposure, weights, encoder, codes, used, marks
        data = Dataset(inputs, targets, names, y_names, classes, *by_rows)
        if like is not None:
            like._check_suits(data)
        for note in notes + _notes.copies(codes.reshape(len(codes), -1), targets):
            warn(note)
        return data

    def _targets(
        self, y: ArrayLike, columns: list[Column], keep: np.ndarray, notes: list[str]
    ) -> tuple[tuple[Any, ...] | None, np.ndarray, np.ndarray]:
        """Any classes, the targets of the rows that have some, and those rows."""
        if not self.labels:
            if any(isinstance(first, str) for first in frames.objects("y", y).flat[:1]):
                raise ValueError(
                    'y holds text. If these are labels, pass task="classification"; if they are '
                    "numbers, convert them."
                )
            return None, *_numbers(y, columns, keep, notes)
        keep = _without(missing_labels(y), keep, notes)
        classes, targets = read_labels(y, keep)
        if self.like is None or self.like.classes is None:
            return classes, targets, keep
        places = encode_labels(class_array(classes)[targets], self.like.classes)
        return self.like.classes, np.asarray(places), keep

    def _encoded(
        self,
        columns: list[Column],
        names: tuple[Any, ...],
        y: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[Encoder, np.ndarray, np.ndarray]:
        """The encoder, and the rows' codes and inputs. y is a table of numbers."""
        told = overruled(self.columns, names, len(columns))
        if self.uses is None:
            return self._adapted(columns, names, y, weights, told)
        count = len(columns)
        named = sorted({place for use in self.uses for place in use.places(names, count)})
        if self.rest is None:
            told = as_used(columns, names, self.uses, told)
            encoder, codes = choose_encoder(columns, weights, told, adapt=False)
            check_uses(encoder, names, self.uses)
            encoder = one_for_one(encoder, codes)
            return encoder, codes, np.asarray(encoder.features(codes))
        rest = _left_unknown(self.rest, self.uses, names, count)
        stated = as_used(columns, names, self.uses or [self.rest], told)
        told |= {p: kind for p, kind in stated.items() if p in named or p not in rest}
        apart = [place for place in named if place not in rest]
        encoder, codes, inputs = self._adapted(columns, names, y, weights, told, named, apart)
        check_uses(encoder, names, self.uses)
        if not self.uses:
            return encoder, codes, inputs
        beside = one_for_one(encoder, codes, named)
        beside = beside.replace(stand_ins=encoder.stand_ins)
        return encoder.replace(stated=beside), codes, np.hstack([inputs, beside.features(codes)])

    def _adapted(
        self,
        columns: list[Column],
        names: tuple[Any, ...],
        y: np.ndarray,
        weights: np.ndarray,
        told: dict[int, Any],
        named: Sequence[int] = (),
        apart: Sequence[int] = (),
    ) -> tuple[Encoder, np.ndarray, np.ndarray]:
        directions = {} if self.monotonic is None else self.monotonic
        directed = np.flatnonzero(signs_of("monotonic", directions, names, len(columns))).tolist()
        encoder, codes = choose_encoder(
            columns, weights, told, adapt=self.adapts, plain=directed, named=named, apart=apart
        )
        fixed = {*told, *directed}
        numbers = [place for place in encoder.quantities.tolist() if place not in fixed]
        encoder, inputs = with_effects(encoder, codes, numbers * self.selects, y, weights, apart)
        return encoder, codes, inputs


def _left_unknown(rest: Use, uses: Sequence[Use], names: tuple[Any, ...], count: int) -> list[int]:
    """The columns that it names; or else those that no kernel names; or if none is left, all."""
    taken = {p for use in uses if use.columns for p in use.places(names, count)}
    places = rest.places(names, count)
    return places if rest.columns else [place for place in places if place not in taken] or places


def _num_axes(x: ArrayLike) -> int:
    try:
        return np.ndim(x)
    except ValueError:  # its rows differ in length, as `tables.rows` will say
        return 0


def _rows_to_use(
    count: int, rows: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """Their mask, any weights other than 1, and the names of the arguments that had an effect."""
    keep = np.ones(count, bool)
    if rows.get("mask") is not None:
        keep = np.asarray(tables.mask(rows["mask"]))
        tables.same_length("x", np.empty(count), "mask", keep)
    used = ("mask",) * (not keep.all())
    if (weights := tables.weights(rows.get("sample_weight"), count, keep)) is None:
        return keep, None, used
    used += ("sample_weight",) * bool(np.any(weights[keep] != 1))
    keep = keep & (np.asarray(weights) > 0)
    return keep, None if np.all(weights[keep] == 1) else np.asarray(weights), used


def _without(missing: np.ndarray, keep: np.ndarray, notes: list[str]) -> np.ndarray:
    tables.same_length("x", keep, "y", missing)
    if not np.any(keep & ~missing):
        raise ValueError("y is missing in every row. Check how it was read.")
    if count := int(np.sum(keep & missing)):
        notes.append(
            f"y is missing in {count} row{'s' * (count > 1)}, first in row "
            f"{np.argmax(keep & missing)}. Such rows are left out."
        )
    return keep & ~missing


def _numbers(
    y: ArrayLike, columns: list[Column], keep: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The targets of the rows that have some, and those rows."""
    array = tables.numbers("y", y)
    if array.ndim and array.size:
        tables.same_length("x", keep, "y", array)
    table = np.array(tables.rows("y", y, keep, gaps=True))
    if table.ndim > 2:
        raise ValueError(f"y must be (rows,) or (rows, outputs), but has shape {table.shape}.")
    table[~keep] = np.nan
    keep = _without(np.isnan(table).all(axis=1), keep, notes)
    for name, values in zip(target_names(y) or range(table.shape[1]), table.T, strict=True):
        whole = "y" if table.shape[1] == 1 else f"Column {name!r} of y"
        if np.isnan(values).all():
            raise ValueError(f"{whole} is missing in every row. Drop it.")
        notes += _notes.wild_targets(whole, values, columns)
    return table[keep, 0] if array.ndim == 1 else table[keep], keep


def _encoded_like(
    like: Scaler, columns: list[Column], y: np.ndarray, weights: np.ndarray, adapts: bool
) -> tuple[Encoder, np.ndarray, np.ndarray]:
    """By an earlier encoder, of which only the target encoding and the limits change."""
    if (encoder := like.encoder) is None:
        raise ValueError("x is a table, but the model was fitted on images. Pass images.")
    codes = encoder._codes("x", columns)
    if encoder.coded or encoder.stated is not None:
        encoder = with_new_levels(encoder, columns, codes)
        codes = encoder._codes("x", columns)
    encoder, stated = encoder.replace(stated=None), encoder.stated
    encoder = with_new_limits(encoder, codes) if adapts else encoder
    encoder, inputs = with_effects_again(encoder, codes, y, weights)
    inputs = inputs if stated is None else np.hstack([inputs, stated.features(codes)])
    return encoder.replace(stated=stated), codes, inputs
