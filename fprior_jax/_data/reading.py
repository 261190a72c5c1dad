"""Deciding how to read each column of a table, from its training rows."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._data import cells, clocks, text
from fprior_jax._data.cells import Column
from fprior_jax._data.columns import INDEX, bare, is_stored_index, position_of
from fprior_jax._data.encoder import (
    NUM_MIXED,
    UNUSED,
    WITH_LEVELS,
    Encoder,
    codes_of,
)
from fprior_jax._data.levels import GAP, NEW, is_rounded, level_codes, lost_level
from fprior_jax._data.wild import wild

KINDS = ("number", "date", "duration", "category", "ordered", "ignore")
MAX_INDICATORS = 64  # for one column. With more levels, they are target encoded
PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_WHY_UNUSED = {"ignore": "as you asked", "irrelevant": "no effect found in so few rows"}
_MIN_GAPS = 20  # from which a fit can learn what a gap means
_NUM_STAND_INS = 50
_NAMES_AN_ID = re.compile(rf"(.*[\W_])?(?i:id|uuid)|.*[a-z](Id|ID)|{INDEX.pattern}")


def overruled(given: Any, names: tuple[Hashable, ...], count: int) -> dict[int, Any]:
    """`fit`'s `columns`, checked, by position."""
    if given is None:
        return {}
    checks.instance("columns", given, Mapping, '{"postcode": "category"}')
    for column, kind in given.items():
        if not isinstance(kind, list | tuple):
            checks.one_of(f"columns[{column!r}], unless it is a list of levels,", kind, KINDS)
    return {position_of("columns", column, names, count): kind for column, kind in given.items()}


def choose_encoder(
    columns: list[Column],
    weights: np.ndarray,
    told: dict[int, Any],
    *,
    adapt: bool,
    plain: Sequence[int] = (),
    named: Sequence[int] = (),
    apart: Sequence[int] = (),
) -> tuple[Encoder, np.ndarray]:
    """The encoder, as far as x alone decides it, and the codes of the training rows.

    Args:
        columns, weights: The table, and how many times each row counts.
        told: How to read some of its columns, by position.
        adapt: Whether to compress wild values and add cycles to dates. A stated part forbids it.
        plain: Columns that must stay one rising input, as they have a direction.
        named, apart: Columns that a belief takes, and so are read whatever they hold; and those
            of them that get no input here.
    """
    read = [
        _kind_and_levels(c, told.get(p), adapt and p not in named) for p, c in enumerate(columns)
    ]
    kinds, levels = map(tuple, zip(*read, strict=True))
    lost = tuple(map(lost_level, columns, levels))
    rounded = tuple(bool(own) and is_rounded(c) for c, own in zip(columns, levels, strict=True))
    zones = tuple(
        _clock(column, adapt and place not in (*plain, *named)) if kinds[place] == "date" else None
        for place, column in enumerate(columns)
    )
    parts = zip(columns, kinds, levels, lost, rounded, zones, strict=True)
    codes = np.column_stack([codes_of("x", *part) for part in parts])
    order = [place for place in range(len(columns)) if place not in apart]
    if adapt:
        kinds = tuple(
            kind if place in named else _or_why_unused(kind, codes[:, place])
            for place, kind in enumerate(kinds)
        )
        if isinstance(columns[0].name, str):  # so that the order of a frame's columns is no matter
            order.sort(key=lambda place: str(bare(columns[place].name)))
    if all(kinds[place] in UNUSED for place in order):
        reasons = ", ".join(f"{c.name!r}: {k}" for c, k in zip(columns, kinds, strict=True))
        raise ValueError(f"x has no column to learn from ({reasons}). Overrule one with columns=.")
    categories = [place for place in order if kinds[place] == "category"]
    gaps = np.where(np.isin(np.arange(len(kinds)), categories), codes == GAP, np.isnan(codes))
    quantities = [place for place in order if kinds[place] not in (*UNUSED, "category")]
    dates = [p for p in quantities if adapt and kinds[p] == "date" and p not in plain]
    cycles = [(p, period, s) for p in dates for period in _periods(codes[:, p]) for s in (0, 0.25)]
    marks = [(p, level) for p in categories for level in _indicated(codes[:, p], weights)]
    cyclic, indicated = np.reshape(cycles, (-1, 3)).T, np.reshape(marks, (-1, 2)).T
    encoder = Encoder(
        kinds,
        tuple(() if kind in UNUSED else own for kind, own in zip(kinds, levels, strict=True)),
        lost_levels=lost,
        rounded=rounded,
        clocks=zones,
        quantities=np.array(quantities, np.int32),
        fills=np.array([np.median(present(codes[:, place])) for place in quantities]),
        limits=np.reshape([_limits(codes[:, place], adapt) for place in quantities], (-1, 2)).T,
        flagged=np.array([p for p in quantities if 0 < gaps[:, p].mean() < 1], np.int32),
        cyclic=cyclic[0].astype(np.int32),
        cycles=cyclic[1:],
        indicated=indicated[0].astype(np.int32),
        indicators=indicated[1].astype(float),
        pooled=(),
        knows_gaps=weights @ gaps >= _MIN_GAPS,
        stand_ins=_stand_ins(codes, kinds, [*order, *apart], _NUM_STAND_INS),
    )
    return encoder, codes


