"""Run one pure function for many chains: from threads, under `vmap`, or across a mesh.

A mesh's axis "rows" splits any `Shares` among the arguments. Its other axes split the chains.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fprior_jax._core.component import Component
from fprior_jax._core.tracing import (
    collector_paused,
    float_type,
    inside_transformation,
    on_accelerator,
)
from fprior_jax._core.types import Array, PyTree
from fprior_jax._run.hosts import Hosts, eagerly_on
from fprior_jax._run.process import num_cores

ChainFn = Callable[[PyTree, PyTree], PyTree]
ROWS = "rows"
_WAKE_SECONDS = 0.1


class Shares(Component):
    """An array for each place along `ROWS`. A function on the mesh gets its device's own."""

    stacked: Array


def num_shares(mesh: Mesh | None) -> int:
    if not isinstance(mesh, Mesh) or jax.config.values["jax_disable_jit"]:
        return 1
    return mesh.shape.get(ROWS, 1)


def _map_shares(
    fn: Callable[[Array], Any], tree: PyTree, others: Callable[[Any], Any] = lambda leaf: leaf
) -> PyTree:
    return jax.tree.map(
        lambda node: fn(node.stacked) if isinstance(node, Shares) else others(node),
        tree,
        is_leaf=lambda node: isinstance(node, Shares),
    )


def with_shapes(tree: PyTree) -> PyTree:
    """With the shape of one share in the place of any `Shares`."""
    return _map_shares(lambda own: jax.ShapeDtypeStruct(own.shape[1:], jnp.result_type(own)), tree)


def on_device(tree: PyTree) -> PyTree:
    """`jax.device_put`, which leaves any `Shares` where they are."""
    return _map_shares(Shares, tree, jax.device_put)


def over_shares(
    fn: Callable[..., PyTree], static: tuple[Any, ...], tree: PyTree, mesh: Mesh
) -> PyTree:
    """`fn(*static, tree)` for each share, as `Shares` that stay on their devices."""
    automatic = _automatic(mesh)
    sharded, split = partial(_each_share, fn, static, automatic), PartitionSpec(ROWS)
    if inside_transformation(tree):
        return jax.tree.map(Shares, _in_callers_mesh(sharded)(tree))

    def placed(stacked: Array) -> Shares:
        stacked = stacked.astype(jax.dtypes.canonicalize_dtype(stacked.dtype), copy=False)
        sharding = NamedSharding(automatic, split)
        return Shares(jax.make_array_from_callback(stacked.shape, sharding, stacked.__getitem__))

    with eagerly_on(automatic):
        return jax.tree.map(Shares, sharded(_map_shares(placed, tree)))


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
    automatic = _automatic(mesh)
    if transformed:
        return _in_callers_mesh(partial(_sharded, fn, automatic))(shared, chains)
    hosts = Hosts.of(mesh)
    with eagerly_on(automatic):
        if not hosts.several:
            return _in_threads(_sharded, (fn, automatic), shared, [chains])[0]
        compiled = _sharded.lower(fn, automatic, shared, chains).compile()
        return hosts.run(lambda: jax.device_get(compiled(shared, chains)))


def _automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names)  # whatever the types of the user's axes


def _in_callers_mesh(sharded: Callable[..., PyTree]) -> Callable[..., PyTree]:
    if jax.sharding.get_abstract_mesh().explicit_axes:  # set by the caller's `jax.set_mesh`
        return jax.sharding.auto_axes(sharded, out_sharding=PartitionSpec())
    return sharded


@partial(jax.jit, static_argnums=0)
def _single(fn: ChainFn, shared: PyTree, chain: PyTree) -> PyTree:
    return fn(shared, chain)


@partial(jax.jit, static_argnums=0)
def _vmapped(fn: ChainFn, shared: PyTree, chains: PyTree) -> PyTree:
    return jax.vmap(fn, (None, 0))(shared, chains)


@partial(jax.jit, static_argnums=(0, 1))
def _sharded(fn: ChainFn, mesh: Mesh, shared: PyTree, chains: PyTree) -> PyTree:
    num_chains = len(jax.tree.leaves(chains)[0])
    axes = tuple(name for name in mesh.axis_names if name != ROWS)
    num_groups = mesh.size // mesh.shape.get(ROWS, 1)
    padded = np.arange(num_chains + -num_chains % num_groups) % num_chains
    whole, split = PartitionSpec(), PartitionSpec(axes or None)
    chains = jax.tree.map(lambda leaf: leaf[padded], chains)
    results = _mapped(partial(_vmapped, fn), mesh, split, shared, chains)
    results = jax.tree.map(lambda leaf: leaf[:num_chains], results)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _each_share(
    fn: Callable[..., PyTree], static: tuple[Any, ...], mesh: Mesh, tree: PyTree
) -> PyTree:
    def stackable(own: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[None], fn(*static, own))

    return _mapped(stackable, mesh, PartitionSpec(ROWS), tree)


def _mapped(
    fn: Callable[..., PyTree], mesh: Mesh, split: PartitionSpec, shared: PyTree, *others: PyTree
) -> PyTree:
    """`fn(shared, *others)` on each device. `split` is for the others and for the result."""

    def local(shared: PyTree, *others: PyTree) -> PyTree:
        return fn(_map_shares(lambda stacked: stacked[0], shared), *others)

    own = _map_shares(lambda _: PartitionSpec(ROWS), shared, lambda _: PartitionSpec())
    specs = own, *[split] * len(others)
    run = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return run(shared, *others)


def _in_threads(
    jitted: Any, static: tuple[Any, ...], shared: PyTree, jobs: list[PyTree]
) -> list[PyTree]:
    """One call for each job. The calling thread only waits, and so is free to take Ctrl-C."""
    # Compiled here, once, and under the caller's settings, which other threads do not inherit.
    with collector_paused():
        lowered = jitted.lower(*static, shared, jobs[0])
    compiled, x64 = lowered.compile(), float_type() == np.float64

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
