"""The distribution of y under one draw, which a likelihood and its prediction share.

`Mixture`, `Warped` and `Copula` wrap any of them, also your own.
"""

from fprior_jax.distributions._base import Distribution, Support
from fprior_jax.distributions._beta import Beta
from fprior_jax.distributions._continuous import LogNormal, Normal, StudentT, Weibull
from fprior_jax.distributions._copula import Copula
from fprior_jax.distributions._counts import NegativeBinomial, Poisson
from fprior_jax.distributions._masses import PointMasses
from fprior_jax.distributions._mixture import Mixture
from fprior_jax.distributions._ordinal import Ordinal
from fprior_jax.distributions._warped import Warped
from fprior_jax.distributions._warping import Warping

__all__ = [
    "Beta",
    "Copula",
    "Distribution",
    "LogNormal",
    "Mixture",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "PointMasses",
    "Poisson",
    "StudentT",
    "Support",
    "Warped",
    "Warping",
    "Weibull",
]
