"""Tune a prior over weights until the network's functions look like a target's."""

from fprior_jax.matching._correction import Correction, correct_prior
from fprior_jax.matching._correction import can_correct as can_correct
from fprior_jax.matching._correction import correction as correction
from fprior_jax.matching._fidelity import Fidelity
from fprior_jax.matching._match import MatchResult, match_prior
from fprior_jax.matching._matcher import Matcher, MatchState
from fprior_jax.matching._matcher import checked_parts as checked_parts
from fprior_jax.matching._wide import has_wide_limit as has_wide_limit
from fprior_jax.matching._wide import match_in_wide_limit as match_in_wide_limit

__all__ = [
    "Correction",
    "Fidelity",
    "MatchResult",
    "MatchState",
    "Matcher",
    "correct_prior",
    "match_prior",
]
