"""The solver that runs Markov chains through the whole network."""

import dataclasses
import math
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Key, PathLike, PyTree
from fprior_jax._run.hosts import Hosts
from fprior_jax._run.parallel import num_shares
from fprior_jax._run.process import check_not_forked
from fprior_jax.posterior import Posterior
from fprior_jax.samplers import SGHMC, as_sampler, scaled_burnin
from fprior_jax.sampling._plan import Plan, SamplingState
from fprior_jax.sampling._problem import BY_ROW, Problem
from fprior_jax.sampling._run import Stopping, run_until
from fprior_jax.sampling._shares import shared_out
from fprior_jax.sampling._solver import Solver
from fprior_jax.sampling.agreement import has_converged, loosened
from fprior_jax.storage.checkpoint import Checkpoint, digest

_LEAST = {"num_burnin": 0, "num_draws": 1, "thinning": 1, "warm_burnin": 0}
_REFIT_SHARE = 0.2  # of the burn-in and the thinning, when chains go on with more rows
_OPTIONAL = "num_chains", "batch_size", "max_thinning"


@saved(sampler="optional", init="optional")
class Chains(Solver):
    """Markov chains, of a fixed length or until they agree.

    While the median R-hat of the function at up to 500 rows is above its goal, or one chain strays,
    every second draw is dropped and the chains go on at twice the thinning. So the draws are those
    that the last thinning, `posterior.report["thinning"]`, would have given from the start.

    Args:
        sampler, num_chains, num_burnin, num_draws, thinning, batch_size, shuffle, init: As for
            `sample_posterior`, but by default with every row in each step.
        max_thinning: The thinning stops doubling once it reaches this. None keeps it fixed. Under
            `jit` the chains cannot pause for a check, and thin by this.
        rhat_goal: The R-hat at which they stop.
        pads_rows: Whether to repeat and mask rows up to one of a few sizes, so that a few more or
            fewer compile nothing. A network or a likelihood that counts its rows cannot have that.
        warm_burnin, warm_share: From a `state`, the burn-in, and the share of the thinning.
    """

    sampler: Any = dataclasses.field(default_factory=SGHMC)
    _: dataclasses.KW_ONLY
    num_chains: int | None = None
    num_burnin: int = 2000
    num_draws: int = 30
    thinning: int = 200
    max_thinning: int | None = None
    rhat_goal: float = 1.05
    batch_size: int | None = None
    shuffle: bool = static(default=False)
    pads_rows: bool = static(default=False)
    init: PyTree | None = None
    warm_burnin: int = 0
    warm_share: float = 1.0

    def __post_init__(self) -> None:
        for name in (*_LEAST, *_OPTIONAL):
            value = getattr(self, name)
            if hasattr(value, "dtype") and not traced(value) and not np.ndim(value):
                value = value.item()  # as it is after passing through jit
            if value is not None or name in _LEAST:
                self._set(**{name: checks.count(name, value, _LEAST.get(name, 1))})
        checks.real("rhat_goal", self.rhat_goal, 1, closed=True)
        checks.positive("warm_share", self.warm_share)

    def solve(
        self,
        key: Key,
        problem: Problem,
        *,
        state: SamplingState | None = None,
        checkpoint: PathLike | Checkpoint | None = None,
        mesh: Mesh | None = None,
        progress: bool = False,
    ) -> Posterior:
        """Run the chains. The options are those of `sample_posterior`."""
        check_not_forked()
        with Checkpoint.of(checkpoint).shared(mesh) as saver:
            example = "fp.Problem.of(network, prior, likelihood, x, y)"
            checks.instance("problem", problem, Problem, example)
            return self._solve(key, problem, state, saver, mesh, progress)

    def _solve(
        self,
        key: Key,
        problem: Problem,
        state: SamplingState | None,
        saver: Checkpoint,
        mesh: Mesh | None,
        progress: bool,
    ) -> Posterior:
        chains, problem, state = _as_on_first_host(self.replace(), key, problem, state, mesh)
        plan = chains._plan(checks.key(key), problem, state, mesh)
        if not plan.on_host:
            saver.refuse("under jit or vmap")
        parts: dict[str, Any] = {
            "network": problem.network,
            "prior": problem.prior,
            "likelihood": problem.likelihood,
        }
        parts |= {"key": key, "solver": self, "state": plan.state}
        saver.open(lambda: parts | digests(problem))
        share = 1.0 if state is None else float(self.warm_share)
        goal = self.rhat_goal if share == 1 else loosened(self.rhat_goal, share)
        longest = plan.thinning * max((self.max_thinning or 1) / self.thinning, 1)
        stopping = Stopping(round(longest), partial(self._agree, problem, goal))
        posterior, thinning = run_until(plan, stopping, saver, progress)
        return problem._named(posterior).replace(report={"thinning": thinning, "share": share})

    def check(self, problem: Problem, state: Any = None, *, mesh: Mesh | None = None) -> None:
        self._plan(jax.device_put(np.zeros(2, np.uint32)), problem, state, mesh)

    def continued(self, posterior: Posterior, effort: float) -> Self:
        report, share = posterior.report or {}, _REFIT_SHARE * effort
        reached = report.get("thinning", self.thinning) / report.get("share", 1)
        return self.replace(
            thinning=min(
                max(self.thinning, round(float(reached))), self.max_thinning or self.thinning
            ),
            init=None,
            warm_burnin=scaled_burnin(self.sampler, self.num_burnin, share),
            warm_share=share,
        )

    def _plan(self, key: Key, problem: Problem, state: Any, mesh: Mesh | None) -> Plan:
        sampler, count, lengths = as_sampler(self.sampler), 4, (self.num_burnin, self.thinning)
        if state is not None:
            checks.instance("state", state, SamplingState, "posterior.state")
            if self.init is not None:
                raise ValueError("init and state both say where the chains start; pass only one.")
            count = state.num_chains
            lengths = self.warm_burnin, math.ceil(self.thinning * float(self.warm_share))
        is_whole = sampler.exact or (self.batch_size or 0) >= len(problem.x)
        problem = problem._padded() if self.pads_rows else problem
        size, evened = None if is_whole else self.batch_size, getattr(sampler, "corrected", False)
        if mesh is not None and num_shares(mesh) > 1:
            problem = shared_out(problem, mesh, size, self.shuffle, bool(evened))
        else:
            problem = problem._prepared(size, self.shuffle)
            problem = problem._evened() if evened else problem
        counts = self.num_chains or count, lengths[0], self.num_draws, lengths[1]
        return Plan(key, problem, sampler, *counts, self.init, state, mesh).checked()

    def _agree(self, problem: Problem, goal: float, posterior: Posterior) -> bool:
        kept = np.s_[:] if problem.mask is None else np.asarray(problem.mask)
        exposure = None if problem.offset is None else np.exp(np.asarray(problem.offset))[kept, 0]
        x = np.asarray(problem._points())[kept]
        return has_converged(posterior, x, exposure, self.pads_rows, goal)


