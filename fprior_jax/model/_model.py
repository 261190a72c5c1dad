"""The fitted model."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.errors import warn
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import inside_transformation, traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.dataset import BY_ROW
from fprior_jax._data.encoder import Codes
from fprior_jax._data.labels import class_array
from fprior_jax._data.marks import Marks
from fprior_jax._data.scaler import Scaler
from fprior_jax._run.process import check_not_forked
from fprior_jax.model import _calibration, _components, _explanations, _novelty, _outcome, _summary
from fprior_jax.model._diagnostics import Diagnostics, checked_rows, diagnose
from fprior_jax.model._explanations import Dependence, Importance
from fprior_jax.model._matching import Matched
from fprior_jax.model._novelty import Novelty
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._refit import refitted
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import Conformal, RegressionPrediction, TermPrediction
from fprior_jax.solvers import PriorOnly
from fprior_jax.tables import Rows


@saved(prior="part")
class Model(Component):
    """What `fit` returns. It is a pytree, so it can be an argument of your own `jit`.

    Attributes:
        prior: The matched prior. Where the recipe infers scales, those are further weights of the
            network, around the matched `scales`.
        posterior: The draws, which act in the units that `scaler` gives.
        scaler: The standardisation, and how each column was read.
        history: The distance to the target at each step of matching, if there was any. For a
            network shaped by its target, it is the root mean square error as each basis
            function is added.
        diagnostics: The checks behind `fit`'s warnings.
        recipe: What made it, and makes it again. It is None for a model of your own parts.
    """

    prior: Any
    posterior: Posterior
    scaler: Scaler
    history: Array | None
    diagnostics: Diagnostics
    _x: np.ndarray  # the standardised rows that the diagnostics were measured on
    recipe: Recipe | None = None
    _conformal: Conformal | Array | None = None  # for classes, the sorted scores

    @classmethod
    def of(
        cls, rows: Rows, prior: Any, posterior: Posterior, *, recipe: Recipe | None = None
    ) -> "Model":
        """The model of a posterior that was fitted to `rows`. It checks the fit, as `fit` does.

        Args:
            rows: What `tables.encode` or `Recipe.encode` returned.
            prior: The posterior's prior, or the `Matched` that holds it.
            posterior: The draws.
            recipe: What made them. The model can then `refit`, and is calibrated on any rows that
                the recipe holds out.

        Example:
            ```python
            rows = fp.tables.encode(x, y)
            parts = network, prior, fp.likelihoods.Gaussian(), rows.x, rows.y
            model = fp.Model.of(rows, prior, fp.sample_posterior(key, *parts))
            ```
        """
        checks.instance("rows", rows, Rows, "fp.tables.encode(x, y)")
        checks.instance("posterior", posterior, Posterior, "fp.sample_posterior(...)")
        matched = prior if isinstance(prior, Matched) else Matched(posterior.network, prior)
        held = np.zeros(len(rows), bool) if recipe is None else recipe.held_out(rows)
        diagnostics = diagnose(posterior, rows, _outcome.pads_rows(posterior, recipe))
        diagnostics = diagnostics.replace(fidelity=matched.fidelity)
        for problem in diagnostics.problems():
            warn(problem)
        diagnostics = diagnostics.replace(
            log_evidence=_components.log_evidence(posterior, rows[~held])
        )
        history = jax.device_put((posterior.report or {}).get("history", matched.history))
        if recipe is not None:
            given = {*recipe.given} - {*BY_ROW} | {*rows._data.by_row}
            recipe = recipe.replace(
                scaler=rows.scaler,
                given=tuple(sorted(given)),
                num_rows=len(rows),
                options=recipe.options,
            )
        checked = rows.x[checked_rows(held)]
        model = cls(matched.prior, posterior, rows.scaler, history, diagnostics, checked, recipe)
        held &= ~np.isnan(rows.y.reshape(len(rows), -1)).any(axis=1)
        return model._calibrated(rows[held]) if held.any() else model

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

        These are the likelihood's, such as "noise_std" or "dispersion"; a law's parameters; and the
        kernel's under a `HierarchicalGP`, such as "lengthscale" or "left.period". They are in the
        target's units, which are the data's own for a stated target.
        """
        posterior, found = self.posterior, dict(self.posterior._parameters())
        for name, draws in posterior.likelihood.hyperparameters(
            posterior.likelihood_params
        ).items():
            found[f"likelihood.{name}" if name in found else name] = (
                draws[..., 0] if posterior._flat else draws
            )
        return found

    @property
    def log_evidence(self) -> float | None:
        """The log density of the training y under the prior, in y's units: higher is better.

        It is exact for a GP under Gaussian or log-normal noise. For a law, a simulator, unknown
        kernel parameters or another likelihood, it is estimated by importance sampling. It is None
        where that fails, and for a network whose weights need a Markov chain.
        """
        return self.diagnostics.log_evidence

    def components(self, x: ArrayLike) -> dict[str, TermPrediction]:
        """The function at x, taken apart into the terms of the target and its "mean".

        Under each draw, their `functions` add up to the model's. Terms that the data cannot tell
        apart, such as two that can both hold a level, have wide bands that cancel in the sum.

        Returns:
            A prediction without noise for each term, under a name such as "Periodic(date)", "law"
            or "unknown". `fp.plots.components` draws them.

        Example:
            ```python
            kernel = fp.kernels.Periodic(2.0) + fp.kernels.RBF(5.0)
            parts = fp.fit(key, x, y, target=fp.targets.GP(kernel)).components(x)
            low, high = parts["Periodic"].interval(0.9)
            ```
        """
        return _components.components(self, x)

    def predict(
        self, x: ArrayLike, *, exposure: ArrayLike | None = None, y_std: ArrayLike | None = None
    ) -> Any:
        """The predictive distribution at x, with x and y both in the data's own units.

        It works on arrays under `jit`, `vmap` and `grad`, in JAX's working precision.

        Args:
            x: The points, in the form of the inputs that were fitted. A new level or a gap is no
                error, and widens the prediction.
            exposure: For counts, a number or one for each point. By default it is 1.
            y_std: The error bars of the measurements to be predicted. By default they have none.

        Returns:
            A `RegressionPrediction`, a `ClassPrediction`, or whatever else the likelihood makes.

        Example:
            ```python
            low, high = model.predict([0.0, 5.0]).interval(0.9)
            slopes = jax.grad(lambda x: model.predict(x).mean().sum())(jnp.array([0.0, 5.0]))
            ```
        """
        inputs, detail = self.scaler._inputs(x), self.scaler._detail(x)
        prediction = self.posterior._predict(*inputs, exposure, detail)
        prediction = prediction._decoded(self.scaler)
        shaped = np.empty(prediction.values.shape[2:3] + self.scaler.y_scale.shape)
        if (marks := Marks.of(None, y_std, shaped)) is not None:
            checks.instance(
                "with y_std, the prediction", prediction, RegressionPrediction, "of numbers"
            )
            prediction = prediction._measured(marks.errors)
        if self._conformal is None:
            return prediction
        return prediction.replace(_calibration=self._conformal)

    def refit(
        self,
        key: Key,
        x: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        effort: float = 1.0,
        progress: bool = True,
    ) -> "Model":
        """The model of more rows, from its chains carried on for a fifth as long, or more.

        The recipe and the matched prior are kept. A network that is shaped by its target has no
        chains to wait for, and is fitted anew to that target, without any `points`. A corrected
        network is corrected anew in the same way, and gets new chains of the first ones' length.

        If `fit` would now read the table differently, as when a column has a new level or starts
        to vary, or if y has lost its shape, the result is a new `fit` with the first one's options.
        Under a stated part or an altered recipe, the columns are always read as before.

        Args:
            key: A random key.
            x, y: All the rows: those that were fitted, followed by the new ones.
            sample_weight, exposure, censored, y_std, mask, progress: As for `fit`, for all the
                rows. Any with a value for each row that the model was fitted with must be passed
                again.
            effort: Multiplies the length of the chains. Raise it if the new rows change much.

        Returns:
            A new `Model`. Anything that `conformalize` added must be added again.

        Example:
            ```python
            model = fp.fit(key, x[:40], y[:40], effort=0.2).refit(key, x, y)
            ```
        """
        check_not_forked()
        if inside_transformation(checks.key(key), self, x, y):
            raise TypeError("refit is host code. Under jit or vmap, give sample_posterior a state.")
        by_row = {"mask": mask, "sample_weight": sample_weight, "exposure": exposure}
        by_row |= {"censored": censored, "y_std": y_std}
        effort = float(checks.positive("effort", effort))
        rows, recipe, matched, posterior = refitted(self, key, x, y, by_row, effort, progress)
        return Model.of(rows, matched, posterior, recipe=recipe)

    def encode(self, x: ArrayLike) -> Codes:
        """A table with text, dates or gaps as a pytree, which `predict` takes under `jit`.

        Its `values` have one number for each cell, so `grad` gives a slope for each numeric column.
        """
        if self.scaler.encoder is None:
            raise ValueError("The model reads only arrays of numbers. Pass those to predict.")
        codes = self.scaler.encoder.read(x, self.scaler.columns)
        if traced(codes):
            return codes
        return codes.replace(remainders=np.nan_to_num(codes.values - rounded(codes.values)))

    def conformalize(
        self, x: ArrayLike, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> "Model":
        """The same model, with intervals or sets of classes calibrated on rows that it never saw.

        If new rows are exchangeable with these n, then `interval(level)` or `sets(level)` holds y
        with a probability of at least `level`, for any level up to n / (n + 1), however wrong the
        model is. That is an average over inputs. Draws, quantiles and densities do not change.

        Args:
            x, y: The held-out rows.
            exposure: For counts, theirs.

        Example:
            ```python
            model = fp.fit(key, x[::2], y[::2], effort=0.2).conformalize(x[1::2], y[1::2])
            low, high = model.predict([0.0, 5.0]).interval(0.9)
            ```

        References:
            - Romano, Patterson and Candès (2019), *Conformalized Quantile Regression*.
            - Sadinle, Lei and Wasserman (2019), *Least Ambiguous Set-Valued Classifiers*.
        """
        tables.same_index(x, y=y, exposure=exposure)
        prediction = self.predict(x, exposure=exposure)
        _calibration.check_can_calibrate("conformalize", prediction)
        return self._conformalized(prediction, y, exposure)

    def _calibrated(self, held: Rows) -> "Model":
        y = held._data.y if self.classes is None else self.classes[held.y]
        prediction = self.posterior.predict(held.x, exposure=held.exposure)._decoded(self.scaler)
        calibration: Any = getattr(self.recipe, "calibration", None)
        if (
            calibration.always
            or self.classes is not None
            or _calibration.clearly_misses(prediction, y)
        ):
            return self._conformalized(prediction, y, held.exposure)
        return self

    def _conformalized(self, prediction: Any, y: ArrayLike, exposure: ArrayLike | None) -> "Model":
        usual = None if exposure is None else float(np.median(exposure))
        training = self.posterior.predict(self._x, exposure=usual)._decoded(self.scaler)
        return self.replace(_conformal=_calibration.calibration_of(prediction, y, training))

    def novelty(self, x: ArrayLike) -> Novelty:
        """How far each row lies from the training rows, and which columns put it there.

        Args:
            x: The rows, as for `predict`.

        Returns:
            A `Novelty`, which prints the most novel rows.

        Example:
            ```python
            print(model.novelty([0.0, 50.0]))
            ```
        """
        return _novelty.novelty(self, x)

    def importance(self, key: Key, x: ArrayLike, *, num_rows: int = 300) -> Importance:
        """How much each column matters, under each draw: its total Sobol index.

        That is half the mean squared change in the function when the column is taken from another
        row, over the function's variance. Columns that move together share their credit, and wide
        bands then show that the data cannot tell which of them matters.

        Args:
            key: A random key.
            x: Rows like the training rows.
            num_rows: How many of them to use.

        Returns:
            An `Importance`, which prints as a table and which `fp.plots.importance` draws.

        Example:
            ```python
            print(model.importance(key, x))
            ```
        """
        return _explanations.importance(self, key, x, num_rows)

    def partial_dependence(
        self, x: ArrayLike, column: Hashable, *, grid: ArrayLike | None = None, num_rows: int = 100
    ) -> Dependence:
        """The mean prediction over rows as one column is set to each of some values, by draw.

        Args:
            x: Rows like the training rows.
            column: Its name or its position.
            grid: The values. By default 25 over the column's range, or its 20 commonest levels.
            num_rows: How many rows to average over.

        Returns:
            A `Dependence`, with `mean` and `interval`, which `fp.plots.partial_dependence` draws.

        Example:
            ```python
            fp.plots.partial_dependence(model.partial_dependence(x, 0))
            ```
        """
        return _explanations.partial_dependence(self, x, column, grid, num_rows)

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
        return draws._predict(*self.scaler._inputs(x), exposure)._decoded(self.scaler)

    def _prior_draws(self, key: Key, shape: tuple[int, int]) -> Posterior:
        parts = self.network, self.prior, self.posterior.likelihood
        solver = PriorOnly(num_chains=shape[0], num_draws=shape[1])
        return solver.draw(key, *parts, len(self.scaler.y_scale), self.posterior._flat)

    def summary(self) -> str:
        """The recipe, and how the fit went."""
        recipe = [] if self.recipe is None else _summary.recipe_lines(self.recipe, self.posterior)
        network = [("network", _summary.outline(self.network))]
        likelihood = [("likelihood", _summary.named(self.posterior.likelihood))]
        return _summary.formatted(recipe or network + likelihood, _outcome.outcome_lines(self))

    def _draw_log_probs(
        self, x: ArrayLike, y: ArrayLike, exposure: ArrayLike = None, **marked: ArrayLike
    ) -> Array:
        """Each draw's log likelihood of each row, (chains, draws, rows), in y's units."""
        y = self.scaler.transform_y(y)
        density = self.posterior._predict(*self.scaler._inputs(x), exposure, density_only=True)
        marks = Marks.of(marked.get("censored"), marked.get("y_std"), y.reshape(len(y), -1))
        options = {} if marks is None else marks.in_unit(self.scaler.y_scale).options()
        terms = density._draw_log_probs(y, **options)
        return self.scaler._density_in_units(terms, y if marks is None else marks.exact(y))

    def __repr__(self) -> str:
        return f"<Model of {self.scaler.x_shift.size} inputs: see .summary()>"
