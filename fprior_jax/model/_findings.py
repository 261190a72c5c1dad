"""What `fit` finds out about a table before it chooses: y's shape, and what the inputs need."""

import dataclasses
from typing import Any

import numpy as np

from fprior_jax._data.dataset import Dataset, normal_scores
from fprior_jax.likelihoods import Bounded
from fprior_jax.model import _relevance, _ties
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import Defaults
from fprior_jax.model._survey import MAX_ROWS, Pile, Survey, Waves, are_correlated, detailed_inputs

_MAX_TARGETS, _MIN_ROWS = 8, 20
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


def findings(data: Dataset, given: Arguments, defaults: Defaults, is_free: bool) -> Findings:
    """`is_free` says that no direction constrains the function."""
    if data.encoder is None or not defaults.adapts_to_tables:
        return Findings()
    found = Findings()
    if given.states_no_function and given.match:
        found = _surveyed(data, given.likelihood is None and is_free, defaults)
    found = found if is_free else Findings(found.lengthscales)
    return _as_inherited(found, data, given)


def _surveyed(data: Dataset, shapes_y: bool, defaults: Defaults) -> Findings:
    rows = np.random.default_rng(0).permutation(len(data.x))[:MAX_ROWS]
    x, has_labels = data.standard_x()[rows], data.classes is not None
    y = data.y[rows].reshape(len(rows), -1)
    scores = np.eye(y.max() + 1)[y[:, 0]] if has_labels else normal_scores(y)
    scores = scores[:, np.ptp(scores, axis=0) > 0]
    lengthscales = _relevance.lengthscales(x, scores, data.sources)
    found = Findings(lengthscales)
    if has_labels or len(x) < _MIN_ROWS or not scores.size or not np.ptp(x, axis=0).any():
        return found
    inputs = detailed_inputs(x, data.quantities) if defaults.finds_detail else np.zeros(0, int)
    if not shapes_y or not _is_shapeable(data.y.reshape(len(data.y), -1)):
        waves = Survey.of(x, lengthscales).with_detail(scores[:, :_MAX_TARGETS], inputs)[1]
        return dataclasses.replace(found, waves=waves)

    whole = np.transpose([_ties.merged(own) for own in data.y.reshape(len(data.y), -1).T])
    y = whole[rows]
    # A copied row would pass for a tie, and its left-out error for no error.
    first = np.sort(np.unique(np.column_stack([x, np.nan_to_num(y)]), axis=0, return_index=True)[1])
    may_be_few = y.shape[1] == 1 and defaults.shapes_targets and _ties.is_tied(y[first, 0])
    if may_be_few and (outcomes := _ties.outcomes_of(whole[:, 0])) is not None:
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
            defaults,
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
        num_components=defaults.num_components if any(has_modes) else 1,
        correlated=len(each) > 1 and are_correlated(np.transpose(errors)),
        waves=max(waves),
        noise=float(np.sqrt(np.mean(np.nan_to_num(errors, nan=1.0) ** 2, axis=1).min())),
        is_smooth=is_simple and defaults.tries_gp and _suits_gp(data, is_plain[0]),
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
    defaults: Defaults,
) -> tuple[float, float, float, Waves, np.ndarray, bool, bool]:
    """Its limits and knee, its cosines, its errors, and whether those have modes or are plain."""
    low, high = _ties.limits_of(every_x, every) if defaults.shapes_targets else (-np.inf, np.inf)
    inside, errors = (low < y) & (y < high), np.full(len(y), np.nan)
    if inside.sum() < _MIN_ROWS or not np.ptp(y[inside]) or not np.ptp(x[inside], axis=0).any():
        return low, high, 0.0, Waves(), errors, False, False
    pile = _pile(x[y < high], y[y < high], low, lengthscales, defaults.noise_df)
    survey, y = Survey.of(x[inside], lengthscales), y[inside, None]
    may_bend = defaults.shapes_targets and (np.isfinite(low) or every.min() > 0)
    knee = survey.knee(y[:, 0], low, pile) if may_bend else 0.0
    z = Bounded(low=low, knee=knee)._adapted(y, None)._linked(y, None)
    survey, waves = survey.with_detail(z, inputs)
    errors[inside] = survey.ridge.errors(z)[:, 0]  # z has a spread of 1
    has_modes, is_plain = survey.residuals(errors[inside])
    is_tied = _ties.is_tied(y)  # a component would become a spike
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


def _as_inherited(found: Findings, data: Dataset, given: Arguments) -> Findings:
    """A network, a prior or chains from an earlier fit keep their shapes, whatever is found now."""
    earlier: Any = given.inherited
    if earlier is None:
        # Any other argument is meant for a perceptron.
        bearing = {"task", "columns", "effort", "calibrate", "return_to_prior"}
        return dataclasses.replace(
            found, is_smooth=found.is_smooth and given.passed().keys() <= bearing
        )
    if earlier.num_rows is None:
        return dataclasses.replace(found, is_smooth=given.states_no_function)
    count, rest = divmod(earlier.num_outputs + data.num_targets, 3 * data.num_targets)
    changes: dict[str, Any] = {
        "waves": found.waves._replace(size=max(earlier.num_rows - data.x.shape[1], 0)),
        "num_components": count if count > 1 and not rest else 1,
        "is_smooth": False,
    }
    if changes["num_components"] > 1:
        changes["outcomes"] = None
    if earlier.likelihood is not None:
        changes["correlated"], changes["outcomes"] = "ties" in earlier.likelihood, None
        if "log_gaps" in earlier.likelihood:
            changes["outcomes"] = np.unique(data.y) if found.outcomes is None else found.outcomes
    return dataclasses.replace(found, **changes)
