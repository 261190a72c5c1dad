"""Networks as pure functions of a parameter pytree, with a role for every leaf."""

from fprior_jax.networks._activations import FREQUENCY as FREQUENCY
from fprior_jax.networks._bare import Bare as Bare
from fprior_jax.networks._builtin import CNN as CNN
from fprior_jax.networks._builtin import MLP as MLP
from fprior_jax.networks._builtin import cnn, mlp
from fprior_jax.networks._builtin import describe as describe
from fprior_jax.networks._corrected import TRUST as TRUST
from fprior_jax.networks._corrected import WEIGHTS as WEIGHTS
from fprior_jax.networks._corrected import Corrected
from fprior_jax.networks._corrected import design as design
from fprior_jax.networks._corrected import without_correction as without_correction
from fprior_jax.networks._frame import Framed
from fprior_jax.networks._frozen import width_of as width_of
from fprior_jax.networks._law import SHOCKS as SHOCKS
from fprior_jax.networks._law import Law
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._linearised import Linearised
from fprior_jax.networks._logits import check_logits as check_logits
from fprior_jax.networks._monotone import MonotoneMLP as MonotoneMLP
from fprior_jax.networks._monotone import monotone
from fprior_jax.networks._monotone import unconstrained as unconstrained
from fprior_jax.networks._network import Network, Wrapper
from fprior_jax.networks._network import checked_network as checked_network
from fprior_jax.networks._own import freeze, from_flax, from_function
from fprior_jax.networks._summed import Stated as Stated
from fprior_jax.networks._summed import Summed
from fprior_jax.networks._tabular import Tabular
from fprior_jax.networks.basis import from_target

__all__ = [
    "Corrected",
    "Framed",
    "Law",
    "Layout",
    "Leaf",
    "Linearised",
    "Network",
    "Summed",
    "Tabular",
    "Wrapper",
    "cnn",
    "freeze",
    "from_flax",
    "from_function",
    "from_target",
    "mlp",
    "monotone",
]
