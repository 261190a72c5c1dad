"""`fit`: choose a recipe, and run it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from fprior_jax import distances, measurement, priors, targets
from fprior_jax._core import checks
from fprior_jax._core.errors import warn_unused
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import ArrayLike, Key, PathLike, PyTree
from fprior_jax._run.parallel import default_mesh
from fprior_jax._run.process import check_not_forked
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._arguments import RUNNING_OPTIONS, Arguments
from fprior_jax.model._choose import choose
from fprior_jax.model._model import Model
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._resuming import kept_match, resumed_or
from fprior_jax.networks import Network
from fprior_jax.sampling import SamplingState
from fprior_jax.storage import check_complete
from fprior_jax.storage.checkpoint import Checkpoint
from fprior_jax.tables import Rows

_split = jit_if_large(lambda key: tuple(jax.random.split(key)))  # one compilation, not three


def fit(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    *,
    recipe: Recipe | None = None,
    task: str | None = None,
    network: Network | None = None,
    hidden: Sequence[int] | None = None,
    prior: priors.Prior | None = None,
    target: targets.Target | None = None,
    points: measurement.Points | None = None,
    distance: distances.Distance | None = None,
    likelihood: Likelihood | None = None,
    monotonic: Mapping[Any, int] | None = None,
    columns: Mapping[Any, Any] | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
    prior_only: bool = False,
    match: bool = True,
    correct: bool | None = None,
    standardize: bool | None = None,
    return_to_prior: bool = True,
    calibrate: bool | None = None,
    effort: float = 1.0,
    mask: ArrayLike | None = None,
    init: PyTree | None = None,
    state: SamplingState | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    **sampling: Any,
) -> Model:
    """Encode the data, match a prior, sample the posterior and check the result.

    A part that you pass is used as given, and `model.recipe` shows what was chosen for the rest. An
    option that turns out to have no effect gets a warning.

    A `target` is in the data's own units, and so are the other parts then. Without one, or with
    `vague_gp`, **every part acts on standardised data**, whose columns have mean 0 and variance 1.

    With a `target` and no `network`, `hidden`, `prior`, `distance` or `monotonic`, the network is
    shaped by that target, and nothing needs matching: a GP gives that GP's posterior. A term
    `targets.unknown()` adds the default network, whose parts then act in y's units too.

    Args:
        key: A random key.
        x: Inputs, (rows, inputs) or (rows,): an array, a list, or a pandas, Polars or Arrow
            table, with any text, dates and gaps. Images are (rows, height, width) or (rows, height,
            width, colours).
        y: Targets, (rows,) or (rows, outputs); or labels of any one type, (rows,). Some of a
            row's targets may be missing; a row with none is left out.
        recipe: Run this, such as `model.recipe`, in place of choosing one. Of the options below it
            leaves those with a value for each row, `state`, `mesh`, and those for checkpoints and
            progress.
        task: "regression" or "classification". By default the first, unless `likelihood` is
            one for labels.
        network: By default an MLP that suits the number of rows, or a CNN for images.
        hidden: The widths of the default network's dense layers.
        prior: Where matching starts; `priors.gaussian(network)` by default. For a table with no
            `network`, `prior` or `target`, each column then gets an inferred scale and detail.
        target: The prior over functions; by default `targets.vague_gp(inputs)`, adapted to many
            rows, to labels and to images.
        points: Where to match; `measurement.around_data(x)` by default.
        distance: What to match by. By default `distances.GaussianWasserstein()` for a `GP`, and
            otherwise `distances.Energy()`. Neither needs a critic.
        likelihood: By default `Heteroscedastic`, with `Semicontinuous`, `Mixture` and
            `Correlated` where y calls for them; `Gaussian()` for a shaped network, or if yours has
            only as many outputs as `y`. For labels, `Bernoulli` or `Categorical`.
        monotonic: Directions that every draw keeps at every input, such as `{"price": -1}`: by a
            column's name or position, 1 to rise and -1 to fall.
        columns: Overrules how columns are read, such as `{"postcode": "category"}`: "number",
            "date", "duration", "category", "ordered", "ignore", or a list of levels in order.
        sample_weight: How many times each row counts. A weight of 0 leaves it out.
        exposure: For counts, a number or one for each row, which multiplies the rate.
        censored: For each row, True or 1 if the truth is at least y, as for a life that has not
            ended; -1 if it is at most y, as under a limit of detection; and otherwise 0.
        y_std: Known error bars: a standard deviation in y's units, or one for each row. It adds in
            squares to the likelihood's noise, which takes any further scatter.
        prior_only: Stop before sampling, so that the model predicts from its prior.
        match: False uses `prior` as it is.
        correct: Whether `correct_prior` follows matching, which gives the network a stated target's
            mean and covariance. By default it does, but not for a classifier of images, nor with
            `monotonic` or `return_to_prior=False`.
        standardize: Whether to standardise x and, if the likelihood allows it, y. By default, not
            under a stated target, nor for a prior from such a fit.
        return_to_prior: Whether a matched network's draws give way to the target's as inputs leave
            the data. False lets the network extrapolate as it will.
        calibrate: Keep up to a twentieth of the rows, at most 250, out of the fit, and conformalize
            the intervals or the sets of classes on them. By default, regression on 10,000 rows or
            more does so if its 90% intervals clearly miss 90% there.
        effort: Multiplies the burn-in, and the least and the greatest length of the chains, which
            run until their predictions agree: below 1 for speed, above for accuracy.
        mask: Booleans (rows,). Rows marked False are left out of everything, whatever they hold.
        init: One parameter tree at which all chains start, such as `model.posterior.draw()`.
        state: Continue the chains of an earlier fit, from its `model.posterior.state`. There is
            then no burn-in unless you pass `num_burnin`, which you should if the data are new.
            On new data, pass that model's `recipe` too, or call its `refit`.
        checkpoint: A file in which sampling keeps its progress, as for `sample_posterior`.
        progress: Show progress bars.
        **sampling: Options of `sample_posterior`: `sampler`, `num_chains`, `num_burnin`,
            `num_draws`, `thinning`, `batch_size`, `shuffle`, `mesh` and `checkpoint_seconds`.
            With a `thinning`, the chains have a fixed length.

    Returns:
        A `Model`, which predicts in the data's own units.

    Warns:
        FitWarning: If the data have wild values, copied rows or missing targets, the prior misses
            a target that you stated or the data are wildly improbable under it, an option has no
            effect, the chains disagree or diverge, or the model underfits.

    Raises:
        DivergenceError: If a chain blows up.

    Example:
        ```python
        model = fp.fit(key, x, y, effort=0.2)
        print(model.summary())
        prediction = model.predict([0.0, 5.0])
        print(prediction.mean(), prediction.interval(0.9))
        ```

    References:
        - Tran, Milios, Rossi and Filippone, *Functional Priors for Bayesian Neural Networks through
          Wasserstein Distance Minimization to Gaussian Processes*.
    """
    check_not_forked()
    if inside_transformation(checks.key(key), x, y):
        raise TypeError(
            "fit is host code. Under jit, vmap or grad, use match_prior and sample_posterior; "
            "or fit outside, and call model.predict inside."
        )
    running = {name: sampling.pop(name) for name in RUNNING_OPTIONS if name in sampling}
    options = {
        "task": task,
        "network": network,
        "hidden": hidden,
        "prior": prior,
        "target": target,
        "points": points,
        "distance": distance,
        "likelihood": likelihood,
        "monotonic": monotonic,
        "columns": columns,
        "prior_only": prior_only,
        "match": match,
        "correct": correct,
        "standardize": standardize,
        "return_to_prior": return_to_prior,
        "calibrate": calibrate,
        "effort": effort,
        "init": init,
        "state": state,
    }
    given = Arguments.of(options | sampling)
    by_row = {"mask": mask, "sample_weight": sample_weight, "exposure": exposure}
    by_row |= {"censored": censored, "y_std": y_std}
    saver = Checkpoint(checkpoint, running.get("checkpoint_seconds", 10.0))
    if recipe is not None:
        _check_runs_alone(recipe, given)

    def chosen() -> tuple[Recipe, Rows]:
        return (
            choose(x, y, by_row, given)
            if recipe is None
            else (recipe, recipe.encode(x, y, **by_row))
        )

    with saver.shared(running.get("mesh")):
        recipe, rows = resumed_or(chosen, saver, key, x, y, by_row, given, recipe)
        solving = _solver_options(recipe, running, state, saver, progress)
        recipe._check(rows, solving.get("state"), solving.get("mesh"))
        match_key, solve_key = _split(key)
        matched = kept_match(saver, match_key, recipe, rows, progress)
        posterior = recipe.solve(solve_key, matched, rows, **solving)
    return Model.of(rows, matched, posterior, recipe=recipe)


def _check_runs_alone(recipe: Recipe, given: Arguments) -> None:
    checks.instance("recipe", recipe, Recipe, "model.recipe")
    if others := [name for name in given.passed() if name != "state"]:
        raise ValueError(
            f"recipe already settles {', '.join(others)}. Change its part by recipe.replace(...), "
            "or leave recipe out."
        )
    check_complete(recipe)


def _solver_options(
    recipe: Recipe, running: dict[str, Any], state: Any, saver: Checkpoint, progress: bool
) -> dict[str, Any]:
    """Those that the solver takes. Any other that was passed gets a warning."""
    solve = adopt("recipe.solver", recipe.solver, "solve").solve
    if state is not None and (recipe._corrects or recipe.stated):
        warn_unused(
            ["state"], "each fit makes its own basis for the target, so the chains start afresh"
        )
        state = None
    passed = {"state": state, "checkpoint": saver.path and saver, "mesh": running.get("mesh")}
    passed = {name: value for name, value in passed.items() if value is not None}
    unused = [name for name in passed if not checks.accepts(solve, name)]
    warn_unused(unused, f"the solver is {type(recipe.solver).__name__}")
    if "checkpoint_seconds" in running and saver.path is None:
        warn_unused(["checkpoint_seconds"], "there is no checkpoint")
    options = {"mesh": running.get("mesh", default_mesh()), "progress": progress} | passed
    return {name: value for name, value in options.items() if checks.accepts(solve, name)}
