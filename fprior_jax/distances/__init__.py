"""Distances between a network's function draws and a target's, for `match_prior`.

Each also exists as a plain function of two arrays of draws, (samples, points, outputs).
"""

from fprior_jax.distances._base import Distance
from fprior_jax.distances._critic import Wasserstein, critic_loss, wasserstein
from fprior_jax.distances._kl import KL, cross_entropy
from fprior_jax.distances._moments import Energy, GaussianWasserstein, energy, gaussian_wasserstein

__all__ = [
    "KL",
    "Distance",
    "Energy",
    "GaussianWasserstein",
    "Wasserstein",
    "critic_loss",
    "cross_entropy",
    "energy",
    "gaussian_wasserstein",
    "wasserstein",
]
