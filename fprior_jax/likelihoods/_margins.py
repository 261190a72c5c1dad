"""What `Semicontinuous` takes from y: its units, and the prior weights of its parts."""

from typing import Any, NamedTuple, Self

import numpy as np

from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax._data.ties import expected_counts
from fprior_jax.distributions import Warping

NONE = -60.0  # the log odds of a part that a target lacks
_UNSEEN = 0.05  # the rows that the continuous part counts as having, if it has none
_LEAST_ROWS = 40  # an outlier among fewer counts as one among so many, and so spoils no interval
_NUM_KERNELS, _BANDWIDTH = 4, 0.3  # the second is a share of an outlier's distance from the rest


@saved()
class Margins(NamedTuple):
    """Each field has the targets along its last axis."""

    unit: Any  # a power of two, so that dividing by it is exact
    spread: Any
    knee: Any
    shift: Any  # these two standardise the continuous part
    scale: Any
    limits: Any  # (2, targets): outcomes that no y passes, or infinities
    odds: Any  # the log odds of any outcome
    freedom: Any  # how much those may vary with x: not at all, if every y is an outcome
    outcomes: Any  # these four are (outcomes, targets)
    tolerances: Any
    log_counts: Any
    places: Any  # standardised ranks
    rarity: Any  # the log odds of an outlier
    centres: Any  # these three are (kernels, targets)
    widths: Any
    log_shares: Any

    def in_unit(self) -> Self:
        """Of y over `unit`."""
        names = "spread", "knee", "limits", "outcomes", "tolerances", "centres", "widths"
        own = {name: getattr(self, name) / self.unit for name in names}
        divisor = (self.knee > 0) + (self.knee == 0) * self.unit  # a warping's are in knees
        return self._replace(**own, shift=self.shift / divisor, scale=self.scale / divisor)


def margins_of(
    y: np.ndarray, weights: np.ndarray, outcomes: Array, knee: Array, outliers: Array
) -> Margins:
    """Of y (rows, targets), which may have gaps."""
    count = y.shape[1]
    settings: Any = (
        _each("outcomes", outcomes, count),
        knee + np.zeros(count),
        _each("outliers", outliers, count),
    )
    each = [
        _of_target(own[~np.isnan(own)], weights[~np.isnan(own)], *others)
        for own, *others in zip(y.T, *settings, strict=True)
    ]

    def stacked(name: str) -> np.ndarray:
        """A target with fewer entries repeats its last, with no weight."""
        parts = [np.asarray(getattr(own, name), float) for own in each]
        if parts[0].ndim:
            how: Any = {"constant_values": NONE} if name.startswith("log_") else {"mode": "edge"}
            longest = max(map(len, parts))
            parts = [np.pad(part, (0, longest - len(part)), **how) for part in parts]
        return np.stack(parts, axis=-1)

    return Margins(*map(stacked, Margins._fields))


def _each(name: str, values: Array, count: int) -> list[np.ndarray]:
    if values.ndim == 2 and values.shape[1] != count:
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but y has {count}. Give one list, or a column "
            "for each target."
        )
    columns = [values] * count if values.ndim == 1 else values.T
    return [np.sort(own[~np.isnan(own)]) for own in columns]


def _of_target(
    y: np.ndarray, weights: np.ndarray, outcomes: np.ndarray, knee: float, outliers: np.ndarray
) -> Margins:
    outcomes, is_usual = np.unique(outcomes), ~np.isin(y, outliers)
    size = float(np.median(np.abs(np.unique(y[is_usual])))) if is_usual.any() else 0
    tolerances = 3e-7 * np.maximum(np.abs(outcomes), 1e-3 * size)  # as y is sampled in float32
    is_at = np.abs(y[:, None] - outcomes) <= tolerances
    counts, is_body = weights @ is_at, is_usual & ~is_at.any(axis=1)
    rest = weights[~is_at.any(axis=1)].sum()

    # Each outcome counts once, so that a large pile does not squeeze the other values.
    values, sizes = np.r_[y[is_body], outcomes], np.r_[weights[is_body], np.ones(len(outcomes))]
    kept = (values > 0) | (knee == 0)
    values, sizes = (values[kept], sizes[kept]) if kept.any() else (np.r_[knee or 1.0], np.ones(1))
    centre, spread = _moments(values, sizes)
    shift, scale = _moments(Warping(softness=knee).to_latent(values)[0], sizes)

    limits = np.array([-np.inf, np.inf])
    if is_body.any() and len(outcomes):
        is_end = is_at[[y.argmin(), y.argmax()], [0, -1]] & ((outcomes[[0, -1]] > 0) | (knee == 0))
        limits = np.where(is_end, outcomes[[0, -1]], limits)
    expected = expected_counts(counts) if len(outcomes) else np.ones(1)
    ranks, groups = np.arange(len(expected)), _groups(outliers, centre)
    shares = np.array([max(weights[np.isin(y, own)].sum(), 1e-9) for own in groups])
    shares = shares if (~is_usual).any() else np.array([len(own) for own in groups])
    rarity = shares.sum() / (weights[is_body].sum() + _UNSEEN) * min(len(y) / _LEAST_ROWS, 1)
    middle, width = _moments(ranks, np.sqrt(expected))
    return Margins(
        unit=2 ** np.round(np.log2(spread)),
        spread=spread,
        knee=knee,
        shift=shift,
        scale=scale,
        limits=limits,
        odds=np.log(expected.sum() / (rest + _UNSEEN)) if len(outcomes) else NONE,
        freedom=np.sqrt(rest / (rest + 2)),
        outcomes=outcomes if len(outcomes) else [centre],
        tolerances=tolerances if len(outcomes) else [0.0],
        log_counts=np.log(expected),
        places=(ranks - middle) / width,
        rarity=np.log(rarity) if len(outliers) else NONE,
        centres=[own.mean() for own in groups],
        widths=[_width(own, centre, spread) for own in groups],
        log_shares=np.log(shares / shares.sum()),
    )


def _groups(outliers: np.ndarray, centre: float) -> list[np.ndarray]:
    """Runs of them, cut where their distances from the centre differ most."""
    if not len(outliers):
        return [np.array([centre])]
    gaps = np.abs(outliers - centre) + 1e-300
    jumps = np.abs(np.diff(np.log(gaps))) + 1e4 * np.diff(outliers > centre)
    return np.split(outliers, np.sort(np.argsort(-jumps)[: _NUM_KERNELS - 1]) + 1)


def _width(group: np.ndarray, centre: float, least: float) -> float:
    own = _moments(group)[1] if np.ptp(group) else 0
    return float(np.hypot(own, max(_BANDWIDTH * abs(group.mean() - centre), least)))


def _moments(values: Any, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The mean and the spread; for values that are all the same, their size or 1."""
    size = np.abs(values).max() or 1.0
    mean = np.average(values / size, weights=weights)
    spread = np.sqrt(np.average((values / size - mean) ** 2, weights=weights))
    return float(size * mean), float(size * (spread if np.ptp(values) else 1))
