"""Networks whose one hidden layer is shaped by a target, and the steps that build them."""

from fprior_jax.networks.basis._base import RESIDUAL, SHOCKS, WEIGHTS, Basis, Design
from fprior_jax.networks.basis._curves import CurveBasis, Runs, SampleBasis, SimulatorBasis
from fprior_jax.networks.basis._fourier import fourier_features
from fprior_jax.networks.basis._inducing import reach_of, with_inducing_points
from fprior_jax.networks.basis._kernel import KernelBasis
from fprior_jax.networks.basis._moments import bases_of, summed_basis
from fprior_jax.networks.basis._shaping import (
    MAX_SIZE,
    can_shape,
    formula_and_known,
    from_target,
    kernel_basis,
    sample_basis,
)
from fprior_jax.networks.basis._sum import BasisSum

__all__ = [
    "MAX_SIZE",
    "RESIDUAL",
    "SHOCKS",
    "WEIGHTS",
    "Basis",
    "BasisSum",
    "CurveBasis",
    "Design",
    "KernelBasis",
    "Runs",
    "SampleBasis",
    "SimulatorBasis",
    "bases_of",
    "can_shape",
    "formula_and_known",
    "fourier_features",
    "from_target",
    "kernel_basis",
    "reach_of",
    "sample_basis",
    "summed_basis",
    "with_inducing_points",
]
