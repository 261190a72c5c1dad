"""`fit`: describe the data, choose a recipe, match, sample and check."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fprior_jax import distances, measurement, priors, targets
from fprior_jax._core import checks
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import ArrayLike, Key, PyTree
from fprior_jax._data.dataset import Dataset
from fprior_jax._run.process import check_not_forked
from fprior_jax.likelihoods import Likelihood
from fprior_jax.matching._fidelity import measure
from fprior_jax.matching._match import run_matcher
from fprior_jax.model import _defaults
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._chains import default_mesh
from fprior_jax.model._choose import choose
from fprior_jax.model._describe import describe
from fprior_jax.model._diagnostics import Diagnostics, subset
from fprior_jax.model._model import Model
from fprior_jax.model._outcome import checked_model, warn_of
from fprior_jax.model._prior_draws import prior_draws
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._sampling import sampling_stage
from fprior_jax.networks import Network
from fprior_jax.priors._base import as_given, prior_for
from fprior_jax.sampling import SamplingState
from fprior_jax.storage._archive import PathLike
from fprior_jax.storage._checkpoint import Checkpoint
from fprior_jax.storage._identity import digest

_split = jax.jit(lambda key: tuple(jax.random.split(key)))  # one compilation, not three


def fit(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    *,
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
    prior_only: bool = False,
    match: bool = True,
    standardize: bool = True,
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
    """Standardise, match a prior, sample the posterior and check the result.

    A part that you pass is used as given, and `model.recipe` shows what was chosen for the rest.
    **Every part acts on the standardised data**, whose columns have mean 0 and variance 1. To
    state a period or a noise level in your own units, set `standardize=False`.

    With a `target` and no `network`, `hidden`, `prior`, `distance` or `monotonic`, the network is
    shaped by that target, and nothing needs matching: a GP gives that GP's posterior.

    Args:
        key: A random key.
        x: Inputs, (rows, inputs) or (rows,): an array, a list, or a pandas, Polars or Arrow
            table, with any text, dates and gaps. Images are (rows, height, width) or (rows, height,
            width, colours).
        y: Targets, (rows,) or (rows, outputs); or labels of any one type, (rows,). Some of a
            row's targets may be missing; a row with none is left out.
        task: "regression" or "classification". By default the first, unless `likelihood` is
            one for labels.
        network: By default an MLP that suits the number of rows, or a CNN for images.
        hidden: The widths of the default network's dense layers.
        prior: Where matching starts; `priors.gaussian(network)` by default. For a table with no
            `network`, `prior` or `target`, the scales are then inferred around the matched ones.
        target: The prior over functions; by default `targets.vague_gp(inputs)`, adapted to many
            rows, to labels and to images.
        points: Where to match; `measurement.around_data(x)` by default.
        distance: What to match by; `distances.Energy()` by default, which needs no critic.
        likelihood: By default `Heteroscedastic`, or `Ordinal`, `Bounded`, `Mixture` and
            `Correlated` where y calls for them; `Gaussian()` for a shaped network, or if yours has
            only as many outputs as `y`. For labels, `Bernoulli` or `Categorical`.
        monotonic: Directions that every draw keeps at every input, such as `{"price": -1}`: by a
            column's name or position, 1 to rise and -1 to fall.
        columns: Overrules how columns are read, such as `{"postcode": "category"}`: "number",
            "date", "duration", "category", "ordered", "ignore", or a list of levels in order.
        sample_weight: How many times each row counts. A weight of 0 leaves it out.
        exposure: For counts, a number or one for each row, which multiplies the rate.
        prior_only: Stop before sampling, so that the model predicts from its prior.
        match: False uses `prior` as it is.
        standardize: Whether to standardise x and, if the likelihood allows it, y.
        return_to_prior: Whether a matched network's draws give way to the target's as inputs leave
            the data. False lets the network extrapolate as it will.
        calibrate: Keep up to a twentieth of the rows, at most 250, out of the fit, and conformalize
            the intervals or the sets of classes on them. By default, regression on over 2,000 rows
            does so if its 90% intervals clearly miss 90% there.
        effort: Multiplies the burn-in, and the least and the greatest length of the chains, which
            run until their predictions agree: below 1 for speed, above for accuracy.
        mask: Booleans (rows,). Rows marked False are left out of everything, whatever they hold.
        init: One parameter tree at which all chains start, such as `model.posterior.draw()`.
        state: Continue the chains of an earlier fit, from its `model.posterior.state`. There is
            then no burn-in unless you pass `num_burnin`, which you should if the data are new.
        checkpoint: A file in which sampling keeps its progress, as for `sample_posterior`.
        progress: Show progress bars.
        **sampling: Options of `sample_posterior`: `sampler`, `num_chains`, `num_burnin`,
            `num_draws`, `thinning`, `batch_size`, `shuffle`, `mesh` and `checkpoint_seconds`.
            With a `thinning`, the chains have a fixed length.

    Returns:
        A `Model`, which predicts in the data's own units.

    Warns:
        FitWarning: If the data have wild values, copied rows or missing targets, the prior misses
            a target that you stated, the chains disagree or diverge, or the model underfits.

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
    given = Arguments(
        task=task,
        network=network,
        hidden=hidden,
        prior=prior,
        target=target,
        points=points,
        distance=distance,
        likelihood=likelihood,
        monotonic=monotonic,
        columns=columns,
        match=match,
        standardize=standardize,
        return_to_prior=return_to_prior,
        calibrate=calibrate,
        effort=effort,
        init=init,
        state=state,
        sampling=sampling,
    )
    saver = Checkpoint(checkpoint, sampling.get("checkpoint_seconds", 10.0))

    # Describe.
    defaults = _defaults.FIRST_RELEASE if saver.is_version_1() else _defaults.CURRENT
    rows = {"mask": mask, "sample_weight": sample_weight, "exposure": exposure}
    data = describe(x, y, rows, given, defaults)
    saver.open(lambda: given.passed() | {"key": key} | _digests(data))

    # Choose. Both stages are built now, so that a mistake shows before any wait.
    recipe = _recipe(data, given, defaults, saver)
    x, y = recipe.scaler._transform(data)
    standard, mesh = dataclasses.replace(data, x=x, y=y), sampling.get("mesh", default_mesh())
    sample = sampling_stage(recipe, key, standard, given, mesh, saver, progress)
    matcher = recipe._matcher(x)

    # Match.
    (match_key, sample_key), prior, history, fidelity = _split(key), recipe.prior, None, None
    if matcher is not None:
        unsaved = Checkpoint(None, 0)
        matched = run_matcher(matcher, match_key, recipe.matching_steps, None, unsaved, progress)
        prior, history = recipe._prior_to_sample(matched.prior), matched.history
        prior = as_given(prior_for(recipe.network, prior))
        saver.note_computed(np.asarray(history)[0])
        fidelity = None if target is None else measure(matcher, match_key, matched.state)

    # Sample, and check.
    if prior_only:
        parts = recipe.network, prior, recipe.likelihood, (recipe.num_chains, recipe.num_draws)
        posterior = prior_draws(sample_key, *parts, data.num_targets, y.ndim == 1)
        warn_of(diagnostics := Diagnostics(None, None, None, fidelity=fidelity), stacklevel=3)
        checked = x[subset(len(x))]
        return Model(prior, posterior, recipe.scaler, history, diagnostics, 1.0, checked, recipe)
    sampled = sample(sample_key, prior)
    return checked_model(
        sample_key, recipe, prior, history, fidelity, sampled, data, standard, stacklevel=4
    )


def _digests(data: Dataset) -> dict[str, str]:
    x = data.x if data.codes is None else data.codes
    columns = {"x": x, "y": data.y, "exposure": data.exposure, "sample_weight": data.weights}
    return {name: digest(values) for name, values in columns.items() if values is not None}


def _recipe(
    data: Dataset, given: Arguments, defaults: _defaults.Defaults, saver: Checkpoint
) -> Recipe:
    """A run that is resumed keeps the recipe that it began with, whatever today's defaults are."""
    recipe = saver.saved_recipe() or choose(data, given, defaults)
    saver.keep_recipe(recipe)
    return recipe
