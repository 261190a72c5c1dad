"""What a program calls: draws, and evidence about them."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.tracing import traced
from fprior_jax.priors import Prior
from fprior_jax.programs import _tables
from fprior_jax.programs._densities import check_shapes, log_probs
from fprior_jax.programs._distribution import Distribution, plain
from fprior_jax.programs._handlers import plates_and_scale, scaled, under
from fprior_jax.programs._runtime import current


def flip(p: float = 0.5) -> bool:
    """True with probability p."""
    return current.get().pick(_tables.flip, p)


def choice(values: Iterable[Any], probs: Sequence[float] | None = None) -> Any:
    """One of `values`, uniformly or in proportion to `probs`. A dictionary may hold both."""
    # The position is drawn, and not the value, which may be an object that this run has made.
    listed: Any = values
    if type(values) not in (list, tuple, range, str):
        checks.instance("values", values, Iterable, "range(1, 7)")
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
        current.get().weigh(_outcome, distribution, value)
    else:
        current.get().weigh(_observations, _numpyro(distribution), value)


def condition(holds: bool) -> None:
    """Keep only the runs in which this is true."""
    current.get().weigh(_log_truth, holds)


def factor(log_weight: float) -> None:
    """Add to the log probability of this run: a soft `condition`. An array is summed."""
    current.get().weigh(_factors, log_weight)


def _observations(handlers: list[Any], distribution: Any, value: Any) -> Any:
    distribution, scale = under(handlers, distribution, value)
    return log_probs(distribution, value, scale)


def _outcome(handlers: list[Any], distribution: Distribution, value: Any) -> Any:
    return _factors(handlers, distribution.log_prob(value))


def _log_truth(handlers: list[Any], holds: Any) -> Any:
    if type(holds) is not bool and np.ndim(holds):
        raise ValueError(
            f"condition got an array of shape {np.shape(holds)}, and needs one truth value. "
            "Use .all() or .any()."
        )
    if type(holds) is not bool and traced(holds):
        log_truth: Any = jnp.where(holds, 0, -jnp.inf)
    else:
        log_truth = 0.0 if holds else -math.inf
    if not handlers:
        return log_truth
    shape, scale = plates_and_scale(handlers, log_truth)
    return scaled(log_truth + np.zeros(shape), scale)


def _factors(handlers: list[Any], log_weight: Any) -> Any:
    terms = log_weight if type(log_weight) is float else checks.numeric("log_weight", log_weight)
    if not handlers:
        return terms
    shape, scale = plates_and_scale(handlers, terms)
    check_shapes("factor", shape, np.shape(terms))
    return scaled(terms, scale)


def _numpyro(distribution: Any) -> Any:
    module = sys.modules.get("numpyro.distributions")  # whoever made one has imported it
    if module is None or not isinstance(distribution, module.Distribution):
        raise TypeError(
            "distribution must be a NumPyro distribution, such as "
            f"numpyro.distributions.Normal(0, 1), or a result of infer, but got {distribution!r}. "
            "flip, choice and binomial draw by themselves, without sample."
        )
    return distribution
