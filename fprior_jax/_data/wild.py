"""Values so far from all the others that they are probably mistakes or codes."""

from typing import Any

import numpy as np

_JUMP = 5  # a wild value is this many times as far from the median as any ordinary one
_MIN_ROWS = 12
# An outlier lies this many times as far from the median as nine in ten values do, which under a
# Gaussian is 6.6 standard deviations; and the logarithm of a large amount, 4.1.
_FENCE, _LOG_FENCE = 4.0, 3.2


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


def outliers(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A mask of the targets far from the rest, unless a long tail or a column explains them."""
    values, none = np.unique(y[~np.isnan(y)]), np.zeros(len(y), bool)
    if len(values) < _MIN_ROWS:  # as with a 55 among ratings
        found = wild(y)
        return found if found.any() and not _is_explained(found, x, ~np.isnan(y)) else none
    middle = np.median(values)
    found = np.abs(y - middle) / _FENCE > np.quantile(np.abs(values - middle), 0.9, method="lower")
    if np.quantile(values, 0.05, method="higher") >= 0:
        upper = np.quantile(values, 0.9, method="lower")
        found &= (y < middle) | (y / middle > (upper / middle) ** _LOG_FENCE)
    return none if not found.any() or _is_explained(found, x, ~np.isnan(y)) else found


def _is_explained(found: np.ndarray, x: np.ndarray, present: np.ndarray) -> bool:
    """Whether they are most of a column's range or levels, and chance would not gather them so."""
    if x.ndim != 2 or not x.size:
        return False
    count = int(found.sum())

    def gathers(column: np.ndarray) -> bool:
        own, all_rows = np.unique(column[found]), column[present]
        sizes = np.sum((own[0] <= all_rows) & (all_rows <= own[-1])), np.isin(all_rows, own).sum()
        log_shares = np.log(sizes) - np.log(len(all_rows))
        log_chances = log_shares * [count - 1, count - len(own)] + np.log(count)
        return any(np.less(sizes, 2 * count) & (log_chances < np.log(0.01 / x.shape[1])))

    return any(map(gathers, np.nan_to_num(x, nan=-np.inf).T))


def tamed(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Targets with a gap at each outlier, from which to take their units."""
    table = y.reshape(len(y), -1)
    return np.transpose([np.where(outliers(own, x), np.nan, own) for own in table.T]).reshape(
        y.shape
    )


def in_words(values: np.ndarray, found: np.ndarray, rows: Any) -> str:
    """`rows` holds the user's number for each row."""
    first, count, usual = np.argmax(found), int(found.sum()), values[~found]
    return (
        f"{count} wild value{'s' * (count > 1)} ({values[first]:g} in row {rows[first]}, where "
        f"the rest lie from {np.nanmin(usual):.4g} to {np.nanmax(usual):.4g})"
    )
