"""What sampling asks of a sampler."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from fprior_jax._core.component import Component
from fprior_jax._core.tracing import on_accelerator
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, Key, PyTree

GradFn = Callable[[PyTree], PyTree]
_STRIDE = 10  # it divides the default lengths, which then waste no step


@dataclasses.dataclass(frozen=True)
class Gradient:
    """A `grad_fn` that carries what some samplers need besides. `Problem.gradient` makes one.

    Attributes:
        log_density: Of a position, or its estimate. Exact samplers need it.
        damped: For a minibatch, `(position, velocity, temperature) -> gradient`, with the
            friction that balances its noise. `SGHMC` uses it.
    """

    log_density: Callable[[PyTree], Array]
    damped: Callable[[PyTree, PyTree, Array], PyTree] | None = None

    def __call__(self, position: PyTree) -> PyTree:
        return jax.grad(self.log_density)(position)


def log_density_of(grad_fn: GradFn) -> Callable[[PyTree], Array]:
    if not isinstance(grad_fn, Gradient):
        raise TypeError(
            "grad_fn is a plain function, but HMC, NUTS and MCLMC also need the log density. "
            "Pass fp.samplers.Gradient(log_density)."
        )
    return grad_fn.log_density


class Sampler(Component):
    """A Markov chain kernel. Any object with `init` and `step` can stand in.

    A state keeps the chain's place as `state.position`.
    """

    exact: ClassVar[bool] = False  # whether it must see every row at every step
    _counts_divergences: ClassVar[bool] = False  # by a `_transition` of its own

    @property
    def _tunes_alone(self) -> bool:
        """Whether it spends the burn-in inside `tune`, and not in steps."""
        return self.exact

    @property
    def _least_burnin(self) -> int:
        return 1

    def init(self, key: Key, position: PyTree) -> Any:
        """The state of a chain at `position`."""
        raise NotImplementedError

    def tune(self, key: Key, state: Any, grad_fn: GradFn, num_burnin: int) -> Any:
        """Get ready for a burn-in of `num_burnin` steps, which may be 0."""
        return state

    def step(self, key: Key, state: Any, grad_fn: GradFn) -> Any:
        """Move once. `grad_fn(position)` is the gradient of the log density, or an estimate."""
        raise NotImplementedError

    def diverged(self, state: Any) -> Array | bool:
        """Whether the chain has blown up in a way that finite numbers can hide."""
        return False

    def _adapted_to(self, state: Any, precisions: PyTree) -> Any:
        """As if a burn-in had found a posterior with these precisions along the coordinates."""
        return state

    def _handover(self, state: Any) -> PyTree:
        """The position at which a density changed between two steps takes over."""
        return state.position

    def _run(
        self,
        keys: Key,
        state: Any,
        grad_fns: Callable[[Array], GradFn],
        start: Array,
        stop: Array,
    ) -> Any:
        """Take steps `start` to `stop`; step i uses `keys[i]` and `grad_fns(i)`."""

        def step(i: Array, state: Any) -> Any:
            return self.step(keys[i], state, grad_fns(i))

        loop = _in_strides if on_accelerator() else jax.lax.fori_loop
        return loop(start, stop, step, state)

    def _transition(self, key: Key, state: Any, grad_fn: GradFn) -> tuple[Any, Array]:
        """`step`, and whether it diverged."""
        raise NotImplementedError

    def _run_counting(self, *arguments: Any) -> tuple[Any, Array]:
        """`_run`, and how many of its steps were divergent transitions."""
        if not self._counts_divergences:
            return self._run(*arguments), jnp.int32(0)
        keys, state, grad_fns, start, stop = arguments

        def step(i: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            state, is_divergent = self._transition(keys[i], carry[0], grad_fns(i))
            return state, carry[1] + is_divergent

        return jax.lax.fori_loop(start, stop, step, (state, jnp.int32(0)))


def _in_strides(start: Array, stop: Array, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """`fori_loop` as scans of a fixed length, whose steps outside the bounds are dropped.

    A GPU asks the host before each turn of a loop with traced bounds, but not within a scan.
    """

    def within_bounds(state: Any, i: Array) -> tuple[Any, None]:
        keep = partial(jnp.where, (start <= i) & (i < stop))
        return jax.tree.map(keep, step(jnp.clip(i, start, stop - 1), state), state), None

    def stride(index: Array, state: Any) -> Any:
        return jax.lax.scan(within_bounds, state, index * _STRIDE + jnp.arange(_STRIDE))[0]

    return jax.lax.fori_loop(start // _STRIDE, -(-stop // _STRIDE), stride, state)


class _OwnSampler(Sampler):
    own: Any

    def init(self, key: Key, position: PyTree) -> Any:
        return self.own.init(key, position)

    def step(self, key: Key, state: Any, grad_fn: GradFn) -> Any:
        return self.own.step(key, state, grad_fn)


def as_sampler(sampler: Any) -> Sampler:
    if isinstance(sampler, Sampler):
        return sampler
    return _OwnSampler(adopt("sampler", sampler, "init", "step"))


def scaled_burnin(sampler: Any, num_burnin: int, effort: float) -> int:
    """`effort` times the steps, but never cut below what the sampler needs in order to adapt."""
    least = min(int(num_burnin), as_sampler(sampler)._least_burnin)
    return max(least, math.ceil(num_burnin * effort))
