"""Basis functions that are a target's own, less their mean: stored curves, or a simulator's runs.

S of them, each over sqrt(S - 1), have exactly the functions' sample covariance.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from fprior_jax._core.component import static
from fprior_jax._core.errors import warn
from fprior_jax._core.numerics import matmul, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, PyTree
from fprior_jax.kernels import Matern52
from fprior_jax.networks._network import Network, Wrapper
from fprior_jax.networks.basis._base import Basis, Design
from fprior_jax.networks.basis._fourier import fourier_features
from fprior_jax.networks.trend import Trend
from fprior_jax.targets import Curves

_NUM_RESIDUAL, _NUM_PROBES = 64, 64
_ALL_RUNS = 2**18  # float32 tells that many apart by their shocks


class SampleBasis(Basis, Trend):
    """A basis of functions that were drawn from the target."""

    runs_afresh: ClassVar[bool] = False  # whether `curve` has to compute each one

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    @property
    def num_curves(self) -> int:
        """How many of the target's own functions it can give."""
        raise NotImplementedError

    def curve(self, number: Array, x: Array) -> Array:
        """One of those, (points,)."""
        raise NotImplementedError

    def holding(self, numbers: np.ndarray, curves: np.ndarray) -> tuple[Self, Array, Array]:
        """A basis that can give these functions, with its weights for ordinary ones and for those.

        `curves` are the ordinary ones' weights under this basis, which has no rotation.
        """
        return self, curves, curves[numbers]

    def _check_precision(self) -> None:
        """That its functions are the same as at the fit."""

    def _residual(self, x: Array) -> Array:
        return jnp.zeros((len(x), self.sizes[1]))

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        mean, values = self._mean_and_basis(x)
        mean = jnp.broadcast_to(mean, (len(x), self.num_targets))
        return Design(mean, self._rotated(values), self._residual(x))

    def mean_at(self, x: Array, origin: Array) -> Array:
        return self._mean_and_basis(x + (origin - self.origin))[0]


@saved()
class CurveBasis(SampleBasis):
    """The first of `curves` is the mean, and the others are the basis.

    Attributes:
        reach, spread: Beyond the grid, a residual grows to `spread` over this distance.
        curve_weights: Those that give each curve that it was made of, if they were kept.
    """

    curves: Curves
    reach: Array
    spread: Array
    curve_weights: Array | None = None

    @property
    def term_names(self) -> list[str]:
        return ["curves"]

    @property
    def num_curves(self) -> int:
        return 0 if self.curve_weights is None else self.curve_weights.shape[-2]

    def curve(self, number: Array, x: Array) -> Array:
        mean, values = self._mean_and_basis(x)
        return mean[:, 0] + matmul(values, jnp.asarray(self.curve_weights)[number])

    def curves_and_probes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.curve_weights is None:
            return None
        grid, weights = np.asarray(self.curves.grid), np.asarray(self.curve_weights, float)
        probes = grid[np.linspace(0, len(grid) - 1, _NUM_PROBES).round().astype(int)]
        return weights if self.rotation is None else weights @ self.rotation, probes

    def _check_reach(self, x: Array) -> None:
        x, grid = np.asarray(x), np.asarray(self.curves.grid)
        low, high = grid.min(axis=0), grid.max(axis=0)
        slack = (high - low) / len(grid) ** (1 / len(low))
        if np.any(beyond := (x < low - slack) | (x > high + slack)):
            warn(
                f"x reaches {self.origin + x[beyond.any(axis=1).argmax()]}, but the target's "
                f"curves only run from {self.origin + low} to {self.origin + high}. Beyond that, "
                "the forecast is flat, and its spread is a guess that keeps no constraint. Give "
                "curves that span it; for a simulator, give fit points= that do."
            )

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.curves.values.shape[-1] - 1, _NUM_RESIDUAL, 0

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        values = self.curves(x)
        return values[:, :1], values[:, 1:]

    def _residual(self, x: Array) -> Array:
        beyond = jnp.sum(((x - self.curves.nearest(x)) / self.reach) ** 2, axis=1, keepdims=True)
        waves = fourier_features(Matern52(self.reach), x, _NUM_RESIDUAL, self.reach)
        return self.spread * safe_sqrt(-jnp.expm1(-beyond)) * waves


