"""One Markov chain as pure functions: start it, then scan over the draws to keep."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import blown_up
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax._run.interrupt import poll
from fprior_jax._run.parallel import over_chains
from fprior_jax._run.progress import report_progress
from fprior_jax.networks import Layout
from fprior_jax.priors import GaussianPrior, HierarchicalPrior, Prior
from fprior_jax.samplers import HMC, SGHMC, Gradient, Sampler
from fprior_jax.sampling._packing import Packing
from fprior_jax.sampling._problem import Problem, kept_of

LABEL = "sampling"
# Random numbers are drawn for this many steps at once. They depend only on the key, the chain
# and the step's number, so draws do not depend on how a run is cut up or spread out.
_BLOCK = 100
_MAX_HELD = 2000


@saved(sampler="state")
class Chain(NamedTuple):
    index: Any  # an integer array; Any, as it hides tuple.index
    sampler: Any
    scales: dict[str, Array] | None  # a hierarchical prior's current standard deviations


class Start(Component):
    key: Key
    problem: Problem
    sampler: Sampler
    num_burnin: int = static()
    init: PyTree | None = None
    ticket: Array | None = None  # lets Ctrl-C end a sampler's `tune`


class Run(Component):
    key: Key
    problem: Problem
    sampler: Sampler
    step: Array  # steps taken before this run
    lengths: Array  # steps to take before each draw
    first_gibbs: Array  # until this step, a hierarchical prior keeps its typical scales
    first_damped: Array  # from this step, minibatch noise gradually gets its friction
    report_total: int | None = static(default=None)  # if set, move a bar from compiled code
    packing: Packing = static(default=Packing())  # how the sampler sees a position


def _keys(key: Key, index: Array) -> Key:
    """One chain's keys: for its position, its sampler's init and tuning, its steps and Gibbs."""
    return jax.random.split(jax.random.fold_in(key, index), 5)


def begin(start: Start, index: Array) -> Chain:
    """A new chain, at the given parameters or else at random ones."""
    keys = _keys(start.key, index)
    state = start.sampler.init(keys[1], start.problem.start(keys[0], start.init))
    scales = None
    # An exact sampler caches its density, so it gets the variances integrated out.
    if isinstance(start.problem.prior, HierarchicalPrior) and not start.sampler.exact:
        scales = start.problem.prior.scales
    return resume(start, Chain(index, state, scales))


def resume(start: Start, chain: Chain) -> Chain:
    """A chain that is ready for its burn-in, if any."""

    def log_density(position: PyTree) -> Array:
        if start.ticket is not None:
            poll(start.ticket, position["network"])
        return start.problem.log_density(position, None)

    grad_fn = Gradient(log_density)
    key = _keys(start.key, chain.index)[2]
    return chain._replace(sampler=start.sampler.tune(key, chain.sampler, grad_fn, start.num_burnin))


def first_chains(fn: Any, start: Start, chains: PyTree, mesh: Mesh | None) -> Chain:
    """`begin` or `resume` for each. Other samplers than ours may spend their burn-in in it."""
    if type(start.sampler) not in (SGHMC, HMC) or mesh is not None:
        return over_chains(fn, start, chains, mesh)
    return _at_once(fn, start, chains)


@partial(jit_if_large, static_argnums=0)
def _at_once(fn: Any, start: Start, chains: PyTree) -> Chain:
    return jax.vmap(fn, (None, 0))(start, chains)


def run_chains(run: Run, chains: Chain, mesh: Mesh | None) -> tuple[Chain, PyTree, Array, Array]:
    """The chains at the end, their draws, the divergent transitions before each, and blow-ups."""
    run = run.replace(packing=Packing.of(run.sampler, chains.sampler.position))
    packed = _packed(run.packing, run.key, chains)
    chains, positions, divergent = over_chains(_scan, run, packed, mesh)
    chains, draws, failed = _unpacked(
        run.packing, run.problem.prior._layout, run.sampler, chains, positions
    )
    found = chains, draws, divergent, failed
    return found if traced(found) else jax.device_get(found)


@partial(jit_if_large, static_argnums=0)
def _packed(packing: Packing, key: Key, chains: Chain) -> tuple[Chain, Array]:
    """With the data of each chain's keys, which the host can slice."""
    keys = jax.random.key_data(jax.vmap(partial(_keys, key))(chains.index))
    return chains._replace(sampler=jax.vmap(packing.packed)(chains.sampler)), keys


