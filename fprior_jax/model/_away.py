"""The recipe's choice for points away from the data, and a model's account of how far they are."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import kernels
from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data.columns import position_of
from fprior_jax._data.encoder import Encoder
from fprior_jax._far.extent import Extent
from fprior_jax._far.reversion import Residual, Reversion
from fprior_jax.model._case import Case
from fprior_jax.networks import Network
from fprior_jax.networks._basis import basis_of
from fprior_jax.networks._frame import Frame
from fprior_jax.targets._hierarchical import Belief

if TYPE_CHECKING:
    from fprior_jax.model._model import Model

# These forget all at a distance. Any other kernel states a trend, a level or a period that lasts.
_FADING = (
    kernels.RBF,
    kernels.Matern12,
    kernels.Matern32,
    kernels.Matern52,
    kernels.RationalQuadratic,
)
_RANGE_LENGTHSCALE = 3.0  # in standard deviations, or quarters of the range if those are greater
_MAX_SHOWN = 10


def reversion(
    case: Case, network: Network, target: Any, x: np.ndarray, num_targets: int
) -> Reversion | None:
    """None where there is no target to return to, or where returning would break a belief."""
    belief, frame = Belief.of(target), network._stage
    frame = frame if isinstance(frame, Frame) else None
    is_free = np.array(getattr(network.module, "directions", 0)) == 0
    is_wanted = case.defaults.returns_to_prior and case.given.return_to_prior
    has_distances = not (network._tokens or network._layout.vocabulary) and is_free.any()
    if not (is_wanted and has_distances and belief) or basis_of(network):
        return None
    kernel: Any = belief.process.kernel
    if type(kernel) not in _FADING:
        return None

    x = np.asarray(network._inputs(x), float)
    spread = getattr(belief.process, "_spread", lambda _: 0.0)
    size, reach_spread = np.full(num_targets, np.sqrt(kernel.variance)), spread("lengthscale")
    if case.given.target is None:
        weights, reach_spread = _vague_weights(x, case.data.encoder), 1.0
        size = size if frame is None else size * frame.y_scale
    else:
        weights = np.array([[1], [0]]) / np.broadcast_to(kernel.lengthscale, x[0].size)
    return Reversion(
        _extent(network, x, *(weights * is_free)),
        kernel.replace(lengthscale=1.0, variance=1.0),
        size,
        float(reach_spread),
        float(spread("variance")),
    )


def around(earlier: Reversion | None, network: Network, x: np.ndarray) -> Reversion | None:
    """The same return, from other rows."""
    if earlier is None:
        return None
    x, old = np.asarray(network._inputs(x), float), earlier.extent
    return earlier.replace(extent=_extent(network, x, old.weights, old.range_weights))


def _extent(network: Network, x: np.ndarray, weights: Array, range_weights: Array) -> Extent:
    x, pins = x.reshape(len(x), -1), getattr(network._stage, "pins", None)
    known = x[:0] if pins is None else np.asarray(pins.x)
    return Extent.of(x, np.asarray(weights), np.asarray(range_weights), known)


def _vague_weights(x: np.ndarray, encoder: Encoder | None) -> np.ndarray:
    """The two kinds that `Extent` has. The first are those of the vague GP on standardised x."""
    table, count = x.reshape(len(x), -1), x[0].size
    ranges = np.ptp(table, axis=0)
    units = np.where(ranges > 0, table.std(axis=0), np.maximum(np.abs(table[0]), 1))
    if x.ndim > 2:
        units[:] = x.std() or 1
    elif encoder is not None:  # a level is as far from another, however rare it is
        units[len(encoder.quantities) :], count = 1, len(set(encoder.sources.tolist()))
    return 1 / np.array(
        [np.sqrt(2 * count) * units, _RANGE_LENGTHSCALE * np.maximum(units, ranges / 4)]
    )


class Novelty(Component):
    """What `Model.novelty` returns. Print it for the most novel rows, or index it by a column.

    Attributes:
        scores: Each row's distance from the training rows, (rows,). It is under 1 for 98% of new
            rows that are like them.
        prior_shares: How far each row's prediction has returned to the prior, from 0 to 1; None
            for a model that adds nothing away from the data.
        column_shares: Each column's share of a row's distance, (rows, columns); for images, each
            pixel's.
        names: The columns' names, or their positions.
    """

    scores: Array
    prior_shares: Array | None
    column_shares: Array
    names: tuple[Hashable, ...] = static()

    def __getitem__(self, column: Hashable) -> Array:
        return self.column_shares[:, position_of("column", column, self.names, len(self.names))]

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.scores) != 1:
            return "<Novelty>"
        scores = np.asarray(self.scores)
        lines = [f"{np.sum(scores > 1):,} of {len(scores):,} rows lie outside the training data"]
        for row in np.argsort(-scores, kind="stable")[: min(_MAX_SHOWN, np.sum(scores > 1))]:
            shares = np.ravel(self.column_shares[row])
            leading = [i for i in np.argsort(-shares)[:3] if self.names and shares[i] >= 0.1]
            columns = "".join(f", {self.names[i]} {shares[i]:.0%}" for i in leading)
            lines.append(f"row {row}: {scores[row]:.3g} times the usual limit{columns}")
        return "\n".join(lines)


def novelty(model: "Model", x: ArrayLike) -> Novelty:
    network, encoder, residual = model.network, model.scaler.encoder, model.posterior._residual
    x = network._inputs(model.scaler.transform_x(x))
    if residual is not None and not getattr(network.module, "directions", ()):
        extent = residual.extent
    elif traced(model._x):
        raise TypeError("model is traced, but must measure its rows first. Close over it instead.")
    else:
        known = np.asarray(network._inputs(model._x), float)
        table, weights = known.reshape(len(known), -1), _vague_weights(known, encoder)
        extent = Extent.of(table, weights[0], weights[1], table[:0])
    count = x[0].size if encoder is None else len(encoder.kinds)
    scores, prior_shares, shares = _measured(extent, residual, x)
    if encoder is not None:
        shares = jnp.zeros((len(x), count)).at[:, encoder.sources].add(shares)
    if x.ndim > 2:
        return Novelty(scores, prior_shares, shares.reshape(x.shape), ())
    return Novelty(scores, prior_shares, shares, model.scaler.columns or tuple(range(count)))


@jax.jit
def _measured(extent: Extent, residual: Residual | None, x: Array) -> tuple[Array, Any, Array]:
    squares = extent.offsets(x) ** 2
    lengths = safe_sqrt(squares.sum(axis=2, keepdims=True))
    parts, total = jnp.sum(squares / jnp.where(lengths > 0, lengths, 1), axis=0), lengths.sum(0)
    returned = None if residual is None else -jnp.expm1(-residual.exponents(x)).mean(axis=0)
    return total[:, 0] / extent.radius, returned, parts / jnp.where(total > 0, total, 1)
