"""Gamma and Student's t draws that always end, permutations, and random numbers on the host.

`jax.random.gamma`, on which `jax.random.t` rests, rejects proposals in a batched loop. Such a loop
computes its test twice, and XLA may round the two differently: a draw on the boundary, about one
in millions, then spins for ever.
"""

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.types import Array, Key

_PROPOSALS = 8  # each is accepted with probability over 0.95, so all fail once in 10^10 draws
_SWAP_ROUNDS = 12  # each halves the chance that two neighbours are still neighbours


def host_generator(key: Key) -> np.random.Generator:
    """NumPy's generator, seeded by a key, for host code that should compile nothing."""
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return np.random.default_rng(np.asarray(jax.random.key_data(key) if is_typed else key).tolist())


def permuted(key: Key, places: Array, size: Array) -> Array:
    """Where a random permutation of `range(size)` takes these places. Its cost is theirs alone.

    In each round, a random reflection pairs the places, and a hash says which pairs swap (Hoang,
    Morris and Rogaway 2012).
    """

    def swap_or_not(places: Array, bits: Array) -> tuple[Array, None]:
        partners = (bits % size.astype(jnp.uint32)).astype(places.dtype) - places
        partners = jnp.where(partners < 0, partners + size, partners)
        hashed = (jnp.maximum(places, partners).astype(jnp.uint32) + bits) * np.uint32(2654435761)
        hashed = (hashed ^ hashed >> 15) * np.uint32(2246822519)
        return jnp.where(hashed >> 31, partners, places), None

    bits = jax.random.bits(key, (_SWAP_ROUNDS + 1,), jnp.uint32)
    # A rotation first makes each place exactly uniform, however few the rounds.
    turned = (places + (bits[0] % size.astype(jnp.uint32)).astype(places.dtype)) % size
    return jax.lax.scan(swap_or_not, turned, bits[1:])[0]


@jax.custom_jvp
def gamma(key: Key, shapes: Array) -> jax.Array:
    """A draw for each of `shapes`, at rate 1 (Marsaglia and Tsang 2000)."""
    normal_key, test_key, boost_key = jax.random.split(key, 3)
    size, small = (_PROPOSALS, *shapes.shape), shapes < 1
    d = shapes + small - 1 / 3
    z = jax.random.normal(normal_key, size, d.dtype)
    t = z / jnp.sqrt(9 * d)
    # The log of the acceptance ratio, arranged to keep its digits when d is large.
    log_ratio = z**2 / 2 + d * (3 * (jnp.log1p(t) - t) - t**2 * (3 + t))
    accepted = (t > -1) & (-jax.random.exponential(test_key, size, d.dtype) < log_ratio)
    first = jnp.take_along_axis(jnp.where(accepted, t, 0), accepted.argmax(0)[None], axis=0)[0]
    # Gamma(a) is Gamma(a + 1) times a uniform draw to the power 1 / a.
    boost = jnp.exp(-jax.random.exponential(boost_key, shapes.shape, d.dtype) / shapes)
    return jnp.where(shapes > 0, d * (1 + first) ** 3 * jnp.where(small, boost, 1), jnp.nan)


@gamma.defjvp
def _gamma_jvp(
    primals: tuple[Key, Array], tangents: tuple[Key, Array]
) -> tuple[jax.Array, jax.Array]:
    draws = gamma(*primals)
    return draws, jax.lax.random_gamma_grad(primals[1], draws) * tangents[1]


def student_t(key: Key, df: Array, shape: tuple[int, ...]) -> Array:
    """Standard draws: one coordinate of a round t in the plane (Bailey 1994)."""
    radius_key, angle_key = jax.random.split(key)
    radius = jnp.sqrt(df * jnp.expm1(2 * jax.random.exponential(radius_key, shape) / df))
    return radius * jnp.cos(2 * jnp.pi * jax.random.uniform(angle_key, shape))
