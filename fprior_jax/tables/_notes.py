"""What a user should be told about a table that has been read."""

from typing import Any

import numpy as np

from fprior_jax._data import wild
from fprior_jax._data.cells import Column
from fprior_jax._data.columns import is_stored_index
from fprior_jax._data.encoder import Encoder
from fprior_jax._data.levels import NEW, look_alikes

_WHY_LEFT_OUT = {
    "empty": "no value",
    "constant": "one value",
    "identifier": "another label in every row",
}
_NUM_NAMED = 5


def left_out(columns: list[Column], encoder: Encoder) -> list[str]:
    found = []
    for kind, why in _WHY_LEFT_OUT.items():
        names = [c.name for c, own in zip(columns, encoder.kinds, strict=True) if own == kind]
        if names := [repr(name) for name in names if not is_stored_index(name)]:
            more = f" and {len(names) - _NUM_NAMED:,} more" * (len(names) > _NUM_NAMED)
            found.append(f"{', '.join(names[:_NUM_NAMED])}{more} ({why})")
    if not found:
        return []
    return [
        f"These columns of x are left out: {'; '.join(found)}. To use one, give its kind in "
        'columns=; to silence this, give it as "ignore".'
    ]


def odd_levels(columns: list[Column], encoder: Encoder) -> list[str]:
    notes = []
    for column, levels, is_rounded in zip(columns, encoder.levels, encoder.rounded, strict=True):
        if pair := look_alikes(levels):
            notes.append(
                f"Column {column.name!r} has the levels {pair[0]!r} and {pair[1]!r}, which count "
                "as two. Respell one if they are the same."
            )
        if is_rounded:
            notes.append(
                f"Column {column.name!r} holds floats, in which integers so long lose their last "
                'digits and may merge. Read it as text or as integers, such as pandas\' "Int64".'
            )
    return notes


def unknown_cells(columns: list[Column], codes: np.ndarray, encoder: Encoder) -> list[str]:
    flagged = np.r_[encoder.flagged, (encoder.stated or encoder).flagged]
    unknown = np.setdiff1d(encoder.sources[encoder.unknown(codes).any(axis=0)], flagged)
    is_new = np.isin(np.arange(len(columns)), unknown)
    is_new &= ~encoder._has_levels | np.any(codes <= NEW, axis=0)
    return [
        f"Column {columns[place].name!r} has "
        f"{'a new level' if encoder._has_levels[place] else 'its first gap'}, for which the "
        "network has no input. To learn what it means, call fit."
        for place in np.flatnonzero(is_new)
    ]


def wild_inputs(
    columns: list[Column], codes: np.ndarray, encoder: Any, rows: np.ndarray
) -> list[str]:
    found = [
        f"column {columns[place].name!r} has {wild.in_words(codes[:, place], mask, rows)}"
        for place in encoder.quantities
        if (mask := wild.wild(codes[:, place])).any()
    ]
    if not found:
        return []
    outcome = "Such values are fitted as they are, and may spoil the other rows."
    if np.isfinite(encoder.limits).any():
        outcome = "Such values are drawn in towards the rest. If they mean 'missing', use NaN."
    more = f"; and so have {len(found) - 3} more" * (len(found) > 3)
    return [f"In x, {'; '.join(found[:3])}{more}. {outcome}"]


def wild_targets(name: str, values: np.ndarray, columns: list[Column]) -> list[str]:
    """Of one target, with NaN in the rows that are left out."""
    if not (found := wild.wild(values)).any():
        return []
    x = np.transpose([column.values for column in columns])
    if not (found := found & wild.outliers(values, x)).any():
        return []
    rows = np.flatnonzero(found)
    listed = ", ".join(map(str, rows[:_NUM_NAMED])) + " and more" * (len(rows) > _NUM_NAMED)
    return [
        f"{name} has {wild.in_words(values, found, range(len(values)))}. Such values are kept, and "
        f"may move the mean. If one is a typo, pass mask= with False in its row: {listed}."
    ]


def copies(codes: np.ndarray, y: np.ndarray) -> list[str]:
    """Rows of few values agree by chance, so they are compared with shuffled columns."""
    table = np.nan_to_num(np.column_stack([codes, y]), nan=np.pi * 1e300)
    if table.shape[1] > 2000:  # images
        return []
    counts = []
    for rows in (table, np.random.default_rng(0).permuted(table, axis=0)):
        counts.append(len(rows) - len({hash(row.tobytes()) for row in rows}))
    if counts[0] <= max(10 * counts[1], len(table) / 100):
        return []
    return [
        f"{counts[0]} of the {len(table)} rows are exact copies of others. Each counts as new "
        "evidence, which narrows the intervals. Unless they are separate observations, drop them."
    ]
