"""Stored curves as a target."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import in_pieces, matmul
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import host_float64
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import check_places, column_names
from fprior_jax._data.stated import Inputs, needs_reading
from fprior_jax.kernels import Matern32
from fprior_jax.targets._base import Target
from fprior_jax.targets._gaps import completed

_REACH = 10  # in several inputs, the interpolating kernel's lengthscale over the grid's spacing


@saved()
class Curves(Component):
    """Functions known on a grid, and interpolated. Beyond its box they keep their edge's value.

    Attributes:
        origin: The grid's centre, (inputs,). Points are given relative to it.
        grid: (points, inputs), in increasing order if there is one input.
        values: (points, curves).
        coefficients: In one input the slopes of cubic pieces, else the weights of a kernel.
        lengthscale: That kernel's, (inputs,).
    """

    origin: Array
    grid: Array
    values: Array
    coefficients: Array
    lengthscale: Array

    @classmethod
    def through(cls, grid: np.ndarray, values: np.ndarray) -> "Curves":
        order, origin = np.lexsort(grid.T), rounded(grid.mean(axis=0))
        grid, values, widths = grid[order] - origin, values[order], np.ptp(grid, axis=0)
        spacing = len(grid) ** (-1 / grid.shape[1])
        lengthscale = np.where(widths > 0, widths, 1) * min(1, _REACH * spacing)
        if grid.shape[1] == 1:
            edge: Any = min(2, len(grid) - 1)
            coefficients = np.gradient(values, grid[:, 0], axis=0, edge_order=edge)
        else:
            with host_float64():
                covariance = np.asarray(Matern32(lengthscale)(grid)) + 1e-8 * np.eye(len(grid))
            coefficients = np.linalg.solve(covariance, values - values.mean(axis=0))
        return cls(origin, grid, values, coefficients, lengthscale)

    def nearest(self, x: Array) -> Array:
        """The nearest points in the grid's box."""
        return jnp.clip(x, self.grid.min(axis=0), self.grid.max(axis=0))

    def __call__(self, x: Array) -> Array:
        """Every curve at x, (points, curves)."""
        x, values, slopes = self.nearest(x), *map(jnp.asarray, (self.values, self.coefficients))
        if x.shape[1] > 1:
            kernel, level = Matern32(self.lengthscale), values.mean(axis=0)
            return level + in_pieces(lambda x: matmul(kernel(x, self.grid), slopes), x, len(values))
        grid = jnp.asarray(self.grid)
        i = jnp.clip(jnp.searchsorted(grid[:, 0], x[:, 0]) - 1, 0, len(grid) - 2)
        width, rise = grid[i + 1] - grid[i], values[i + 1] - values[i]
        t = (x - grid[i]) / width
        bend = (1 - t) * (width * slopes[i] - rise) + t * (rise - width * slopes[i + 1])
        return values[i] + t * rise + t * (1 - t) * bend


@saved()
class Examples(Target):
    """What `from_examples` returns. Its draws are the curves themselves."""

    curves: Curves
    _columns: tuple[Any, ...] = static()

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        check_places("The grid of the target's curves", self._columns, columns)

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        self._check_inputs(x)
        values = self.curves(x - self.curves.origin)
        picks = jax.random.randint(key, (num_samples, num_outputs), 0, values.shape[1])
        return values[:, picks].swapaxes(0, 1)

    def _check_inputs(self, x: Array) -> None:
        if x.shape[1:] != self.curves.origin.shape:
            raise ValueError(
                f"x has shape {x.shape}, but the grid of the target's curves has "
                f"{len(self.curves.origin)} inputs. Give both the same columns."
            )

    def __repr__(self) -> str:
        return "Examples({1} curves on {0} points)".format(*self.curves.values.shape[-2:])


def from_examples(grid: ArrayLike, curves: ArrayLike) -> Target:
    """A target from stored curves: past seasons, other patients, or runs of a NumPy simulator.

    `fit` gives a mixture with a Gaussian around each curve, or one Gaussian if that forecasts the
    curves as well. The grid must span the data, and should span the forecast: beyond it a curve
    keeps its last value, the uncertainty grows, and `predict` warns.

    Args:
        grid: Where the curves were recorded, (points,) or (points, inputs), in any order.
        curves: (examples, points), with NaN where a curve was not recorded.

    Returns:
        A target.

    Example:
        ```python
        grid, rates = np.linspace(-3, 6, 50), np.random.default_rng(0).uniform(1, 3, (200, 1))
        target = fp.targets.from_examples(grid, np.sin(rates * grid))
        forecast = fp.fit(key, x, y, target=target).predict([5.0])
        ```
    """
    columns = column_names("grid", grid)
    points = Inputs.read(grid, []) if needs_reading(grid) else None  # such as dates
    grid = tables.rows("grid", points.x if points and points.is_plain else grid)
    curves = tables.rows("curves", curves, gaps=True)
    if grid.ndim > 2 or curves.shape[1:] != (len(grid),):
        raise ValueError(
            f"curves has shape {curves.shape} and grid {grid.shape}. They must be (examples, "
            "points) and (points,) or (points, inputs); transpose curves if each is a column."
        )
    if grid.shape[1] > 1:
        checks.num_points("the number of points in grid", len(grid))
    if len(np.unique(grid, axis=0)) < max(2, len(grid)):
        raise ValueError("grid must have at least two points, and no point twice. Drop repeats.")
    if np.isnan(curves).any():
        grid, curves = _without_gaps(np.asarray(grid), np.asarray(curves))
    if not np.ptp(curves, axis=0).any():
        raise ValueError(
            "curves holds only one curve, or copies of it, which says nothing of how curves vary. "
            "Pass several, or use it as the mean of a GP."
        )
    return Examples(Curves.through(np.asarray(grid), np.asarray(curves).T), columns)


def _without_gaps(grid: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point that no curve has, or a curve that has no point, holds nothing to keep."""
    is_there = ~np.isnan(curves)
    grid, curves = grid[is_there.any(axis=0)], curves[is_there.any(axis=1)][:, is_there.any(axis=0)]
    if min(curves.shape) < 2:
        raise ValueError("curves is nearly all gaps (NaN). It needs two curves, at two points.")
    return grid, completed(grid, curves)
