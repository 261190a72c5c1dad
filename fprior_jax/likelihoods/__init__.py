"""How targets scatter around a network's outputs.

A noise level that is inferred has a Normal(-1.5, 2) prior on its logarithm, which suits targets of
about unit size. Where `fit` does not standardise y, it moves that prior to suit y's size.
"""

from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.likelihoods._classes import Bernoulli, Categorical, ClassLikelihood
from fprior_jax.likelihoods._mixture import Mixture
from fprior_jax.likelihoods._noise import Gaussian, Heteroscedastic, StudentT
from fprior_jax.likelihoods._ordinal import Ordinal
from fprior_jax.likelihoods._positive import LogNormal, NegativeBinomial, Poisson
from fprior_jax.likelihoods._semicontinuous import Semicontinuous
from fprior_jax.likelihoods._shaped import Bounded, Correlated
from fprior_jax.likelihoods._skewed import Beta, Weibull

__all__ = [
    "Bernoulli",
    "Beta",
    "Bounded",
    "Categorical",
    "ClassLikelihood",
    "Correlated",
    "Gaussian",
    "Heteroscedastic",
    "Likelihood",
    "LogNormal",
    "Mixture",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Semicontinuous",
    "StudentT",
    "Weibull",
]
