"""One call from a table, or from images, to calibrated predictions."""

from fprior_jax._data.encoder import Codes, Encoder
from fprior_jax._data.scaler import Scaler
from fprior_jax.model._away import Novelty
from fprior_jax.model._diagnostics import Diagnostics
from fprior_jax.model._explanations import Dependence, Importance
from fprior_jax.model._fit import fit
from fprior_jax.model._model import Model
from fprior_jax.model._recipe import Recipe
from fprior_jax.posterior import FitWarning

__all__ = [
    "Codes",
    "Dependence",
    "Diagnostics",
    "Encoder",
    "FitWarning",
    "Importance",
    "Model",
    "Novelty",
    "Recipe",
    "Scaler",
    "fit",
]
