"""One call from a table, or from images, to calibrated predictions."""

import inspect
import textwrap
import warnings
from typing import Any

import jax
import numpy as np

from fprior_jax import (
    _calibration,
    _checks,
    _health,
    _recipe,
    distances,
    measurement,
    priors,
    targets,
)
from fprior_jax._archive import PathLike
from fprior_jax._component import Array, ArrayLike, Component, Key
from fprior_jax._health import Diagnostics, FitWarning
from fprior_jax._problem import Problem
from fprior_jax._scaler import Scaler
from fprior_jax.likelihoods import Bernoulli, Categorical, Likelihood, _Noise
from fprior_jax.matching import Matcher, match_prior
from fprior_jax.networks import Network
from fprior_jax.networks._builtin import MLP
from fprior_jax.networks._network import network_for
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import check_options, sample_posterior

__all__ = ["Diagnostics", "FitWarning", "Model", "Scaler", "fit"]


class Model(Component):
    """What `fit` returns.

    Attributes:
        prior: The matched prior. For a table with the default network, prior and target, it is
            a hierarchical one whose typical `scales` are the matched ones.
        posterior: The draws, which act on standardised data.
        scaler: The standardisation.
        history: The distance to the target at each step of matching, if there was any.
        diagnostics: The checks behind `fit`'s warnings.
        stretch: The factor by which `predict` widens each distribution about its mean. It is 1
            unless `calibrate` found the intervals too wide or too narrow.
    """

    prior: Any
    posterior: Posterior
    scaler: Scaler
    history: Array | None
    diagnostics: Diagnostics
    stretch: float
    _x: np.ndarray  # the standardised rows that the diagnostics were measured on

    @property
    def network(self) -> Network:
        return self.posterior.network

    @property
    def classes(self) -> np.ndarray | None:
        """A classifier's labels, sorted, in the order of its probabilities."""
        return None if self.scaler.classes is None else np.array(self.scaler.classes)

    def predict(self, x: ArrayLike) -> Any:
        """A `RegressionPrediction` in the units of the fitted `y`, or a `ClassPrediction`."""
        _check_concrete("Model.predict", "model.posterior.predict", x)
        prediction = self.posterior.predict(self.scaler.transform_x(x))
        if self.scaler.classes is not None:
            return prediction.replace(classes=self.scaler.classes)
        if self.stretch != 1:
            prediction = _calibration.stretched(prediction, self.stretch)
        units = self.scaler.y_shift, self.scaler.y_scale
        return prediction.replace(units=units, columns=self.scaler.y_columns)

    def summary(self) -> str:
        """A few lines on what was fitted and how well it went."""
        (chains, draws), prediction = self.posterior.shape, self.posterior.predict(self._x)
        matched = "not matched"
        if self.history is not None:
            history = np.asarray(self.history)
            first, last = history[:3].mean(), history[-max(1, len(history) // 5) :].mean()
            matched = f"matched in {len(history)} steps, distance {first:.2g} -> {max(last, 0):.2g}"
        mixing = "too few draws to check"
        if self.diagnostics.rhat is not None:
            ess = np.median(prediction.ess())
            mixing = f"median R-hat {self.diagnostics.rhat:.2f}, median ESS {ess:.0f}"
        if self.scaler.classes is None:
            noise = np.median(prediction.replace(flat=False).noise_std(), 0) * self.scaler.y_scale
            outcome = "noise", f"median standard deviation {_numbers(noise)}"
        else:
            outcome = "classes", ", ".join(map(str, self.scaler.classes))
        scales = getattr(self.prior, "scales", {})
        lines = [
            ("network", f"{_outline(self.network)}, {self.network._layout.size:,} parameters"),
            ("prior", f"{type(self.prior).__name__}, {matched}"),
            *(("", f"  {path:<16} scale {_numbers(scale)}") for path, scale in scales.items()),
            ("likelihood", type(self.posterior.likelihood).__name__),
            outcome,
            ("posterior", f"{chains} chains x {draws} draws, {mixing}"),
            *([("calibration", f"widths times {self.stretch:.2f}")] if self.stretch != 1 else []),
            *(("warning", problem) for problem in self.diagnostics.problems()),
        ]
        wrapper = textwrap.TextWrapper(88, subsequent_indent=" " * 12)
        return _Text("\n".join(wrapper.fill(f"{name:<12}{text}") for name, text in lines))

    def __repr__(self) -> str:
        return f"<Model of {self.scaler.x_shift.size} inputs: see .summary()>"


def _numbers(values: Array) -> str:
    texts = [f"{value:.3g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def _outline(network: Network) -> str:
    if isinstance(network.module, MLP):
        widths = (*network.input_shape, *network.module.hidden, network.num_outputs)
        return "-".join(map(str, widths))
    kind = "function" if network.module is None else type(network.module).__name__
    return f"{kind} {network.input_shape} -> {network.num_outputs}"


class _Text(str):
    """A string that a notebook shows as it is printed."""

    __repr__ = str.__str__


def fit(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    *,
    task: str | None = None,
    network: Network | None = None,
    prior: priors.Prior | None = None,
    target: targets.Target | None = None,
    points: measurement.Points | None = None,
    distance: distances.Distance | None = None,
    likelihood: Likelihood | None = None,
    match: bool = True,
    standardize: bool = True,
    calibrate: bool | None = None,
    effort: float = 1.0,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    **sampling: Any,
) -> Model:
    """Standardise, match a prior, sample the posterior and check the result.

    **Every part that you pass acts on the standardised data**, whose columns have mean 0 and
    variance 1. To state a period or a noise level in your own units, set `standardize=False`.

    Args:
        key: A random key.
        x: Inputs, (rows, inputs) or (rows,): an array, a list or a DataFrame. Images are
            (rows, height, width) or (rows, height, width, colours).
        y: Targets, (rows,) or (rows, outputs); or labels of any one type, (rows,).
        task: "regression" or "classification". By default the first, unless `likelihood` is
            one for labels.
        network: By default an MLP that suits the number of rows, or a CNN for images.
        prior: Where matching starts; `priors.gaussian(network)` by default. For a table with no
            `network`, `prior` or `target`, the scales are then inferred around the matched ones.
        target: The prior over functions; by default `targets.vague_gp(inputs)`, adapted to many
            rows, to labels and to images.
        points: Where to match; `measurement.around_data(x)` by default.
        distance: What to match by; `distances.Energy()` by default, which needs no critic.
        likelihood: `Heteroscedastic` by default, or `Gaussian()` if your network has only as
            many outputs as `y`. For labels, `Bernoulli` or `Categorical`.
        match: False uses `prior` as it is.
        standardize: Whether to standardise x and y.
        calibrate: Keep a twentieth of the rows, at most 250, out of the fit, and rescale the
            predictions if their 90% intervals clearly miss 90% there. By default this is done
            for regression on over 2,000 rows with the default network and likelihood.
        effort: Multiplies the length of the chains: below 1 for speed, above for accuracy.
        checkpoint: A file in which sampling keeps its progress, as for `sample_posterior`.
        progress: Show progress bars.
        **sampling: Options of `sample_posterior`, such as `sampler`, `num_chains`,
            `num_burnin`, `num_draws`, `thinning`, `batch_size` and `mesh`.

    Warns:
        FitWarning: If the chains disagree or the model underfits.

    Raises:
        DivergenceError: If a chain blows up.
    """
    _check_concrete("fit", "match_prior and sample_posterior", _checks.key(key), x, y)
    if likelihood is not None:
        _checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")
    classify = _classifies(task, likelihood, y)
    scaler = Scaler.of(x, y, standardize=standardize, labels=classify)
    if network is not None:
        network = network_for(network, x)
        scaler = scaler._sparing(network._codes(_checks.rows("x", x)))
    x, y = scaler.transform_x(x), scaler.transform_y(y)
    _checks.same_length("x", x, "y", y)
    loosen = match and x.ndim == 2 and network is prior is target is None
    if calibrate is None:
        calibrate = not classify and network is likelihood is None and _recipe.is_large(x)
    elif calibrate and classify:
        raise ValueError("calibrate is for regression. Leave it out when classifying.")
    network, likelihood, num_functions = _outputs(x, y, scaler.classes, network, likelihood)
    prior = priors.gaussian(network) if prior is None else prior

    for name in sampling:
        _checks.one_of("each other option of fit", name, _SAMPLING_OPTIONS)
    effort = float(_checks.positive("effort", effort))
    sampling = _recipe.sampling(x, classify, effort, sampling.get("sampler")) | sampling
    # A mistake should show now, and not after the wait for matching.
    check_options(**sampling)
    Problem.checked(network, prior, likelihood, x, y, None, None)
    held = _calibration.held_out(len(x)) if calibrate else np.zeros(len(x), bool)
    target = _recipe.target(x, classify) if target is None else target
    points = _recipe.points(x) if points is None else points
    distance = distances.Energy() if distance is None else distance
    matching: dict[str, Any] = {"distance": distance, "num_outputs": num_functions}
    if match:
        Matcher(network, prior, target, points, **matching)

    (match_key, sample_key), history = _split(key), None
    if match:
        matching |= {"num_steps": _recipe.MATCHING_STEPS, "progress": progress}
        matched = match_prior(match_key, network, prior, target, points, **matching)
        prior, history = matched.prior, matched.history
    if loosen:
        prior = _recipe.loosened(network, matched.prior, x[~held], y[~held], classify)
    parts = network, prior, likelihood, x[~held], y[~held]
    posterior = sample_posterior(
        sample_key, *parts, checkpoint=checkpoint, progress=progress, **sampling
    )

    diagnostics = _health.diagnose(posterior, x, y)
    for problem in diagnostics.problems():
        warnings.warn(problem, FitWarning, stacklevel=2)
    stretch = _calibration.stretch(posterior.predict(x[held]), y[held]) if calibrate else 1.0
    return Model(prior, posterior, scaler, history, diagnostics, stretch, x[_health.subset(len(x))])


def _classifies(task: str | None, likelihood: Likelihood | None, y: ArrayLike) -> bool:
    of_labels = isinstance(likelihood, Bernoulli | Categorical)
    task = task or ("classification" if of_labels else "regression")
    _checks.one_of("task", task, ("regression", "classification"))
    classify = task == "classification"
    if isinstance(likelihood, Bernoulli | Categorical | _Noise) and of_labels != classify:
        raise ValueError(
            f"likelihood is {type(likelihood).__name__}, which does not suit task={task!r}. "
            "Labels need Bernoulli or Categorical, and numbers one of the others."
        )
    if not classify and any(isinstance(first, str) for first in np.asarray(y, object).flat[:1]):
        raise ValueError('y holds text. If these are labels, pass task="classification".')
    return classify


def _outputs(
    x: np.ndarray,
    y: np.ndarray,
    classes: tuple[Any, ...] | None,
    network: Network | None,
    likelihood: Likelihood | None,
) -> tuple[Network, Likelihood, int]:
    """A network and a likelihood that suit y, and how many outputs are not about noise."""
    if classes is None:
        table = y.reshape(len(y), -1)
        likelihood = likelihood or _recipe.noise(table, network)
        network = network or _recipe.network(x, likelihood.num_outputs(table.shape[1]), False)
        return network, likelihood, table.shape[1]
    likelihood = likelihood or _recipe.labels(len(classes), network)
    binary = isinstance(likelihood, Bernoulli)
    if binary and len(classes) > 2:
        raise ValueError(f"y has {len(classes)} classes, but Bernoulli has two. Use Categorical.")
    needed = 1 if binary else len(classes)
    network = network or _recipe.network(x, needed, True)
    if network.num_outputs != needed:
        raise ValueError(
            f"network has {network.num_outputs} outputs, but y has {len(classes)} classes, for "
            f"which {type(likelihood).__name__} needs {needed}. Build it with that many."
        )
    return network, likelihood, needed


_SAMPLING_OPTIONS = tuple(inspect.signature(check_options).parameters)
_split = jax.jit(lambda key: tuple(jax.random.split(key)))  # one compilation, not three


def _check_concrete(name: str, instead: str, *values: Any) -> None:
    if _checks.traced(values):
        raise TypeError(f"{name} is host code. Under jit, vmap or grad, use {instead}.")
