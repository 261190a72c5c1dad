"""Predictions of numbers: a function plus Gaussian or Student's t noise."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import in_pieces
from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.columns import position_of
from fprior_jax._data.marks import Marks
from fprior_jax._data.scaler import Scaler, log_unit
from fprior_jax._data.tables import observed
from fprior_jax.prediction import _mixture
from fprior_jax.prediction._base import Prediction


class Moments(NamedTuple):
    """The Gaussians that draws came from. Each field broadcasts to (components, points, outputs).

    Attributes:
        means, spreads: The function's mean and standard deviation under each.
        noise: The noise's standard deviation.
    """

    means: Array
    spreads: Array
    noise: Array


class RegressionPrediction(Prediction):
    """At each point, an equal mixture of one Gaussian, or one t, for each posterior draw.

    Summaries have the shape of the `y` that was fitted: (points,) or (points, outputs). Those
    of `Model.predict` are float64 NumPy arrays in y's own units. Of several outputs, `target`
    picks one.

    Args:
        values: Each draw's function values, (chains, draws, points, outputs).
        noise: The noise's standard deviation, or the scale of its t, broadcastable to that shape.
        df: The degrees of freedom of Student's t noise, or None for Gaussian noise.
        flat: Whether summaries drop a single output's axis.
        units: A (shift, scale) for each output, which takes `values` to the units of `y`.
        columns: The outputs' names, if any. A DataFrame of targets is matched to them by name.
        moments: Where the function's posterior is known to be a mixture of Gaussians, those.
            The summaries then use them in place of the draws, and have no Monte Carlo error.
    """

    noise: Array
    _: dataclasses.KW_ONLY
    df: Array | None = None
    flat: bool = static(default=False)
    units: tuple[Array, Array] | None = None
    columns: tuple[Any, ...] = static(default=())
    moments: Moments | None = None
    _calibration: Any = None  # what `interval` defers to

    @property
    def functions(self) -> Array:
        """The draws' function values, without noise: (chains, draws, points, outputs)."""
        return self._from_standard(self.values)

    def mean(self) -> Array:
        """The predictive mean."""
        return self._shaped(self._from_standard(self._per_point(_mixture.mean)))

    def std(self) -> Array:
        """The predictive standard deviation, noise included."""
        return (self.epistemic_std() ** 2 + self.noise_std() ** 2) ** 0.5

    def epistemic_std(self) -> Array:
        """The part of `std` that more data would remove: the spread of the functions."""
        return self._shaped(self._stretch(self._per_point(_mixture.spread)))

    def noise_std(self) -> Array:
        """The part of `std` that is observation noise. The two parts add in squares."""
        return self._shaped(self._stretch(self._per_point(_mixture.noise)))

    def log_prob(self, y: ArrayLike, *, censored: ArrayLike | None = None) -> Array:
        """The mixture's log density (points,) at y. Several outputs count jointly, less any NaN.

        A point that is `censored`, as for `fit`, gets the log probability of that side of y.
        """
        density = self._log_density(y)
        if censored is None or (marks := Marks.of(censored, None, self._observed(y))) is None:
            return density
        sides: Any = marks.sides
        where: Any = jnp.where if traced(density, sides) else np.where
        return where(sides[:, 0] == 0, density, self._log_tail(self._observed(y), sides > 0)[:, 0])

    def _log_tail(self, y: Array, upper: Array) -> Array:
        """Of at least y where `upper`, and else of at most y. All three are (points, 1)."""
        return self._per_point(_mixture.Mixture.log_tail, self._to_standard(y), upper)

    def _measured(self, errors: Array) -> Self:
        """That of measurements with these further errors (points, 1), in y's units."""
        if type(self) is not RegressionPrediction:
            raise ValueError(
                "y_std adds to a Gaussian or a Student's t noise, which the model's likelihood "
                "does not have. Leave it out."
            )
        errors = errors if self.units is None else errors / self.units[1]
        moments = self.moments and self.moments._replace(
            noise=jnp.hypot(self.moments.noise, errors)
        )
        return self.replace(noise=jnp.hypot(self.noise, errors), moments=moments)

    def _log_density(self, y: ArrayLike) -> Array:
        y = self._to_standard(y, gaps=True)
        return self._density_in_units(self._per_point(_mixture.Mixture.joint_log_prob, y), y)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a new observation below y, which may be one number for all."""
        y = self._to_standard(self._everywhere_or_each(y))
        return self._shaped(self._per_point(_mixture.Mixture.cdf, y))

    def quantile(self, q: ArrayLike) -> Array:
        """The mixture's q-quantile. A vector of levels adds a leading axis."""
        q = checks.real("q", q, 0, 1, max_ndim=1)
        if q.ndim:
            stack = jnp.stack if self.units is None or traced(self, q) else np.stack
            return stack([self.quantile(level) for level in q])
        return self._shaped(self._quantile(q))

    def interval(self, level: ArrayLike = 0.9) -> tuple[Array, Array]:
        """The central interval that holds a new observation with probability `level`.

        If the model was calibrated on held-out rows, this is its conformal interval.
        """
        level = checks.real("level", level, 0, 1)
        if self._calibration is not None:
            low, high = self._calibration.interval(self, level)
            return self._shaped(low), self._shaped(high)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score at y, in its units; lower is better."""
        return self._shaped(self._stretch(self._per_point(_mixture.crps, self._to_standard(y))))

    def sample(self, key: Key, num_samples: int = 1) -> Array:
        """New observations, with a leading axis. Each follows one function, plus noise."""
        num_samples = checks.count("num_samples", num_samples)
        return self._shaped(self._from_standard(self._sample(checks.key(key), num_samples)))

    def target(self, name: Any) -> Self:
        """The prediction of one output, by its column's name or its position."""
        place = position_of("name", name, self.columns, count := self._shape()[3], "y")

        def pick(leaf: Array) -> Array:
            return leaf[..., place, None] if np.shape(leaf)[-1:] == (count,) else leaf

        return self._picked(pick)

    def _picked(self, pick: Callable[[Any], Any]) -> Self:
        return jax.tree.map(pick, self).replace(flat=True, columns=())

    def _quantile(self, q: Array) -> Array:
        """At one level, (points, outputs)."""
        return self._from_standard(self._per_point(_mixture.quantile, self._tails(q)))

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The ends of an interval, each moved in to a value that y can take."""
        return low, high

    def _tails(self, q: Array) -> Array:
        return q - (q > 0.5) + np.zeros(self._shape()[2:])  # before any rounding to float32

    def _everywhere_or_each(self, y: ArrayLike) -> ArrayLike:
        return y if np.ndim(y) else checks.real("y", y) + np.zeros(self._shape()[2:])

    def _density_in_units(self, log_prob: Array, y: Array) -> Array:
        return log_prob if self.units is None else precise(log_prob) - log_unit(self.units[1], y)

    def _decoded(self, scaler: Scaler) -> "RegressionPrediction":
        return self.replace(units=(scaler.y_shift, scaler.y_scale), columns=scaler.y_columns)

    def _components(self) -> tuple[Array, Array]:
        """The draws' function values and noise scales, (draws, points, outputs)."""
        shape = self._shape()
        noise = jnp.broadcast_to(self.noise, shape)
        return self.values.reshape(-1, *shape[2:]), noise.reshape(-1, *shape[2:])

    def _function_gaussians(self) -> Moments | None:
        """The function's posterior as a mixture of Gaussians, if it is known to be one."""
        return None if self.moments is None else Moments(*jnp.broadcast_arrays(*self.moments))

    def _expected(self) -> Array:
        """Each draw's mean of y, in the units of `values`, (chains, draws, points, outputs)."""
        return self.values

    def _narrowest_level(self, y: ArrayLike) -> Array:
        """For each target, the probability of the narrowest central interval that holds it."""
        return abs(2 * self.cdf(self._observed(y)) - 1)

    def _observe(self, key: Key) -> Array:
        observed = self._around(key, *self._components()).reshape(self._shape())
        return self._shaped(self._from_standard(observed))

    def _around(self, key: Key, values: Array, scales: Array) -> Array:
        """An observation for each of `values`."""
        return _mixture.noise_around(values, scales, self.df).sample(key, values.shape)

    @partial(jit_if_large, static_argnums=1)
    def _per_point(self, summary: Callable[..., Array], *args: Array) -> Array:
        parts: Any = self._components() if self.moments is None else self._function_gaussians()
        by_point = [part.swapaxes(0, 1) for part in parts]
        cost = 4 * by_point[0][0].size

        def one(parts: list[Array], *args: Array) -> Array:
            spreads = None if self.moments is None else parts[1]
            return summary(_mixture.Mixture(parts[0], parts[-1], self.df, spreads), *args)

        return in_pieces(lambda xs: jax.vmap(one)(*xs), (by_point, *args), cost, _mixture.PIECE)

    @partial(jit_if_large, static_argnums=2)
    def _sample(self, key: Key, num_samples: int) -> Array:
        means, scales = self._components()
        pick_key, noise_key = jax.random.split(key)
        picks = jax.random.randint(pick_key, (num_samples,), 0, len(means))
        return self._around(noise_key, means[picks], scales[picks])

    def _observed(self, y: ArrayLike, gaps: bool = False) -> Array:
        """y as (points, outputs), checked."""
        return observed(y, self.columns, self._shape()[2], self._shape()[3], gaps)

    def _to_standard(self, y: ArrayLike, gaps: bool = False) -> Array:
        y = self._observed(y, gaps)
        return y if self.units is None else (y - precise(self.units[0])) / precise(self.units[1])

    def _from_standard(self, values: Array) -> Array:
        return values if self.units is None else self._stretch(values) + precise(self.units[0])

    def _stretch(self, values: Array) -> Array:
        return values if self.units is None else precise(values) * precise(self.units[1])

    def _shaped(self, values: Array) -> Array:
        return values[..., 0] if self.flat else values


class GaussianPrediction(RegressionPrediction):
    """An exact GP's prediction: one Gaussian at each point. `functions` holds just its mean."""

    spread: Array = dataclasses.field(kw_only=True)

    def epistemic_std(self) -> Array:
        return self._everywhere(self.spread)

    def noise_std(self) -> Array:
        return self._everywhere(self.noise)

    def _everywhere(self, std: Array) -> Array:
        return self._shaped(self._stretch(jnp.broadcast_to(std, self._shape()[2:])))

    def _components(self) -> tuple[Array, Array]:
        means, noise = super()._components()
        return means, jnp.hypot(noise, self.spread)

    def _function_gaussians(self) -> Moments:
        means, noise = super()._components()
        return Moments(means, jnp.broadcast_to(self.spread, means.shape), noise)
