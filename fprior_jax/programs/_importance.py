"""Importance sampling from the prior: run the program many times, and weigh each run."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fprior_jax import _checks
from fprior_jax._component import Key
from fprior_jax.programs import _distribution
from fprior_jax.programs._distribution import Samples
from fprior_jax.programs._runtime import (
    Handler,
    Impossible,
    InferenceError,
    InferenceWarning,
    Table,
    handling,
    log_sum,
    possible,
)

_MAX_DRAWS = 100_000  # in one run


class _Sampling(Handler):
    def __init__(self, key: Key) -> None:
        self.key, self.random = key, _distribution.generator(key)
        self.log_weight, self.num_draws = 0.0, 0

    def _count(self) -> None:
        self._check_untransformed()
        self.num_draws += 1
        if self.num_draws > _MAX_DRAWS:
            raise InferenceError(
                f"One run of the program made over {_MAX_DRAWS:,} draws, so its loop seems to "
                "have no end. Give it a bound, or draw many values at once as an array."
            )

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        self._count()
        (values, logs), left = table(*args), self.random.random()
        for value, log in zip(values, logs, strict=True):
            if (left := left - math.exp(log)) < 0:
                return value
        return values[-1]

    def draw(self, distribution: Any) -> Any:
        self._count()
        salt = self.random.integers(2**32, size=2, dtype=np.uint32)
        value = _draw(_checks.unseen(distribution), self.key, salt)
        return _distribution.plain(np.asarray(value))

    def weigh(self, log_weight: Callable[..., float], *args: Any) -> None:
        self._check_untransformed()
        self.log_weight += possible(log_weight(*args))


@jax.jit
def _draw(distribution: Any, key: Key, salt: np.ndarray) -> Any:
    return distribution.sample(jax.random.fold_in(jax.random.fold_in(key, salt[0]), salt[1]))


def importance(run: Callable[[], Any], *, key: Key, num_samples: int = 10_000) -> Samples:
    handler, values, logs = _Sampling(key), [], []
    with handling(handler):
        for _ in range(_checks.count("num_samples", num_samples)):
            handler.log_weight, handler.num_draws = 0.0, 0
            try:
                values.append(_distribution.plain(run()))
                logs.append(handler.log_weight)
            except Impossible:
                pass
    if not values:
        raise InferenceError(
            f"All {num_samples:,} runs had probability zero, so the conditions are impossible or "
            "very rare. A continuous draw never equals a given value: use observe for that. "
            "Otherwise raise num_samples, or soften a condition with factor."
        )
    total = log_sum(logs)
    logs = [log - total for log in logs]
    ess = 1 / math.fsum(math.exp(2 * log) for log in logs)
    if ess < min(10, num_samples / 10):
        warnings.warn(
            f"Importance sampling has an effective sample size of {ess:.1f}, too few to trust. "
            'Raise num_samples, or use method="nuts" if every draw is continuous.',
            InferenceWarning,
            stacklevel=3,
        )
    return Samples(values, logs, total - math.log(num_samples), "importance", ess)
