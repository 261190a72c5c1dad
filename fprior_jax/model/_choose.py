"""From the data and the arguments to a `Recipe`. docs/method.md has these rules as two tables."""

import warnings
from typing import Any, cast

import numpy as np

from fprior_jax import distances, likelihoods, networks, priors, targets
from fprior_jax._core.records import RECORDS
from fprior_jax._core.trees import adopt
from fprior_jax._data.dataset import Dataset, filled
from fprior_jax._data.scaler import Scaler
from fprior_jax.last_layer._pilot import is_conjugate
from fprior_jax.likelihoods import Likelihood
from fprior_jax.likelihoods._classes import ClassLikelihood
from fprior_jax.matching._units import far_from_unit
from fprior_jax.model import _away, _beliefs, _relevance
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._calibration import held_out
from fprior_jax.model._case import Case
from fprior_jax.model._chains import last_layer_chains, network_chains
from fprior_jax.model._defaults import Defaults
from fprior_jax.model._observation import default_likelihood
from fprior_jax.model._recipe import FIRST_WEIGHTS, Recipe
from fprior_jax.model._survey import detailed_inputs
from fprior_jax.networks import Network
from fprior_jax.networks._builtin import Builtin
from fprior_jax.networks._detail import Detail, detail_of
from fprior_jax.networks._frame import Frame
from fprior_jax.posterior import FitWarning
from fprior_jax.targets._hierarchical import Belief
from fprior_jax.targets._sampled import KEY_IGNORED, as_first_released, ignores_key


def choose(data: Dataset, given: Arguments, defaults: Defaults) -> Recipe:
    """Each part is the one that was passed, or else the default for these data."""
    case = Case(data, given, defaults)
    _check_directions(case)
    if given.match and ignores_key(given.target, data.x[:16]):
        raise ValueError(KEY_IGNORED)
    network = given.network or _beliefs.network_of(given.prior)
    network = None if network is None else network._for(data.x.shape[1:])
    scaler = _scaler(case, network)
    x, y = scaler._transform(data)
    y_shift = 0.0 if given.standardize else scaler.y_shift  # the target knows nothing of this one
    num_held_out = _num_held_out(case)
    sampled = ~held_out(len(x), num_held_out)

    shaped = None
    if case.may_shape:
        likelihood, sizes = _observation_model(case, y, network, shaped=True)
        shaped = _beliefs.shaped_network(case, likelihood, x, y, sizes, y_shift)
    if shaped is None:
        likelihood, sizes = _observation_model(case, y, network, shaped=False)
        is_default, network = network is None, network or _network(case, sizes[1])
        network = _beliefs.framed_network(case, network, likelihood, x, y, sizes[0], y_shift)
        network = _with_detail(case, network, x) if is_default else network
    network = cast(Network, shaped or network)
    prior = given.prior
    if prior is None:
        prior = priors.gaussian(network).replace(_frame=None if shaped is None else shaped._stage)
    matching = _matching(case, shaped is not None)
    sampling = (
        network_chains(case, likelihood, network)
        if shaped is None
        else last_layer_chains(case, likelihood)
    )
    input_factors = None if shaped else _input_factors(case, likelihood, x[sampled], y, sampled)
    return Recipe(
        given=tuple(sorted([*given.passed(), *data.by_row])),
        num_rows=len(x),
        scaler=scaler,
        network=network,
        likelihood=likelihood,
        prior=prior,
        **matching,
        matched_outputs=sizes[0],
        input_factors=input_factors,
        scale_shape=_scale_shape(case, network, input_factors),
        gibbs_every=defaults.gibbs_every,
        **sampling,
        length_share=1.0,
        pads_rows=defaults.pads_rows and _may_pad(network, likelihood, shaped is not None),
        num_held_out=num_held_out,
        num_first_rows=len(x),
        reversion=_away.reversion(case, network, matching["target"], x[sampled], sizes[0]),
    )


def _may_pad(network: Network, likelihood: Likelihood, is_shaped: bool) -> bool:
    """A user's own code may count on the number of rows, as with a known noise for each."""
    if is_shaped:
        return is_conjugate(likelihood)
    return isinstance(network._forward, Builtin) and type(likelihood) in RECORDS


def _check_directions(case: Case) -> None:
    if not case.directions:
        return
    if case.has_images or len(case.data.classes or ()) > 2:
        raise ValueError(
            "monotonic needs a table, with numbers or two classes in y. Leave it out for images "
            "or for more classes."
        )


