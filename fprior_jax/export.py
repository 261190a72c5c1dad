"""A posterior as ArviZ data."""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from fprior_jax._core.errors import FitWarning
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import in_order
from fprior_jax._data.labels import class_array, encode_labels
from fprior_jax._data.marks import Marks
from fprior_jax.model import Model
from fprior_jax.networks import SHOCKS
from fprior_jax.posterior import Posterior
from fprior_jax.priors import FlatPrior
from fprior_jax.programs import Samples

__all__ = ["to_arviz"]

Groups = dict[str, dict[str, Any]]
_DIMS = {"f": ["point", "output"], "y": ["point"], "targets": ["point", "output"]}


def to_arviz(
    result: Model | Posterior | Samples,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
) -> Any:
    """The draws, for ArviZ's diagnostics, plots and model comparison.

    The group `posterior` holds the parameters of the likelihood and of any kernel or law, and the
    function at x as `f`. Without x it holds the sampled leaves in f's place, with "." for "/" in
    their paths; their R-hat means nothing, since a network has symmetries. A likelihood's, such as
    `log_noise`, refer to any standardised data. `sample_stats` holds any `diverging`.

    Given x, `posterior_predictive` holds a new y under each draw, and for a model `prior` and
    `prior_predictive` hold the same under the prior. Their noise is seeded by the draws themselves.
    Observations are named `y`, or `targets` if a row has several. Each of those is scored given
    the rest of its row, unless the likelihood cannot take gaps. A label that is not a number is
    given as its position in `model.classes`.

    Args:
        result: A model, whose `f` and `y` are in your own units; a posterior; or what
            `programs.infer` returns under NUTS, whose `posterior` is what the program returned.
        x: The points at which to evaluate the function.
        y: Their targets. These add the groups `log_likelihood`, from the likelihood's `log_prob`,
            and `observed_data`, which `arviz.loo` needs; pass the training data for that.
        exposure, censored, y_std: As for `fit`, for each point.

    Returns:
        An `InferenceData`, or from ArviZ 1.0 on a `DataTree`.

    Example:
        ```python
        import arviz

        print(arviz.loo(fp.to_arviz(model, x, y)))
        ```
    """
    try:
        import arviz
    except ImportError as error:
        raise ImportError("fp.to_arviz needs ArviZ: pip install arviz") from error
    by_row = {"exposure": exposure, "censored": censored, "y_std": y_std}
    tables.same_index(x, y=y, **by_row)
    if x is None and y is not None:
        raise ValueError("y was given without x. Pass the inputs that those targets belong to.")
    recipe = result.recipe if isinstance(result, Model) else None
    for name, values in by_row.items():
        if y is not None and values is None and recipe and name in recipe.given:
            raise ValueError(f"The model was fitted with {name}. Pass that of y as {name}= too.")
    if y is not None and recipe and recipe.scaler.encoder and recipe.scaler.encoder.pooled:
        warnings.warn(
            "The model has pooled effects of levels, which have seen every training row's y. So "
            "LOO on those rows is optimistic; compare models on held-out rows.",
            FitWarning,
            stacklevel=2,
        )
    if isinstance(result, Model | Posterior):
        groups, dims = _of_network(result, x, y, **by_row), _DIMS
    elif isinstance(result, Samples) and result.sample_stats is not None and x is None:
        groups, dims = _of_program(result.values, result.sample_stats), {}
    else:
        raise TypeError(
            "result must be a Model, a Posterior or, without x, a program's samples by NUTS, "
            f"but got {type(result).__name__}."
        )
    groups = {name: {k: np.asarray(v) for k, v in group.items()} for name, group in groups.items()}
    from_dict: Any = arviz.from_dict
    if arviz.__version__.startswith("0."):  # the only one for Python 3.11
        return from_dict(**groups, dims=dims)
    return from_dict(groups, dims=dims)


