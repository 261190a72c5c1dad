"""Plots. Each takes `ax=` (a new figure by default) and returns the axes. They need matplotlib.

Colours are Okabe and Ito's, which colour-blind readers can tell apart; lines also differ in style.
"""

from fprior_jax.plots._checks import components, residuals, survival
from fprior_jax.plots._explanations import importance, partial_dependence
from fprior_jax.plots._functions import (
    covariances,
    functions,
    predictive,
    prior_and_target,
    prior_predictive,
)
from fprior_jax.plots._scores import (
    abstention,
    calibration,
    history,
    probabilities,
    ranks,
    reliability,
)
from fprior_jax.plots._style import COLORS

__all__ = [
    "COLORS",
    "abstention",
    "calibration",
    "components",
    "covariances",
    "functions",
    "history",
    "importance",
    "partial_dependence",
    "predictive",
    "prior_and_target",
    "prior_predictive",
    "probabilities",
    "ranks",
    "reliability",
    "residuals",
    "survival",
]
