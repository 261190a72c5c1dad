"""Likelihoods that give any noise bounds, or correlations between targets."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import matmul, noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax._data.tables import refuse
from fprior_jax.distributions import Copula, Distribution, Support, Warped, Warping
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.likelihoods._noise import Gaussian, per_target
from fprior_jax.likelihoods._ordinal import Ordinal
from fprior_jax.prediction import Prediction, ShapedPrediction


def check_noise(wrapper: Any, needs: str, suits: Callable[[Support], bool]) -> None:
    """That a likelihood's `noise` has a distribution, whose support suits it."""
    noise, kind = wrapper.noise, type(wrapper).__name__
    checks.instance("noise", noise, Likelihood, "fp.likelihoods.StudentT()")
    name = type(noise).__name__
    if not noise._has_distribution():
        raise TypeError(
            f"noise is a {name}, which has no distribution behind its log_prob, and {kind} needs "
            "one. Give it the method distribution(self, params, outputs) in place of log_prob."
        )
    # These depend on the whole of y, or tie its columns together, so they must be outermost.
    is_outer = isinstance(noise, _Around | Ordinal) and not isinstance(noise, Correlated)
    if is_outer or (
        isinstance(noise, Correlated)
        and (isinstance(wrapper, Correlated) or not isinstance(wrapper, _Around))
    ):
        raise TypeError(
            f"noise is a {name}, which cannot go inside {kind}. The order is "
            "Bounded(Correlated(Mixture(noise=...))), and Ordinal stands alone."
        )
    if not noise.rescale_y and (support := noise._support()) is not None and not suits(support):
        raise TypeError(
            f"noise must be one of the likelihoods with {needs}, such as StudentT, but got {name}."
        )


class _Around(Likelihood):
    """A likelihood that changes the distribution of another."""

    noise: Any = dataclasses.field(default_factory=Gaussian)

    def _own(self, params: Params) -> Params:
        """Those that belong to the noise."""
        return params

    def num_outputs(self, num_targets: int) -> int:
        return self.noise.num_outputs(num_targets)

    def init(self, num_targets: int) -> Params:
        return self.noise.init(num_targets)

    def log_prior(self, params: Params) -> Array:
        return self.noise.log_prior(self._own(params))

    def hyperparameters(self, params: Params) -> dict[str, Array]:
        return self.noise.hyperparameters(self._own(params))

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        return self.noise._draw_params(key, num_targets)


