"""Importance sampling from the prior: run the program many times, and weigh each run."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.tracing import fresh_views
from fprior_jax._core.types import Key
from fprior_jax.programs import _distribution
from fprior_jax.programs._densities import check_proper, is_lossy
from fprior_jax.programs._distribution import Samples
from fprior_jax.programs._errors import Impossible, InferenceError, InferenceWarning
from fprior_jax.programs._handlers import unweighted
from fprior_jax.programs._runtime import Handler, Table, handling
from fprior_jax.programs._weights import Weight, normalised_weights, weight_of

_MAX_DRAWS = 100_000  # in one run


class _Sampling(Handler):
    def __init__(self, key: Key) -> None:
        self.key, self.random = key, _distribution.generator(key)
        self.weight: Weight = (0, 0.0)
        self.num_draws = 0

    def _count(self) -> None:
        self.num_draws += 1
        if self.num_draws > _MAX_DRAWS:
            raise InferenceError(
                f"One run of the program made over {_MAX_DRAWS:,} draws, so its loop seems to "
                "have no end. Give it a bound, or draw many values at once as an array."
            )

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        self._count()
        if handlers := self._surroundings():
            unweighted(handlers)
        (values, logs), left = table(*args), self.random.random()
        for value, log in zip(values, logs, strict=True):
            if (left := left - math.exp(log)) < 0:
                return value
        return values[-1]

    def draw(self, distribution: Any) -> Any:
        self._count()
        check_proper(distribution := unweighted(self._surroundings(), distribution))
        salt = self.random.integers(2**32, size=2, dtype=np.uint32)
        if is_lossy(distribution):
            value = _draw(distribution, self.key, salt)
        else:
            value = _jitted_draw(fresh_views(distribution), self.key, salt)
        return _distribution.plain(np.asarray(value))

    def weigh(self, log_weights: Callable[..., Any], *args: Any) -> None:
        whole, rest = weight_of(log_weights(self._surroundings(), *args))
        self.weight = self.weight[0] + whole, self.weight[1] + rest


def _draw(distribution: Any, key: Key, salt: np.ndarray) -> Any:
    return distribution.sample(jax.random.fold_in(jax.random.fold_in(key, salt[0]), salt[1]))


_jitted_draw = jax.jit(_draw)


def importance(run: Callable[[], Any], *, key: Key, num_samples: int = 10_000) -> Samples:
    handler, values, weights = _Sampling(key), [], []
    with handling(handler):
        for _ in range(checks.count("num_samples", num_samples)):
            handler.weight, handler.num_draws = (0, 0.0), 0
            try:
                values.append(_distribution.plain(run()))
                weights.append(handler.weight)
            except Impossible:
                pass
    if not values:
        raise InferenceError(
            f"All {num_samples:,} runs had probability zero, so the conditions are impossible or "
            "very rare. A continuous draw never equals a given value: use observe for that. "
            "Otherwise raise num_samples, or soften a condition with factor."
        )
    logs, total = normalised_weights(weights)
    ess = 1 / math.fsum(math.exp(2 * log) for log in logs)
    if ess < min(10, num_samples / 10):
        warnings.warn(
            f"Importance sampling has an effective sample size of {ess:.1f}, too few to trust. "
            'Raise num_samples, or use method="nuts" if every draw is continuous.',
            InferenceWarning,
            stacklevel=3,
        )
    return Samples(values, logs, total - math.log(num_samples), "importance", ess)
