"""The distribution of a target with few values, such as a rating."""

import jax
import jax.numpy as jnp

from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.outcomes import places_of, tolerance
from fprior_jax.distributions._base import FromTails, Support

_FAR = 1e6  # stands for an infinite cut


class Ordinal(FromTails):
    """The ordered logit: y is the outcome whose cell holds `loc + scale * logistic noise`.

    Args:
        loc, scale: Those of the latent number.
        cuts: The borders between the cells, rising along a last axis that is one shorter than
            `outcomes`. Any other axes broadcast against y.
        outcomes: A rising vector of the values of y.
    """

    loc: Array
    scale: Array
    cuts: Array
    outcomes: Array

    @property
    def support(self) -> Support:
        return Support(self.outcomes[0], self.outcomes[-1], discrete=True, outcomes=self.outcomes)

    def _edge(self, places: Array) -> Array:
        """The lower border of the cell at each of these positions."""
        far = jnp.full((*self.cuts.shape[:-1], 1), _FAR)
        edges = jnp.concatenate([-far, self.cuts, far], axis=-1)
        if edges.ndim == 1 or places.ndim == 0:
            return edges[..., places]
        ndim = max(edges.ndim, places.ndim + 1)
        edges, places = (jnp.array(part, ndmin=ndim) for part in (edges, places[..., None]))
        return jnp.take_along_axis(edges, places, axis=-1)[..., 0]

    def log_prob(self, y: Array) -> Array:
        places, listed = places_of(jnp.asarray(y), self.outcomes)
        low, high = self._edge(places), self._edge(places + 1)
        inside = jax.nn.log_sigmoid((high - self.loc) / self.scale)
        inside += jax.nn.log_sigmoid((self.loc - low) / self.scale)
        return jnp.where(listed, inside + jnp.log(-jnp.expm1((low - high) / self.scale)), -jnp.inf)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        count = jnp.sum(self.outcomes <= jnp.asarray(y)[..., None] + tolerance(self.outcomes), -1)
        return jax.nn.sigmoid(jnp.where(upper, -1, 1) * (self._edge(count) - self.loc) / self.scale)

    def moments(self) -> tuple[Array, Array]:
        # They are taken about the median, or else rounding would swallow a small variance.
        outcomes, median = jnp.asarray(self.outcomes), self._outcome_at(self.loc)

        def add(sums: jax.Array, place: jax.Array) -> tuple[jax.Array, None]:
            distance = (self._edge(place + 1) - self.loc) / self.scale
            side = jnp.where(distance >= 0, 1, -1)
            beyond = (
                side * jax.nn.sigmoid(-side * distance) * (outcomes[place + 1] - outcomes[place])
            )
            middle = outcomes[place + 1] + outcomes[place] - 2 * median
            return sums + jnp.stack([beyond, beyond * middle]), None

        start = jnp.zeros((2, *jnp.broadcast_shapes(median.shape, jnp.shape(self.scale))))
        first, second = jax.lax.scan(add, start, jnp.arange(len(outcomes) - 1))[0]
        least = 1e-6 * (outcomes[-1] - outcomes[0])
        return median + first, jnp.sqrt(jnp.maximum(second - first**2, least**2))

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        return self._outcome_at(self.loc + self.scale * jax.random.logistic(key, shape))

    def _outcome_at(self, z: Array) -> Array:
        return jnp.asarray(self.outcomes)[jnp.sum(jnp.asarray(z)[..., None] > self.cuts, axis=-1)]
