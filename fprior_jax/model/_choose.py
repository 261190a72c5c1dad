"""From the data and the arguments to a `Recipe`."""

import dataclasses
from typing import Any

import numpy as np

from fprior_jax import distances, networks, targets
from fprior_jax._core.errors import warn_unused
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import ArrayLike
from fprior_jax._data.dataset import BY_ROW
from fprior_jax.likelihoods import ClassLikelihood, Likelihood
from fprior_jax.matching import has_wide_limit
from fprior_jax.matching.framing import far_from_unit
from fprior_jax.model._arguments import RUNNING_OPTIONS, Arguments
from fprior_jax.model._calibration import Calibration
from fprior_jax.model._case import Case
from fprior_jax.model._defaults import MANY_ROWS
from fprior_jax.model._frames import in_data_frame, linked, unframed
from fprior_jax.model._matching import Matching, as_points, needed_outputs
from fprior_jax.model._observation import default_likelihood
from fprior_jax.model._reading import default_scaler, read, with_stated
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._scales import Scales
from fprior_jax.model._shaping import Shaping
from fprior_jax.model._solving import default_solver
from fprior_jax.networks import Network, unconstrained
from fprior_jax.networks.basis import Basis, can_shape
from fprior_jax.priors import CorrectedPrior, uncorrected
from fprior_jax.tables import Rows
from fprior_jax.targets import (
    KEY_IGNORED,
    Belief,
    HierarchicalGP,
    ignores_key,
    split_unknown,
    terms_of,
)

_MAX_HELD_OUT = 250
_LOGIT_SPREAD = 1.5
_LEAST_DETAIL = 0.005  # smaller curves only stiffen the posterior


def choose_recipe(x: ArrayLike, y: ArrayLike, **options: Any) -> Recipe:
    """The recipe that `fit` would run on these data, without running it.

    Args:
        x, y, **options: As for `fit`, less those that only concern a run: `recipe`, `checkpoint`,
            `checkpoint_seconds`, `mesh` and `progress`.

    Example:
        ```python
        recipe = fp.choose_recipe(x, y, effort=0.2)
        print(recipe)
        model = fp.fit(key, x, y, recipe=recipe.replace(return_to_prior=False))
        ```
    """
    running = ("recipe", "checkpoint", "progress", *RUNNING_OPTIONS)
    if wrong := [name for name in options if name in running]:
        raise ValueError(f"{wrong[0]} is no part of a recipe. Pass it to fit.")
    by_row = {name: options.pop(name, None) for name in BY_ROW}
    return choose(x, y, by_row, Arguments.of(options))[0]


def choose(
    x: ArrayLike, y: ArrayLike, by_row: dict[str, Any], given: Arguments
) -> tuple[Recipe, Rows]:
    """Each part is the one that was passed, or else the default for these data."""
    names = [*given.passed()]
    if not given.match:
        unused = [name for name in ("target", "points", "distance") if name in names]
        warn_unused(unused, "match=False takes the prior as it is")
        given = dataclasses.replace(given, target=None, points=None, distance=None)
    data, (stated, rest) = read(x, y, by_row, given), split_unknown(given.target)
    if rest is None:
        return _chosen(Case(data, given), names)
    if data.encoder is None:
        raise ValueError("A target with unknown() is for tables, but x holds images.")
    free = Case(data.without_stated(), dataclasses.replace(given, target=None), stated is not None)
    recipe, _ = _chosen(free, names)
    scaler = recipe.scaler if stated is None else with_stated(recipe.scaler, data)
    rows = Rows(data, scaler)
    _check_terms(rows._bound(stated), rows._stated_x)
    return recipe.replace(scaler=scaler, stated=stated and Shaping(given.target)), rows


def _check_terms(target: Any, x: np.ndarray) -> None:
    for term in terms_of(target):
        if ignores_key(term, x[:16]):
            raise ValueError(KEY_IGNORED)
        if isinstance(term, targets.Parametric):
            term.checked_outputs(x)


