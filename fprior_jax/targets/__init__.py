"""Priors over functions: GPs, laws, simulators, stored curves and their sums; and exact GPs."""

from fprior_jax.targets._base import Target, TargetSum
from fprior_jax.targets._base import bound as bound
from fprior_jax.targets._base import check_columns as check_columns
from fprior_jax.targets._base import for_columns as for_columns
from fprior_jax.targets._base import terms_of as terms_of
from fprior_jax.targets._examples import Curves as Curves
from fprior_jax.targets._examples import Examples as Examples
from fprior_jax.targets._examples import from_examples
from fprior_jax.targets._gp import GP, ConditionedGP
from fprior_jax.targets._gp import mean_at as mean_at
from fprior_jax.targets._hierarchical import Belief as Belief
from fprior_jax.targets._hierarchical import HierarchicalGP, vague_gp
from fprior_jax.targets._hierarchical import are_lengthscales as are_lengthscales
from fprior_jax.targets._hierarchical import by_path as by_path
from fprior_jax.targets._hierarchical import is_vague as is_vague
from fprior_jax.targets._hierarchical import perturbed as perturbed
from fprior_jax.targets._parametric import Parametric as Parametric
from fprior_jax.targets._parametric import from_parameters
from fprior_jax.targets._sampled import KEY_IGNORED as KEY_IGNORED
from fprior_jax.targets._sampled import Sampled as Sampled
from fprior_jax.targets._sampled import from_sampler
from fprior_jax.targets._sampled import ignores_key as ignores_key
from fprior_jax.targets._unknown import split_unknown as split_unknown
from fprior_jax.targets._unknown import unknown

__all__ = [
    "GP",
    "ConditionedGP",
    "HierarchicalGP",
    "Target",
    "TargetSum",
    "from_examples",
    "from_parameters",
    "from_sampler",
    "unknown",
    "vague_gp",
]
