"""Sample a network's posterior with several chains."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax import _chain, _checks, _progress
from fprior_jax._archive import PathLike
from fprior_jax._checkpoint import Checkpoint
from fprior_jax._component import Array, ArrayLike, Component, Key, PyTree
from fprior_jax._parallel import inside_transformation, over_chains
from fprior_jax._problem import Problem
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.posterior import DivergenceError, Posterior
from fprior_jax.priors import Prior
from fprior_jax.samplers import SGHMC, Sampler
from fprior_jax.samplers._base import as_sampler

__all__ = ["SamplingState", "sample_posterior"]

_SPAN_NUMBERS = 2**19  # the size of the draws that one call returns for a chain


class SamplingState(Component):
    """Where the chains stopped. `step` counts their steps, and `sampler` stacks their states."""

    step: Array
    _chains: _chain.Chain

    @property
    def sampler(self) -> Any:
        return self._chains.sampler


def sample_posterior(
    key: Key,
    network: Network,
    prior: Prior,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    sampler: Sampler | None = None,
    num_chains: int | None = None,
    num_burnin: int | None = None,
    num_draws: int = 30,
    thinning: int = 200,
    batch_size: int | None = 32,
    mask: ArrayLike | None = None,
    init: PyTree | None = None,
    state: SamplingState | None = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    progress: bool = False,
) -> Posterior:
    """Draw the network's parameters from their posterior.

    Each chain takes `num_burnin + num_draws * thinning` steps. On a CPU the chains run on all
    the cores; on an accelerator, or under a caller's `jit` or `vmap`, they run as one batch.

    Args:
        key: A random key.
        network: The network.
        prior: A prior over its parameters, such as `match_prior(...).prior`.
        likelihood: One of `fp.likelihoods`.
        x: Inputs, (rows, inputs). They are used as given, so standardise them first.
        y: Targets, (rows,) or (rows, outputs); likewise.
        sampler: One of `fp.samplers`; `SGHMC()` by default.
        num_chains: Independent chains: 4, or as many as `state` has.
        num_burnin: Steps to discard, during which the sampler adapts: 2000, or 0 with `state`.
        num_draws: Draws kept from each chain. No other step is stored.
        thinning: Steps from one draw to the next.
        batch_size: Rows for each gradient. None, or at least all the rows, uses each row once.
        mask: Booleans (rows,). Rows marked False are left out, whatever they hold.
        init: One parameter tree at which all chains start, in place of random ones.
        state: Continue from an earlier posterior's `state`, on the same data or on new.
        mesh: Spread the chains over these devices, on one host or on several.
        checkpoint: A file in which to keep progress. After Ctrl-C or a kill, the same call
            carries on from it, to the result of an unbroken run. Any other call is refused.
        checkpoint_seconds: The time between two saves.
        progress: Show a progress bar.

    Raises:
        DivergenceError: If a chain blows up. Under `jit`, check `posterior.diverged` instead.
    """
    key, sampler = _checks.key(key), as_sampler(SGHMC() if sampler is None else sampler)
    if num_burnin is None:
        num_burnin = 2000 if state is None else 0
    check_options(sampler, num_chains, num_burnin, num_draws, thinning, batch_size, mesh)
    saver = Checkpoint(checkpoint, checkpoint_seconds)
    batch_size = None if sampler.exact else batch_size
    problem = Problem.checked(network, prior, likelihood, x, y, mask, batch_size)
    size = (num_chains or 4) * num_draws * network._layout.size
    _checks.fits_in_memory("The draws", size, "Lower num_draws or num_chains, or freeze layers.")
    lengths = np.full(num_draws, thinning)
    lengths[0] += 0 if sampler.exact else num_burnin

    start = _chain.Start(key, problem, sampler, int(num_burnin), init)
    start = jax.device_put(_checks.unseen(start))
    step, chains = _first_state(start, num_chains, state, mesh)
    first_gibbs = np.int32(2 * num_burnin // 3 if state is None else 0)
    parts = start.key, start.problem, start.sampler
    run = _chain.Run(*parts, step, lengths.astype(np.int32), first_gibbs)
    # Hosts cannot agree on spans by their own clocks, so several hosts make a single call.
    if inside_transformation(run, chains) or (mesh is not None and mesh.is_multi_process):
        saver.refuse("under jit or vmap, or on several hosts")
        run = run.replace(report_total=int(lengths.sum()) if progress else None)
        chains, draws, diverged = over_chains(_chain.scan, run, chains, mesh)
    else:
        with saver:
            chains, draws = _in_spans(run, chains, mesh, progress, saver)
        diverged = np.zeros(len(chains.index), bool)

    state = SamplingState(step + np.int32(lengths.sum()), chains)
    results = draws[0], draws[1], diverged, state
    if not _checks.traced(results):
        _raise_if_diverged(diverged, int(lengths.sum()), problem.network)
        results = jax.device_put(jax.device_get(results))
    return Posterior(problem.network, likelihood, *results, problem.flat)._named(x, y)


def check_options(
    sampler: Sampler,
    num_chains: int | None,
    num_burnin: int,
    num_draws: int,
    thinning: int,
    batch_size: int | None,
    mesh: Mesh | None,
) -> None:
    as_sampler(sampler)
    for name, value in (("num_chains", num_chains), ("batch_size", batch_size)):
        if value is not None:
            _checks.count(name, value)
    kept = _checks.count("num_draws", num_draws) * _checks.count("thinning", thinning)
    if _checks.count("num_burnin", num_burnin, 0) + kept >= 2**31:
        raise ValueError("num_burnin + num_draws * thinning must be below 2**31 steps.")
    if mesh is not None:
        _checks.instance("mesh", mesh, Mesh, "jax.make_mesh((jax.device_count(),), ('chains',))")


def _first_state(
    start: _chain.Start,
    num_chains: int | None,
    state: SamplingState | None,
    mesh: Mesh | None,
) -> tuple[Array, _chain.Chain]:
    if state is not None:
        _checks.instance("state", state, SamplingState, "posterior.state")
        if start.init is not None:
            raise ValueError("init and state both say where the chains start; pass only one.")
    if num_chains is None:
        num_chains = 4 if state is None else len(state._chains.index)
    index = np.arange(num_chains, dtype=np.int32)
    if state is None:
        return np.int32(0), over_chains(_chain.begin, start, index, mesh)
    fresh = jax.eval_shape(partial(over_chains, _chain.begin), start, index)
    chains = _checks.same_tree("state", state._chains, fresh)
    return state.step, over_chains(_chain.resume, start, chains, mesh)


def _in_spans(
    run: _chain.Run, chains: _chain.Chain, mesh: Mesh | None, progress: bool, saver: Checkpoint
) -> tuple[_chain.Chain, PyTree]:
    """Call the compiled scan about once a second, which leaves room for Ctrl-C and the bar."""
    slots = int(np.clip(_SPAN_NUMBERS // run.problem.network._layout.size, 1, 1000))
    due, first = np.cumsum(run.lengths), int(run.step)

    def furthest(start: int) -> int:
        return int(due[min(int(np.searchsorted(due, start, "right")) + slots, len(due)) - 1])

    def advance(chains: _chain.Chain, start: int, stop: int) -> tuple[_chain.Chain, PyTree]:
        ends = due[(start < due) & (due <= stop)]
        lengths = np.diff(np.pad(ends, (0, slots - len(ends)), constant_values=stop), prepend=start)
        span = run.replace(step=np.int32(first + start), lengths=lengths.astype(np.int32))
        chains, draws, diverged = over_chains(_chain.scan, span, chains, mesh)
        if len(ends) or _checks.blown_up(chains.sampler.position):
            _raise_if_diverged(diverged, stop, run.problem.network)
        taken = partial(np.take, indices=np.arange(len(ends)), axis=1)
        return chains, jax.tree.map(taken, jax.device_get(draws))

    def joined(chains: _chain.Chain, kept: list[PyTree]) -> tuple[_chain.Chain, PyTree]:
        return chains, jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *kept)

    done, (chains, draws) = saver.resume(
        (run, chains),
        lambda: advance(chains, 0, min(5, int(due[0])))[0].sampler.position,
        (chains, jax.eval_shape(run.problem.draw, chains.sampler.position)),
    )
    kept = [draws] if done else []
    for start, stop in _progress.spans(_chain.LABEL, done, int(due[-1]), furthest, show=progress):
        chains, draws = advance(chains, start, stop)
        kept = [*kept, draws]
        saver.offer(stop, partial(joined, chains, kept))
    return joined(chains, kept)


def _raise_if_diverged(diverged: Array, step: int, network: Network) -> None:
    if np.any(np.asarray(diverged)):
        raise DivergenceError(
            f"{np.sum(np.asarray(diverged))} of {len(diverged)} chains diverged by step {step}. "
            "Lower the sampler's step_size (try a tenth of it), and check that x and y are "
            f"standardised.{network._also_check()}"
        )
