"""Likelihoods for counts and positive amounts. The network's output is a logarithm."""

import jax.numpy as jnp
import numpy as np

from fprior_jax import distributions
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Params
from fprior_jax._data.tables import refuse
from fprior_jax.distributions import Distribution
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.likelihoods._noise import SameNoise
from fprior_jax.likelihoods._skewed import OneSetting
from fprior_jax.prediction import CountPrediction, LogNormalPrediction, Prediction


class CountLikelihood(Likelihood):
    rescale_y = False
    _takes_gaps = False

    @property
    def _takes_exposure(self) -> bool:
        return self._inherits(CountLikelihood, "distribution")

    def _log_dispersion(self, params: Params) -> Array | None:
        return None

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        if (log_dispersion := self._log_dispersion(params)) is None:
            return distributions.Poisson(log_mean=outputs)
        return distributions.NegativeBinomial(log_mean=outputs, log_dispersion=log_dispersion)

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(CountLikelihood, "distribution"):
            return super().predict(params, outputs, flat)
        log_dispersion = self._log_dispersion(params)
        dispersion = jnp.zeros(()) if log_dispersion is None else jnp.exp(log_dispersion)
        return CountPrediction(outputs, dispersion, flat=flat, poisson=log_dispersion is None)

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        # Each count is shrunk towards the common rate, so that a zero has a logarithm.
        exposure = np.ones((len(y), 1)) if offset is None else np.exp(offset)
        rate = (y.sum(axis=0) + 0.5) / exposure.sum()
        return np.log((y + 1) / (exposure + 1 / rate))

    def _check(self, num_outputs: int, y: Array) -> None:
        needs = f"the {type(self).__name__} likelihood needs counts: whole numbers from 0 up"
        remedy = "For rates, pass the counts with exposure=; for amounts, use LogNormal."
        refuse(y, (y < 0) | (y % 1 > 0), needs, remedy)
        super()._check(num_outputs, y)


@saved()
class Poisson(CountLikelihood):
    """Counts whose variance is their mean, `exposure * exp(f)`.

    Real counts usually vary more than that. `NegativeBinomial` allows for it.
    """


@saved()
class NegativeBinomial(CountLikelihood, OneSetting):
    """Counts with the mean `m = exposure * exp(f)` and the variance `m + dispersion * m^2`.

    Args:
        dispersion: A number, one for each target, or None to infer it, under a Normal(-1, 2)
            prior on its logarithm.

    Example:
        ```python
        years = np.linspace(1, 3, len(x))
        claims = np.random.default_rng(0).poisson(years * np.exp(1 + y))
        likelihood = fp.likelihoods.NegativeBinomial()
        model = fp.fit(key, x, claims, likelihood=likelihood, exposure=years, effort=0.2)
        low, high = model.predict([0.0, 1.0], exposure=10).interval(0.9)
        ```
    """

    dispersion: ArrayLike | None = None
    _setting, _prior = "dispersion", (-1.0, 2.0)

    def _log_dispersion(self, params: Params) -> Array:
        return self._log_setting(params)


@saved()
class LogNormal(SameNoise):
    """Positive amounts whose logarithm is f plus Gaussian noise, so that their median is exp(f).

    Args:
        noise_std: The noise's standard deviation on the log scale, where 0.1 is about 10%: a
            number, one for each target, or None to infer it.
    """

    rescale_y = False
    _takes_gaps = False
    noise_std: ArrayLike | None = None

    def _given(self) -> tuple[str, Array | None]:
        return "noise_std", self.noise_std

    @property
    def is_conjugate(self) -> bool:
        return self._has_model_of(LogNormal)

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        return distributions.LogNormal(outputs, log_scale=self._split(params, outputs)[1])

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(LogNormal, "distribution"):
            return super().predict(params, outputs, flat)
        return LogNormalPrediction(outputs, jnp.exp(self._split(params, outputs)[1]), flat=flat)

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.log(y)

    def _check(self, num_outputs: int, y: Array) -> None:
        remedy = "Drop such rows; for counts, use Poisson or NegativeBinomial."
        refuse(y, y <= 0, "the LogNormal likelihood needs positive amounts", remedy)
        super()._check(num_outputs, y)
