"""A recipe and a fit's outcome in words."""

import textwrap
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fprior_jax import likelihoods
from fprior_jax._core.padding import padded_size
from fprior_jax._core.records import RECORDS
from fprior_jax._core.types import Array
from fprior_jax._data.reading import in_words
from fprior_jax.matching._units import needed
from fprior_jax.model._diagnostics import prediction_at
from fprior_jax.networks import Network
from fprior_jax.networks._basis import basis_of
from fprior_jax.networks._builtin import CNN, MLP
from fprior_jax.networks._curve_units import SimulatedUnits
from fprior_jax.networks._detail import detail_of
from fprior_jax.networks._frame import Frame
from fprior_jax.networks._kernel_units import KernelUnits
from fprior_jax.networks._stage import Formula
from fprior_jax.prediction import RegressionPrediction
from fprior_jax.storage._encoding import Omitted, class_name

if TYPE_CHECKING:
    from fprior_jax.model._model import Model
    from fprior_jax.model._recipe import Recipe

Lines = list[tuple[str, str]]  # a heading and its text
_MAX_LISTED = 12


class _Text(str):
    """A string that a notebook shows as it is printed."""

    __repr__ = str.__str__


def formatted(*blocks: Lines) -> str:
    wrapper = textwrap.TextWrapper(88, subsequent_indent=" " * 12, break_on_hyphens=False)
    texts = ("\n".join(wrapper.fill(f"{k:<12}{text}") for k, text in lines) for lines in blocks)
    return _Text("\n\n".join(texts))


def recipe_lines(recipe: "Recipe") -> Lines:
    rows, held_out = int(recipe.num_rows), int(recipe.num_held_out)
    sampled = rows - held_out
    batch = min(sampled, rows if recipe.batch_size is None else int(recipe.batch_size))
    chains = (
        f"{recipe.num_chains}, each with a burn-in of {int(recipe.num_burnin):,} steps, then a "
        f"draw every {recipe.thinning}; {'all' if batch == sampled else batch} rows in each step"
    )
    chains += ", from shuffled passes" * (recipe.shuffle and batch < sampled)
    if recipe.thinning < recipe.max_thinning:
        chains += f"; they stop at an R-hat of {recipe.rhat_goal:.3g}, or else thin by up to "
        chains += f"{int(recipe.max_thinning):,}"
    chains += f"; the rows are padded to {padded_size(sampled):,}" * (
        recipe.pads_rows and not recipe._is_shaped
    )
    chains += "; they go on from an earlier fit" * bool(recipe.length_share != 1)
    drawing = [("sampler", named(recipe.sampler)), ("chains", chains)]
    return [
        ("data", _data(recipe)),
        *_columns(recipe),
        ("network", outline(recipe.network)),
        *_detail(recipe),
        *_directions(recipe),
        *_frame(recipe),
        ("likelihood", _likelihood(recipe)),
        *_matching(recipe),
        ("scales", _scales(recipe)),
        *(drawing if recipe.sampler is not None else [("sampler", "none: the draws are exact")]),
        ("far away", _far_away(recipe)),
        ("held out", f"{held_out} rows, to calibrate the intervals" if held_out else "no rows"),
        ("you passed", ", ".join(recipe.given) or "no options"),
    ]


def outcome_lines(model: "Model") -> Lines:
    (chains, draws), pads_rows = model.posterior.shape, getattr(model.recipe, "pads_rows", False)
    prediction = prediction_at(model.posterior, model._x, None, pads_rows)
    lines = [("prior", f"{type(model.prior).__name__}, {_match_in_words(model)}")]
    for path, scale in getattr(model.prior, "scales", {}).items():
        lines.append(("", f"  {path:<16} scale {_numbers(scale)}"))
    if model.diagnostics.fidelity is not None:
        lines.append(("fidelity", f"on fresh points, {model.diagnostics.fidelity}"))
    for name, values in getattr(model.posterior, "kernel_params", {}).items():
        low, middle, high = map(_numbers, np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 1)))
        lines.append(("kernel", f"{name} {middle} (90%: {low} to {high})"))
    if model.scaler.classes is not None:
        lines.append(("classes", ", ".join(map(str, model.scaler.classes))))
    elif isinstance(prediction, RegressionPrediction):
        noise = np.asarray(prediction.replace(flat=False).noise_std())[: len(model._x)]
        noise = np.median(noise, axis=0) * model.scaler.y_scale
        lines.append(("noise", f"median standard deviation {_numbers(noise)}"))
        if "ties" in model.posterior.likelihood_params:
            pairs = cast(Any, prediction).correlation()[np.tril_indices(len(noise), -1)]
            lines.append(("", f"correlations {_numbers(pairs)}"))
    mixing = "too few draws to check"
    if model.diagnostics.chain_deviations is None and model.recipe is not None:
        mixing = "exact" if model.diagnostics.rhat else "from the prior alone"
    elif model.diagnostics.rhat is not None:
        ess = np.median(np.asarray(prediction.ess())[: len(model._x)])
        mixing = f"median R-hat {model.diagnostics.rhat:.2f}, median ESS {ess:.0f}"
    lines.append(("posterior", f"{chains} chains x {draws} draws, {mixing}"))
    if model._conformal is not None:
        scores: Any = model._conformal
        count = len(scores.scores[0] if model.classes is None else scores)
        lines.append(("calibration", f"conformal, on {count:,} held-out rows"))
    elif model.stretch != 1:
        lines.append(("calibration", f"widths times {model.stretch:.2f}"))
    return lines + [("warning", problem) for problem in model.diagnostics.problems()]


