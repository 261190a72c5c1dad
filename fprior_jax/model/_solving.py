"""The solver that `fit` picks, from the data and the options for sampling."""

import dataclasses
import math
from typing import Any

import numpy as np

from fprior_jax import likelihoods, samplers
from fprior_jax._core.errors import warn_unused
from fprior_jax._core.padding import padded_size
from fprior_jax._core.records import RECORDS
from fprior_jax._core.trees import adopt
from fprior_jax.last_layer import default_chains
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._case import Case
from fprior_jax.model._defaults import FEW_ROWS, Regime
from fprior_jax.model._pilot import has_part
from fprior_jax.networks import Bare, Corrected, Network, without_correction
from fprior_jax.samplers import HMC, StockNUTS, scaled_burnin
from fprior_jax.sampling import enough_rows
from fprior_jax.sampling.agreement import MAX_RHAT
from fprior_jax.solvers import SMC, Chains, Exact, PriorOnly, Reweighted, Solver, Whitened
from fprior_jax.targets import Examples, Parametric, Sampled, terms_of

_SHUFFLED_DECAY = 0.01  # the noise of shuffled batches gets no friction but this
_DRAWS_IN_A_PASS = 4  # through the rows, at most
_FEW_WEIGHTS = 100
_PARTICLES = 16_000  # for each unit of a stated effort
_QUIET_NOISE = 0.05  # under this share of y's spread, chains need smaller steps, or more
_SHAPE = "num_chains", "num_draws"


def default_solver(case: Case, likelihood: Likelihood, network: Network | None) -> Solver:
    """With no network, for one that the target will shape. It warns of options that it lacks."""
    given, passed = case.given, case.given.sampling
    shape = {name: passed[name] for name in _SHAPE if passed.get(name) is not None}
    others = [name for name in given.passed() if name in (*passed, "init") and name not in _SHAPE]
    if given.prior_only:
        warn_unused(others + ["effort"] * (given.effort != 1), "prior_only draws from the prior")
        return PriorOnly(**shape)
    kinds = {type(term) for term in terms_of(given.target)} if network is None else set()
    if Parametric in kinds and "sampler" not in passed:
        warn_unused(others, "a law's parameters are drawn by sequential Monte Carlo")
        count = None if given.effort == 1 else max(500, round(_PARTICLES * given.effort))
        return SMC(num_particles=count, **shape)
    solver = _gaussian_solver(case, likelihood, network, shape, others)
    if Parametric in kinds:
        return getattr(solver, "chains", solver)
    has_curves = kinds & {Examples, Sampled} and "sampler" not in passed
    return Reweighted(solver, **shape) if has_curves else solver


def _gaussian_solver(
    case: Case,
    likelihood: Likelihood,
    network: Network | None,
    shape: dict[str, int],
    others: list[str],
) -> Solver:
    """For weights under a prior that a chain can explore, or that has a closed form."""
    is_exact = likelihood._is_exact(case.data.marks)
    if network is None and is_exact and "sampler" not in case.given.sampling:
        warn_unused(others, "a GP's posterior under Gaussian noise is drawn exactly")
        return Exact(**shape)
    chains = _whitened_chains(case) if network is None else _chains(case, likelihood, network)
    _warn_of_unused(case, chains)
    if getattr(chains.sampler, "exact", False):
        chains = chains.replace(batch_size=None)
    return Whitened(chains) if network is None else chains


def _warn_of_unused(case: Case, chains: Chains) -> None:
    given, passed = case.given, case.given.sampling
    is_batched = (chains.batch_size or math.inf) < len(case.data.x)
    if getattr(chains.sampler, "exact", False):
        unused = ["batch_size"] * is_batched + ["shuffle"] * bool(passed.get("shuffle"))
        warn_unused([name for name in unused if name in passed], "the sampler takes every row")
    elif passed.get("shuffle") and not is_batched:
        warn_unused(["shuffle"], "each step takes every row")
    elif passed.get("shuffle") and case.data.weights is not None:
        warn_unused(["shuffle"], "weighted rows are drawn with replacement")
    has_burnin = "num_burnin" in passed or given.state is not None
    if given.effort != 1 and has_burnin and "thinning" in passed:
        warn_unused(["effort"], "the burn-in and the thinning are both set")


