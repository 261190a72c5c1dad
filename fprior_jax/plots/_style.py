"""What the plots share: their axes, colours and labels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames, tables
from fprior_jax._data.stated import Inputs, needs_reading
from fprior_jax._data.text import kind_of_text
from fprior_jax.model import DAY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLES = ("-", "--", "-.", ":")


def _axes(ax: "Axes | None", xlabel: str, ylabel: str) -> "Axes":
    if ax is None:
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("fp.plots needs matplotlib: pip install matplotlib") from error
        _, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    ax.set(xlabel=ax.get_xlabel() or xlabel, ylabel=ax.get_ylabel() or ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _along(x: ArrayLike, num_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Points of one input in increasing order, less any gaps, and their places among the rows.

    Dates stay dates and text stays text, and a duration is in days.
    """
    values: Any
    shape: tuple[int, ...]
    if needs_reading(x):
        inputs = Inputs.read(x, [], _levels_if_text(x))
        encoder, shape = inputs.encoder, (len(inputs.x), len(inputs.encoder.quantities))
        values, column = inputs.x[:, 0], encoder.quantities[0]
        kind, levels = encoder.kinds[column], encoder.levels[column]
        present = values >= 0 if kind == "category" else inputs.x[:, shape[1] :].sum(axis=1) == 0
    else:
        table, kind, levels = tables.rows("x", x), "number", ()
        values, shape, present = table[:, 0], table.shape, np.ones(len(table), bool)
    if shape != (num_points, 1):
        raise ValueError(
            f"x has shape {shape}, but there are {num_points} values to plot along one input. "
            "Pass the points at which they were computed, or one column of them."
        )
    order = np.flatnonzero(present)[np.argsort(values[present], kind="stable")]
    if levels:
        return np.array([*map(_text, levels)])[values[order].astype(int)], order
    return values[order] * DAY + np.datetime64(0, "us") if kind == "date" else values[order], order


def _levels_if_text(x: ArrayLike) -> dict[int, str]:
    """One bar for each label is no identifier."""
    first, *others = frames.read_columns("x", x)
    is_text = first.kind == "category" or (
        first.kind == "text" and kind_of_text("x", first) == "category"
    )
    return {0: "category"} if is_text and not others else {}


def _output(values: ArrayLike, output: int) -> np.ndarray:
    checks.one_of("output", output, range(np.shape(values)[-1]))
    return np.asarray(values)[..., output]


def _look(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "linestyle": _STYLES[index % len(_STYLES)]}


def _text(label: Any) -> str | None:
    """A label as plain text. Matplotlib takes $ for mathematics, and hides a leading _."""
    if label is None:
        return None
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _legend(ax: "Axes") -> "Axes":
    from matplotlib import dates

    if isinstance(locator := ax.xaxis.get_major_locator(), dates.AutoDateLocator):
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax
