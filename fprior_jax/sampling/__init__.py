"""Sample a network's posterior with several chains."""

from fprior_jax.sampling._batches import enough_rows as enough_rows
from fprior_jax.sampling._chains import Chains as Chains
from fprior_jax.sampling._chains import digests as digests
from fprior_jax.sampling._log_posterior import log_posterior
from fprior_jax.sampling._plan import SamplingState
from fprior_jax.sampling._problem import Problem
from fprior_jax.sampling._problem import kept_of as kept_of
from fprior_jax.sampling._sample import sample_posterior
from fprior_jax.sampling._solver import PriorOnly as PriorOnly
from fprior_jax.sampling._solver import Solver as Solver

__all__ = ["Problem", "SamplingState", "log_posterior", "sample_posterior"]
