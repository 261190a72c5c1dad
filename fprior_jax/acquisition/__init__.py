"""Which inputs to try next.

`suggest` proposes them from raw observations. The other functions judge a prediction at candidate
inputs, and work under `jit`. Their scores are (points,), higher for better candidates, and their
selections are positions among the candidates.
"""

from fprior_jax.acquisition._scores import (
    expected_improvement,
    information_gain,
    log_expected_improvement,
    select_batch,
    thompson,
)
from fprior_jax.acquisition._suggest import suggest

__all__ = [
    "expected_improvement",
    "information_gain",
    "log_expected_improvement",
    "select_batch",
    "suggest",
    "thompson",
]
