"""A table's columns as the numbers that a network takes.

`read` turns each column into one number for each row, on the host. `features` is differentiable
JAX, and spreads those numbers over the network's inputs.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import frames, tables, text
from fprior_jax._data.cells import Column
from fprior_jax._data.clocks import Clock, on_clock
from fprior_jax._data.columns import column_names, positions
from fprior_jax._data.levels import GAP, NEW, level_codes

UNUSED = ("empty", "constant", "identifier", "irrelevant", "ignore")
WITH_LEVELS = ("category", "ordered")
NUM_MIXED = 32  # stand-ins for a gap, over which exact moments are mixed
_PIECE = 20_000  # rows


class Codes(Component):
    """A table as one number for each cell, which `predict` takes under `jit`, `vmap` and `grad`.

    Attributes:
        values: (rows, columns). Numbers are as they were, dates are days since 1970 on the column's
            clock, durations are days, and a level is its position among the column's levels.
        has_unknowns: Whether some cell is a gap or a level that the fit knows nothing about.
        remainders: What rounding takes from the values, as it would whole minutes from a date.
    """

    values: Array
    has_unknowns: bool = static(default=False)
    remainders: Array | None = None


class Unknowns(NamedTuple):
    """Which inputs are not known (rows, inputs), and values for draws to try (count, inputs)."""

    where: Array
    stand_ins: Array


@saved()
class Pooled(NamedTuple):
    """A column, its codes in rising order, and (1 + codes, inputs): first for any other code."""

    column: Any
    keys: Array
    table: Array


def entries_of(xp: Any, codes: Array, keys: Array) -> Array:
    """Each code's row of a `Pooled` table. A fraction matches even after rounding to float32."""
    keys = xp.asarray(keys)
    nearest = xp.searchsorted((keys[1:] + keys[:-1]) / 2, codes)
    tolerance = xp.minimum(2e-7 * abs(keys[nearest]), 0.5)
    return xp.where(abs(codes - keys[nearest]) <= tolerance, nearest + 1, 0)


