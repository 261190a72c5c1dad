"""The likelihood for a target with few values."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax import distributions
from fprior_jax._core import checks
from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax._data.outcomes import LOG_UNLISTED, places_of
from fprior_jax._data.tables import refuse
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.prediction import OrdinalPrediction, Prediction

_PRIORS = {"log_noise": (-1.5, 2.0), "log_gaps": (0.0, 0.5)}  # means and standard deviations
_MIN_SCALE = 2e-3
_NUM_GAPS = 10  # factors on the widths of cells. Of more cells, neighbours share one


@saved()
class Ordinal(Likelihood):
    """One target with few values, such as a rating or a step, scored by their probabilities.

    y is the value whose cell holds f plus logistic noise. The cuts between the cells are inferred,
    around those at which a standard normal f would give each value its share of the data. The
    network has two outputs: f, and one on which the noise depends.

    Args:
        outcomes: Every value that y can take, rising.
        sensitivity: As for `Heteroscedastic`.

    References:
        - McCullagh (1980), *Regression Models for Ordinal Data*.
    """

    rescale_y = False
    _takes_gaps = False
    outcomes: ArrayLike
    _: dataclasses.KW_ONLY
    sensitivity: ArrayLike = 0.3
    _cuts: Array | None = None

    def __post_init__(self) -> None:
        outcomes = checks.real("outcomes", self.outcomes, max_ndim=1)
        if outcomes.size < 2 or not (traced(outcomes) or np.all(np.diff(outcomes) > 0)):
            raise ValueError(f"outcomes must be two or more rising numbers, but got {outcomes}.")
        self._set(outcomes=outcomes, sensitivity=checks.positive("sensitivity", self.sensitivity))

    def num_outputs(self, num_targets: int) -> int:
        if num_targets != 1:
            raise ValueError(f"Ordinal takes one target, but y has {num_targets}. Fit each alone.")
        return 2

    def init(self, num_targets: int) -> Params:
        return {"log_noise": jnp.zeros(1), "log_gaps": jnp.zeros(_NUM_GAPS)}

    def log_prior(self, params: Params) -> Array:
        terms = (
            noise_log_prob(v - _PRIORS[k][0], np.log(_PRIORS[k][1])) for k, v in params.items()
        )
        return sum((term.sum() for term in terms), jnp.zeros(()))

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        start = self.init(num_targets)
        return {
            name: _PRIORS[name][0] + _PRIORS[name][1] * jax.random.normal(own, start[name].shape)
            for name, own in zip(start, jax.random.split(key, len(start)), strict=True)
        }

    def _typical_cuts(self) -> Array:
        count = len(self.outcomes)
        return (
            scipy.special.ndtri(np.arange(1, count) / count) if self._cuts is None else self._cuts
        )

    def distribution(self, params: Params, outputs: Array) -> distributions.Ordinal:
        cuts, log_noise = jnp.asarray(self._typical_cuts()), params["log_noise"]
        runs = np.arange(len(cuts) - 1) * _NUM_GAPS // max(len(cuts) - 1, 1)
        widening = jnp.diff(cuts) * jnp.expm1(params["log_gaps"][..., runs])
        moves = jnp.cumulative_sum(widening, axis=-1, include_initial=True)
        # The cut nearest to zero stays, since f can move in its place.
        moves -= moves[..., jnp.abs(cuts).argmin(), None]
        scale = _MIN_SCALE + jnp.exp(log_noise[..., None] + self.sensitivity * outputs[..., 1:])
        cuts = cuts + (moves if moves.ndim == 1 else moves[..., None, None, :])
        return distributions.Ordinal(outputs[..., :1], scale, cuts, self.outcomes)

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        listed = places_of(y[:, 0], self.outcomes)[1]
        return jnp.where(listed, super().log_prob(params, outputs, y), LOG_UNLISTED)

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(Ordinal, "distribution"):
            return super().predict(params, outputs, flat)
        return OrdinalPrediction.of(self.distribution(params, outputs), flat)

    def _check(self, num_outputs: int, y: Array) -> None:
        self.num_outputs(y.shape[1])
        if not traced(self, y):
            needs = f"the outcomes of Ordinal are {self.outcomes.tolist()}"
            listed = places_of(y[:, 0], self.outcomes)[1] | np.isnan(y[:, 0])
            refuse(y, ~listed[:, None], needs, "List every value that y can take.")
        super()._check(num_outputs, y)

    def _adapted(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        self._check(2, y)
        if self._cuts is not None:
            return self
        places = places_of(y[:, 0], self.outcomes)[0]
        counts = np.bincount(places, weights, len(self.outcomes)).astype(float)
        counts += 0.5 * counts.sum() / len(y)
        first = int(places.min())
        last = max(int(places.max()), first + 1)
        inner = scipy.special.ndtri(np.cumsum(counts)[first:last] / counts.sum())
        if not len(inner) or last == len(counts):
            return self
        # Beyond the data, the cells go on at their usual width.
        gap = np.mean(np.diff(inner)) if len(inner) > 1 else 1.0
        below, above = np.arange(first, 0, -1), np.arange(1, len(counts) - last)
        return self.replace(_cuts=np.r_[inner[0] - gap * below, inner, inner[-1] + gap * above])

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        cuts = self._typical_cuts()
        edges = np.r_[cuts[0] - 1.5, cuts, cuts[-1] + 1.5]
        return ((edges[1:] + edges[:-1]) / 2)[places_of(y[:, 0], self.outcomes)[0], None]

    def _exactly(self, prediction: Any) -> Prediction:
        if not isinstance(prediction, OrdinalPrediction):
            return prediction
        units = self.outcomes[:1], self.outcomes[-1:] - self.outcomes[:1]
        return prediction.replace(outcomes=self.outcomes, units=units)
