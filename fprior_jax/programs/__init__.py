"""Probabilistic programs in ordinary Python.

    def two_coins():
        first, second = flip(0.5), flip(0.5)
        condition(first or second)
        return first

    infer(two_coins).prob(True)  # 2/3

`flip`, `choice` and `binomial` need nothing more. Other distributions, and inference over
continuous values, are NumPyro's: `pip install "fprior_jax[programs]"`.
"""

from fprior_jax.programs._design import RankedDesign, expected_information_gain, rank_designs
from fprior_jax.programs._distribution import Distribution, Samples
from fprior_jax.programs._errors import InferenceError, InferenceWarning
from fprior_jax.programs._exact import marginal
from fprior_jax.programs._infer import infer
from fprior_jax.programs._networks import numpyro_params, sample_function
from fprior_jax.programs._primitives import (
    binomial,
    choice,
    condition,
    factor,
    flip,
    observe,
    sample,
)

__all__ = [
    "Distribution",
    "InferenceError",
    "InferenceWarning",
    "RankedDesign",
    "Samples",
    "binomial",
    "choice",
    "condition",
    "expected_information_gain",
    "factor",
    "flip",
    "infer",
    "marginal",
    "numpyro_params",
    "observe",
    "rank_designs",
    "sample",
    "sample_function",
]
