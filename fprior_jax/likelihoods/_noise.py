"""Likelihoods for numbers that are a function plus noise."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import distributions
from fprior_jax._core import checks
from fprior_jax._core.component import assembled
from fprior_jax._core.numerics import LOG_NOISE_MEAN, LOG_NOISE_STD, noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params, Scalar
from fprior_jax.distributions import Distribution
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.prediction import Prediction, RegressionPrediction


def per_target(name: str, value: Array, num_targets: int) -> None:
    if value.shape not in ((), (num_targets,)):
        raise ValueError(
            f"{name} has {len(value)} entries but y has {num_targets} columns. "
            "Give one number, or one for each column."
        )


def exponentials(params: Params, inferred: str, name: str) -> dict[str, Array]:
    """The exponential of a parameter under a new name, unless it was given and not inferred."""
    if inferred not in params:
        return {}
    return {name: (jnp if traced(params) else np).exp(precise(params[inferred]))}


def _degrees(df: ArrayLike) -> Array:
    return checks.real("df", df, 2, 1e3)  # at 2 and below, the noise has no standard deviation


class AdditiveNoise(Likelihood):
    """Noise added to the network's function: Gaussian, or Student's t if there is a `df`."""

    rescale_y = True
    _takes_gaps = True
    _unit: Array | None = dataclasses.field(default=None, kw_only=True)  # y's size; None for 1

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        """The function's values and the logarithm of the noise's scale."""
        raise NotImplementedError

    def init(self, num_targets: int) -> Params:
        # Starting wide keeps the first gradients small, while the network is far from the data.
        return {"log_noise": jnp.zeros(num_targets) + self._log_unit()}

    def log_prior(self, params: Params) -> Array:
        log_std, mean = jnp.log(LOG_NOISE_STD), self._log_noise_mean()
        terms = (noise_log_prob(value - mean, log_std) for value in params.values())
        return sum((term.sum() for term in terms), jnp.zeros(()))

    def _log_unit(self) -> Scalar:
        return 0.0 if self._unit is None else (jnp if traced(self._unit) else np).log(self._unit)

    def _log_noise_mean(self) -> Scalar:
        return LOG_NOISE_MEAN + self._log_unit()

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return y

    def _sized(self, unit: np.ndarray) -> Self:
        return assembled(type(self), vars(self) | {"_unit": unit})

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        start = self.init(num_targets)
        if "log_noise" not in start:
            return start
        shocks = jax.random.normal(key, start["log_noise"].shape)
        return start | {"log_noise": self._log_noise_mean() + LOG_NOISE_STD * shocks}

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        loc, log_scale = self._split(params, outputs)
        if (df := getattr(self, "df", None)) is None:
            return distributions.Normal(loc, log_scale=log_scale)
        return distributions.StudentT(loc, log_scale=log_scale, df=df)

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        if y.shape[-1] == 1 and self._inherits(AdditiveNoise, "distribution"):
            # A row whose only target is missing is no row, so there are no gaps to look for.
            return self.distribution(params, outputs).log_prob(y).sum(axis=-1)
        return super().log_prob(params, outputs, y)

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(AdditiveNoise, "distribution"):
            return super().predict(params, outputs, flat)
        functions, log_scale = self._split(params, outputs)
        df = getattr(self, "df", None)
        return RegressionPrediction(functions, jnp.exp(log_scale), df=df, flat=flat)


class SameNoise(AdditiveNoise):
    """Noise whose scale is the same at every input, and given or else inferred."""

    def _given(self) -> tuple[str, Array | None]:
        """The name and the value of the field that holds the scale."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        name, scale = self._given()
        if scale is not None:
            self._set(**{name: checks.positive(name, scale, max_ndim=1)})

    def init(self, num_targets: int) -> Params:
        name, scale = self._given()
        if scale is None:
            return super().init(num_targets)
        per_target(name, scale, num_targets)
        return {}

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        scale = self._given()[1]
        return outputs, params["log_noise"][..., None, :] if scale is None else jnp.log(scale)

    def hyperparameters(self, params: Params) -> dict[str, Array]:
        name = "noise_std" if self._given()[0] == "noise_std" else "noise_scale"
        return exponentials(params, "log_noise", name)

    def _has_model_of(self, kind: type["SameNoise"]) -> bool:
        """Whether it has the density, the parameters and the prior of the class `kind`."""
        density = "distribution", "log_prob", "num_outputs", "_split", "_given", "_linked"
        if not self._inherits(kind, "log_prior", *density) or hasattr(self, "df"):
            return False
        count = 1 if (scale := self._given()[1]) is None else np.size(scale)
        return (
            self._inherits(kind, "init") or self.init(count).keys() == kind.init(self, count).keys()
        )


@saved()
class Gaussian(SameNoise):
    """Gaussian noise that is the same at every input.

    Args:
        noise_std: Its standard deviation: a number, one for each target, or None to infer it.
    """

    noise_std: ArrayLike | None = None

    @property
    def is_conjugate(self) -> bool:
        return self._has_model_of(Gaussian)

    def _given(self) -> tuple[str, Array | None]:
        return "noise_std", self.noise_std


@saved()
class StudentT(SameNoise):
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


@saved()
class Heteroscedastic(AdditiveNoise):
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
            sensitivity=checks.positive("sensitivity", self.sensitivity),
            min_std=checks.positive("min_std", self.min_std, max_ndim=1),
            df=None if self.df is None else _degrees(self.df),
        )

    def num_outputs(self, num_targets: int) -> int:
        return 2 * num_targets

    def init(self, num_targets: int) -> Params:
        per_target("min_std", self.min_std, num_targets)
        return super().init(num_targets)

    def _split(self, params: Params, outputs: Array) -> tuple[Array, Array]:
        functions, noise = jnp.split(outputs, 2, axis=-1)
        log_std = params["log_noise"][..., None, :] + self.sensitivity * noise
        return functions, self._floored(log_std)

    def _floored(self, log_std: Array) -> Array:
        return jnp.logaddexp(2 * jnp.log(self.min_std), 2 * log_std) / 2
