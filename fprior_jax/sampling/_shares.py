"""A problem whose rows are dealt out to the devices along a mesh's axis "rows".

Those devices run the same chains with the same random numbers. Each finds the gradient of its own
rows, or of a minibatch of them, and all take the sum.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from fprior_jax._core.component import assembled
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax._data import tables
from fprior_jax._run.parallel import ROWS, Shares, num_shares, over_shares, with_shapes
from fprior_jax.sampling._problem import BY_ROW, Problem


class Share(Problem):
    """One device's rows, with the density of them all. Outside a program, its rows are `Shares`."""

    def log_density(self, position: PyTree, rows: Array | None = None) -> Array:
        return _whole_fit(position, self, rows) + self._log_prior(position)

    def _fit(self, position: PyTree, rows: Array | None) -> Array:
        batch = self if rows is None else self._batch(rows)
        fit = jnp.sum(batch._terms(self.params(position), position["likelihood"]))
        return fit if rows is None else fit * self._rows_per_row(len(rows))

    def _damped_fit(self, *arguments: Any, centred: bool = True) -> PyTree:
        # Only the whole gradient is near zero in the posterior: a share's own need not be.
        return _summed(super()._damped_fit(*arguments, centred=centred))

    def _draw_batches(self, key: Key, num_batches: int) -> Array | None:
        return super()._draw_batches(_own(key), num_batches)

    def _shuffled_batches(self, key: Key, steps: Array) -> Array:
        return super()._shuffled_batches(_own(key), steps)


def _own(key: Key) -> Key:
    return jax.random.fold_in(key, jax.lax.axis_index(ROWS))


def _summed(tree: PyTree) -> PyTree:
    """Over the shares, in one exchange."""
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.psum(flat, ROWS))


@jax.custom_jvp
def _whole_fit(position: PyTree, share: Share, rows: Array | None) -> Array:
    return _summed(share._fit(position, rows))


@_whole_fit.defjvp
def _whole_fit_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """Under `check_vma=False`, JAX's own rule would give each device a multiple of its own part."""
    position, share, rows = primals
    fit, gradient = _summed(jax.value_and_grad(share._fit)(position, rows))
    slopes = jax.tree.map(lambda own, step: jnp.sum(own * step), gradient, tangents[0])
    return fit, jnp.asarray(sum(jax.tree.leaves(slopes)), fit.dtype)


def shared_out(
    problem: Problem, mesh: Mesh, batch_size: int | None, shuffle: bool, evened: bool
) -> Problem:
    """`_prepared` and, if asked, `_evened`, but with each share's on its own devices."""
    count = num_shares(mesh)
    problem = problem.replace(y=tables.working("y", problem.y), _features=None, _names=((), ()))
    dealt = _dealt(problem, count)
    _check_separable(problem, dealt)
    # A batch's noise is judged by how its rows differ, which takes two.
    own = max(-(-(batch_size or len(problem.x)) // count), 2)
    size = own if own < len(with_shapes(dealt.x)) else None
    shuffle = bool(shuffle and size and problem.weights is None)
    parts = over_shares(_prepare, (size, shuffle, evened), dealt, mesh)
    return assembled(Share, vars(dealt) | parts | {"_batch_size": size, "_shuffle": shuffle})


def one_share(problem: Problem) -> Problem:
    """A problem like any other, with only the shapes of one device's rows if they are shared."""
    if not isinstance(problem, Share):
        return problem
    return assembled(Problem, vars(with_shapes(problem)))


def _dealt(problem: Problem, count: int) -> Problem:
    """Like cards, with the rows that the mask keeps first, and masked copies to fill the hands."""
    parts = {name: getattr(problem, name) for name in BY_ROW}
    xp: Any = jnp if traced(parts) else np
    total, mask = len(problem.x), problem.mask
    places = np.arange(total + -total % count).reshape(-1, count).T
    order = xp.arange(total) if mask is None else xp.argsort(~xp.asarray(mask), stable=True)
    rows, kept = order[places % total], places < xp.asarray(problem.num_rows)
    parts = jax.tree.map(lambda part: xp.asarray(part)[rows], parts)
    parts["mask"] = None if mask is None and not total % count else kept
    parts["weights"] = None if problem.weights is None else parts["weights"] * kept
    parts["num_rows"] = kept.sum(axis=1, dtype=np.int32)
    return problem.replace(**jax.tree.map(Shares, parts))


def _prepare(size: int | None, shuffle: bool, evened: bool, share: Problem) -> dict[str, PyTree]:
    share = share._prepared(size, shuffle)
    share = share._evened() if evened else share
    names = *BY_ROW, "num_rows", "_kept", "_features", "_slots"
    return {name: getattr(share, name) for name in names}


def _check_separable(whole: Problem, dealt: Problem) -> None:
    density = partial(jax.eval_shape, lambda own: own.log_density(own.start(jax.random.key(0))))
    try:
        density(with_shapes(dealt))
    except (TypeError, ValueError) as error:
        density(whole)  # whose error, if it has one, is the one to report
        raise ValueError(
            f'mesh has an axis "{ROWS}", but the network or the likelihood fails on a share of the '
            f"rows ({error}). Pass what belongs to each row in x or y, or give the axis another "
            "name, which spreads only the chains."
        ) from error
