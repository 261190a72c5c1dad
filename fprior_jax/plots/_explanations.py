"""Plots of what a model makes of its columns."""

from typing import TYPE_CHECKING

import numpy as np

from fprior_jax._core import checks
from fprior_jax.model import DAY, MAX_SHOWN, Dependence, Importance
from fprior_jax.plots._style import COLORS, _axes, _legend, _look, _text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def importance(result: Importance, *, level: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """The 20 columns that matter most, each with its band."""
    checks.instance("result", result, Importance, "model.importance(key, x)")
    order, (low, high) = np.argsort(result.mean())[-MAX_SHOWN:], result.interval(level)
    ax = _axes(ax, f"share of the function's variance, with its {level:.0%} band", "")
    places = np.arange(len(order))
    ax.hlines(places, low[order], high[order], color=COLORS[0])
    ax.plot(result.mean()[order], places, "o", color=COLORS[0], markersize=4)
    ax.set_yticks(places, [str(_text(result.names[place])) for place in order])
    return ax


def partial_dependence(
    result: Dependence, *, level: float = 0.9, ax: "Axes | None" = None
) -> "Axes":
    """The mean prediction along a column, with its band, for each output."""
    checks.instance("result", result, Dependence, "model.partial_dependence(x, column)")
    parts = [
        part.reshape(len(result.grid), -1).T for part in (result.mean(), *result.interval(level))
    ]
    ax = _axes(ax, str(_text(result.column)), f"mean prediction, {level:.0%} band")
    has_levels, is_duration = result.grid.dtype.kind == "U", result.grid.dtype.kind == "m"
    along = result.grid / DAY if is_duration else result.grid
    for index, (mean, low, high) in enumerate(zip(*parts, strict=True)):
        look, label = _look(index), _text((*result.outputs, None)[index])
        if has_levels:
            along = np.arange(len(mean)) + 0.6 * ((index + 0.5) / len(parts[0]) - 0.5)
            ax.vlines(along, low, high, color=look["color"])
            ax.plot(along, mean, "o", color=look["color"], markersize=4, label=label)
        else:
            ax.fill_between(along, low, high, color=look["color"], alpha=0.2, linewidth=0)
            ax.plot(along, mean, label=label, **look)
    if has_levels:
        ax.set_xticks(range(len(result.grid)), [str(_text(v)) for v in result.grid])
    if result.grid.dtype.kind in "UM":
        for tick in ax.get_xticklabels():
            tick.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    ax.set_xlabel(ax.get_xlabel() + " (days)" * is_duration)
    return _legend(ax)
