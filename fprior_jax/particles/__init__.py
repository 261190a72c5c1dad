"""Solvers for priors that are far from Gaussian: a law's parameters, runs and stored curves."""

from fprior_jax.particles._reweighted import Reweighted
from fprior_jax.particles._tempered import SMC

__all__ = ["SMC", "Reweighted"]
