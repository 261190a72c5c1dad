"""A perceptron for tables, which infers how much each column matters, and in how much detail.

    inputs = [s_j x_j,  s_j a_j g_j(rank of x_j)],    g_j(r) = sum over k of w_jk k^-p cos(pi k r)

The squares of the scales s share a fixed total, so the prior keeps the size that it was matched to.
Each scale, each amplitude a and the smoothness p is the exponential of standard normal weights,
which are sampled with all the others.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import matmul
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax._data import tables
from fprior_jax._data.ranks import knots_and_ranks
from fprior_jax.networks._builtin import MLP, describe
from fprior_jax.networks._layout import Layout, Leaf, by_path
from fprior_jax.networks._network import Network, Wrapper, checked_network

_NUM_CURVES = 2  # for each input with detail
_MOST_DETAILED = 64  # curves for all of an embedding's inputs would take most of each step
_MAX_COSINES, _LEAST_COSINES, _MOST_COSINES = 512, 16, 128  # for all inputs, and for one
_LINEAR_REACH = 3.0  # standard deviations, beyond which a value grows by its logarithm
_MARGIN = 3  # cells of the grid past each end of the data; the last of them has no end
# Standard deviations of logarithms: of what varies by column, and of what all columns share.
_SCALE_SPREAD, _SPARSITY_SPREAD = 0.6, 0.5
_AMPLITUDE_SPREAD, _DETAIL_SPREAD, _SMOOTHNESS_SPREAD = 0.7, 1.0, 0.4


class _Features(NamedTuple):
    values: Array  # (points, inputs)
    places: Array  # (points, detailed): the rank, in cells of the curves' grid, which it may leave


class _Logs(NamedTuple):
    """The standard normal weights behind the scales. They are one leaf, which compiles sooner."""

    sparsity: Array
    trust: Array
    detail: Array
    smoothness: Array
    scales: Array  # (columns,)
    amplitudes: Array  # (detailed,)
    gains: Array  # (layers,)


@saved(network="part")
class Tabular(Wrapper):
    """The network of `fit` for a table. `Tabular.of` makes one.

    Each column has an inferred scale, so that one which does not matter fades. Each number also
    enters through two random curves of its rank, whose size and smoothness are inferred: they give
    thresholds and fine detail. Beyond the data they go on as a random walk, in steps as large as
    those that they took within it.

    Attributes:
        sources: For each input, the number of the column whose scale it has.
        leanings: For each column, what a pilot fit adds to its log scale, times an inferred trust.
        detailed: The inputs that have curves.
        knots, ranks: (detailed, knots), between which each one's rank is interpolated.
        amplitude: The typical size of the curves, beside that of the values.
        gain_spreads: The standard deviation of the logarithm of a factor on each layer's weights.
        scale_spread: About that of a column's scale. A burn-in begins without it.
    """

    sources: Array
    leanings: Array
    detailed: Array
    knots: Array
    ranks: Array
    amplitude: Array
    gain_spreads: Array
    scale_spread: Array
    num_cosines: int = static()

    @classmethod
    def of(
        cls,
        network: Network,
        x: ArrayLike,
        *,
        sources: ArrayLike | None = None,
        detailed: ArrayLike | None = None,
        leanings: ArrayLike = 0.0,
        amplitude: float = 0.3,
        layer_spread: float = 0.8,
        output_spread: float = 0.8,
    ) -> Self:
        """Around a perceptron. The scales of a prior that was matched on that still hold.

        Args:
            network: What `mlp` or `monotone` returns.
            x: The training rows, standardised.
            sources: For each input, the number of its column; by default each is its own.
            detailed: The inputs that may have curves, by default all. Those with under three
                values get none, and nor does any of a monotone network. Of more than 64 others,
                those with the highest leanings get them.
            leanings: One number, or one for each column.
            amplitude: That of the curves; 0 for none.
            layer_spread, output_spread: The `gain_spreads` of the hidden layers, and of the last.

        Example:
            ```python
            rows = fp.tables.encode(x, y)
            tabular = fp.networks.Tabular.of(fp.networks.mlp(1, (16, 16)), rows.x)
            print(fp.sample_functions(key, tabular, fp.priors.gaussian(tabular), [0.0, 1.0], 2))
            ```
        """
        module = checked_network(network).module
        if not (network._is_bare and isinstance(module, MLP)) or network.fixed:
            raise ValueError(
                "network must be a perceptron from fp.networks.mlp, with no learned activation. "
                "In a recipe with another network, set scales to None."
            )
        x = np.asarray(network._inputs(tables.rows("x", x)), float)
        count = x.shape[1]
        sources = np.arange(count) if sources is None else np.asarray(sources)
        if sources.shape != (count,):
            raise ValueError(f"sources has shape {sources.shape}. Give one for each of {count}.")
        names, sources = np.unique(sources, return_inverse=True)
        if (leanings := checks.real("leanings", leanings, max_ndim=1)).size not in (1, len(names)):
            raise ValueError(
                f"leanings has {leanings.size} entries, but there are {len(names)} columns. Give "
                "one number, or one for each."
            )
        leanings = leanings + np.zeros(len(names))
        candidates = range(count) if detailed is None else np.asarray(detailed, int)
        size = checks.real("amplitude", amplitude, 0, closed=True)
        own = [
            i for i in candidates if size and type(module) is MLP and len(np.unique(x[:, i])) > 2
        ]
        own = sorted(sorted(own, key=lambda i: -leanings[sources[i]])[:_MOST_DETAILED])
        spreads = [checks.real("layer_spread", layer_spread, 0, closed=True)] * len(module.hidden)
        spreads.append(checks.real("output_spread", output_spread, 0, closed=True))
        return cls(
            describe(module, (count + _NUM_CURVES * len(own),)),
            sources.astype(np.int32),
            leanings,
            np.array(own, np.int32),
            *knots_and_ranks(x[:, own]),
            size,
            np.array(spreads),
            np.array(_SCALE_SPREAD),
            int(np.clip(_MAX_COSINES // max(len(own), 1), _LEAST_COSINES, _MOST_COSINES)),
        )

    def ranked_by(self, x: ArrayLike) -> Self:
        """The same network, with its curves spread over these rows."""
        knots, ranks = knots_and_ranks(np.asarray(x, float)[:, np.asarray(self.detailed)])
        return self.replace(knots=knots, ranks=ranks)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return np.shape(self.sources)[-1:]

    @property
    def layout(self) -> Layout:
        sizes = (np.shape(own)[-1] for own in (self.leanings, self.detailed, self.gain_spreads))
        return _layout(self.network.layout, *sizes, self.num_cosines)

    def features(self, x: ArrayLike) -> _Features:
        x = jnp.asarray(self._inputs(x))
        inner = jnp.clip(x, -_LINEAR_REACH, _LINEAR_REACH)
        ranks = _ranks(x[:, self.detailed], self.knots, self.ranks)
        ranks, excess = (within := jnp.clip(ranks, 0, 1)), ranks - within
        # A walk keeps its slope for a few cells. After that it spreads as the root of the distance.
        cells = jnp.clip(excess * self.num_cosines, -1e6, 1e6)
        beyond = cells * (1 + (cells / 4) ** 2) ** -0.25
        return _Features(inner + jnp.arcsinh(x - inner), ranks * self.num_cosines + beyond)

    def outputs(self, params: PyTree, features: _Features) -> Array:
        layers = dict(params["params"])
        own, logs, inputs = layers.pop("Columns"), self._logs(params), features.values
        scales = self.scales(params)[self.sources]
        if len(self.detailed):
            spread = _AMPLITUDE_SPREAD * logs.amplitudes + _DETAIL_SPREAD * logs.detail
            sizes = scales[self.detailed] * self.amplitude * jnp.exp(spread) / _NUM_CURVES**0.5
            curves = _curves(own["curves"], logs.smoothness, features.places.T)
            inputs = jnp.vstack([inputs.T, curves.reshape(-1, len(inputs))]).T
            # The perceptron's weights are smaller by its greater fan-in.
            scales = jnp.hstack([scales, jnp.tile(sizes, _NUM_CURVES)])
            scales *= (len(scales) / len(self.sources)) ** 0.5
        for depth, gain in enumerate(jnp.exp(self.gain_spreads * logs.gains)):
            layer = layers[name := f"Dense_{depth}"]
            factor = gain if depth else gain * scales[:, None]
            layers[name] = layer | {"kernel": factor * layer["kernel"]}
        return self.network.outputs({"params": layers}, inputs)

    def scales(self, params: PyTree) -> Array:
        """Each column's scale under one parameter tree. Their mean square is 1."""
        own = self._logs(params)
        logs = self.scale_spread * jnp.exp(_SPARSITY_SPREAD * own.sparsity) * own.scales
        logs += (1 + own.trust) * self.leanings
        return jnp.exp(jax.nn.log_softmax(2 * logs) / 2) * len(logs) ** 0.5

    def _eased(self, share: Array) -> Self:
        # A column whose effect is slight would fade before the chain had found that effect.
        return self.replace(scale_spread=share * self.scale_spread)

    def _logs(self, params: PyTree) -> _Logs:
        ends = np.cumsum([1, 1, 1, 1, len(self.leanings), len(self.detailed)])
        return _Logs(*jnp.split(params["params"]["Columns"]["log_scales"], ends))


