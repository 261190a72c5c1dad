"""What `Model.refit` changes in a recipe, and its checks of the new rows."""

from typing import Any

import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._run.parallel import default_mesh
from fprior_jax.model._diagnostics import checked_rows
from fprior_jax.model._matching import Matched, Shaping, needed_outputs
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._solving import UNSHUFFLED_DECAY
from fprior_jax.networks import Linearised
from fprior_jax.posterior import Posterior
from fprior_jax.samplers import SGHMC
from fprior_jax.solvers import Chains, PriorOnly
from fprior_jax.storage import check_complete
from fprior_jax.tables import Rows

_NUM_COMPARED = 16  # inputs, by which a row is known again


def new_rows(model: Any, x: ArrayLike, y: ArrayLike, by_row: dict[str, Any]) -> Rows:
    """In the model's own units, in which its chains stand."""
    if model.recipe is None or isinstance(model.recipe.solver, PriorOnly):
        raise ValueError(
            "The model has no chains to continue under a recipe: it has no recipe, or was "
            "fitted with prior_only=True. Call fit."
        )
    for name, values in by_row.items():
        if name in model.recipe.given and values is None:
            raise ValueError(f"The model was fitted with {name}. Pass it again, for every row.")
    rows = model.recipe.replace(matching=None).encode(x, y, **by_row)
    _check_rows(model, rows)
    return rows


def refitted(
    model: Any, key: Key, rows: Rows, effort: float, progress: bool
) -> tuple[Recipe, Matched, Posterior]:
    """The model's recipe for these rows, and what it gives when it goes on from the model."""
    recipe = model.recipe.replace(solver=_for_weights(model.recipe, rows))
    _check_shape(recipe, rows)
    if isinstance(recipe.matching, Shaping):  # its basis must follow the rows
        recipe = recipe.replace(matching=recipe.matching.replace(points=None))
        check_complete(recipe.matching)
        matched = recipe.match(key, rows)
    else:
        network = model.network.network if isinstance(model.network, Linearised) else model.network
        source = getattr(model.prior, "_source", None) if recipe.return_to_prior else None
        reversion = getattr(source, "reversion", None)
        matched = Matched(
            network, model.prior, model.history, model.diagnostics.fidelity, reversion
        )
    solver = recipe.solver
    solver = solver.continued(model.posterior, effort) if hasattr(solver, "continued") else solver
    check_complete(solver)
    options = {"state": model.posterior.state, "mesh": default_mesh(), "progress": progress}
    options = {name: value for name, value in options.items() if checks.accepts(solver.solve, name)}
    return recipe, matched, recipe.replace(solver=solver).solve(key, matched, rows, **options)


def _for_weights(recipe: Recipe, rows: Rows) -> Any:
    """Weighted rows are drawn with replacement, and their batches need more friction."""
    solver = recipe.solver
    if not (isinstance(solver, Chains) and solver.shuffle and rows.sample_weight is not None):
        return solver
    sampler = solver.sampler
    if (
        solver.batch_size is not None
        and isinstance(sampler, SGHMC)
        and "sampler" not in recipe.given
    ):
        sampler = sampler.replace(momentum_decay=max(sampler.momentum_decay, UNSHUFFLED_DECAY))
    return solver.replace(sampler=sampler, shuffle=False)


def _check_rows(model: Any, rows: Rows) -> None:
    """That the old rows are there, as far as those that the model has kept can tell."""
    remedy, before = "Pass those again, followed by the new ones.", int(model.recipe.num_rows)
    if len(rows) < before:
        raise ValueError(
            f"x has {len(rows):,} rows, but the model was fitted on {before:,}. {remedy}"
        )
    # The target encoding has been estimated again, so only a table's own numbers can be compared.
    encoder = rows.scaler.encoder
    count = rows.x[0].size if encoder is None else len(encoder.quantities)
    own = np.linspace(0, count - 1, min(count, _NUM_COMPARED)).astype(int)
    new, old = (np.reshape(x, (len(x), -1))[:, own] for x in (rows.x, np.asarray(model._x)))
    held = model.recipe.held_out(rows[:before])
    if held.any() and not np.allclose(new[checked_rows(held)], old, atol=1e-4):
        raise ValueError(
            "x must begin with the rows that the model was fitted on, in their order, since some "
            "of them are held out for calibration. Put the new rows last."
        )
    # A few may have been corrected or masked since.
    found = count == 0 or scipy.spatial.KDTree(new).query(old, distance_upper_bound=1e-3)[0] < 1e-3
    if np.mean(found) < 0.5:
        raise ValueError(f"x lacks most of the rows that the model was fitted on. {remedy}")


def _check_shape(recipe: Recipe, rows: Rows) -> None:
    try:
        recipe.likelihood._check(
            needed_outputs(recipe.likelihood, rows), rows.y.reshape(len(rows), -1)
        )
    except ValueError as error:
        if "likelihood" in recipe.given:
            raise
        raise ValueError(
            "y no longer has the shape that fit found in it, such as its few values or its limit. "
            f"Call fit, which looks again. The likelihood that it chose says: {error}"
        ) from None
