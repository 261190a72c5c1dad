"""Tune a prior over weights until the network's functions look like a target's."""

from fprior_jax.matching._match import MatchResult, match_prior
from fprior_jax.matching._matcher import Matcher, MatchState
from fprior_jax.matching._matcher import _Best as _Best  # pickles of the first release name it here

__all__ = ["MatchResult", "MatchState", "Matcher", "match_prior"]
