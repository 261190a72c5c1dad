"""One call from a table to calibrated predictions."""

import inspect
import textwrap
import warnings
from typing import Any

import jax
import numpy as np

from fprior_jax import _checks, _health, _recipe, distances, measurement, priors, targets
from fprior_jax._component import Array, ArrayLike, Component, Key
from fprior_jax._health import Diagnostics, FitWarning
from fprior_jax._problem import Problem
from fprior_jax._scaler import Scaler
from fprior_jax.likelihoods import Likelihood
from fprior_jax.matching import Matcher, match_prior
from fprior_jax.networks import Network
from fprior_jax.networks._network import check_network
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import RegressionPrediction
from fprior_jax.sampling import check_options, sample_posterior

__all__ = ["Diagnostics", "FitWarning", "Model", "Scaler", "fit"]


class Model(Component):
    """What `fit` returns.

    Attributes:
        prior: The matched prior.
        posterior: The draws, which act on standardised data.
        scaler: The standardisation.
        history: The distance to the target at each step of matching, if there was any.
        diagnostics: The checks behind `fit`'s warnings.
    """

    prior: Any
    posterior: Posterior
    scaler: Scaler
    history: Array | None
    diagnostics: Diagnostics
    _x: np.ndarray  # the standardised rows that the diagnostics were measured on

    @property
    def network(self) -> Network:
        return self.posterior.network

    def predict(self, x: ArrayLike) -> RegressionPrediction:
        """The predictive distribution at x, in the units of the fitted `y`."""
        _check_concrete("Model.predict", "model.posterior.predict", x)
        prediction = self.posterior.predict(self.scaler.transform_x(x))
        return prediction.replace(units=(self.scaler.y_shift, self.scaler.y_scale))

    def summary(self) -> str:
        """A few lines on what was fitted and how well it went."""
        network, (chains, draws) = self.network, self.posterior.shape
        prediction = self.posterior.predict(self._x).replace(flat=False)
        noise = np.median(prediction.noise_std(), axis=0) * self.scaler.y_scale
        widths = (*network.input_shape, *network.module.hidden, network.num_outputs)
        matched = "not matched"
        if self.history is not None:
            history = np.asarray(self.history)
            first, last = history[:3].mean(), history[-max(1, len(history) // 5) :].mean()
            matched = f"matched in {len(history)} steps, distance {first:.2g} -> {max(last, 0):.2g}"
        mixing = "too few draws to check"
        if self.diagnostics.rhat is not None:
            ess = np.median(prediction.ess())
            mixing = f"median R-hat {self.diagnostics.rhat:.2f}, median ESS {ess:.0f}"
        scales = getattr(self.prior, "scales", {})
        lines = [
            ("network", f"{'-'.join(map(str, widths))}, {network._layout.size:,} parameters"),
            ("prior", f"{type(self.prior).__name__}, {matched}"),
            *(("", f"  {path:<16} scale {float(scale):.3g}") for path, scale in scales.items()),
            ("likelihood", type(self.posterior.likelihood).__name__),
            ("noise", f"median standard deviation {', '.join(f'{std:.3g}' for std in noise)}"),
            ("posterior", f"{chains} chains x {draws} draws, {mixing}"),
            *(("warning", problem) for problem in self.diagnostics.problems()),
        ]
        wrap = {"width": 88, "subsequent_indent": " " * 12}
        return _Text("\n".join(textwrap.fill(f"{name:<12}{text}", **wrap) for name, text in lines))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<Model of {len(self.scaler.x_shift)} inputs: see .summary()>"


class _Text(str):
    """A string that a notebook shows as it is printed."""

    __repr__ = str.__str__


def fit(
    key: Key,
    x: ArrayLike,
    y: ArrayLike,
    *,
    network: Network | None = None,
    prior: priors.Prior | None = None,
    target: targets.Target | None = None,
    points: measurement.Points | None = None,
    distance: distances.Distance | None = None,
    likelihood: Likelihood | None = None,
    match: bool = True,
    standardize: bool = True,
    effort: float = 1.0,
    progress: bool = True,
    **sampling: Any,
) -> Model:
    """Standardise, match a prior, sample the posterior and check the result.

    **Every part that you pass acts on the standardised data**, whose columns have mean 0 and
    variance 1. To state a period or a noise level in your own units, set `standardize=False`.

    Args:
        key: A random key.
        x: Inputs, (rows, inputs) or (rows,): an array, a list or a DataFrame.
        y: Targets, (rows,) or (rows, outputs).
        network: By default two tanh layers, of a width that suits the number of rows.
        prior: Where matching starts; `priors.gaussian(network)` by default.
        target: The prior over functions; `targets.vague_gp(inputs)` by default.
        points: Where to match; `measurement.around_data(x)` by default.
        distance: What to match by; `distances.Energy()` by default, which needs no critic.
        likelihood: `Heteroscedastic` by default, or `Gaussian()` if your network has only as
            many outputs as `y`.
        match: False uses `prior` as it is.
        standardize: Whether to standardise x and y.
        effort: Multiplies the length of the chains: below 1 for speed, above for accuracy.
        progress: Show progress bars.
        **sampling: Options of `sample_posterior`, such as `sampler`, `num_chains`,
            `num_burnin`, `num_draws`, `thinning`, `batch_size` and `mesh`.

    Warns:
        FitWarning: If the chains disagree or the model underfits.

    Raises:
        DivergenceError: If a chain blows up.
    """
    _check_concrete("fit", "match_prior and sample_posterior", _checks.key(key), x, y)
    scaler = Scaler.of(x, y, standardize=standardize)
    x, y = scaler.transform_x(x), scaler.transform_y(y)
    _checks.same_length("x", x, "y", y)
    (num_rows, num_inputs), table = x.shape, y.reshape(len(y), -1)

    if network is not None:
        check_network(network)
    if likelihood is None:
        likelihood = _recipe.likelihood(table, network)
    _checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")
    if network is None:
        network = _recipe.network(num_rows, num_inputs, likelihood.num_outputs(table.shape[1]))
    prior = priors.gaussian(network) if prior is None else prior
    for name in sampling:
        _checks.one_of("each other option of fit", name, _SAMPLING_OPTIONS)
    effort = float(_checks.positive("effort", effort))
    sampling = _recipe.sampling(num_rows, effort, sampling.get("sampler")) | sampling
    check_options(**sampling)  # now, and not after the wait for matching
    Problem.checked(network, prior, likelihood, x, y, None, None)

    target = targets.vague_gp(num_inputs) if target is None else target
    points = measurement.around_data(x) if points is None else points
    distance = distances.Energy() if distance is None else distance
    matching: dict[str, Any] = {"distance": distance, "num_outputs": table.shape[1]}
    if match:
        Matcher(network, prior, target, points, **matching)  # checks them

    match_key, sample_key = _split(key)
    history = None
    if match:
        parts = network, prior, target, points
        matched = match_prior(match_key, *parts, num_steps=150, progress=progress, **matching)
        prior, history = matched.prior, matched.history
    posterior = sample_posterior(
        sample_key, network, prior, likelihood, x, y, progress=progress, **sampling
    )

    diagnostics = _health.diagnose(posterior, x, y)
    for problem in diagnostics.problems():
        warnings.warn(problem, FitWarning, stacklevel=2)
    return Model(prior, posterior, scaler, history, diagnostics, x[_health.subset(num_rows)])


_SAMPLING_OPTIONS = tuple(inspect.signature(check_options).parameters)
_split = jax.jit(lambda key: tuple(jax.random.split(key)))  # one compilation, not three


def _check_concrete(name: str, instead: str, *values: Any) -> None:
    if _checks.traced(values):
        raise TypeError(f"{name} is host code. Under jit, vmap or grad, use {instead}.")