def _ranks(x: Array, knots: Array, ranks: Array) -> Array:
    """Beyond the data they go on at the slope of the end. A sum compiles sooner than a search."""
    passed = (jnp.clip(x, -1e9, 1e9)[..., None] - knots[:, :-1]) / jnp.diff(knots)
    least, most = jnp.where(ranks[:, :-1] > 0, 0, -np.inf), jnp.where(ranks[:, 1:] < 1, 1, np.inf)
    return jnp.sum(jnp.clip(passed, least, most) * jnp.diff(ranks), axis=-1)


def _curves(weights: Array, smoothness: Array, places: Array) -> Array:
    """(curves, detailed, points), by interpolation on a grid. The last weight is the walk's."""
    count, size = weights.shape[1], weights.shape[2] - 1
    spectrum = jnp.exp(-jnp.exp(_SMOOTHNESS_SPREAD * smoothness) * np.log(np.arange(1, size + 1)))
    sizes = weights[..., :-1] * (spectrum * jax.lax.rsqrt(jnp.sum(spectrum**2)))
    cosines, slopes, walk, moments = _grid(size)
    # Beyond the data, a curve's slope lasts as far as successive steps within it are alike.
    squares, products = jnp.split(matmul(sizes**2, moments) + 1e-20, 2, axis=-1)
    grid = matmul(sizes, cosines) + products / squares * matmul(sizes, slopes)
    grid = (grid + weights[..., -1:] * jnp.sqrt(squares) * walk).reshape(_NUM_CURVES, -1)
    cells = jnp.clip((places + _MARGIN).astype(np.int32), 0, len(walk) - 2)
    index = cells + len(walk) * np.arange(count, dtype=np.int32)[:, None]
    # One look-up gives a row all its curves. Fused with other work, it would take twice as long.
    table = jax.lax.optimization_barrier(jnp.vstack([grid[:, :-1], jnp.diff(grid)]).T)
    low, steps = jnp.split(jnp.moveaxis(table.at[index].get(mode="promise_in_bounds"), -1, 0), 2)
    return jax.lax.optimization_barrier(low + (places + _MARGIN - cells) * steps)


