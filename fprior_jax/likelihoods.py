"""How targets scatter around a network's outputs.

A noise level that is inferred has a Normal(-1.5, 2) prior on its logarithm, which suits
targets of about unit size.
"""

import dataclasses

import jax.numpy as jnp

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike, Component
from fprior_jax._numerics import normal_log_prob
from fprior_jax.prediction import RegressionPrediction

__all__ = ["Gaussian", "Heteroscedastic", "Likelihood"]

_LOG_NOISE_MEAN, _LOG_NOISE_STD = -1.5, 2.0
Params = dict[str, Array]


class Likelihood(Component):
    """An observation model. It may have parameters of its own, sampled with the network's."""

    def num_outputs(self, num_targets: int) -> int:
        """How many outputs the network needs for a `y` with this many columns."""
        return num_targets

    def init(self, num_targets: int) -> Params:
        """Starting values of its own parameters."""
        return {}

    def log_prior(self, params: Params) -> Array:
        """The log prior density of its own parameters."""
        return jnp.zeros(())

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        """The log density (rows,) of y (rows, targets), given outputs (rows, outputs)."""
        raise NotImplementedError

    def predict(self, params: Params, outputs: Array, flat: bool) -> RegressionPrediction:
        """The mixture over draws of outputs (chains, draws, points, outputs).

        `params` has the same two leading axes, and `flat` says whether `y` was a vector.
        """
        raise NotImplementedError


class _Noise(Likelihood):
    """Noise added to the network's function."""

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        """The function's values and the logarithm of the noise's scale."""
        raise NotImplementedError

    def init(self, num_targets: int) -> Params:
        # Starting wide keeps the first gradients small, while the network is far from the data.
        return {"log_noise": jnp.zeros(num_targets)}

    def log_prior(self, params: Params) -> Array:
        log_std = jnp.log(_LOG_NOISE_STD)
        terms = (normal_log_prob(value - _LOG_NOISE_MEAN, log_std) for value in params.values())
        return sum((term.sum() for term in terms), jnp.zeros(()))

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        functions, log_scale = self._split(params, outputs)
        return normal_log_prob(y - functions, log_scale).sum(axis=-1)

    def predict(self, params: Params, outputs: Array, flat: bool) -> RegressionPrediction:
        functions, log_scale = self._split(params, outputs)
        return RegressionPrediction(functions, jnp.exp(log_scale), flat=flat)


class Gaussian(_Noise):
    """Gaussian noise that is the same at every input.

    Args:
        noise_std: Its standard deviation: a number, one for each target, or None to infer it.
    """

    noise_std: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.noise_std is not None:
            self._set(noise_std=_checks.positive("noise_std", self.noise_std, max_ndim=1))

    def init(self, num_targets: int) -> Params:
        if self.noise_std is None:
            return super().init(num_targets)
        if self.noise_std.shape not in ((), (num_targets,)):
            raise ValueError(
                f"noise_std has {len(self.noise_std)} entries but y has {num_targets} columns. "
                "Give one number, or one for each column."
            )
        return {}

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        if self.noise_std is None:
            return outputs, params["log_noise"][..., None, :]
        return outputs, jnp.log(self.noise_std)


class Heteroscedastic(_Noise):
    """Gaussian noise that depends on the input.

    The network has two outputs for each target: first all the means, then as many noise
    outputs g. The noise's variance is `min_std^2 + exp(offset + sensitivity * g)^2`, with an
    inferred offset.

    Args:
        sensitivity: Smaller values keep the noise nearer to constant.
        min_std: A floor under the noise, such as the precision to which targets were rounded.
    """

    _: dataclasses.KW_ONLY
    sensitivity: ArrayLike = 1.0
    min_std: ArrayLike = 1e-3

    def __post_init__(self) -> None:
        self._set(
            sensitivity=_checks.positive("sensitivity", self.sensitivity),
            min_std=_checks.positive("min_std", self.min_std, max_ndim=1),
        )

    def num_outputs(self, num_targets: int) -> int:
        return 2 * num_targets

    def init(self, num_targets: int) -> Params:
        if self.min_std.shape not in ((), (num_targets,)):
            raise ValueError(
                f"min_std has {len(self.min_std)} entries but y has {num_targets} columns. "
                "Give one number, or one for each column."
            )
        return super().init(num_targets)

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        functions, noise = jnp.split(outputs, 2, axis=-1)
        log_std = params["log_noise"][..., None, :] + self.sensitivity * noise
        return functions, jnp.logaddexp(2 * jnp.log(self.min_std), 2 * log_std) / 2
