"""The posterior of a network whose units are shaped by its target."""

from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._solve import last_layer_posterior

__all__ = ["LastLayerPosterior", "last_layer_posterior"]
