"""Scale-adapted stochastic gradient Hamiltonian Monte Carlo, on BlackJAX's integrator."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import least, update_if
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import on_accelerator
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax.samplers._base import GradFn, Sampler

SEARCH_STEPS = 1500  # before so many, a new chain is not taken to have found the posterior
_MIN_SQUARE = 1e-8  # a floor under V, for coordinates that have no gradient
_FEW_WEIGHTS = 6000  # for so few, adapting in vain costs less than compiling a second loop
_MAX_HEAT = 1e5  # minibatch noise alone stays far below this kinetic temperature
_MAX_KICK = 0.25  # of a gradient on the momentum, in standard deviations
_SHRINKING = 400  # steps in which that bound may shrink s by a factor of e


@saved()
class Moments(NamedTuple):
    """Running statistics of the gradient, for each coordinate."""

    square: PyTree  # V
    mean: PyTree  # with `window`, sets how fast V forgets; both are None under a fixed memory
    window: PyTree


@saved()
class SGHMCState(NamedTuple):
    """A chain's position, velocity v and per-coordinate step s, and what adapts s."""

    position: PyTree
    velocity: PyTree
    scale: PyTree
    moments: Moments
    count: Any  # steps since `init` or the latest burn-in began; Any, as it hides tuple.count
    num_burnin: Array  # s adapts while `count` is below this
    next_noise: Array  # the `count` at which noise is next due


