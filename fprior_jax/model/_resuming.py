"""What `fit` keeps in a checkpoint, so that a resumed run chooses and matches nothing again."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from fprior_jax._core.types import ArrayLike, Key
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._matching import Matched, Matching
from fprior_jax.model._recipe import Recipe
from fprior_jax.storage.checkpoint import Checkpoint, digest
from fprior_jax.tables import Rows, Scaler

_DATA = "x", "y", "exposure", "sample_weight", "censored", "y_std"


def resumed_or(
    chosen: Callable[[], tuple[Recipe, Rows]],
    saver: Checkpoint,
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    by_row: dict[str, Any],
    given: Arguments,
    recipe: Recipe | None,
) -> tuple[Recipe, Rows]:
    """The recipe and the rows that the checkpoint's run began with, or else those chosen now."""
    if saver.path is None:
        return chosen()
    saver.open(lambda: given.passed() | {"key": key, "recipe": recipe}, later=_DATA)
    saver.supply({} if recipe is None else _own_parts(recipe))
    if (saved := saver.recipe(x, y, by_row)) is None:
        saved, rows = chosen()
    else:
        try:
            rows = saved.encode(x, saver.targets(saved, x, y, by_row), **by_row)
        except ValueError as error:
            saver.reject(f"other data ({error})")
    data = rows._data
    columns = data.cells, data.y, data.exposure, data.weights, *(data.marks or (None, None))
    saver.check(
        {name: digest(own) for name, own in zip(_DATA, columns, strict=True) if own is not None}
    )
    rows = _kept_rows(saver, rows, saved.scaler if saver.is_resumed else rows.scaler)
    return saver.kept("recipe", lambda: saved), rows


def _kept_rows(saver: Checkpoint, rows: Rows, scaler: Scaler) -> Rows:
    """By the run's own encoder, and with its out-of-fold target encoding."""
    data = rows._data
    if (encoder := scaler.encoder) is None or data.codes is None:
        return rows
    inputs = np.asarray(encoder.replace(pooled=(), stated=None).features(data.codes))
    scaler, encoded = saver.kept("rows", lambda: (scaler, data.x[:, inputs.shape[1] :]))
    return Rows(dataclasses.replace(data, x=np.hstack([inputs, encoded]), encoder=encoder), scaler)


def _own_parts(recipe: Recipe) -> dict[str, Any]:
    """By the names under which a file asks for code that it cannot hold."""
    chains = getattr(recipe.solver, "chains", recipe.solver)
    return {
        **{
            name: getattr(recipe, name)
            for name in ("network", "prior", "likelihood", "matching", "solver")
        },
        **{name: getattr(recipe.matching, name, None) for name in ("distance", "points")},
        "target": recipe.target,
        **{name: getattr(chains, name, None) for name in ("sampler", "init")},
    }


def kept_match(saver: Checkpoint, key: Key, recipe: Recipe, rows: Rows, progress: bool) -> Matched:
    """`recipe.match`, or its result from the checkpoint."""
    matched = saver.kept("matched", lambda: recipe.match(key, rows, progress=progress))

    def first_distance() -> Any:  # which shows a change in a target or a distance of the user's
        if not saver.is_resumed:
            return np.asarray(matched.history)[0]
        parts = recipe.network, recipe.prior, recipe.likelihood, rows._without_stated()
        matching = recipe.matching.replace(num_steps=1, correct=False)
        return np.asarray(matching.run(key, *parts).history)[0]

    if isinstance(recipe.matching, Matching) and matched.history is not None:
        saver.note_computed(first_distance)
    return matched
