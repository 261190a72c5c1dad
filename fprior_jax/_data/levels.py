"""A column's cells as positions among the levels that were fitted."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fprior_jax._core.errors import warn
from fprior_jax._data.cells import MAX_EXACT, Column, as_levels, looked_up, reads_as_gap, used_texts
from fprior_jax._data.text import folded, value_of

GAP, NEW = -1, -2  # the code of a category's missing level, and the greatest of one not seen
_LOST_IN_CSV = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}


def new_code(level: str) -> int:
    """That of a level which was not seen. Two such levels nearly always get different codes."""
    return NEW - zlib.crc32(level.encode(errors="surrogatepass")) % 2**18


def lost_level(column: Column, levels: tuple[str, ...]) -> int | None:
    """The one level that pandas' read_csv turns into a gap, unless the column has true gaps."""
    lost = [place for place, level in enumerate(levels) if level in _LOST_IN_CSV]
    if len(lost) != 1:
        return None
    is_intact = column.kind == "ordered" or levels[lost[0]] in used_texts(as_levels(column))
    return None if is_intact and np.isnan(column.values).any() else lost[0]


def level_codes(
    name: str,
    column: Column,
    kind: str,
    levels: tuple[str, ...],
    lost: int | None = None,
    rounded: bool = False,
) -> np.ndarray:
    """A file may have turned the level "007" into 7, or True into 1.0, so values match too.

    A gap is taken for the level `lost`. A word such as "NA" that is no level counts as a gap.
    `rounded` says that the levels were floats, which long integers must become as well.
    """
    lost = None if column.kind == "ordered" else lost  # which came with its levels
    by_value = _by_value(name, column, levels, rounded or is_rounded(column))
    column, places = as_levels(column), {level: place for place, level in enumerate(levels)}
    found = [
        places[own] if own in places else by_value(own, GAP if reads_as_gap(own) else new_code(own))
        for own in column.levels
    ]
    codes = looked_up(column, found)
    _warn_of_spelling(column.rows(codes < 0), levels)
    if lost is not None and np.isnan(codes).any():
        codes = np.nan_to_num(codes, nan=lost)
        warn(
            f"Column {column.name!r} of {name} has gaps, which are taken for its level "
            f"{levels[lost]!r}, as readers of CSV turn that into one. To tell the two apart, "
            'rename the level, or read the file with keep_default_na=False and na_values=[""].',
            UserWarning,
        )
    return (
        np.nan_to_num(codes, nan=GAP) if kind == "category" else np.where(codes < 0, np.nan, codes)
    )


def is_rounded(column: Column) -> bool:
    """Whether it holds floats so large that they may be integers without their last digits."""
    is_float = column.kind == "number" and column.cells is None
    return is_float and bool(np.any(abs(column.values) >= MAX_EXACT))


def _by_value(
    name: str, column: Column, levels: tuple[str, ...], rounds: bool
) -> Callable[[str, int], int]:
    """A level's position, or else a default. With `rounds`, long integers compare as floats."""
    values = [value_of(level) for level in levels]
    long = {value for value in values if isinstance(value, int)}
    if rounds and len({*map(float, long)}) < len(long):
        raise ValueError(
            f"Column {column.name!r} of {name} holds floats, which cannot tell its long integers "
            'apart. Read it as text or as integers, such as pandas\' "Int64".'
        )

    def key(value: Any) -> Any:
        return float(value) if rounds and isinstance(value, int) else value

    places = {key(value): place for place, value in enumerate(values)}
    return lambda level, unknown: places.get(key(value_of(level)), unknown)


def look_alikes(levels: Iterable[str]) -> tuple[str, str] | None:
    """The first two that may be two spellings of one."""
    seen: dict[str, str] = {}
    for level in levels:
        if (first := seen.setdefault(folded(level), level)) != level:
            return first, level
    return None


def _warn_of_spelling(new: Column, levels: tuple[str, ...]) -> None:
    texts = used_texts(new)
    known = {folded(level): level for level in levels} if texts else {}
    if (level := next((text for text in texts if folded(text) in known), None)) is not None:
        warn(
            f"Column {new.name!r} has the level {level!r}, which counts as unknown, though it "
            f"differs from {known[folded(level)]!r} only in case, spacing or the like. Respell it "
            "if they are the same.",
            UserWarning,
        )
