"""The Gaussian process, and its exact posterior."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import cholesky, gaussian_log_prob, in_pieces, matmul, solve_lower
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import in_float64, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import check_places, column_names, in_order, target_names
from fprior_jax._data.encoder import Encoder
from fprior_jax._data.stated import Inputs, Use, needs_reading
from fprior_jax.kernels import Kernel
from fprior_jax.prediction import GaussianPrediction
from fprior_jax.targets._base import Target

Mean = ArrayLike | Callable[[Array], Array]


def correlate(covariance: Array, noise: Array) -> Array:
    """Give white noise of shape (samples, outputs, points) a covariance over points."""
    return matmul(noise, cholesky(covariance).T).swapaxes(1, 2)


class KernelTarget(Target):
    kernel: Kernel
    mean: Mean = 0.0

    def __post_init__(self) -> None:
        checks.instance("kernel", self.kernel, Kernel, "fp.kernels.RBF()")
        if not callable(self.mean):
            self._set(mean=checks.real("mean", self.mean))
        elif jax.tree_util.all_leaves([self.mean]):
            self._set(mean=jax.tree_util.Partial(self.mean))

    def _mean_at(self, x: Array, num_outputs: int) -> Array:
        return mean_at(self.mean, x, num_outputs)

    def _uses(self) -> list[Use]:
        return self.kernel._uses() + [Use("mean", is_kernel=False)] * callable(self.mean)

    def _bound(self, inputs: Inputs) -> Self:
        return self.replace(kernel=self.kernel._bound(inputs))

    def _merged(self, other: Target) -> Target | None:
        if not isinstance(other, KernelTarget):
            return None
        means: Any = self.mean, other.mean
        mean = jax.tree_util.Partial(_added, *means) if any(map(callable, means)) else sum(means)
        spread = self._spreads_under("left") | other._spreads_under("right")
        uncertain = self if self._spreads_under("left") else other
        changes = {"kernel": self.kernel + other.kernel, "mean": mean}
        return uncertain.replace(**changes | ({"spread": spread} if spread else {}))

    def _spreads_under(self, prefix: str) -> dict[str, ArrayLike]:
        """Those of its kernel's unknown parameters, by their paths in a sum."""
        return {}


def _added(first: Mean, second: Mean, x: Array) -> Array:
    values = (jnp.reshape(m(x), (len(x), -1)) if callable(m) else m for m in (first, second))
    return jnp.add(*values)


def mean_at(mean: Mean, x: Array, num_outputs: int) -> Array:
    """A mean's values, (points, 1) or (points, outputs)."""
    if not callable(mean):
        return jnp.full((len(x), 1), mean, float)
    try:
        values = jnp.asarray(mean(x), float)
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError("mean cannot be traced by JAX. Write it with jax.numpy.") from error
    if values.shape not in ((len(x),), (len(x), 1), (len(x), num_outputs)):
        raise ValueError(
            f"mean returned shape {values.shape} for x of shape {x.shape}. "
            f"It must return (points,) or (points, {num_outputs})."
        )
    return values.reshape(len(x), -1)


@saved()
class GP(KernelTarget):
    """A Gaussian process. Several outputs are independent draws of it.

    Args:
        kernel: The covariance function.
        mean: A number, or a function from (points, inputs) to (points,) or (points, outputs).
            It sees a table's columns in their order, with a level as its position among the sorted
            levels.
    """

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        noise = jax.random.normal(key, (num_samples, num_outputs, len(x)))
        return self._mean_at(x, num_outputs) + correlate(self.kernel(x), noise)

    def log_prob(self, x: ArrayLike, functions: Array, *, noise_std: ArrayLike = 0.0) -> Array:
        """The log density of each of `functions` (samples, points, outputs), seen with noise."""
        gp, x = self._at(x)
        if jnp.ndim(functions) != 3 or functions.shape[1] != len(x):
            raise ValueError(
                f"functions must be (samples, {len(x)}, outputs), but is {jnp.shape(functions)}."
            )
        residuals = (functions - self._mean_at(x, functions.shape[2])).swapaxes(0, 1)
        covariance = gp.kernel(x) + noise_std**2 * jnp.eye(len(x))
        log_probs = gaussian_log_prob(covariance, residuals.reshape(len(x), -1))
        return log_probs.reshape(len(functions), -1).sum(axis=1)

    def condition(self, x: ArrayLike, y: ArrayLike, noise_std: ArrayLike) -> "ConditionedGP":
        """The exact posterior given y (rows,) or (rows, outputs), seen at x with Gaussian noise.

        x may be a table with dates, text and gaps, as for `fit`.

        As the target of `fit`, with a small `noise_std`, it pins every draw to those values.
        """
        tables.same_index(x, y=y)
        columns = column_names("x", x), target_names(y)
        prior, encoder = self, None
        if needs_reading(x):
            inputs = Inputs.read(x, self._uses())
            prior, encoder, x = self._bound(inputs), inputs.encoder, inputs.x
        x, (y, flat) = tables.rows("x", x), tables.targets(y)
        tables.same_length("x", x, "y", y)
        checks.num_points("the number of rows in x", len(x))
        noise_std = checks.positive("noise_std", noise_std)
        return ConditionedGP(prior, x, y, noise_std, flat, *columns, encoder)


