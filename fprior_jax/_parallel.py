"""Run one pure function for many chains: from threads, under `vmap`, or across a mesh."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fprior_jax import _checks
from fprior_jax._component import Array, PyTree

ChainFn = Callable[[PyTree, PyTree], PyTree]


def inside_transformation(*trees: PyTree) -> bool:
    """Whether a caller's `jit` or `vmap` is at work, so that host code must step aside."""
    # Under `jit` even a constant becomes a tracer; this one compiles nothing outside it.
    return _checks.traced(trees, jax.device_put(0))


def over_chains(fn: ChainFn, shared: PyTree, chains: PyTree, mesh: Mesh | None = None) -> PyTree:
    """`fn(shared, chain)` for each slice of `chains`, stacked. `fn` must be a lasting function."""
    if mesh is not None:
        return _sharded(fn, Mesh(mesh.devices.reshape(-1), ("chains",)), shared, chains)
    if inside_transformation(shared, chains) or jax.default_backend() != "cpu":
        return _vmapped(fn, shared, chains)
    return _threaded(fn, shared, chains)


@partial(jax.jit, static_argnums=0)
def _single(fn: ChainFn, shared: PyTree, chain: PyTree) -> PyTree:
    return fn(shared, chain)


@partial(jax.jit, static_argnums=0)
def _vmapped(fn: ChainFn, shared: PyTree, chains: PyTree) -> PyTree:
    return jax.vmap(fn, (None, 0))(shared, chains)


@partial(jax.jit, static_argnums=(0, 1))
def _sharded(fn: ChainFn, mesh: Mesh, shared: PyTree, chains: PyTree) -> PyTree:
    num_chains = len(jax.tree.leaves(chains)[0])
    padded = np.arange(num_chains + -num_chains % mesh.size) % num_chains
    whole, split = PartitionSpec(), PartitionSpec("chains")
    run = jax.shard_map(
        partial(_vmapped, fn), mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    results = run(shared, jax.tree.map(lambda leaf: leaf[padded], chains))
    results = jax.tree.map(lambda leaf: leaf[:num_chains], results)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))


def _threaded(fn: ChainFn, shared: PyTree, chains: PyTree) -> PyTree:
    """XLA runs small operations on one core, so each chain gets a call from its own thread."""
    chains, x64 = jax.device_get(chains), _checks.float_type() == np.float64
    num_chains = len(jax.tree.leaves(chains)[0])
    slices = [jax.tree.map(lambda leaf, i=i: leaf[i, ...], chains) for i in range(num_chains)]
    # Compiled here, once, and under the caller's settings, which other threads do not inherit.
    compiled = _single.lower(fn, shared, slices[0]).compile()

    def run(chain: PyTree) -> PyTree:
        with jax.enable_x64(x64):
            return jax.device_get(compiled(shared, chain))

    pool = ThreadPoolExecutor(min(num_chains, os.cpu_count() or 1))
    try:
        return jax.tree.map(_stack, *pool.map(run, slices))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C waits for no chain


def _stack(*leaves: Array) -> Array:
    # Random keys cannot leave JAX; for the rest, NumPy has nothing to compile.
    return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)
