"""What inference asks of a likelihood, and the prediction that its `log_prob` alone gives."""

from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import in_order
from fprior_jax._data.labels import encode_labels
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction import Prediction
from fprior_jax.prediction._base import observed

Params = dict[str, Array]


class Likelihood(Component):
    """An observation model. It may have parameters of its own, sampled with the network's.

    A subclass needs only `log_prob`. Its predictions then have `functions` and `log_prob`, and
    `fit` leaves y in its own units. For summaries such as `mean`, add `predict` and `rescale_y`.

    Attributes:
        rescale_y: Whether `fit` may shift and scale y to mean 0 and variance 1. Set it in the
            class's body: True for noise around a function, False for counts or positive amounts.
            If a class with `predict` leaves it unset, y is rescaled with a warning.

    Example:
        ```python
        class Poisson(fp.likelihoods.Likelihood):
            def log_prob(self, params, outputs, y):
                return jax.scipy.stats.poisson.logpmf(y, jnp.exp(outputs)).sum(axis=-1)


        counts = np.random.default_rng(0).poisson(np.exp(1 + y))
        model = fp.fit(key, x, counts, likelihood=Poisson(), effort=0.2)
        rates = np.exp(model.predict(x).functions).mean(axis=(0, 1))
        ```
    """

    rescale_y: ClassVar[bool | None] = None
    _takes_exposure: ClassVar[bool] = False
    _takes_gaps: ClassVar[bool] = False  # whether some of a row's targets may be NaN

    def num_outputs(self, num_targets: int) -> int:
        """How many outputs the network needs for a `y` with this many columns."""
        return num_targets

    def init(self, num_targets: int) -> Params:
        """Starting values of its own parameters."""
        return {}

    def log_prior(self, params: Params) -> Array:
        """The log prior density of its own parameters."""
        return jnp.zeros(())

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        """The log density (rows,) of y (rows, targets), given outputs (rows, outputs)."""
        raise NotImplementedError(
            f"likelihood is a {type(self).__name__}, which has no log_prob. Give it the method "
            "log_prob(self, params, outputs, y), which returns a log density for each row."
        )

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        """The mixture over draws of outputs (chains, draws, points, outputs).

        `params` has the same two leading axes, and `flat` says whether `y` was a vector.
        """
        return DensityPrediction(outputs, self, params)

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray | None:
        """y (rows, targets) on the scale of the function, roughly, if that scale is known."""
        return None

    def _adapted(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """With any units of its own set from y (rows, targets), unless they are set already."""
        return self

    def _exactly(self, prediction: Any) -> Prediction:
        """Its prediction, with any limits or outcomes restored that `jit` rounded to float32."""
        return prediction

    def _sized(self, unit: np.ndarray) -> Self:
        """With any noise that it infers expected to suit a `_linked` y of this spread."""
        return self

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        """A draw from the prior of its own parameters or, if that is not known, their start."""
        return self.init(num_targets)

    def _offset(self, exposure: ArrayLike | None, x: Array, keep: Any = None) -> Array | None:
        """What an exposure for each row of x adds to the outputs, (rows, 1)."""
        if exposure is None:
            return None
        if not self._takes_exposure:
            raise ValueError(
                f"exposure is for counts, but the likelihood is {type(self).__name__}. Use "
                "fp.likelihoods.Poisson() or NegativeBinomial(), or leave exposure out."
            )
        if np.ndim(exposure) == 0:
            exposure = checks.positive("exposure", exposure) + np.zeros(len(x))
        exposure = tables.rows("exposure", exposure, keep)
        if exposure.shape != (len(x), 1):
            raise ValueError(
                f"exposure has shape {exposure.shape}, but x has {len(x)} rows. Give one number, "
                "or one for each row."
            )
        xp: Any = jnp if traced(exposure, keep) else np
        exposure = exposure if keep is None else xp.where(keep[:, None], exposure, 1)
        if not traced(exposure) and (exposure <= 0).any():
            row = int(np.argmin(exposure))
            raise ValueError(
                f"exposure must be positive, but is {exposure[row, 0]:g} in row {row}. "
                "Drop such rows."
            )
        return xp.log(exposure)

    def _has_predict(self) -> bool:
        return type(self).predict is not Likelihood.predict

    def _row_log_probs(self, params: Params, outputs: Array, y: Array) -> Array:
        """`log_prob` as (rows,), also if it gives a term for each target, or only their total."""
        terms = self.log_prob(params, outputs, y)
        if jnp.shape(terms) == ():
            return jax.vmap(self.log_prob, (None, 0, 0))(params, outputs[:, None], y[:, None])
        if terms.shape not in ((len(y),), (len(y), 1), y.shape, outputs.shape):
            raise ValueError(
                f"likelihood.log_prob returned shape {terms.shape} for outputs {outputs.shape} and "
                f"y {y.shape}. It must return (rows,); check that the two do not broadcast."
            )
        return terms if terms.ndim == 1 else terms.sum(axis=1)

    def _check(self, num_outputs: int, y: Array) -> None:
        """That a network with so many outputs, and y (rows, targets), suit this likelihood."""
        needed = self.num_outputs(y.shape[1])
        if num_outputs != needed:
            raise ValueError(
                f"network has {num_outputs} outputs, but the {type(self).__name__} "
                f"likelihood needs {needed} for a y with {y.shape[1]} columns. "
                f"Build the network with num_outputs={needed}."
            )
        if not self._takes_gaps:
            needs = f"the {type(self).__name__} likelihood needs every target"
            refuse(y, y != y, needs, "Drop such rows, or leave the likelihood to fit.")
        # Tracing raises if a setting does not fit y, or if a user's own `log_prob` is amiss.
        jax.eval_shape(
            lambda outputs, y: self._row_log_probs(self.init(y.shape[1]), outputs, y),
            *(jax.ShapeDtypeStruct((len(y), size), float_type()) for size in (needed, y.shape[1])),
        )

    def _trial_prediction(self, num_outputs: int, y: Array) -> Prediction:
        """The shapes of a prediction, which show a mistake in `predict` before any sampling."""

        def predict() -> Prediction:
            params = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None, None], self.init(y.shape[1]))
            return self.predict(params, jnp.zeros((1, 1, len(y), num_outputs)), False)

        prediction = jax.eval_shape(predict)
        checks.instance(
            "what likelihood.predict returns", prediction, Prediction, "a subclass of it"
        )
        return prediction


