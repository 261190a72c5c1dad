"""A network that is held to a target's mean and covariance by the target's own basis.

    g = mean + lead + sqrt(1 - omega^2) (basis w - lead) + omega gain (f - mean - patterns c)

The patterns are the few functions of the basis that its values at some points decide, and `lead` is
their part of `basis w`. The network's function f has the coordinates c along them. Its prior ties w
to c, which is how the network carries the patterns. What lies beyond them comes from the basis,
unless the data favour the network's own remainder, and so raise omega from nearly 0.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.numerics import followed_by, matmul
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks._layout import Layout, Leaf, by_path
from fprior_jax.networks._network import Network, Wrapper
from fprior_jax.networks.basis import Basis

WEIGHTS, TRUST = "correction/weights", "correction/trust"
# The logit of omega. It takes 10 nats of evidence to reach a half, so a chain whose steps were
# adapted to a faint remainder never strays there by chance. From the bend, little more reaches 1.
_TRUST_MEAN, _TRUST_SPREAD, _TRUST_BEND = -5.5, 1.25, 4.0
_NIL = 1e-11  # a share of the variance, near what float32 can resolve


class _Features(NamedTuple):
    inner: PyTree
    mean: Array  # (points, targets)
    values: Array  # of the basis and its residual, (points, bases, functions)
    patterns: Array  # (points, bases, patterns)
    nearness: Array  # (points, 1): 1 among the points that were corrected, and 0 far from them


@saved(network="part")
class Corrected(Wrapper):
    """What `correct_prior` makes of a network.

    Its parameter tree is the network's own, with one more entry, "correction". A tree that is no
    dictionary goes under "params". `own(params)` gives the network's tree back.

    Attributes:
        bases: One basis, with weights for each output; or, if the target's outputs depend on one
            another, one for each output, with shared weights.
        points, mean: Where the network is read, and the target's mean there.
        directions: Those of the patterns among the weights, (patterns, functions).
        whitener: From the network's values at `points` to its coordinates.
        gain: Shrinks the network's remainder to the size of the target's, until it is trusted.
        odds: The variance beyond the patterns, over that in them, from which a point is far.
    """

    bases: tuple[Basis, ...]
    _encoded: tuple[Array, ...]  # the network's features at `points`
    points: Array
    mean: Array
    directions: Array
    whitener: Array
    gain: Array
    odds: Array

    features = Network.features
    _rest = "network"

    @property
    def layout(self) -> Layout:
        columns = self.mean.shape[-1] // len(self.bases)
        return _layout(self.network.layout, (self.directions.shape[-1], columns))

    def own(self, params: PyTree) -> PyTree:
        """The wrapped network's parameter tree, from one draw or from many."""
        return self.network.layout.unflatten(by_path(params)[0])

    def trust(self, params: PyTree) -> Array:
        """The weight, from 0 to 1, of the network's own remainder, in one draw or in many."""
        weight = by_path(params)[0][TRUST]
        steepening = jax.nn.relu(weight - _TRUST_BEND) ** 2
        return jax.nn.sigmoid(_TRUST_MEAN + _TRUST_SPREAD * weight + steepening)

    def coordinates(self, own: PyTree) -> Array:
        """Of the wrapped network's function, (patterns, columns): standard under the target."""
        cut = self.network._with_bare(lambda bare: bare.replace(_cuts=True))
        structure = jax.tree.structure(jax.eval_shape(type(cut)._features, cut, self.points))
        values = self.network.outputs(own, jax.tree.unflatten(structure, self._encoded))
        values = values[:, : self.mean.shape[-1]] - self.mean
        return matmul(self.whitener, values.reshape(self.whitener.shape[-1], -1))

    def outputs(self, params: PyTree, features: _Features) -> Array:
        weights, own = by_path(params)[0][WEIGHTS], self.own(params)
        values, mean = self.network.outputs(own, features.inner), features.mean
        both = jnp.hstack([matmul(self.directions, weights), self.coordinates(own)])
        lead, seen = jnp.split(_combined(features.patterns, both), 2, axis=-1)
        lead, seen = lead.reshape(mean.shape), seen.reshape(mean.shape)
        stated = _combined(features.values, weights).reshape(mean.shape) - lead
        trust = self.trust(params)
        remainder = self.gain ** (1 - trust) * (values[:, : mean.shape[1]] - mean - seen)
        omega = trust * features.nearness
        kept = jnp.sqrt(1 + 1e-6 - omega**2)
        function = mean + lead + kept * stated + jnp.where(omega > 0, omega * remainder, 0)
        return followed_by(function, values[:, mean.shape[1] :])

    def _features(self, x: Array) -> _Features:
        mean, values = design(self.bases, x, self._origin)
        patterns = matmul(values, self.directions.T)
        inside = jnp.sum(patterns**2, axis=(1, 2))
        outside = jnp.sum(values**2, axis=(1, 2)) - inside
        nearness = inside * jax.lax.rsqrt(inside**2 + (outside / self.odds) ** 2 + 1e-30)
        return _Features(self.network._features(x), mean, values, patterns, nearness[:, None])

    def _trimmed(self, features: _Features) -> _Features:
        """The residual, and the functions that serve forecasts, are nil at most rows."""
        if traced(features):
            return features
        squares = np.einsum("pbf,pbf->f", features.values, features.values).astype(float)
        count = np.sum(np.cumsum(squares[::-1]) > _NIL * squares.sum())
        return features._replace(values=features.values[..., : 32 * -(-max(count, 1) // 32)])

    def _terms(self) -> list[tuple[str, Network]]:
        shape = self.directions.shape[-1], self.mean.shape[-1]
        terms = self.bases[0]._terms() if len(self.bases) == 1 else []
        return [(name, _Term(own, shape, self.input_shape)) for name, own in terms]

    @property
    def _origin(self) -> Array | None:
        return self.network._origin

    @property
    def _width(self) -> int:
        return self.network._width + len(self.bases) * self.directions.shape[-1]


class _Term(Network):
    """One term of the stated function, under the correction's weights."""

    basis: Any
    shape: tuple[int, int] = static()
    _input_shape: tuple[int, ...] = static()

    @property
    def layout(self) -> Layout:
        tree = jax.tree.structure({"correction": {"weights": 0}})
        return Layout((Leaf(WEIGHTS, self.shape, "weight"),), tree)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._input_shape

    @property
    def num_outputs(self) -> int:
        return self.shape[1]

    @property
    def _origin(self) -> Array:
        return self.basis.origin

    def _features(self, x: Array) -> PyTree:
        return design((self.basis,), x, self.basis.origin)

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        return features[0] + _combined(features[1], params["correction"]["weights"])


def without_correction(params: PyTree) -> PyTree:
    """A parameter tree with the network's own leaves alone, under the same paths."""
    if type(params) is not dict:
        return params
    return {name: part for name, part in params.items() if name != "correction"}


def design(bases: tuple[Basis, ...], x: Array, origin: Array | None) -> tuple[Array, Array]:
    """The mean (points, targets) and the values (points, bases, functions), at `origin + x`."""
    x, origin = x.reshape(len(x), -1), jnp.zeros(()) if origin is None else origin.ravel()
    designs = [basis.design(x + (origin - basis.origin)) for basis in bases]
    mean = jnp.hstack([own.mean for own in designs])
    return mean, jnp.stack([jnp.hstack([own.values, own.residual]) for own in designs], axis=1)


def _combined(values: Array, weights: Array) -> Array:
    return matmul(values.reshape(-1, values.shape[-1]), weights[: values.shape[-1]])


@functools.lru_cache(maxsize=64)
def _layout(inner: Layout, shape: tuple[int, int]) -> Layout:
    added = {"weights": Leaf(WEIGHTS, shape, "weight"), "trust": Leaf(TRUST, (), "bias")}
    leaves = {leaf.path: leaf for leaf in (*inner.leaves, *added.values())}
    tree: Any = inner.unflatten(dict.fromkeys(leaves, 0))
    tree = (tree if type(tree) is dict else {"params": tree}) | {
        "correction": dict.fromkeys(added, 0)
    }
    paths, structure = by_path(tree)
    return Layout(tuple(leaves[path] for path in paths), structure)