def _scaler(case: Case, network: Network | None) -> Scaler:
    standardize = bool(case.given.standardize)
    codes = False if network is None else network._codes(case.data.x)
    rescale_y = standardize and not case.has_labels and _may_rescale_y(case.given.likelihood)
    rescale_y &= case.given.likelihood is not None or not case.findings.keeps_units
    scaler = Scaler._for(case.data, inputs=np.logical_not(codes) & standardize, targets=rescale_y)
    if standardize or not _float32_blurs_y(case):
        return scaler
    return scaler.replace(y_shift=np.atleast_1d(np.nanmean(case.data.y, axis=0)), rescales_y=True)


def _float32_blurs_y(case: Case) -> bool:
    """Whether y has so large an offset that it must be taken out, and out of the target too."""
    given, y = case.given, case.data.y
    is_additive = not case.has_labels and (given.likelihood or likelihoods.Gaussian()).rescale_y
    is_additive = is_additive and not case.findings.keeps_units
    follows = given.match and (given.target is None or Belief.of(given.target) is not None)
    y = filled(y)
    blurs = np.any(np.abs(y.mean(axis=0)) > 1e3 * y.std(axis=0)) and np.any(np.ptp(y, axis=0))
    return bool(case.defaults.honours_beliefs and is_additive and follows and blurs)


def _observation_model(
    case: Case, y: np.ndarray, network: Network | None, shaped: bool
) -> tuple[Likelihood, tuple[int, int]]:
    """The likelihood, with the number of outputs that the target describes, and that it needs."""
    likelihood = case.given.likelihood or default_likelihood(case, y, network, shaped)
    likelihood = likelihood._adapted(y.reshape(len(y), -1), case.data.weights)
    count = _num_outputs(case, likelihood, network)
    likelihood._check(count, y.reshape(len(y), -1))
    values = _beliefs.linked(case, likelihood, y)
    is_raw = not (case.given.standardize and likelihood.rescale_y)
    if (
        case.defaults.honours_beliefs
        and is_raw
        and values is not None
        and likelihood.init(values.shape[1])
    ):
        spread = _beliefs.spread_of(values)
        likelihood = likelihood._sized(spread) if far_from_unit(spread) else likelihood
    return likelihood, (count if case.has_labels else min(case.data.num_targets, count), count)


def _may_rescale_y(likelihood: Likelihood | None) -> bool:
    if likelihood is None:
        return True
    if likelihood._has_predict() and likelihood.rescale_y is None:
        warnings.warn(
            f"The likelihood {type(likelihood).__name__} does not say whether y may be rescaled, "
            "so fit standardises y, which is wrong for counts or positive amounts. In its class, "
            "set rescale_y = True or rescale_y = False.",
            FitWarning,
            stacklevel=6,
        )
        return True
    return likelihood._has_predict() and bool(likelihood.rescale_y)


def _num_outputs(case: Case, likelihood: Likelihood, network: Network | None) -> int:
    """How many the likelihood needs."""
    if case.data.classes is None or not isinstance(likelihood, ClassLikelihood):
        return likelihood.num_outputs(case.data.num_targets)
    num_classes, binary = len(case.data.classes), isinstance(likelihood, likelihoods.Bernoulli)
    if binary and num_classes > 2:
        raise ValueError(f"y has {num_classes} classes, but Bernoulli has two. Use Categorical.")
    needed = 1 if binary else num_classes
    if network is not None and network.num_outputs != needed:
        raise ValueError(
            f"network has {network.num_outputs} outputs, but y has {num_classes} classes, for "
            f"which {type(likelihood).__name__} needs {needed}. Build it with that many."
        )
    return needed


def _network(case: Case, num_outputs: int) -> Network:
    shape, defaults = case.data.x.shape, case.defaults
    activation = defaults.label_activation if case.has_labels else defaults.activation
    is_wide = shape[0] >= defaults.many_rows and not case.has_images
    hidden: Any = tuple((1 + is_wide) * width for width in case.regime.hidden)
    hidden = hidden if case.given.hidden is None else case.given.hidden
    if not case.has_images:
        return networks.mlp(shape[1] + case.findings.waves.size, hidden, num_outputs, activation)
    if len(shape) > 4:
        raise ValueError(f"x has shape {shape}, which is no table or images. Pass a network.")
    return networks.cnn(
        shape[1:], num_outputs, channels=defaults.channels, hidden=hidden, activation=activation
    )