@saved(noise="part")
class Correlated(_Around):
    """Several targets whose noise is correlated within a row, by a Gaussian copula.

    The correlations are inferred. With `Gaussian` noise this is the multivariate Gaussian. A
    target that is missing in a row is integrated out.

    Args:
        noise: Each target's own: `Gaussian`, `StudentT`, `Heteroscedastic`, `Mixture`, or any
            likelihood with a continuous `distribution`.
    """

    def __post_init__(self) -> None:
        check_noise(self, "a continuous distribution", lambda support: not support.discrete)

    @property
    def rescale_y(self) -> bool | None:
        return self.noise.rescale_y

    def _own(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name != "ties"}

    def init(self, num_targets: int) -> Params:
        if num_targets < 2:
            raise ValueError("Correlated needs a y of several columns. For one, pass its noise.")
        return super().init(num_targets) | {"ties": jnp.zeros(num_targets * (num_targets - 1) // 2)}

    def log_prior(self, params: Params) -> Array:
        return super().log_prior(params) + noise_log_prob(params["ties"], 0.0).sum()

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        own_key, key = jax.random.split(key)
        ties = jax.random.normal(own_key, self.init(num_targets)["ties"].shape)
        return super()._draw_params(key, num_targets) | {"ties": ties}

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        ties = params["ties"]
        size = (1 + math.isqrt(1 + 8 * ties.shape[-1])) // 2  # there is a tie for each pair
        factor = jnp.zeros((*ties.shape[:-1], size, size)) + jnp.eye(size)
        factor = factor.at[..., *np.tril_indices(size, -1)].set(jnp.sinh(ties))
        factor /= jnp.linalg.norm(factor, axis=-1, keepdims=True)
        # A trace of independent noise keeps two copies of a target from being singular.
        correlation = 0.9999 * matmul(factor, factor.mT) + 1e-4 * jnp.eye(size)
        return Copula(self.noise._distribution(self._own(params), outputs), correlation)

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray | None:
        return self.noise._linked(y, offset)

    def _sized(self, unit: np.ndarray) -> Self:
        return self.replace(noise=self.noise._sized(unit))


@saved(noise="part")
class Bounded(_Around):
    """Targets that are positive and skewed, or that pile up at a limit.

    The network and `noise` describe a latent number, which `fit` standardises. Then y is a
    warping of it, `knee * softplus`, and is clipped to the limits. A row at a limit counts by its
    probability there, as in Tobit regression. The settings are in y's own units, and each is a
    number or one for each target.

    Args:
        noise: `Gaussian`, `StudentT`, `Heteroscedastic`, `Mixture`, `Correlated`, or any likelihood
            whose `distribution` covers all numbers. A target with a limit is left out of the
            correlations.
        low, high: Limits that y often equals, and never passes.
        knee: The warping's `softness`, or 0 for no warping. Well below this y, effects and noise
            multiply; above it they add, which keeps the mean and the variance finite. y is then
            positive, or at least `low`.

    Example:
        ```python
        likelihood = fp.likelihoods.Bounded(low=0.0)
        model = fp.fit(key, x, np.maximum(y, 0), likelihood=likelihood, effort=0.2)
        chance_of_zero = model.predict([-1.0, 1.0]).cdf(0.0)
        ```
    """

    rescale_y = False
    _: dataclasses.KW_ONLY
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    knee: ArrayLike = 0.0
    _units: tuple[Array, Array, Array] | None = None  # the warping's origin, shift and scale
    _is_limited: bool = static(default=True)

    def __post_init__(self) -> None:
        check_noise(self, "a distribution over all numbers", lambda support: support.is_real_line)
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

    def warping(self, num_targets: int) -> Warping:
        """The map from the latent number to y."""
        xp: Any = jnp if traced(self) else np
        origin = xp.where((self.knee > 0) & xp.isfinite(self.low), self.low - 0.1 * self.knee, 0)
        origin, shift, scale = self._units or (origin, 0, 1)
        parts = {"low": self.low, "high": self.high, "softness": self.knee}
        parts |= {"origin": origin, "shift": shift, "scale": scale}
        each = {name: xp.broadcast_to(part, (num_targets,)) for name, part in parts.items()}
        return Warping(**each, _is_limited=self._is_limited)

    def _warping_for(self, params: Params, outputs: Array) -> Warping:
        made = jax.eval_shape(
            lambda *both: self.noise._distribution(*both).moments(), params, outputs
        )
        return self.warping(jnp.broadcast_shapes((1,), *(part.shape for part in made))[-1])

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        return Warped(self.noise._distribution(params, outputs), self._warping_for(params, outputs))

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(Bounded, "distribution"):
            return super().predict(params, outputs, flat)
        warping = self._warping_for(*jax.tree.map(lambda leaf: leaf[0, 0], (params, outputs)))
        return ShapedPrediction.of(self.noise, params, outputs, flat, warping=warping)

    def _support(self, *nums_targets: int) -> None:
        """None, since `_check` knows the limits better: it allows for their rounding."""

    def _adapted(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        if self._units is not None:
            return self
        self._check(self.num_outputs(y.shape[1]), y)
        warping = self.warping(y.shape[1])
        # If y is warped above a lower limit, the logarithm reaches down to a small excess over it.
        origin = np.array(warping.origin, float)
        for place in np.flatnonzero((warping.softness > 0) & np.isfinite(warping.low)):
            low, own = warping.low[place], y[:, place]
            excess = np.quantile(own[own > low] - low, 0.02) if np.any(own > low) else 0
            origin[place] = low - max(excess, 1e-4 * (abs(low) + warping.softness[place]))
        z = np.ma.masked_array(warping.replace(origin=origin).to_latent(y)[0], np.isnan(y))
        shift = np.ma.average(z, 0, weights).data
        scale = np.sqrt(np.ma.average((z - shift) ** 2, 0, weights).data)
        return self.replace(_units=(origin, shift, np.where(scale > 0, scale, 1)))

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.where(np.isnan(y), y, self.warping(y.shape[1]).to_latent(y)[0])

    def _exactly(self, prediction: Any) -> Prediction:
        if getattr(prediction, "_warping", None) is None:
            return prediction
        warping = self.warping(prediction.values.shape[-1])
        units = 0 * warping.unit, warping.unit
        return prediction.replace(_warping=warping, units=units)

    def _check(self, num_outputs: int, y: Array) -> None:
        super()._check(num_outputs, y)
        if not traced(self, y):
            needs = "Bounded needs it within low and high, and above 0 if it has a knee and no low"
            wrong = self.warping(y.shape[1]).sides(y) == 2
            refuse(y, wrong, needs, "Move the limits, or drop such rows.")