def _as_on_first_host(
    chains: Chains, key: Key, problem: Problem, state: SamplingState | None, mesh: Mesh | None
) -> tuple[Chains, Problem, SamplingState | None]:
    """Hosts must have one problem. Those that share a chain's rows must also round alike."""
    hosts = Hosts.of(mesh)
    if mesh is None or not hosts.several or traced(chains, key, problem, state):
        return chains, problem, state
    parts = {name: getattr(problem, name) for name in ("network", "prior", "likelihood")}
    rows = {name: getattr(problem, name) for name in BY_ROW}
    others = {"state": state, "mesh": (mesh.device_ids, num_shares(mesh))}
    options = {"An option for sampling": (chains, chains.shuffle, chains.pads_rows)}
    hosts.check_same({"key": key} | rows | parts | others | options)
    if num_shares(mesh) > 1:
        chains, parts, state = hosts.copied((chains, parts, state))
    return chains, problem.replace(**parts), state


def digests(problem: Problem) -> dict[str, Any]:
    """Of the data, by which a checkpoint knows them."""
    y, weights = (
        None if part is None else np.asarray(part, float_type())
        for part in (problem.y, problem.weights)
    )
    rows = {"x": problem.x, "y": y, "mask": problem.mask}
    rows |= {} if problem.marks is None else problem.marks.options()
    return jax.tree.map(digest, rows | {"exposure": problem.offset, "sample_weight": weights})
