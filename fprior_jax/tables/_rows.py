"""Encoded, standardised rows, and the call that makes them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data.dataset import BY_ROW, Dataset
from fprior_jax._data.marks import Marks
from fprior_jax._data.scaler import Scaler
from fprior_jax._data.stated import Inputs
from fprior_jax.tables._read import Reading
from fprior_jax.targets import bound


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Training rows as a network takes them. Index it by a mask for some of them.

    Attributes:
        scaler: What made them, and reads new rows in the same way.
    """

    _data: Dataset
    scaler: Scaler

    @property
    def x(self) -> np.ndarray:
        """The inputs. A target-encoded column holds each row's effect from the other folds."""
        return self._standard[0]

    @property
    def y(self) -> np.ndarray:
        """The targets in the scaler's units, or the positions of the labels among its classes."""
        return self._standard[1]

    @property
    def sample_weight(self) -> np.ndarray | None:
        """How many times each row counts; None if each counts once."""
        return self._data.weights

    @property
    def exposure(self) -> np.ndarray | None:
        """Each row's, if any was given."""
        return self._data.exposure

    @property
    def by_row(self) -> dict[str, np.ndarray]:
        """Any `sample_weight`, `exposure`, `censored` and `y_std`, as `Problem.of` takes them."""
        found = {"sample_weight": self.sample_weight, "exposure": self.exposure}
        found |= {} if self._marks is None else self._marks.options()
        return {name: own for name, own in found.items() if own is not None}

    @property
    def _marks(self) -> Marks | None:
        """In the scaler's units."""
        return self._data.marks and self._data.marks.in_unit(self.scaler.y_scale)

    def _bound(self, target: Any) -> Any:
        """A stated target, as a distribution over functions of the inputs that it takes."""
        if (encoder := self.scaler.encoder) is None:
            return target
        return bound(target, Inputs(encoder.stated or encoder, self.scaler.columns, self._stated_x))

    @property
    def _stated_x(self) -> np.ndarray:
        """Those inputs. Beside an unknown part, they are in the data's own units."""
        stated = getattr(self.scaler.encoder, "stated", None)
        return self.x if stated is None else self._data.x[:, -len(stated.sources) :]

    def _without_stated(self) -> "Rows":
        """As the unknown part of a sum takes them."""
        if (data := self._data.without_stated()) is self._data:
            return self
        own, scaler = np.s_[: data.x.shape[1]], self.scaler.replace(encoder=data.encoder)
        return Rows(data, scaler.replace(x_shift=scaler.x_shift[own], x_scale=scaler.x_scale[own]))

    def num_functions(self, num_outputs: int) -> int:
        """How many of a network's outputs a target describes. Any others are for the noise."""
        return num_outputs if self.scaler.classes else min(self._data.num_targets, num_outputs)

    @functools.cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scaler._transform(self._data)

    def __len__(self) -> int:
        return len(self._data.x)

    def __getitem__(self, rows: Any) -> "Rows":
        names = "x", "y", "exposure", "weights", "codes", "marks"
        chosen = jax.tree.map(lambda part: part[rows], {k: vars(self._data)[k] for k in names})
        return Rows(dataclasses.replace(self._data, **chosen), self.scaler)

    def __repr__(self) -> str:
        return f"<Rows: x {self.x.shape}, y {self.y.shape}>"


def encode(
    x: ArrayLike,
    y: ArrayLike,
    *,
    task: str = "regression",
    columns: Mapping[Any, Any] | None = None,
    standardize: bool | str = True,
    like: Scaler | None = None,
    adapt: bool = True,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
) -> Rows:
    """Read a table with any text, dates and gaps, or images, as `fit` does.

    Args:
        x, y, task, columns, mask, sample_weight, exposure, censored, y_std: As for `fit`.
        standardize: Whether to standardise x and y; "x" leaves y alone, as counts need.
        like: The scaler of earlier rows, whose columns, classes and units these take.
        adapt: Whether to sort the columns by name, add cycles to dates and draw in wild
            inputs. False keeps one input for each number, in the table's order.

    Returns:
        The `Rows`, whose `scaler` holds the `Encoder`.

    Example:
        ```python
        rows = fp.tables.encode([[1.0, "red"], [2.0, "blue"], [4.0, "red"]], [0.1, 0.7, 0.2])
        print(rows.x, rows.scaler.transform_x([[3.0, "blue"]]))
        ```
    """
    checks.one_of("task", task, ("regression", "classification"))
    checks.one_of("standardize", standardize, (True, False, "x"))
    if like is not None:
        checks.instance("like", like, Scaler, "model.scaler")
        if columns is not None:
            raise ValueError("columns and like both say how to read x; pass only one.")
    labels = task == "classification" if like is None else like.classes is not None
    reading = Reading(labels, columns, adapts=adapt, selects=adapt, like=like)
    by_row = mask, sample_weight, exposure, censored, y_std
    data = reading.read(x, y, **dict(zip(BY_ROW, by_row, strict=True)))
    if like is not None:
        return Rows(data, like.replace(encoder=data.encoder))
    rescales_y = standardize not in (False, "x") and not labels
    scaler = Scaler._for(data, inputs=bool(standardize), targets=rescales_y)
    return Rows(data, scaler.replace(raw=not standardize))
