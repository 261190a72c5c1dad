"""Everything that a run of the chains needs, checked before anything compiles."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.memory import check_fits
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.trees import same_tree
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._run.parallel import over_chains
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.samplers import Sampler
from fprior_jax.samplers._base import as_sampler
from fprior_jax.sampling import _chain
from fprior_jax.sampling._problem import Problem

_CALL_NUMBERS = 2**19  # the size of the draws that one compiled call returns for a chain


@saved()
class SamplingState(Component):
    """Where the chains stopped. `step` counts their steps, and `sampler` stacks their states."""

    step: Array
    _chains: _chain.Chain

    @property
    def sampler(self) -> Any:
        return self._chains.sampler


def default_num_chains(state: Any) -> int:
    if state is None:
        return 4
    checks.instance("state", state, SamplingState, "posterior.state")
    return len(state._chains.index)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """The arguments of `sample_posterior`."""

    key: Key
    problem: Problem
    sampler: Sampler
    num_chains: int
    num_burnin: int
    num_draws: int
    thinning: int
    init: PyTree | None
    state: SamplingState | None
    mesh: Mesh | None

    @classmethod
    def checked(
        cls,
        key: Key,
        network: Network,
        prior: Any,
        likelihood: Likelihood,
        x: ArrayLike,
        y: ArrayLike,
        *,
        sampler: Any,
        num_chains: int | None,
        num_burnin: int,
        num_draws: int,
        thinning: int,
        batch_size: int | None,
        mask: ArrayLike | None,
        init: PyTree | None,
        state: SamplingState | None,
        mesh: Mesh | None,
        exposure: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        shuffle: bool = False,
    ) -> "Plan":
        key, sampler = checks.key(key), as_sampler(sampler)
        default = default_num_chains(state)
        num_chains = default if num_chains is None else checks.count("num_chains", num_chains)
        kept = checks.count("num_draws", num_draws) * checks.count("thinning", thinning)
        if checks.count("num_burnin", num_burnin, 0) + kept >= 2**31:
            raise ValueError("num_burnin + num_draws * thinning must be below 2**31 steps.")
        if mesh is not None:
            checks.instance("mesh", mesh, Mesh, "jax.make_mesh((jax.device_count(),), ('chains',))")
        if state is not None and init is not None:
            raise ValueError("init and state both say where the chains start; pass only one.")
        problem = Problem.checked(
            network, prior, likelihood, x, y, mask, batch_size, exposure, sample_weight
        )
        batch_size = None if sampler.exact else problem.batch_size
        shuffle = bool(shuffle and batch_size and sample_weight is None)
        problem = problem.replace(batch_size=batch_size, shuffle=shuffle)
        if init is not None:
            network._layout.flatten(init, "init")

        size = network._layout.size
        remedy = "Lower num_draws or num_chains, use fewer hidden units, or freeze layers."
        check_fits("The draws", num_chains * num_draws * size, remedy)
        counts = num_chains, int(num_burnin), int(num_draws), int(thinning)
        plan = cls(key, problem, sampler, *counts, init, state, mesh)
        problem.check_memory(num_chains, (num_draws + plan.on_host * plan.slots) * size, remedy)
        if state is None:
            return plan
        chains = same_tree("state", state._chains, plan.chain_shapes())
        return dataclasses.replace(plan, state=state.replace(_chains=chains))

    @property
    def lengths(self) -> np.ndarray:
        """The steps to take before each draw."""
        lengths = np.full(self.num_draws, self.thinning, np.int32)
        lengths[0] += 0 if self.sampler.exact else self.num_burnin
        return lengths

    @property
    def on_host(self) -> bool:
        """Whether the driver runs the chains. Several hosts could not agree on where to pause."""
        several_hosts = self.mesh is not None and self.mesh.is_multi_process
        return not (several_hosts or inside_transformation(self.start(), self.state))

    @property
    def slots(self) -> int:
        """The most draws that one of the driver's calls returns."""
        if jax.config.values["jax_disable_jit"]:  # then even a spare slot takes time
            return 1
        return int(np.clip(_CALL_NUMBERS // self.problem.network._layout.size, 1, 1000))

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.num_chains, dtype=np.int32)

    def start(self) -> _chain.Start:
        problem = self.problem.replace(flat=False)  # so that both shapes of y share a program
        return _chain.Start(self.key, problem, self.sampler, self.num_burnin, self.init)

    def chain_shapes(self) -> _chain.Chain:
        start = self.start().replace(num_burnin=0)
        return jax.eval_shape(partial(over_chains, _chain.begin), start, self.indices)
