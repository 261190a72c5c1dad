"""A recipe in words."""

import math
import textwrap
from typing import Any

import numpy as np

from fprior_jax import likelihoods
from fprior_jax._core.padding import padded_size
from fprior_jax._core.records import RECORDS
from fprior_jax._core.types import Array
from fprior_jax._data.reading import in_words
from fprior_jax.matching.framing import needed
from fprior_jax.model._matching import Matching
from fprior_jax.model._scales import Scales
from fprior_jax.model._shaping import Shaping
from fprior_jax.networks import CNN, MLP, Corrected, Framed, Law, Network, Summed, Tabular
from fprior_jax.networks.basis import Basis, KernelBasis
from fprior_jax.networks.trend import Formula
from fprior_jax.posterior import Posterior
from fprior_jax.priors import uncorrected
from fprior_jax.solvers import Chains, Exact, PriorOnly, Reweighted, Whitened
from fprior_jax.storage import Omitted, class_name
from fprior_jax.targets import Parametric

Lines = list[tuple[str, str]]  # a heading and its text
_MAX_LISTED = 12


class _Text(str):
    """A string that a notebook shows as it is printed."""

    __repr__ = str.__str__


def formatted(*blocks: Lines) -> str:
    wrapper = textwrap.TextWrapper(88, subsequent_indent=" " * 12, break_on_hyphens=False)
    texts = ("\n".join(wrapper.fill(f"{k:<12}{text}") for k, text in lines) for lines in blocks)
    return _Text("\n\n".join(texts))


def recipe_lines(recipe: Any, posterior: Posterior | None = None) -> Lines:
    """With its posterior, they tell what running it made of its parts."""
    network = recipe.network if posterior is None else posterior.network
    held_out = int(getattr(recipe.calibration, "num_held_out", 0))
    parts = [("network", "shaped by the target")]
    if network is not None:
        parts = [("network", outline(network)), *_detail(recipe, network)]
        parts += [*_directions(recipe, network), *_frame(network)]
    return [
        ("data", _data(recipe)),
        *_columns(recipe),
        *parts,
        ("likelihood", _likelihood(recipe)),
        *_matching(recipe),
        ("scales", _scales(recipe)),
        *_solver(
            recipe.solver, int(recipe.num_rows) - held_out, getattr(posterior, "report", None) or {}
        ),
        ("far away", _far_away(recipe, posterior)),
        ("held out", f"{held_out} rows, to calibrate the intervals" if held_out else "no rows"),
        ("you passed", ", ".join(recipe.given) or "no options"),
    ]


def _solver(solver: Any, num_rows: int, report: dict[str, Any]) -> Lines:
    if isinstance(solver, Reweighted):
        return _reweighted(report) or _solver(solver.otherwise, num_rows, report)
    if isinstance(solver, Exact | PriorOnly):
        source = "exact" if isinstance(solver, Exact) else "the prior's"
        return [("sampler", f"none: the draws are {source}")]
    if not isinstance(chains := solver.chains if isinstance(solver, Whitened) else solver, Chains):
        return [("solver", named(solver))]
    is_refit = bool(report.get("share", 1) != 1)
    share, batch = float(report.get("share", 1)), min(num_rows, int(chains.batch_size or num_rows))
    burnin, thinning = math.ceil(chains.num_burnin * share), report.get("thinning", chains.thinning)
    text = (
        f"{chains.num_chains or 4}, each with a burn-in of {burnin:,} steps, then a draw every "
        f"{thinning}; {'all' if batch == num_rows else batch} rows in each step"
    )
    text += ", from shuffled passes" * (chains.shuffle and batch < num_rows)
    if not is_refit and thinning < (chains.max_thinning or 0):
        text += f"; they stop at an R-hat of {chains.rhat_goal:.3g}, or else thin by up to "
        text += f"{int(chains.max_thinning or 0):,}"
    text += f"; the rows are padded to {padded_size(num_rows):,}" * chains.pads_rows
    text += "; they go on from an earlier fit" * is_refit
    return [("sampler", named(chains.sampler)), ("chains", text)]


