"""What is known of each row's y besides its value: whether it is censored, and its error bar."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables


class Marks(NamedTuple):
    """Each is (rows, 1), or None."""

    sides: Array | None  # 1 where the truth is at least y, -1 where it is at most y, and else 0
    errors: Array | None  # the standard deviation of the measurement

    @classmethod
    def of(
        cls,
        censored: ArrayLike | None,
        y_std: ArrayLike | None,
        y: Array,
        keep: Array | None = None,
    ) -> "Marks | None":
        """For y (rows, targets). It is None if they say nothing of the rows that `keep` marks."""
        given = {"censored": censored, "y_std": y_std}
        for name in (name for name in given if given[name] is not None and y.shape[1] > 1):
            raise ValueError(f"{name} is for one target, but y has {y.shape[1]}. Fit each alone.")
        if y_std is not None and np.ndim(y_std) == 0 and not isinstance(y_std, str):
            y_std = checks.real("y_std", y_std, 0, closed=True) + np.zeros(len(y))
        sides, errors = _column("censored", censored, y, keep), _column("y_std", y_std, y, keep)
        if sides is not None and not traced(sides) and not np.isin(sides, (-1, 0, 1)).all():
            raise ValueError(
                f"censored holds {sides[~np.isin(sides, (-1, 0, 1))][0]:g}. Give True or 1 where "
                "the truth is at least y, -1 where it is at most y, and False or 0 where it is y."
            )
        if errors is not None and not traced(errors) and errors.min() < 0:
            raise ValueError(
                f"y_std is {errors.min():g} in row {errors.argmin()}. Give standard deviations, "
                "which are at least 0."
            )
        return None if sides is None and errors is None else cls(sides, errors)

    def in_unit(self, unit: Array) -> "Marks":
        return self if self.errors is None else self._replace(errors=self.errors / unit)

    def exact(self, y: Array) -> Array:
        """y with NaN in the censored rows, whose probability has no units."""
        return y if self.sides is None else np.where(self.sides == 0, y.reshape(-1, 1), np.nan)

    def options(self) -> dict[str, Any]:
        """As the arguments that `of` takes."""
        return {"censored": self.sides, "y_std": self.errors}


def _column(name: str, value: ArrayLike | None, y: Array, keep: Array | None) -> Array | None:
    if value is None:
        return None
    if isinstance(value, str):
        raise TypeError(f"{name} is the text {value!r}. Pass the values, as in frame[{value!r}].")
    if (shape := tables.numbers(name, value).shape) not in ((len(y),), (len(y), 1)):
        raise ValueError(
            f"{name} has shape {shape}, but y has {len(y)} rows. Give one value for each row."
        )
    array = tables.rows(name, value, keep)
    return jnp.asarray(array) if traced(array) else array if array.any() else None
