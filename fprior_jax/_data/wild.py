"""Values so far from all the others that they are probably mistakes or codes."""

from typing import Any

import numpy as np

from fprior_jax._data.cells import Column

_JUMP = 5  # a wild value is this many times as far from the median as any ordinary one
_MIN_ROWS = 12


def wild(values: np.ndarray) -> np.ndarray:
    """A mask of at most a twentieth of a vector's values. A gap is never wild."""
    present = values[~np.isnan(values)]
    if len(present) < _MIN_ROWS:
        return np.zeros(len(values), bool)
    distances = np.abs(values - np.median(present))
    ordered = np.sort(distances[distances > 0])  # a column that is mostly zeros has a spread too
    largest = ordered[-max(1, len(ordered) // 20) - 1 :]
    jumps = np.flatnonzero(largest[1:] / _JUMP > largest[:-1])
    if len(ordered) < _MIN_ROWS - 1 or not len(jumps):
        return np.zeros(len(values), bool)
    return distances > largest[jumps[0]]


def wild_targets(values: np.ndarray) -> np.ndarray:
    """The same, less the large amounts that a long tail explains: their logarithms are ordinary."""
    found = wild(values)
    if not found.any() or np.nanmin(values) < 0:
        return found
    logs = np.log(np.where(values > 0, values, np.nan))
    usual = logs[~found & (values > 0)]
    if not len(usual):
        return found
    middle, upper = np.quantile(usual, [0.5, 0.9])
    return found & ~(np.abs(logs - middle) < 4.5 * (upper - middle))


def is_explained(found: np.ndarray, columns: list[Column]) -> bool:
    """Whether the marked rows gather in some column, far more than chance would have them."""

    def log_chance(column: Column) -> float:
        values = np.nan_to_num(column.values, nan=-np.inf)
        own = values[found]
        if column.levels:
            return np.log(np.isin(values, own).mean()) * (len(own) - len(np.unique(own)))
        share = np.mean((own.min() <= values) & (values <= own.max()))
        return np.log(share) * (len(own) - 1) + np.log(len(own))

    return any(log_chance(column) < np.log(0.01 / len(columns)) for column in columns)


def in_words(values: np.ndarray, found: np.ndarray, rows: Any) -> str:
    """`rows` holds the user's number for each row."""
    first, count, usual = np.argmax(found), int(found.sum()), values[~found]
    return (
        f"{count} wild value{'s' * (count > 1)} ({values[first]:g} in row {rows[first]}, where "
        f"the rest lie from {np.nanmin(usual):.4g} to {np.nanmax(usual):.4g})"
    )
