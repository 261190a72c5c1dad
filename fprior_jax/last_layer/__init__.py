"""The posterior of a network whose basis is shaped by its target."""

from fprior_jax.last_layer._call import last_layer_posterior
from fprior_jax.last_layer._exact import Drawn as Drawn
from fprior_jax.last_layer._exact import log_slopes as log_slopes
from fprior_jax.last_layer._exact import standard_draws as standard_draws
from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._solve import Exact as Exact
from fprior_jax.last_layer._solve import Whitened as Whitened
from fprior_jax.last_layer._solve import checked_basis as checked_basis
from fprior_jax.last_layer._solve import default_chains as default_chains
from fprior_jax.last_layer._solve import posterior_of as posterior_of
from fprior_jax.last_layer._solve import rows_of as rows_of

__all__ = ["LastLayerPosterior", "last_layer_posterior"]