@saved()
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
    _encoder: Encoder | None = None  # that made x, unless it came as plain numbers

    def predict(self, x: ArrayLike) -> GaussianPrediction:
        """The predictive distribution at x (points, inputs), noise included.

        At a gap it has the mean and the variance over the values that the column has.
        """
        points = self._completions(x)
        mean, std = in_float64(ConditionedGP._marginals, self.replace(_encoder=None), points)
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

        return in_float64(draw, self.replace(_encoder=None), key, self._points(x))

    def _points(self, x: ArrayLike) -> Array:
        if (points := self._completions(x)).shape[1] > 1:
            raise ValueError("x has a gap (NaN), at which no function has a value. Fill it in.")
        return points[:, 0]

    def _uses(self) -> list[Use]:
        return self.prior._uses()

    def _bound(self, inputs: Inputs) -> Target:
        if (prior := self.prior._bound(inputs)).kernel is self.prior.kernel:
            return self
        own = self._inputs()
        if any(use.columns is None for use in self._uses()):
            inputs.encoder._checked("The x that the target is conditioned on", own.blank)
        return self.replace(prior=prior, x=own.like(inputs), _encoder=None)

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        check_places("The x that the target is conditioned on", self._columns, columns)
        check_places("The y that the target is conditioned on", self._y_columns, y_columns)

    def _inputs(self) -> Inputs:
        if self._encoder is None:
            return Inputs.read(self.x, [])
        return Inputs(self._encoder, self._columns, np.asarray(self.x))

    def _completions(self, x: ArrayLike) -> Array:
        """The inputs (points, ways, ...), in one way unless there are gaps to fill."""
        if self._encoder is None and not (
            needs_reading(x) and self.x.ndim == 2 and not traced(self)
        ):
            return tables.rows("x", in_order("x", x, self._columns))[:, None]
        encoder = self._encoder or self._inputs().encoder
        codes = encoder.read(x, self._columns)
        inputs = encoder.features(codes.values)[:, None]
        if not codes.has_unknowns:
            return inputs
        where: Any = jnp.where if traced(encoder, inputs) else np.where
        return where(
            encoder.unknown(codes.values)[:, None], encoder.features(encoder.stand_ins), inputs
        )

    def _factor(self) -> Array:
        return cholesky(self.prior.kernel(self.x) + self.noise_std**2 * jnp.eye(len(self.x)))

    def _explain(self, factor: Array, x: Array) -> tuple[Array, Array]:
        """The posterior mean, and A such that the covariance is the prior's minus A'A."""
        num_outputs = self.y.shape[1]
        residual = self.y - self.prior._mean_at(self.x, num_outputs)
        solved = solve_lower(factor, jnp.hstack([residual, self.prior.kernel(self.x, x)]))
        residual, cross = solved[:, :num_outputs], solved[:, num_outputs:]
        return self.prior._mean_at(x, num_outputs) + matmul(cross.T, residual), cross

    @jit_if_large
    def _marginals(self, x: Array) -> tuple[Array, Array]:
        """Over the ways that `_completions` gives."""
        factor = self._factor()

        def piece(x: Array) -> tuple[Array, Array]:
            mean, cross = self._explain(factor, x)
            variance = self.prior.kernel.diagonal(x) - jnp.sum(cross**2, axis=0)
            return mean, jnp.maximum(variance, 0)[:, None]

        found = in_pieces(piece, x.reshape(-1, *x.shape[2:]), len(self.x))
        means, variances = (part.reshape(*x.shape[:2], -1) for part in found)
        spread = means.var(axis=1) if x.shape[1] > 1 else 0
        return means.mean(axis=1), jnp.sqrt(variances.mean(axis=1) + spread)

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        if num_outputs != self.y.shape[1]:
            raise ValueError(f"num_outputs must be {self.y.shape[1]}, as in y, not {num_outputs}.")
        mean, cross = self._explain(self._factor(), x)
        covariance = self.prior.kernel(x)
        # The difference can be tiny, but its rounding errors are as large as the prior's.
        rounding = 4 * len(x) * jnp.finfo(mean.dtype).eps * jnp.diag(jnp.diagonal(covariance))
        noise = jax.random.normal(key, (num_samples, num_outputs, len(x)))
        return mean + correlate(covariance - matmul(cross.T, cross) + rounding, noise)
