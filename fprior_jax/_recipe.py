"""The defaults of `fit`. They depend on the data's shape, on ties in y and on idle inputs."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax import _relevance, likelihoods, measurement, networks, priors, samplers, targets
from fprior_jax.samplers._stock import StockNUTS

MATCHING_STEPS = 100


def is_large(x: np.ndarray) -> bool:
    """Whether full batches would cost too much."""
    return len(x) > 2000


def noise(y: np.ndarray, network: networks.Network | None) -> likelihoods.Likelihood:
    """Input-dependent noise, unless the user's network has no outputs to spare for it."""
    if network is not None and network.num_outputs != 2 * y.shape[1]:
        return likelihoods.Gaussian()
    # At full sensitivity, the noise output of a small table explains away its hardest rows.
    sensitivity, floors = 0.7 if is_large(y) else 0.3, [_floor(column) for column in y.T]
    return likelihoods.Heteroscedastic(sensitivity=sensitivity, min_std=floors, df=8.0)


def _floor(y: np.ndarray) -> float:
    """On a few repeated values, a density above 1 / spacing would be a spike, not a forecast."""
    values, counts = np.unique(y, return_counts=True)
    tied = 1 < len(values) < len(y) / 2 and counts.max() > len(y) / 20
    spacing = np.diff(values).min() if tied else 0
    return max(spacing / math.sqrt(2 * math.pi), 1e-3 * (y.std() or 1))


def labels(num_classes: int, network: networks.Network | None) -> likelihoods.Likelihood:
    one_output = num_classes == 2 and (network is None or network.num_outputs == 1)
    return likelihoods.Bernoulli() if one_output else likelihoods.Categorical()


def network(x: np.ndarray, num_outputs: int, classify: bool) -> networks.Network:
    # ReLU units reach large logits without being rough; under a noise output they blow up.
    activation = "relu" if classify else "tanh"
    if x.ndim > 4:
        raise ValueError(f"x has shape {x.shape}, which is no table or images. Pass a network.")
    if x.ndim > 2:
        return networks.cnn(
            x.shape[1:], num_outputs, channels=(8, 16), hidden=(32,), activation=activation
        )
    hidden = (64, 64, 64) if is_large(x) else (32, 32)
    return networks.mlp(x.shape[1], hidden, num_outputs, activation)


def target(x: np.ndarray, classify: bool) -> targets.Target:
    """The paper's vague GP. Logits must range more widely than standardised targets do."""
    vague: Any = targets.vague_gp(x[0].size).kernel
    kernel = vague.replace(variance=300.0 if x.ndim > 2 else 30.0) if classify else vague
    if x.ndim > 2:
        return targets.HierarchicalGP(kernel.replace(lengthscale=kernel.lengthscale[0]), spread=0.3)
    finer = 3 if is_large(x) else 1  # many rows can resolve finer detail
    return targets.HierarchicalGP(kernel.replace(lengthscale=kernel.lengthscale / finer))


def points(x: np.ndarray) -> measurement.Points:
    # Uniform noise is nowhere near any image.
    return measurement.around_data(x, **({} if x.ndim == 2 else {"size": 32, "uniform_share": 0}))


def loosened(
    network: networks.Network,
    matched: priors.GaussianPrior,
    x: np.ndarray,
    y: np.ndarray,
    classify: bool,
) -> priors.HierarchicalPrior:
    """Unknown scales around the matched ones, and one for each input, as the target has too."""
    scales, shape = jax.device_get(matched.scales), 2.0
    y = np.eye(y.max() + 1)[y] if classify else y
    scales["Dense_0/kernel"] = scales["Dense_0/kernel"] * _relevance.input_factors(x, y)
    rates = {path: shape * scale**2 for path, scale in scales.items()}
    return priors.hierarchical(network, shape=shape, rate=rates, per_input=True, gibbs_every=50)


def sampling(x: np.ndarray, classify: bool, effort: float, sampler: Any) -> dict[str, Any]:
    """Options for `sample_posterior`. Small tables afford full batches, and so exact gradients."""
    if x.ndim > 2:
        # At a temperature of 1, a classifier of images is underconfident.
        default = samplers.SGHMC(0.02, temperature=0.1 if classify else 1.0, clip=10, anneal=2)
        batch_size, chains, burnin, thinning = 64, 4, 1500, 30
    elif is_large(x):
        default = samplers.SGHMC(0.005, clip=10, anneal=6)
        batch_size, chains, burnin, thinning = 128, 4, 25_000, 300
    else:
        default = samplers.SGHMC(0.01, clip=10, anneal=3)
        batch_size, chains, burnin, thinning = None, 8, 5000, 200
    if isinstance(sampler, StockNUTS):  # one of its steps is hundreds of gradients
        burnin, thinning = 300, 2
    return {
        "sampler": default,
        "batch_size": batch_size,
        "num_chains": chains,
        "num_burnin": math.ceil(burnin * effort),
        "num_draws": 50,
        "thinning": math.ceil(thinning * effort),
        "mesh": _accelerators(),
    }


def _accelerators() -> Mesh | None:
    devices = jax.local_devices()
    several = len(devices) > 1 and jax.default_backend() != "cpu"
    return Mesh(np.array(devices), ("chains",)) if several else None
