"""`Model.refit`: the same recipe and prior on more rows, with the chains carried on."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._data.dataset import Dataset
from fprior_jax._run.process import check_not_forked
from fprior_jax.model import _away, _defaults
from fprior_jax.model._arguments import SAMPLING_OPTIONS, Arguments
from fprior_jax.model._chains import default_mesh
from fprior_jax.model._choose import choose
from fprior_jax.model._describe import describe
from fprior_jax.model._diagnostics import loosened
from fprior_jax.model._model import Model
from fprior_jax.model._outcome import checked_model, checked_rows
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._sampling import sampling_stage
from fprior_jax.storage._checkpoint import Checkpoint

_NUM_COMPARED = 16  # inputs, by which a row is known again


def refit(
    model: Model,
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    rows: dict[str, ArrayLike | None],
    effort: float,
    progress: bool,
) -> Model:
    """`rows` holds the mask, the sample weights and the exposure."""
    check_not_forked()
    if inside_transformation(checks.key(key), model, x, y):
        raise TypeError("refit is host code. Under jit or vmap, give sample_posterior a state.")
    if (earlier := model.recipe) is None or model.posterior.state is None:
        raise ValueError(
            "The model has no chains to continue under a recipe: it is from a version 1 file, or "
            "was fitted with prior_only=True. Call fit."
        )
    for name, values in rows.items():
        if name in earlier.given and values is None:
            raise ValueError(f"The model was fitted with {name}. Pass it again, for every row.")
    given = _arguments(earlier, effort)
    data = describe(x, y, rows, given, _defaults.CURRENT, earlier.scaler)
    _check_rows(model, earlier, data)
    if earlier._is_shaped:  # its units must follow the rows, and its draws need no chain to go on
        stated = dataclasses.replace(given, target=earlier.target, points=None)
        recipe = choose(data, stated, _defaults.CURRENT)
        prior = recipe.prior
    else:
        recipe, prior = _continued(earlier, data, given.effort), model.prior
        given.state = model.posterior.state
    recipe = recipe.replace(given=tuple(sorted({*earlier.given, *data.by_row})))
    inputs, targets = recipe.scaler._transform(data)
    standard = dataclasses.replace(data, x=inputs, y=targets)
    options = given, default_mesh(), Checkpoint(None, 0), progress
    sampled = sampling_stage(recipe, key, standard, *options)(key, prior)
    history, fidelity = model.history, model.diagnostics.fidelity
    return checked_model(
        key, recipe, prior, history, fidelity, sampled, data, standard, stacklevel=5
    )


def _arguments(recipe: Recipe, effort: float) -> Arguments:
    """Those of the first fit, as far as reading the data or shaping a network depends on them."""

    def passed(*names: str) -> dict[str, Any]:
        return {name: getattr(recipe, name) for name in names if name in recipe.given}

    return Arguments(
        **passed("network", "prior", "target", "points", "likelihood"),
        task="regression" if recipe.scaler.classes is None else "classification",
        standardize="standardize" not in recipe.given,
        calibrate=bool(recipe.num_held_out) if "calibrate" in recipe.given else None,
        effort=effort,
        sampling=passed(*SAMPLING_OPTIONS),
    )


def _check_rows(model: Model, earlier: Recipe, data: Dataset) -> None:
    """That the old rows are there, as far as those that the model has kept can tell."""
    remedy = "Pass those again, followed by the new ones."
    if len(data.x) < earlier.num_rows:
        raise ValueError(
            f"x has {len(data.x):,} rows, but the model was fitted on {int(earlier.num_rows):,}. "
            + remedy
        )
    # The levels' effects have been estimated again, so only a table's own numbers can be compared.
    count = data.x[0].size if data.encoder is None else len(data.encoder.quantities)
    own = np.linspace(0, count - 1, min(count, _NUM_COMPARED)).astype(int)
    x = earlier.scaler._transform(data)[0]
    new, old = (np.reshape(part, (len(part), -1))[:, own] for part in (x, np.asarray(model._x)))
    held = earlier._held_out()
    if held.any() and not np.allclose(new[checked_rows(held)], old, atol=1e-4):
        raise ValueError(
            "x must begin with the rows that the model was fitted on, in their order, since some "
            "of them are held out for calibration. Put the new rows last."
        )
    # A few may have been corrected or masked since.
    found = count == 0 or scipy.spatial.KDTree(new).query(old, distance_upper_bound=1e-3)[0] < 1e-3
    if np.mean(found) < 0.5:
        raise ValueError(f"x lacks most of the rows that the model was fitted on. {remedy}")


def _continued(earlier: Recipe, data: Dataset, effort: float) -> Recipe:
    share = effort * _defaults.CURRENT.refit_share
    thinning = math.ceil(earlier.thinning / earlier.length_share * share)
    recipe = earlier.replace(
        scaler=earlier.scaler.replace(encoder=data.encoder),
        num_rows=len(data.x),
        num_burnin=math.ceil(earlier.num_burnin / earlier.length_share * share),
        thinning=thinning,
        max_thinning=thinning * int(earlier.max_thinning // earlier.thinning),
        rhat_goal=loosened(earlier.rhat_goal, share / earlier.length_share),
        length_share=share,
    )
    if recipe.shuffle and data.weights is not None:  # such rows are drawn with replacement
        recipe = recipe.replace(shuffle=False)
        if recipe.batch_size is not None and "sampler" not in recipe.given:
            decay = max(recipe.sampler.momentum_decay, _defaults.UNSHUFFLED_DECAY)
            recipe = recipe.replace(sampler=recipe.sampler.replace(momentum_decay=decay))
    (x, y), held = recipe.scaler._transform(data), recipe._held_out()
    _check_shape(recipe, y.reshape(len(y), -1))
    return recipe.replace(reversion=_away.around(recipe.reversion, recipe.network, x[~held]))


def _check_shape(recipe: Recipe, y: np.ndarray) -> None:
    try:
        recipe.likelihood._check(recipe.network.num_outputs, y)
    except ValueError as error:
        if "likelihood" in recipe.given:
            raise
        raise ValueError(
            "y no longer has the shape that fit found in it, such as its few values or its limit. "
            f"Call fit, which looks again. The likelihood that it chose says: {error}"
        ) from None
