"""The curvature A'A along the directions that the data inform, from products with A alone.

A is the Jacobian of the whitened outputs, with respect to weights whose prior is N(0, I). The
directions come from a randomised range finder (Halko, Martinsson and Tropp 2011).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.numerics import in_pieces, matmul
from fprior_jax._core.types import Array, Key, PyTree

_BATCH = 2**21  # numbers that the directions handled together may take


class Term(NamedTuple):
    """Some rows of A, in equal pieces: the Jacobians of `function(piece, weights)`, a vector."""

    function: Callable[[PyTree, Array], Array]
    pieces: PyTree
    cost: int  # numbers computed for one piece


class Curvature(NamedTuple):
    basis: Array  # (rank, weights), with orthonormal rows
    gram: Array  # A'A in that basis
    rest: Array  # (draws, weights): draws of N(0, I), less their parts in that basis
    coupling: Array  # (rank, draws): A'A between the two


def curvature(
    key: Key, terms: list[Term], centre: Array, rank: int, num_draws: int, is_whole: bool
) -> Curvature:
    """`is_whole` says that the rank is at least A's, so that A is nil on the rest."""
    rest_key, *keys = jax.random.split(key, 1 + len(terms))
    sketch = jnp.zeros((rank, len(centre)))
    for term, own_key in zip(terms, keys, strict=True):
        pieces = term.pieces, jax.random.split(own_key, len(jax.tree.leaves(term.pieces)[0]))
        sketch = _summed(partial(_sketched, term, centre, rank), pieces, sketch)
    # QR puts the best informed directions first, which lets float32 resolve the others too.
    basis = jnp.linalg.qr(sketch.T)[0].T
    one = partial(jax.random.normal, shape=centre.shape)  # all at once takes four times the memory
    rest = jax.lax.map(one, jax.random.split(rest_key, num_draws))
    rest = rest - matmul(matmul(rest, basis.T), basis)

    def products(term: Term, piece: PyTree) -> tuple[Array, Array]:
        along = jax.vmap(jax.linearize(partial(term.function, piece), centre)[1])
        seen = in_pieces(along, basis, term.cost + len(centre), _BATCH)
        if is_whole:
            return matmul(seen, seen.T), jnp.zeros((rank, num_draws))
        others = in_pieces(along, rest, term.cost + len(centre), _BATCH)
        return matmul(seen, seen.T), matmul(seen, others.T)

    totals = jnp.zeros((rank, rank)), jnp.zeros((rank, num_draws))
    for term in terms:
        totals = _summed(partial(products, term), term.pieces, totals)
    return Curvature(basis, totals[0], rest, totals[1])


def row_pieces(num_rows: int, cost: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers (pieces, rows in each), and which of them are not padding."""
    count = -(-num_rows // max(_BATCH // cost, 64))
    rows = np.arange(count * -(-num_rows // count), dtype=np.int32).reshape(count, -1)
    return np.minimum(rows, num_rows - 1), rows < num_rows


def _sketched(term: Term, centre: Array, rank: int, piece_and_key: tuple[PyTree, Key]) -> Array:
    """Random mixtures of a piece's rows of A."""
    piece, key = piece_and_key
    values, back = jax.vjp(partial(term.function, piece), centre)
    mixtures = jax.random.normal(key, (rank, len(values)))
    return in_pieces(jax.vmap(back), mixtures, term.cost + len(centre), _BATCH)[0]


def _summed(function: Callable[[PyTree], PyTree], pieces: PyTree, start: PyTree) -> Any:
    def add(total: PyTree, piece: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(piece)), None

    return jax.lax.scan(add, start, pieces)[0]
