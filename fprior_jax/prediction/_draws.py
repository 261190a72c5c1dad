"""Any distribution, mixed over the draws of a posterior, or cut down to one target."""

import jax
import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import first_mean, safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions import Distribution, Support

DRAWS = "posterior draws"  # the name of a `vmap`'s axis


class OverDraws(Distribution):
    """The equal mixture of `each` over the `vmap` named `DRAWS`, inside which it must be used.

    So a likelihood is written for one draw, and what the draws share is computed once.
    """

    each: Distribution
    known: tuple[Array, Array] | None = None  # its moments, which can take a quadrature

    @property
    def support(self) -> Support:
        own = self.each.support
        if not traced(own):
            return own
        own = jax.lax.stop_gradient(own)
        low, outcomes = jax.lax.pmin((own.low, own.outcomes), DRAWS)
        return own.replace(low=low, high=jax.lax.pmax(own.high, DRAWS), outcomes=outcomes)

    def density(self, y: Array) -> Array:
        density, own = self.each.density(y), self.each.support
        return _mean(density if own.is_real_line else jnp.where(own.excludes(y), 0, density))

    def cdf(self, y: Array) -> Array:
        return self.tail(y, False)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        if (own := self.each.support).is_real_line:
            return _mean(self.each.tail(y, upper))
        # A distribution need be right only at the values that it can take.
        y = jnp.floor(y) if own.discrete and own.outcomes is None else y
        is_outside = (y < own.low) | (y >= own.high)
        inside = self.each.tail(own.filled(y, is_outside), upper)
        return _mean(jnp.where(is_outside, (y < own.low) == upper, inside))

    def moments(self) -> tuple[Array, Array]:
        if self.known is not None:
            return self.known
        means, stds = self.each.moments()
        mean = _mean(means)
        return mean, safe_sqrt(_mean(stds**2 + (means - mean) ** 2))


def _mean(values: Array) -> Array:
    return first_mean(jax.lax.all_gather(jnp.asarray(values, float), DRAWS))


class OneTarget(Distribution):
    """The marginal distribution of the target at `place`."""

    whole: Distribution
    place: int = static()

    def _own(self, values: ArrayLike) -> Array:
        return values if jnp.shape(values)[-1:] in ((), (1,)) else values[..., self.place, None]

    @property
    def support(self) -> Support:
        whole = self.whole.support
        own = jax.tree.map(self._own, (whole.low, whole.high, whole.atoms))
        return whole.replace(low=own[0], high=own[1], atoms=own[2])

    def has_mass(self, y: Array) -> Array:
        return self._own(self.whole.has_mass(y))

    def log_prob(self, y: Array) -> Array:
        return self._own(self.whole.log_prob(y))

    def cdf(self, y: Array) -> Array:
        return self.tail(y, False)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return self._own(self.whole.tail(y, upper))

    def moments(self) -> tuple[Array, Array]:
        mean, std = self.whole.moments()
        return self._own(mean), self._own(std)
