"""Hamiltonian Monte Carlo on BlackJAX's kernel, adapted as it goes."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fprior_jax._core import checks
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax.samplers._base import GradFn, Sampler, log_density_of

_MEMORY = 20  # transitions, over which the moments are averaged
_FIRST_VARIANCE = 0.01  # small, so that the first moves outweigh it
_LEAST_VARIANCE = 1e-18
_MOST_LEAPS = 256
_MAX_STUCK = 30


@saved()
class HMCState(NamedTuple):
    position: PyTree
    step_size: Array
    means: Array  # (2, coordinates): of the position, and of the gradient there
    variances: Array
    count: Any  # transitions since the burn-in began; Any, as it hides tuple.count
    num_burnin: Array
    stuck: Array  # how many in a row have been rejected


@saved()
class HMC(Sampler):
    """Exact Hamiltonian Monte Carlo on every row, for a posterior that is roughly Gaussian.

    It compiles several times sooner than NUTS, which is the better choice for a hidden layer. The
    burn-in gives each coordinate the scale `(var(theta) / var(gradient))^(1/4)`, which for a
    Gaussian is right however little the chain has mixed. A trajectory lasts about a quarter of the
    slowest coordinate's period.

    Args:
        step_size: Where its adaptation starts.
        target_acceptance_rate: What the burn-in aims at. Raise it if transitions diverge.
    """

    exact: ClassVar[bool] = True
    _counts_divergences: ClassVar[bool] = True
    step_size: ArrayLike = 0.3
    _: dataclasses.KW_ONLY
    target_acceptance_rate: ArrayLike = 0.85

    def __post_init__(self) -> None:
        rate = checks.real("target_acceptance_rate", self.target_acceptance_rate, 0, 1)
        step_size = checks.positive("step_size", self.step_size)
        self._set(step_size=step_size, target_acceptance_rate=rate)

    @property
    def _tunes_alone(self) -> bool:
        return False

    @property
    def _least_burnin(self) -> int:
        return 150

    def init(self, key: Key, position: PyTree) -> HMCState:
        flat, zero = ravel_pytree(position)[0], jnp.zeros((), jnp.int32)
        means, step_size = jnp.stack([flat, 0 * flat]), jnp.asarray(self.step_size, flat.dtype)
        variances = jnp.full_like(means, _FIRST_VARIANCE)
        return HMCState(position, step_size, means, variances, zero, zero, zero)

    def _adapted_to(self, state: HMCState, precisions: PyTree) -> HMCState:
        flat = ravel_pytree(precisions)[0]
        return state._replace(variances=jnp.stack([1 / flat, flat]).astype(state.means.dtype))

    def tune(self, key: Key, state: HMCState, grad_fn: GradFn, num_burnin: int) -> HMCState:
        return state._replace(count=jnp.int32(0), num_burnin=jnp.int32(num_burnin))

    def step(self, key: Key, state: HMCState, grad_fn: GradFn) -> HMCState:
        return self._transition(key, state, grad_fn)[0]

    def diverged(self, state: HMCState) -> Array:
        return state.stuck >= _MAX_STUCK

    def _transition(self, key: Key, state: HMCState, grad_fn: GradFn) -> tuple[HMCState, Array]:
        import blackjax  # importing it starts a backend

        flat, unravel = ravel_pytree(state.position)
        of_tree, inverse_mass = log_density_of(grad_fn), jnp.sqrt(jnp.divide(*state.variances))

        def log_density(flat: jax.Array) -> Array:
            return of_tree(unravel(flat))

        # A fixed length would bring some direction back to its start. The golden ratio varies it.
        share = 0.5 + state.count * 0.618034 % 1
        length = share * jnp.pi / 2 * jnp.sqrt(jnp.max(state.variances[0] / inverse_mass).clip(1))
        leaps = jnp.ceil(length / state.step_size).clip(1, _MOST_LEAPS).astype(jnp.int32)
        kernel = blackjax.hmc(log_density, state.step_size, inverse_mass, leaps)
        with jax.disable_jit(False):  # BlackJAX's noise fails without it
            new, info = kernel.step(key, kernel.init(flat))
        state = state._replace(
            position=unravel(new.position), stuck=jnp.where(info.is_accepted, 0, state.stuck + 1)
        )
        state = self._adapt(state, jnp.stack([new.position, new.logdensity_grad]), info)
        is_divergent = info.is_divergent & (state.count >= state.num_burnin)
        return state._replace(count=state.count + 1), is_divergent

    def _adapt(self, state: HMCState, seen: Array, info: Any) -> HMCState:
        """The scales are held for the last third, in which the step size settles."""
        left, gaps = 1 - state.count / jnp.maximum(state.num_burnin, 1), seen - state.means
        change = (info.acceptance_rate - self.target_acceptance_rate) * left
        step_size = state.step_size * jnp.exp(jnp.where(state.count < state.num_burnin, change, 0))
        is_early = (3 * state.count < 2 * state.num_burnin) & jnp.isfinite(gaps**2).all()
        moves = jnp.where(is_early, jnp.stack([gaps, gaps**2 - state.variances]) / _MEMORY, 0)
        return state._replace(
            step_size=step_size.astype(seen.dtype),
            means=state.means + moves[0],
            variances=(state.variances + moves[1]).clip(_LEAST_VARIANCE),
        )
