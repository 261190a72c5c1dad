"""Predictive distributions: what a posterior says about new points."""

from fprior_jax.prediction._base import Prediction, RescaledPrediction
from fprior_jax.prediction._counts import CountPrediction
from fprior_jax.prediction._lognormal import LogNormalPrediction
from fprior_jax.prediction._regression import GaussianPrediction, RegressionPrediction

__all__ = [
    "CountPrediction",
    "GaussianPrediction",
    "LogNormalPrediction",
    "Prediction",
    "RegressionPrediction",
    "RescaledPrediction",
]
