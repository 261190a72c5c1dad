"""A simulator as a target."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.tracing import float_type, inside_transformation
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax.targets._base import Target

KEY_IGNORED = (
    "The target's fn ignores its key, so it gives the same functions every time. Draw its random "
    "numbers with jax.random from that key; for a NumPy simulator, use from_examples."
)


class Sampled(Target):
    """What `from_sampler` returns."""

    fn: Callable[..., Any] = static()
    batched: bool = static()

    def sample(self, key: Key, x: ArrayLike, num_samples: int, num_outputs: int = 1) -> Array:
        if not inside_transformation(key, x) and ignores_key(self, rows := tables.rows("x", x)):
            # A wrong shape is the plainer mistake, so it is named first.
            jax.eval_shape(lambda x: self._draw(key, x, num_samples, num_outputs), rows)
            raise ValueError(KEY_IGNORED)
        return super().sample(key, x, num_samples, num_outputs)

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        if x.ndim > 2:
            return self._in_given_order(key, x, num_samples, num_outputs)
        x = jnp.asarray(x)
        order = jnp.lexsort(jax.lax.stop_gradient(x).T[::-1])
        return self._in_given_order(key, x[order], num_samples, num_outputs)[:, jnp.argsort(order)]

    def _in_given_order(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        def draw(key: Key) -> Array:
            draws = self._call(key, x, num_samples)
            if draws.shape[:2] != (num_samples, len(x)) or draws.shape[2:] not in allowed:
                raise ValueError(
                    f"fn gave draws of shape {draws.shape}, but {num_samples} draws at {len(x)} "
                    f"points with {num_outputs} outputs were asked for. Each draw must be "
                    "(points,) or (points, outputs)."
                )
            return jnp.asarray(draws, float).reshape(num_samples, len(x), -1)

        allowed = ((), (1,), (num_outputs,))
        if jax.eval_shape(draw, key).shape[2] == num_outputs:
            return draw(key)
        return jnp.concatenate(jax.lax.map(draw, jax.random.split(key, num_outputs)), axis=2)

    def _call(self, key: Key, x: Array, num_samples: int) -> Array:
        try:
            if self.batched:
                return self.fn(key, x, num_samples)
            return jax.vmap(self.fn, (0, None))(jax.random.split(key, num_samples), x)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                "fn cannot be traced by JAX. Write it with jax.numpy, or run it yourself on a grid "
                "and pass the curves to fp.targets.from_examples."
            ) from error


def ignores_key(target: Any, x: Array) -> bool:
    """`vmap` can leave a result unbatched only if nothing in it depends on the batched argument."""
    if not isinstance(target, Sampled):
        return False
    return _ignores_key(target.fn, target.batched, jax.ShapeDtypeStruct(x.shape, float_type()))


@functools.lru_cache(maxsize=64)  # tracing a simulator can take longer than all its runs
def _ignores_key(fn: Callable[..., Any], batched: bool, points: jax.ShapeDtypeStruct) -> bool:
    def draws(x: Array) -> Array:
        keys, target = jax.random.split(jax.random.key(0)), Sampled(fn, batched)
        return jax.vmap(lambda key: target._call(key, x, 2), out_axes=None)(keys)

    try:
        jax.eval_shape(draws, points)
    except (ValueError, NotImplementedError):  # a mistake in `fn` shows when it is drawn from
        return False
    return True


def from_sampler(fn: Callable[..., Any]) -> Target:
    """A target from any process that JAX code can draw from.

    Under `fit`, the draws are real runs if enough of them fit the data, and otherwise come from a
    mixture around some runs. If its parameters are few and matter, use `from_parameters`.

    Args:
        fn: `fn(key, x)` returns one function's values, (points,) or (points, outputs);
            or `fn(key, x, num_samples)` returns that many along a first axis. A process with
            one output is drawn independently for each output that is needed. The points x
            (points, inputs) arrive in increasing order. If a key means the same function whatever
            the points are, as for an ODE that starts at a fixed time, predictions run it afresh.
    """
    positional = (p for p in inspect.signature(fn).parameters.values() if p.kind < p.VAR_POSITIONAL)
    return Sampled(fn, sum(p.default is p.empty for p in positional) >= 3)
