"""The beta distribution, and its distribution function with a derivative in every argument."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln, xlog1py, xlogy

from fprior_jax._core.random import gamma
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.distributions._base import FromTails, Support


def _log_density(a: Array, b: Array, x: Array) -> Array:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) + gammaln(a + b) - gammaln(a) - gammaln(b)


@jax.custom_jvp
def incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """JAX's own has no derivative in a and b, so those are central differences of its logarithm."""
    return betainc(a, b, x)


def _slope(value: Array, at: Array, moved: Callable[[Array], Array]) -> Array:
    info = jnp.finfo(value.dtype)
    step = 4 * info.eps ** (1 / 3) * at / jnp.sqrt(1 + at)
    above, below = (jnp.log(moved(at + side * step) + info.tiny**0.5) for side in (1, -1))
    return value * (above - below) / (2 * step)


def _along_x(tangent: Array, _: Array, a: Array, b: Array, x: Array) -> Array:
    is_inside = (x > 0) & (x < 1)
    return tangent * is_inside * jnp.exp(_log_density(a, b, jnp.where(is_inside, x, 0.5)))


incomplete_beta.defjvps(
    lambda t, value, a, b, x: t * _slope(value, a, lambda a: incomplete_beta(a, b, x)),
    lambda t, value, a, b, x: t * _slope(value, b, lambda b: incomplete_beta(a, b, x)),
    _along_x,
)


class Beta(FromTails):
    """Shares between 0 and 1, with the mean `a / (a + b)`."""

    a: ArrayLike
    b: ArrayLike

    @property
    def support(self) -> Support:
        return Support(0.0, 1.0)

    def log_prob(self, y: Array) -> Array:
        is_inside = (y > 0) & (y < 1)
        logs = _log_density(self.a, self.b, jnp.where(is_inside, y, 0.5))
        return jnp.where(is_inside, logs, -jnp.inf)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        y = jnp.clip(y, 0, 1)
        pairs = (self.b, self.a), (self.a, self.b), (1 - y, y)
        return incomplete_beta(*(jnp.where(upper, *pair) for pair in pairs))

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, jnp.sqrt(self.a * self.b / (total + 1)) / total

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        pairs = zip(jax.random.split(key), (self.a, self.b), strict=True)
        first, second = (gamma(own, jnp.broadcast_to(size, shape)) + 1e-30 for own, size in pairs)
        return first / (first + second)
