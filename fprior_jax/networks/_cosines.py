"""Further inputs that let a smooth network resolve fine detail along single inputs."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax.networks._network import Wrapper

_NUM_KNOTS = 129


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

    @classmethod
    def of(
        cls, network: Any, x: np.ndarray, inputs: np.ndarray, count: int, amplitude: float
    ) -> Self:
        """With so many cosines in all, shared evenly between these columns of x."""
        knots, ranks = np.transpose([_ranking(x[:, place]) for place in inputs], (1, 0, 2))
        rounds, places = np.divmod(np.arange(count, dtype=np.int32), len(inputs))
        cosines = places, rounds + 1.0, np.array(amplitude)
        return cls(network, x.shape[1], inputs.astype(np.int32), knots, ranks, *cosines)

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


def _ranking(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising knots among the values, with the middle rank of each. Spare ones lie beyond."""
    distinct, counts = np.unique(values.astype(np.float32), return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(values)
    if len(distinct) > _NUM_KNOTS:
        kept = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], _NUM_KNOTS)))
        distinct, ranks = distinct[kept], ranks[kept]
    spare = distinct[-1] + np.arange(1, _NUM_KNOTS - len(distinct) + 1)
    return np.r_[distinct, spare], np.pad(ranks, (0, len(spare)), "edge")
