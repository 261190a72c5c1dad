"""The defaults of `fit`. They depend on the training data's size and precision, and no more."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax import likelihoods, networks, samplers
from fprior_jax.samplers._stock import StockNUTS

_FULL_BATCH_ROWS = 2000


def likelihood(y: np.ndarray, network: networks.Network | None) -> likelihoods.Likelihood:
    """Input-dependent noise, unless the user's network has no outputs to spare for it."""
    if network is not None and network.num_outputs != 2 * y.shape[1]:
        return likelihoods.Gaussian()
    # On targets rounded to a grid, a density above 1 / spacing would be a spike, not a forecast.
    gaps = [np.diff(np.unique(column)) for column in y.T]
    spacing = np.array([gap.min() if gap.size else 0.0 for gap in gaps])
    spacing *= [gap.size < len(y) / 2 for gap in gaps]  # with few repeats there is no grid
    floor = np.maximum(spacing / math.sqrt(2 * math.pi), 1e-3 * np.where(y.std(0), y.std(0), 1))
    return likelihoods.Heteroscedastic(sensitivity=1.0, min_std=floor)


def network(num_rows: int, num_inputs: int, num_outputs: int) -> networks.Network:
    width = 32 if num_rows <= _FULL_BATCH_ROWS else 64
    return networks.mlp(num_inputs, (width, width), num_outputs)


def sampling(num_rows: int, effort: float, sampler: Any = None) -> dict[str, Any]:
    """Options for `sample_posterior`. Small tables afford full batches, and so exact gradients."""
    small = num_rows <= _FULL_BATCH_ROWS
    burnin, thinning = (5000, 200) if small else (20_000, 800)
    if isinstance(sampler, StockNUTS):  # one of its steps is hundreds of gradients
        burnin, thinning = 300, 2
    return {
        "sampler": samplers.SGHMC(0.01 if small else 0.005, clip=10),
        "batch_size": None if small else 256,
        "num_chains": 8 if small else 4,
        "num_burnin": math.ceil(burnin * effort),
        "num_draws": 50,
        "thinning": math.ceil(thinning * effort),
        "mesh": _accelerators(),
    }


def _accelerators() -> Mesh | None:
    devices = jax.local_devices()
    several = len(devices) > 1 and jax.default_backend() != "cpu"
    return Mesh(np.array(devices), ("chains",)) if several else None