def _sampler(
    case: Case, regime: Regime, likelihood: Likelihood, is_batched: bool, shuffle: bool, soft: bool
) -> samplers.SGHMC:
    # The less noise y has, the stiffer the posterior. So it is where fine detail explains most of
    # what a smooth function leaves; but that is found only if the burn-in begins with large steps.
    noise, detail = _or(case.pilot.noise, math.inf), case.pilot.roughness / 2
    noise = 0.0 if case.is_term else noise  # the pilot took the stated terms for noise
    most = regime.most_step_share if math.isfinite(noise) and not soft else 1
    share = float(np.clip(noise / max(_QUIET_NOISE, detail), regime.least_step_share, most))
    anneal = regime.anneal / (share if noise < detail else 1)
    if has_part(likelihood, likelihoods.Mixture):
        share = min(share, regime.mixture_step_share)
    anneal /= max(share, 1)  # no burn-in begins with larger steps than the usual one
    count = len(case.data.x) if case.data.weights is None else float(case.data.weights.sum())
    return samplers.SGHMC(
        regime.step_size * share,
        max(regime.momentum_decay, _SHUFFLED_DECAY * (is_batched and shuffle)),
        regime.temperature,
        clip=10,
        anneal=anneal,
        burnin_decay=0.01,
        # A cold posterior is not exact anyway, and a few rows at once have no heat to remove.
        corrected=regime.temperature == 1 and (soft or is_batched or count > FEW_ROWS),
        guard=None if is_batched or case.has_labels else 6,
    )


def _batch_size(case: Case, regime: Regime, network: Network | None) -> int | None:
    if regime.temperature != 1:
        return regime.batch_size
    steps = _DRAWS_IN_A_PASS * regime.thinning
    enough = enough_rows(network, len(case.data.x), case.data.weights, steps)
    size = padded_size(max(regime.batch_size, enough))
    return size if size < len(case.data.x) else None


def _chains(case: Case, likelihood: Likelihood, network: Network) -> Chains:
    given, passed, regime = case.given, case.given.sampling, case.regime
    if network.layout.size <= _FEW_WEIGHTS:  # no error averages out, and their steps cost little
        regime = dataclasses.replace(regime, momentum_decay=0.01, rhat_goal=1.01, max_doublings=3)
    is_soft = case.corrects(network) or network.find(Corrected) is not None
    if is_soft:  # the data hardly stiffen a corrected network, so its steps need not shrink
        steps: dict[str, Any] = {"step_size": regime.step_size * regime.anneal, "anneal": 1.0}
        regime = dataclasses.replace(regime, **steps, momentum_decay=0.01)
    batch_size = passed.get("batch_size", _batch_size(case, regime, network))
    shuffle = bool(passed.get("shuffle", regime.temperature != 1)) and case.data.weights is None
    is_batched = (batch_size or math.inf) < len(case.data.x)
    sampler = _sampler(case, regime, likelihood, is_batched, shuffle, is_soft)
    sampler = adopt("sampler", passed.get("sampler", sampler), "init", "step")
    burnin, thinning = (
        (300, 1) if _has_trajectories(sampler) else (regime.num_burnin, regime.thinning)
    )
    thinning = passed.get("thinning", math.ceil(thinning * given.effort))
    count = getattr(given.state, "num_chains", regime.num_chains)
    # A user's own code may count on the number of rows, as with a known noise for each.
    bare = network.find(Bare)
    return Chains(
        sampler,
        num_chains=passed.get("num_chains") or count,
        num_burnin=_or(passed.get("num_burnin"), scaled_burnin(sampler, burnin, given.effort)),
        num_draws=passed.get("num_draws") or regime.num_draws,
        thinning=thinning,
        max_thinning=None if "thinning" in passed else thinning * 2**regime.max_doublings,
        # Less effort asks for less agreement, but never so little that there would be a warning.
        rhat_goal=min(1 + (regime.rhat_goal - 1) / min(given.effort, 1), MAX_RHAT),
        batch_size=batch_size,
        shuffle=shuffle,
        pads_rows=bare is not None and bare.is_builtin and type(likelihood) in RECORDS,
        init=without_correction(given.init) if given.match else given.init,
        warm_burnin=passed.get("num_burnin") or 0,
    )


def _has_trajectories(sampler: Any) -> bool:
    """Whether one step of it is many gradients."""
    return isinstance(sampler, HMC | StockNUTS)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _whitened_chains(case: Case) -> Chains:
    """Whitened weights have no slow directions, so their chains have a fixed length."""
    given, passed, usual = case.given, case.given.sampling, default_chains()
    warn_unused(["init"] * (given.init is not None), "a GP's chains start at its posterior's mode")
    sampler = adopt("sampler", passed.get("sampler", usual.sampler), "init", "step")
    burnin, thinning = 5000, 100
    if _has_trajectories(sampler):
        burnin, thinning = usual.num_burnin, usual.thinning if isinstance(sampler, HMC) else 1
    return Chains(
        sampler,
        num_chains=passed.get("num_chains") or usual.num_chains,
        num_burnin=_or(passed.get("num_burnin"), scaled_burnin(sampler, burnin, given.effort)),
        num_draws=passed.get("num_draws") or usual.num_draws,
        thinning=passed.get("thinning", math.ceil(thinning * given.effort)),
        batch_size=passed.get("batch_size", _batch_size(case, case.regime, None)),
        shuffle=bool(passed.get("shuffle")),
    )