def _with_detail(case: Case, network: Network, x: np.ndarray) -> Network:
    """The default network, fed by the cosines that its first layer has room for."""
    if not (waves := case.findings.waves).size:
        return network
    frame = network._stage if isinstance(network._stage, Frame) else None
    inputs = detailed_inputs(x, case.data.quantities)
    inputs = inputs if len(inputs) else np.arange(x.shape[1])
    standard = x if frame is None else (x - frame.origin) / frame.x_scale
    detail = detail_of(frame) or Detail.of(standard, inputs, *waves)
    stage = detail if frame is None else frame.replace(detail=detail)
    return network.replace(_stage=stage, input_shape=x.shape[1:])


def _matching(case: Case, shaped: bool) -> dict[str, Any]:
    given, regime = case.given, case.regime
    sizes = {"num_points": regime.num_points, "uniform_share": regime.uniform_share}
    unmatched = sizes | {"target": None, "distance": None, "points": None, "matching_steps": 0}
    if shaped or not given.match:
        return unmatched | {"target": case.belief if shaped else None}
    target = _target(case) if given.target is None else adopt("target", given.target, "sample")
    return sizes | {
        "target": target if case.defaults.honours_beliefs else as_first_released(target),
        "distance": distances.Energy() if given.distance is None else given.distance,
        "points": None if given.points is None else adopt("points", given.points, "sample"),
        "matching_steps": case.defaults.matching_steps,
    }


def _target(case: Case) -> targets.Target:
    """The paper's vague GP. The pixels of an image share one lengthscale."""
    kernel: Any = targets.vague_gp(case.data.x[0].size).kernel
    lengthscale = kernel.lengthscale[0] if case.has_images else kernel.lengthscale
    if not case.has_images:  # the inputs that one column is spread over count as one
        lengthscale = lengthscale * np.sqrt(len(set(case.data.sources)) / case.data.x.shape[1])
    kernel = kernel.replace(
        lengthscale=lengthscale / case.regime.lengthscale_divisor,
        variance=_logit_variance(case) if case.has_labels else kernel.variance,
    )
    return targets.HierarchicalGP(kernel, spread=case.regime.target_spread)


def _logit_variance(case: Case) -> float:
    rank = min(len(case.data.classes or ()) - 1, case.data.x[0].size, case.regime.max_label_rank)
    return case.regime.logit_variance * max(rank, 1)


def _scale_shape(
    case: Case, network: Network, input_factors: np.ndarray | None
) -> float | dict[str, float]:
    free, held = case.defaults.scale_shape, case.regime.label_scale_shape
    if held is None or input_factors is None or not case.has_labels:
        return free
    return {leaf.path: held for leaf in network._layout.sampled} | {FIRST_WEIGHTS: free}


def _input_factors(
    case: Case,
    likelihood: Likelihood,
    x: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray | None:
    """None, unless scales are inferred. They are not if the user had a say in the prior."""
    given = case.given
    if case.has_images or not (given.match and given.states_no_function):
        return None
    if (lengthscales := case.findings.lengthscales) is None:
        values = np.eye(y.max() + 1)[y] if case.has_labels else _beliefs.linked(case, likelihood, y)
        return _relevance.released_factors(x, (y if values is None else values)[rows])
    factors = _relevance.input_factors(lengthscales, case.data.sources)
    # Cosines keep their size: to the smooth GP, an input with only fine detail seems not to matter.
    return np.r_[factors, np.ones(case.findings.waves.size)]


def _num_held_out(case: Case) -> int:
    given, num_rows = case.given, len(case.data.x)
    if given.calibrate and num_rows < 400:
        raise ValueError(
            f"calibrate needs at least 400 rows, but x has {num_rows}. "
            "Hold some out yourself, and pass them to model.conformalize."
        )
    by_default = case.is_large and not case.has_labels and given.network is given.likelihood is None
    by_default &= not (case.may_shape or case.directions)  # nothing automatic alters a belief
    calibrate = by_default if given.calibrate is None else given.calibrate
    count = max(20, num_rows // 500 * 25) if case.defaults.pads_rows else num_rows // 20
    return min(case.defaults.max_held_out, count) if calibrate else 0
