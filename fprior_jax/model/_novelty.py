"""A model's account of how far rows lie from its data."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data.columns import position_of
from fprior_jax._far.extent import Extent
from fprior_jax._far.reversion import Residual, vague_weights

_MAX_SHOWN = 10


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


def novelty(model: Any, x: ArrayLike) -> Novelty:
    network, encoder, residual = model.network, model.scaler.encoder, model.posterior._residual
    x = network._inputs(model.scaler.transform_x(x))
    if residual is not None and not getattr(network.module, "directions", ()):
        extent = residual.extent
    elif traced(model._x):
        raise TypeError("model is traced, but must measure its rows first. Close over it instead.")
    else:
        known = np.asarray(network._inputs(model._x), float)
        table, weights = known.reshape(len(known), -1), vague_weights(known, encoder)
        extent = Extent.of(table, weights[0], weights[1], table[:0])
    count = x[0].size if encoder is None else len(encoder.kinds)
    scores, prior_shares, shares = _measured(extent, residual, x)
    if encoder is not None:
        shares = jnp.zeros((len(x), count)).at[:, encoder.sources].add(shares)
    if x.ndim > 2:
        return Novelty(scores, prior_shares, shares.reshape(x.shape), ())
    return Novelty(scores, prior_shares, shares, model.scaler.columns or tuple(range(count)))


@jit_if_large
def _measured(extent: Extent, residual: Residual | None, x: Array) -> tuple[Array, Any, Array]:
    squares = extent.offsets(x) ** 2
    lengths = safe_sqrt(squares.sum(axis=2, keepdims=True))
    parts, total = jnp.sum(squares / jnp.where(lengths > 0, lengths, 1), axis=0), lengths.sum(0)
    returned = None if residual is None else -jnp.expm1(-residual.exponents(x)).mean(axis=0)
    return total[:, 0] / extent.radius, returned, parts / jnp.where(total > 0, total, 1)
