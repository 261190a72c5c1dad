"""Parts and rules of version 2's `fit`, which its models and checkpoints still need.

They are frozen: none of these numbers may change.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import priors
from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax._data import frames, tables, wild
from fprior_jax._data.cells import Column
from fprior_jax.networks import Network, Wrapper

_FIRST = "Dense_0/kernel"


@saved(network="part")
class Cosines(Wrapper):
    """A network of x and of cosines of some inputs' ranks.

    These are `amplitude * sqrt(2 / k) * cos(pi k rank)` for k = 1, 2 and so on.
    Ranks put the detail where the data are. Beyond the data the cosines stay constant.

    Attributes:
        inputs: The inputs that get them.
        knots, ranks: (inputs, knots), between which each one's rank is interpolated.
        places, frequencies: For each cosine, its position among `inputs`, and its k.
    """

    num_inputs: int = static()
    inputs: Array
    knots: Array
    ranks: Array
    places: Array
    frequencies: Array
    amplitude: Array

    def waves(self, x: Array) -> Array:
        xp: Any = jnp if traced(self, x) else np
        lines = xp.asarray(x).T[self.inputs], self.knots, self.ranks
        ranks = (
            jax.vmap(jnp.interp)(*lines) if xp is jnp else np.array(list(map(np.interp, *lines)))
        )
        sizes = self.amplitude * xp.sqrt(2 / self.frequencies)
        return sizes * xp.cos(np.pi * self.frequencies * ranks[self.places].T)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.num_inputs,)

    def features(self, x: ArrayLike) -> PyTree:
        x = self._inputs(x)
        gain = (1 + len(self.places) / x.shape[1]) ** 0.5  # for the first layer's greater fan-in
        return self.network.features(jnp.hstack([x, self.waves(x)]) * gain)


@saved()
class GibbsScales(Component):
    """A recipe's `scales`: inverse-gamma variances around the matched ones, one for each input."""

    input_factors: Any
    shape: float
    other_shape: float
    gibbs_every: int

    def around(self, network: Network, prior: Any, rows: Any) -> tuple[Network, priors.Prior]:
        scales = jax.device_get(prior.scales)
        scales[_FIRST] = np.squeeze(scales[_FIRST]) * self.input_factors
        shapes = dict.fromkeys(scales, self.other_shape) | {_FIRST: self.shape}
        rates = {path: shapes[path] * scale**2 for path, scale in scales.items()}
        every = int(self.gibbs_every)
        return network, priors.hierarchical(
            network, shape=shapes, rate=rates, per_input=_FIRST, gibbs_every=every
        )


def trimmed(x: ArrayLike, y: ArrayLike, by_row: dict[str, Any], given: tuple[str, ...]) -> Any:
    """y with gaps in place of its wild values, unless some part was `given`."""
    if {"network", "prior", "target", "likelihood"} & {*given}:
        return y
    numbers = np.array(tables.numbers("y", y), float)
    table = numbers.reshape(len(numbers), -1)
    keep = np.ones(len(table), bool)
    for name in ("mask", "sample_weight"):
        keep &= True if by_row.get(name) is None else np.asarray(by_row[name]) > 0
    columns = frames.read_columns("x", x) if frames.is_table(x) or np.ndim(x) < 3 else []
    for values in table.T:
        found = _wild_targets(np.where(keep, values, np.nan))
        values[found & (found.any() and not _is_explained(found, columns))] = np.nan
    is_same = np.array_equal(numbers, tables.numbers("y", y), equal_nan=True)
    return y if is_same else numbers


def _wild_targets(values: np.ndarray) -> np.ndarray:
    """Wild values, less the large amounts whose logarithms are ordinary."""
    found = wild.wild(values)
    if not found.any() or np.nanmin(values) < 0:
        return found
    logs = np.log(np.where(values > 0, values, np.nan))
    usual = logs[~found & (values > 0)]
    if not len(usual):
        return found
    middle, upper = np.quantile(usual, [0.5, 0.9])
    return found & ~(np.abs(logs - middle) < 4.5 * (upper - middle))


def _is_explained(found: np.ndarray, columns: list[Column]) -> bool:
    """Whether the marked rows gather in some column, far more than chance would have them."""

    def log_chance(column: Column) -> float:
        values = np.nan_to_num(column.values, nan=-np.inf)
        own = values[found]
        if column.levels:
            return np.log(np.isin(values, own).mean()) * (len(own) - len(np.unique(own)))
        share = np.mean((own.min() <= values) & (values <= own.max()))
        return np.log(share) * (len(own) - 1) + np.log(len(own))

    return any(log_chance(column) < np.log(0.01 / len(columns)) for column in columns)
