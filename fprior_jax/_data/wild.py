"""Values so far from all the others that they are probably mistakes or codes."""

from typing import Any

import numpy as np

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


def in_words(values: np.ndarray, found: np.ndarray, rows: Any) -> str:
    """`rows` holds the user's number for each row."""
    first, count, usual = np.argmax(found), int(found.sum()), values[~found]
    return (
        f"{count} wild value{'s' * (count > 1)} ({values[first]:g} in row {rows[first]}, where "
        f"the rest lie from {np.nanmin(usual):.4g} to {np.nanmax(usual):.4g})"
    )
