"""NUTS and MAP, by turning a program into a NumPyro model."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_median, init_to_value
from numpyro.infer.util import log_density

from fprior_jax import _checks
from fprior_jax._component import Array, Key
from fprior_jax.programs._distribution import Samples, plain
from fprior_jax.programs._runtime import (
    InferenceError,
    InferenceWarning,
    Table,
    Traced,
    handling,
)

_NUM_TRIES = 500  # draws from the prior in search of a possible start
_IMPOSSIBLE = (
    "No start was found whose probability is above zero, so the conditions are impossible or "
    "very rare. State a hard condition as a truncated distribution, or use observe."
)
_DISCRETE = (
    "The program makes a discrete draw, along which no gradient can move. Use "
    'method="importance", or sum that draw out, as with a NumPyro mixture.'
)
Latents = dict[str, Array]


class _Translation(Traced):
    """Names each call by its place in the run, which a fixed structure keeps the same."""

    def __init__(self) -> None:
        self.names = map("site_{}".format, itertools.count())

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        raise InferenceError(_DISCRETE)

    def draw(self, distribution: Any) -> Any:
        if distribution.is_discrete:
            raise InferenceError(_DISCRETE)
        self._check_untransformed()
        return numpyro.sample(next(self.names), distribution.to_event())

    def weigh(self, log_weight: Callable[..., float], *args: Any) -> None:
        self._check_untransformed()
        numpyro.factor(next(self.names), log_weight(*args))


def as_numpyro(run: Callable[[], Any]) -> Callable[[], Any]:
    def model() -> Any:
        with handling(_Translation()):
            return run()

    return model


def _prior_draw(model: Callable[[], Any], key: Key) -> tuple[Latents, Any]:
    """One run's draws, and what it returns."""
    with handlers.trace() as sites:
        returned = handlers.seed(model, key)()
    drawn = (name for name, site in sites.items() if not site.get("is_observed", True))
    return {name: sites[name]["value"] for name in drawn}, returned


def count_draws(model: Callable[[], Any], key: Key) -> int:
    """How many numbers the program draws. Tracing it shows whether its structure is fixed."""

    def draws(key: Key) -> list[Array]:
        latents, returned = _prior_draw(model, key)
        for leaf in jax.tree.leaves(returned):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                raise InferenceError(
                    f"The program returns {leaf!r:.40}, but this method needs numbers or arrays, "
                    "alone or in a tuple or a dictionary."
                )
        return list(latents.values())

    try:
        size = sum(value.size for value in jax.eval_shape(draws, _checks.key(key)))
    except jax.errors.JAXTypeError as error:
        raise InferenceError(
            "This method needs a program of fixed structure, written with jax.numpy, but this one "
            "passes a draw to Python's if, a loop, math or NumPy. Use jnp.where and jnp functions, "
            'or method="importance".'
        ) from error
    if not size:
        raise InferenceError('The program makes no continuous draw. Use method="exact".')
    return size


def _start(model: Callable[[], Any], key: Key) -> Any:
    """How to start: near the prior's median or, if some draws are impossible, at the best draw."""

    def scored(key: Key) -> tuple[Array, Latents]:
        latents, _ = _prior_draw(model, key)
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
    model = as_numpyro(run)
    rate = float(_checks.real("target_accept_prob", target_accept_prob, 0, 1))
    dense = count_draws(model, key) <= 10
    mcmc = MCMC(
        NUTS(model, target_accept_prob=rate, dense_mass=dense, init_strategy=_start(model, key)),
        num_warmup=_checks.count("num_warmup", num_warmup),
        num_samples=_checks.count("num_samples", num_samples, 4),
        num_chains=_checks.count("num_chains", num_chains),
        chain_method=lambda chain: lambda starts: jax.lax.map(chain, starts),
        progress_bar=False,
    )
    mcmc.run(key, extra_fields=("potential_energy",))
    if not np.isfinite(mcmc.get_extra_fields()["potential_energy"]).all():
        raise InferenceError(_IMPOSSIBLE)
    if (diverged := float(np.mean(mcmc.get_extra_fields()["diverging"]))) > 0.01:
        warn(
            f"{diverged:.0%} of the NUTS steps diverged. Raise target_accept_prob, or state a hard "
            "condition as a truncated distribution."
        )
    result = returned_values(model, mcmc.get_samples(), "nuts")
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


def find_mode(model: Callable[[], Any], key: Key, num_steps: int) -> tuple[Latents, bool]:
    """The mode, and whether the search settled. Rprop's steps adapt to any scale, and to kinks."""
    guide = autoguide.AutoDelta(model, init_loc_fn=_start(model, key))
    optimizer = optax.rprop(0.01, 0.5, 1.2, 1e-9, 1e9)
    steps = _checks.count("num_steps", num_steps, 20)
    params, losses = optimise(model, guide, key, steps, optimizer, Trace_ELBO())
    return guide.median(params), np.ptp(losses) < 0.01 + 1e-6 * abs(losses[-1])


def maximise(run: Callable[[], Any], *, key: Key, num_steps: int = 5000) -> Samples:
    model = as_numpyro(run)
    count_draws(model, key)
    mode, settled = find_mode(model, key, num_steps)
    if not settled:
        warn("The search for the mode had not settled. Raise num_steps, if there is a mode.")
    return returned_values(model, jax.tree.map(lambda value: jnp.asarray(value)[None], mode), "map")
