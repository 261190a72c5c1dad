"""What the repeated values of a target say: which of them may have a probability of their own."""

import math

import numpy as np

_MAX_FEW, _MAX_OUTCOMES, _COMMON, _MANY = 12, 64, 5, 20
_NUM_NEIGHBOURS = 5  # on each side
_NUM_FURTHER, _NEGLIGIBLE = 3, 0.03  # values past an end, and the rows expected at the last of them


def merged(y: np.ndarray) -> np.ndarray:
    """With values that differ only by rounding, as 0.1 + 0.2 and 0.3 do, made equal."""
    values, places = np.unique(y, return_inverse=True)
    size = np.maximum(np.abs(values), np.nanmedian(np.abs(values)))
    is_new = ~(np.diff(values, prepend=-np.inf) <= 1e-11 * size)
    return values[is_new][np.cumsum(is_new) - 1][places]


def is_tied(y: np.ndarray) -> bool:
    """Whether values repeat, and one of them makes up over a twentieth of y."""
    counts = np.unique(y, return_counts=True)[1]
    return bool(1 < len(counts) < len(y) / 2 and counts.max() > len(y) / 20)


def is_repeated(y: np.ndarray) -> np.ndarray:
    """A mask of the values that come too often to be mistakes."""
    _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    return counts[places] >= max(_COMMON, len(y) / 50)


def outcomes_of(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """All values if they are few; else any far commoner than its neighbours, and a floor of 0."""
    values, counts = np.unique(y, return_counts=True)
    if is_tied(y) and len(values) <= len(y) / 4:
        if (lattice := _lattice(values, counts)) is not None:
            return lattice
        if len(values) <= _MAX_FEW and np.mean(counts == 1) <= 0.5:
            return values
    least = max(_COMMON, len(y) / 50)
    for place in np.flatnonzero((least <= counts) & (counts < _MANY)):
        counts[place] = len(np.unique(x[y == values[place]], axis=0))  # a rerun is no evidence
    usual = _around(counts) / np.maximum(_around(np.ones(len(counts))), 1)
    is_common = counts >= np.maximum(least, 2.5 * usual + 2 * np.sqrt(usual))
    return values[is_common | ((values == 0) & (values[0] == 0))]


def _around(values: np.ndarray) -> np.ndarray:
    """The sum of each one's neighbours."""
    sums = np.convolve(values, np.ones(2 * _NUM_NEIGHBOURS + 1))
    return sums[_NUM_NEIGHBOURS:-_NUM_NEIGHBOURS] - values


def _lattice(values: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """Evenly spaced values, filled in and carried on past a rare end, but not below zero."""
    step = np.diff(values).min()
    places = (values - values[0]) / step
    if (
        len(values) < 3
        or places[-1] >= _MAX_OUTCOMES
        or np.abs(places - places.round()).max() > 1e-4
    ):
        return None
    if len(values) <= min(places[-1], _MAX_FEW) and counts.min() >= _COMMON:
        return None  # values in between would have shown up
    below, above = (int(np.sum(_further(own) > _NEGLIGIBLE)) for own in (counts[::-1], counts))
    below = min(below, int(values[0] / step + 1e-4)) if values[0] >= 0 else below
    lattice = values[0] + step * np.arange(-below, round(places[-1]) + above + 1)
    lattice[below + places.round().astype(int)] = values
    return lattice


def _further(counts: np.ndarray, size: int = _NUM_FURTHER) -> np.ndarray:
    """The rows to expect past the last value if the counts go on falling, having seen none."""
    mean = 0.6 * counts[-1] * min(counts[-1] / counts[-min(2, len(counts))], 1)
    return mean * np.exp(-mean) / 3.0 ** np.arange(size)


def expected_counts(counts: np.ndarray) -> np.ndarray:
    """With a fraction of a row for each value that was never seen."""
    found, seen = np.where(counts > 0, counts, 0.3), np.flatnonzero(counts)
    if len(seen):
        found[: seen[0]] = _further(counts[seen][::-1], seen[0])[::-1]
        found[seen[-1] + 1 :] = _further(counts[seen], len(counts) - seen[-1] - 1)
    return np.maximum(found, _NEGLIGIBLE)


def noise_floor(y: np.ndarray, spread: float, least: float) -> float:
    """On repeated values, a density above 1 / spacing would be a spike, not a forecast.

    Tied values get a floor of at least `least` times the spread, however finely they are spaced.
    """
    if not is_tied(y):
        return 1e-3 * spread
    spacing = np.diff(np.unique(y)).min()
    return max(spacing / math.sqrt(2 * math.pi), least * spread)