def _reweighted(report: dict[str, Any]) -> Lines:
    text = "one Gaussian with the target's mean and covariance"
    if "num_runs" in report:
        text = "{num_runs:,} of the target's own functions, of which {effective_runs:.0f} count"
    elif "neighbours" in report:
        text = "a Gaussian around each curve, with {local:g} of the spread of its {neighbours} "
        text += "neighbours, and {shared:g} of that of all. It has {trust:.0%} of the weight, and "
        text += "one Gaussian the rest"
    elif report:
        return []
    else:
        text = f"real runs, a mixture around the curves, or {text}"
    return [("drawn from", text.format(**report))]


def _directions(recipe: Any, network: Network) -> Lines:
    directions = getattr(network.module, "directions", ())
    names = _input_names(recipe)
    words = [
        f"{'rises' if d > 0 else 'falls'} with {n}"
        for n, d in zip(names, directions, strict=False)
        if d
    ]
    return [("monotonic", f"every draw {' and '.join(words)}")] if words else []


def _frame(network: Network) -> Lines:
    if (frame := network.find(Framed)) is None or needed(frame) is None:
        return []
    is_level = isinstance(frame.trend, Formula) and frame.trend.mean is None
    mean = numbers(frame.trend.level) if is_level else "the target's mean"  # type: ignore[attr-defined]
    inputs = "standardised x" if np.any(frame.origin) or np.any(frame.x_scale != 1) else "x"
    pins = "" if frame.known is None else f", corrected at {len(frame.known.x)} known values"
    mean, scale = f"{mean} + " * (mean != "0"), numbers(frame.y_scale)
    factor = f"{scale} x " * (scale != "1")
    return [("function", f"{mean}{factor}the network of {inputs}{pins}")]


def named(part: Any) -> str:
    """A part with its settings, or only its name if it is of a user's class."""
    return (
        repr(part)
        if type(part) in RECORDS or isinstance(part, Omitted | Parametric)
        else class_name(part)
    )


def outline(network: Network) -> str:
    network = uncorrected(network, None)[0]
    module, size = network.module, f"{network.layout.size:,} parameters"
    if isinstance(network, Summed):
        return f"{outline(network.network)}; plus {outline(network.stated.shaped)}"
    if isinstance(network, Law):
        others = "" if network.discrepancy is None else f"; plus {outline(network.discrepancy)}"
        return f"a law with {network.law.size} unknown{'s' * (network.law.size > 1)}{others}"
    if (basis := network.find(Basis)) is not None:
        source = "kernel" if isinstance(basis, KernelBasis) else " and ".join(basis.term_names)
        functions = f"{basis.sizes[0]:,} basis functions"
        return f"{functions} shaped by the target's {source}, and a residual; {size}"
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
    return next(leaf.shape[0] for leaf in network.layout.leaves if leaf.path == "Dense_0/kernel")


def _input_names(recipe: Any) -> list[str]:
    """For each input of the network, the column that it comes from."""
    scaler = recipe.scaler
    sources = range(scaler.x_shift.size) if scaler.encoder is None else scaler.encoder.sources
    return [str(scaler.columns[i]) if scaler.columns else f"input {i}" for i in sources]


def _columns(recipe: Any) -> Lines:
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


def _detail(recipe: Any, network: Network) -> Lines:
    if (own := network.find(Tabular)) is None or not len(own.detailed):
        return []
    names = _listed([_input_names(recipe)[i] for i in own.detailed])
    return [("detail", f"two more inputs, of {own.num_cosines} cosines, for the rank of {names}")]


def _data(recipe: Any) -> str:
    scaler, shape = recipe.scaler, recipe.scaler.x_shift.shape
    inputs = f"{shape[0]} input{'s' * (shape[0] > 1)}" if len(shape) == 1 else f"shape {shape}"
    rescales_x = np.any(scaler.x_shift != 0) or np.any(scaler.x_scale != 1)
    rescales_y = scaler.rescales_y and not scaler.raw
    rescaled = " and ".join(["x"] * bool(rescales_x) + ["y"] * rescales_y) or "nothing"
    task = "regression" if scaler.classes is None else "classification"
    rows = int(recipe.num_rows)
    text = f"{rows:,} row{'s' * (rows > 1)} of {inputs}, for {task}; {rescaled} standardised"
    if scaler.rescales_y and not rescales_y:
        text += f", but y is held less {numbers(scaler.y_shift)}, to keep its digits"
    if len(shape) > 1 and "network" not in recipe.given and recipe.network is not None:
        text += f". Each row is read as an image of {shape[0]} x {shape[1]} pixels"
        text += "; for sequences of (time, features), pass a network" * (len(shape) == 2)
    return text


