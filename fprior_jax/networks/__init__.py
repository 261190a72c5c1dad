"""Networks as pure functions of a parameter pytree, with a role for every leaf."""

from fprior_jax.networks._builtin import cnn, mlp
from fprior_jax.networks._network import Network
from fprior_jax.networks._own import freeze, from_flax, from_function

__all__ = ["Network", "cnn", "freeze", "from_flax", "from_function", "mlp"]
