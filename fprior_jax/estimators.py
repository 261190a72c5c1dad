"""`fit` as scikit-learn estimators, for pipelines, cross-validation and joblib."""

import contextlib
import dataclasses
from typing import Any, Self

import jax
import numpy as np

from fprior_jax import model
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames, tables
from fprior_jax._data.labels import missing_labels
from fprior_jax._run.process import check_not_forked
from fprior_jax.storage import packed, unpacked_estimator

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import assert_all_finite, check_array, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("fprior_jax.estimators needs: pip install scikit-learn") from error

__all__ = ["FunctionalPriorClassifier", "FunctionalPriorRegressor"]


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):
    effort: float = 1.0
    hidden: tuple[int, ...] | None = None
    network: Any = None
    prior: Any = None
    target: Any = None
    likelihood: Any = None
    monotonic: Any = None
    columns: Any = None
    match: bool = True
    correct: bool | None = None
    standardize: bool | None = None
    num_chains: int | None = None
    progress: bool = False
    random_state: Any = None

    def _fit(self, x: ArrayLike, y: ArrayLike, task: str, sample_weight: ArrayLike) -> Self:
        check_not_forked()
        seed = check_random_state(self.random_state).randint(2**31)
        shared = "effort", "hidden", "network", "prior", "target", "likelihood", "match", "progress"
        options = {name: getattr(self, name) for name in shared}
        options |= {
            name: getattr(self, name) for name in ("correct", "standardize", "monotonic", "columns")
        }
        options["sample_weight"] = sample_weight
        options |= {} if self.num_chains is None else {"num_chains": self.num_chains}
        self.model_ = model.fit(jax.random.key(seed), x, y, task=task, **options)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"packed": packed(dict(vars(self)))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpacked_estimator(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _summaries(self, X: ArrayLike, *names: str) -> list[np.ndarray]:
        check_is_fitted(self, "model_")
        x = X if frames.is_table(X) else _validated(self, X, reset=False)
        # In float64, so that a row's result does not depend on the rows that come with it. A
        # user's own network may not allow that.
        with jax.enable_x64() if self.network is None else contextlib.nullcontext():
            prediction = self.model_.predict(x)
            return [np.array(getattr(prediction, name)()) for name in names]


def _validated(estimator: _Estimator, X: ArrayLike, reset: bool = True) -> Any:
    """A table as it is, or else an array that may hold text and gaps."""
    if frames.is_table(X) and hasattr(X, "columns"):
        return validate_data(estimator, X, skip_check_array=True)
    X = np.array(X, object) if isinstance(X, list) and np.array(X).dtype.kind == "U" else X
    return validate_data(estimator, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")


def _validated_targets(estimator: _Estimator, y: ArrayLike) -> np.ndarray:
    if y is None:
        validate_data(estimator, y=y)  # raises scikit-learn's own error
    return check_array(
        y, ensure_2d=False, dtype=np.float64, ensure_all_finite="allow-nan", input_name="y"
    )


class FunctionalPriorRegressor(RegressorMixin, _Estimator):
    """Regression by `fp.fit`. After `fit`, `model_` is the fitted `fp.Model`.

    Args:
        effort, hidden, network, prior, target, likelihood, monotonic, columns, match, correct,
            standardize, num_chains, progress: As for `fp.fit`.
        random_state: An integer, a `RandomState`, or None for NumPy's global one.

    Example:
        ```python
        from fprior_jax.estimators import FunctionalPriorRegressor

        regressor = FunctionalPriorRegressor(effort=0.2, random_state=0).fit(x[:, None], y)
        mean, std = regressor.predict([[0.0], [5.0]], return_std=True)
        ```
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Read the table, match a prior and sample the posterior. y may have several columns."""
        x, numbers = _validated(self, X), _validated_targets(self, y)
        if numbers.ndim == 1 or numbers.shape[1] == 1:  # only some of several may be missing
            assert_all_finite(numbers, input_name="y")
        return self._fit(x, y if frames.is_table(y) else numbers, "regression", sample_weight)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean and, if asked for, the standard deviation with noise included."""
        return (
            tuple(self._summaries(X, "mean", "std"))
            if return_std
            else self._summaries(X, "mean")[0]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class FunctionalPriorClassifier(ClassifierMixin, _Estimator):
    """Classification by `fp.fit`, with the arguments of `FunctionalPriorRegressor`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Read the table, match a prior and sample the posterior."""
        tables.same_index(X, y=y)
        if frames.is_table(y) and (gaps := missing_labels(y)).any():  # NumPy may hide them
            raise ValueError(f"y is missing in row {gaps.argmax()}. Leave out such rows.")
        y = validate_data(self, y=y)
        check_classification_targets(y)
        self._fit(_validated(self, X), y, "classification", sample_weight)
        classes = np.unique(y)  # less any whose rows all have a weight of zero
        self.classes_ = classes[np.isin(classes, np.array(self.model_.classes, classes.dtype))]
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, (rows, classes)."""
        return self._summaries(X, "probs")[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class."""
        index = self.predict_proba(X).argmax(axis=1)
        return self.classes_[index]
