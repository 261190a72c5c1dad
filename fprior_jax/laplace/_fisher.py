"""A likelihood's Fisher information about each row's outputs, held as a square root."""

import jax
import jax.numpy as jnp

from fprior_jax._core.numerics import all_logits, in_pieces, matmul, safe_sqrt
from fprior_jax._core.types import Array, Key, Params
from fprior_jax._data.marks import Marks
from fprior_jax.likelihoods import ClassLikelihood, Likelihood

_NUM_SAMPLES = 64


def fisher_roots(
    key: Key,
    likelihood: Likelihood,
    own: Params,
    outputs: Array,
    y: Array,
    marks: Marks | None = None,
) -> Array:
    """What `whitened` takes: matrices (rows, outputs, outputs), or for labels probabilities."""
    if isinstance(likelihood, ClassLikelihood):
        return jax.nn.softmax(all_logits(outputs))

    def root(key: Key, outputs: Array, y: Array, marks: Marks | None) -> Array:
        ys = _new(key, likelihood, own, outputs, y)
        if marks is not None and marks.sides is not None:  # a censored row counts as it was seen
            ys = jnp.where(marks.sides == 0, ys, y)
        information = _information(likelihood, own, outputs, ys, marks)
        # Without units, so that an output that is known well does not drown the others.
        sizes = safe_sqrt(jnp.diagonal(information))
        units = jnp.where(sizes > 0, sizes, 1)
        values, vectors = jnp.linalg.eigh(information / units / units[:, None])
        return safe_sqrt(values)[:, None] * vectors.T * sizes

    rows = jax.random.split(key, len(y)), outputs, y, marks
    cost = 8 * _NUM_SAMPLES * outputs.shape[1] ** 2
    return in_pieces(lambda rows: jax.vmap(root)(*rows), rows, cost)


def whitened(roots: Array, changes: Array) -> Array:
    """Changes v of the outputs (rows, outputs), such that each row's squares add up to v'Fv."""
    if roots.ndim == 3:
        return matmul(roots, changes[..., None])[..., 0]
    changes = all_logits(changes)
    return jnp.sqrt(roots) * (changes - jnp.sum(roots * changes, axis=1, keepdims=True))


def _new(key: Key, likelihood: Likelihood, own: Params, outputs: Array, y: Array) -> Array:
    """One row's targets drawn again, with the same gaps; or y alone, if nothing can draw them."""
    own, outputs = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (1, _NUM_SAMPLES, *jnp.shape(leaf))), (own, outputs)
    )
    new = likelihood.predict(own, outputs[:, :, None], False)._observe(key)
    return y[None] if new is None else jnp.where(jnp.isnan(y), y, new.reshape(_NUM_SAMPLES, -1))


def _information(
    likelihood: Likelihood, own: Params, outputs: Array, ys: Array, marks: Marks | None
) -> Array:
    """The mean curvature; or the score's covariance, if a kink in the density hides that."""

    def loss(outputs: Array, y: Array) -> Array:
        row = jax.tree.map(lambda part: part[None], (outputs, y, marks))
        return -likelihood._row_log_probs(own, *row)[0]

    scores = jax.vmap(jax.grad(loss), (None, 0))(outputs, ys)
    curvature = jax.vmap(jax.hessian(loss), (None, 0))(outputs, ys).mean(axis=0)
    is_hidden = jnp.any((jnp.diagonal(curvature) <= 0) & jnp.any(scores != 0, axis=0))
    return jnp.where(is_hidden, matmul(scores.T, scores) / len(ys), curvature)
