"""Markov chains on the last layer, in coordinates in which its posterior is nearly round.

As they stand, the weights' precisions can differ ten million fold, and no sampler would mix.
"""

from typing import Any

import jax
import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import HALF_LOG_TWO_PI, in_pieces, matmul
from fprior_jax._core.precision import rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.types import Array, Key, PyTree
from fprior_jax._gp.approximation import approximate
from fprior_jax._gp.conjugate import informed_pieces
from fprior_jax._gp.evidence import log_mean
from fprior_jax._gp.pilot import Rows
from fprior_jax.last_layer._exact import Drawn
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Bare, Layout, Leaf, Network
from fprior_jax.networks.basis import Basis
from fprior_jax.priors import GaussianPrior
from fprior_jax.sampling import Chains, Problem

_NUM_PROPOSED = 2000


def draw_by_chains(
    key: Key,
    basis: Basis,
    likelihood: Likelihood,
    rows: Rows,
    chains: Chains,
    options: dict[str, Any],
) -> Drawn:
    pieces = list(zip(*informed_pieces(basis, rows.x), strict=True))[1:]
    (mean, design, lacking), gains = map(np.concatenate, pieces), np.asarray(basis.gains)
    carried = np.append(np.mean(design**2, axis=0), np.maximum(lacking, 0).mean())
    offset = rows.offset + np.pad(mean, ((0, 0), (0, len(gains) - mean.shape[1])))

    def whitening() -> tuple[np.ndarray, ...]:
        near = approximate(likelihood, design, gains, offset, rows.y, rows.weights, rows.marks)
        curvatures = gains**2 * near.curvatures
        rotation = np.linalg.eigh(design.T @ (curvatures.mean(axis=1, keepdims=True) * design))[1]
        return rotation, rotation.T @ near.weights, 1 + ((design @ rotation) ** 2).T @ curvatures

    rotation, centre, precisions = options["checkpoint"].kept("whitening", whitening)
    design = design @ rotation
    widths = precisions**-0.5

    # The chains move each weight's distance from the centre, in widths.
    network = _last_layer(rounded(gains * widths))
    prior = _Recentred(network.layout, network.fixed, {"steps": 1 / widths}, centre / widths)
    weights = None if np.all(rows.weights == 1) else rows.weights
    problem = Problem.of(network, rounded(prior), likelihood, design, rows.y, sample_weight=weights)
    problem = problem.replace(offset=rounded(offset + gains * (design @ centre)), marks=rows.marks)
    chains = chains.replace(init={"steps": np.zeros_like(centre), **network.fixed})
    sampled = chains.solve(key, problem, **options)
    steps, params = jax.tree.map(
        lambda leaf: np.reshape(leaf, (-1, *leaf.shape[2:])),
        jax.device_get((sampled._draws["steps"], sampled.likelihood_params)),
    )
    typical = getattr(basis, "typical", None)
    shocks = None if typical is None else typical[None]
    draws = centre + widths * steps
    drawn = Drawn(rotation, draws, params, precisions, carried, shocks, None, sampled.sample_stats)
    if shocks is not None or (params and likelihood._inherits(Likelihood, "log_prior")):
        return drawn
    found = _log_evidence(key, problem, params, centre.shape)
    constant = np.log(widths).sum() - np.sum(centre**2) / 2
    return drawn._replace(log_evidence=None if found is None else found + constant)


def _log_evidence(
    key: Key, problem: Problem, params: PyTree, shape: tuple[int, ...]
) -> float | None:
    """By importance sampling from the approximation, with parameters like those that were drawn."""
    random, logs, own = host_generator(key), np.zeros(_NUM_PROPOSED), {}
    steps = random.standard_normal((_NUM_PROPOSED, *shape))
    for name, draws in params.items():
        spread = 1.2 * draws.std(axis=0) + 1e-6
        shocks = random.standard_normal((_NUM_PROPOSED, *spread.shape))
        own[name] = draws.mean(axis=0) + spread * shocks
        terms = shocks**2 / 2 + np.log(spread) + HALF_LOG_TWO_PI
        logs += terms.reshape(_NUM_PROPOSED, -1).sum(axis=1)
    positions = rounded({"network": {"steps": steps}, "likelihood": own})
    densities = np.asarray(_log_densities(problem._prepared(None), positions), float)
    return log_mean(logs + densities + np.sum(steps**2, axis=(1, 2)) / 2)


@jit_if_large
def _log_densities(problem: Problem, positions: PyTree) -> Array:
    return in_pieces(jax.vmap(problem.log_density), positions, 16 * problem.y.size)


class _Recentred(GaussianPrior):
    centre: Array

    def _log_density(self, units: PyTree) -> Array:
        steps, precision = units["steps"], self.scales["steps"] ** -2
        return -(precision * steps * (steps / 2 + self.centre)).sum()


def _last_layer(widths: np.ndarray) -> Network:
    leaves = Leaf("steps", widths.shape, "weight"), Leaf("widths", widths.shape, "frozen")
    layout = Layout(leaves, jax.tree.structure({"steps": 0, "widths": 0}))
    return Bare(_product, layout, {"widths": widths})._for(widths.shape[:1])


def _product(params: PyTree, design: Array) -> Array:
    return matmul(design, params["widths"] * params["steps"])
