"""A posterior as ArviZ data."""

from typing import Any

import jax
import numpy as np

from fprior_jax._core.types import ArrayLike
from fprior_jax._data.columns import in_order
from fprior_jax.model import Model
from fprior_jax.posterior import Posterior
from fprior_jax.programs import Samples

__all__ = ["to_arviz"]

Groups = dict[str, dict[str, Any]]
_DIMS = {"f": ["point", "output"], "y": ["point"], "targets": ["point", "output"]}


def to_arviz(
    result: Model | Posterior | Samples, x: ArrayLike | None = None, y: ArrayLike | None = None
) -> Any:
    """The draws, for ArviZ's diagnostics, plots and model comparison.

    The group `posterior` holds the likelihood's own parameters and, given x, the function there
    as `f`. Without x it holds the sampled leaves in its place, with "." for "/" in their paths;
    their R-hat means nothing, since a network has symmetries. A model's parameters, such as
    `log_noise`, refer to the standardised data. After NUTS, `sample_stats` holds `diverging`.

    Args:
        result: A model, whose `f` and `y` are in your own units; a posterior; or what
            `programs.infer` returns under NUTS, whose `posterior` is what the program returned.
        x: The points at which to evaluate the function.
        y: Their targets. These add the groups `log_likelihood`, from the likelihood's `log_prob`,
            and `observed_data`, which `arviz.loo` needs; pass the training data for that.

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
    if x is None and y is not None:
        raise ValueError("y was given without x. Pass the inputs that those targets belong to.")
    if isinstance(result, Model | Posterior):
        groups, dims = _of_network(result, x, y), _DIMS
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


def _of_network(result: Model | Posterior, x: ArrayLike | None, y: ArrayLike | None) -> Groups:
    posterior = result.posterior if isinstance(result, Model) else result
    groups: Groups = {"posterior": dict(posterior.likelihood_params)}
    if posterior.sample_stats is not None:
        groups["sample_stats"] = posterior.sample_stats
    if x is None:
        groups["posterior"] |= {k.replace("/", "."): v for k, v in posterior._draws.items()}
        return groups
    groups["posterior"]["f"] = result.predict(x).functions
    if y is not None:
        groups["log_likelihood"] = {"y": result._draw_log_probs(x, y)}
        columns = result.scaler.y_columns if isinstance(result, Model) else result._y_columns
        observed = np.asarray(in_order("y", y, columns))
        flat = observed.size == len(observed)
        groups["observed_data"] = {"y": observed.ravel()} if flat else {"targets": observed}
    return groups


def _of_program(values: list[Any], sample_stats: dict[str, np.ndarray]) -> Groups:
    lead = sample_stats["diverging"].shape
    stacked = jax.tree.map(lambda *v: np.reshape(v, (*lead, *np.shape(v[0]))), *values)
    named = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "value": draws
        for path, draws in jax.tree.leaves_with_path(stacked)
    }
    return {"posterior": named, "sample_stats": sample_stats}
