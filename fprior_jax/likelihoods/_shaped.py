"""Likelihoods that give noise a shape: several modes, bounds, or correlations between targets."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import matmul, noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.likelihoods._base import Likelihood, Params, refuse
from fprior_jax.likelihoods._noise import Gaussian, Heteroscedastic, StudentT, per_target
from fprior_jax.prediction import Prediction, ShapedPrediction
from fprior_jax.prediction._law import Law, as_observed
from fprior_jax.prediction._support import Support


class _FromLaw(Likelihood):
    _takes_gaps: ClassVar[bool] = True

    def _law(self, params: Params, outputs: Array) -> Law:
        raise NotImplementedError

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        law = self._law(params, outputs)
        return law.log_prob(as_observed(jnp.asarray(y), law.support))

    def predict(self, params: Params, outputs: Array, flat: bool) -> ShapedPrediction:
        return ShapedPrediction._of(self._law(params, outputs), flat)


@saved()
class Mixture(_FromLaw, Heteroscedastic):
    """Noise with several modes, or a skew: a mixture whose every part depends on the input.

    For each target the network gives a function f, then an offset from f for each further
    component, a noise output for each component, and a logit for each further one's weight.

    Args:
        num_components: At least 2. Components that the data do not need merge or fade.
        sensitivity, min_std, df: Those of each component, as for `Heteroscedastic`.

    References:
        - Bishop (1994), *Mixture Density Networks*.
    """

    num_components: int = static(default=3)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("num_components", self.num_components, 2)

    def num_outputs(self, num_targets: int) -> int:
        return (3 * self.num_components - 1) * num_targets

    def init(self, num_targets: int) -> Params:
        start = super().init(num_targets)["log_noise"]
        return {"log_noise": jnp.tile(start, (self.num_components, 1))}

    def _law(self, params: Params, outputs: Array) -> Law:
        count = self.num_components
        parts = jnp.stack(jnp.split(outputs, 3 * count - 1, axis=-1))
        first = jnp.zeros_like(parts[:1])
        offsets = jnp.concatenate([first, parts[1:count] * jnp.exp(self._log_unit())])
        log_noise = jnp.moveaxis(params["log_noise"], -2, 0)[..., None, :]
        log_scales = self._floored(log_noise + self.sensitivity * parts[count : 2 * count])
        log_weights = jax.nn.log_softmax(jnp.concatenate([first, parts[2 * count :]]), axis=0)
        return Law(log_weights, parts[0] + offsets, log_scales, self.df)


class _Around(_FromLaw):
    """A likelihood that changes the law of another."""

    noise: Any = dataclasses.field(default_factory=Gaussian)

    def _check_noise(self, *others: type) -> None:
        kinds = (Gaussian, StudentT, Heteroscedastic, Mixture, *others)
        if type(self.noise) not in kinds:
            raise TypeError(
                f"noise must be one of {[kind.__name__ for kind in kinds]} from fp.likelihoods, "
                f"but got {type(self.noise).__name__}."
            )

    def num_outputs(self, num_targets: int) -> int:
        return self.noise.num_outputs(num_targets)

    def init(self, num_targets: int) -> Params:
        return self.noise.init(num_targets)

    def log_prior(self, params: Params) -> Array:
        return self.noise.log_prior(params)

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        return self.noise._draw_params(key, num_targets)


@saved()
class Correlated(_Around):
    """Several targets whose noise is correlated within a row, by a Gaussian copula.

    The correlations are inferred. With `Gaussian` noise this is the multivariate Gaussian. A
    target that is missing in a row is integrated out.

    Args:
        noise: Each target's own: `Gaussian`, `StudentT`, `Heteroscedastic` or `Mixture`.
    """

    rescale_y: ClassVar[bool | None] = True

    def __post_init__(self) -> None:
        self._check_noise()

    def init(self, num_targets: int) -> Params:
        if num_targets < 2:
            raise ValueError("Correlated needs a y of several columns. For one, pass its noise.")
        return super().init(num_targets) | {"ties": jnp.zeros(num_targets * (num_targets - 1) // 2)}

    def log_prior(self, params: Params) -> Array:
        own = {name: value for name, value in params.items() if name != "ties"}
        return super().log_prior(own) + noise_log_prob(params["ties"], 0.0).sum()

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        own_key, key = jax.random.split(key)
        ties = jax.random.normal(own_key, self.init(num_targets)["ties"].shape)
        return super()._draw_params(key, num_targets) | {"ties": ties}

    def _law(self, params: Params, outputs: Array) -> Law:
        law, ties = self.noise._law(params, outputs), params["ties"]
        size = law.means.shape[-1]
        factor = jnp.zeros((*ties.shape[:-1], size, size)) + jnp.eye(size)
        factor = factor.at[..., *np.tril_indices(size, -1)].set(jnp.sinh(ties))
        factor /= jnp.linalg.norm(factor, axis=-1, keepdims=True)
        # A trace of independent noise keeps two copies of a target from being singular.
        return law._replace(correlation=0.9999 * matmul(factor, factor.mT) + 1e-4 * jnp.eye(size))

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return y

    def _sized(self, unit: np.ndarray) -> Self:
        return self.replace(noise=self.noise._sized(unit))


@saved()
class Bounded(_Around):
    """Targets that are positive and skewed, or that pile up at a limit.

    The network and `noise` describe a latent number, which `fit` standardises. Then y is
    `knee * softplus` of it if there is a knee, and is clipped to the limits. A row at a limit
    counts by its probability there, as in Tobit regression. The settings are in y's own units, and
    each is a number or one for each target.

    Args:
        noise: `Gaussian`, `StudentT`, `Heteroscedastic`, `Mixture` or `Correlated`. A target with
            a limit is left out of the correlations.
        low, high: Limits that y often equals, and never passes.
        knee: Well below this y, effects and noise multiply; above it they add, which keeps the
            mean and the variance finite. y is then positive, or at least `low`. 0 means no knee.

    Example:
        ```python
        likelihood = fp.likelihoods.Bounded(low=0.0)
        model = fp.fit(key, x, np.maximum(y, 0), likelihood=likelihood, effort=0.2)
        chance_of_zero = model.predict([-1.0, 1.0]).cdf(0.0)
        ```
    """

    rescale_y: ClassVar[bool | None] = False
    _: dataclasses.KW_ONLY
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    knee: ArrayLike = 0.0
    _units: tuple[Array, Array, Array] | None = None  # the support's origin, shift and scale
    _is_limited: bool = static(default=True)

    def __post_init__(self) -> None:
        self._check_noise(Correlated)
        low, high = checks.numeric("low", self.low), checks.numeric("high", self.high)
        knee = checks.real("knee", self.knee, 0, closed=True, max_ndim=1)
        if not traced(low, high) and not np.all(low < high):
            raise ValueError(f"low must be below high, but they are {low} and {high}.")
        is_limited = traced(low, high) or bool(np.isfinite(low).any() or np.isfinite(high).any())
        self._set(low=low, high=high, knee=knee, _is_limited=is_limited)

    def init(self, num_targets: int) -> Params:
        for name in ("low", "high", "knee"):
            per_target(name, getattr(self, name), num_targets)
        return super().init(num_targets)

    def _support(self, num_targets: int) -> Support:
        xp: Any = jnp if traced(self) else np
        bends = self.knee > 0
        origin = xp.where(bends & xp.isfinite(self.low), self.low - 0.1 * self.knee, 0)
        origin, shift, scale = self._units or (origin, 0, 1)
        parts = self.low, self.high, bends, origin, xp.where(bends, self.knee, 1), shift, scale
        each = (xp.broadcast_to(part, (num_targets,)) for part in parts)
        return Support(*each).replace(is_limited=self._is_limited)

    def _law(self, params: Params, outputs: Array) -> Law:
        law = self.noise._law(params, outputs)
        return law._replace(support=self._support(law.means.shape[-1]))

    def _adapted(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        if self._units is not None:
            return self
        self._check(self.num_outputs(y.shape[1]), y)
        support = self._support(y.shape[1])
        # With a knee and a lower limit, the logarithm reaches down to a small excess over it.
        origin = np.array(support.origin, float)
        for place in np.flatnonzero(support.bends & np.isfinite(support.low)):
            low, own = support.low[place], y[:, place]
            excess = np.quantile(own[own > low] - low, 0.02) if np.any(own > low) else 0
            origin[place] = low - max(excess, 1e-4 * (abs(low) + support.knee[place]))
        z = np.ma.masked_array(support.replace(origin=origin).to_latent(y)[0], np.isnan(y))
        shift = np.ma.average(z, 0, weights).data
        scale = np.sqrt(np.ma.average((z - shift) ** 2, 0, weights).data)
        return self.replace(_units=(origin, shift, np.where(scale > 0, scale, 1)))

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.where(np.isnan(y), y, self._support(y.shape[1]).to_latent(y)[0])

    def _exactly(self, prediction: Any) -> Prediction:
        support = self._support(prediction.values.shape[-1])
        units = 0 * support.unit, support.unit
        return prediction.replace(_law=prediction._law._replace(support=support), units=units)

    def _check(self, num_outputs: int, y: Array) -> None:
        super()._check(num_outputs, y)
        if not traced(self, y):
            needs = "Bounded needs it within low and high, and above 0 if it has a knee and no low"
            wrong = self._support(y.shape[1]).sides(y) == 2
            refuse(y, wrong, needs, "Move the limits, or drop such rows.")
