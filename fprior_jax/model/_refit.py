"""What `Model.refit` changes in a recipe, and its checks of the new rows."""

import dataclasses
import math
import warnings
from typing import Any

import jax
import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._data.columns import in_order
from fprior_jax._data.encoder import Encoder
from fprior_jax._data.frames import read_columns
from fprior_jax._data.reading import as_fitted
from fprior_jax._run.parallel import default_mesh
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._case import Case
from fprior_jax.model._choose import choose
from fprior_jax.model._diagnostics import checked_rows
from fprior_jax.model._matching import Matched, needed_outputs
from fprior_jax.model._reading import read
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._scales import following
from fprior_jax.model._shaping import Shaping
from fprior_jax.networks import Linearised
from fprior_jax.posterior import Posterior
from fprior_jax.solvers import Chains, PriorOnly
from fprior_jax.storage import check_complete
from fprior_jax.tables import Rows

_NUM_COMPARED = 16  # inputs, by which a row is known again


def refitted(
    model: Any,
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    by_row: dict[str, Any],
    effort: float,
    progress: bool,
) -> tuple[Rows, Recipe, Matched, Posterior]:
    """It goes on from the model, unless that no longer suits the table and can be chosen again."""
    running = {"mesh": default_mesh(), "progress": progress}
    if getattr(model.recipe, "options", None) is not None:
        names, y = model.scaler.columns, in_order("y", y, model.scaler.y_columns)
        with warnings.catch_warnings(action="ignore"):  # the reading that is used gives them
            rows, given = _new_rows(model, x, y, by_row), _arguments(model.recipe, names, effort)
            columns = read_columns("x", in_order("x", x, names))
            table = as_fitted(model.scaler.encoder, columns, names)
            is_outgrown = _is_outgrown(model, rows, Case(read(table, y, by_row, given), given))
        if is_outgrown:
            check_complete((given.likelihood, given.distance, given.sampling))
            match_key, key = jax.random.split(key)  # as `fit` does
            recipe, rows = choose(table, y, by_row, given)
            recipe = _named_like(recipe, model.recipe)
            rows = dataclasses.replace(rows, scaler=recipe.scaler)
            recipe._check(rows, None)
            matched = recipe.match(match_key, rows, progress=progress)
            return rows, recipe, matched, _solved(recipe, key, matched, rows, running)
    rows = _new_rows(model, x, y, by_row)
    return rows, *_continued(model, key, rows, effort, running)


def _arguments(recipe: Any, names: tuple[Any, ...], effort: float) -> Arguments:
    """Those that the recipe was chosen under, less where its chains began."""
    parts = {
        "likelihood": recipe.likelihood,
        "distance": getattr(recipe.matching, "distance", None),
        "sampler": getattr(getattr(recipe.solver, "chains", recipe.solver), "sampler", None),
    }
    options = dict(recipe.options) | {k: part for k, part in parts.items() if k in recipe.given}
    return Arguments.from_plain(options | {"effort": effort * options.get("effort", 1)}, names)


def _named_like(new: Recipe, old: Recipe) -> Recipe:
    """The names of y last through a refit to an array, and a refit's effort does not."""
    scaler = new.scaler.replace(y_columns=old.scaler.y_columns)
    given = {*old.given} - {"init", "state"}
    return new.replace(scaler=scaler, given=tuple(sorted(given)), options=old.options)


def _is_outgrown(model: Any, rows: Rows, case: Case) -> bool:
    """Whether the model lacks something that a new fit, to this case, would have."""
    old: Any = rows.scaler.encoder
    fresh: Any = case.data.encoder
    if _outline(old) != _outline(fresh):
        return True
    was_constant, is_constant = (np.ptp(x, axis=0) == 0 for x in (np.asarray(model._x), rows.x))
    is_clipped = (fresh.limits[0] < old.limits[0]) | (fresh.limits[1] > old.limits[1])
    has_begun = (was_constant & ~is_constant)[: len(old.quantities)]
    if np.any(is_clipped | has_begun) or _misfit(model.recipe, rows) is not None:
        return True
    if case.has_labels or "likelihood" in model.recipe.given:
        return False
    y = case.data.y.reshape(len(rows), -1)
    return case.pilot.adds_to(model.recipe.likelihood, y, case.data.weights)


