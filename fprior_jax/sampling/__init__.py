"""Sample a network's posterior with several chains."""

from fprior_jax.sampling._plan import SamplingState
from fprior_jax.sampling._problem import log_posterior
from fprior_jax.sampling._sample import sample_posterior

__all__ = ["SamplingState", "log_posterior", "sample_posterior"]
