"""Priors over a network's parameters.

`scale` is per unit of fan-in: a weight's standard deviation is `scale / sqrt(fan_in)`, and a
bias's is `scale`. Each layer's weights form one group with its own scale, as do its biases.
"""

from fprior_jax.priors._base import Prior, sample_functions
from fprior_jax.priors._base import as_given as as_given
from fprior_jax.priors._base import prior_for as prior_for
from fprior_jax.priors._corrected import CorrectedPrior
from fprior_jax.priors._corrected import uncorrected as uncorrected
from fprior_jax.priors._flow import FlowPrior, flow
from fprior_jax.priors._hierarchical import HierarchicalPrior, hierarchical
from fprior_jax.priors._scaled import FlatPrior as FlatPrior
from fprior_jax.priors._scaled import GaussianPrior, LaplacePrior, gaussian, laplace, uniform
from fprior_jax.priors._scaled import is_standard as is_standard

__all__ = [
    "CorrectedPrior",
    "FlowPrior",
    "GaussianPrior",
    "HierarchicalPrior",
    "LaplacePrior",
    "Prior",
    "flow",
    "gaussian",
    "hierarchical",
    "laplace",
    "sample_functions",
    "uniform",
]
