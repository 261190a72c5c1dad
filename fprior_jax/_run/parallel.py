"""Run one pure function for many chains: from threads, under `vmap`, or across a mesh."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fprior_jax._core.tracing import float_type, inside_transformation, on_accelerator
from fprior_jax._core.types import Array, PyTree
from fprior_jax._run.process import num_cores

ChainFn = Callable[[PyTree, PyTree], PyTree]
_WAKE_SECONDS = 0.1


def over_chains(fn: ChainFn, shared: PyTree, chains: PyTree, mesh: Mesh | None = None) -> PyTree:
    """`fn(shared, chain)` for each slice of `chains`, stacked. `fn` must be a lasting function."""
    transformed = inside_transformation(shared, chains)
    if jax.config.values["jax_disable_jit"] and not transformed:
        return _stacked([fn(shared, jax.device_put(chain)) for chain in _slices(chains)])
    if mesh is not None:
        return _on_mesh(fn, shared, chains, mesh, transformed)
    if transformed:
        return _vmapped(fn, shared, chains)
    if on_accelerator():
        return _in_threads(_vmapped, (fn,), shared, [chains])[0]
    # XLA runs small operations on one core, so each chain gets a call from its own thread.
    return _stacked(_in_threads(_single, (fn,), shared, _slices(chains)))


def _on_mesh(fn: ChainFn, shared: PyTree, chains: PyTree, mesh: Mesh, transformed: bool) -> PyTree:
    automatic = Mesh(mesh.devices, mesh.axis_names)  # whatever the types of the user's axes
    if transformed:
        sharded = partial(_sharded, fn, automatic)
        if jax.sharding.get_abstract_mesh().explicit_axes:  # set by the caller's `jax.set_mesh`
            sharded = jax.sharding.auto_axes(sharded, out_sharding=PartitionSpec())
        return sharded(shared, chains)
    with jax.set_mesh(automatic):
        if mesh.is_multi_process:
            return _sharded(fn, automatic, shared, chains)
        return _in_threads(_sharded, (fn, automatic), shared, [chains])[0]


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
    whole, split = PartitionSpec(), PartitionSpec(mesh.axis_names)
    run = jax.shard_map(
        partial(_vmapped, fn), mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    results = run(shared, jax.tree.map(lambda leaf: leaf[padded], chains))
    results = jax.tree.map(lambda leaf: leaf[:num_chains], results)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))


def _in_threads(
    jitted: Any, static: tuple[Any, ...], shared: PyTree, jobs: list[PyTree]
) -> list[PyTree]:
    """One call for each job. The calling thread only waits, and so is free to take Ctrl-C."""
    # Compiled here, once, and under the caller's settings, which other threads do not inherit.
    compiled, x64 = jitted.lower(*static, shared, jobs[0]).compile(), float_type() == np.float64

    def run(job: PyTree) -> PyTree:
        with jax.enable_x64(x64):
            return jax.device_get(compiled(shared, job))

    pool = ThreadPoolExecutor(min(len(jobs), num_cores()))
    try:
        futures = [pool.submit(run, job) for job in jobs]
        for future in futures:
            # A signal that comes just before a wait, or to another thread, does not end that wait.
            while not wait([future], _WAKE_SECONDS).done:
                pass
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C waits for no chain


def _slices(chains: PyTree) -> list[PyTree]:
    chains = jax.device_get(chains)
    num_chains = len(jax.tree.leaves(chains)[0])
    return [jax.tree.map(lambda leaf, i=i: leaf[i, ...], chains) for i in range(num_chains)]


def _stacked(results: list[PyTree]) -> PyTree:
    def stack(*leaves: Array) -> Array:
        # Random keys cannot leave JAX; for the rest, NumPy has nothing to compile.
        return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)

    return jax.tree.map(stack, *results)


def default_mesh() -> Mesh | None:
    """All of this host's accelerators, if it has several and none is the default."""
    devices = jax.local_devices()
    several = len(devices) > 1 and jax.default_backend() != "cpu"
    several &= jax.default_device.value is None
    return Mesh(np.array(devices), ("chains",)) if several else None
