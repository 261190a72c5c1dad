"""Ways from a `Problem` to its `Posterior`. A `Recipe` has one as its `solver`."""

from fprior_jax.laplace import Laplace
from fprior_jax.last_layer import Exact, Whitened
from fprior_jax.particles import SMC, Reweighted
from fprior_jax.sampling import Chains, PriorOnly, Solver

__all__ = [
    "SMC",
    "Chains",
    "Exact",
    "Laplace",
    "PriorOnly",
    "Reweighted",
    "Solver",
    "Whitened",
]
