"""The posterior of a network whose basis is shaped by its target."""

from fprior_jax.last_layer._call import last_layer_posterior
from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._solve import Exact as Exact
from fprior_jax.last_layer._solve import Whitened as Whitened
from fprior_jax.last_layer._solve import default_chains as default_chains

__all__ = ["LastLayerPosterior", "last_layer_posterior"]
