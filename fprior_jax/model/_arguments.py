"""What the user passed to `fit`, checked."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import PyTree
from fprior_jax.kernels import Kernel
from fprior_jax.likelihoods import Likelihood
from fprior_jax.likelihoods._base import check_likelihood
from fprior_jax.networks import Network
from fprior_jax.networks._basis import RESIDUAL, WEIGHTS
from fprior_jax.networks._builtin import MLP
from fprior_jax.networks._layout import by_path
from fprior_jax.networks._network import check_network
from fprior_jax.sampling import SamplingState

_COUNTS = "num_chains", "num_burnin", "num_draws", "thinning", "batch_size"
SAMPLING_OPTIONS = "sampler", *_COUNTS, "shuffle"
_RUNNING_OPTIONS = "mesh", "checkpoint_seconds"  # these do not change the posterior


class Inherited(NamedTuple):
    """The shapes of a perceptron that was passed, or of its prior or its chains."""

    num_rows: int | None  # of the first layer; None for a network shaped by its target
    num_inputs: int | None = None  # the same, less any cosines that are known to be among them
    num_outputs: int = 0
    likelihood: dict[str, Any] | None = None  # the chains' parameters for it


@dataclasses.dataclass(kw_only=True, eq=False)
class Arguments:
    """Those of `fit` that bear on the result. None leaves a choice to the recipe."""

    task: str | None = None
    network: Network | None = None
    hidden: Sequence[int] | None = None
    prior: Any = None
    target: Any = None
    points: Any = None
    distance: Any = None
    likelihood: Likelihood | None = None
    monotonic: Any = None
    columns: Any = None
    match: bool = True
    standardize: bool = True
    return_to_prior: bool = True
    calibrate: bool | None = None
    effort: float = 1.0
    init: PyTree | None = None
    state: SamplingState | None = None
    sampling: dict[str, Any]

    def __post_init__(self) -> None:
        for name in self.sampling:
            checks.one_of("each other option of fit", name, SAMPLING_OPTIONS + _RUNNING_OPTIONS)
        self.sampling = {k: v for k, v in self.sampling.items() if k in SAMPLING_OPTIONS}
        for name, value in self.sampling.items():  # now, as choosing the recipe takes a moment
            if name in _COUNTS and (value is not None or name == "thinning"):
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

    @property
    def states_no_function(self) -> bool:
        """Whether the network and its prior are left to `fit`, which may then suit them to x."""
        return self.network is self.prior is self.target is None

    @property
    def inherited(self) -> Inherited | None:
        """`fit` suits its defaults to these, as they may come from a fit to other data."""
        position = getattr(getattr(self.state, "sampler", None), "position", None)
        layout = getattr(self.network or self.prior, "_layout", None)
        if layout is not None:
            shapes = {leaf.path: leaf.shape for leaf in layout.sampled}
        elif isinstance(position, dict):
            shapes = {path: np.shape(leaf)[1:] for path, leaf in position["network"].items()}
        else:
            shapes = {path: np.shape(leaf) for path, leaf in by_path(self.init)[0].items()}
        if WEIGHTS in shapes and RESIDUAL in shapes:
            basis = getattr(self.network, "_stage", getattr(self.prior, "_frame", None))
            return Inherited(None, None if basis is None else basis.origin.size)
        if self.network is not None and type(self.network.module) is not MLP:
            return None
        layers = [shapes.get(f"Dense_{depth}/kernel") for depth in range(len(shapes))]
        if not (kernels := [shape for shape in layers if shape]):
            return None
        own = position["likelihood"] if isinstance(position, dict) else None
        num_inputs = kernels[0][0] if self.network is None else self.network.input_shape[0]
        return Inherited(kernels[0][0], num_inputs, kernels[-1][-1], own)

    def passed(self) -> dict[str, Any]:
        """Those that differ from `fit`'s signature, by name."""
        named = {k: v for k, v in vars(self).items() if k != "sampling" and v is not None}
        unset = {k: getattr(Arguments, k) for k in named}
        changed = {k: v for k, v in named.items() if unset[k] is None or v != unset[k]}
        return changed | {k: "None" if v is None else v for k, v in self.sampling.items()}
