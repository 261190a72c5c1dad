"""The sampling loops that `speed.py` times: ours, ours without noise, BlackJAX's and PyTorch's.

Each is a function from a step size, a number of draws and a thinning to the parameter draws,
(chains, draws, ...), of chains that start at the problem's burnt-in state.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import blackjax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import fprior_jax as fp

NOISE = 0.3
INNER_STEPS = 10  # BlackJAX's default
Loop = Callable[[float, int, int], Any]


def table(num_rows: int, num_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.standard_normal((num_rows, num_inputs), np.float32)
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + NOISE * random.standard_normal(
        num_rows, np.float32
    )


@dataclasses.dataclass(frozen=True)
class Problem:
    """The posterior of a two-layer tanh network on a synthetic table, under N(0, 1)."""

    num_rows: int = 455
    num_inputs: int = 13
    width: int = 100
    batch_size: int = 32
    num_chains: int = 4

    @functools.cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        return table(self.num_rows, self.num_inputs)

    @functools.cached_property
    def network(self) -> fp.networks.Network:
        return fp.networks.mlp(self.num_inputs, (self.width, self.width))

    @functools.cached_property
    def burnt_in(self) -> fp.Posterior:
        return self.sample(num_burnin=3000, num_draws=1)

    @property
    def flops_per_step(self) -> int:
        """Each layer takes three products, but the first, which needs no gradient for x, two."""
        return 2 * self.batch_size * self.width * (2 * self.num_inputs + 3 * self.width + 3)

    def sample(self, **options: Any) -> fp.Posterior:
        parts = self.network, fp.priors.gaussian(self.network), fp.likelihoods.Gaussian(NOISE)
        sizes = {"num_chains": self.num_chains, "batch_size": self.batch_size}
        return fp.sample_posterior(jax.random.key(0), *parts, *self.data, **sizes, **options)

    def start(self) -> Any:
        return jax.tree.map(lambda leaf: leaf[:, 0], self.burnt_in.params)


class Bare(fp.samplers.SGHMC):
    """Only the gradient and the update. It is no sampler, just a floor for one's cost."""

    def step(self, key: jax.Array, state: Any, grad_fn: Any) -> Any:
        velocity = jax.tree.map(
            lambda v, s, g: (1 - self.momentum_decay) * v + s * s * g,
            state.velocity,
            state.scale,
            grad_fn(state.position),
        )
        position = jax.tree.map(jnp.add, state.position, velocity)
        return state._replace(position=position, velocity=velocity)


def ours(problem: Problem, kind: type = fp.samplers.SGHMC) -> Loop:
    def loop(step_size: float, num_draws: int, thinning: int) -> Any:
        state, sampler = problem.burnt_in.state, kind(step_size)
        return problem.sample(
            sampler=sampler, state=state, num_draws=num_draws, thinning=thinning
        ).params

    return loop


class StockMLP(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = jnp.tanh(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)[:, 0]


def stock_program(problem: Problem) -> Any:
    """`blackjax.sghmc` in a scan with vmapped chains, as a user of Flax would write it."""
    module, (x, y) = StockMLP(problem.width), map(jnp.asarray, problem.data)

    def log_posterior(params: Any, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        layers = params["params"].values()
        squares = sum(
            len(p["kernel"]) * jnp.sum(p["kernel"] ** 2) + jnp.sum(p["bias"] ** 2) for p in layers
        )
        errors = jnp.mean((module.apply(params, batch[0]) - batch[1]) ** 2)
        return -(squares + len(x) * errors / NOISE**2) / 2

    algorithm = blackjax.sghmc(jax.grad(log_posterior), INNER_STEPS)

    @functools.partial(jax.jit, static_argnums=(2, 3))
    def run(start: Any, step_size: float, num_draws: int, thinning: int) -> Any:
        def step(params: Any, key: jax.Array) -> tuple[Any, None]:
            rows_key, key = jax.random.split(key)
            rows = jax.random.randint(rows_key, (problem.batch_size,), 0, len(x))
            batch = (x[rows], y[rows]) if problem.batch_size < len(x) else (x, y)
            return algorithm.step(key, params, batch, step_size), None

        def chain(params: Any, keys: jax.Array) -> Any:
            return jax.lax.scan(lambda p, k: (jax.lax.scan(step, p, k)[0],) * 2, params, keys)[1]

        shape = problem.num_chains, num_draws, thinning // INNER_STEPS
        return jax.vmap(chain)(start, jax.random.split(jax.random.key(0), shape))

    return run


def stock(problem: Problem) -> Loop:
    return functools.partial(stock_program(problem), problem.start())


def pytorch(problem: Problem) -> Loop:
    """SGHMC from `posteriors`, one chain after another."""
    import posteriors
    import torch

    x, y = map(torch.tensor, problem.data)
    start = jax.device_get(problem.start())

    def log_posterior(params: Any, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, squares = batch[0], 0.0
        for index, layer in enumerate(params["params"].values()):
            hidden = (torch.tanh(hidden) if index else hidden) @ layer["kernel"] + layer["bias"]
            squares += (
                len(layer["kernel"]) * layer["kernel"].square().sum() + layer["bias"].square().sum()
            )
        errors = (hidden[:, 0] - batch[1]).square().mean()
        return -(squares + len(x) * errors / NOISE**2) / 2, errors

    def chain(index: int, step_size: float, num_draws: int, thinning: int) -> Any:
        transform = posteriors.sgmcmc.sghmc.build(log_posterior, step_size, alpha=0.03 / step_size)
        state, draws = transform.init(jax.tree.map(lambda a: torch.tensor(a[index]), start)), []
        for _ in range(num_draws):
            for rows in torch.randint(len(x), (thinning, problem.batch_size)):
                state, _ = transform.update(state, (x[rows], y[rows]))
            leaves = posteriors.tree_utils.tree_map(
                lambda t: t.detach().numpy().copy(), state.params
            )
            draws.append(leaves)
        return stack(draws)

    def loop(*args: Any) -> Any:
        torch.manual_seed(0)
        return stack([chain(index, *args) for index in range(problem.num_chains)])

    return loop


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
