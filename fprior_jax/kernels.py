"""Covariance functions. Combine them with `+` and `*`; `kernel(x, z)` is the matrix."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.numerics import in_pieces, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "Sum",
]


class Kernel(Component):
    """A covariance function. A subclass declares its fields and implements `evaluate`."""

    def evaluate(self, x: Array, z: Array) -> Array:
        """The covariance of one pair of points, each of shape (inputs,)."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike, z: ArrayLike | None = None) -> Array:
        """The (n, m) covariance between x (n, inputs) and z (m, inputs), which defaults to x."""
        x = _points("x", x)
        z = x if z is None else _points("z", z)
        if x.shape[1] != z.shape[1]:
            raise ValueError(
                f"x has {x.shape[1]} inputs but z has {z.shape[1]}; give both the same columns."
            )
        pairs = jax.vmap(jax.vmap(self.evaluate, (None, 0)), (0, None))
        return in_pieces(lambda rows: pairs(rows, z), x, z.size)

    def diagonal(self, x: ArrayLike) -> Array:
        """The variance at each of x (n, inputs)."""
        x = _points("x", x)
        return jax.vmap(self.evaluate)(x, x)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, int) and other == 0:  # where Python's `sum` starts
            return self
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__


def _points(name: str, x: ArrayLike) -> Array:
    x = tables.working(name, tables.rows(name, x))
    return jnp.asarray(x.reshape(len(x), -1))


@saved()
class Sum(Kernel):
    """`left + right`: the sum of two independent processes."""

    left: Kernel
    right: Kernel

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.left.evaluate(x, z) + self.right.evaluate(x, z)


@saved()
class Product(Kernel):
    """`left * right`: points are alike only where both kernels say so."""

    left: Kernel
    right: Kernel

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.left.evaluate(x, z) * self.right.evaluate(x, z)


@saved()
class Constant(Kernel):
    """`variance`: an unknown offset."""

    variance: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._set(variance=checks.positive("variance", self.variance))

    def evaluate(self, x: Array, z: Array) -> Array:
        return jnp.asarray(self.variance, x.dtype)


class _Positive(Kernel):
    """A kernel whose fields are positive. A lengthscale or a period may differ by input."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            per_input = name in ("lengthscale", "period")
            self._set(**{name: checks.positive(name, value, max_ndim=int(per_input))})

    def _divide(self, x: Array, name: str = "lengthscale") -> Array:
        scale = getattr(self, name)
        if jnp.shape(scale) not in ((), x.shape):
            raise ValueError(
                f"{name} has {len(scale)} entries but the points have {len(x)} inputs. "
                "Give one number, or one for each input."
            )
        return x / scale


class _Scaled(_Positive):
    lengthscale: ArrayLike = 1.0
    variance: ArrayLike = 1.0

    def _square_distance(self, x: Array, z: Array) -> Array:
        # The expansion in x.z would be faster, but loses positive definiteness to rounding.
        return jnp.sum(self._divide(x - z) ** 2)


@saved()
class RBF(_Scaled):
    """`variance * exp(-r^2 / 2)`, with `r = |(x - z) / lengthscale|`: smooth functions."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * jnp.exp(-self._square_distance(x, z) / 2)


@saved()
class Matern12(_Scaled):
    """`variance * exp(-r)`: continuous but rough functions."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * jnp.exp(-safe_sqrt(self._square_distance(x, z)))


# These are smooth in s^2, but s is not, so differentiating through s would go wrong at zero
# distance. Each one's derivative in s^2 is a multiple of the next rougher one.


@jax.custom_jvp
def _matern32(square: Array) -> Array:
    s = safe_sqrt(square)
    return (1 + s) * jnp.exp(-s)


@jax.custom_jvp
def _matern52(square: Array) -> Array:
    s = safe_sqrt(square)
    return (1 + s + s**2 / 3) * jnp.exp(-s)


_matern32.defjvps(lambda tangent, _, square: -tangent * jnp.exp(-safe_sqrt(square)) / 2)
_matern52.defjvps(lambda tangent, _, square: -tangent * _matern32(square) / 6)


@saved()
class Matern32(_Scaled):
    """`variance * (1 + s) exp(-s)`, with `s = sqrt(3) r`: once differentiable functions."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * _matern32(3 * self._square_distance(x, z))


@saved()
class Matern52(_Scaled):
    """`variance * (1 + s + s^2 / 3) exp(-s)`, with `s = sqrt(5) r`: twice differentiable."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * _matern52(5 * self._square_distance(x, z))


@saved()
class RationalQuadratic(_Scaled):
    """`variance * (1 + r^2 / (2 alpha))^-alpha`: a mixture of RBFs of many lengthscales."""

    alpha: ArrayLike = dataclasses.field(default=1.0, kw_only=True)

    def evaluate(self, x: Array, z: Array) -> Array:
        spread = jnp.log1p(self._square_distance(x, z) / (2 * self.alpha))
        return self.variance * jnp.exp(-self.alpha * spread)


@saved()
class Periodic(_Positive):
    """`variance * exp(-2 sum(sin(pi (x - z) / period)^2 / lengthscale^2))`.

    Summing over the inputs keeps it positive definite in any dimension.
    """

    period: ArrayLike = 1.0
    lengthscale: ArrayLike = 1.0
    variance: ArrayLike = 1.0

    def evaluate(self, x: Array, z: Array) -> Array:
        chord = self._divide(jnp.sin(math.pi * self._divide(x - z, "period")))
        return self.variance * jnp.exp(-2 * jnp.sum(chord**2))


@saved()
class Linear(_Scaled):
    """`variance * sum(x z / lengthscale^2)`: planes through the origin; add a number for more."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * jnp.sum(self._divide(x) * self._divide(z))
