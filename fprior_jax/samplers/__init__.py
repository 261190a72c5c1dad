"""Markov chain kernels, passed to `sample_posterior` as `sampler=`."""

from fprior_jax.samplers._base import Gradient, Sampler
from fprior_jax.samplers._base import as_sampler as as_sampler
from fprior_jax.samplers._base import scaled_burnin as scaled_burnin
from fprior_jax.samplers._hmc import HMC
from fprior_jax.samplers._sghmc import SEARCH_STEPS as SEARCH_STEPS
from fprior_jax.samplers._sghmc import SGHMC, SGHMCState
from fprior_jax.samplers._stock import StockNUTS as StockNUTS
from fprior_jax.samplers._stock import from_blackjax

__all__ = ["HMC", "SGHMC", "Gradient", "SGHMCState", "Sampler", "from_blackjax"]
