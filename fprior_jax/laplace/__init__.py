"""The linearised Laplace approximation: a posterior for a network that is already trained."""

from fprior_jax.laplace._approximate import Laplace, laplace_posterior

__all__ = ["Laplace", "laplace_posterior"]