def _likelihood(recipe: Any) -> str:
    """A default one comes with what it says about y."""
    noise: Any = recipe.likelihood
    if "likelihood" in recipe.given:
        return named(noise)
    words, has_units = [], not isinstance(noise, likelihoods.Semicontinuous)
    if not has_units:
        words, noise = _margins(noise, recipe.scaler.y_columns), noise.noise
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
        floor = numbers(noise.min_std * recipe.scaler.y_scale)
        words[-1] += f", with a floor of {floor} in y's units{ties}"
    name = named(noise) if noise is recipe.likelihood else class_name(recipe.likelihood)
    return f"{name}: {'; '.join(words)}"


def _margins(likelihood: Any, names: tuple[Any, ...]) -> list[str]:
    words, knees = [], np.ravel(likelihood.knee)
    for place, knee in enumerate(knees):
        name = "y" if len(knees) == 1 else repr(names[place]) if names else f"target {place}"
        outcomes, outliers = (
            own[~np.isnan(own)]
            for table in (likelihood.outcomes, likelihood.outliers)
            for own in [table if table.ndim == 1 else table[:, place]]
        )
        if len(outcomes):
            values = _listed([f"{value:g}" for value in outcomes])
            words.append(f"these values of {name} have a probability each: {values}")
        if knee:
            how = "seldom" if np.any(outliers < 0) else "not"
            words.append(f"{name} is {how} negative, and effects multiply below {numbers(knee)}")
        if count := len(outliers):
            words.append(f"a rare part lies around {count} outlier{'s' * (count > 1)} of {name}")
    return words


def _matching(recipe: Any) -> Lines:
    matching = recipe.matching
    if isinstance(matching, Shaping):
        return [("target", named(matching.target)), ("matching", "none")]
    if not isinstance(matching, Matching):
        return [("matching", "none" if matching is None else named(matching))]
    points = "your points"
    if matching.points is None:
        points = f"{matching.num_points} points, {matching.uniform_share:.0%} of them uniform"
    steps = f"{matching.num_steps} steps of {named(matching.distance)}, on {points}"
    if matching.distance is None:
        steps = (
            f"by the 2-Wasserstein distance in the limit of width, if that is known, on {points}"
        )
    steps += ", and then a correction" * recipe._corrects
    stated = [] if recipe.stated is None else [("target", named(recipe.target))]
    return [
        *stated,
        ("unknown" if stated else "target", named(matching.target)),
        ("matching", steps),
    ]


def _far_away(recipe: Any, posterior: Posterior | None) -> str:
    network = recipe.network if posterior is None else posterior.network
    if (
        network is None
        or recipe._corrects
        or isinstance(network, Law)
        or network.find(Basis)
        or network.find(Corrected)
    ):
        return "the network returns to the target by itself"
    if (
        posterior is None
        and recipe.return_to_prior
        and (recipe.matching or recipe.return_to_prior is not True)
    ):
        return "draws give way to the target's, if it is a GP whose kernel fades"
    if posterior is None or posterior._residual is None:
        return "the network extrapolates as it will"
    extent = posterior._residual.extent
    but = "" if np.all(extent.weights) else ", except along a monotonic input"
    but = "; the stated terms go on" if isinstance(network, Summed) else but
    return f"draws give way to the target's from {extent.radius:.2g} lengthscales off the data{but}"


def _scales(recipe: Any) -> str:
    if (scales := recipe.scales) is None:
        return f"as the {'matched ' * isinstance(recipe.matching, Matching)}prior has them"
    text = "inferred around the matched ones, with one for each column"
    if not isinstance(scales, Scales) or np.ptp(scales.leanings) < 0.5:
        return text
    names = np.array(_input_names(recipe))[
        np.unique(recipe.scaler.encoder.replace(stated=None).sources, return_index=True)[1]
    ]
    leading = names[scales.leanings > np.max(scales.leanings) / 2]
    return f"{text}; a quick GP favours {_listed(leading.tolist())}"


def numbers(values: Array) -> str:
    texts = [f"{value:.3g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)