def one_for_one(
    encoder: Encoder, codes: np.ndarray, places: Sequence[int] | None = None
) -> Encoder:
    """The encoder whose inputs are the codes of these columns, or of all that are in use."""
    kinds, none = encoder.kinds, np.zeros(0, np.int32)
    own = [p for p in (range(len(kinds)) if places is None else places) if kinds[p] not in UNUSED]
    has_gaps = np.isnan(codes).any(axis=0)
    return encoder.replace(
        quantities=np.array(own, np.int32),
        fills=np.array([np.median(present(codes[:, place])) for place in own]),
        limits=np.tile([[-np.inf], [np.inf]], len(own)),
        flagged=np.array([place for place in own if has_gaps[place]], np.int32),
        cyclic=none,
        cycles=np.zeros((2, 0)),
        indicated=none,
        indicators=np.zeros(0),
        pooled=(),
        knows_gaps=np.zeros(len(kinds), bool),
        stand_ins=_stand_ins(codes, kinds, own, NUM_MIXED),
        coded=True,
    )


def with_new_levels(encoder: Encoder, columns: list[Column], codes: np.ndarray) -> Encoder:
    """With those of these rows after the ones that it has, whose codes stay as they are."""

    def levels(place: int, own: tuple[str, ...]) -> tuple[str, ...]:
        if encoder.kinds[place] != "category":
            return own
        new = cells.as_levels(columns[place]).rows(codes[:, place] <= NEW)
        return (*own, *sorted(cells.used_texts(new)))

    return encoder.replace(levels=tuple(map(levels, range(len(columns)), encoder.levels)))


def as_fitted(encoder: Encoder, columns: list[Column], names: tuple[Hashable, ...]) -> cells.Table:
    """With the names, kinds and spellings that were fitted, which a file or an array may lack."""

    def restored(place: int, column: Column) -> Column:
        kind, levels = encoder.kinds[place], encoder.levels[place]
        if kind == "identifier" and column.kind == "text":
            return column._replace(kind="category")
        if kind in UNUSED:
            return column
        if kind not in WITH_LEVELS:  # the rows in use have been checked, so any word is in another
            texts = ("" if isinstance(text.value_of(own), str) else own for own in column.levels)
            return text.as_quantity("x", column._replace(levels=tuple(texts)), kind)
        known = levels, encoder.lost_levels[place], encoder.rounded[place]
        codes, own = level_codes("x", column, "category", *known), cells.as_levels(column)
        if kind == "ordered" and np.any(codes <= NEW):  # only the column itself can rank those
            return column
        items = [
            levels[code] if code >= 0 else own.levels[int(value)] if code <= NEW else None
            for code, value in zip(codes.astype(int), own.values, strict=True)
        ]
        return cells.of_levels(column.name, kind, items, levels if kind == "ordered" else None)

    named = [own._replace(name=names[p] if names else p) for p, own in enumerate(columns)]
    return cells.Table([restored(place, own) for place, own in enumerate(named)], names)


def with_new_limits(encoder: Encoder, codes: np.ndarray) -> Encoder:
    """Draws in the wild values of columns that had none before."""
    found = np.reshape([_limits(codes[:, place], True) for place in encoder.quantities], (-1, 2)).T
    return encoder.replace(limits=np.where(np.isfinite(encoder.limits), encoder.limits, found))


def _kind_and_levels(column: Column, told: Any, adapt: bool) -> tuple[str, tuple[str, ...]]:
    if told in UNUSED:
        return told, ()
    if told is None and is_stored_index(column.name):
        return "identifier", ()
    text.check_readable(column)
    if isinstance(told, list | tuple):
        return "ordered", _listed_levels(column, told)
    kind = told or (text.kind_of_text("x", column) if column.kind == "text" else column.kind)
    if told is None and _identifies_rows(column, kind, adapt):
        return "identifier", ()
    if told is None and adapt and _needs_every_digit(column):
        kind = "category"
    if kind not in WITH_LEVELS:
        return kind, ()
    if kind == "ordered" and column.kind in ("text", "category"):
        raise ValueError(
            f"columns says that {column.name!r} is ordered, but not in which order. Give its "
            f"levels as a list, from low to high: they are {list(column.levels[:10])}."
        )
    if kind == "category":
        return kind, tuple(sorted(cells.used_texts(cells.as_levels(column))))
    levels = cells.as_levels(column).levels  # among numbers, a word has no rank
    return kind, tuple(own for own in levels if column.levels or not cells.reads_as_gap(own))