@saved()
class SGHMC(Sampler):
    """Scale-adapted SGHMC (Chen et al. 2014; Springenberg et al. 2016).

        v <- (1 - a) v + s^2 g + Normal(0, 2 a T s^2);    theta <- theta + v

    Here g is the gradient, and `s = h V^(-1/4)` for a running mean V of g^2 that adapts during
    burn-in and is then frozen. In a loop of your own, call `tune` after `init` to set the
    burn-in's length; without it V stays at 1.

    Args:
        step_size: h. Lower it if chains diverge.
        momentum_decay: The friction a, between 0 and 1.
        temperature: T. The chain targets the posterior raised to the power 1 / T.
        noise_every: Noise costs more than a gradient, so k steps' friction and noise are applied
            at once, every k steps, which leaves the target the same. 1 gives the update above.
            With a range (low, high), k varies: a fixed k would hardly move any direction whose
            half period divides it.
        memory: Average V over about this many steps. None lets each coordinate choose, as
            Springenberg et al. do, which is reliable only under minibatch noise.
        clip: Limit g to this many times sqrt(V). Adaptation does as much during burn-in; a limit
            of 10 keeps a chain as stable afterwards, even if inferred noise becomes tiny.
        anneal: Start the burn-in with a step this many times h, and shrink it linearly to h.
            Large steps find the posterior quickly, and small ones sample it without extra heat.
        burnin_decay: The friction during burn-in, if it is to differ. Much friction sheds the
            energy of a random start, and little lets the chain travel far afterwards.
        corrected: Remove the heat that minibatch noise and stiff coordinates cause. The noise gets
            a friction of its own covariance, if `grad_fn` comes from `Problem.gradient`, and late
            in a burn-in of over 1,500 steps, s shrinks to at most `sqrt(T / V) / 4`. False gives
            the published sampler, which is too wide on many rows or under little noise.
        guard: If g exceeds this many times sqrt(V) after the burn-in, V is raised for good until it
            does not. A chain that wanders into a stiffer region then takes smaller steps, where
            it would have blown up. About 6 suits full batches, whose gradients have light tails.
    """

    step_size: ArrayLike = 0.01
    momentum_decay: ArrayLike = 0.01
    temperature: ArrayLike = 1.0
    _: dataclasses.KW_ONLY
    noise_every: int | tuple[int, int] = static(default=(15, 45))
    memory: ArrayLike | None = 100.0
    clip: ArrayLike | None = None
    anneal: ArrayLike = 1.0
    burnin_decay: ArrayLike | None = None
    corrected: bool = static(default=True)
    guard: ArrayLike | None = None

    def __post_init__(self) -> None:
        low, high = self._gaps()
        checks.count("noise_every", high, checks.count("noise_every", low))
        self._set(
            step_size=checks.positive("step_size", self.step_size),
            momentum_decay=checks.real("momentum_decay", self.momentum_decay, 0, 1),
            temperature=checks.positive("temperature", self.temperature),
            anneal=checks.positive("anneal", self.anneal),
        )
        if self.memory is not None:
            self._set(memory=checks.real("memory", self.memory, 1))
        for name in ("clip", "guard"):
            if getattr(self, name) is not None:
                self._set(**{name: checks.positive(name, getattr(self, name))})
        if self.burnin_decay is not None:
            self._set(burnin_decay=checks.real("burnin_decay", self.burnin_decay, 0, 1))

    @property
    def _least_burnin(self) -> int:
        return SEARCH_STEPS + 1000 if self.corrected else 1

    def _gaps(self) -> tuple[int, int]:
        every = self.noise_every
        return every if isinstance(every, tuple) else (every, every)

    def init(self, key: Key, position: PyTree) -> SGHMCState:
        position = jax.tree.map(
            lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, 0.0)), position
        )
        ones, zero = jax.tree.map(jnp.ones_like, position), jnp.zeros((), jnp.int32)
        moments = Moments(ones, ones, ones) if self.memory is None else Moments(ones, None, None)
        velocity = jax.tree.map(jnp.zeros_like, position)
        return SGHMCState(
            position, velocity, _scale(self.step_size, moments), moments, zero, zero, zero
        )

    def tune(self, key: Key, state: SGHMCState, grad_fn: GradFn, num_burnin: int) -> SGHMCState:
        # A state may come from a run with another step size; its momentum v / s carries over.
        scale = self._bounded(_scale(self.step_size, state.moments), state)
        velocity = jax.tree.map(lambda v, s, old: v * (s / old), state.velocity, scale, state.scale)
        state = state._replace(velocity=velocity, scale=scale)
        if num_burnin == 0:
            return state
        return state._replace(
            count=jnp.int32(0), num_burnin=jnp.int32(num_burnin), next_noise=jnp.int32(0)
        )

    def _adapted_to(self, state: SGHMCState, precisions: PyTree) -> SGHMCState:
        # A gradient's mean square is the precision.
        return state._replace(moments=state.moments._replace(square=precisions))

    def step(self, key: Key, state: SGHMCState, grad_fn: GradFn) -> SGHMCState:
        state = self._refresh(key, state)
        gradient = self._gradient(state, grad_fn)
        adapting = state.count < state.num_burnin
        return self._move(_when(adapting, lambda s: self._adapt(s, gradient), state), gradient)

    def _run(
        self,
        keys: Key,
        state: SGHMCState,
        grad_fns: Callable[[Array], GradFn],
        start: Array,
        stop: Array,
    ) -> SGHMCState:
        # A subclass's own step must be the one that runs.
        if type(self).step is not SGHMC.step or on_accelerator():
            return super()._run(keys, state, grad_fns, start, stop)

        # The same as repeating `step`, but the inner loops hold no branch: with one, XLA spreads
        # each step over threads and takes half as long again.
        def adapting(i: Array, state: SGHMCState) -> SGHMCState:
            gradient, still = self._gradient(state, grad_fns(i)), state.count < state.num_burnin
            adapted = jax.tree.map(partial(jnp.where, still), self._adapt(state, gradient), state)
            return self._move(adapted, gradient)

        def frozen(i: Array, state: SGHMCState) -> SGHMCState:
            return self._move(state, self._gradient(state, grad_fns(i)))

        is_small = sum(leaf.size for leaf in jax.tree.leaves(state.position)) <= _FEW_WEIGHTS

        def until_next_noise(carry: tuple[Array, SGHMCState]) -> tuple[Array, SGHMCState]:
            i, state = carry
            state = self._refresh(keys[i], state)
            end = jnp.minimum(stop, i + least(state.next_noise - state.count))
            if is_small:
                return end, jax.lax.fori_loop(i, end, adapting, state)
            middle = jnp.clip(i - least(state.count - state.num_burnin), i, end)
            state = jax.lax.fori_loop(i, middle, adapting, state)
            return end, jax.lax.fori_loop(middle, end, frozen, state)

        _, state = jax.lax.while_loop(lambda c: c[0] < stop, until_next_noise, (start, state))
        return state

    def heat(self, state: SGHMCState) -> Array:
        """The kinetic temperature over T. It is near 1 unless gradient noise heats the chain."""
        squares = jax.tree.map(lambda v, s: jnp.ravel(v / s) ** 2, state.velocity, state.scale)
        return jnp.concatenate(jax.tree.leaves(squares)).mean() / self.temperature

    def diverged(self, state: SGHMCState) -> Array:
        return self.heat(state) * jnp.minimum(self.temperature, 1) > _MAX_HEAT

    def _handover(self, state: SGHMCState) -> PyTree:
        # The velocity is half a step behind. A Gibbs step that saw the position itself would
        # loosen the prior on the way out and tighten it on the way in, and so heat the chain.
        return jax.tree.map(lambda x, v: x - v / 2, state.position, state.velocity)

    def _gradient(self, state: SGHMCState, grad_fn: GradFn) -> PyTree:
        if (damped := getattr(grad_fn, "damped", None)) is None or not self.corrected:
            return grad_fn(state.position)
        return damped(state.position, state.velocity, self.temperature)

    def _bounded(self, scale: PyTree, state: SGHMCState) -> PyTree:
        """V is also large far from the posterior, so the bound takes hold late and slowly."""
        if not self.corrected:
            return scale
        first = jnp.maximum(state.num_burnin // 2, SEARCH_STEPS)
        late = jnp.minimum(state.count, state.num_burnin - 1) - first
        least_share = jnp.exp(-jnp.maximum(late, 0) / _SHRINKING)
        kick = _MAX_KICK * jnp.sqrt(self.temperature)
        return jax.tree.map(
            lambda s, v: jnp.clip(kick * jax.lax.rsqrt(v), least_share * s, s).astype(s.dtype),
            scale,
            state.moments.square,
        )

    def _move(self, state: SGHMCState, gradient: PyTree) -> SGHMCState:
        """v <- v + s^2 g, then theta <- theta + v."""
        state = state if self.guard is None else self._guarded(state, gradient, self.guard)
        if (clip := self.clip) is not None:
            limits = jax.tree.map(lambda v: clip * jnp.sqrt(v), state.moments.square)
            gradient = jax.tree.map(
                lambda g, c: jnp.clip(g, -c, c).astype(g.dtype), gradient, limits
            )
        velocity = jax.tree.map(
            lambda v, s, g: v + s * s * g, state.velocity, state.scale, gradient
        )
        position = jax.tree.map(jnp.add, state.position, velocity)
        return state._replace(position=position, velocity=velocity, count=state.count + 1)

    def _guarded(self, state: SGHMCState, gradient: PyTree, guard: Any) -> SGHMCState:
        least = jnp.where(state.count < state.num_burnin, 0, guard**-2.0)
        old = state.moments.square
        new = jax.tree.map(
            lambda v, g: jnp.maximum(v, least * g * g).astype(v.dtype), old, gradient
        )
        shares = jax.tree.map(lambda old, new: jnp.sqrt(jnp.sqrt(old / new)), old, new)
        scale, velocity = (
            jax.tree.map(jnp.multiply, own, shares) for own in (state.scale, state.velocity)
        )
        moments = state.moments._replace(square=new)
        return state._replace(scale=scale, velocity=velocity, moments=moments)

    def _gap(self, count: Array) -> Array:
        """k: a hash of the count, and not random, so that batched chains draw noise together."""
        low, high = self._gaps()
        hashed = count.astype(jnp.uint32) * jnp.uint32(2654435761) >> 16
        return low + hashed.astype(jnp.int32) % (high - low + 1)

    def _refresh(self, key: Key, state: SGHMCState) -> SGHMCState:
        """When due, v <- rho v + sqrt(T (1 - rho^2)) s z, with rho = (1 - a)^k."""
        from blackjax.sgmcmc import diffusions  # importing BlackJAX starts a backend

        k, decay = self._gap(state.count), self.momentum_decay
        if self.burnin_decay is not None:
            decay = jnp.where(state.count < state.num_burnin, self.burnin_decay, decay)
        alpha = -jnp.expm1(k * jnp.log1p(-decay))
        beta = 0.0 if self._gaps() == (1, 1) else alpha**2 / self.temperature
        integrator = diffusions.sghmc(alpha, beta)

        def refresh(velocity: PyTree) -> PyTree:
            # `_move` adds the force, as it does at every step. BlackJAX's position is dropped:
            # it moves by the old momentum, which inflates variances.
            momentum = jax.tree.map(jnp.divide, velocity, state.scale)
            padded = momentum, _padding(momentum)
            no_force = jax.tree.map(jnp.zeros_like, padded)
            with jax.disable_jit(False):  # BlackJAX's noise fails without it
                _, (momentum, _) = integrator(key, padded, padded, no_force, 1.0, self.temperature)
            return jax.tree.map(lambda p, s: (p * s).astype(s.dtype), momentum, state.scale)

        due = state.count >= state.next_noise
        next_noise = jnp.where(due, state.count + k, state.next_noise)
        return state._replace(velocity=_when(due, refresh, state.velocity), next_noise=next_noise)

    def _adapt(self, state: SGHMCState, gradient: PyTree) -> SGHMCState:
        square, mean, window = state.moments
        if self.memory is None:
            rate = jax.tree.map(lambda tau: 1 / (tau + 1), window)
            window = jax.tree.map(lambda tau, m, v: tau + 1 - tau * m * m / v, window, mean, square)
            mean = jax.tree.map(lambda m, r, g: m + r * (g - m), mean, rate, gradient)
        else:
            shared = 1 / jnp.minimum(state.count + 2, self.memory)
            rate = jax.tree.map(lambda v: shared.astype(v.dtype), square)
        square = jax.tree.map(
            lambda v, r, g: jnp.maximum(v + r * (g * g - v), _MIN_SQUARE), square, rate, gradient
        )
        moments = Moments(square, mean, window)
        left = 1 - (state.count + 1) / jnp.maximum(state.num_burnin, 1)
        step_size = self.step_size * (1 + (self.anneal - 1) * left)
        state = state._replace(moments=moments)
        return state._replace(scale=self._bounded(_scale(step_size, moments), state))


def _when(condition: Array, update: Callable[[PyTree], PyTree], value: PyTree) -> PyTree:
    """An accelerator does the work anyway, as a branch would make it wait for the host."""
    if on_accelerator():
        return jax.tree.map(partial(jnp.where, condition), update(value), value)
    return update_if(condition, update, value)


def _padding(tree: PyTree) -> Array:
    """Zeros that round a tree's size up: a CPU draws noise three times faster in even shares."""
    leaves = jax.tree.leaves(tree)
    return jnp.zeros(-sum(leaf.size for leaf in leaves) % 48, leaves[0].dtype)


def _scale(step_size: Array, moments: Moments) -> PyTree:
    return jax.tree.map(
        lambda v: (step_size * jax.lax.rsqrt(jnp.sqrt(v))).astype(v.dtype), moments.square
    )
