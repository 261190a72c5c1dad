"""What `fit` finds out about a table before it chooses: y's shape, and what the inputs need."""

import dataclasses
from typing import Any

import numpy as np

from fprior_jax._data import relevance, ties
from fprior_jax._data.dataset import Dataset, normal_scores
from fprior_jax.likelihoods import Bounded
from fprior_jax.model._defaults import NOISE_DF
from fprior_jax.model._survey import MAX_ROWS, Pile, Survey, Waves, are_correlated, detailed_inputs

_MAX_TARGETS, _MIN_ROWS, _NUM_COMPONENTS = 8, 20, 4
# A GP replaces the network only where its assumptions could be tested, and where it does better.
_MIN_SMOOTH_ROWS, _MAX_SMOOTH_ROWS, _MIN_SMOOTH_INPUTS, _MAX_SMOOTH_INPUTS = 200, 1000, 4, 20


@dataclasses.dataclass(frozen=True)
class Findings:
    """As they stand, these ask for nothing special."""

    lengthscales: np.ndarray | None = None  # of the quick GP, for standardised inputs
    outcomes: np.ndarray | None = None  # if y has few values
    bounds: dict[str, Any] | None = None  # the settings of `Bounded`
    num_components: int = 1
    correlated: bool = False
    waves: Waves = dataclasses.field(default_factory=Waves)
    noise: float | None = None  # the quick GP's left-out error, as a share of y's spread
    is_smooth: bool = False  # with even, Gaussian noise, as a GP assumes

    @property
    def keeps_units(self) -> bool:
        """Whether the likelihood takes y as it is."""
        return self.outcomes is not None or self.bounds is not None


def findings(data: Dataset, shapes_y: bool) -> Findings:
    """`shapes_y` says that the likelihood is to be chosen too."""
    rows = np.random.default_rng(0).permutation(len(data.x))[:MAX_ROWS]
    x, has_labels = data.standard_x()[rows], data.classes is not None
    y = data.y[rows].reshape(len(rows), -1)
    scores = np.eye(y.max() + 1)[y[:, 0]] if has_labels else normal_scores(y)
    scores = scores[:, np.ptp(scores, axis=0) > 0]
    lengthscales = relevance.lengthscales(x, scores, data.sources)
    found = Findings(lengthscales)
    if has_labels or len(x) < _MIN_ROWS or not scores.size or not np.ptp(x, axis=0).any():
        return found
    inputs = detailed_inputs(x, data.quantities)
    if not shapes_y or not _is_shapeable(data.y.reshape(len(data.y), -1)):
        waves = Survey.of(x, lengthscales).with_detail(scores[:, :_MAX_TARGETS], inputs)[1]
        return dataclasses.replace(found, waves=waves)

    whole = np.transpose([ties.merged(own) for own in data.y.reshape(len(data.y), -1).T])
    y = whole[rows]
    # A copied row would pass for a tie, and its left-out error for no error.
    first = np.sort(np.unique(np.column_stack([x, np.nan_to_num(y)]), axis=0, return_index=True)[1])
    may_be_few = y.shape[1] == 1 and ties.is_tied(y[first, 0])
    if may_be_few and (outcomes := ties.outcomes_of(whole[:, 0])) is not None:
        # No cosines, as for labels: a boundary between two values would pass for fine detail.
        return dataclasses.replace(found, outcomes=outcomes)
    x, y = x[first], y[first]
    each = [
        _of_target(
            x,
            own,
            data.x[~np.isnan(every)],
            every[~np.isnan(every)],
            lengthscales,
            inputs,
        )
        for own, every in zip(y.T, whole.T, strict=True)
    ]
    low, high, knee, waves, errors, has_modes, is_plain = zip(*each, strict=True)
    is_bounded = np.isfinite([low, high]).any() or any(knee)
    bounds = {"low": np.array(low), "high": np.array(high), "knee": np.array(knee)}
    is_simple = has_modes == (False,) and not is_bounded and not waves[0].size
    return dataclasses.replace(
        found,
        bounds=bounds if is_bounded else None,
        num_components=_NUM_COMPONENTS if any(has_modes) else 1,
        correlated=len(each) > 1 and are_correlated(np.transpose(errors)),
        waves=max(waves),
        noise=float(np.sqrt(np.mean(np.nan_to_num(errors, nan=1.0) ** 2, axis=1).min())),
        is_smooth=is_simple and _suits_gp(data, is_plain[0]),
    )


def _is_shapeable(y: np.ndarray) -> bool:
    """Shaped likelihoods take y in its own units, which float32 must be able to hold."""
    size, spread = np.nanmax(np.abs(y), axis=0), np.nanstd(y / np.nanmax(np.abs(y)), axis=0)
    is_resolved = (
        np.all(spread > 1e-4 * size / size.max()) and 1e-30 < size.min() <= size.max() < 1e30
    )
    return y.shape[1] <= _MAX_TARGETS and bool(is_resolved)


def _of_target(
    x: np.ndarray,
    y: np.ndarray,
    every_x: np.ndarray,
    every: np.ndarray,
    lengthscales: np.ndarray,
    inputs: np.ndarray,
) -> tuple[float, float, float, Waves, np.ndarray, bool, bool]:
    """Its limits and knee, its cosines, its errors, and whether those have modes or are plain."""
    low, high = ties.limits_of(every_x, every)
    inside, errors = (low < y) & (y < high), np.full(len(y), np.nan)
    if inside.sum() < _MIN_ROWS or not np.ptp(y[inside]) or not np.ptp(x[inside], axis=0).any():
        return low, high, 0.0, Waves(), errors, False, False
    pile = _pile(x[y < high], y[y < high], low, lengthscales, NOISE_DF)
    survey, y = Survey.of(x[inside], lengthscales), y[inside, None]
    may_bend = np.isfinite(low) or every.min() > 0
    knee = survey.knee(y[:, 0], low, pile) if may_bend else 0.0
    z = Bounded(low=low, knee=knee)._adapted(y, None)._linked(y, None)
    survey, waves = survey.with_detail(z, inputs)
    errors[inside] = survey.ridge.errors(z)[:, 0]  # z has a spread of 1
    has_modes, is_plain = survey.residuals(errors[inside])
    is_tied = ties.is_tied(y)  # a component would become a spike
    return low, high, knee, waves, errors, has_modes and not is_tied, is_plain and not is_tied


def _pile(
    x: np.ndarray, y: np.ndarray, low: float, lengthscales: np.ndarray, df: float
) -> Pile | None:
    if not np.any(y == low):
        return None
    scores = normal_scores(y[:, None])
    guesses = (scores - Survey.of(x, lengthscales).ridge.errors(scores))[:, 0]
    return Pile(guesses[y > low], guesses[y == low], df)


def _suits_gp(data: Dataset, is_plain: bool) -> bool:
    """The few columns that screening leaves of a wide table do, if the rows are too few to tell."""
    (rows, inputs), encoder = data.x.shape, data.encoder
    assert encoder is not None
    is_numeric = len(data.quantities) == inputs
    is_tested = rows >= _MIN_SMOOTH_ROWS and inputs >= _MIN_SMOOTH_INPUTS
    is_small = rows <= _MAX_SMOOTH_ROWS and inputs <= _MAX_SMOOTH_INPUTS
    is_wide = "irrelevant" in encoder.kinds and (is_plain or rows < _MIN_SMOOTH_ROWS)
    return is_numeric and is_small and ((is_tested and is_plain) or is_wide)
