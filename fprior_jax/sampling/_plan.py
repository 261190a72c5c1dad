"""Everything that a run of the chains needs, checked before anything compiles."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.memory import check_fits
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.trees import same_tree
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax._run.parallel import over_chains
from fprior_jax.samplers import Gradient, Sampler, as_sampler
from fprior_jax.sampling import _chain
from fprior_jax.sampling._problem import Problem
from fprior_jax.sampling._shares import one_share

_CALL_NUMBERS = 2**19  # the size of the draws that one compiled call returns for a chain


@saved()
class SamplingState(Component):
    """Where the chains stopped. `step` counts their steps, and `sampler` stacks their states."""

    step: Array
    _chains: _chain.Chain

    @property
    def sampler(self) -> Any:
        return self._chains.sampler

    @property
    def num_chains(self) -> int:
        return len(self._chains.index)

    @classmethod
    def at(cls, key: Key, sampler: Any, positions: PyTree, precisions: PyTree) -> "SamplingState":
        """Chains at positions (chains, ...), adapted to a posterior of these precisions."""
        chains = _adapted(key, as_sampler(sampler), positions, precisions)
        return cls(np.zeros((), np.int32), chains)


@jit_if_large
def _adapted(key: Key, sampler: Sampler, positions: PyTree, precisions: PyTree) -> _chain.Chain:
    def one(position: PyTree) -> Any:
        state = sampler._adapted_to(sampler.init(key, position), precisions)
        return sampler.tune(key, state, Gradient(lambda _: jnp.zeros(())), 0)

    indices = jnp.arange(len(jax.tree.leaves(positions)[0]), dtype=jnp.int32)
    return _chain.Chain(indices, jax.vmap(one)(positions), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """One run of `Chains`."""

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

    def checked(self) -> "Plan":
        """With the state in the structure of fresh chains, if all suits the network and fits."""
        network, problem, state = self.problem.network, one_share(self.problem), self.state
        num_chains, num_draws = self.num_chains, self.num_draws
        if self.num_burnin + num_draws * self.thinning >= 2**31:
            raise ValueError("num_burnin + num_draws * thinning must be below 2**31 steps.")
        if self.mesh is not None:
            example = "jax.make_mesh((jax.device_count(),), ('chains',))"
            checks.instance("mesh", self.mesh, Mesh, example)
        if self.init is not None:
            jax.eval_shape(lambda: problem.prior._start_at(self.key, self.init, "init"))
        size = network.layout.size
        remedy = "Lower num_draws or num_chains, use fewer hidden units, or freeze layers."
        check_fits("The draws", num_chains * num_draws * size, remedy)
        problem._check_memory(num_chains, (num_draws + self.on_host * self.slots) * size, remedy)
        if state is None:
            return self
        chains = same_tree("state", state._chains, self.chain_shapes())
        return dataclasses.replace(self, state=state.replace(_chains=chains))

    @property
    def lengths(self) -> np.ndarray:
        """The steps to take before each draw."""
        lengths = np.full(self.num_draws, self.thinning, np.int32)
        lengths[0] += 0 if self.sampler._tunes_alone else self.num_burnin
        return lengths

    @property
    def on_host(self) -> bool:
        """Whether the driver runs the chains."""
        return not inside_transformation(self.start(), self.state)

    @property
    def slots(self) -> int:
        """The most draws that one of the driver's calls returns."""
        if jax.config.values["jax_disable_jit"]:  # then even a spare slot takes time
            return 1
        return int(np.clip(_CALL_NUMBERS // self.problem.network.layout.size, 1, 1000))

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.num_chains, dtype=np.int32)

    def start(self) -> _chain.Start:
        problem = self.problem.replace(flat=False)  # so that both shapes of y share a program
        return _chain.Start(self.key, problem, self.sampler, self.num_burnin, self.init)

    def chain_shapes(self) -> _chain.Chain:
        start = self.start().replace(problem=one_share(self.problem), num_burnin=0)
        return jax.eval_shape(partial(over_chains, _chain.begin), start, self.indices)
