"""Networks as researchers write them, and the targets and data sets that they are tried on."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import fprior_jax as fp
from fprior_jax.kernels import RBF, Matern32, Periodic

# Nothing is of unit size: x lies between 100 and 140, and y around 50 with a spread of 8.
LOW, WIDTH, LEVEL, SPREAD = 100.0, 40.0, 50.0, 8.0
PLACES = "data", "gap", "beyond"


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        h = nn.Dense(32)(x)
        for _ in range(2):
            h = h + nn.Dense(32)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(h))))
        return nn.Dense(1)(nn.LayerNorm()(h))


class Recurrent(nn.Module):
    """It reads a row's inputs as a sequence."""

    @nn.compact
    def __call__(self, x):
        cell, h = nn.GRUCell(24), jnp.zeros((len(x), 24))
        for value in x.T:
            h, _ = cell(h, value[:, None])
        return nn.Dense(1)(h)


NETWORKS = {
    "tanh MLP": lambda inputs: fp.networks.mlp(inputs, (50, 50)),
    "deep ReLU MLP": lambda inputs: fp.networks.mlp(inputs, (32,) * 5, activation="relu"),
    "residual": lambda inputs: fp.networks.from_flax(Residual(), np.zeros((2, inputs))),
    "GRU": lambda inputs: fp.networks.from_flax(Recurrent(), np.zeros((2, inputs))),
}
KERNELS = {
    "RBF": lambda reach: RBF(reach),
    "Matern32": lambda reach: Matern32(1.5 * reach),
    "RBF + Periodic": lambda reach: RBF(2 * reach, 0.6) + Periodic(WIDTH / 4, reach / 4, 0.4),
}


class Task(NamedTuple):
    target: Any
    x: np.ndarray
    places: np.ndarray  # 50 new points in each of `PLACES`


def task(kernel: str, inputs: int, rows: int, level: float = LEVEL, spread: float = SPREAD) -> Task:
    """The middle quarter of the first input is a gap, and "beyond" is up to half a range away."""
    random = np.random.default_rng(inputs)

    def points(count: int, *ranges: tuple[float, float]) -> np.ndarray:
        shares = random.random((count, inputs))
        shares[:, 0] = random.uniform(*np.resize(ranges, (count, 2)).T)
        return LOW + WIDTH * shares

    seen = (0, 0.375), (0.625, 1)
    places = points(50, *seen), points(50, (0.375, 0.625)), points(50, (-0.5, 0), (1, 1.5))
    target = fp.targets.GP(KERNELS[kernel](WIDTH / 10 * inputs) * spread**2, level)
    return Task(target, points(rows, *seen), np.concatenate(places))


def by_place(values: np.ndarray) -> np.ndarray:
    """The mean over each place, and over any leading axes."""
    return np.reshape(values, (-1, len(PLACES), 50)).mean(axis=(0, 2))
