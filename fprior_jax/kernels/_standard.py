"""The usual kernels."""

import dataclasses
import datetime
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data.stated import Input, Use
from fprior_jax.kernels._base import Kernel, On

_BY_INPUT = "lengthscale", "period"


def _by_name(value: Any) -> dict[Any, Any] | None:
    """A dictionary, or a pandas Series whose index says more than each number's position."""
    if hasattr(value, "iloc") and np.ndim(value) == 1 and [*value.index] != [*range(len(value))]:
        if not value.index.is_unique:
            raise ValueError(
                f"A Series of lengthscales repeats a name: {[*value.index]}. Drop one."
            )
        return dict(value.items())
    return dict(value) if isinstance(value, Mapping) else None


def _in_days(value: Any) -> tuple[Any, tuple[bool, ...]]:
    """With any lengths of time as numbers, and which entries were such."""
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1), (True,)
    if getattr(getattr(value, "dtype", None), "kind", "") == "m":
        return np.asarray(value) / np.timedelta64(1, "D"), (True,)
    if not isinstance(value, list | tuple):
        return value, (False,)
    each = [*map(_in_days, value)]
    return [days for days, _ in each], tuple(any(is_time) for _, is_time in each)


class _Positive(Kernel):
    """A kernel whose fields are positive. A lengthscale or a period may differ by input."""

    def __new__(cls, *args: Any, **options: Any) -> Any:
        """Numbers by name make it a kernel on those columns, and lengths of time one on times."""
        fields = [field.name for field in dataclasses.fields(cls)]
        given = dict(zip(fields, args, strict=False)) | options
        named = {k: own for k in _BY_INPUT if (own := _by_name(given.get(k))) is not None}
        scale = "period" if "period" in fields else "lengthscale"
        if not named:
            days, is_time = _in_days(given.get(scale))
            if not any(is_time):
                return super().__new__(cls)
            return On(cls(**given | {scale: days}), None, None, is_time)
        columns, *others = named.values()
        if any(own.keys() != columns.keys() for own in others):
            raise ValueError("period and lengthscale name different columns. Give both the same.")
        return cls(**given | {k: [own[c] for c in columns] for k, own in named.items()}).on(
            *columns
        )

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            self._set(**{name: checks.positive(name, value, max_ndim=int(name in _BY_INPUT))})

    def _use(self) -> Use:
        sizes = (np.shape(getattr(self, name, 0)) for name in _BY_INPUT)
        return Use(self._name(), num_scales=max((size[0] for size in sizes if size), default=0))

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
    """`variance * sum(x z / lengthscale^2)`: planes through the origin; add a number for more.

    On a column of dates, the origin is the first date of the data.
    """

    def _use(self) -> Use:
        return super()._use()._replace(pivots=True)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * jnp.sum(self._divide(x) * self._divide(z))


@saved()
class Same(Kernel):
    """`variance` where two rows have the same level, and 0 elsewhere: an effect for each group.

    Times another kernel, it gives each group a function of its own. A level that the fit never saw
    gets a new one from the prior, and a missing level counts as one more level.
    """

    variance: ArrayLike = 1.0
    _tolerances: tuple[float, ...] | None = static(default=None, kw_only=True)  # for rounding

    def __post_init__(self) -> None:
        self._set(variance=checks.positive("variance", self.variance))

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * jnp.all(abs(x - z) <= np.array(self._tolerances or 0.0))

    def _use(self) -> Use:
        return Use(self._name(), compares=True)

    def _resolving(self, inputs: tuple[Input, ...]) -> Kernel:
        return self.replace(_tolerances=tuple(own.tolerance for own in inputs))

    def __repr__(self) -> str:
        return Kernel.__repr__(self.replace(_tolerances=None))
