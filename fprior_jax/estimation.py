"""Baselines that optimise rather than sample: MAP estimates and deep ensembles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax import priors
from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.errors import DivergenceError
from fprior_jax._core.numerics import blown_up
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._run.parallel import over_chains
from fprior_jax._run.process import check_not_forked
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem, kept_of

__all__ = ["deep_ensemble", "map_estimate"]


class _Training(Component):
    key: Key
    problem: Problem
    learning_rate: Array
    num_steps: int = static()


def _train(training: _Training, index: Array) -> tuple[PyTree, PyTree, Array]:
    """One network from a random start, by Adam with a cosine decay, as a chain of one draw."""
    problem = training.problem
    start_key, batch_key = jax.random.split(jax.random.fold_in(training.key, index))
    decay = optax.cosine_decay_schedule(1.0, training.num_steps)
    optimizer = optax.adam(lambda step: training.learning_rate * decay(step), b2=0.99)

    def step(carry: tuple[PyTree, PyTree], i: Array) -> tuple[tuple[PyTree, PyTree], None]:
        position, state = carry
        batches = problem._draw_batches(jax.random.fold_in(batch_key, i), 1)
        rows = None if batches is None else batches[0]
        gradient = jax.grad(lambda p: -problem.log_density(p, rows) / problem.num_rows)(position)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(position, updates), state), None

    position: Any = problem.start(start_key)
    carry = (position, optimizer.init(position))
    (position, _), _ = jax.lax.scan(step, carry, jnp.arange(training.num_steps))
    params, own = jax.tree.map(lambda leaf: leaf[None], kept_of(problem.prior._layout, position))
    return params, own, blown_up(position)


@jax.jit
def _train_together(training: _Training, members: Array) -> tuple[PyTree, PyTree, Array]:
    return over_chains(_train, training, members)


def optimise(
    key: Key, problem: Problem, num_members: int, num_steps: int, learning_rate: ArrayLike
) -> Posterior:
    check_not_forked()
    own = priors.uncorrected(None, problem.prior)[1]
    if isinstance(own, priors.FlowPrior) and own.spreads:
        raise ValueError(
            "prior is a flow, whose density has a pole at zero that would trap an optimiser. "
            "Sample its posterior, or optimise under fp.priors.gaussian(network, prior.scales)."
        )
    problem._check_memory(num_members, 0, "Use fewer members or hidden units, or a batch_size.")
    rate = checks.positive("learning_rate", learning_rate)
    training = _Training(checks.key(key), problem, rate, checks.count("num_steps", num_steps))
    params, own, diverged = _train_together(training, np.arange(num_members))
    if not traced(diverged) and np.any(np.asarray(diverged)):
        raise DivergenceError("Training diverged. Lower learning_rate, and standardise x and y.")
    return Posterior(problem.network, problem.likelihood, params, own, diverged, None, problem.flat)


def map_estimate(
    key: Key,
    network: Network,
    prior: priors.Prior,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    num_steps: int = 5000,
    learning_rate: ArrayLike = 0.05,
    batch_size: int | None = None,
    mask: ArrayLike | None = None,
) -> Posterior:
    """The posterior's mode, as a `Posterior` of one draw; `.draw()` is its parameter tree.

    For a linear model with Gaussian noise, `priors.uniform` gives least squares,
    `priors.gaussian` ridge and `priors.laplace` the lasso.

    Args:
        key, network, prior, likelihood, x, y, batch_size, mask: As for `sample_posterior`.
        num_steps: Steps of Adam.
        learning_rate: Its first rate, on weights in units of fan-in. It decays to zero.

    Returns:
        A `Posterior` of one chain with one draw.

    Example:
        ```python
        mode = fp.map_estimate(key, network, prior, fp.likelihoods.Gaussian(0.1), x, y)
        outputs = network.apply(mode.draw(), x)
        ```
    """
    problem = Problem.of(network, prior, likelihood, x, y, mask=mask)._prepared(batch_size)
    return optimise(key, problem, 1, num_steps, learning_rate)._named(x, y)


def deep_ensemble(
    key: Key,
    network: Network,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: priors.Prior | None = None,
    num_members: int = 5,
    num_steps: int = 2000,
    learning_rate: ArrayLike = 0.03,
    batch_size: int | None = 100,
    mask: ArrayLike | None = None,
) -> Posterior:
    """Networks trained side by side from different starts.

    Each member is a chain of one draw. The usual ensemble for regression has a network with
    two outputs and the `Heteroscedastic` likelihood.

    Args:
        key, network, likelihood, x, y, batch_size, mask: As for `sample_posterior`.
        prior: Acts as weight decay; `priors.gaussian(network)` by default.
        num_members: How many networks.
        num_steps, learning_rate: As for `map_estimate`.

    Returns:
        A `Posterior` of `num_members` chains with one draw each.

    Example:
        ```python
        two_outputs = fp.networks.mlp(1, (16,), num_outputs=2)
        ensemble = fp.deep_ensemble(key, two_outputs, fp.likelihoods.Heteroscedastic(), x, y)
        print(ensemble.predict([0.0, 9.0]).epistemic_std())
        ```

    References:
        - Lakshminarayanan, Pritzel and Blundell (2017), *Simple and Scalable Predictive
          Uncertainty Estimation using Deep Ensembles*.
    """
    prior = priors.gaussian(network) if prior is None else prior
    problem = Problem.of(network, prior, likelihood, x, y, mask=mask)._prepared(batch_size)
    num_members = checks.count("num_members", num_members)
    return optimise(key, problem, num_members, num_steps, learning_rate)._named(x, y)
