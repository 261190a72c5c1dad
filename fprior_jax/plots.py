"""Plots. Each takes `ax=` (a new figure by default) and returns the axes. They need matplotlib.

Colours are Okabe and Ito's, which colour-blind readers can tell apart; lines also differ in style.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fprior_jax import metrics
from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables
from fprior_jax.classification import ClassPrediction
from fprior_jax.prediction import Prediction, RegressionPrediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "COLORS",
    "abstention",
    "calibration",
    "covariances",
    "functions",
    "history",
    "predictive",
    "prior_and_target",
    "prior_predictive",
    "probabilities",
    "ranks",
    "reliability",
]

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLES = ("-", "--", "-.", ":")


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
        y = _output(tables.targets(data[1])[0], output)
        x, order = _along(data[0], len(y))
        ax.scatter(x, y[order], s=9, color="black", zorder=3, label="data")
    return _legend(ax)


def history(distances: ArrayLike | Mapping[str, ArrayLike], *, ax: "Axes | None" = None) -> "Axes":
    """`matched.history` against the step, or several histories by name."""
    named: Mapping[Any, ArrayLike] = (
        distances if isinstance(distances, Mapping) else {None: distances}
    )
    series = {name: checks.real("distances", v, max_ndim=1).ravel() for name, v in named.items()}
    ax = _axes(ax, "matching step", "distance to the target")
    for name, values in series.items():
        ax.plot(values, label=_text(name), **_look(len(ax.lines)))
    return _legend(ax)


def calibration(
    prediction: Prediction,
    y: ArrayLike,
    *,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """How often central intervals hold y, against how often they should. Below is overconfident.

    A classifier gets `reliability`.
    """
    if isinstance(prediction, ClassPrediction):
        return reliability(prediction, y, label=label, ax=ax)
    needed = np.asarray(metrics._narrowest_level(prediction, y))
    ax = _axes(ax, "probability of the interval", "share of targets inside")
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="ideal")
    levels = np.linspace(0, 1, 21)
    inside = np.mean(needed <= levels[:, None], axis=1)
    ax.plot(levels, inside, label=_text(label or "observed"), **_look(len(ax.lines) - 1))
    return _legend(ax)


def reliability(
    prediction: ClassPrediction,
    y: ArrayLike,
    *,
    num_bins: int = 10,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Accuracy against confidence. Below is overconfident, and a larger dot holds more points."""
    counts, confidence, correct = np.array(metrics._bins(prediction, y, num_bins))
    held = counts > 0
    counts, x, y = counts[held], confidence[held] / counts[held], correct[held] / counts[held]
    ax = _axes(ax, "confidence", "accuracy")
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="ideal")
    look = _look(len(ax.lines) - 1)
    ax.plot(x, y, label=_text(label or "observed"), **look)
    ax.scatter(x, y, 8 + 120 * counts / counts.sum(), color=look["color"])
    return _legend(ax)


def abstention(
    prediction: ClassPrediction,
    y: ArrayLike,
    *,
    by: str = "confidence",
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Accuracy on the answered points against the share answered; `by` is as for `abstain`."""
    correct, shares = np.asarray(metrics._correct(prediction, y)), np.linspace(0.1, 1, 19)
    answered = (np.asarray(prediction.abstain(share=share, by=by).answered) for share in shares)
    ax = _axes(ax, "share answered", "accuracy of the answers")
    accuracies = [correct[mask].mean() for mask in answered]
    ax.plot(shares, accuracies, label=_text(label), **_look(len(ax.lines)))
    return _legend(ax)


def probabilities(probs: Mapping[Any, float], *, ax: "Axes | None" = None) -> "Axes":
    """A probability for each value, as bars, or as a histogram if the values are many numbers.

    Of values that are not numbers, the 30 most probable are shown.
    """
    values, weights = list(probs), checks.real("probs", list(probs.values()), max_ndim=1)
    kinds = {type(value) for value in values}
    if kinds <= {int, float} and (kinds == {int} or len(values) > 30):
        ax = _axes(ax, "value", "probability" if kinds == {int} else "density")
        if kinds == {int} and max(values) - min(values) < 200:
            ax.bar(values, weights, color=COLORS[0])
            ax.locator_params(axis="x", integer=True)
        else:
            ends = np.quantile(values, [0.001, 0.999], weights=weights, method="inverted_cdf")
            density = kinds != {int}
            ax.hist(
                values, 40, range=tuple(ends), density=density, weights=weights, color=COLORS[0]
            )
        return ax
    shown = np.sort(np.argsort(-weights, kind="stable")[:30])[::-1]
    ax = _axes(ax, "probability", "")
    ax.barh(range(len(shown)), weights[shown], color=COLORS[0])
    ax.set_yticks(range(len(shown)), [str(values[i]) for i in shown], parse_math=False)
    return ax


def ranks(scores: Mapping[str, ArrayLike], *, ax: "Axes | None" = None) -> "Axes":
    """Each method's average rank and its standard error, from its score on each task.

    A lower score is better, and ties share their ranks.
    """
    columns = [checks.real(f"scores[{k!r}]", v, max_ndim=1).ravel() for k, v in scores.items()]
    if len({len(column) for column in columns}) != 1:
        raise ValueError("scores must hold, for each method, one score for each of the same tasks.")
    table = np.array(columns)
    rank = np.sum((table[:, None] > table) + (table[:, None] == table) / 2, axis=1) + 0.5
    mean, num_tasks = rank.mean(axis=1), rank.shape[1]
    error = rank.std(axis=1) / np.sqrt(max(num_tasks - 1, 1))
    order, names = np.argsort(-mean), list(scores)
    ax = _axes(ax, "average rank (1 is best)", "")
    ax.errorbar(
        mean[order], range(len(order)), xerr=error[order], fmt="o", color=COLORS[0], capsize=3
    )
    ax.set_yticks(range(len(order)), [str(names[i]) for i in order], parse_math=False)
    ax.set(
        xlim=(0.7, len(names) + 0.3), ylim=(-0.5, len(names) - 0.5), xticks=range(1, len(names) + 1)
    )
    return ax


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
