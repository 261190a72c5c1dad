"""Markov chains on the last layer, in coordinates in which its posterior is nearly round.

As they stand, the weights' precisions can differ ten million fold, and no sampler would mix.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from fprior_jax._core.numerics import matmul
from fprior_jax._core.precision import rounded
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax.last_layer._approximation import approximate
from fprior_jax.last_layer._conjugate import informed_pieces
from fprior_jax.last_layer._exact import Drawn
from fprior_jax.last_layer._pilot import Rows
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.networks._basis import Basis
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.priors import GaussianPrior
from fprior_jax.sampling._plan import Plan
from fprior_jax.sampling._run import run_chains
from fprior_jax.storage._checkpoint import Checkpoint


def draw_by_chains(
    key: Key,
    basis: Basis,
    likelihood: Likelihood,
    rows: Rows,
    options: dict[str, Any],
    saver: Checkpoint,
    progress: bool,
) -> Drawn:
    pieces = list(zip(*informed_pieces(basis, rows.x), strict=True))[1:]
    (mean, units, lacking), gains = map(np.concatenate, pieces), np.asarray(basis.gains)
    carried = np.append(np.mean(units**2, axis=0), np.maximum(lacking, 0).mean())
    offset = rows.offset + np.pad(mean, ((0, 0), (0, len(gains) - mean.shape[1])))

    near = approximate(likelihood, units, gains, offset, rows.y, rows.weights)
    curvatures = gains**2 * near.curvatures
    rotation = np.linalg.eigh(units.T @ (curvatures.mean(axis=1, keepdims=True) * units))[1]
    units, centre = units @ rotation, rotation.T @ near.weights
    precisions = 1 + (units**2).T @ curvatures
    widths = precisions**-0.5

    # The chains move each weight's distance from the centre, in widths.
    network = _last_layer(rounded(gains * widths))
    prior = _Recentred(network._layout, network._fixed, {"steps": 1 / widths}, centre / widths)
    start: dict[str, Any] = {
        "init": {"steps": np.zeros_like(centre), **network._fixed},
        "state": None,
        "mask": None,
        "sample_weight": None if np.all(rows.weights == 1) else rows.weights,
    }
    plan = Plan.checked(key, network, rounded(prior), likelihood, units, rows.y, **start, **options)
    problem = plan.problem.replace(offset=rounded(offset + near.outputs))
    sampled = run_chains(dataclasses.replace(plan, problem=problem), saver, progress)
    steps, params = jax.tree.map(
        lambda leaf: np.reshape(leaf, (-1, *leaf.shape[2:])),
        jax.device_get((sampled._draws["steps"], sampled.likelihood_params)),
    )
    typical = getattr(basis, "typical", None)
    shocks = None if typical is None else typical[None]
    weights = centre + widths * steps
    return Drawn(rotation, weights, params, precisions, carried, shocks, None, sampled.sample_stats)


class _Recentred(GaussianPrior):
    centre: Array

    def _log_density(self, units: PyTree) -> Array:
        steps, precision = units["steps"], self.scales["steps"] ** -2
        return -(precision * steps * (steps / 2 + self.centre)).sum()


def _last_layer(widths: np.ndarray) -> Network:
    leaves = Leaf("steps", widths.shape, "weight"), Leaf("widths", widths.shape, "frozen")
    layout = Layout(leaves, jax.tree.structure({"steps": 0, "widths": 0}))
    return Network(_product, layout, {"widths": widths})._for(widths.shape[:1])


def _product(params: PyTree, units: Array) -> Array:
    return matmul(units, params["widths"] * params["steps"])
