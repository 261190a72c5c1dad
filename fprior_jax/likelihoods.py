"""How targets scatter around a network's outputs.

A noise level that is inferred has a Normal(-1.5, 2) prior on its logarithm, which suits
targets of about unit size.
"""

import dataclasses

import jax
import jax.numpy as jnp

from fprior_jax import _checks, _labels
from fprior_jax._component import Array, ArrayLike, Component
from fprior_jax._numerics import noise_log_prob
from fprior_jax.classification import ClassPrediction, all_logits
from fprior_jax.prediction import Prediction, RegressionPrediction

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Heteroscedastic", "Likelihood", "StudentT"]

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

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        """The mixture over draws of outputs (chains, draws, points, outputs).

        `params` has the same two leading axes, and `flat` says whether `y` was a vector.
        """
        raise NotImplementedError

    def _check(self, num_outputs: int, y: Array) -> None:
        """That a network with so many outputs, and y (rows, targets), suit this likelihood."""
        needed = self.num_outputs(y.shape[1])
        if num_outputs != needed:
            raise ValueError(
                f"network has {num_outputs} outputs, but the {type(self).__name__} "
                f"likelihood needs {needed} for a y with {y.shape[1]} columns. "
                f"Build the network with num_outputs={needed}."
            )
        jax.eval_shape(lambda: self.init(y.shape[1]))  # raises if a setting does not fit y


def _per_target(name: str, value: Array, num_targets: int) -> None:
    if value.shape not in ((), (num_targets,)):
        raise ValueError(
            f"{name} has {len(value)} entries but y has {num_targets} columns. "
            "Give one number, or one for each column."
        )


def _degrees(df: ArrayLike) -> Array:
    return _checks.real("df", df, 2, 1e3)  # at 2 and below, the noise has no standard deviation


class _Noise(Likelihood):
    """Noise added to the network's function: Gaussian, or Student's t if there is a `df`."""

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        """The function's values and the logarithm of the noise's scale."""
        raise NotImplementedError

    def init(self, num_targets: int) -> Params:
        # Starting wide keeps the first gradients small, while the network is far from the data.
        return {"log_noise": jnp.zeros(num_targets)}

    def log_prior(self, params: Params) -> Array:
        log_std = jnp.log(_LOG_NOISE_STD)
        terms = (noise_log_prob(value - _LOG_NOISE_MEAN, log_std) for value in params.values())
        return sum((term.sum() for term in terms), jnp.zeros(()))

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        functions, log_scale = self._split(params, outputs)
        return noise_log_prob(y - functions, log_scale, getattr(self, "df", None)).sum(axis=-1)

    def predict(self, params: Params, outputs: Array, flat: bool) -> RegressionPrediction:
        functions, log_scale = self._split(params, outputs)
        df = getattr(self, "df", None)
        return RegressionPrediction(functions, jnp.exp(log_scale), df=df, flat=flat)


class _SameNoise(_Noise):
    """Noise whose scale is the same at every input, and given or else inferred."""

    def _given(self) -> tuple[str, Array | None]:
        """The name and the value of the field that holds the scale."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        name, scale = self._given()
        if scale is not None:
            self._set(**{name: _checks.positive(name, scale, max_ndim=1)})

    def init(self, num_targets: int) -> Params:
        name, scale = self._given()
        if scale is None:
            return super().init(num_targets)
        _per_target(name, scale, num_targets)
        return {}

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        scale = self._given()[1]
        return outputs, params["log_noise"][..., None, :] if scale is None else jnp.log(scale)


class Gaussian(_SameNoise):
    """Gaussian noise that is the same at every input.

    Args:
        noise_std: Its standard deviation: a number, one for each target, or None to infer it.
    """

    noise_std: ArrayLike | None = None

    def _given(self) -> tuple[str, Array | None]:
        return "noise_std", self.noise_std


class StudentT(_SameNoise):
    """Heavy-tailed noise, under which an outlier hardly pulls on the function.

    Args:
        df: Degrees of freedom, above 2. Fewer tolerate more outliers; 30 is nearly Gaussian.
        scale: A number, one for each target, or None to infer it. The noise's standard
            deviation is `scale * sqrt(df / (df - 2))`.
    """

    df: ArrayLike = 4.0
    scale: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(df=_degrees(self.df))

    def _given(self) -> tuple[str, Array | None]:
        return "scale", self.scale


class Heteroscedastic(_Noise):
    """Noise that depends on the input.

    The network has two outputs for each target: first all the means, then as many noise
    outputs g. The noise's variance is `min_std^2 + exp(offset + sensitivity * g)^2`, with an
    inferred offset.

    Args:
        sensitivity: Smaller values keep the noise nearer to constant.
        min_std: A floor under the noise, such as the precision to which targets were rounded.
        df: If given, the noise is Student's t with these degrees of freedom, and not Gaussian.
            The formula is then that of its squared scale.
    """

    _: dataclasses.KW_ONLY
    sensitivity: ArrayLike = 1.0
    min_std: ArrayLike = 1e-3
    df: ArrayLike | None = None

    def __post_init__(self) -> None:
        self._set(
            sensitivity=_checks.positive("sensitivity", self.sensitivity),
            min_std=_checks.positive("min_std", self.min_std, max_ndim=1),
            df=None if self.df is None else _degrees(self.df),
        )

    def num_outputs(self, num_targets: int) -> int:
        return 2 * num_targets

    def init(self, num_targets: int) -> Params:
        _per_target("min_std", self.min_std, num_targets)
        return super().init(num_targets)

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        functions, noise = jnp.split(outputs, 2, axis=-1)
        log_std = params["log_noise"][..., None, :] + self.sensitivity * noise
        return functions, jnp.logaddexp(2 * jnp.log(self.min_std), 2 * log_std) / 2


class _Classes(Likelihood):
    """y holds one label for each row: 0, 1, 2 and so on."""

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        log_probs = jax.nn.log_softmax(all_logits(outputs))
        chosen = y == jnp.arange(log_probs.shape[-1])
        # A traced label cannot be checked. One outside the classes gives NaN, and so a
        # divergence that is reported, in place of a row that is silently ignored.
        return jnp.sum(log_probs * chosen, axis=-1) * jnp.where(chosen.any(axis=-1), 1, jnp.nan)

    def predict(self, params: Params, outputs: Array, flat: bool) -> ClassPrediction:
        return ClassPrediction(outputs)

    def _check(self, num_outputs: int, y: Array) -> None:
        _labels.encode(y, tuple(range(max(2, num_outputs))))


class Bernoulli(_Classes):
    """Labels 0 and 1, or booleans. The network's one output is the log odds of 1."""

    def _check(self, num_outputs: int, y: Array) -> None:
        if num_outputs != 1:
            raise ValueError(
                f"network has {num_outputs} outputs, but the Bernoulli likelihood needs 1. "
                "Build the network with num_outputs=1, or use Categorical."
            )
        super()._check(num_outputs, y)


class Categorical(_Classes):
    """Labels from 0 to K - 1. The network's K outputs are the logits of a softmax."""

    def _check(self, num_outputs: int, y: Array) -> None:
        if num_outputs < 2:
            raise ValueError(
                "network has 1 output, but the Categorical likelihood needs one for each class. "
                "Build the network with that num_outputs, or use Bernoulli for two classes."
            )
        super()._check(num_outputs, y)
