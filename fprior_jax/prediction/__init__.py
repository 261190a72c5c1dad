"""Predictive distributions: what a posterior says about new points."""

from fprior_jax.prediction._base import Prediction, RescaledPrediction
from fprior_jax.prediction._conformal import Conformal
from fprior_jax.prediction._counts import CountPrediction
from fprior_jax.prediction._density import DensityPrediction
from fprior_jax.prediction._lognormal import LogNormalPrediction
from fprior_jax.prediction._mixing import diagnose as diagnose
from fprior_jax.prediction._ordinal import OrdinalPrediction
from fprior_jax.prediction._regression import GaussianPrediction, Moments, RegressionPrediction
from fprior_jax.prediction._semicontinuous import SemicontinuousPrediction
from fprior_jax.prediction._shaped import ShapedPrediction
from fprior_jax.prediction._term import TermPrediction

__all__ = [
    "Conformal",
    "CountPrediction",
    "DensityPrediction",
    "GaussianPrediction",
    "LogNormalPrediction",
    "Moments",
    "OrdinalPrediction",
    "Prediction",
    "RegressionPrediction",
    "RescaledPrediction",
    "SemicontinuousPrediction",
    "ShapedPrediction",
    "TermPrediction",
]
