"""One call from a table, or from images, to calibrated predictions; and the steps of that call."""

from fprior_jax._core.errors import FitWarning
from fprior_jax.model._calibration import Calibration
from fprior_jax.model._choose import choose_recipe
from fprior_jax.model._diagnostics import Diagnostics
from fprior_jax.model._explanations import DAY as DAY
from fprior_jax.model._explanations import MAX_SHOWN as MAX_SHOWN
from fprior_jax.model._explanations import Dependence, Importance
from fprior_jax.model._fit import fit
from fprior_jax.model._matching import Matched, Matching
from fprior_jax.model._model import Model
from fprior_jax.model._novelty import Novelty
from fprior_jax.model._recipe import Recipe
from fprior_jax.model._scales import Scales
from fprior_jax.model._shaping import Shaping
from fprior_jax.tables import Codes as Codes
from fprior_jax.tables import Encoder as Encoder
from fprior_jax.tables import Scaler as Scaler

__all__ = [
    "Calibration",
    "Dependence",
    "Diagnostics",
    "FitWarning",
    "Importance",
    "Matched",
    "Matching",
    "Model",
    "Novelty",
    "Recipe",
    "Scales",
    "Shaping",
    "choose_recipe",
    "fit",
]
