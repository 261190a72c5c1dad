"""The ranks of a table's values, and the same as a piecewise linear function of each column."""

import numpy as np

_NUM_KNOTS = 129


def middle_ranks(values: np.ndarray) -> np.ndarray:
    """Along the first axis, from 1, with ties at their mean and NaN left as it is.

    It is SciPy's `rankdata`, whose module takes over half a second to import.
    """
    columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
    order, places = columns.argsort(), np.arange(len(values))
    ordered = np.take_along_axis(columns, order, 1)
    is_first = np.c_[np.ones(len(columns), bool), ordered[:, 1:] != ordered[:, :-1]]
    first = np.maximum.accumulate(np.where(is_first, places, 0), axis=1)
    is_last = np.roll(is_first, -1, axis=1)
    last = np.minimum.accumulate(np.where(is_last, places, len(values))[:, ::-1], axis=1)[:, ::-1]
    ranks = np.empty(columns.shape)
    np.put_along_axis(ranks, order, (first + last) / 2 + 1, 1)
    return np.where(columns == columns, ranks, np.nan).T.reshape(values.shape)


def knots_and_ranks(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each is (columns, knots): rising values of a column, and their middle ranks, from 0 to 1.

    The knots that a column does not need lie beyond its values, and repeat the last rank.
    """
    found = np.reshape([_of_column(values) for values in x.T], (-1, 2, _NUM_KNOTS))
    return found[:, 0], found[:, 1]


def _of_column(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, counts = np.unique(values.astype(np.float32), return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    ranks = (ranks - ranks[0]) / (np.ptp(ranks) or 1)
    if len(distinct) > _NUM_KNOTS:
        kept = np.unique(np.searchsorted(ranks, np.linspace(0, 1, _NUM_KNOTS)))
        distinct, ranks = distinct[kept], ranks[kept]
    spare = distinct[-1] + (1 + abs(distinct[-1])) * np.arange(1, _NUM_KNOTS - len(distinct) + 1)
    return np.r_[distinct, spare], np.pad(ranks, (0, len(spare)), "edge")
