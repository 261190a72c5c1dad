"""Predictive distributions: what a posterior says about new points."""

from fprior_jax.prediction._base import Prediction, RescaledPrediction
from fprior_jax.prediction._regression import GaussianPrediction, RegressionPrediction

__all__ = ["GaussianPrediction", "Prediction", "RegressionPrediction", "RescaledPrediction"]
