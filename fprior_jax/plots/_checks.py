"""Plots by which a stated model is read and checked: its terms, residuals and survival curves."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames, tables
from fprior_jax._data.cells import Table
from fprior_jax._data.columns import column_names, position_of
from fprior_jax._data.marks import Marks
from fprior_jax.plots._style import COLORS, _along, _axes, _legend, _look, _output, _text
from fprior_jax.prediction import RegressionPrediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def components(
    x: ArrayLike,
    parts: Mapping[str, RegressionPrediction],
    *,
    along: Any = None,
    centred: bool = True,
    level: float = 0.9,
    output: int = 0,
    ax: "Sequence[Axes] | None" = None,
) -> list["Axes"]:
    """What `model.components(x)` returns: a panel with a band for each term that varies.

    Args:
        x, parts: The rows, and the terms there.
        along: The column to plot against, by name or position. By default a term that is on one
            column is plotted against that one, and any other against the first.
        centred: Take each draw's mean over x out of it. Several terms can often hold a level, and
            their doubt about it would hide their shapes.
        level, output: The probability of the band, and which output.
        ax: Axes for those panels.

    Returns:
        The panels' axes.
    """
    checks.instance("parts", parts, Mapping, "model.components(x)")
    every = {name: own.replace(flat=False) for name, own in parts.items()}
    shown = {name: own for name, own in every.items() if np.ptp(own.values, axis=2).any()} or every
    columns, names = frames.read_columns("x", x), column_names("x", x)
    panels = _panels(len(shown)) if ax is None else list(np.ravel(np.array(ax, object)))
    if len(panels) != len(shown):
        raise ValueError(f"ax has {len(panels)} axes, but these terms vary: {list(shown)}.")
    for panel, (name, own) in zip(panels, shown.items(), strict=True):
        labels = [str(label) for label in names or range(len(columns))]
        named = re.findall(r"\(([^()]*)\)", name)
        place = next((labels.index(label) for label in named if label in labels), 0)
        place = place if along is None else position_of("along", along, names, len(columns))
        if centred:
            own = own.replace(values=own.values - own.values.mean(2, keepdims=True), moments=None)
            own = own.replace(units=own.units and (0 * own.units[0], own.units[1]))
        mean, low, high = (_output(part, output) for part in (own.mean(), *own.interval(level)))
        points, order = _along(Table([columns[place]], ()), len(mean))
        _axes(panel, str(_text(names[place])) if names else "x", "about its mean" * centred)
        panel.set_title(str(_text(name)), fontsize="medium", loc="left")
        _band(panel, points, mean[order], low[order], high[order], is_curve=len(named) == 1)
    return panels


def _panels(count: int) -> list["Axes"]:
    figure: Any = _axes(None, "", "").figure
    figure.clear()
    figure.set_size_inches(6, 0.4 + 1.8 * count)
    return list(figure.subplots(count, 1, squeeze=False)[:, 0])


def _band(ax: "Axes", x: Any, mean: Any, low: Any, high: Any, is_curve: bool) -> None:
    """Bars, if x holds labels or the term has several values at one x; and otherwise a band."""
    is_repeat = x[1:] == x[:-1]
    jumps = np.abs(np.diff(mean))[is_repeat].max(initial=0) > 1e-3 * np.ptp(mean)
    if x.dtype.kind == "U" or (jumps and not is_curve):
        ax.vlines(x, low, high, color=COLORS[0], alpha=0.3, linewidth=1)
        ax.plot(x, mean, "o", color=COLORS[0], markersize=3)
    else:
        ax.fill_between(x, low, high, color=COLORS[0], alpha=0.25, linewidth=0)
        ax.plot(x, mean, color=COLORS[0], linewidth=1)
    _legend(ax)


def residuals(
    prediction: RegressionPrediction,
    y: ArrayLike,
    *,
    x: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    output: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each y's normal score under its prediction, against the predicted median or one column x.

    Under a right model they are standard normal, with no pattern, whatever the likelihood. A value
    with a probability of its own gets a random score within it (Dunn and Smyth 1996), and a
    `censored` one is a triangle that points to where its score lies.
    """
    checks.instance("prediction", prediction, RegressionPrediction, "model.predict(x)")
    checks.one_of("output", output, range(prediction.values.shape[-1]))
    values = np.asarray(prediction._observed(y, gaps=True))[:, output, None]
    own = prediction.target(output).replace(flat=False)
    known, sides = ~np.isnan(values[:, 0]), getattr(Marks.of(censored, None, values), "sides", None)
    values = np.where(known[:, None], values, np.nanmedian(values))
    ends = (np.exp(own._log_tail(values, np.full(values.shape, side))) for side in (False, True))
    at_most, at_least = (np.asarray(end, float)[:, 0] for end in ends)
    # Far in a tail, the overlap of the two would be all rounding.
    mass = np.where((overlap := at_most + at_least - 1) > 1e-5, overlap, 0)
    tails = np.minimum(at_most, at_least) - np.random.default_rng(0).random(len(mass)) * mass
    scores = np.where(at_most < at_least, 1, -1) * scipy.special.ndtri(
        np.clip(tails, 1e-15, 1 - 1e-15)
    )
    points, order = _along(own.quantile(0.5) if x is None else x, len(values))
    name = "predicted median" if x is None else str(_text(getattr(x, "name", None) or "x"))
    ax = _axes(ax, name, "residual, as a normal score")
    ax.axhspan(
        *scipy.special.ndtri([0.025, 0.975]), color="0.92", zorder=0, label="95% belong here"
    )
    sides = np.zeros(len(values)) if sides is None else sides[:, 0]
    for side, marker, label in ((0, "o", None), (1, "^", "at least"), (-1, "v", "at most")):
        if np.any(chosen := (known & (sides == side))[order]):
            look: Any = {"marker": marker, "color": COLORS[abs(side)], "label": label}
            ax.scatter(points[chosen], scores[order][chosen], 10, **look)
    return _legend(ax)


