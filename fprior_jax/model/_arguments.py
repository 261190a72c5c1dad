"""What the user passed to `fit`, checked, and the data read as those arguments ask."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike, PyTree
from fprior_jax._data import tables
from fprior_jax._data.columns import check_places, column_names
from fprior_jax._data.dataset import Dataset
from fprior_jax.kernels import Kernel
from fprior_jax.likelihoods import Gaussian, Likelihood
from fprior_jax.likelihoods._base import check_likelihood
from fprior_jax.likelihoods._classes import ClassLikelihood
from fprior_jax.likelihoods._noise import AdditiveNoise
from fprior_jax.likelihoods._positive import CountLikelihood
from fprior_jax.networks import Network
from fprior_jax.networks._network import check_network
from fprior_jax.sampling import SamplingState
from fprior_jax.targets._base import check_columns

SAMPLING_OPTIONS = "sampler", "num_chains", "num_burnin", "num_draws", "thinning", "batch_size"
_RUNNING_OPTIONS = "mesh", "checkpoint_seconds"  # these do not change the result
_UNSET = {"match": True, "standardize": True, "effort": 1.0}


@dataclasses.dataclass(kw_only=True, eq=False)
class Arguments:
    """Those of `fit` that bear on the result. None leaves a choice to the recipe."""

    task: str | None
    network: Network | None
    hidden: Sequence[int] | None
    prior: Any
    target: Any
    points: Any
    distance: Any
    likelihood: Likelihood | None
    monotonic: Any
    match: bool
    standardize: bool
    calibrate: bool | None
    effort: float
    init: PyTree | None
    state: SamplingState | None
    sampling: dict[str, Any]

    def __post_init__(self) -> None:
        for name in self.sampling:
            checks.one_of("each other option of fit", name, SAMPLING_OPTIONS + _RUNNING_OPTIONS)
        self.sampling = {k: v for k, v in self.sampling.items() if k in SAMPLING_OPTIONS}
        for name, value in self.sampling.items():  # now, as choosing the recipe takes a moment
            if name != "sampler" and value is not None:
                checks.count(name, value, minimum=0 if name == "num_burnin" else 1)
        self.effort = float(checks.positive("effort", self.effort))
        if self.likelihood is not None:
            check_likelihood(self.likelihood)
        if self.network is not None:
            check_network(self.network)
            if self.hidden is not None:
                raise ValueError("hidden and network both say what to fit; pass only one.")
        if isinstance(self.target, Kernel):
            raise TypeError("target is a kernel. Pass the process: fp.targets.GP(kernel).")

    def passed(self) -> dict[str, Any]:
        """Those that differ from `fit`'s signature, by name."""
        named = {k: v for k, v in vars(self).items() if k != "sampling" and v is not None}
        changed = {k: v for k, v in named.items() if k not in _UNSET or v != _UNSET[k]}
        return changed | {k: "None" if v is None else v for k, v in self.sampling.items()}


def describe(
    x: ArrayLike, y: ArrayLike, mask: ArrayLike | None, exposure: ArrayLike | None, given: Arguments
) -> Dataset:
    """Read the data, with y as labels or as numbers; and the arguments that are tables too."""
    of_labels = isinstance(given.likelihood, ClassLikelihood)
    task = given.task or ("classification" if of_labels else "regression")
    checks.one_of("task", task, ("regression", "classification"))
    classify = task == "classification"
    if (
        isinstance(given.likelihood, ClassLikelihood | AdditiveNoise | CountLikelihood)
        and of_labels != classify
    ):
        raise ValueError(
            f"likelihood is {type(given.likelihood).__name__}, which does not suit task={task!r}. "
            "Labels need Bernoulli or Categorical, and numbers one of the others."
        )
    if not classify and any(isinstance(first, str) for first in np.asarray(y, object).flat[:1]):
        raise ValueError('y holds text. If these are labels, pass task="classification".')
    data = Dataset.read(x, y, labels=classify, mask=mask)
    tables.same_length("x", data.x, "y", data.y)
    check_columns(given.target, data.columns, data.y_columns)
    if hasattr(given.points, "shape"):
        check_places("points", column_names("points", given.points), data.columns)
        given.points = measurement.fixed(given.points)
    if exposure is None:
        return data
    keep = tables.mask(mask)
    offset = (given.likelihood or Gaussian())._offset(
        exposure, data.x if keep is None else keep, keep
    )
    kept = slice(None) if keep is None else np.asarray(keep)
    return dataclasses.replace(data, exposure=np.exp(np.asarray(offset))[kept, 0])
