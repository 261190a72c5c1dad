"""Priors over functions: GPs, simulators and stored curves. Also exact GP regression."""

from fprior_jax.targets._base import Target
from fprior_jax.targets._examples import from_examples
from fprior_jax.targets._gp import GP, ConditionedGP
from fprior_jax.targets._hierarchical import HierarchicalGP, vague_gp
from fprior_jax.targets._sampled import _Sampled as _Sampled  # the first release's pickles name it
from fprior_jax.targets._sampled import from_sampler

__all__ = [
    "GP",
    "ConditionedGP",
    "HierarchicalGP",
    "Target",
    "from_examples",
    "from_sampler",
    "vague_gp",
]
