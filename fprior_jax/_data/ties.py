"""What the repeated values of a target say: that it has few, or that it piles up at a limit."""

import math

import numpy as np

_MAX_FEW, _MAX_OUTCOMES, _COMMON, _MANY = 12, 64, 5, 20


def merged(y: np.ndarray) -> np.ndarray:
    """With values that differ only by rounding, as 0.1 + 0.2 and 0.3 do, made equal."""
    values, places = np.unique(y, return_inverse=True)
    is_new = ~(np.diff(values, prepend=-np.inf) <= 1e-11 * np.nanmax(np.abs(y)))
    return values[is_new][np.cumsum(is_new) - 1][places]


def is_tied(y: np.ndarray) -> bool:
    """Whether values repeat, and one of them makes up over a twentieth of y."""
    counts = np.unique(y, return_counts=True)[1]
    return bool(1 < len(counts) < len(y) / 2 and counts.max() > len(y) / 20)


def outcomes_of(y: np.ndarray) -> np.ndarray | None:
    """The values that y can take, if they are few.

    If some are rare, others will turn up. So evenly spaced ones are filled in, and carried on past
    a rare end; and uneven ones are not taken for few.
    """
    values, counts = np.unique(y, return_counts=True)
    if not is_tied(y) or len(values) > len(y) / 4:
        return None
    if counts.min() >= _COMMON and len(values) <= _MAX_FEW:
        return values
    step = np.diff(values).min()
    places = (values - values[0]) / step
    if places[-1] >= _MAX_OUTCOMES or np.abs(places - places.round()).max() > 1e-4:
        return None
    last = round(places[-1])
    below, above = max(3, last // 2) * (counts[[0, -1]] < _COMMON)
    below = min(below, int(values[0] / step + 1e-4)) if values[0] >= 0 else below
    lattice = values[0] + step * np.arange(-below, last + above + 1)
    lattice[below + places.round().astype(int)] = values
    return lattice


def limits_of(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, if y piles up there; or else infinities."""
    values, counts = np.unique(y, return_counts=True)
    for end in (0, -1):  # a best point that was tried a few more times is no limit
        if counts[end] < _MANY:
            counts[end] = len(np.unique(x[y == values[end]], axis=0))

    def is_pile(counts: np.ndarray) -> bool:
        next_ones = counts[1:-1][:3]
        return len(values) > 1 and counts[0] >= max(_COMMON, len(y) / 50, *(2.5 * next_ones))

    is_amount = values[0] == 0 and len(values) > _MAX_FEW and np.median(y) < 0.8 * np.mean(y)
    low = values[0] if is_pile(counts) or is_amount else -np.inf
    return low, values[-1] if is_pile(counts[::-1]) else np.inf


def noise_floor(y: np.ndarray, spread: float, least: float) -> float:
    """On repeated values, a density above 1 / spacing would be a spike, not a forecast.

    Tied values get a floor of at least `least` times the spread, however finely they are spaced.
    """
    if not is_tied(y):
        return 1e-3 * spread
    spacing = np.diff(np.unique(y)).min()
    return max(spacing / math.sqrt(2 * math.pi), least * spread)
