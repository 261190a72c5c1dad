"""Likelihoods for class labels."""

import jax
import jax.numpy as jnp

from fprior_jax._core.numerics import all_logits
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Params
from fprior_jax._data.labels import encode_labels
from fprior_jax.classification import ClassPrediction
from fprior_jax.likelihoods._base import Likelihood


class ClassLikelihood(Likelihood):
    """What `Bernoulli` and `Categorical` share: the outputs are logits, and y is 0, 1, 2, ..."""

    rescale_y = False

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        log_probs = jax.nn.log_softmax(all_logits(outputs))
        chosen = y == jnp.arange(log_probs.shape[-1])
        # A traced label cannot be checked. One outside the classes gives NaN, and so a
        # divergence that is reported, in place of a row that is silently ignored.
        return jnp.sum(log_probs * chosen, axis=-1) * jnp.where(chosen.any(axis=-1), 1, jnp.nan)

    def predict(self, params: Params, outputs: Array, flat: bool) -> ClassPrediction:
        return ClassPrediction(outputs)

    def _check(self, num_outputs: int, y: Array) -> None:
        encode_labels(y, tuple(range(max(2, num_outputs))))


@saved()
class Bernoulli(ClassLikelihood):
    """Labels 0 and 1, or booleans. The network's one output is the log odds of 1."""

    def _check(self, num_outputs: int, y: Array) -> None:
        if num_outputs != 1:
            raise ValueError(
                f"network has {num_outputs} outputs, but the Bernoulli likelihood needs 1. "
                "Build the network with num_outputs=1, or use Categorical."
            )
        super()._check(num_outputs, y)


@saved()
class Categorical(ClassLikelihood):
    """Labels from 0 to K - 1. The network's K outputs are the logits of a softmax."""

    def _check(self, num_outputs: int, y: Array) -> None:
        if num_outputs < 2:
            raise ValueError(
                "network has 1 output, but the Categorical likelihood needs one for each class. "
                "Build the network with that num_outputs, or use Bernoulli for two classes."
            )
        super()._check(num_outputs, y)
