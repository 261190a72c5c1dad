"""A normalising flow over each group of parameters, with an exact density."""

import math
from typing import Self

import jax
import jax.numpy as jnp

from fprior_jax._core import checks
from fprior_jax._core.numerics import HALF_LOG_TWO_PI
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Flat, Key, PyTree, Scalar
from fprior_jax.networks import Network
from fprior_jax.priors._base import Setting, per_group
from fprior_jax.priors._scaled import ScaledPrior

# The radial layer's density has a pole at zero, which only a large group stays well away from.
_LEAST_RADIAL_SIZE = 16


@saved()
class FlowPrior(ScaledPrior):
    """What `flow` returns. `scales`, `tails`, `knees` and `spreads` hold each group's, by path.

    A group of n standard normal numbers z goes through three kinds of invertible layer:

    1. Radial: `z <- z r^(p - 1)`, where r is the root mean square of z and
       `p = 1 + softplus(spread) sqrt(2 n) / 4`. The whole group grows or shrinks together.
    2. Sinh-arcsinh (Jones and Pewsey 2009), several times: `z <- k sinh(t asinh(z / k)) / t`,
       with `t = 2^tanh(tail / 2)` and `k = exp(tanh(knee))`. Tails get heavier or lighter.
    3. The scale.
    """

    tails: Flat
    knees: Flat
    spreads: Flat

    def _layers(self, path: str) -> list[tuple[Array, Array]]:
        powers, knees = 2 ** jnp.tanh(self.tails[path] / 2), jnp.exp(jnp.tanh(self.knees[path]))
        return list(zip(powers, knees, strict=True))

    def _power(self, path: str, size: int) -> Array:
        return 1 + jax.nn.softplus(self.spreads[path]) * math.sqrt(2 * size) / 4

    def _standard(self, key: Key) -> Flat:
        def forward(path: str, z: Array) -> Array:
            if path in self.spreads:
                z *= jnp.mean(z**2) ** ((self._power(path, z.size) - 1) / 2)
            for t, knee in self._layers(path):
                z = knee / t * jnp.sinh(t * jnp.arcsinh(z / knee))
            return z

        noise = self._layout.split(jax.random.normal(key, (self._layout.size,)))
        return {path: forward(path, z) for path, z in noise.items()}

    def _standard_log_density(self, path: str, z: Array) -> Array:
        log_slope: Scalar = 0.0  # of the map back to the normal numbers
        for t, knee in reversed(self._layers(path)):
            after = t * z / knee
            before = jnp.sinh(jnp.arcsinh(after) / t)
            z, log_slope = knee * before, log_slope + _log_cosh_ratio(before, after)
        if path in self.spreads:
            power = self._power(path, z.size)
            log_shrink = (1 / power - 1) / 2 * jnp.log(jnp.mean(z**2) + 1e-30)
            z, log_slope = z * jnp.exp(log_shrink), log_slope + z.size * log_shrink - jnp.log(power)
        return log_slope - 0.5 * jnp.sum(z**2) - z.size * HALF_LOG_TWO_PI

    def _free(self) -> PyTree:
        return super()._free() | {"tails": self.tails, "knees": self.knees, "spreads": self.spreads}

    def _with_free(self, free: PyTree) -> Self:
        shapes = {name: free[name] for name in ("tails", "knees", "spreads")}
        return super()._with_free(free).replace(**shapes)


def _log_cosh_ratio(sinh_a: Array, sinh_b: Array) -> Array:
    return jnp.sum(jnp.log((1 + sinh_a**2) / (1 + sinh_b**2))) / 2


def flow(
    key: Key,
    network: Network,
    scale: Setting = 1.0,
    *,
    per_input: bool | str = False,
    num_layers: int = 2,
) -> FlowPrior:
    """A normalising-flow prior, GPiNF once matched. It starts close to `gaussian(network, scale)`.

    Beyond a scale, matching can give each group heavier or lighter tails, and a random size that
    its members share.

    Args:
        key: A random key, which sets the layers apart from one another.
        network, scale, per_input: As for `gaussian`.
        num_layers: Sinh-arcsinh layers for each group.
    """
    scales = per_group("scale", scale, network, per_input)
    shape = len(scales), checks.count("num_layers", num_layers)
    knees: Flat = dict(zip(scales, 0.5 * jax.random.normal(checks.key(key), shape), strict=True))
    large = (leaf.path for leaf in network.layout.sampled if leaf.size >= _LEAST_RADIAL_SIZE)
    tails: Flat = dict.fromkeys(scales, jnp.zeros(shape[1]))
    spreads: Flat = dict.fromkeys(large, -jnp.ones(()))
    return FlowPrior(network.layout, network.fixed, scales, tails, knees, spreads)
