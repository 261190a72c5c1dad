"""Bayesian neural networks whose prior is stated over functions, as a Gaussian process."""

from fprior_jax import (
    acquisition,
    distances,
    distributions,
    kernels,
    likelihoods,
    measurement,
    metrics,
    model,
    networks,
    plots,
    priors,
    samplers,
    solvers,
    tables,
    targets,
)
from fprior_jax._core.component import Component, static
from fprior_jax._core.errors import DivergenceError
from fprior_jax._far.reversion import Reversion
from fprior_jax.classification import ClassPrediction
from fprior_jax.comparison import compare_priors
from fprior_jax.coverage import check_prior
from fprior_jax.estimation import deep_ensemble, map_estimate
from fprior_jax.export import to_arviz
from fprior_jax.laplace import laplace_posterior
from fprior_jax.last_layer import last_layer_posterior
from fprior_jax.matching import Matcher, correct_prior, match_prior
from fprior_jax.model import FitWarning, Model, Recipe, choose_recipe, fit
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import Prediction, RegressionPrediction
from fprior_jax.priors import sample_functions
from fprior_jax.sampling import Problem, log_posterior, sample_posterior
from fprior_jax.storage import FileError, load, save
from fprior_jax.storage import register_pickling as _register_pickling
from fprior_jax.tempering import choose_temperature, tempered_posterior

_register_pickling()

__version__ = "0.1.0"
__all__ = [
    "ClassPrediction",
    "Component",
    "DivergenceError",
    "FileError",
    "FitWarning",
    "Matcher",
    "Model",
    "Posterior",
    "Prediction",
    "Problem",
    "Recipe",
    "RegressionPrediction",
    "Reversion",
    "acquisition",
    "check_prior",
    "choose_recipe",
    "choose_temperature",
    "compare_priors",
    "correct_prior",
    "deep_ensemble",
    "distances",
    "distributions",
    "fit",
    "kernels",
    "laplace_posterior",
    "last_layer_posterior",
    "likelihoods",
    "load",
    "log_posterior",
    "map_estimate",
    "match_prior",
    "measurement",
    "metrics",
    "model",
    "networks",
    "plots",
    "priors",
    "sample_functions",
    "sample_posterior",
    "samplers",
    "save",
    "solvers",
    "static",
    "tables",
    "targets",
    "tempered_posterior",
    "to_arviz",
]
