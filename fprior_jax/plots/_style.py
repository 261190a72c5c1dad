"""What the plots share: their axes, colours and labels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables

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
    """Points of one input in increasing order, and that order."""
    x = tables.rows("x", x)
    if x.shape != (num_points, 1):
        raise ValueError(
            f"x has shape {x.shape}, but there are {num_points} values to plot along one input. "
            "Pass the points at which they were computed, or one column of them."
        )
    order = np.argsort(x[:, 0])
    return x[order, 0], order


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
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax
