"""How `fit` samples: the sampler, the number and length of the chains, and their devices."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax import likelihoods, samplers
from fprior_jax._core.trees import adopt
from fprior_jax.last_layer._pilot import is_conjugate
from fprior_jax.last_layer._solve import DEFAULT_SAMPLER
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._case import Case
from fprior_jax.model._defaults import FEW_WEIGHTS, FIRST_RELEASE, UNSHUFFLED_DECAY
from fprior_jax.model._diagnostics import MAX_RHAT
from fprior_jax.networks import Network
from fprior_jax.samplers._stock import StockNUTS
from fprior_jax.sampling._plan import default_num_chains


def network_chains(
    case: Case, likelihood: Likelihood, network: Network | None = None
) -> dict[str, Any]:
    given, regime, defaults = case.given, case.regime, case.defaults
    if network is not None and network._layout.size <= defaults.few_weights:
        # No error averages out over so few, and their steps cost little.
        regime = dataclasses.replace(regime, **FEW_WEIGHTS)
    temperature = regime.label_temperature if case.has_labels else 1.0
    # The less noise y has, the stiffer the posterior, and the more a minibatch heats the chains.
    noise = case.findings.noise
    loudness = 1 if noise is None else max(noise / defaults.quiet_noise, regime.least_step_share)
    loudness = min(loudness, regime.mixture_step_share) if _has_modes(likelihood) else loudness
    share = min(loudness, 1)
    is_batched = (given.sampling.get("batch_size", regime.batch_size) or math.inf) < len(
        case.data.x
    )
    shuffle = bool(given.sampling.get("shuffle", defaults.shuffles)) and case.data.weights is None
    decay = regime.momentum_decay / (share**2 if is_batched else 1)
    decay = max(decay, regime.least_label_decay) if case.has_labels else decay
    sampler = samplers.SGHMC(
        regime.step_size * share,
        max(decay, UNSHUFFLED_DECAY) if is_batched and not shuffle else decay,
        temperature,
        clip=defaults.clip,
        anneal=regime.anneal,
        burnin_decay=defaults.burnin_decay,
    )
    sampler = adopt("sampler", given.sampling.get("sampler", sampler), "init", "step")
    # The sampler's own steps grow with the root of the noise, so fewer of them settle the chains.
    burnin = round(regime.num_burnin * np.clip(loudness**-0.5, regime.least_burnin_share, 1), -2)
    thinning = regime.thinning
    if isinstance(sampler, StockNUTS):
        burnin, thinning = defaults.nuts_burnin, defaults.nuts_thinning
    chosen = {
        "num_chains": regime.num_chains if given.state is None else None,
        "num_burnin": math.ceil(burnin * given.effort) if given.state is None else 0,
        "num_draws": regime.num_draws,
        "thinning": math.ceil(thinning * given.effort),
        "batch_size": None if getattr(sampler, "exact", False) else regime.batch_size,
    } | given.sampling
    if chosen["num_chains"] is None:
        chosen["num_chains"] = default_num_chains(given.state)
    doublings = 0 if "thinning" in given.sampling else regime.max_doublings
    # Less effort asks for less agreement, but never for so little that there would be a warning.
    goal = min(1 + (regime.rhat_goal - 1) / min(given.effort, 1), MAX_RHAT)
    stopping = {"max_thinning": chosen["thinning"] * 2**doublings, "rhat_goal": goal}
    return chosen | stopping | {"sampler": sampler, "shuffle": shuffle}


def _has_modes(likelihood: Any) -> bool:
    inner = getattr(likelihood, "noise", None)
    return isinstance(likelihood, likelihoods.Mixture) or (inner is not None and _has_modes(inner))


def last_layer_chains(case: Case, likelihood: Likelihood) -> dict[str, Any]:
    """Exact draws, or else NUTS. Lengths that the user gave are for SGHMC, as in any other fit."""
    given, passed, defaults = case.given, case.given.sampling, case.defaults
    exact = is_conjugate(likelihood) and "sampler" not in passed
    if not exact and passed.keys() & {"sampler", "num_burnin", "thinning", "batch_size"}:
        # Whitened weights have no slow directions, for which today's chains are tuned.
        unstarted = dataclasses.replace(given, state=None)
        return network_chains(Case(case.data, unstarted, FIRST_RELEASE), likelihood)
    chains, thinning = (8, 1) if exact else (4, math.ceil(given.effort))
    continued = default_num_chains(given.state) if given.state else None
    burnin = max(20, math.ceil(defaults.last_layer_burnin * given.effort))
    return {
        "sampler": None if exact else DEFAULT_SAMPLER,
        "num_chains": passed.get("num_chains") or continued or chains,
        "num_burnin": 0 if exact else burnin,
        "num_draws": passed.get("num_draws", defaults.last_layer_draws // chains),
        "thinning": thinning,
        "batch_size": None,
        "shuffle": False,
        "max_thinning": thinning,
        "rhat_goal": case.regime.rhat_goal,
    }


def default_mesh() -> Mesh | None:
    """All of this host's accelerators, if it has several and none is the default."""
    devices = jax.local_devices()
    several = len(devices) > 1 and jax.default_backend() != "cpu"
    several &= jax.default_device.value is None
    return Mesh(np.array(devices), ("chains",)) if several else None
