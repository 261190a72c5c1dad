"""What every target offers."""

from functools import partial
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables


class Target(Component):
    """A distribution over functions. Any object with this `sample` method can stand in."""

    def sample(self, key: Key, x: ArrayLike, num_samples: int, num_outputs: int = 1) -> Array:
        """Function values at x (points, inputs), of shape (samples, points, outputs)."""
        x = tables.working("x", tables.rows("x", x))
        checks.num_points("the number of points in x", len(x))
        sizes = checks.count("num_samples", num_samples), checks.count("num_outputs", num_outputs)
        draws = _sample(self, checks.key(key), x, *sizes)
        if not traced(draws) and not np.isfinite(draws).all():
            point = np.asarray(x)[np.isfinite(draws).all(axis=(0, 2)).argmin()]
            raise ValueError(
                f"The target's draws are not finite at x = {point}. Check that its mean or sampler "
                "is defined there, and that its kernel is positive definite. With "
                "standardize=True, fit gives it standardised inputs."
            )
        return draws

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        raise NotImplementedError

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        """That any table inside it has the data's columns in the data's order."""

    def _for_matching(self) -> "Target":
        """The same law for each draw, but cheaper if draws may depend on one another."""
        return self


@partial(jax.jit, static_argnums=(3, 4))
def _sample(target: Target, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
    return target._draw(key, x, num_samples, num_outputs)


def check_columns(target: Any, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
    if isinstance(target, Target):
        target._check_columns(columns, y_columns)