def _outline(encoder: Encoder) -> tuple[Any, ...]:
    columns = sorted(np.asarray(encoder.sources).tolist())
    return encoder.kinds, encoder.levels, encoder.lost_levels, columns


def _new_rows(model: Any, x: ArrayLike, y: ArrayLike, by_row: dict[str, Any]) -> Rows:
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


def _continued(
    model: Any, key: Key, rows: Rows, effort: float, running: dict[str, Any]
) -> tuple[Recipe, Matched, Posterior]:
    """The model's recipe for these rows, and what it gives when it goes on from the model."""
    recipe = model.recipe
    if (error := _misfit(recipe, rows)) is not None:
        if "likelihood" in recipe.given:
            raise error
        raise ValueError(
            "y no longer has the shape that fit found in it, such as its few values or its limit. "
            f"Call fit, which looks again. The likelihood that it chose says: {error}"
        )
    if recipe.stated is not None:  # its basis must follow the rows, so the chains start afresh
        check_complete(recipe)
        matched = recipe.match(key, rows, progress=running["progress"])
        again = recipe.replace(solver=_afresh(recipe.solver, effort))
        return recipe, matched, _solved(again, key, matched, rows, running)
    if isinstance(recipe.matching, Shaping):  # its basis must follow the rows
        recipe = recipe.replace(matching=recipe.matching.replace(points=None))
        check_complete(recipe.matching)
        matched = recipe.match(key, rows)
    else:
        network = model.network.network if isinstance(model.network, Linearised) else model.network
        source = getattr(model.prior, "_source", None) if recipe.return_to_prior else None
        reversion = getattr(source, "reversion", None)
        matched = Matched(
            following(network, rows),
            model.prior,
            model.history,
            model.diagnostics.fidelity,
            reversion,
        )
        if recipe._corrects:
            return recipe, *_corrected_again(recipe, key, matched, rows, effort, running)
    solver = recipe.solver
    solver = solver.continued(model.posterior, effort) if hasattr(solver, "continued") else solver
    check_complete(solver)
    running = running | {"state": model.posterior.state}
    posterior = _solved(recipe.replace(solver=solver), key, matched, rows, running)
    return recipe.replace(options=model.recipe.options), matched, posterior


def _corrected_again(
    recipe: Recipe, key: Key, old: Matched, rows: Rows, effort: float, running: dict[str, Any]
) -> tuple[Matched, Posterior]:
    """Its basis must follow the rows too, so the chains start afresh."""
    matching, solver = recipe.matching.replace(points=None), _afresh(recipe.solver, effort)
    check_complete((matching.target, solver))
    matched = matching.corrected(key, old, rows)
    matched = matched.replace(prior=matched.prior.replace(_source=old.prior._source))
    return matched, _solved(recipe.replace(solver=solver), key, matched, rows, running)


def _afresh(solver: Any, effort: float) -> Any:
    if not isinstance(solver, Chains):
        return solver
    thinning, most = (n and math.ceil(n * effort) for n in (solver.thinning, solver.max_thinning))
    return solver.replace(init=None, thinning=thinning, max_thinning=most)


def _solved(
    recipe: Recipe, key: Key, matched: Matched, rows: Rows, options: dict[str, Any]
) -> Posterior:
    taken = {k: value for k, value in options.items() if checks.accepts(recipe.solver.solve, k)}
    return recipe.solve(key, matched, rows, **taken)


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


def _misfit(recipe: Recipe, rows: Rows) -> ValueError | None:
    """Why the likelihood cannot take these targets, if it cannot."""
    try:
        recipe.likelihood._check(
            needed_outputs(recipe.likelihood, rows), rows.y.reshape(len(rows), -1)
        )
    except ValueError as error:
        return error
    return None
