"""The fitted model."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.labels import class_array
from fprior_jax._data.scaler import Scaler
from fprior_jax.likelihoods._noise import SameNoise
from fprior_jax.model import _calibration, _summary
from fprior_jax.model._diagnostics import Diagnostics
from fprior_jax.model._prior_draws import prior_draws
from fprior_jax.model._recipe import Recipe
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.prediction._base import precise


@saved(prior="part")
class Model(Component):
    """What `fit` returns. It is a pytree, so it can be an argument of your own `jit`.

    Attributes:
        prior: The matched prior. Where the recipe infers scales, it is a hierarchical one whose
            typical `scales` are the matched ones.
        posterior: The draws, which act on standardised data unless `standardize` was False.
        scaler: The standardisation.
        history: The distance to the target at each step of matching, if there was any. For a
            network shaped by its target, it is the root mean square error as each unit is added.
        diagnostics: The checks behind `fit`'s warnings.
        stretch: The factor by which `predict` widens each distribution about its mean. It is 1
            unless `calibrate` found the intervals too wide or too narrow.
        recipe: Every choice that `fit` made. It is None in a model from a version 1 file.
    """

    prior: Any
    posterior: Posterior
    scaler: Scaler
    history: Array | None
    diagnostics: Diagnostics
    stretch: float
    _x: np.ndarray  # the standardised rows that the diagnostics were measured on
    recipe: Recipe | None = None

    @property
    def network(self) -> Network:
        return self.posterior.network

    @property
    def classes(self) -> np.ndarray | None:
        """A classifier's labels, sorted, in the order of its probabilities."""
        return None if self.scaler.classes is None else class_array(self.scaler.classes)

    @property
    def hyperparameters(self) -> dict[str, Array]:
        """Draws (chains, draws, ...) of what was inferred beside the function, by name.

        These are "noise_std" or "dispersion", and the kernel's parameters under a `HierarchicalGP`,
        such as "lengthscale" or "left.period". They are in the target's units, which are the
        data's own with `standardize=False`.
        """
        posterior, found = self.posterior, dict(getattr(self.posterior, "kernel_params", {}))
        names = {"log_dispersion": "dispersion"}
        if isinstance(posterior.likelihood, SameNoise):
            names["log_noise"] = (
                "noise_std" if hasattr(posterior.likelihood, "noise_std") else "noise_scale"
            )
        for name, logs in posterior.likelihood_params.items():
            if name in names:
                draws = (jnp if traced(logs) else np).exp(precise(logs))
                found[names[name]] = draws[..., 0] if posterior._flat else draws
        return found

    def predict(self, x: ArrayLike, *, exposure: ArrayLike | None = None) -> Any:
        """The predictive distribution at x, with x and y both in the data's own units.

        It works on arrays under `jit`, `vmap` and `grad`, in JAX's working precision.

        Args:
            x: The points, in the form of the inputs that were fitted.
            exposure: For counts, a number or one for each point. By default it is 1.

        Returns:
            A `RegressionPrediction`, a `ClassPrediction`, or whatever else the likelihood makes.

        Example:
            ```python
            low, high = model.predict([0.0, 5.0]).interval(0.9)
            slopes = jax.grad(lambda x: model.predict(x).mean().sum())(jnp.array([0.0, 5.0]))
            ```
        """
        prediction = self.posterior.predict(self.scaler.transform_x(x), exposure=exposure)
        is_stretched = traced(self.stretch) or self.stretch != 1
        if is_stretched and _calibration.can_stretch(prediction):
            prediction = _calibration.stretched(prediction, self.stretch)
        return prediction._decoded(self.scaler)

    def prior_predictive(
        self, key: Key, x: ArrayLike, *, exposure: ArrayLike | None = None, num_draws: int = 400
    ) -> Any:
        """What the model expected at x before it saw any y, in the data's own units.

        To see this before any sampling, call `fit` with `prior_only=True`. An inferred noise is
        drawn from its vague prior, so read `interval` and `functions` rather than `std`.

        Args:
            key: A random key.
            x, exposure: As for `predict`.
            num_draws: How many functions to draw.

        Returns:
            A prediction, as from `predict`.

        Example:
            ```python
            fp.plots.prior_predictive(x, model.prior_predictive(key, x), data=(x, y))
            ```
        """
        draws = self._prior_draws(key, (1, checks.count("num_draws", num_draws)))
        return draws.predict(self.scaler.transform_x(x), exposure=exposure)._decoded(self.scaler)

    def _prior_draws(self, key: Key, shape: tuple[int, int]) -> Posterior:
        parts = self.network, self.prior, self.posterior.likelihood
        return prior_draws(key, *parts, shape, len(self.scaler.y_scale), self.posterior._flat)

    def summary(self) -> str:
        """The recipe, and how the fit went."""
        recipe = [] if self.recipe is None else _summary.recipe_lines(self.recipe)
        network = [("network", _summary.outline(self.network))]
        likelihood = [("likelihood", _summary.named(self.posterior.likelihood))]
        return _summary.formatted(recipe or network + likelihood, _summary.outcome_lines(self))

    def _draw_log_probs(self, x: ArrayLike, y: ArrayLike, exposure: ArrayLike = None) -> Array:
        """Each draw's log likelihood of each row, (chains, draws, rows), in y's units."""
        standard = self.scaler.transform_x(x), self.scaler.transform_y(y)
        return self.scaler._density_in_units(self.posterior._draw_log_probs(*standard, exposure))

    def __repr__(self) -> str:
        return f"<Model of {self.scaler.x_shift.size} inputs: see .summary()>"