@saved()
class Encoder(Component):
    """How `fit` read a table. The inputs are five blocks, whose columns the first array names.

    Attributes:
        kinds: For each column, "number", "date", "duration", "category" or "ordered"; or why it
            is not used: "empty", "constant", "identifier" or "ignore", or in older files
            "irrelevant".
        levels: For each column, its levels as text.
        lost_levels: For each column, the position of any level, such as "NA", that a gap is taken
            for, as readers of CSV turn it into one.
        rounded: For each column, whether its levels came as floats too large to be exact integers.
        clocks: For each column of dates, the zone in which its days are counted: a name, offsets
            from UTC in minutes, or "" for naive times. Under None, naive times count as UTC.
        quantities, fills, limits: Columns that are taken as a number, the value that stands in a
            gap, and (2, columns) the range beyond which values are compressed.
        flagged: Columns with an input that marks their gaps.
        cyclic, cycles: Columns of dates, with (2, inputs) a period in days and a phase.
        indicated, indicators: Columns with an input that marks one level, and that level.
        pooled: Columns with inputs that are looked up by level: its estimated effect on y, and
            how uncertain that is.
        knows_gaps: For each column, whether the fit saw enough gaps to learn what they mean.
        stand_ins: (count, columns) values like those of the data. Each draw of the function takes
            one in place of a new level, or of a gap in any other column.
        coded: Whether it is for a stated kernel or law. Its `quantities` are then all the columns
            in use, in their order, with each level as its code; and its flags number the rows.
        stated: For a sum with `unknown`, the coded encoder of the stated part, whose inputs follow.
    """

    kinds: tuple[str, ...] = static()
    levels: tuple[tuple[str, ...], ...] = static()
    lost_levels: tuple[int | None, ...] = static()
    rounded: tuple[bool, ...] = static()
    clocks: tuple[Clock | None, ...] = static()
    quantities: Array
    fills: Array
    limits: Array
    flagged: Array
    cyclic: Array
    cycles: Array
    indicated: Array
    indicators: Array
    pooled: tuple[Pooled, ...]
    knows_gaps: Array
    stand_ins: Array
    coded: bool = static(default=False)
    stated: "Encoder | None" = None

    @property
    def sources(self) -> Array:
        """The column that each input comes from."""
        xp: Any = jnp if traced(self) else np
        pooled = (xp.full(own.table.shape[1], own.column) for own in self.pooled)
        own = [self.quantities, self.flagged, self.cyclic, self.indicated, *pooled]
        return xp.concatenate(own if self.stated is None else [*own, self.stated.sources])

    @property
    def discrete(self) -> np.ndarray:
        """Which inputs hold codes or numbers of rows, and so must not be rescaled."""
        own = np.r_[self._has_levels[self.quantities], np.ones(len(self.flagged), bool)]
        own = (
            own
            if self.coded
            else np.zeros(0, bool)
            if self.stated is None
            else self.stated.discrete
        )
        return np.pad(own, (len(self.sources) - len(own), 0))

    @property
    def keeps_columns(self) -> bool:
        """Whether the inputs are the columns, one for one."""
        return np.array_equal(self.sources, np.arange(len(self.kinds))) and not any(self.levels)

    def scales(self, spreads: np.ndarray) -> np.ndarray:
        """What to divide inputs with these spreads by, so that a rare level is not blown up."""
        is_quantity = np.arange(len(spreads)) < len(self.quantities)
        is_alone = np.bincount(self.sources)[self.sources] == 1
        return np.select([is_quantity, is_alone], [spreads, 0.5], 1.0)

    def read(self, x: ArrayLike, names: tuple[Hashable, ...], name: str = "x") -> Codes:
        """The codes of a table, whose columns are matched to `names` if both have names."""
        if isinstance(x, Codes):
            return x
        if traced(x):
            if any(self.levels):
                raise TypeError(
                    f"{name} is traced, but the model has columns of levels. Outside jit, call "
                    "codes = model.encode(table), and pass those."
                )
            return Codes(self._checked(name, tables.rows(name, x)))
        columns = frames.read_columns(name, x)
        if names and (own := column_names(name, x)):
            unused = [kind in UNUSED for kind in self.kinds]
            columns = [columns[place] for place in positions(name, own, names, unused)]
        values = self._codes(name, columns)
        has_gaps = np.isnan(values).any() or np.any(values[:, self._has_levels] < 0)
        return Codes(values, bool(has_gaps and (traced(self) or self.unknown(values).any())))

    def _codes(self, name: str, columns: list[Column]) -> np.ndarray:
        self._checked(name, np.empty((len(columns[0].values) if columns else 0, len(columns))))
        return np.column_stack([self._codes_at(name, own, p) for p, own in enumerate(columns)])

    def _codes_at(self, name: str, column: Column, place: int) -> np.ndarray:
        parts: Any = self.kinds, self.levels, self.lost_levels, self.rounded, self.clocks
        return codes_of(name, column, *(part[place] for part in parts))

    def _checked(self, name: str, table: Array) -> Array:
        if table.shape[1:] != (count := len(self.kinds),) or not len(table):
            raise ValueError(
                f"{name} has shape {table.shape}, but the model was fitted on {count} columns. "
                f"Pass an array of shape (rows, {count}); one point is one row."
            )
        return table

    def unknown(self, codes: Array) -> Array:
        """Which inputs come from a new level, or from a gap whose meaning the fit could not learn.

        A new level is no unknown to a coded encoder, as it has a code of its own.
        """
        xp: Any = jnp if traced(self, codes) else np
        is_gap = xp.where(self._has_levels, codes == GAP, xp.isnan(codes))
        is_new = self._has_levels & (codes <= NEW)
        cells = xp.isnan(codes) if self.coded else (is_gap & ~self.knows_gaps) | is_new
        if self.stated is None:
            return cells[:, self.sources]
        own = cells[:, self.replace(stated=None).sources]
        return xp.hstack([own, self.stated.unknown(codes)])

    @property
    def _has_levels(self) -> np.ndarray:
        return np.array([kind == "category" for kind in self.kinds])

    def features(self, codes: Array) -> Array:
        """The network's inputs, (rows, inputs), before standardisation."""
        xp: Any = jnp if traced(self, codes) else np
        if self.stated is not None:
            own = self.replace(stated=None).features(codes)
            return xp.hstack([own, self.stated.features(codes)])
        if xp is np and len(codes) > _PIECE and not self.coded:  # or it is held many times over
            pieces = np.array_split(codes, 1 + len(codes) // _PIECE)
            return np.vstack([self.features(piece) for piece in pieces])
        codes = xp.asarray(codes)
        values = codes[:, self.quantities]
        values = xp.where(xp.isnan(values), self.fills, values)
        # Beyond the limits, a value levels off within one more width of the ordinary range.
        (low, high), inner = self.limits, xp.clip(values, *self.limits)
        width = xp.where(xp.isfinite(high), high - low, 1)
        days, (period, phase) = codes[:, self.cyclic], self.cycles
        waves = xp.cos(2 * np.pi * (xp.nan_to_num(days) % period / period - phase))
        numbers = 1 + xp.arange(len(codes))[:, None]
        return xp.hstack(
            [
                inner + width * xp.tanh((values - inner) / width),
                xp.isnan(codes[:, self.flagged]) * (numbers if self.coded else 1),
                xp.where(xp.isnan(days), 0, waves),
                codes[:, self.indicated] == self.indicators,
                *(xp.asarray(t)[entries_of(xp, codes[:, c], keys)] for c, keys, t in self.pooled),
            ]
        )


def codes_of(
    name: str,
    column: Column,
    kind: str,
    levels: tuple[str, ...] = (),
    lost_level: int | None = None,
    rounded: bool = False,
    clock: Clock | None = None,
) -> np.ndarray:
    """One column as numbers, given how it is to be read."""
    if kind in UNUSED:
        return np.zeros(len(column.values))
    text.check_readable(column)
    if kind in WITH_LEVELS:
        return level_codes(name, column, kind, levels, lost_level, rounded)
    column = text.as_quantity(name, column, kind)
    if (is_infinite := np.isinf(column.values)).any():
        raise ValueError(
            f"{name} has an infinite value in row {is_infinite.argmax()}, column "
            f"{column.name!r}. Replace it by a number, or by NaN to mark it as missing."
        )
    return column.values if clock is None else on_clock(name, column, clock)