def _listed_levels(column: Column, told: Sequence[Any]) -> tuple[str, ...]:
    levels = tuple(dict.fromkeys(map(cells.level_text, told)))
    if (is_new := level_codes("x", column, "category", levels) <= NEW).any():
        raise ValueError(
            f"columns lists the levels of {column.name!r}, but lacks "
            f"{cells.used_texts(cells.as_levels(column).rows(is_new))[0]!r}. Add it in its place."
        )
    return levels


def _identifies_rows(column: Column, kind: str, adapt: bool) -> bool:
    """A level for each row; or whole numbers that never repeat, under a name such as "id"."""
    is_named = isinstance(column.name, str) and _NAMES_AN_ID.fullmatch(column.name.strip())
    if kind == "number" and adapt and is_named and not text.names_a_time(column.name):
        values = present(column.values)
        return bool(np.all(values == values.round())) and _never_repeats(column)
    if kind != "category" or not _never_repeats(column):
        return False
    text.check_is_no_time("x", column)
    return True


def _never_repeats(column: Column) -> bool:
    column = cells.as_levels(column)
    counts = np.bincount(present(column.values).astype(int), minlength=len(column.levels) or 1)
    counts = counts[[not cells.reads_as_gap(own) for own in column.levels or ("",)]]
    return bool(counts.sum() >= max(10, len(column.values) / 2) and counts.max() == 1)


def _needs_every_digit(column: Column) -> bool:
    """Whether it holds integers that repeat, and that are too long for floats to tell apart."""
    if column.kind != "number" or column.cells is None:
        return False
    long = [int(cell) for cell in column.cells if cells.is_long_integer(cell)]
    return len({*map(float, long)}) < len({*long}) < len(long)


def _clock(column: Column, may_cycle: bool) -> clocks.Clock:
    """The column's own if it gets cycles, which follow that. Otherwise only elapsed time counts."""
    column = text.as_quantity("x", column, "date")
    if (own := clocks.clock_of(column)) == clocks.NAIVE:
        return own
    return own if may_cycle and _periods(clocks.on_clock("x", column, own)) else clocks.UTC


def _or_why_unused(kind: str, codes: np.ndarray) -> str:
    """A constant number stays in, as later rows may vary."""
    if kind in UNUSED or len(np.unique(codes)) > 1:
        return kind
    if np.isnan(codes[0]) or (kind == "category" and codes[0] == GAP):
        return "empty"
    return kind if kind == "number" else "constant"


def present(values: np.ndarray) -> np.ndarray:
    return np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]


def _limits(values: np.ndarray, adapt: bool) -> tuple[float, float]:
    if not (adapt and (found := wild(values)).any()):
        return -np.inf, np.inf
    return np.nanmin(values[~found]), np.nanmax(values[~found])


def _periods(days: np.ndarray) -> list[float]:
    """Those of the calendar that the dates go round twice, in steps of under a third."""
    days = np.unique(present(days))
    step = np.diff(days).min(initial=np.inf)
    return [period for period in PERIODS.values() if 3 * step < period < np.ptp(days) / 2]


def _indicated(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The levels that get an input: one of two, all of a few, or the common ones of many."""
    levels, places = np.unique(codes, return_inverse=True)
    if len(levels) <= MAX_INDICATORS:
        return levels[1:] if len(levels) == 2 else levels
    return levels[np.bincount(places, weights) > weights.sum() / MAX_INDICATORS]


def _stand_ins(
    codes: np.ndarray, kinds: tuple[str, ...], order: list[int], count: int
) -> np.ndarray:
    """Evenly spread quantiles of each column, shuffled. A new level is like any known one."""
    random, found = np.random.default_rng(0), np.zeros((count, len(kinds)))
    shares = (np.arange(count) + 0.5) / count
    for place in order:
        values = present(codes[:, place])
        values = np.unique(values) if kinds[place] == "category" else np.sort(values)
        found[:, place] = values[(random.permutation(shares) * len(values)).astype(int)]
    return found


def in_words(encoder: Encoder, place: int) -> str:
    """How one column is read."""
    kind, count = encoder.kinds[place], len(encoder.levels[place])
    if kind in UNUSED:
        return f"not used ({_WHY_UNUSED.get(kind, kind)})"
    words = [f"{kind}, {count:,} levels" if count else kind]
    if place in encoder.flagged or np.any(encoder.indicators[encoder.indicated == place] == GAP):
        words.append("gaps marked")
    if np.isfinite(encoder.limits[:, encoder.quantities == place]).any():
        words.append("wild values drawn in")
    periods = encoder.cycles[0, encoder.cyclic == place]
    words += [
        f"time of {name}" for name, days in PERIODS.items() if np.isclose(periods, days).any()
    ]
    if periods.size and isinstance(zone := encoder.clocks[place], str) and zone:
        words.append(f"in {zone}")
    if any(own.column == place for own in encoder.pooled):
        words.append(f"target encoded by {'level' if count else 'value'}")
    return ", ".join(words)