def _of_network(
    result: Model | Posterior, x: ArrayLike, y: ArrayLike, exposure: ArrayLike, **marks: ArrayLike
) -> Groups:
    posterior = result.posterior if isinstance(result, Model) else result
    groups: Groups = {"posterior": posterior.likelihood_params | posterior._parameters()}
    if posterior.sample_stats is not None:
        groups["sample_stats"] = posterior.sample_stats
    if x is None:
        weights = {k: v for k, v in posterior._draws.items() if not k.endswith(SHOCKS)}
        groups["posterior"] |= {k.replace("/", "."): v for k, v in weights.items()}
        return groups
    predictions = {"posterior": result.predict(x, exposure=exposure)}
    seed = zlib.crc32(np.asarray(predictions["posterior"].values[..., 0, :]).tobytes()) // 2
    prior_key, noise_key = jax.random.split(jax.random.key(seed))
    if isinstance(result, Model) and not isinstance(result.prior, FlatPrior):
        draws = result._prior_draws(prior_key, posterior.shape)
        groups["prior"] = draws.likelihood_params | draws._parameters()
        predictions["prior"] = result.replace(posterior=draws).predict(x, exposure=exposure)
    classes = result.scaler.classes if isinstance(result, Model) else None
    for name, prediction in predictions.items():
        groups[name]["f"] = prediction.functions
        if (bars := Marks.of(None, marks["y_std"], prediction.values[0, 0])) is not None:
            prediction = prediction._measured(bars.errors)
        if (new := prediction._observe(noise_key)) is not None:
            groups[f"{name}_predictive"] = _named(_as_numbers(new, classes), 3)
    if y is not None:
        columns = result.scaler.y_columns if isinstance(result, Model) else result._y_columns
        groups["observed_data"] = _named(_as_numbers(in_order("y", y, columns), classes), 1)
        rows, targets = (
            result._draw_log_probs(x, y, exposure, **marks),
            groups["observed_data"].get("targets"),
        )
        groups["log_likelihood"] = {"y": rows}
        if targets is not None and posterior.likelihood._takes_gaps:
            score = partial(result._draw_log_probs, x, exposure=exposure)
            groups["log_likelihood"] = {"targets": _by_target(score, targets.astype(float), rows)}
    return groups


def _by_target(score: Callable[[np.ndarray], Array], y: np.ndarray, rows: Array) -> np.ndarray:
    """Each value's log density given the rest of its row. ArviZ leaves out one value at a time."""

    def given_the_rest(is_target: np.ndarray) -> Array:
        rest = np.where(is_target, np.nan, y)
        is_alone = np.asarray(np.isnan(rest).all(axis=1))
        return rows - np.where(is_alone, 0, score(np.where(is_alone[:, None], y, rest)))

    return np.stack([given_the_rest(each) for each in np.eye(y.shape[1], dtype=bool)], axis=-1)


def _as_numbers(y: ArrayLike, classes: tuple[Any, ...] | None) -> np.ndarray:
    """ArviZ's plots compute with observations, so other labels become their places."""
    if classes is None or class_array(classes).dtype.kind in "iuf":
        return np.asarray(y)
    return np.reshape(encode_labels(y if np.ndim(y) < 2 else np.ravel(y), classes), np.shape(y))


def _named(values: np.ndarray, ndim: int) -> dict[str, np.ndarray]:
    """Observations as "y" if each is one number, which leaves `ndim` axes; or as "targets"."""
    is_flat = values.shape[ndim:] in ((), (1,))
    return {"y": values.reshape(values.shape[:ndim])} if is_flat else {"targets": values}


def _of_program(values: list[Any], sample_stats: dict[str, np.ndarray]) -> Groups:
    lead = sample_stats["diverging"].shape
    stacked = jax.tree.map(lambda *v: np.reshape(v, (*lead, *np.shape(v[0]))), *values)
    named = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "value": draws
        for path, draws in jax.tree.leaves_with_path(stacked)
    }
    return {"posterior": named, "sample_stats": sample_stats}