@saved(simulator="part")
class SimulatorBasis(SampleBasis):
    """The same runs at every call, so they reach wherever a prediction is asked for.

    Attributes:
        x64: Whether JAX was in float64 at the fit. A key gives other numbers otherwise.
        numbers: If a posterior needed some particular runs, those that it holds. Its covariance is
            then no longer the target's.
    """

    simulator: Any
    num_runs: int = static()
    x64: bool = static()
    numbers: Array | None = None
    runs_afresh = True

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.num_runs, 1, 0

    def _mean_and_basis(self, x: Array) -> tuple[Array, Array]:
        if self.numbers is None:
            runs = self._simulated(x, lambda key, x: self.simulator._draw(key, x, self.num_runs, 1))
        else:
            runs = jax.vmap(self.curve, (0, None), 1)(self.numbers, x)
        mean = runs.mean(axis=1, keepdims=True)
        return mean, (runs - mean) / math.sqrt(self.num_runs - 1)

    @property
    def term_names(self) -> list[str]:
        return ["simulator"]

    @property
    def num_curves(self) -> int:
        return _ALL_RUNS

    def curve(self, number: Array, x: Array) -> Array:
        def draw(key: Array, x: Array) -> Array:
            return self.simulator._draw(jax.random.fold_in(key, number), x, 1, 1)

        return self._simulated(x, draw)[:, 0]

    def curves_and_probes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = math.sqrt(self.num_runs - 1) * (np.eye(self.num_runs) - 1 / self.num_runs)
        low, high = x.min(axis=0), x.max(axis=0)
        shares = np.random.default_rng(0).random((_NUM_PROBES, len(low)))
        probes = low + 3 * shares * np.where(high > low, high - low, abs(self.origin + high))
        return weights if self.rotation is None else weights @ self.rotation, probes

    def holding(self, numbers: np.ndarray, curves: np.ndarray) -> tuple[Self, Array, Array]:
        others = np.arange(self.num_runs - len(numbers), dtype=np.int32)
        held = self.replace(numbers=np.r_[others, numbers])
        return held, curves[: len(others)], curves[len(others) :]

    def _simulated(self, x: Array, draw: Callable[[Array, Array], Array]) -> Array:
        """(points, runs)."""
        self._check_precision()
        points = (self.origin + x).astype(np.float64 if self.x64 else np.float32)
        with jax.enable_x64(self.x64):
            runs = draw(jax.random.key(0, impl="threefry2x32"), points)[..., 0].T
        return runs.astype(x.dtype)

    def _check_precision(self) -> None:
        if self.x64 and float_type() != np.float64:
            raise ValueError(
                "This model's simulator ran in float64, and its keys would give other runs in "
                "float32. Set jax_enable_x64, or predict inside `with jax.enable_x64():`."
            )


@saved()
class Runs(Wrapper):
    """Each draw is one of the target's own functions, which its first weight picks.

    So under N(0, 1) weights it has the target's whole law, with every constraint that those keep.
    """

    network: SampleBasis

    features = Network.features

    def outputs(self, params: PyTree, features: Array) -> Array:
        basis, layers = self.network, params["params"]
        numbers = (ndtr(layers["Dense_0"]["kernel"][0]) * basis.num_curves).astype(np.int32)
        curves = jax.vmap(basis.curve, (0, None), 1)(
            numbers.clip(0, basis.num_curves - 1), features
        )
        return curves + matmul(basis._residual(features), layers["Residual"]["kernel"])

    def _features(self, x: Array) -> Array:
        self.network._check_precision()
        return x

    @property
    def _origin(self) -> Array:
        return self.network.origin

    @property
    def _width(self) -> int:
        return 64

    def _terms(self) -> list[tuple[str, Network]]:
        return self.network._terms()[-1:]

    @property
    def _rest(self) -> str:  # type: ignore[override]
        return self.network.term_names[0]

    def _check_reach(self, x: Array) -> None:
        self.network._check_reach(x)