def _chosen(case: Case, names: list[str]) -> tuple[Recipe, Rows]:
    given = case.given
    _check_directions(case)
    network = _given_network(case)
    rows = Rows(case.data, default_scaler(case, network))
    _check_terms(rows._bound(given.target), rows.x)
    is_shaped = case.belief is not None and can_shape(case.belief, rows.x)
    likelihood = _likelihood(case, rows, network, is_shaped)
    network = None if is_shaped else _network(case, rows, network, likelihood)
    solver = default_solver(case, likelihood, network)
    matching: Any = _shaping(case) if is_shaped else None
    if given.match and not is_shaped:
        matching = _matching(case, network, getattr(solver, "pads_rows", False))
    if given.correct and not case.corrects(network):
        warn_unused(["correct"], "only a free network that is matched to a stated target has that")
    returns = given.return_to_prior
    if returns and not given.match and given.source is not None:
        returns = given.source.reversion or False
    encoder = case.data.encoder
    recipe = Recipe(
        rows.scaler,
        network,
        likelihood,
        solver,
        matching,
        given.prior,
        None if is_shaped else _scales(case),
        returns,
        _calibration(case),
        tuple(sorted([*names, *case.data.by_row])),
        len(rows),
        given.plain(case.data.columns, len(encoder.kinds)) if encoder and given.is_open else None,
    )
    return recipe, rows


def _check_directions(case: Case) -> None:
    if not case.directions:
        return
    if case.has_images or len(case.data.classes or ()) > 2:
        raise ValueError(
            "monotonic needs a table, with numbers or two classes in y. Leave it out for images "
            "or for more classes."
        )


def _given_network(case: Case) -> Network | None:
    """The user's, or else the one that their prior was made for, if it knows."""
    given, network = case.given, case.given.network
    if isinstance(given.prior, CorrectedPrior):
        network = network or given.prior.network
        network = network if given.match else given.prior.framed(network)
    network = uncorrected(network, None)[0] if given.match else network
    if network is None and isinstance(basis := getattr(given.prior, "_frame", None), Basis):
        return basis
    if network is None and (earlier := getattr(given.source, "network", None)) is not None:
        is_same = given.hidden is None or tuple(given.hidden) == earlier.module.hidden
        network = earlier if is_same else None
    return None if network is None else network._for(case.data.x.shape[1:])


def _likelihood(case: Case, rows: Rows, network: Network | None, is_shaped: bool) -> Likelihood:
    y = rows.y.reshape(len(rows), -1)
    likelihood = case.given.likelihood or default_likelihood(case, rows.y, network, is_shaped)
    likelihood = likelihood._adapted(y, rows.sample_weight)
    count = needed_outputs(likelihood, rows)
    if network and isinstance(likelihood, ClassLikelihood) and network.num_outputs != count:
        raise ValueError(
            f"network has {network.num_outputs} outputs, but y has {len(case.data.classes or ())} "
            f"classes, for which {type(likelihood).__name__} needs {count}. Build it with that "
            "many."
        )
    if network and isinstance(likelihood, ClassLikelihood):
        networks.check_logits(network, network._inputs(rows.x))
    likelihood._offset(rows.exposure, y)
    likelihood._check(count, y)
    values, is_raw = linked(likelihood, rows), rows.scaler.raw or not likelihood.rescale_y
    if not (is_raw and values is not None and likelihood.init(values.shape[1])):
        return likelihood
    # A target that never varies gets its own size, or 1.
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.abs(values[0]))
    spread = np.where(spread > 0, spread, 1)
    return likelihood._sized(spread) if case.is_term or far_from_unit(spread) else likelihood


def _network(case: Case, rows: Rows, network: Network | None, likelihood: Likelihood) -> Network:
    """With any directions, and the frame that a vague target needs."""
    given, count = case.given, needed_outputs(likelihood, rows)
    network = network or _default_network(case, count)
    if case.directions:
        directions = dict(enumerate(case.directions))
        network = networks.monotone(network, directions, num_outputs=rows.num_functions(count))
    if given.match and given.target is None:
        network = in_data_frame(network, given.prior, likelihood, rows, case.is_term)
    return network


