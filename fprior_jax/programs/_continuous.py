"""NUTS, variational inference and MAP, by turning a program into a NumPyro model."""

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

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike, Key
from fprior_jax.programs._distribution import Samples, plain
from fprior_jax.programs._runtime import (
    InferenceError,
    InferenceWarning,
    Table,
    Traced,
    handling,
)

_DENSE = 100  # the most unknown numbers for which a full matrix is kept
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
        return numpyro.sample(next(self.names), distribution.to_event())

    def weigh(self, log_weight: Callable[..., float], *args: Any) -> None:
        numpyro.factor(next(self.names), log_weight(*args))


def _model(run: Callable[[], Any]) -> Callable[[], Any]:
    def model() -> Any:
        with handling(_Translation()):
            return run()

    return model


def _size(model: Callable[[], Any], key: Key) -> int:
    """How many numbers the program draws. Tracing it shows whether its structure is fixed."""

    def draws(key: Key) -> list[Array]:
        with handlers.trace() as sites:
            returned = handlers.seed(model, key)()
        for leaf in jax.tree.leaves(returned):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                raise InferenceError(
                    f"The program returns {leaf!r:.40}, but this method needs numbers or arrays, "
                    "alone or in a tuple or a dictionary."
                )
        return [site["value"] for site in sites.values() if not site.get("is_observed", True)]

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


def _samples(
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


def _warn(message: str) -> None:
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
    model = _model(run)
    rate = float(_checks.real("target_accept_prob", target_accept_prob, 0, 1))
    dense = _size(model, key) <= 10
    mcmc = MCMC(
        NUTS(model, target_accept_prob=rate, dense_mass=dense, init_strategy=init_to_median),
        num_warmup=_checks.count("num_warmup", num_warmup),
        num_samples=_checks.count("num_samples", num_samples, 4),
        num_chains=_checks.count("num_chains", num_chains),
        chain_method=lambda chain: lambda starts: jax.lax.map(chain, starts),
        progress_bar=False,
    )
    mcmc.run(key, extra_fields=("potential_energy",))
    if not np.isfinite(mcmc.get_extra_fields()["potential_energy"]).all():
        raise InferenceError(
            "NUTS found no value with a probability above zero, so the conditions are impossible "
            "or very rare. State a hard condition as a truncated distribution, or use observe."
        )
    if (diverged := float(np.mean(mcmc.get_extra_fields()["diverging"]))) > 0.01:
        _warn(
            f"{diverged:.0%} of the NUTS steps diverged. Raise target_accept_prob, or state a hard "
            "condition as a truncated distribution."
        )
    result = _samples(model, mcmc.get_samples(), "nuts")
    # Judge what the program returns, since draws such as a network's weights have symmetries.
    table = np.array([np.hstack([0, *map(np.ravel, jax.tree.leaves(v))]) for v in result.values])
    if not np.isfinite(table).all():
        raise InferenceError("The program returned a NaN or an infinite value. Check its result.")
    chains = table[:, np.ptp(table, axis=0) > 0].reshape(num_chains, num_samples, -1)
    if chains.size:
        result.ess = float(effective_sample_size(chains).min())
        if (rhat := float(split_gelman_rubin(chains).max())) > 1.1:
            _warn(f"The NUTS chains disagree (R-hat {rhat:.2f}). Raise num_warmup and num_samples.")
    return result


def _optimise(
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


def _mode(model: Callable[[], Any], key: Key, num_steps: int) -> tuple[Latents, bool]:
    """The mode, and whether the search settled. Rprop's steps adapt to any scale, and to kinks."""
    guide, optimizer = autoguide.AutoDelta(model), optax.rprop(0.01, 0.5, 1.2, 1e-9, 1e9)
    steps = _checks.count("num_steps", num_steps, 20)
    params, losses = _optimise(model, guide, key, steps, optimizer, Trace_ELBO())
    return guide.median(params), np.ptp(losses) < 0.01 + 1e-6 * abs(losses[-1])


def maximise(run: Callable[[], Any], *, key: Key, num_steps: int = 5000) -> Samples:
    model = _model(run)
    _size(model, key)
    mode, settled = _mode(model, key, num_steps)
    if not settled:
        _warn("The search for the mode had not settled. Raise num_steps, if there is a mode.")
    return _samples(model, jax.tree.map(lambda value: jnp.asarray(value)[None], mode), "map")


def svi(
    run: Callable[[], Any],
    *,
    key: Key,
    num_samples: int = 4000,
    num_steps: int = 5000,
    learning_rate: ArrayLike = 0.05,
    guide: Callable[..., Any] | None = None,
) -> Samples:
    model, (fit_key, draw_key) = _model(run), jax.random.split(_checks.key(key))
    shape = (_checks.count("num_samples", num_samples),)
    rate = float(_checks.positive("learning_rate", learning_rate))
    dense = _size(model, key) <= _DENSE
    guide = guide or (autoguide.AutoMultivariateNormal if dense else autoguide.AutoDiagonalNormal)
    # A few steps towards the mode find the right scale, which Adam's fixed steps might not.
    family = guide(model, init_loc_fn=init_to_value(values=_mode(model, key, 100)[0]))
    steps = _checks.count("num_steps", num_steps, 20)
    optimizer = optax.adam(optax.exponential_decay(rate, steps, 1e-3), b2=0.99)
    params, losses = _optimise(model, family, fit_key, steps, optimizer, Trace_ELBO(16))
    latents = family.sample_posterior(draw_key, params, sample_shape=shape)
    return _samples(model, latents, "svi", -float(losses.mean()))