def _grid(size: int) -> tuple[np.ndarray, ...]:
    """At each node: the cosines, what their last steps add, and the cells past the data's end.

    The fourth gives the mean square of a curve's steps, and the mean product of two in a row.
    """
    angles, nodes = np.pi * np.arange(1, size + 1) / size, np.arange(-_MARGIN, size + _MARGIN + 1)
    inner = np.clip(nodes, 0, size)
    cosines, before = (
        2**0.5 * np.cos(angles[:, None] * own) for own in (inner, inner - np.sign(nodes - inner))
    )
    lasting = np.minimum(np.abs(nodes - inner), 1.5)
    moments = 4 * np.sin(angles / 2) ** 2 * [np.ones(size), np.cos(angles)]
    return cosines, (cosines - before) * lasting, nodes - inner, moments.T


@functools.lru_cache(maxsize=64)
def _layout(inner: Layout, columns: int, detailed: int, layers: int, cosines: int) -> Layout:
    own = [Leaf("Columns/log_scales", (4 + columns + detailed + layers,), "log_scale")]
    own += [Leaf("Columns/curves", (_NUM_CURVES, detailed, cosines + 1), "bias")] * bool(detailed)
    leaves = {leaf.path: leaf for leaf in (*inner.leaves, *own)}
    tree = inner.unflatten(dict.fromkeys(leaves, 0))["params"]
    added = {leaf.path.removeprefix("Columns/"): 0 for leaf in own}
    paths, structure = by_path({"params": tree | {"Columns": added}})
    return Layout(tuple(leaves[path] for path in paths), structure)