def _match_in_words(model: "Model") -> str:
    if model.recipe is not None and model.recipe._is_shaped:
        missed = (
            "" if model.history is None else f"; its units miss {model.history[-1]:.2g} at the data"
        )
        return f"with the target's mean and covariance by construction{missed}"
    if model.history is None:
        return "not matched"
    history = np.asarray(model.history)
    last = history[-max(1, len(history) // 5) :].mean()  # a single step's estimate is very noisy
    return f"matched in {len(history)} steps, to a distance of about {max(last, 0):.2g}"


def _directions(recipe: "Recipe") -> Lines:
    directions = getattr(recipe.network.module, "directions", ())
    names = _input_names(recipe)
    words = [
        f"{'rises' if d > 0 else 'falls'} with {n}"
        for n, d in zip(names, directions, strict=False)
        if d
    ]
    return [("monotonic", f"every draw {' and '.join(words)}")] if words else []


def _frame(recipe: "Recipe") -> Lines:
    if not isinstance(frame := recipe.network._stage, Frame) or needed(frame) is None:
        return []
    is_level = isinstance(frame.trend, Formula) and frame.trend.mean is None
    mean = _numbers(frame.trend.level) if is_level else "the target's mean"  # type: ignore[attr-defined]
    inputs = "standardised x" if np.any(frame.origin) or np.any(frame.x_scale != 1) else "x"
    pins = "" if frame.pins is None else f", corrected at {len(frame.pins.x)} known values"
    mean, scale = f"{mean} + " * (mean != "0"), _numbers(frame.y_scale)
    factor = f"{scale} x " * (scale != "1")
    return [("function", f"{mean}{factor}the network of {inputs}{pins}")]


def named(part: Any) -> str:
    """A part with its settings, or only its name if it is of a user's class."""
    return repr(part) if type(part) in RECORDS or isinstance(part, Omitted) else class_name(part)


def outline(network: Network) -> str:
    module, size = network.module, f"{network._layout.size:,} parameters"
    if (basis := basis_of(network)) is not None:
        source = {KernelUnits: "kernel", SimulatedUnits: "simulator"}.get(type(basis), "curves")
        return f"{basis.sizes[0]:,} units shaped by the target's {source}, and a residual; {size}"
    kind = "function" if module is None else type(module).__name__
    shape = f"{kind} {network.input_shape} -> {network.num_outputs}"
    if not isinstance(module, MLP | CNN):
        return f"{shape}, {size}"
    if isinstance(module, MLP):
        shape = "-".join(map(str, (_first_width(network), *module.hidden, network.num_outputs)))
    else:
        shape += f", filters {list(module.channels)}, then dense {list(module.hidden)}"
    return f"{shape}, {getattr(module.activation, '__name__', module.activation)} units, {size}"


def _first_width(network: Network) -> int:
    return next(leaf.shape[0] for leaf in network._layout.leaves if leaf.path == "Dense_0/kernel")


def _input_names(recipe: "Recipe") -> list[str]:
    """For each input of the network, the column that it comes from."""
    scaler = recipe.scaler
    sources = range(scaler.x_shift.size) if scaler.encoder is None else scaler.encoder.sources
    return [str(scaler.columns[i]) if scaler.columns else f"input {i}" for i in sources]


def _columns(recipe: "Recipe") -> Lines:
    """Columns that were read alike share a line. Unnamed plain numbers need none."""
    if (encoder := recipe.scaler.encoder) is None:
        return []
    groups: dict[str, list[str]] = {}
    for place, name in enumerate(recipe.scaler.columns or range(len(encoder.kinds))):
        groups.setdefault(in_words(encoder, place), []).append(str(name))
    if list(groups) == ["number"] and not recipe.scaler.columns:
        return []
    lines = [f"{_listed(names, 30)}: {words}" for words, names in groups.items()]
    return [("columns" * (index == 0), line) for index, line in enumerate(lines)]


def _listed(names: list[str], most: int = _MAX_LISTED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _detail(recipe: "Recipe") -> Lines:
    if (detail := detail_of(recipe.network._stage)) is None:
        return []
    names, count = _input_names(recipe), int(detail.frequencies.max())
    return [
        ("detail", f"{count} cosines of the rank of {_listed([names[i] for i in detail.inputs])}")
    ]


def _data(recipe: "Recipe") -> str:
    scaler, shape = recipe.scaler, recipe.scaler.x_shift.shape
    inputs = f"{shape[0]} input{'s' * (shape[0] > 1)}" if len(shape) == 1 else f"shape {shape}"
    rescales_x = np.any(scaler.x_shift != 0) or np.any(scaler.x_scale != 1)
    rescales_y = scaler.rescales_y and "standardize" not in recipe.given
    rescaled = " and ".join(["x"] * bool(rescales_x) + ["y"] * rescales_y) or "nothing"
    task = "regression" if scaler.classes is None else "classification"
    rows = int(recipe.num_rows)
    text = f"{rows:,} row{'s' * (rows > 1)} of {inputs}, for {task}; {rescaled} standardised"
    if scaler.rescales_y and not rescales_y:
        text += f", but y is held less {_numbers(scaler.y_shift)}, to keep its digits"
    if len(shape) > 1 and "network" not in recipe.given and not recipe._is_shaped:
        text += f". Each row is read as an image of {shape[0]} x {shape[1]} pixels"
        text += "; for sequences of (time, features), pass a network" * (len(shape) == 2)
    return text


def _likelihood(recipe: "Recipe") -> str:
    """A default one comes with what it says about y."""
    noise: Any = recipe.likelihood
    if "likelihood" in recipe.given:
        return named(noise)
    if isinstance(noise, likelihoods.Ordinal):
        values = [f"{value:g}" for value in np.asarray(noise.outcomes)]
        return f"Ordinal: y has few values, each with its probability: {_listed(values)}"
    words, has_units = [], not isinstance(noise, likelihoods.Bounded)
    if not has_units:
        for limit in (noise.low, noise.high):
            words += [f"y piles up at {_numbers(limit)}"] * bool(np.isfinite(limit).any())
        words += [f"y is skewed, with effects that multiply below {_numbers(noise.knee)}"] * bool(
            np.any(noise.knee)
        )
        noise = noise.noise
    if isinstance(noise, likelihoods.Correlated):
        words, noise = [*words, "the targets' noise is correlated"], noise.noise
    if not isinstance(noise, likelihoods.Heteroscedastic):
        return named(noise)
    modes = (
        f"a mixture of {noise.num_components} " if isinstance(noise, likelihoods.Mixture) else ""
    )
    words.append(f"the noise is {modes}Student's t, and varies with x")
    if has_units:
        ties = ", because y has ties" * bool(
            np.any(noise.min_std > 2e-3) and recipe.scaler.rescales_y
        )
        floor = _numbers(noise.min_std * recipe.scaler.y_scale)
        words[-1] += f", with a floor of {floor} in y's units{ties}"
    name = named(noise) if noise is recipe.likelihood else class_name(recipe.likelihood)
    return f"{name}: {'; '.join(words)}"


def _matching(recipe: "Recipe") -> Lines:
    if not recipe.matching_steps:
        why = ", as y seems smooth, with even Gaussian noise" * ("target" not in recipe.given)
        return [("target", named(recipe.target) + why)] * recipe._is_shaped + [("matching", "none")]
    points = "your points"
    if recipe.points is None:
        points = f"{recipe.num_points} points, {recipe.uniform_share:.0%} of them uniform"
    steps = f"{recipe.matching_steps} steps of {named(recipe.distance)}, on {points}"
    return [("target", named(recipe.target)), ("matching", steps)]


def _far_away(recipe: "Recipe") -> str:
    if recipe._is_shaped:
        return "the network returns to the target by itself"
    if recipe.reversion is None:
        return "the network extrapolates as it will"
    extent = recipe.reversion.extent
    but = "" if np.all(extent.weights) else ", except along a monotonic input"
    return f"draws give way to the target's from {extent.radius:.2g} lengthscales off the data{but}"


def _scales(recipe: "Recipe") -> str:
    if recipe.input_factors is None:
        return f"as the {'matched ' * bool(recipe.matching_steps)}prior has them"
    text = "inferred around the matched ones, with one for each input"
    if isinstance(recipe.scale_shape, dict):
        text = "held at the matched ones, but for one that is inferred for each input"
    factors = np.asarray(recipe.input_factors)
    if np.all(factors == 1):
        return text
    by_column = dict(zip(_input_names(recipe), factors, strict=False))
    listed = [
        f"{name} {by_column[name]:.2g}" for name in sorted(by_column, key=lambda n: -by_column[n])
    ]
    return f"{text}, times its relevance to y in a quick GP: {_listed(listed)}"


def _numbers(values: Array) -> str:
    texts = [f"{value:.3g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)
