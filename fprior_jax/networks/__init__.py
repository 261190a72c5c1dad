"""Networks as pure functions of a parameter pytree, with a role for every leaf."""

from fprior_jax.networks._builtin import cnn, mlp
from fprior_jax.networks._monotone import monotone
from fprior_jax.networks._network import Network
from fprior_jax.networks._own import freeze, from_flax, from_function
from fprior_jax.networks._shaping import from_target

__all__ = [
    "Network",
    "cnn",
    "freeze",
    "from_flax",
    "from_function",
    "from_target",
    "mlp",
    "monotone",
]
