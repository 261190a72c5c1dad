"""Plots of functions and of predictions along one input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables
from fprior_jax.plots._style import COLORS, _along, _axes, _legend, _look, _output, _text
from fprior_jax.prediction import RegressionPrediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def functions(
    x: ArrayLike,
    draws: ArrayLike,
    *,
    num_lines: int = 8,
    level: float = 0.9,
    output: int = 0,
    label: str | None = None,
    color: str = COLORS[0],
    ax: "Axes | None" = None,
) -> "Axes":
    """A few function draws, over the band that holds `level` of them all.

    Args:
        x: The points, of one input.
        draws: (samples, points, outputs), or a prediction's `functions`.
        num_lines: How many draws to show.
        level: The probability of the band.
        output: Which output.
        label: The legend's entry.
        color: Of the lines and the band.
        ax: Where to draw.
    """
    level, draws = float(checks.real("level", level, 0, 1)), checks.numeric("draws", draws)
    if draws.ndim not in (3, 4):
        raise ValueError(f"draws must be (samples, points, outputs), but has shape {draws.shape}.")
    draws = _output(draws, output).reshape(-1, draws.shape[-2])
    x, order = _along(x, draws.shape[1])
    ax = _axes(ax, "x", "f(x)")
    low, high = np.quantile(draws[:, order], [(1 - level) / 2, (1 + level) / 2], axis=0)
    ax.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0, label=_text(label))
    shown = np.linspace(0, len(draws) - 1, min(len(draws), checks.count("num_lines", num_lines, 0)))
    for draw in draws[shown.astype(int)]:
        ax.plot(x, draw[order], color=color, linewidth=0.9, alpha=0.8)
    return _legend(ax)


def prior_and_target(
    x: ArrayLike,
    draws: ArrayLike,
    target_draws: ArrayLike,
    *,
    num_lines: int = 3,
    output: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """A network's prior draws (solid) and a target's (dashed) at x, each with its 90% band."""
    ax = functions(x, draws, num_lines=num_lines, output=output, label="network", ax=ax)
    solid = len(ax.lines)
    functions(
        x, target_draws, num_lines=num_lines, output=output, label="target", color=COLORS[1], ax=ax
    )
    for line in ax.lines[solid:]:
        line.set_linestyle("--")
    return ax


def covariances(
    named: Mapping[str, ArrayLike], target: ArrayLike, *, ax: "Axes | None" = None
) -> "Axes":
    """Covariance matrices by name against the target's, a dot for each of up to 400 pairs."""
    target = tables.rows("target", target)
    picks = np.random.default_rng(0).permutation(target.size)[:400]
    ax = _axes(ax, "target's covariance", "network's covariance")
    ends = [target.min(), target.max()]
    ax.plot(ends, ends, color="0.6", linewidth=1, label="ideal")
    for index, (name, matrix) in enumerate(named.items()):
        if np.shape(matrix) != target.shape:
            raise ValueError(f"named[{name!r}] must have the target's shape, {target.shape}.")
        look = {"color": _look(index)["color"], "marker": "o^sxD+v"[index % 7], "alpha": 0.6}
        ax.scatter(target.flat[picks], np.ravel(matrix)[picks], 9, label=_text(name), **look)
    return _legend(ax)


def predictive(
    x: ArrayLike,
    prediction: RegressionPrediction,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    level: float = 0.9,
    output: int = 0,
    label: str | None = None,
    color: str = COLORS[0],
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean and the central interval of a prediction made at x, with `data=(x, y)` as dots."""
    checks.instance("prediction", prediction, RegressionPrediction, "model.predict(x)")
    table = prediction.replace(flat=False)
    mean, low, high = (_output(part, output) for part in (table.mean(), *table.interval(level)))
    x, order = _along(x, len(mean))
    ax = _axes(ax, "x", "y")
    prefix = "" if label is None else f"{label}: "
    ax.plot(x, mean[order], color=color, label=_text(f"{prefix}mean"))
    band = _text(f"{prefix}{100 * level:g}% interval")
    ax.fill_between(x, low[order], high[order], color=color, alpha=0.25, linewidth=0, label=band)
    return _with_data(ax, data, output)


def prior_predictive(
    x: ArrayLike,
    prediction: RegressionPrediction,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    num_lines: int = 8,
    level: float = 0.9,
    output: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """What a prior expects, in y's units: the interval of y, and the mean of y under a few draws.

    `prediction` is made at x by `model.prior_predictive`, or by a fit with `prior_only=True`. Data,
    given as `data=(x, y)`, should look as if they could have come from it.
    """
    checks.instance(
        "prediction", prediction, RegressionPrediction, "model.prior_predictive(key, x)"
    )
    table = prediction.replace(flat=False)
    low, high = (_output(part, output) for part in table.interval(level))
    draws = _output(table._from_standard(table._expected()), output).reshape(-1, len(low))
    x, order = _along(x, len(low))
    ax, band = _axes(ax, "x", "y"), f"prior: {100 * level:g}% interval"
    ax.fill_between(x, low[order], high[order], color=COLORS[0], alpha=0.2, linewidth=0, label=band)
    for index, draw in enumerate(draws[: checks.count("num_lines", num_lines, 0)]):
        label = None if index else "prior: draws"
        ax.plot(x, draw[order], color=COLORS[0], linewidth=0.9, alpha=0.8, label=label)
    return _with_data(ax, data, output)


def _with_data(ax: "Axes", data: tuple[ArrayLike, ArrayLike] | None, output: int) -> "Axes":
    if data is not None:
        y = _output(tables.rows("y", data[1], gaps=True), output)
        x, order = _along(data[0], len(y))
        ax.scatter(x, y[order], s=9, color="black", zorder=3, label="data")
    return _legend(ax)
