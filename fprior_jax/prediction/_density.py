"""The prediction that a likelihood's `log_prob` alone gives."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.types import Array, ArrayLike, Params
from fprior_jax._data import tables
from fprior_jax._data.columns import in_order
from fprior_jax._data.labels import encode_labels
from fprior_jax._data.marks import Marks
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction._base import Prediction


class DensityPrediction(Prediction):
    """The mixture over draws of a likelihood's `log_prob`. Its `functions` are the outputs.

    Args:
        values: Each draw's outputs, (chains, draws, points, outputs).
        likelihood: What scores y.
        params: Its own parameters, with leaves (chains, draws, ...).
        columns, classes: The targets' names, or the labels in order, if there are any.
    """

    likelihood: Any
    params: Params
    columns: tuple[Any, ...] = static(default=())
    classes: tuple[Any, ...] | None = static(default=None)

    def log_prob(self, y: ArrayLike) -> Array:
        terms = self._draw_log_probs(y)
        return jax.nn.logsumexp(terms, axis=(0, 1)) - jnp.log(terms.shape[0] * terms.shape[1])

    def _draw_log_probs(
        self, y: ArrayLike, censored: ArrayLike | None = None, y_std: ArrayLike | None = None
    ) -> Array:
        """Each draw's log density, (chains, draws, points)."""
        y = (
            in_order("y", y, self.columns)
            if self.classes is None
            else encode_labels(y, self.classes)
        )
        _, _, num_points, num_outputs = self._shape()
        table = tables.targets(y, gaps=True)[0]
        table = tables.observed(table, (), num_points, table.shape[1], gaps=True)
        self.likelihood._check(num_outputs, table)
        return self._over_draws(tables.working("y", table), Marks.of(censored, y_std, table))

    @jit_if_large
    def _over_draws(self, y: Array, marks: Marks | None) -> Array:
        one_chain = jax.vmap(self.likelihood._row_log_probs, (0, 0, None, None))
        return jax.vmap(one_chain, (0, 0, None, None))(self.params, self.values, y, marks)

    def _decoded(self, scaler: Scaler) -> "DensityPrediction":
        return self.replace(columns=scaler.y_columns, classes=scaler.classes)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"The prediction has no {name!r}, because its likelihood has only log_prob. Use "
            "functions and log_prob, or give the likelihood a distribution or predict method."
        )
