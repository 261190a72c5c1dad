"""Priors over functions, for a network's prior to imitate, and exact GP regression."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import cholesky, gaussian_log_prob, in_pieces, matmul, solve_lower
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import in_float64, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, in_order, target_names
from fprior_jax.kernels import RBF, Kernel
from fprior_jax.prediction import GaussianPrediction

__all__ = ["GP", "ConditionedGP", "HierarchicalGP", "Target", "from_sampler", "vague_gp"]


class Target(Component):
    """A distribution over functions. Any object with this `sample` method can stand in."""

    def sample(self, key: Key, x: ArrayLike, num_samples: int, num_outputs: int = 1) -> Array:
        """Function values at x (points, inputs), of shape (samples, points, outputs)."""
        x = tables.working("x", tables.rows("x", x))
        checks.num_points("the number of points in x", len(x))
        sizes = checks.count("num_samples", num_samples), checks.count("num_outputs", num_outputs)
        draws = _sample(self, checks.key(key), x, *sizes)
        if not traced(draws) and not np.isfinite(draws).all():
            raise ValueError(
                "The target's draws are not finite. Check that its kernel is positive definite, "
                "and that its mean or sampler is defined at every point of x."
            )
        return draws

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        raise NotImplementedError

    def _for_matching(self) -> "Target":
        """The same law for each draw, but cheaper if draws may depend on one another."""
        return self


@partial(jax.jit, static_argnums=(3, 4))
def _sample(target: Target, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
    return target._draw(key, x, num_samples, num_outputs)


def _correlate(covariance: Array, noise: Array) -> Array:
    """Give white noise of shape (samples, outputs, points) a covariance over points."""
    return matmul(noise, cholesky(covariance).T).swapaxes(1, 2)


class _KernelTarget(Target):
    kernel: Kernel
    mean: ArrayLike | Callable[[Array], Array] = 0.0

    def __post_init__(self) -> None:
        checks.instance("kernel", self.kernel, Kernel, "fp.kernels.RBF()")
        if not callable(self.mean):
            self._set(mean=checks.real("mean", self.mean))
        elif jax.tree_util.all_leaves([self.mean]):
            self._set(mean=jax.tree_util.Partial(self.mean))

    def _mean_at(self, x: Array, num_outputs: int) -> Array:
        if not callable(self.mean):
            return jnp.full((len(x), 1), self.mean, float)
        mean = jnp.asarray(self.mean(x), float)
        if mean.shape not in ((len(x),), (len(x), 1), (len(x), num_outputs)):
            raise ValueError(
                f"mean returned shape {mean.shape} for x of shape {x.shape}. "
                f"It must return (points,) or (points, {num_outputs})."
            )
        return mean.reshape(len(x), -1)


@saved()
class GP(_KernelTarget):
    """A Gaussian process. Several outputs are independent draws of it.

    Args:
        kernel: The covariance function.
        mean: A number, or a function from (points, inputs) to (points,) or (points, outputs).
    """

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        noise = jax.random.normal(key, (num_samples, num_outputs, len(x)))
        return self._mean_at(x, num_outputs) + _correlate(self.kernel(x), noise)

    def log_prob(self, x: ArrayLike, functions: Array, *, noise_std: ArrayLike = 0.0) -> Array:
        """The log density of each of `functions` (samples, points, outputs), seen with noise."""
        x = tables.rows("x", x)
        if jnp.ndim(functions) != 3 or functions.shape[1] != len(x):
            raise ValueError(
                f"functions must be (samples, {len(x)}, outputs), but is {jnp.shape(functions)}."
            )
        residuals = (functions - self._mean_at(x, functions.shape[2])).swapaxes(0, 1)
        covariance = self.kernel(x) + noise_std**2 * jnp.eye(len(x))
        log_probs = gaussian_log_prob(covariance, residuals.reshape(len(x), -1))
        return log_probs.reshape(len(functions), -1).sum(axis=1)

    def condition(self, x: ArrayLike, y: ArrayLike, noise_std: ArrayLike) -> "ConditionedGP":
        """The exact posterior given y (rows,) or (rows, outputs), seen at x with Gaussian noise."""
        columns = column_names("x", x), target_names(y)
        x, (y, flat) = tables.rows("x", x), tables.targets(y)
        tables.same_length("x", x, "y", y)
        checks.num_points("the number of rows in x", len(x))
        noise_std = checks.positive("noise_std", noise_std)
        return ConditionedGP(self, x, y, noise_std, flat, *columns)


class ConditionedGP(Target):
    """The exact posterior that `GP.condition` returns. `sample` draws whole functions.

    Outside `jit`, `vmap` and `grad` it computes in float64 on the CPU. Inside them it uses the
    working precision, and float32 cannot resolve noise below about 1% of the prior's spread.
    """

    prior: GP
    x: Array
    y: Array
    noise_std: Array
    _flat: bool = static()
    _columns: tuple[Any, ...] = static()
    _y_columns: tuple[Any, ...] = static()

    def predict(self, x: ArrayLike) -> GaussianPrediction:
        """The predictive distribution at x (points, inputs), noise included."""
        mean, std = in_float64(ConditionedGP._marginals, self, self._points(x))
        return GaussianPrediction(
            mean[None, None], self.noise_std, flat=self._flat, columns=self._y_columns, spread=std
        )

    def log_evidence(self) -> Array:
        """The log marginal likelihood; maximise it to choose a kernel's parameters."""
        return in_float64(
            lambda gp: gp.prior.log_prob(gp.x, gp.y[None], noise_std=gp.noise_std)[0], self
        )

    def sample(self, key: Key, x: ArrayLike, num_samples: int, num_outputs: int = 1) -> Array:
        def draw(gp: ConditionedGP, key: Key, x: ArrayLike) -> Array:
            return Target.sample(gp, key, x, num_samples, num_outputs)

        return in_float64(draw, self, key, self._points(x))

    def _points(self, x: ArrayLike) -> Array:
        return tables.rows("x", in_order("x", x, self._columns))

    def _factor(self) -> Array:
        return cholesky(self.prior.kernel(self.x) + self.noise_std**2 * jnp.eye(len(self.x)))

    def _explain(self, factor: Array, x: Array) -> tuple[Array, Array]:
        """The posterior mean, and A such that the covariance is the prior's minus A'A."""
        num_outputs = self.y.shape[1]
        residual = self.y - self.prior._mean_at(self.x, num_outputs)
        solved = solve_lower(factor, jnp.hstack([residual, self.prior.kernel(self.x, x)]))
        residual, cross = solved[:, :num_outputs], solved[:, num_outputs:]
        return self.prior._mean_at(x, num_outputs) + matmul(cross.T, residual), cross

    @jax.jit
    def _marginals(self, x: Array) -> tuple[Array, Array]:
        factor = self._factor()

        def piece(x: Array) -> tuple[Array, Array]:
            mean, cross = self._explain(factor, x)
            variance = self.prior.kernel.diagonal(x) - jnp.sum(cross**2, axis=0)
            return mean, jnp.sqrt(jnp.maximum(variance, 0))[:, None]

        return in_pieces(piece, x, len(self.x))

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        if num_outputs != self.y.shape[1]:
            raise ValueError(f"num_outputs must be {self.y.shape[1]}, as in y, not {num_outputs}.")
        mean, cross = self._explain(self._factor(), x)
        covariance = self.prior.kernel(x)
        # The difference can be tiny, but its rounding errors are as large as the prior's.
        rounding = 4 * len(x) * jnp.finfo(mean.dtype).eps * jnp.diag(jnp.diagonal(covariance))
        noise = jax.random.normal(key, (num_samples, num_outputs, len(x)))
        return mean + _correlate(covariance - matmul(cross.T, cross) + rounding, noise)


