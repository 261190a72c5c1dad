"""The effect of each level of a column that has too many levels for an input each.

It is the level's random intercept in a mixed model of y, so that a rare level is pooled towards the
others. A training row gets the effect that the rows of other folds give its level, or else the
network would read the row's own y out of its inputs.
"""

from typing import NamedTuple

import numpy as np

_NUM_FOLDS, _NUM_ROUNDS, _MAX_TARGETS, _NUM_WAVES = 10, 12, 8, 200
_SHRINKAGES = np.logspace(-2, 4, 37)  # the noise's variance over that of the effects
_HIDDEN = 50  # one row in so many has its level hidden, to show the network an unknown one


class Effects(NamedTuple):
    """One column's inputs: its effect on each target, and last how uncertain that is."""

    by_level: np.ndarray  # (levels, inputs)
    by_row: np.ndarray  # (rows, inputs), from the other folds
    share: float  # of the variance that all else leaves, which the effects explain out of fold


def level_effects(
    groups: np.ndarray, inputs: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> list[Effects]:
    """The effects of each column of levels.

    Args:
        groups: Each row's level in each such column, (columns, rows). Level 0 is an unknown one.
        inputs: The other inputs, whose smooth effects are taken out.
        y, weights: The targets (rows, targets), and each row's weight.
    """
    y = y - np.average(y, 0, weights)
    y = y @ np.linalg.svd(y, full_matrices=False)[2][:_MAX_TARGETS].T if y.shape[1] > 1 else y
    design, folds = (
        _design(inputs, weights),
        _folds(np.column_stack([inputs, groups.T, y.round(9)])),
    )
    weighted = design.T * weights
    ridge = np.linalg.inv(weighted @ design + 10 * np.eye(design.shape[1]))
    found = [Effects(np.zeros(0), np.zeros((len(y), y.shape[1] + 1)), 0.0)] * len(groups)
    for _ in range(_NUM_ROUNDS):
        left = y - sum(own.by_row[:, :-1] for own in found)
        left -= design @ (ridge @ (weighted @ left))
        for column, group in enumerate(groups):
            left += found[column].by_row[:, :-1]
            found[column] = _pooled(group, folds % _NUM_FOLDS, left, weights)
            left -= found[column].by_row[:, :-1]
    return [_as_inputs(own, folds % _HIDDEN == 0, y.std() or 1) for own in found]


def _design(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inputs, and random waves of them, as many as the rows can bear."""
    inputs, random = inputs[:, np.ptp(inputs, axis=0) > 0], np.random.default_rng(0)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    shape = inputs.shape[1], min(_NUM_WAVES, len(inputs) // 20)
    angles = inputs @ random.normal(size=shape) * 1.5 / max(shape[0], 1) ** 0.5
    design = np.hstack([inputs, np.cos(angles + random.uniform(0, 2 * np.pi, shape[1]))])
    return design - weights @ design / weights.sum()


def _folds(rows: np.ndarray) -> np.ndarray:
    """A random number for each row, which its copies share."""
    places = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    return np.random.default_rng(0).permutation(places.max() + 1)[places]


def _pooled(group: np.ndarray, folds: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Effects:
    sums = np.zeros((group.max() + 1, _NUM_FOLDS, y.shape[1] + 1))  # of y, and of the weights
    np.add.at(sums, (group, folds), np.column_stack([weights[:, None] * y, weights]))
    totals = sums.sum(axis=1)
    others = totals[group] - sums[group, folds]

    def inputs(sums: np.ndarray, shrinkage: float) -> np.ndarray:
        counts = np.maximum(sums[:, -1:], 0) + shrinkage
        return np.hstack([sums[:, :-1] / counts, np.sqrt(shrinkage / counts)])

    def error(shrinkage: float) -> float:
        effects = others[:, :-1] / (np.maximum(others[:, -1:], 0) + shrinkage)
        return float(weights @ np.sum((y - effects) ** 2, axis=1)) + 1e-300

    best = min(_SHRINKAGES, key=error)
    return Effects(inputs(totals, best), inputs(others, best), 1 - error(best) / error(np.inf))


def _as_inputs(effects: Effects, hidden: np.ndarray, spread: float) -> Effects:
    """Effects get a spread of 1, unless they are small beside y."""
    sizes = np.append(np.maximum(effects.by_row[:, :-1].std(axis=0), 0.5 * spread), 1)
    by_row = np.where(hidden[:, None], effects.by_level[0], effects.by_row)
    return effects._replace(by_level=effects.by_level / sizes, by_row=by_row / sizes)
