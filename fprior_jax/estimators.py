"""`fit` as scikit-learn estimators, for pipelines, cross-validation and joblib."""

import contextlib
import dataclasses
from typing import Any, Self

import jax
import numpy as np

from fprior_jax import model
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, in_order
from fprior_jax._run.process import check_not_forked
from fprior_jax.networks._monotone import signs_of
from fprior_jax.storage._pickling import packed, unpacked

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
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
    match: bool = True
    standardize: bool = True
    num_chains: int | None = None
    progress: bool = False
    random_state: Any = None

    def _fit(self, x: np.ndarray, y: np.ndarray, task: str) -> Self:
        check_not_forked()
        seed = check_random_state(self.random_state).randint(2**31)
        shared = "effort", "hidden", "network", "prior", "target", "likelihood", "match", "progress"
        options = {name: getattr(self, name) for name in shared}
        options["standardize"] = self.standardize
        if self.monotonic is not None:  # x has lost its column names
            signs = signs_of("monotonic", self.monotonic, self._columns, x.shape[1])
            options["monotonic"] = dict(enumerate(signs))
        options |= {} if self.num_chains is None else {"num_chains": self.num_chains}
        self.model_ = model.fit(jax.random.key(seed), x, y, task=task, **options)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"packed": packed(dict(vars(self)))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled the attributes as they were.
        super().__setstate__(unpacked(*state["packed"]) if "packed" in state else state)

    def _summaries(self, X: ArrayLike, *names: str) -> list[np.ndarray]:
        check_is_fitted(self, "model_")
        if not hasattr(self, "feature_names_in_"):  # scikit-learn checks only names that are text
            X = in_order("X", X, self._columns)
        x = _validated(self, X, reset=False)
        # In float64, so that a row's result does not depend on the rows that come with it. A
        # user's own network may not allow that.
        with jax.enable_x64() if self.network is None else contextlib.nullcontext():
            prediction = self.model_.predict(x)
            return [np.array(getattr(prediction, name)()) for name in names]


def _validated(estimator: _Estimator, X: ArrayLike, *y: ArrayLike, **options: Any) -> Any:
    if hasattr(X, "columns"):
        tables.rows("X", X)  # its errors name the column
    if options.get("reset", True):
        estimator._columns = column_names("X", X)
    return validate_data(estimator, X, *y, dtype=np.float64, **options)


class FunctionalPriorRegressor(RegressorMixin, _Estimator):
    """Regression by `fp.fit`. After `fit`, `model_` is the fitted `fp.Model`.

    Args:
        effort, hidden, network, prior, target, likelihood, monotonic, match, standardize,
            num_chains, progress: As for `fp.fit`.
        random_state: An integer, a `RandomState`, or None for NumPy's global one.

    Example:
        ```python
        from fprior_jax.estimators import FunctionalPriorRegressor

        regressor = FunctionalPriorRegressor(effort=0.2, random_state=0).fit(x[:, None], y)
        mean, std = regressor.predict([[0.0], [5.0]], return_std=True)
        ```
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Standardise, match a prior and sample the posterior. y may have several columns."""
        x, y = _validated(self, X, y, y_numeric=True, multi_output=True)
        return self._fit(x, y, "regression")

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

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Standardise, match a prior and sample the posterior."""
        x, y = _validated(self, X, y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return self._fit(x, y, "classification")

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, (rows, classes)."""
        return self._summaries(X, "probs")[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class."""
        index = self.predict_proba(X).argmax(axis=1)
        return self.classes_[index]
