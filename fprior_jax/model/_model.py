"""The fitted model."""

from typing import Any

import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data.labels import class_array
from fprior_jax._data.scaler import Scaler
from fprior_jax.model import _calibration, _summary
from fprior_jax.model._diagnostics import Diagnostics
from fprior_jax.model._recipe import Recipe
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import RegressionPrediction


@saved(prior="part")
class Model(Component):
    """What `fit` returns. It is a pytree, so it can be an argument of your own `jit`.

    Attributes:
        prior: The matched prior. Where the recipe infers scales, it is a hierarchical one whose
            typical `scales` are the matched ones.
        posterior: The draws, which act on standardised data.
        scaler: The standardisation.
        history: The distance to the target at each step of matching, if there was any.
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

    def predict(self, x: ArrayLike) -> Any:
        """The predictive distribution at x, with x and y both in the data's own units.

        It works on arrays under `jit`, `vmap` and `grad`, in JAX's working precision.

        Returns:
            A `RegressionPrediction`, a `ClassPrediction`, or whatever else the likelihood makes.

        Example:
            ```python
            low, high = model.predict([0.0, 5.0]).interval(0.9)
            slopes = jax.grad(lambda x: model.predict(x).mean().sum())(jnp.array([0.0, 5.0]))
            ```
        """
        prediction = self.posterior.predict(self.scaler.transform_x(x))
        is_stretched = traced(self.stretch) or self.stretch != 1
        if is_stretched and isinstance(prediction, RegressionPrediction):
            prediction = _calibration.stretched(prediction, self.stretch)
        return prediction._decoded(self.scaler)

    def summary(self) -> str:
        """The recipe, and how the fit went."""
        recipe = [] if self.recipe is None else _summary.recipe_lines(self.recipe)
        network = [("network", _summary.outline(self.network))]
        likelihood = [("likelihood", _summary.named(self.posterior.likelihood))]
        return _summary.formatted(recipe or network + likelihood, _summary.outcome_lines(self))

    def _draw_log_probs(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Each draw's log likelihood of each row, (chains, draws, rows), in y's units."""
        standard = self.scaler.transform_x(x), self.scaler.transform_y(y)
        return self.scaler._density_in_units(self.posterior._draw_log_probs(*standard))

    def __repr__(self) -> str:
        return f"<Model of {self.scaler.x_shift.size} inputs: see .summary()>"
