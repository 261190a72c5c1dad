"""Rows repeated up to one of a few sizes, so that data of nearly equal size share programs."""

import numpy as np


def padded_size(num_rows: int) -> int:
    """The next multiple of 16, or the next of eight sizes in each doubling if that is more."""
    step = max(16, (1 << (num_rows - 1).bit_length()) // 16)
    return -(-num_rows // step) * step


def padded(rows: np.ndarray) -> np.ndarray:
    """The rows, and then the first of them again."""
    return rows[np.arange(padded_size(len(rows))) % len(rows)]
