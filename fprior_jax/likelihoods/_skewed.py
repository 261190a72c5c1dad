"""Likelihoods for lifetimes and for shares, each with one positive parameter of its own."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax import distributions
from fprior_jax._core import checks
from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax._data.tables import refuse
from fprior_jax.distributions import Distribution
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.likelihoods._noise import exponentials, per_target


class OneSetting(Likelihood):
    """It has one positive setting, which is given, or else inferred under a log-normal prior."""

    rescale_y = False
    _takes_gaps = False
    _setting: ClassVar[str]  # the name of its field
    _prior: ClassVar[tuple[float, float]]  # the mean and the standard deviation of its logarithm

    def __post_init__(self) -> None:
        if (given := getattr(self, self._setting)) is not None:
            self._set(**{self._setting: checks.positive(self._setting, given, max_ndim=1)})

    def init(self, num_targets: int) -> Params:
        if (given := getattr(self, self._setting)) is None:
            return {f"log_{self._setting}": jnp.zeros(num_targets)}
        per_target(self._setting, given, num_targets)
        return {}

    def log_prior(self, params: Params) -> Array:
        logs = params.get(f"log_{self._setting}", jnp.zeros(0))
        return noise_log_prob(logs - self._prior[0], math.log(self._prior[1])).sum()

    def hyperparameters(self, params: Params) -> dict[str, Array]:
        return exponentials(params, f"log_{self._setting}", self._setting)

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        logs = self._prior[0] + self._prior[1] * jax.random.normal(key, (num_targets,))
        return dict.fromkeys(self.init(num_targets), logs)

    def _log_setting(self, params: Params) -> Array:
        if (given := getattr(self, self._setting)) is None:
            return params[f"log_{self._setting}"][..., None, :]
        return jnp.log(given)


@saved()
class Weibull(OneSetting):
    """Lifetimes with the scale exp(f), so that f speeds or slows time, and multiplies the hazard.

    Args:
        shape: Above 1 the hazard rises with age, and below 1 it falls. A number, one for each
            target, or None to infer it, under a Normal(0.5, 1) prior on its logarithm.

    Example:
        ```python
        lives = np.exp(y) * np.random.default_rng(0).weibull(2.0, len(y))
        options = {"likelihood": fp.likelihoods.Weibull(), "censored": lives > 2, "effort": 0.2}
        model = fp.fit(key, x, np.minimum(lives, 2), **options)
        fp.plots.survival(np.linspace(0, 4, 50), model.predict([-1.0, 1.0]))
        ```
    """

    shape: ArrayLike | None = None
    _setting, _prior = "shape", (0.5, 1.0)

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        return distributions.Weibull(outputs, jnp.exp(self._log_setting(params)))

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.log(y)

    def _check(self, num_outputs: int, y: Array) -> None:
        remedy = "Give a life of zero a small positive length, such as half the unit of time."
        refuse(y, y <= 0, "the Weibull likelihood needs positive lifetimes", remedy)
        super()._check(num_outputs, y)


@saved()
class Beta(OneSetting):
    """Shares with the mean `m = sigmoid(f)` and the variance `m (1 - m) / (1 + precision)`.

    Args:
        precision: A number, one for each target, or None to infer it, under a Normal(3, 2) prior
            on its logarithm.
    """

    precision: ArrayLike | None = None
    _setting, _prior = "precision", (3.0, 2.0)

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        precision = jnp.exp(self._log_setting(params))
        shares = (jax.nn.sigmoid(side * outputs) + 1e-12 for side in (1, -1))
        return distributions.Beta(*(precision * share for share in shares))

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return scipy.special.logit(y)

    def _check(self, num_outputs: int, y: Array) -> None:
        remedy = "Divide percentages by 100; if y can be 0 or 1, use Bounded(low=0, high=1)."
        is_outside = (y <= 0) | (y >= 1 - 2**-24)  # float32 would round it to 1
        refuse(y, is_outside, "the Beta likelihood needs shares between 0 and 1", remedy)
        super()._check(num_outputs, y)
