"""Solvers for priors that are far from Gaussian: a law's parameters, runs and stored curves."""

from fprior_jax.particles._laws import SMC
from fprior_jax.particles._laws import likely_shocks as likely_shocks
from fprior_jax.particles._reweighted import Reweighted

__all__ = ["SMC", "Reweighted"]
