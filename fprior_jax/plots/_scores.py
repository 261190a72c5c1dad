"""Plots of scores: distances, calibration, probabilities and ranks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fprior_jax import metrics
from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax.classification import ClassPrediction
from fprior_jax.plots._style import COLORS, _axes, _legend, _look, _text
from fprior_jax.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    censored: ArrayLike | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """How often central intervals hold y, against how often they should. Below is overconfident.

    A classifier gets `reliability`.
    """
    if isinstance(prediction, ClassPrediction):
        return reliability(prediction, y, label=label, ax=ax)
    levels = np.linspace(0, 1, 21)
    inside = np.array([0, *metrics._coverages(prediction, y, levels[1:-1], None, censored), 1])
    ax = _axes(ax, "probability of the interval", "share of targets inside")
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="ideal")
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