@saved()
class HierarchicalGP(_KernelTarget):
    """A GP in which each function first draws its own kernel parameters.

    Every number in `kernel` is the median of an independent log-normal distribution.

    Args:
        kernel: The median covariance function.
        mean: As for `GP`.
        spread: The standard deviation of each parameter's logarithm. A dictionary such as
            `{"lengthscale": 0.5}` sets it by name, and holds the other parameters fixed.
        draws_per_kernel: How many draws share one set of parameters, and so one Cholesky
            factor. Sharing leaves each draw's law unchanged; matching shares at least 4.
    """

    _: dataclasses.KW_ONLY
    spread: ArrayLike | dict[str, ArrayLike] = 1.0
    draws_per_kernel: int = static(default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("draws_per_kernel", self.draws_per_kernel)
        names = dict.fromkeys(self._names(), self.spread)
        spread = self.spread if isinstance(self.spread, dict) else names
        for name in spread:
            checks.one_of("each key of spread", name, names)
        self._set(spread={k: checks.real("spread", v, 0, closed=True) for k, v in spread.items()})

    def _names(self) -> list[str]:
        paths = [path for path, _ in jax.tree.leaves_with_path(self.kernel)]
        return [jax.tree_util.keystr(path[-1:], simple=True) for path in paths]

    def _for_matching(self) -> Target:
        return self.replace(draws_per_kernel=max(4, self.draws_per_kernel))

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        medians, structure = jax.tree.flatten(self.kernel)
        ends = np.cumsum([jnp.size(median) for median in medians])
        shape = (self.draws_per_kernel, num_outputs, len(x))

        def draw(noise: Array) -> Array:
            *shocks, white = jnp.split(noise, ends)
            parameters = [
                median * jnp.exp(self.spread.get(name, 0) * shock.reshape(jnp.shape(median)))
                for name, median, shock in zip(self._names(), medians, shocks, strict=True)
            ]
            return _correlate(jax.tree.unflatten(structure, parameters)(x), white.reshape(shape))

        num_kernels = -(-num_samples // self.draws_per_kernel)
        noise = jax.random.normal(key, (num_kernels, ends[-1] + math.prod(shape)))
        if self.draws_per_kernel > 1:  # dependent anyway, so balance the parameters in pairs
            noise = noise.at[1::2, : ends[-1]].set(-noise[:-1:2, : ends[-1]])
        draws = jax.lax.map(draw, noise)
        return self._mean_at(x, num_outputs) + draws.reshape(-1, len(x), num_outputs)[:num_samples]


def vague_gp(num_inputs: int) -> HierarchicalGP:
    """The paper's target for standardised data with D inputs.

    An RBF kernel whose per-input lengthscales are LogNormal(log sqrt(2 D), 1) and whose
    variance is LogNormal(0.1, 1).
    """
    lengthscale = np.full(checks.count("num_inputs", num_inputs), math.sqrt(2 * num_inputs))
    return HierarchicalGP(RBF(lengthscale, math.exp(0.1)))


class _Sampled(Target):
    fn: Callable[..., Any] = static()
    batched: bool = static()

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        def draw(key: Key) -> Array:
            if self.batched:
                draws = self.fn(key, x, num_samples)
            else:
                draws = jax.vmap(self.fn, (0, None))(jax.random.split(key, num_samples), x)
            if draws.shape[:2] != (num_samples, len(x)) or draws.shape[2:] not in allowed:
                raise ValueError(
                    f"fn gave draws of shape {draws.shape}, but {num_samples} draws at {len(x)} "
                    f"points with {num_outputs} outputs were asked for. Each draw must be "
                    "(points,) or (points, outputs)."
                )
            return jnp.asarray(draws, float).reshape(num_samples, len(x), -1)

        allowed = ((), (1,), (num_outputs,))
        if jax.eval_shape(draw, key).shape[2] == num_outputs:
            return draw(key)
        return jnp.concatenate(jax.lax.map(draw, jax.random.split(key, num_outputs)), axis=2)


def from_sampler(fn: Callable[..., Any]) -> Target:
    """A target from any process that JAX code can draw from.

    Args:
        fn: `fn(key, x)` returns one function's values, (points,) or (points, outputs);
            or `fn(key, x, num_samples)` returns that many along a first axis. A process with
            one output is drawn independently for each output that is needed.
    """
    positional = (p for p in inspect.signature(fn).parameters.values() if p.kind < p.VAR_POSITIONAL)
    return _Sampled(fn, sum(p.default is p.empty for p in positional) >= 3)