def refuse(y: Array, wrong: Array, needs: str, remedy: str) -> None:
    if not traced(y) and np.any(wrong):
        row = int(np.argwhere(wrong)[0, 0])
        raise ValueError(f"y holds {y[wrong][0]:g} in row {row}, but {needs}. {remedy}")


def check_likelihood(likelihood: Any) -> None:
    checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")


class DensityPrediction(Prediction):
    """The mixture over draws of a likelihood's `log_prob`. Its `functions` are the outputs."""

    likelihood: Likelihood
    params: Params
    columns: tuple[Any, ...] = static(default=())
    classes: tuple[Any, ...] | None = static(default=None)

    def log_prob(self, y: ArrayLike) -> Array:
        terms = self._draw_log_probs(y)
        return jax.nn.logsumexp(terms, axis=(0, 1)) - jnp.log(terms.shape[0] * terms.shape[1])

    def _draw_log_probs(self, y: ArrayLike) -> Array:
        """Each draw's log density, (chains, draws, points)."""
        y = (
            in_order("y", y, self.columns)
            if self.classes is None
            else encode_labels(y, self.classes)
        )
        _, _, num_points, num_outputs = self._shape()
        table = tables.targets(y, gaps=True)[0]
        table = observed(table, (), num_points, table.shape[1], gaps=True)
        self.likelihood._check(num_outputs, table)
        return self._over_draws(tables.working("y", table))

    @jax.jit
    def _over_draws(self, y: Array) -> Array:
        one_chain = jax.vmap(self.likelihood._row_log_probs, (0, 0, None))
        return jax.vmap(one_chain, (0, 0, None))(self.params, self.values, y)

    def _decoded(self, scaler: Scaler) -> "DensityPrediction":
        return self.replace(columns=scaler.y_columns, classes=scaler.classes)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"The prediction has no {name!r}, because its likelihood has only log_prob. Use "
            "functions and log_prob, or give the likelihood a predict method."
        )
