"""Effective draws of predictions a second: `fit`'s chains, and NumPyro's NUTS on the same model.

Both go on from where `fit` left its chains. Neither's compilation or adaptation is counted.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import _tables
import jax
import numpy as np
from _timing import timed

import fprior_jax as fp

NUM_CHAINS = 2


def rates(data: _tables.Split, scale: float) -> Iterator[dict[str, Any]]:
    from numpyro.infer.hmc import hmc

    key, (num_warmup, num_draws) = jax.random.key(0), (max(4, round(n * scale)) for n in (100, 80))
    model = fp.fit(key, data.x, data.y, num_chains=NUM_CHAINS, effort=scale, progress=False)
    network, likelihood, posterior = model.network, model.recipe.likelihood, model.posterior
    x, x_test = map(model.scaler.transform_x, (data.x, data.x_test))
    y = model.scaler.transform_y(data.y)

    def row(name: str, elapsed: float, params: Any) -> dict[str, Any]:
        values = jax.vmap(jax.vmap(lambda draw: network.apply(draw, x_test)[:, :1]))(params)
        prediction = fp.RegressionPrediction(values, 1.0)
        spread = float(np.median(prediction.epistemic_std()))
        ess = float(np.median(prediction.ess()))
        return {"name": name, "seconds": elapsed, "ess": ess, "spread": spread}

    def ours(count: int) -> Any:
        options = {
            "sampler": model.recipe.solver.sampler,
            "state": posterior.state,
            "batch_size": None,
        }
        parts = key, network, model.prior, likelihood, x, y
        return fp.sample_posterior(*parts, num_draws=count, thinning=30, **options).params

    ours(1)  # compiles
    yield row("fprior_jax", *timed(lambda: ours(10 * num_draws)))

    log_density = fp.log_posterior(network, model.prior, likelihood, len(x))
    init, step = hmc(lambda position: -log_density(position, (x, y)))
    step = jax.jit(step)

    def start(chain: int) -> Any:
        own = jax.tree.map(lambda leaf: leaf[chain, -1], posterior.likelihood_params)
        position = {"network": posterior.draw(chain), "likelihood": own}
        return init(position, num_warmup, step_size=1e-3, rng_key=jax.random.key(chain))

    def run(state: Any, count: int) -> list[Any]:
        return [state := jax.block_until_ready(step(state)) for _ in range(count)]

    with ThreadPoolExecutor(NUM_CHAINS) as pool:
        starts = [start(chain) for chain in range(NUM_CHAINS)]
        warm = list(pool.map(lambda state: run(state, num_warmup)[-1], starts))
        elapsed, chains = timed(lambda: list(pool.map(lambda state: run(state, num_draws), warm)))
    draws = [state.z["network"] for chain in chains for state in chain]
    params = jax.tree.map(
        lambda *leaves: np.reshape(leaves, (NUM_CHAINS, num_draws, *leaves[0].shape)), *draws
    )
    yield row("NumPyro's NUTS", elapsed, params)
