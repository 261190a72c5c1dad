"""What inference asks of a likelihood, and what follows from its distribution."""

import contextlib
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax._data import tables
from fprior_jax._data.marks import Marks
from fprior_jax._data.tables import refuse
from fprior_jax.distributions import Distribution, Support
from fprior_jax.prediction import DensityPrediction, Prediction, ShapedPrediction


class Likelihood(Component):
    """An observation model. It may have parameters of its own, sampled with the network's.

    A subclass needs only `distribution`, with `init` and `log_prior` if it has parameters. It then
    has `log_prob` and a full prediction, and can be the noise of `Bounded`, `Correlated` or
    `Mixture`.

    A subclass with only `log_prob` works too. Its predictions have `functions` and `log_prob`, and
    `fit` leaves y in its own units. For summaries such as `mean`, add `predict` and `rescale_y`.

    Example:
        ```python
        class Counts(fp.likelihoods.Likelihood):
            def distribution(self, params, outputs):
                return fp.distributions.Poisson(log_mean=outputs)


        counts = np.random.default_rng(0).poisson(np.exp(1 + y))
        model = fp.fit(key, x, counts, likelihood=Counts(), effort=0.2)
        low, high = model.predict(x).interval(0.9)
        ```
    """

    @property
    def rescale_y(self) -> bool | None:
        """Whether `fit` may shift and scale y to mean 0 and variance 1.

        By default it may if the support of `distribution` is all numbers, which no change of units
        can leave. To choose, set `rescale_y = True` or `False` in the class's body. If a class has
        `predict` and no `distribution`, and leaves it unset, y is rescaled with a warning.
        """
        support = self._support()
        return None if support is None else support.is_real_line

    @property
    def is_conjugate(self) -> bool:
        """Whether y, or its logarithm, is the function plus Gaussian noise with the usual prior.

        The posterior under a GP is then drawn exactly. It is true of `Gaussian` and `LogNormal`,
        and of a subclass that changes neither the density nor the noise's prior.
        """
        return False

    @property
    def _takes_exposure(self) -> bool:
        return False

    @property
    def _takes_gaps(self) -> bool:
        """Whether some of a row's targets may be NaN."""
        return self._has_distribution() and self._inherits(Likelihood, "log_prob")

    def num_outputs(self, num_targets: int) -> int:
        """How many outputs the network needs for a `y` with this many columns."""
        return num_targets

    def init(self, num_targets: int) -> Params:
        """Starting values of its own parameters."""
        return {}

    def log_prior(self, params: Params) -> Array:
        """The log prior density of its own parameters."""
        return jnp.zeros(())

    def hyperparameters(self, params: Params) -> dict[str, Array]:
        """What `Model.hyperparameters` shows of draws of its parameters: (..., targets) by name."""
        return {}

    def _num_targets(self, num_outputs: int) -> int:
        """The inverse of `num_outputs`, or 1 if no number of targets takes so many."""
        counts = range(1, num_outputs + 1)
        return next((count for count in counts if self.num_outputs(count) == num_outputs), 1)

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        """The distribution of y (rows, targets), given one draw's outputs (rows, outputs)."""
        raise NotImplementedError(
            f"likelihood is a {type(self).__name__}, which has no distribution. Give it the method "
            "distribution(self, params, outputs), which returns a fp.distributions.Distribution."
        )

    def log_prob(self, params: Params, outputs: Array, y: Array) -> Array:
        """The log density (rows,) of y (rows, targets), given outputs (rows, outputs)."""
        if self._inherits(Likelihood, "distribution"):
            raise NotImplementedError(
                f"likelihood is a {type(self).__name__}, which has no log_prob. Give it the method "
                "distribution(self, params, outputs), or else log_prob(self, params, outputs, y), "
                "which returns a log density for each row."
            )
        return self._distribution(params, outputs).joint_log_prob(jnp.asarray(y))

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        """The mixture over draws of outputs (chains, draws, points, outputs).

        `params` has the same two leading axes, and `flat` says whether `y` was a vector.
        """
        if self._inherits(Likelihood, "distribution"):
            return DensityPrediction(outputs, self, params)
        return ShapedPrediction.of(self, params, outputs, flat)

    def _inherits(self, kind: type, *methods: str) -> bool:
        """Whether these methods are still those of the class `kind`."""
        return all(getattr(type(self), name) is getattr(kind, name) for name in methods)

    def _has_distribution(self) -> bool:
        """Whether it has one, which no subclass has overruled with another `log_prob`."""
        for kind in type(self).__mro__:
            if {"distribution", "log_prob"} & vars(kind).keys():
                return kind is not Likelihood and "distribution" in vars(kind)
        return False

    def _distribution(self, params: Params, outputs: Array) -> Distribution:
        made = self.distribution(params, outputs)
        name = "what likelihood.distribution returns"
        checks.instance(name, made, Distribution, "fp.distributions.Normal(outputs, 1.0)")
        return made

    def _support(self, *nums_targets: int) -> Support | None:
        """That of its distribution, for the first number of targets that it takes, if any.

        An end that depends on the parameters or the outputs is NaN, as it is for outcomes.
        """
        found = []

        def trace(count: int) -> None:
            outputs = jnp.zeros((1, self.num_outputs(count)))
            own = self._distribution(self.init(count), outputs).support
            is_listed = own.outcomes is not None
            low, high = (np.nan if is_listed or traced(end) else end for end in (own.low, own.high))
            found.append(Support(low, high, own.discrete and not is_listed))

        for count in (nums_targets or (1, 2)) * self._has_distribution():
            # `_check` reports any mistake, once the true number of targets is known.
            with contextlib.suppress(ValueError, TypeError, IndexError):
                jax.eval_shape(partial(trace, count))
                return found[0]
        return None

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
        exposure = tables.exposure(exposure, len(x), keep)
        return (jnp if traced(exposure) else np).log(exposure)

    def _has_predict(self) -> bool:
        return not self._inherits(Likelihood, "predict", "distribution")

    def _is_exact(self, marks: Marks | None) -> bool:
        """Whether a GP's posterior has a closed form, for rows with these marks."""
        return self.is_conjugate and marks is None

    def _marked_log_probs(self, params: Params, outputs: Array, y: Array, marks: Marks) -> Array:
        if not self._has_distribution():
            raise ValueError(
                f"{'y_std' if marks.sides is None else 'censored'} needs a likelihood with a "
                f"distribution function, but {type(self).__name__} has none. Use one for numbers; "
                "if it is your own, give it the method distribution(self, params, outputs)."
            )
        own = self._distribution(params, outputs)
        own = own if marks.errors is None else own.widened(marks.errors)
        terms = own.log_prob(y)
        if marks.sides is not None:
            terms = jnp.where(marks.sides == 0, terms, own.log_tail(y, marks.sides > 0))
        return terms[:, 0]

    def _row_log_probs(
        self, params: Params, outputs: Array, y: Array, marks: Marks | None = None
    ) -> Array:
        """`log_prob` as (rows,), also if it gives a term for each target, or only their total."""
        if marks is not None:
            return self._marked_log_probs(params, outputs, y, marks)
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
        if (support := self._support(y.shape[1])) is not None and not traced(y):
            kind = "whole numbers" if support.discrete else "numbers"
            needs = f"{type(self).__name__} needs {kind} from {support.low} to {support.high}"
            refuse(y, support.excludes(y), needs, "Drop such rows, or use another likelihood.")
        # Tracing raises if a setting does not fit y, or if a user's own `log_prob` is amiss.
        jax.eval_shape(
            lambda outputs, y: self._row_log_probs(self.init(y.shape[1]), outputs, y),
            *(jax.ShapeDtypeStruct((len(y), size), float_type()) for size in (needed, y.shape[1])),
        )

    def _check_marks(self, marks: Marks | None, y: Array) -> None:
        if marks is not None:
            outputs = jax.ShapeDtypeStruct((len(y), self.num_outputs(1)), float_type())
            jax.eval_shape(lambda f: self._row_log_probs(self.init(1), f, y, marks), outputs)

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