def _default_network(case: Case, num_outputs: int) -> Network:
    # ReLU reaches large logits smoothly, but blows up under a noise output.
    shape, activation = case.data.x.shape, "relu" if case.has_labels else "tanh"
    hidden = case.regime.hidden if case.given.hidden is None else case.given.hidden
    if not case.has_images:
        return networks.mlp(shape[1], hidden, num_outputs, activation)
    if len(shape) > 4:
        raise ValueError(f"x has shape {shape}, which is no table or images. Pass a network.")
    return networks.cnn(
        shape[1:], num_outputs, channels=(8, 16), hidden=hidden, activation=activation
    )


def _stated_target(case: Case) -> Any:
    target = adopt("target", case.given.target, "sample")
    is_raw = isinstance(target, HierarchicalGP) and not case.given.standardizes
    return target.replace(standardized=False) if is_raw else target


def _shaping(case: Case) -> Shaping:
    given = case.given
    warn_unused(["return_to_prior"] * (not given.return_to_prior), "the network is its target")
    if isinstance(given.target, targets.Examples):
        warn_unused(["points"] * (given.points is not None), "stored curves have their own grid")
    if isinstance(given.target, targets.Parametric | targets.TargetSum):
        warn_unused(["points"] * (given.points is not None), "the target is a law or a sum")
    return Shaping(_stated_target(case), points=as_points(given.points))


def _matching(case: Case, network: Network | None, pads_rows: bool) -> Matching:
    given, regime = case.given, case.regime
    target = _vague_target(case) if given.target is None else _stated_target(case)
    # Two moments say all about a GP, and matching them gives the better posterior.
    is_gaussian = isinstance(getattr(Belief.of(target), "process", None), targets.GP)
    usual = distances.GaussianWasserstein() if is_gaussian else distances.Energy()
    is_wide = network is not None and has_wide_limit(
        unframed(unconstrained(network)), given.prior, target
    )
    return Matching(
        target,
        usual if given.distance is None and not is_wide else given.distance,
        num_steps=300 if is_gaussian and given.distance is None and not case.has_images else 100,
        points=as_points(given.points),
        num_points=regime.num_points,
        uniform_share=regime.uniform_share,
        correct=case.corrects(network),
        pads_rows=pads_rows,
    )


def _vague_target(case: Case) -> targets.Target:
    """The paper's. The pixels of an image share one lengthscale."""
    vague, regime = targets.vague_gp(case.data.x[0].size), case.regime
    kernel: Any = vague.kernel
    lengthscale = kernel.lengthscale[0] if case.has_images else kernel.lengthscale
    if not case.has_images:  # the inputs that one column is spread over count as one
        lengthscale = lengthscale * np.sqrt(len(set(case.data.sources)) / case.data.x.shape[1])
    kernel = kernel.replace(
        lengthscale=lengthscale / regime.lengthscale_divisor,
        variance=regime.logit_variance if case.has_labels else kernel.variance,
    )
    return vague.replace(kernel=kernel, spread=regime.target_spread)


def _scales(case: Case) -> Scales | None:
    """They are inferred for a table, unless the user had a say in the prior."""
    if (leanings := case.pilot.leanings) is None:
        return None
    if case.has_labels:  # the gains of ReLU layers would only multiply, so the last stands for all
        return Scales(leanings, layer_spread=0.0, output_spread=_LOGIT_SPREAD)
    # Detail can be no larger than what a smooth function leaves unexplained.
    amplitude = min(case.pilot.roughness, Scales.amplitude)
    return Scales(leanings, amplitude if amplitude > _LEAST_DETAIL else 0.0)


def _calibration(case: Case) -> Calibration | None:
    given, num_rows = case.given, len(case.data.x)
    if given.calibrate and num_rows < 400:
        raise ValueError(
            f"calibrate needs at least 400 rows, but x has {num_rows}. "
            "Hold some out yourself, and pass them to model.conformalize."
        )
    if given.prior_only:
        warn_unused(["calibrate"] * bool(given.calibrate), "prior_only fits nothing")
        return None
    by_default = (
        num_rows >= MANY_ROWS and not case.has_labels and given.network is given.likelihood is None
    )
    by_default &= case.belief is None and not case.directions  # nothing automatic alters a belief
    by_default &= not case.is_term and case.data.marks is None
    if not (by_default if given.calibrate is None else given.calibrate):
        return None
    count = min(_MAX_HELD_OUT, max(20, num_rows // 500 * 25))
    return Calibration(count, num_rows, always=bool(given.calibrate))
