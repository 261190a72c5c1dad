"""A classifier's prediction: probabilities, their uncertainty, and the choice to abstain."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import all_logits
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.labels import class_array, encode_labels, traceable_classes
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction import Conformal, Prediction

__all__ = ["ClassPrediction", "Decision"]


class Decision(Component):
    """What `ClassPrediction.abstain` returns.

    Attributes:
        labels: The most probable class at every point, declined or not.
        answered: False where the classifier declines.
        threshold: The threshold that was given, or the one that answers the given share.
    """

    labels: Array
    answered: Array
    threshold: Array


class ClassPrediction(Prediction):
    """At each point, an equal mixture of one set of class probabilities for each posterior draw.

    Args:
        values: Each draw's logits, (chains, draws, points, classes). A single output is the
            log odds of the second of two classes.
        classes: The labels in order, or None for 0, 1, 2 and so on.
    """

    _: dataclasses.KW_ONLY
    classes: tuple[Any, ...] | None = static(default=None)
    _calibration: Array | None = None  # held-out rows' negative log probabilities, sorted

    def probs(self) -> Array:
        """The probability of each class, (points, classes)."""
        return self._summaries()[3]

    def labels(self) -> Array:
        """The most probable class at each point."""
        return self._named(self._summaries()[0].argmax(axis=-1))

    def confidence(self) -> Array:
        """The probability of that class."""
        return self.probs().max(axis=-1)

    def entropy(self) -> Array:
        """The total uncertainty of the label, in nats, (points,); high where classes overlap."""
        return self._summaries()[1]

    def mutual_information(self) -> Array:
        """The epistemic uncertainty: the part of `entropy` that more data would remove."""
        return self._summaries()[2]

    def log_prob(self, y: ArrayLike) -> Array:
        """The log probability (points,) of the labels y."""
        return jnp.take_along_axis(self._summaries()[0], self._observed(y)[:, None], axis=1)[:, 0]

    def sample(self, key: Key, num_samples: int = 1) -> Array:
        """New labels, (samples, points). Each row follows one posterior draw."""
        pick_key, key = jax.random.split(checks.key(key))
        draws, shape = self._log_probs(), (checks.count("num_samples", num_samples),)
        picks = jax.random.randint(pick_key, shape, 0, len(draws))
        return self._named(jax.random.categorical(key, draws[picks]))

    def sets(self, level: ArrayLike = 0.9) -> Array:
        """Booleans (points, classes): sets that hold the true class with probability `level`.

        Each has the fewest classes whose probabilities reach that level. If the model was
        calibrated on held-out rows, it is the conformal set. It always has the most probable class.
        """
        level, logs = checks.real("level", level, 0, 1), self._summaries()[0]
        ordered = -jnp.sort(-logs, axis=1)
        needed = jnp.sum(jnp.exp(ordered).cumsum(axis=1)[:, :-1] < level, axis=1, keepdims=True)
        least = jnp.take_along_axis(ordered, needed, axis=1)
        if self._calibration is not None:
            score, enough = Conformal.threshold(self._calibration, level)
            least = jnp.minimum(jnp.where(enough, ordered[:, :1], least), -score - 1e-6)
        return logs >= least

    def abstain(
        self,
        *,
        threshold: ArrayLike | None = None,
        share: ArrayLike | None = None,
        by: str = "confidence",
    ) -> Decision:
        """Decline the points that the classifier is unsure of. Give `threshold` or `share`.

        Args:
            threshold: Answer where the confidence is at least this, or the uncertainty at most.
            share: Answer this share of the points, the surest ones, rounded up.
            by: "confidence", "entropy" or "mutual_information". The first best avoids errors
                on familiar inputs, and the last best picks out unfamiliar ones.
        """
        checks.one_of("by", by, ("confidence", "entropy", "mutual_information"))
        if (threshold is None) == (share is None):
            raise ValueError("Give either threshold or share, as in abstain(share=0.8).")
        sign, high = (-1, 1) if by == "confidence" else (1, np.inf)
        uncertainty = sign * getattr(self, by)()
        if share is None:
            threshold = checks.real("threshold", threshold, 0, high, closed=True)
            return Decision(self.labels(), uncertainty <= sign * threshold, threshold)
        wanted = checks.real("share", share, 0, 1, closed=True) * len(uncertainty)
        answered = uncertainty.argsort().argsort() < wanted * (1 - 1e-6)
        worst = jnp.max(uncertainty, where=answered, initial=min(sign, 0))
        return Decision(self.labels(), answered, sign * worst)

    def _observe(self, key: Key) -> Array:
        return self._named(jax.random.categorical(key, all_logits(self.values)))

    def _log_probs(self) -> Array:
        """Each draw's log probabilities, (draws, points, classes)."""
        return jax.nn.log_softmax(all_logits(self.values.reshape(-1, *self._shape()[2:])))

    @jit_if_large
    def _summaries(self) -> tuple[Array, Array, Array, Array]:
        """The log probabilities, the entropy, the mutual information and the probabilities."""
        draws = self._log_probs()
        mixed = jax.nn.logsumexp(draws, axis=0) - jnp.log(len(draws))
        divergences = jnp.sum(jnp.exp(draws) * (draws - mixed), axis=-1)
        entropy = -jnp.sum(jnp.exp(mixed) * mixed, axis=-1)
        return mixed, entropy.clip(0), divergences.mean(axis=0).clip(0), jnp.exp(mixed)

    def _decoded(self, scaler: Scaler) -> "ClassPrediction":
        return self.replace(classes=scaler.classes)

    def _named(self, index: Array) -> Array:
        if self.classes is None:
            return index
        if traced(index):
            return traceable_classes(self.classes)[index]
        return class_array(self.classes)[np.asarray(index)]

    def _observed(self, y: ArrayLike) -> Array:
        """The position of each label among the classes."""
        _, _, num_points, num_outputs = self._shape()
        index = encode_labels(y, self.classes or tuple(range(max(2, num_outputs))))
        if len(index) != num_points:
            raise ValueError(
                f"y has {len(index)} labels, but the prediction has {num_points} points. "
                "Pass the labels of the points that were predicted."
            )
        return index

    def _identified(self) -> Array:
        # Not centred logits: those of classes that are ruled out wander, and would move the centre.
        return _log_odds(self.values) if self.values.shape[-1] > 1 else self.values


@jit_if_large
def _log_odds(logits: Array) -> Array:
    """Of each class against all the others, even where its probability rounds to 1."""
    log_probs = jax.nn.log_softmax(logits)
    is_best = jax.nn.one_hot(logits.argmax(axis=-1), logits.shape[-1], dtype=bool)
    rivals = jax.nn.logsumexp(log_probs, axis=-1, keepdims=True, where=~is_best)
    return log_probs - jnp.where(is_best, rivals, jnp.log1p(-jnp.exp(log_probs)))
