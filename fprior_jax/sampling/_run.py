"""Run a plan's chains: under the driver, or as one scan inside a caller's `jit` or `vmap`."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from fprior_jax._core.errors import DivergenceError
from fprior_jax._core.numerics import blown_up
from fprior_jax._core.tracing import fresh_views, traced
from fprior_jax._core.trees import same_tree
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax._run.driver import drive
from fprior_jax._run.hosts import Hosts
from fprior_jax._run.interrupt import interruptible
from fprior_jax._run.parallel import num_shares, on_device, over_chains
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.samplers import SEARCH_STEPS
from fprior_jax.sampling import _chain
from fprior_jax.sampling._plan import Plan, SamplingState
from fprior_jax.sampling._problem import Problem, kept_of
from fprior_jax.storage.checkpoint import Checkpoint

_PROBE_STEPS = 5


class Stopping(NamedTuple):
    """The thinning doubles, up to `max_thinning`, until the draws have converged.

    Each time, every second draw is kept and the chains go on. So the result is the very one that
    the last thinning would have given from the start.
    """

    max_thinning: int
    has_converged: Callable[[Posterior], bool]


def run_until(
    plan: Plan, stopping: Stopping, saver: Checkpoint, progress: bool
) -> tuple[Posterior, int]:
    """The posterior and its thinning. Chains that cannot pause for a check take the greatest."""
    if not plan.on_host:
        plan = dataclasses.replace(plan, thinning=stopping.max_thinning)
        start, run = _start_and_run(plan)
        run = run.replace(report_total=int(plan.lengths.sum()) if progress else None)
        ended = _chain.run_chains(run, _first_chains(plan, start), plan.mesh)
        return _posterior(plan, *ended), plan.thinning

    loop, done = _Loop(plan, *_start_and_run(plan)), saver.done
    saver.check_code(loop.probe)
    while loop.num_steps < done and loop.plan.thinning < stopping.max_thinning:
        loop = loop.doubled()  # as the run that left the checkpoint had
    if loop.num_steps < done:
        saver.reject()
    carry = loop.first(saver)
    while True:
        carry, done = drive(loop, carry, done, saver, progress=progress), loop.num_steps
        failed = np.zeros(plan.num_chains, bool)  # or the loop would have raised an error
        posterior = _posterior(loop.plan, carry.chains, carry.draws, carry.divergent, failed)
        is_over = loop.plan.thinning >= stopping.max_thinning or stopping.has_converged(posterior)
        if loop.hosts.agreed("whether to stop", bool(is_over)):
            return posterior, loop.plan.thinning
        loop, carry = loop.doubled(), carry.halved()


def _start_and_run(plan: Plan) -> tuple[_chain.Start, _chain.Run]:
    start = on_device(fresh_views(plan.start()))
    burnin = plan.num_burnin if plan.state is None else 0  # or they are in the posterior
    first_gibbs = np.array(2 * burnin // 3, np.int32)
    first_damped = np.array(max(burnin // 2, SEARCH_STEPS), np.int32)
    parts = start.key, start.problem, start.sampler
    return start, _chain.Run(*parts, _first_step(plan), plan.lengths, first_gibbs, first_damped)


def _first_step(plan: Plan) -> Array:
    return np.zeros((), np.int32) if plan.state is None else plan.state.step


def _posterior(
    plan: Plan, chains: _chain.Chain, draws: PyTree, divergent: Array, failed: Array
) -> Posterior:
    total, problem = int(plan.lengths.sum()), plan.problem
    stats = {"diverging": divergent > 0} if plan.sampler._counts_divergences else None
    state = SamplingState(_first_step(plan) + np.int32(total), chains)
    if not traced(draws, state):
        _raise_if_failed(failed, total, problem.network)
        draws, failed, state, stats = jax.device_put(jax.device_get((draws, failed, state, stats)))
    parts = problem.network, problem.likelihood
    return Posterior(*parts, draws[0], draws[1], failed, state, problem.flat, sample_stats=stats)


def _first_chains(plan: Plan, start: _chain.Start) -> _chain.Chain:
    if plan.state is None:
        return _chain.first_chains(_chain.begin, start, plan.indices, plan.mesh)
    return _chain.first_chains(_chain.resume, start, plan.state._chains, plan.mesh)


class _Carry(NamedTuple):
    chains: _chain.Chain
    draws: PyTree  # (chains, all the draws, ...), which is filled in place
    divergent: np.ndarray  # transitions before each draw

    def halved(self) -> "_Carry":
        """With every second draw, and room for as many as there were."""

        def every_second(leaf: np.ndarray) -> np.ndarray:
            return np.concatenate([leaf[:, 1::2], np.zeros_like(leaf[:, ::2])], axis=1)

        padded = np.hstack([self.divergent, np.zeros_like(self.divergent)])
        divergent = padded[:, ::2] + padded[:, 1::2]
        return _Carry(self.chains, jax.tree.map(every_second, self.draws), divergent)


class _Loop:
    """The chains as the driver sees them."""

    label = _chain.LABEL

    def __init__(self, plan: Plan, start: _chain.Start, run: _chain.Run) -> None:
        self.plan, self.start, self.run = plan, start, run
        self.hosts = Hosts.of(plan.mesh)
        self.due = np.cumsum(plan.lengths)  # the step of each draw
        self.num_steps = int(self.due[-1])

    def doubled(self) -> "_Loop":
        plan = dataclasses.replace(self.plan, thinning=2 * self.plan.thinning)
        return _Loop(plan, self.start, self.run)

    def furthest(self, start: int) -> int:
        return int(self.due[min(self._drawn(start) + self.plan.slots, len(self.due)) - 1])

    def advance(self, carry: _Carry, start: int, stop: int) -> _Carry:
        first, last = self._drawn(start), self._drawn(stop)
        chains, draws, counts = self._scan(carry.chains, start, stop)
        self._store(carry.draws, first, last, draws)
        divergent = carry.divergent.copy()
        # The slot after the last draw holds the steps towards the next one.
        end = min(first + self.plan.slots, last + 1, len(self.due))
        divergent[:, first:end] += counts[:, : end - first]
        return _Carry(chains, carry.draws, divergent)

    def snapshot(self, carry: _Carry, done: int) -> PyTree:
        return carry.chains, self._so_far(carry.draws, done), carry.divergent

    def first(self, saver: Checkpoint) -> _Carry:
        """The chains at their start, or as the checkpoint has them."""
        if not saver.is_resumed:
            return self._empty(self._begin())

        def begun() -> tuple[PyTree, PyTree]:
            fresh = self._empty(self._begin())
            return self.snapshot(fresh, saver.done), self._first_steps(fresh.chains)

        chains, draws, divergent = saver.progress(begun)
        chains = same_tree("checkpoint", chains, self.plan.chain_shapes())
        carry = self._empty(chains)._replace(divergent=divergent)
        self._store(carry.draws, 0, self._drawn(saver.done), draws)
        return carry

    def _drawn(self, step: int) -> int:
        return int(np.searchsorted(self.due, step, "right"))

    def _so_far(self, draws: PyTree, done: int) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[:, : self._drawn(done)], draws)

    def _store(self, draws: PyTree, first: int, last: int, new: PyTree) -> None:
        for leaf, values in zip(jax.tree.leaves(draws), jax.tree.leaves(new), strict=True):
            leaf[:, first:last] = values[:, : last - first]

    def _empty(self, chains: _chain.Chain) -> _Carry:
        lead = self.plan.num_chains, len(self.due)
        shapes = jax.eval_shape(
            partial(kept_of, self.run.problem.prior._layout), chains.sampler.position
        )
        draws = jax.tree.map(lambda leaf: np.zeros((*lead, *leaf.shape[1:]), leaf.dtype), shapes)
        return _Carry(chains, draws, np.zeros(lead, np.int32))

    def _begin(self) -> _chain.Chain:
        if self.hosts.several or num_shares(self.plan.mesh) > 1:
            return _first_chains(self.plan, self.start)  # for a device that gave up, others wait
        with interruptible() as ticket:
            return _first_chains(self.plan, self.start.replace(ticket=ticket))

    def _scan(
        self, chains: _chain.Chain, start: int, stop: int
    ) -> tuple[_chain.Chain, PyTree, Array]:
        """Every call has as many slots, so that it compiles once. Spare ones take no step."""
        ends = self.due[self._drawn(start) : self._drawn(stop)]
        padded = np.pad(ends, (0, self.plan.slots - len(ends)), constant_values=stop)
        lengths = np.diff(padded, prepend=start).astype(np.int32)
        run = self.run.replace(step=np.int32(int(self.run.step) + start), lengths=lengths)
        chains, draws, divergent, failed = _chain.run_chains(run, chains, self.plan.mesh)
        if len(ends) or blown_up(chains.sampler.position):
            _raise_if_failed(failed, stop, run.problem.network)
        return chains, draws, divergent

    def _first_steps(self, chains: _chain.Chain) -> PyTree:
        stop = min(_PROBE_STEPS, int(self.due[0]))
        return self._scan(chains, 0, stop)[0].sampler.position

    def probe(self) -> PyTree:
        """Numbers that depend on all of the user's code, and hardly on rounding."""
        if self.plan.sampler.exact:
            parts = self.run.problem, self.run.key
            return over_chains(_density_at_start, parts, self.plan.indices[:1], self.plan.mesh)
        return self._first_steps(self._begin())


def _density_at_start(parts: tuple[Problem, Key], index: Array) -> Array:
    problem, key = parts
    return problem.log_density(problem.start(key), None)


def _raise_if_failed(failed: Array, step: int, network: Network) -> None:
    if count := np.sum(np.asarray(failed)):
        raise DivergenceError(
            f"{count} of {len(failed)} chains diverged by step {step}. "
            "Lower the sampler's step_size (try a tenth of it), and check that x and y are "
            f"standardised.{network._also_check()}"
        )
