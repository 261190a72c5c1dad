"""Networks as pure functions of a parameter pytree, with a role for every leaf."""

from fprior_jax.networks._builtin import mlp
from fprior_jax.networks._network import Network

__all__ = ["Network", "mlp"]
