"""A quick look at a table, which sets the priors and adds parts to the likelihood of `fit`.

It removes no row and no column, and rules out no value. The posterior weighs whatever it adds.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fprior_jax._data import relevance, ties, wild
from fprior_jax._data.dataset import Dataset, normal_scores
from fprior_jax.distributions import Warping
from fprior_jax.model._survey import Survey, are_correlated

_MAX_ROWS, _MIN_ROWS, _MAX_TARGETS, _NUM_COMPONENTS = 3000, 20, 8, 4
_MIN_SURVEYED = 8


@dataclasses.dataclass(frozen=True)
class Pilot:
    """As they stand, these ask for nothing special."""

    leanings: np.ndarray | None = None  # towards the columns that seem to matter
    margins: dict[str, Any] | None = None  # the settings of `Semicontinuous`
    num_components: int = 1
    correlated: bool = False
    noise: float | None = None  # the quick GP's left-out error, as a share of y's spread
    roughness: float = 1.0  # the same with no fine detail

    @property
    def keeps_units(self) -> bool:
        """Whether the likelihood takes y as it is."""
        return self.margins is not None


class _Target(NamedTuple):
    outcomes: np.ndarray
    outliers: np.ndarray
    knee: float
    errors: np.ndarray  # NaN outside the continuous part
    has_modes: bool = False
    roughness: float = 1.0


def pilot(data: Dataset, shapes_y: bool) -> Pilot:
    """`shapes_y` says that the likelihood is to be chosen too."""
    # Each row has a fixed priority, so that one more changes the sample by at most one.
    rows = np.argsort(np.random.default_rng(0).random(len(data.x)))[:_MAX_ROWS]
    x, has_labels = data.standard_x()[rows], data.classes is not None
    whole = data.y.reshape(len(data.y), -1)
    scores = (
        np.eye(whole.max() + 1)[whole[rows, 0], 1:] if has_labels else normal_scores(whole[rows])
    )
    lengthscales = relevance.lengthscales(x, scores, data.sources)
    included = relevance.inclusion(x, scores, data.sources, lengthscales)
    # With many rows for each column, the chains need no help to find those that matter.
    count = len(included)
    found = Pilot(included * np.log(count) / 2 * count / (count + len(whole) / 2))
    if has_labels or not shapes_y or len(x) < _MIN_ROWS or not _is_shapeable(whole):
        return found

    whole = np.transpose([ties.merged(own) for own in whole.T])
    # A copied row's left-out error would pass for no error.
    first = np.unique(np.c_[x, np.nan_to_num(whole[rows])], axis=0, return_index=True)[1]
    rows, x = rows[np.sort(first)], x[np.sort(first)]
    each = [_of_target(data, own, rows, x, lengthscales) for own in whole.T]
    outcomes, outliers, knees, errors, has_modes, roughness = zip(*each, strict=True)
    margins = {"outcomes": _table(outcomes), "outliers": _table(outliers), "knee": np.array(knees)}
    sizes = [np.sqrt(np.nanmean(own**2)) for own in errors if not np.isnan(own).all()]
    return dataclasses.replace(
        found,
        margins=margins if any(knees) or any(map(len, outcomes + outliers)) else None,
        num_components=_NUM_COMPONENTS if any(has_modes) else 1,
        correlated=len(each) > 1 and are_correlated(np.transpose(errors)),
        noise=float(min(sizes, default=1)),
        roughness=max(roughness),
    )


def _is_shapeable(y: np.ndarray) -> bool:
    """`Semicontinuous` takes y in its own units, which float32 must be able to resolve."""

    def suits(own: np.ndarray) -> bool:
        usual = own[~np.isnan(own) & ~wild.wild(own)]
        size = np.abs(usual).max()
        return (
            size > 1e-30
            and np.nanmax(np.abs(own)) < min(1e30, 1e15 * size)
            and np.std(usual / size) > 1e-4
        )

    return y.shape[1] <= _MAX_TARGETS and all(map(suits, y.T))


def _of_target(
    data: Dataset, y: np.ndarray, rows: np.ndarray, x: np.ndarray, lengthscales: np.ndarray
) -> _Target:
    """Of every row's y. The survey takes only `rows`, whose standardised inputs are x."""
    present = ~np.isnan(y)
    outcomes = ties.outcomes_of(data.x[present], y[present])
    y = np.where(np.isin(y, outcomes), np.nan, y)
    is_outlier = wild.outliers(y, data.cells)
    body, errors = np.where(is_outlier, np.nan, y), np.full(len(rows), np.nan)
    found = _Target(outcomes, y[is_outlier], 0.0, errors)
    if np.isnan(body).all():
        return found
    is_amount = np.nanmin(body) > 0 and np.all(outcomes >= 0)
    inside = ~np.isnan(body[rows])
    x, z = x[inside], body[rows][inside]
    if len(z) < _MIN_SURVEYED or not np.ptp(z) or not np.ptp(x, axis=0).any():
        return found._replace(knee=float(np.nanmedian(body)) * is_amount)
    survey = Survey.of(x, lengthscales)
    size = np.abs(z).max()
    is_clear = np.nanmin(np.r_[body, outcomes]) > size * np.std(z / size)
    knee = size * survey.knee(z / size, may_be_none=is_clear) if is_amount else 0.0
    z = np.asarray(Warping(softness=knee / size).to_latent(z / size)[0])
    plain, errors[inside] = survey.errors(z / z.std(), data.quantities)
    # On tied values, a component would become a spike.
    has_modes = len(z) >= _MIN_ROWS and not ties.is_tied(z) and survey.has_modes(errors[inside])
    return found._replace(knee=knee, has_modes=has_modes, roughness=float(plain.std()))


def _table(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """A vector for one target; for more, a column for each, filled up with NaN."""
    longest = max(map(len, columns))
    table = [np.r_[own, np.full(longest - len(own), np.nan)] for own in columns]
    return table[0] if len(table) == 1 else np.transpose(table)
