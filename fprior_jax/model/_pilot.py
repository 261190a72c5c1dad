"""A quick look at a table, which sets the priors and adds parts to the likelihood of `fit`.

It removes no row and no column, and rules out no value. The posterior weighs whatever it adds.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fprior_jax._data import relevance, ties, wild
from fprior_jax._data.dataset import Dataset, normal_scores
from fprior_jax._run.process import one_blas_thread
from fprior_jax.distributions import Warping
from fprior_jax.likelihoods import Correlated, Mixture, Semicontinuous
from fprior_jax.model._survey import Survey, are_correlated

_MAX_ROWS, _MIN_ROWS, _MAX_TARGETS = 3000, 8, 8
_NUM_COMPONENTS, _MIN_MIXED = 4, 20
_MAX_REFUNDS = 0.05  # the share of an amount's rows that may be negative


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

    def adds_to(self, likelihood: Any, y: np.ndarray, weights: np.ndarray | None) -> bool:
        """Whether it has found something in y that an earlier default likelihood lacks."""
        asked = {Mixture: self.num_components > 1, Correlated: self.correlated}
        if any(is_asked and not has_part(likelihood, kind) for kind, is_asked in asked.items()):
            return True
        margins = self.margins or {}
        if not isinstance(likelihood, Semicontinuous):
            return bool(margins)
        for name in margins.keys() - {"knee"}:
            values = margins[name][~np.isnan(margins[name])]
            if not np.isin(
                values, np.r_[likelihood.outcomes.ravel(), likelihood.outliers.ravel()]
            ).all():
                return True
        is_under = np.any((likelihood.knee > 0) & (y < 0) & ~np.isin(y, likelihood.outliers))
        shifts = likelihood.for_targets(y, weights)._known.odds - likelihood._known.odds
        return bool(is_under or np.any(shifts < -1))


def has_part(likelihood: Any, kind: type) -> bool:
    """Whether it is of this kind, or wraps a noise that has such a part."""
    inner = getattr(likelihood, "noise", None)
    return isinstance(likelihood, kind) or (inner is not None and has_part(inner, kind))


class _Target(NamedTuple):
    outcomes: np.ndarray
    outliers: np.ndarray
    knee: float
    errors: np.ndarray  # NaN outside the continuous part
    has_modes: bool = False
    roughness: float = 1.0


class _Sample(NamedTuple):
    """The rows that are surveyed, with their standardised inputs."""

    rows: np.ndarray
    x: np.ndarray
    lengthscales: np.ndarray

    def survey(self, y: np.ndarray) -> tuple[Survey, np.ndarray] | None:
        """Of those whose y is not NaN, with their mask; or None if they can show nothing."""
        inside = ~np.isnan(y[self.rows])
        x, y = self.x[inside], y[self.rows][inside]
        if len(y) < _MIN_ROWS or not np.ptp(y) or not np.ptp(x, axis=0).any():
            return None
        return Survey.of(x, self.lengthscales), inside


@one_blas_thread()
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
    if has_labels or len(x) < _MIN_ROWS or not _is_shapeable(whole):
        return found

    whole = np.transpose([ties.merged(own) for own in whole.T])
    # A copied row's left-out error would pass for no error.
    first = np.unique(np.c_[x, np.nan_to_num(whole[rows])], axis=0, return_index=True)[1]
    rows, x = rows[np.sort(first)], x[np.sort(first)]
    each = [_of_target(data, own, _Sample(rows, x, lengthscales), shapes_y) for own in whole.T]
    outcomes, outliers, knees, errors, has_modes, roughness = zip(*each, strict=True)
    margins = {"outcomes": _table(outcomes), "outliers": _table(outliers), "knee": np.array(knees)}
    sizes = [np.sqrt(np.nanmean(own**2)) for own in errors if not np.isnan(own).all()]
    found = dataclasses.replace(found, noise=float(min(sizes, default=1)), roughness=max(roughness))
    if not shapes_y:
        return found
    return dataclasses.replace(
        found,
        margins=margins if any(knees) or any(map(len, outcomes + outliers)) else None,
        num_components=_NUM_COMPONENTS if any(has_modes) else 1,
        correlated=len(each) > 1 and _are_correlated(each, whole[rows], x, lengthscales),
    )


def _are_correlated(
    each: list[_Target], y: np.ndarray, x: np.ndarray, lengthscales: np.ndarray
) -> bool:
    """The errors at point masses count too."""
    errors = np.transpose([target.errors for target in each])
    for place, target in enumerate(each):
        present = ~np.isnan(y[:, place])
        if len(target.outcomes) and present.sum() >= _MIN_ROWS and np.ptp(x[present], axis=0).any():
            ridge = Survey.of(x[present], lengthscales).ridge
            errors[present, place] = ridge.errors(normal_scores(y[present, place]))[:, 0]
    return are_correlated(errors)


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


def _of_target(data: Dataset, y: np.ndarray, sample: _Sample, seeks_modes: bool) -> _Target:
    outcomes, is_outlier = _outcomes_and_outliers(data, y)
    if (
        is_censored := getattr(data.marks, "sides", None) is not None
    ):  # a pile of bounds is no pile of values
        outcomes, seeks_modes = outcomes[:0], False
    y = np.where(np.isin(y, outcomes), np.nan, y)
    body, errors = np.where(is_outlier, np.nan, y), np.full(len(sample.rows), np.nan)
    if np.isnan(body).all():
        return _Target(outcomes, y[is_outlier], 0.0, errors)

    size, is_refund, knee, look = np.nanmax(np.abs(body)), body <= 0, 0.0, None
    if np.all(outcomes >= 0) and is_refund.sum() <= _MAX_REFUNDS * np.sum(body > 0):
        look = sample.survey(np.where(is_refund, np.nan, body))
        # Bounds would pass for values in the search. Below their median, lifetimes multiply.
        knee = (
            float(np.nanmedian(body)) if is_censored else _knee(body, outcomes, sample.rows, look)
        )
    if knee:  # the rare part takes the refunds
        is_outlier, body = is_outlier | is_refund, np.where(is_refund, np.nan, body)
    elif look is None or is_refund.any():
        look = sample.survey(body)
    found = _Target(outcomes, y[is_outlier], knee, errors)
    if look is None:
        return found
    (survey, inside), z = look, body[sample.rows][look[1]]
    z = np.asarray(Warping(softness=knee / size).to_latent(z / size)[0])
    plain, errors[inside] = survey.errors(z / z.std(), data.quantities)
    # On tied values, a component would become a spike.
    can_mix = seeks_modes and len(z) >= _MIN_MIXED and not ties.is_tied(z)
    has_modes = can_mix and survey.has_modes(errors[inside])
    return found._replace(has_modes=has_modes, roughness=float(plain.std()))


def _outcomes_and_outliers(data: Dataset, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that get point masses, and the mask of the rows that the rare part takes."""
    # A typo must not pass for an outcome, nor a pile for an outlier.
    is_outlier = wild.outliers(y, data.cells) & wild.wild(y) & ~ties.is_repeated(y)
    usual = ~np.isnan(y) & ~is_outlier
    outcomes = ties.outcomes_of(data.x[usual], y[usual])
    rest = np.where(np.isin(y, outcomes), np.nan, y)
    if np.any(usual & ~np.isnan(rest)):
        is_outlier |= wild.outliers(rest, data.cells)
    return outcomes, is_outlier


def _knee(
    body: np.ndarray, outcomes: np.ndarray, rows: np.ndarray, look: tuple[Survey, np.ndarray] | None
) -> float:
    """That of an amount's warping, or 0 for none. `look` surveys its positive rows."""
    size, is_refund = np.nanmax(np.abs(body)), body <= 0
    if look is None:
        return 0.0 if is_refund.any() else float(np.nanmedian(body))
    z = body[rows][look[1]] / size
    # Where y comes near zero and never passes it, a floor is wanted whatever it gains.
    needs_floor = 0 <= np.nanmin(np.r_[body, outcomes]) <= size * z.std()
    cost = 5 + 0.02 * len(z) + 3 * is_refund[rows].sum()
    return size * look[0].knee(z, -np.inf if needs_floor else cost)


def _table(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """A vector for one target; for more, a column for each, filled up with NaN."""
    longest = max(map(len, columns))
    table = [np.r_[own, np.full(longest - len(own), np.nan)] for own in columns]
    return table[0] if len(table) == 1 else np.transpose(table)
