"""`fit`'s sampling stage: chains through the whole network, or draws of its last layer."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from fprior_jax._core.padding import padded
from fprior_jax._core.precision import rounded
from fprior_jax._core.types import Key
from fprior_jax._data.dataset import Dataset
from fprior_jax.last_layer._solve import solve
from fprior_jax.model._arguments import SAMPLING_OPTIONS, Arguments
from fprior_jax.model._calibration import check_can_calibrate
from fprior_jax.model._diagnostics import has_converged
from fprior_jax.model._recipe import Recipe
from fprior_jax.posterior import Posterior
from fprior_jax.sampling._plan import Plan
from fprior_jax.sampling._run import Stopping, run_until
from fprior_jax.storage._checkpoint import Checkpoint


class Sampled(NamedTuple):
    posterior: Posterior
    thinning: int  # at which the chains stopped
    history: np.ndarray | None = None  # of a shaped network's units
    missed: float | None = None  # the variance that those miss


def sampling_stage(
    recipe: Recipe,
    key: Key,
    data: Dataset,
    given: Arguments,
    mesh: Mesh | None,
    saver: Checkpoint,
    progress: bool,
) -> Callable[[Key, Any], Sampled]:
    """Check everything now, and return the function that samples, given a key and the prior.

    `data` is standardised.
    """
    network, likelihood = recipe.network, recipe.likelihood
    kept = np.flatnonzero(~recipe._held_out())
    # A last layer's exact draws pad their own programs.
    count, kept = len(kept), padded(kept) if recipe.pads_rows and not recipe._is_shaped else kept
    x, y = data.x[kept], data.y[kept]
    exposure, weights = (
        None if part is None else part[kept] for part in (data.exposure, data.weights)
    )
    options: dict[str, Any] = {name: getattr(recipe, name) for name in SAMPLING_OPTIONS}
    options["mesh"] = mesh
    if recipe.pads_rows and recipe.batch_size is not None and recipe.batch_size >= count:
        options["batch_size"] = None
    if mesh is not None and getattr(mesh, "is_multi_process", False):
        saver.refuse("on several hosts")

    def draw_last_layer(key: Key, prior: Any) -> Sampled:
        parts = key, network, likelihood, x, y, exposure, weights, options
        posterior, history, missed = solve(*parts, given.sampling.get("sampler"), saver, progress)
        return Sampled(posterior, recipe.thinning, rounded(history), missed)

    def run(key: Key, prior: Any) -> Sampled:
        matched = dataclasses.replace(plan, key=key, problem=plan.problem.with_prior(prior))
        return Sampled(*run_until(matched, Stopping(recipe.max_thinning, is_done), saver, progress))

    def is_done(posterior: Posterior) -> bool:
        return has_converged(posterior, data.x, data.exposure, recipe.pads_rows, recipe.rhat_goal)

    if not recipe._is_shaped:  # the unmatched prior stands in for the matched one
        prior = recipe._prior_to_sample(recipe.prior)
        start: dict[str, Any] = {
            "init": given.init,
            "state": given.state,
            "mask": np.arange(len(x)) < count if recipe.pads_rows else None,
            "exposure": exposure,
            "sample_weight": weights,
        }
        plan = Plan.checked(key, network, prior, likelihood, x, y, **start, **options)
    prediction = likelihood._trial_prediction(network.num_outputs, y.reshape(len(y), -1))
    if recipe.num_held_out:
        check_can_calibrate("calibrate", prediction)
    return draw_last_layer if recipe._is_shaped else run