@partial(jit_if_large, static_argnums=(0, 1))
def _unpacked(
    packing: Packing, layout: Layout, sampler: Sampler, chains: Chain, positions: PyTree
) -> tuple[Chain, PyTree, Array]:
    def one(chain: Chain, positions: PyTree) -> tuple[Chain, PyTree, Array]:
        failed = blown_up(chain.sampler.position) | sampler.diverged(chain.sampler)
        draws = kept_of(layout, jax.vmap(packing.tree)(positions))
        return chain._replace(sampler=packing.unpacked(chain.sampler)), draws, failed

    return jax.vmap(one)(chains, positions)


def _scan(run: Run, start: tuple[Chain, jax.Array]) -> tuple[Chain, PyTree, Array]:
    chain, keys = start[0], jax.random.wrap_key_data(start[1], impl=jax.random.key_impl(run.key))

    def next_draw(carry: tuple[Array, Chain], length: Array) -> tuple[tuple[Array, Chain], PyTree]:
        end = carry[0] + length
        step, chain, divergent = jax.lax.while_loop(
            lambda carry: carry[0] < end,
            lambda carry: _advance(run, keys, *carry, end),
            (*carry, jnp.int32(0)),
        )
        return (step, chain), (chain.sampler.position, divergent)

    (_, chain), (positions, divergent) = jax.lax.scan(next_draw, (run.step, chain), run.lengths)
    return chain, positions, divergent


def _advance(
    run: Run, keys: Key, step: Array, chain: Chain, divergent: Array, end: Array
) -> tuple[Array, Chain, Array]:
    """Take steps until `end`, the end of the block or the next Gibbs update."""
    problem, sampler = run.problem, run.sampler
    block, stop = step // _BLOCK, jnp.minimum(end, (step // _BLOCK + 1) * _BLOCK)
    step_keys = jax.random.split(jax.random.fold_in(keys[3], block), _BLOCK + 1)
    batches = problem._draw_batches(step_keys[-1], _BLOCK)
    if problem._shuffle:
        steps = block * _BLOCK + np.arange(_BLOCK, dtype=np.int32)
        last_key = jax.random.fold_in(keys[3], 2**31 - 1)  # which no block reaches
        batches = problem._shuffled_batches(last_key, steps)

    prior: Prior = problem.prior
    if isinstance(prior, HierarchicalPrior) and chain.scales is not None:
        chain = _gibbs(run, prior, keys[4], step, chain)
        stop = jnp.minimum(stop, (step // prior.gibbs_every + 1) * prior.gibbs_every)
        prior = GaussianPrior(prior._layout, prior._fixed, chain.scales or {})

    # A network's own scales are freed gradually, from 3/4 of this step to 5/4.
    held = jnp.minimum(run.first_gibbs, _MAX_HELD)

    def grad_fns(i: Array) -> Gradient:
        rows = None if batches is None else batches[i]
        share = jnp.where(held > 0, jnp.clip(2 * (first + i + 1) / held.clip(1) - 1.5, 0, 1), 1)
        network = problem.network if sampler.exact else problem.network._eased(share)
        damping = jnp.clip(((first + i + 1) / run.first_damped - 1) / 0.7, 0, 1)
        own = problem.replace(network=network, prior=prior)
        return run.packing.gradient(own.gradient(rows, damping=damping**2))

    first = block * _BLOCK
    state, more = sampler._run_counting(
        step_keys, chain.sampler, grad_fns, step - first, stop - first
    )
    if run.report_total:
        report_progress(LABEL, stop - run.step, run.report_total)
    return stop, chain._replace(sampler=state), divergent + more


def _gibbs(run: Run, prior: HierarchicalPrior, key: Key, step: Array, chain: Chain) -> Chain:
    def draw_scales() -> dict[str, Array]:
        params = run.problem.params(run.packing.tree(run.sampler._handover(chain.sampler)))
        temperature = getattr(run.sampler, "temperature", 1.0)
        return prior.conditional(jax.random.fold_in(key, step), params, temperature).scales

    due = (step % prior.gibbs_every == 0) & (step >= run.first_gibbs)
    return chain._replace(scales=jax.lax.cond(due, draw_scales, lambda: chain.scales))
