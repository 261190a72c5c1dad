"""Groups of rows whose exact evidences, added up, stand in for that of a table too large for one.

Groups of neighbours show a kernel's fine detail, which a random subset of rows is too sparse to
see. One random group shows its long range, of which the others may say nothing.
"""

import math

import numpy as np

MAX_WHOLE, _MAX_ROWS = 1000, 8192
_MAX_ENTRIES = 500_000  # in all the blocks' covariances


def blocks_of(x: np.ndarray) -> np.ndarray:
    """Distinct rows of x, (blocks, size). x is in units of the kernel's reach."""
    rows, used = np.random.default_rng(0).permutation(len(x)), min(len(x), _MAX_ROWS)
    count = 1 if used <= MAX_WHOLE else math.ceil(used**2 / _MAX_ENTRIES)
    scattered, others = np.split(rows, [used // count])
    near = np.random.default_rng(0).permutation(_neighbours(x, others, len(scattered)))
    return np.vstack([scattered, near[: count - 1]])


def _neighbours(x: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """The leaves of a k-d tree, (groups, size)."""
    if (count := len(rows) // size) <= 1:
        return rows[: count * size].reshape(count, size)
    rows = rows[np.argsort(x[rows, x[rows].std(axis=0).argmax()], kind="stable")]
    return np.concatenate([_neighbours(x, r, size) for r in np.split(rows, [count // 2 * size])])
