"""Target encoding: inputs that hold each level's estimated effect on y."""

from collections.abc import Sequence

import numpy as np

from fprior_jax._data.dataset import normal_scores
from fprior_jax._data.effects import Effects, level_effects
from fprior_jax._data.encoder import Encoder, Pooled, entries_of
from fprior_jax._data.reading import MAX_INDICATORS, present

_MIN_REPEATS, _MIN_SHARE = 3, 0.05  # for a number to be read as a label too


def with_effects(
    encoder: Encoder,
    codes: np.ndarray,
    quantities: list[int],
    y: np.ndarray,
    weights: np.ndarray,
    apart: Sequence[int] = (),
) -> tuple[Encoder, np.ndarray]:
    """With the effects on y of categories of many levels, and of `quantities` that act as labels.

    It returns the inputs of the training rows too, which differ from what `features` would give.
    """
    inputs = np.asarray(encoder.features(codes))
    categories = [
        p for p, kind in enumerate(encoder.kinds) if kind == "category" and p not in apart
    ]
    keys = {place: np.unique(present(codes[:, place])) for place in categories + quantities}
    keys = {place: own for place, own in keys.items() if len(own) > MAX_INDICATORS}
    # Replicates of a design repeat all their numbers together, which makes none of them a label.
    most = len(np.unique(inputs, axis=0)) / _MIN_REPEATS if keys else 0
    keys = {place: own for place, own in keys.items() if place in categories or len(own) < most}
    while keys:
        found = _effects(codes, keys, inputs, y, weights)
        if not (idle := [p for p in keys if p in quantities and not _acts_as_label(found[p])]):
            return _pooling(encoder, inputs, keys, found)
        keys = {place: own for place, own in keys.items() if place not in idle}
    return encoder, inputs


def with_effects_again(
    encoder: Encoder, codes: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[Encoder, np.ndarray]:
    """The same, for the columns that have effects already."""
    keys = {int(own.column): np.unique(present(codes[:, own.column])) for own in encoder.pooled}
    inputs = np.asarray(encoder.replace(pooled=()).features(codes))
    return _pooling(
        encoder, inputs, keys, _effects(codes, keys, inputs, y, weights) if keys else {}
    )


def _effects(
    codes: np.ndarray,
    keys: dict[int, np.ndarray],
    inputs: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
) -> dict[int, Effects]:
    groups = np.array([entries_of(np, codes[:, place], own) for place, own in keys.items()])
    return dict(zip(keys, level_effects(groups, inputs, normal_scores(y), weights), strict=True))


def _pooling(
    encoder: Encoder, inputs: np.ndarray, keys: dict[int, np.ndarray], found: dict[int, Effects]
) -> tuple[Encoder, np.ndarray]:
    pooled = tuple(Pooled(place, keys[place], found[place].by_level) for place in keys)
    inputs = np.hstack([inputs, *(own.by_row for own in found.values())])
    return encoder.replace(pooled=pooled), inputs


def _acts_as_label(effects: Effects) -> bool:
    """Whether each value has an effect of its own, which its neighbours do not share."""
    own = effects.by_level[1:, :-1]
    return effects.share > _MIN_SHARE and np.sum(own[1:] * own[:-1]) < 0.4 * np.sum(own**2)
