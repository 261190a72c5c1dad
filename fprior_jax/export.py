"""A posterior as ArviZ data."""

from typing import Any

import numpy as np

from fprior_jax import _checks
from fprior_jax._component import ArrayLike
from fprior_jax.model import Model
from fprior_jax.posterior import Posterior

__all__ = ["to_arviz"]


def to_arviz(
    result: Model | Posterior, x: ArrayLike | None = None, y: ArrayLike | None = None
) -> Any:
    """The draws, for ArviZ's diagnostics, plots and model comparison.

    The group `posterior` holds the likelihood's own parameters and, given x, the function there
    as `f`. Without x it holds the sampled leaves in its place, with "." for "/" in their paths;
    their R-hat means nothing, since a network has symmetries. A model's parameters, such as
    `log_noise`, refer to the standardised data.

    Args:
        result: A model, whose `f` and `y` are in your own units, or a posterior.
        x: The points at which to evaluate the function.
        y: Their targets. These add the groups `log_likelihood` and `observed_data`, which
            `arviz.loo` needs; pass the training data for that.
    """
    try:
        import arviz
    except ImportError as error:
        raise ImportError("fp.to_arviz needs ArviZ: pip install arviz") from error
    if not isinstance(result, Model | Posterior):
        raise TypeError(f"result must be a Model or a Posterior, but got {type(result).__name__}.")
    if x is None and y is not None:
        raise ValueError("y was given without x. Pass the inputs that those targets belong to.")
    posterior = result.posterior if isinstance(result, Model) else result
    groups: dict[str, Any] = {"posterior": dict(posterior.likelihood_params)}
    dims = {}
    if x is None:
        groups["posterior"] |= {k.replace("/", "."): v for k, v in posterior._draws.items()}
    else:
        prediction = result.predict(x)
        groups["posterior"]["f"], dims["f"] = prediction.functions, ["point", "output"]
        if y is not None:
            groups["log_likelihood"] = {"y": prediction._log_likelihoods(y)}
            observed = np.asarray(_checks.in_order("y", y, getattr(prediction, "columns", ())))
            flat = observed.size == len(observed)
            groups["observed_data"] = {
                "y" if flat else "targets": observed.ravel() if flat else observed
            }
            dims |= {"y": ["point"], "targets": ["point", "output"]}
    groups = {name: {k: np.asarray(v) for k, v in group.items()} for name, group in groups.items()}
    if arviz.__version__.startswith("0."):  # the only one for Python 3.11
        return arviz.from_dict(**groups, dims=dims)
    return arviz.from_dict(groups, dims=dims)
