"""From a posterior to a `Model`: check it, add the return to the prior, and calibrate."""

import math
import warnings
from typing import Any

import jax
import numpy as np

from fprior_jax._core.types import Array, Key
from fprior_jax._data.dataset import Dataset
from fprior_jax.matching._fidelity import Fidelity
from fprior_jax.model import _calibration
from fprior_jax.model._diagnostics import MAX_RHAT, Diagnostics, diagnose, loosened, subset
from fprior_jax.model._model import Model
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._sampling import Sampled
from fprior_jax.posterior import FitWarning


def checked_model(
    key: Key,
    recipe: Recipe,
    prior: Any,
    history: Array | None,
    fidelity: Fidelity | None,
    sampled: Sampled,
    data: Dataset,
    standard: Dataset,
    *,
    stacklevel: int,
) -> Model:
    """`history` and `fidelity` are matching's, and `standard` is `data` in standard units."""
    posterior, thinning, unit_history, missed = sampled
    recipe = recipe.replace(thinning=thinning)
    history = history if unit_history is None else jax.device_put(unit_history)
    x, held = standard.x, recipe._held_out()
    diagnostics = diagnose(posterior, x, standard.y, data.exposure, recipe.pads_rows)
    # Even independent draws have an R-hat of over 1.1, if they are few.
    max_rhat = loosened(MAX_RHAT, min(1, recipe.length_share, posterior.shape[1] / 10))
    diagnostics = diagnostics.replace(missed_variance=missed, fidelity=fidelity, max_rhat=max_rhat)
    if recipe.reversion is not None:
        residual = recipe.reversion.drawn(key, math.prod(posterior.shape))
        posterior = posterior.replace(_residual=residual)
    warn_of(diagnostics, stacklevel)
    checked = x[checked_rows(held)]
    model = Model(prior, posterior, recipe.scaler, history, diagnostics, 1.0, checked, recipe)
    return _calibrated(model, x, data, held, always="calibrate" in recipe.given)


def checked_rows(held: np.ndarray) -> np.ndarray:
    """The rows that a model keeps, given a mask of those that it holds out."""
    return np.flatnonzero(~held)[subset(int(np.sum(~held)))]


def warn_of(diagnostics: Diagnostics, stacklevel: int) -> None:
    for problem in diagnostics.problems():
        warnings.warn(problem, FitWarning, stacklevel=stacklevel)


def _calibrated(
    model: Model, x: np.ndarray, data: Dataset, held: np.ndarray, always: bool
) -> Model:
    """On the held-out rows that have every target. x is standardised."""
    held = held & ~np.isnan(data.y.reshape(len(x), -1)).any(axis=1)
    if not held.any():
        return model
    y = data.y[held] if model.classes is None else model.classes[data.y[held]]
    exposure = None if data.exposure is None else data.exposure[held]
    prediction = model.posterior.predict(x[held], exposure=exposure)._decoded(model.scaler)
    if always or _calibration.clearly_misses(prediction, y):
        return model._conformalized(prediction, y, exposure)
    return model