def survival(
    times: ArrayLike,
    prediction: RegressionPrediction,
    *,
    labels: Sequence[str] | None = None,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The chance of lasting beyond each time: for each of a few points, or on average over many.

    Args:
        times: Where to compute it.
        prediction: That of one target.
        labels: For each point, its group. Each group then gets its average.
        data: `(y, censored)`, whose Kaplan-Meier curve is drawn in steps: for each group, if they
            are those of the same points.
        ax: Where to draw.
    """
    checks.instance("prediction", prediction, RegressionPrediction, "model.predict(x)")
    count, grid = prediction._shape()[2], np.sort(checks.real("times", times, max_ndim=1).ravel())
    if prediction._shape()[3] > 1:
        raise ValueError("prediction has several targets. Pick one, by prediction.target(name).")
    chances = 1 - np.array([np.ravel(prediction.cdf(time)) for time in grid])
    if labels is None:
        labels = [f"point {n}" for n in range(count)] if count <= len(COLORS) else ["mean"] * count
    groups = np.array([str(own) for own in frames.objects("labels", labels).flat])
    tables.same_length("prediction", chances.T, "labels", groups)
    ax = _axes(ax, "time", "chance of lasting longer")
    for index, name in enumerate(dict.fromkeys(groups.tolist())):
        ax.plot(grid, chances[:, groups == name].mean(axis=1), label=_text(name), **_look(index))
    if data is not None:
        y = tables.rows("y", data[0])
        sides = getattr(Marks.of(data[1], None, y), "sides", 0 * y)
        if np.any(sides < 0):
            raise ValueError("data has rows censored from above, which Kaplan-Meier cannot take.")
        groups = groups if len(y) == count > len(COLORS) else np.full(len(y), "")
        for index, name in enumerate(dict.fromkeys(groups.tolist())):
            own = scipy.stats.CensoredData.right_censored(
                y[groups == name, 0], sides[groups == name, 0]
            )
            found = scipy.stats.ecdf(own).sf
            steps = np.r_[min(grid[0], y.min()), found.quantiles], np.r_[1, found.probabilities]
            color, label = _look(index)["color"] if name else "black", None if index else "data"
            ax.step(*steps, where="post", color=color, linewidth=0.8, alpha=0.6, label=label)
    ax.set_ylim(0, 1.02)
    return _legend(ax)
