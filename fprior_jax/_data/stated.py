"""A table as a stated belief sees it: one input for each column that it takes, in their order.

A level is its position among its column's levels. After those inputs comes one for each column with
gaps, which is 0 in a complete row, and differs between any two rows that have a gap.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames
from fprior_jax._data.cells import Column
from fprior_jax._data.columns import bare, column_names, position_of
from fprior_jax._data.encoder import UNUSED, Encoder
from fprior_jax._data.levels import new_code
from fprior_jax._data.reading import choose_encoder, one_for_one

_NUM_VALUES = 8  # over which a gap's effect is averaged
_RESOLUTION = 1e-6  # of a column's range, within which float32 cannot tell two levels apart
_UNITS = {"date": "time", "duration": "time", "ordered": "number"}


class Use(NamedTuple):
    """What one kernel, or another part of a belief, takes of a table."""

    name: str
    columns: tuple[Hashable, ...] | None = None  # None for all
    compares: bool = False  # whether it asks only if two values are the same
    num_scales: int | None = None  # if it measures distances: its lengthscales, or 0 for one in all
    is_kernel: bool = True
    pivots: bool = False  # whether it depends on where a column's zero lies
    in_days: tuple[bool, ...] = ()  # which of its scales were given as lengths of time

    def places(self, names: tuple[Hashable, ...], count: int) -> list[int]:
        name = f"{self.name}.on" if self.is_kernel else self.name
        found = [position_of(name, own, names, count) for own in self.columns or ()]
        return found or list(range(count))


@saved()
class Input(NamedTuple):
    """Where a kernel finds one of its columns."""

    place: int
    is_code: bool
    tolerance: float  # within which two values are one level
    flag: int | None  # the input that marks its gaps
    values: tuple[float, ...]  # that a gap may stand for
    origin: float  # from which it counts


def needs_reading(x: ArrayLike) -> bool:
    """Whether it is a table with names, or holds anything other than finite numbers."""
    if traced(x) or frames.is_table(x):
        return not traced(x)
    try:
        array = np.asarray(x)
    except ValueError:  # its rows differ in length, as the caller's check will say
        return False
    has_gaps = array.dtype.kind == "f" and np.isnan(array).any()
    return array.ndim in (1, 2) and array.size > 0 and (array.dtype.kind in "OUSMm" or has_gaps)


def as_used(
    columns: list[Column], names: tuple[Hashable, ...], uses: Sequence[Use], told: dict[int, Any]
) -> dict[int, Any]:
    """How to read some columns, by position, once the uses have had their say beside the user."""
    kinds: dict[int, Any] = {}
    for place, column in enumerate(columns):
        own = [use for use in uses if place in use.places(names, len(columns))]
        named = [use for use in own if use.columns]
        if named and told.get(place) in UNUSED:
            raise ValueError(
                f"columns ignores {column.name!r}, but the target's {named[0].name} is on it. "
                "Drop one of the two."
            )
        if not own and uses:
            kinds[place] = "ignore"
        elif any(use.compares for use in own) and _needs_codes(column, own):
            kinds[place] = "category"
    return kinds | {place: kind for place, kind in told.items() if kinds.get(place) != "ignore"}


def _needs_codes(column: Column, uses: list[Use]) -> bool:
    """Numbers serve as their own codes, if they are complete and float32 tells them apart."""
    if any(use.num_scales is not None for use in uses) or column.kind in ("date", "duration"):
        return False
    if column.kind != "number" or column.cells is not None or np.isnan(column.values).any():
        return True
    values = np.unique(column.values)
    return bool(np.diff(values).min(initial=np.inf) < 20 * _RESOLUTION * np.ptp(values))


def check_uses(encoder: Encoder, names: tuple[Hashable, ...], uses: Sequence[Use]) -> None:
    """That each kernel sees the columns that its user must have meant."""
    labels, kinds = names or tuple(range(len(encoder.kinds))), encoder.kinds
    any_is_named = any(use.columns for use in uses if use.is_kernel)
    for use in (use for use in uses if use.is_kernel):
        places = [p for p in use.places(names, len(kinds)) if use.columns or kinds[p] not in UNUSED]
        seen = ", ".join(f"{labels[place]!r} ({kinds[place]})" for place in places)
        texts = [labels[place] for place in places if kinds[place] in ("category", "identifier")]
        if texts and not use.compares and (use.columns is None or use.num_scales is not None):
            raise ValueError(
                f"The target's {use.name} would see {seen}, but the levels of {texts[0]!r} have no "
                f"distances. Put it on the other columns by .on(...), and add or multiply by "
                f"fp.kernels.Same().on({texts[0]!r}); or give the levels an order in columns=."
            )
        if use.num_scales not in (None, 0, len(places)):
            raise ValueError(
                f"The target's {use.name} has {use.num_scales} lengthscales or periods, but would "
                f"see {seen}. Give one number or one for each input, or give them by name."
            )
        for place, is_time in zip(
            places, np.resize(use.in_days or False, len(places)), strict=True
        ):
            if is_time and _UNITS.get(kinds[place]) != "time":
                raise ValueError(
                    f"The target's {use.name} has a length of time for {labels[place]!r}, which "
                    "holds no dates or durations. Give a number in that column's own unit."
                )
        is_mixed = len({_UNITS.get(kinds[place], kinds[place]) for place in places}) > 1
        is_open = use.compares or (use.num_scales == 0 and (is_mixed or any_is_named))
        if use.columns is None and len(places) > 1 and is_open:
            raise ValueError(
                f"It is unclear which columns the target's {use.name} is meant for, of {seen}. "
                f"Name them, as in {use.name}(...).on({labels[places[0]]!r})."
            )


class Inputs(NamedTuple):
    """Rows x that `encoder` made of a table with these column names."""

    encoder: Encoder
    names: tuple[Hashable, ...]
    x: np.ndarray

    @classmethod
    def read(
        cls, x: ArrayLike, uses: Sequence[Use], told: dict[int, Any] | None = None
    ) -> "Inputs":
        columns, names = frames.read_columns("x", x), column_names("x", x)
        if not columns or not len(columns[0].values):
            raise ValueError("x holds no rows of data. Pass at least one row and one column.")
        told, weights = as_used(columns, names, uses, told or {}), np.ones(len(columns[0].values))
        encoder, codes = choose_encoder(columns, weights, told, adapt=False)
        check_uses(encoder, names, uses)
        encoder = one_for_one(encoder, codes)
        return cls(encoder, names, np.asarray(encoder.features(codes)))

    @property
    def is_plain(self) -> bool:
        """Whether each input is a column's own number."""
        return not (self.encoder.coded and self.encoder.discrete.any())

    @property
    def blank(self) -> np.ndarray:
        """One row of zeros, with as many columns as the table."""
        return np.zeros((1, len(self.encoder.kinds)))

    def known(self, name: str, x: ArrayLike) -> np.ndarray:
        """The inputs of other rows, which may have no gap."""
        codes = self.encoder.read(x, self.names, name)
        if codes.has_unknowns:
            raise ValueError(f"{name} has a gap (NaN). Drop such rows or fill them in.")
        return np.asarray(self.encoder.features(codes.values))

    def taken_by(self, use: Use) -> tuple[Input, ...]:
        encoder, own = self.encoder, self.encoder.quantities.tolist()
        places = use.places(self.names, len(encoder.kinds)) if use.columns else own
        if lacking := [place for place in places if place not in own]:
            name = self.names[lacking[0]] if self.names else lacking[0]
            raise ValueError(
                f"The target's {use.name} is on {name!r}, which the recipe does not read as one "
                "input. Pass the target to fit, and no recipe."
            )
        return tuple(self._input(place, own.index(place), use) for place in places)

    def _input(self, column: int, place: int, use: Use) -> Input:
        encoder, values = self.encoder, self.x[:, place]
        origin = float(values.min()) if use.pivots and encoder.kinds[column] == "date" else 0.0
        values = values - origin
        is_code, flag, spread = encoder.kinds[column] == "category", None, ()
        if encoder.coded and column in encoder.flagged:
            flag = len(encoder.quantities) + encoder.flagged.tolist().index(column)
            present = values[self.x[:, flag] == 0]
            levels = (np.arange(_NUM_VALUES) + 0.5) / _NUM_VALUES
            spread = np.quantile(present if len(present) else values, levels, method="nearest")
            spread = tuple(np.random.default_rng(column).permutation(spread).tolist())
        # A power of two, so that like tables share their programs.
        size = 0.0625 if is_code else _RESOLUTION * (np.ptp(values) or 1)
        tolerance = use.compares * 2.0 ** math.floor(math.log2(size))
        return Input(place, is_code, tolerance, flag, spread, origin)

    def like(self, other: "Inputs") -> np.ndarray:
        """x as `other` would have read it. A column that only that one has is at its median."""
        own, theirs = self.encoder, other.encoder
        if len(own.flagged):
            raise ValueError("The target is conditioned on an x with gaps. Fill them in.")
        labels = [*map(bare, self.names or range(len(own.kinds)))]
        wanted = [*map(bare, other.names if self.names else ())] or labels
        codes = np.full((len(self.x), len(theirs.kinds)), np.nan)
        for column, values in zip(own.quantities, self.x.T, strict=True):
            place = wanted.index(labels[column]) if labels[column] in wanted else len(codes.T)
            if place < len(codes.T) and theirs.kinds[place] in UNUSED:
                continue
            if place >= len(codes.T) or _unit(own, column) != _unit(theirs, place):
                raise ValueError(
                    f"The target is conditioned on a column {labels[column]!r} "
                    f"({own.kinds[column]}), which the data lack. Give both the same columns."
                )
            known = {level: code for code, level in enumerate(theirs.levels[place])}
            table = [known.get(level, new_code(level)) for level in own.levels[column]]
            codes[:, place] = np.r_[table, -1][values.astype(int)] if table else values
        return np.asarray(theirs.features(np.where(np.isnan(codes), _fills(theirs), codes)))


def _unit(encoder: Encoder, column: int) -> tuple[str, bool]:
    return _UNITS.get(kind := encoder.kinds[column], kind), bool(encoder.levels[column])


def _fills(encoder: Encoder) -> np.ndarray:
    fills = np.zeros(len(encoder.kinds))
    fills[encoder.quantities] = encoder.fills
    return fills
