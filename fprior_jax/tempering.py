"""The "cold posterior" baseline: a temperature chosen on validation rows."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import metrics
from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior
from fprior_jax.priors import Prior
from fprior_jax.samplers import SGHMC
from fprior_jax.sampling import Problem, sample_posterior

__all__ = ["Tempered", "choose_temperature", "tempered_posterior"]


@saved()
class Tempered(Component):
    """The chosen `temperature`, each candidate's `validation_nll`, and the `posterior` if any."""

    temperature: Array
    validation_nll: Array
    posterior: Posterior | None = None


def _at(temperature: Array, options: dict[str, Any]) -> dict[str, Any]:
    sampler = options.get("sampler") or SGHMC()
    if not (isinstance(sampler, Component) and hasattr(sampler, "temperature")):
        raise ValueError(f"sampler is a {type(sampler).__name__}, with no temperature. Use SGHMC.")
    return options | {"sampler": sampler.replace(temperature=temperature)}


def choose_temperature(
    key: Key,
    network: Network,
    prior: Prior,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    temperatures: Sequence[float] = (1.0, 0.3, 0.1, 0.03, 0.01),
    validation_share: float = 0.2,
    **options: Any,
) -> Tempered:
    """Sample at each temperature without some random rows, and pick the lowest NLL on those.

    Args:
        key, network, prior, likelihood, x, y: As for `sample_posterior`.
        temperatures: The candidates.
        validation_share: The share of rows to hold out (static under `jit`).
        **options: Options of `sample_posterior`, other than `mask`. With `checkpoint="run.npz"`,
            the candidates keep their progress in run.0.npz, run.1.npz and so on.

    Returns:
        A `Tempered`, without a posterior.
    """
    candidates = checks.positive("temperatures", temperatures, max_ndim=1).reshape(-1)
    problem = Problem.of(network, prior, likelihood, x, y)
    num_rows = len(problem.x)
    cut = round(num_rows * float(checks.real("validation_share", validation_share, 0, 1)))
    if not 0 < cut < num_rows:
        raise ValueError(
            f"validation_share holds out {cut} of {num_rows} rows. Leave some on each side."
        )
    if "mask" in options:
        raise ValueError("mask cannot be combined with validation rows. Pass x[mask] and y[mask].")
    split_key, key = jax.random.split(checks.key(key))
    held, kept = jnp.split(jax.random.permutation(split_key, num_rows), [cut])
    x, y = jnp.asarray(problem._points()), jnp.asarray(problem.y)

    def score(index: int) -> Array:
        own = _at(candidates[index], options)
        if options.get("checkpoint") is not None:
            path = checks.path("checkpoint", options["checkpoint"])
            own["checkpoint"] = path.with_stem(f"{path.stem}.{index}")
        posterior = sample_posterior(key, network, prior, likelihood, x[kept], y[kept], **own)
        return metrics.nll(posterior.predict(x[held]), y[held])

    scores = jnp.stack([score(index) for index in range(len(candidates))])
    if traced(scores):
        return Tempered(jnp.asarray(candidates)[jnp.nanargmin(scores)], scores)
    return Tempered(candidates[np.argmin(scores)], scores)


def tempered_posterior(
    key: Key,
    network: Network,
    prior: Prior,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    **options: Any,
) -> Tempered:
    """`choose_temperature`, with the same options, and then the posterior of all the rows.

    With `priors.gaussian(network)` this is the paper's FG+TS.

    Returns:
        A `Tempered`, with its `posterior`.

    Example:
        ```python
        parts = network, prior, fp.likelihoods.Gaussian(), x, y
        tempered = fp.tempered_posterior(key, *parts, temperatures=(1.0, 0.1))
        print(tempered.temperature, tempered.posterior)
        ```
    """
    chosen = choose_temperature(key, network, prior, likelihood, x, y, **options)
    options = {k: v for k, v in options.items() if k not in ("temperatures", "validation_share")}
    options = _at(chosen.temperature, options)
    return chosen.replace(
        posterior=sample_posterior(key, network, prior, likelihood, x, y, **options)
    )
