"""Variational inference by NumPyro, whatever the units of a program's draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import optax
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import Trace_ELBO, autoguide, init_to_value
from numpyro.infer.util import initialize_model

from fprior_jax._core import checks
from fprior_jax._core.numerics import matmul
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.programs._continuous import (
    find_mode,
    optimise,
    returned_values,
    warn,
)
from fprior_jax.programs._distribution import Samples
from fprior_jax.programs._translation import NumPyroModel

_DENSE = 100  # the most unknown numbers for which a full matrix is kept
_MAX_ROUNDS = 6  # each can widen the guide about 25 times


def svi(
    run: Callable[[], Any],
    *,
    key: Key,
    num_samples: int = 4000,
    num_steps: int = 5000,
    learning_rate: ArrayLike = 0.05,
    guide: Callable[..., Any] | None = None,
) -> Samples:
    model, (fit_key, draw_key) = NumPyroModel(run, key), jax.random.split(checks.key(key))
    count = checks.count("num_samples", num_samples)
    rate = float(checks.positive("learning_rate", learning_rate))
    steps = checks.count("num_steps", num_steps, 20)
    optimizer = optax.adam(optax.exponential_decay(rate, steps, 1e-3), b2=0.99)
    dense = model.size <= _DENSE and guide is None
    guide = guide or (autoguide.AutoMultivariateNormal if dense else autoguide.AutoDiagonalNormal)
    near_mode = init_to_value(values=find_mode(model, key, 100)[0])
    start, potential, constrain, _ = initialize_model(key, model, init_strategy=near_mode)
    centre, unravel = ravel_pytree(start.z)
    # Adam's steps have a fixed size, so the guide lives in a frame that is refitted until the
    # posterior has about unit size in it.
    frame = _Frame(np.asarray(centre), np.eye(len(centre)) if dense else np.ones(len(centre)))
    for _ in range(_MAX_ROUNDS):
        framed = frame.model(handlers.block(lambda point: potential(unravel(point))))
        family = guide(framed, init_loc_fn=init_to_value(values={"z": 0 * centre}))
        params, losses = optimise(framed, family, fit_key, steps, optimizer, Trace_ELBO(16))
        z = family.sample_posterior(draw_key, params, sample_shape=(max(count, 1000),))["z"]
        points, (frame, settled) = frame.point(z[:count]), frame.refitted(np.asarray(z, float))
        if settled:
            break
    else:
        warn("Variational inference had not settled. Rescale the draws, or raise num_steps.")
    latents = jax.jit(jax.vmap(lambda point: constrain(unravel(point))))(points)
    return returned_values(
        model, latents, "svi", sum(model.constants.values()) - float(losses.mean())
    )


class _Frame(NamedTuple):
    """Coordinates z for the unconstrained draws: `centre + factor z`."""

    centre: np.ndarray
    factor: np.ndarray  # a lower triangle, or only a diagonal

    def point(self, z: Array) -> Array:
        offset = matmul(z, self.factor.T) if self.factor.ndim == 2 else z * self.factor
        return self.centre + offset

    def model(self, potential: Callable[[Array], Array]) -> Callable[[], None]:
        log_volume = np.log(np.diag(self.factor) if self.factor.ndim == 2 else self.factor).sum()
        flat = numpyro.distributions.Normal(0 * self.centre).to_event().mask(False)

        def model() -> None:
            numpyro.factor("density", log_volume - potential(self.point(numpyro.sample("z", flat))))

        return model

    def refitted(self, z: np.ndarray) -> tuple["_Frame", bool]:
        """The frame in which these draws are standard, and whether this one was near enough."""
        if self.factor.ndim == 2:
            own = np.linalg.cholesky(np.atleast_2d(np.cov(z.T)))
            sizes, factor = np.linalg.svdvals(own), self.factor @ own
        else:
            sizes, factor = z.std(axis=0), self.factor * z.std(axis=0)
        settled = sizes.min() > 0.01 and max(sizes.max(), np.abs(z.mean(axis=0)).max()) < 5
        return _Frame(np.asarray(self.point(z.mean(axis=0))), factor), settled
