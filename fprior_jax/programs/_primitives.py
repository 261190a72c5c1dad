"""What a program calls: draws, and evidence about them."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax import _checks
from fprior_jax.priors import Prior
from fprior_jax.programs import _tables
from fprior_jax.programs._distribution import Distribution, plain
from fprior_jax.programs._runtime import current


def flip(p: float = 0.5) -> bool:
    """True with probability p."""
    return current.get().pick(_tables.flip, p)


def choice(values: Iterable[Any], probs: Sequence[float] | None = None) -> Any:
    """One of `values`, uniformly or in proportion to `probs`. A dictionary may hold both."""
    # The position is drawn, and not the value, which may be an object that this run has made.
    listed: Any = values
    if type(values) not in (list, tuple, range, str):
        _checks.instance("values", values, Iterable, "range(1, 7)")
        listed = list(values)
        if probs is None and isinstance(values, Mapping):
            probs = list(values.values())
    return listed[current.get().pick(_tables.choice, range(len(listed)), probs)]


def binomial(n: int, p: float) -> int:
    """The number of heads in n tosses, each heads with probability p."""
    return current.get().pick(_tables.binomial, plain(n), p)


def sample(distribution: Any) -> Any:
    """A draw from a NumPyro distribution, from the result of an `infer`, or from a prior.

    A prior, such as `match_prior(...).prior`, gives a network's parameter tree.
    """
    if isinstance(distribution, Distribution):
        return current.get().pick(distribution._table)
    if isinstance(distribution, Prior):
        from fprior_jax.programs._numpyro_prior import NetworkPrior

        flat = NetworkPrior(distribution)
        return flat.params(current.get().draw(flat))
    return current.get().draw(_numpyro(distribution))


def observe(distribution: Any, value: Any) -> None:
    """Take `value` as a draw from a NumPyro distribution, or from the result of an `infer`.

    An array holds independent draws from a NumPyro distribution.
    """
    if isinstance(distribution, Distribution):
        current.get().weigh(distribution.log_prob, value)
    else:
        current.get().weigh(_tables.log_prob, _numpyro(distribution), value)


def condition(holds: bool) -> None:
    """Keep only the runs in which this is true."""
    current.get().weigh(_log_truth, holds)


def factor(log_weight: float) -> None:
    """Add to the log probability of this run: a soft `condition`. An array is summed."""
    current.get().weigh(_total, log_weight)


def _log_truth(holds: Any) -> Any:
    if type(holds) is not bool and np.ndim(holds):
        raise ValueError(
            f"condition got an array of shape {np.shape(holds)}, and needs one truth value. "
            "Use .all() or .any()."
        )
    if type(holds) is not bool and _checks.traced(holds):
        return jnp.where(holds, 0, -jnp.inf)
    return 0.0 if holds else -math.inf


def _total(log_weight: Any) -> Any:
    return (
        log_weight if type(log_weight) is float else _checks.numeric("log_weight", log_weight).sum()
    )


def _numpyro(distribution: Any) -> Any:
    module = sys.modules.get("numpyro.distributions")  # whoever made one has imported it
    if module is None or not isinstance(distribution, module.Distribution):
        raise TypeError(
            "distribution must be a NumPyro distribution, such as "
            f"numpyro.distributions.Normal(0, 1), or a result of infer, but got {distribution!r}. "
            "flip, choice and binomial draw by themselves, without sample."
        )
    return distribution
