"""NUTS and MAP, on a program as a NumPyro model."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_median, init_to_value
from numpyro.infer.util import log_density

from fprior_jax._core import checks
from fprior_jax._core.types import Array, Key
from fprior_jax.programs._distribution import Samples, plain
from fprior_jax.programs._errors import InferenceError, InferenceWarning
from fprior_jax.programs._translation import Latents, NumPyroModel

_NUM_TRIES = 500  # draws from the prior in search of a possible start
_IMPOSSIBLE = (
    "No start was found whose probability is above zero, so the conditions are impossible or "
    "very rare. State a hard condition as a truncated distribution, or use observe."
)


def _start(model: NumPyroModel, key: Key) -> Any:
    """How to start: near the prior's median or, if some draws are impossible, at the best draw."""

    def scored(key: Key) -> tuple[Array, Latents]:
        latents, _ = model.prior_draw(key)
        return log_density(model, (), {}, latents)[0], latents

    keys = jax.random.split(key, _NUM_TRIES)
    scores, latents = jax.device_get(jax.lax.map(scored, keys))
    if (possible := np.isfinite(scores)).all():
        return init_to_median
    if not possible.any():
        raise InferenceError(_IMPOSSIBLE)
    best = np.where(possible, scores, -np.inf).argmax()
    return init_to_value(values={name: values[best] for name, values in latents.items()})


def returned_values(
    model: Callable[[], Any],
    latents: Latents,
    method: str,
    log_evidence: Any = None,
    ess: Any = None,
) -> Samples:
    """What the program returns for each of a batch of draws."""
    returned = jax.jit(jax.vmap(lambda values: handlers.substitute(model, values)()))(latents)
    leaves, structure = jax.tree.flatten(jax.device_get(returned))
    count = len(next(iter(latents.values())))
    values = [
        jax.tree.unflatten(structure, [plain(leaf[i]) for leaf in leaves]) for i in range(count)
    ]
    return Samples(values, [-math.log(count)] * count, log_evidence, method, ess)


def warn(message: str) -> None:
    warnings.warn(message, InferenceWarning, stacklevel=4)


def nuts(
    run: Callable[[], Any],
    *,
    key: Key,
    num_samples: int = 2000,
    num_warmup: int = 1000,
    num_chains: int = 2,
    target_accept_prob: float = 0.8,
) -> Samples:
    rate = float(checks.real("target_accept_prob", target_accept_prob, 0, 1))
    model = NumPyroModel(run, key)
    dense = model.size <= 10
    mcmc = MCMC(
        NUTS(model, target_accept_prob=rate, dense_mass=dense, init_strategy=_start(model, key)),
        num_warmup=checks.count("num_warmup", num_warmup),
        num_samples=checks.count("num_samples", num_samples, 4),
        num_chains=checks.count("num_chains", num_chains),
        chain_method=lambda chain: lambda starts: jax.lax.map(chain, starts),
        progress_bar=False,
    )
    mcmc.run(key, extra_fields=("potential_energy",))
    stats = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
    energy, diverging = stats["potential_energy"], stats["diverging"]
    if not np.isfinite(energy).all():
        raise InferenceError(_IMPOSSIBLE)
    if np.spacing(size := np.abs(energy).min()) > 0.25:
        warn(
            f"The log density is about {size:.1e} in size, so {energy.dtype} loses the differences "
            "that NUTS needs. Drop any term that all draws share, or enable jax_enable_x64."
        )
    if diverging.any():
        warn(
            f"{diverging.sum():,} of {diverging.size:,} NUTS steps diverged; sample_stats marks "
            "them. Raise target_accept_prob, or state a hard condition as a truncated distribution."
        )
    result = returned_values(model, mcmc.get_samples(), "nuts")
    result.sample_stats = {"diverging": diverging}
    # Judge what the program returns, since draws such as a network's weights have symmetries.
    table = np.array([np.hstack([0, *map(np.ravel, jax.tree.leaves(v))]) for v in result.values])
    if not np.isfinite(table).all():
        raise InferenceError("The program returned a NaN or an infinite value. Check its result.")
    chains = table[:, np.ptp(table, axis=0) > 0].reshape(num_chains, num_samples, -1)
    if chains.size:
        result.ess = float(effective_sample_size(chains).min())
        if (rhat := float(split_gelman_rubin(chains).max())) > 1.1:
            warn(f"The NUTS chains disagree (R-hat {rhat:.2f}). Raise num_warmup and num_samples.")
    return result


def optimise(
    model: Callable[[], Any], guide: Any, key: Key, num_steps: int, optimizer: Any, loss: Any
) -> tuple[Latents, np.ndarray]:
    """The guide's parameters, and the losses of the last tenth of the steps."""
    result = SVI(model, guide, optimizer, loss).run(key, num_steps, progress_bar=False)
    losses = np.asarray(result.losses, float)[-num_steps // 10 :]
    if not np.isfinite(losses).all():
        raise InferenceError(
            "Optimisation met a NaN, or values of probability zero. Check the distributions' "
            "parameters, and state a hard condition as a truncated distribution."
        )
    return result.params, losses


def find_mode(model: NumPyroModel, key: Key, num_steps: int) -> tuple[Latents, bool]:
    """The mode, and whether the search settled. Rprop's steps adapt to any scale, and to kinks."""
    guide = autoguide.AutoDelta(model, init_loc_fn=_start(model, key))
    optimizer = optax.rprop(0.01, 0.5, 1.2, 1e-9, 1e9)
    steps = checks.count("num_steps", num_steps, 20)
    params, losses = optimise(model, guide, key, steps, optimizer, Trace_ELBO())
    return guide.median(params), np.ptp(losses) < 0.01 + 1e-6 * abs(losses[-1])


def maximise(run: Callable[[], Any], *, key: Key, num_steps: int = 5000) -> Samples:
    model = NumPyroModel(run, key)
    mode, settled = find_mode(model, key, num_steps)
    if not settled:
        warn("The search for the mode had not settled. Raise num_steps, if there is a mode.")
    return returned_values(model, jax.tree.map(lambda value: jnp.asarray(value)[None], mode), "map")
