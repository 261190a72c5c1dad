"""What the user passed to `fit`, checked."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import PyTree
from fprior_jax._data.cells import level_text
from fprior_jax._data.columns import plain, signs_of
from fprior_jax._data.reading import overruled
from fprior_jax.kernels import Kernel
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._matching import as_points
from fprior_jax.networks import Corrected, Framed, Network, checked_network
from fprior_jax.networks.basis import Basis
from fprior_jax.priors import CorrectedPrior
from fprior_jax.sampling import SamplingState
from fprior_jax.targets import Belief, split_unknown

_COUNTS = "num_chains", "num_burnin", "num_draws", "thinning", "batch_size"
_PLAIN = "task", "match", "prior_only", "standardize", "return_to_prior", "calibrate", "effort"
SAMPLING_OPTIONS = "sampler", *_COUNTS, "shuffle"
RUNNING_OPTIONS = "mesh", "checkpoint_seconds"  # these do not change the posterior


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
    correct: bool | None = None
    prior_only: bool = False
    standardize: bool | None = None
    return_to_prior: bool = True
    calibrate: bool | None = None
    effort: float = 1.0
    init: PyTree | None = None
    state: SamplingState | None = None
    sampling: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Arguments":
        own = [field.name for field in dataclasses.fields(cls) if field.name != "sampling"]
        sampling = {name: value for name, value in options.items() if name not in own}
        for name in sampling:
            checks.one_of("each other option of fit", name, (*SAMPLING_OPTIONS, *RUNNING_OPTIONS))
        return cls(sampling=sampling, **{name: options[name] for name in own if name in options})

    def __post_init__(self) -> None:
        for name, value in self.sampling.items():  # now, as choosing the recipe takes a moment
            if name in _COUNTS and (value is not None or name == "thinning"):
                checks.count(name, value, minimum=0 if name == "num_burnin" else 1)
        self.effort = float(checks.positive("effort", self.effort))
        if self.likelihood is not None:
            checks.instance("likelihood", self.likelihood, Likelihood, "fp.likelihoods.Gaussian()")
        if self.network is not None:
            checked_network(self.network)
            if self.hidden is not None:
                raise ValueError("hidden and network both say what to fit; pass only one.")
        if isinstance(self.target, Kernel):
            raise TypeError("target is a kernel. Pass the process: fp.targets.GP(kernel).")
        if self.target is not None:
            adopt("target", self.target, "sample")
        self._check_sum()

    def _check_sum(self) -> None:
        if split_unknown(self.target)[1] is None:
            return
        wrong = ("monotonic", "points", "standardize", "prior", "init", "correct")
        for name in (name for name in wrong if getattr(self, name) is not None):
            raise ValueError(f"{name} does not combine with a target that has unknown(). Drop one.")

    @property
    def states_no_function(self) -> bool:
        """Whether the network and its prior are left to `fit`, which may then suit them to x."""
        return self.network is self.prior is self.target is None

    @property
    def is_open(self) -> bool:
        """Whether no part takes the inputs by position, so that the data may decide on them."""
        return self.states_no_function and self.points is None

    @property
    def source(self) -> Any:
        """What the prior knows of the fit that made it, if one did."""
        return getattr(self.prior, "_source", None)

    @property
    def standardizes(self) -> bool:
        """A target is in the data's own units unless it is vague, and a prior in those it had."""
        if self.standardize is not None:
            return bool(self.standardize)
        if self.target is not None and self.match:
            belief = Belief.of(self.target)
            return belief is not None and getattr(belief.process, "standardized", False)
        if self.source is not None:
            return not self.source.scaler.raw
        return self.match or not self._prior_has_units()

    def _prior_has_units(self) -> bool:
        """Whether it was made for a target, and its frame would go wrong on standardised data."""
        if isinstance(self.prior, CorrectedPrior) or (
            self.network and self.network.find(Corrected)
        ):
            return True
        frame = getattr(self.prior, "_frame", None)
        if not isinstance(frame, Framed):
            return frame is not None or bool(self.network and self.network.find(Basis))
        is_additive = self.task != "classification" and getattr(self.likelihood, "rescale_y", True)
        return bool(is_additive or np.any(frame.origin) or np.any(frame.x_scale != 1))

    def passed(self) -> dict[str, Any]:
        """Those that differ from `fit`'s signature, by name."""
        named = {k: v for k, v in vars(self).items() if k != "sampling" and v is not None}
        named |= {} if self.points is None else {"points": as_points(self.points)}
        unset = {k: getattr(Arguments, k) for k in named}
        changed = {k: v for k, v in named.items() if unset[k] is None or v != unset[k]}
        return changed | {k: "None" if v is None else v for k, v in self.sampling.items()}

    def plain(self, names: tuple[Hashable, ...], count: int) -> tuple[tuple[str, Any], ...]:
        """Those passed that are no parts, in hashable form, with a table's columns by position."""
        found = {name: vars(self)[name] for name in self.passed() if name in _PLAIN}
        found |= {name: value for name, value in self.sampling.items() if name != "sampler"}
        if self.hidden is not None:
            found["hidden"] = tuple(self.hidden)
        if self.monotonic is not None:
            found["monotonic"] = tuple(
                enumerate(signs_of("monotonic", self.monotonic, names, count))
            )
        if self.columns is not None:
            found["columns"] = tuple(
                (place, kind if isinstance(kind, str) else tuple(map(level_text, kind)))
                for place, kind in overruled(self.columns, names, count).items()
            )
        return plain(tuple(sorted(found.items())))

    @classmethod
    def from_plain(cls, options: dict[str, Any], names: tuple[Hashable, ...]) -> "Arguments":
        """For a table with these names, or none. `options` may hold parts as well."""
        by_name = {
            name: {names[place] if names else place: value for place, value in options[name]}
            for name in ("columns", "monotonic")
            if name in options
        }
        return cls.of(options | by_name)
