"""What matching asks of a distance."""

from typing import Any, ClassVar

from fprior_jax._core.component import Component
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._data import tables


class Distance(Component):
    """A loss for matching. A subclass implements `loss`, and `init` and `train` if it learns."""

    learns: ClassVar[bool] = False  # whether each step first calls `train`, on draws of its own

    def init(self, key: Key, target: Any, size: int) -> PyTree:
        """The distance's state, for draws of `size` numbers each."""
        return ()

    def train(self, key: Key, state: PyTree, draws: Array, target_draws: Array) -> PyTree:
        """Improve the state on one batch of draws."""
        return state

    def loss(
        self, state: PyTree, draws: Array, target_draws: Array, target: Any, x: Array
    ) -> tuple[Array, Array]:
        """What to minimise in the network's `draws` at x, and the distance to report.

        If it has a further parameter named `key`, that gets a new random key at each step.
        """
        raise NotImplementedError


def as_vectors(draws: ArrayLike, target_draws: ArrayLike) -> tuple[Array, Array]:
    """Both sets of draws as (samples, numbers)."""
    a, b = tables.rows("draws", draws), tables.rows("target_draws", target_draws)
    if a.shape[1:] != b.shape[1:] or min(len(a), len(b)) < 2:
        raise ValueError(
            f"draws has shape {a.shape} and target_draws {b.shape}. Each needs at least two "
            "samples, taken at the same points and with the same outputs."
        )
    return (
        tables.working("draws", a.reshape(len(a), -1)),
        tables.working("target_draws", b.reshape(len(b), -1)),
    )
