"""The paper's distance: 1-Wasserstein in its dual form, through a critic network."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.numerics import precise_products, safe_sqrt
from fprior_jax._core.products import few_rows_product
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._data import tables
from fprior_jax.distances._base import Distance, as_vectors

Critic = Callable[[Array], Array]
Layers = list[tuple[Array, Array]]


def critic_loss(
    key: Key,
    critic: Critic,
    draws: ArrayLike,
    target_draws: ArrayLike,
    *,
    penalty: ArrayLike = 10.0,
) -> Array:
    """What the critic minimises: its gradient penalty minus the gap it finds.

        penalty * mean((|grad critic(mixture)| - 1)^2) - (mean critic(target) - mean critic(draws))

    The gradient is with respect to the critic's input, at random mixtures of the two sets
    (Gulrajani et al. 2017).

    Args:
        key: Draws the mixing weights.
        critic: Maps flattened draws (samples, numbers) to scores (samples,), row by row.
        draws: The network's function values, (samples, points, outputs).
        target_draws: The target's, of the same shape.
        penalty: The weight of the gradient penalty.
    """
    a, b = as_vectors(draws, target_draws)
    tables.same_length("draws", a, "target_draws", b)
    return _penalised(critic, a, b, jax.random.uniform(checks.key(key), (len(a), 1)), penalty)


def _penalised(critic: Critic, a: Array, b: Array, mix: Array, penalty: Array) -> Array:
    return penalty * jnp.mean((_slopes(critic, a, b, mix) - 1) ** 2) - _gap(critic, a, b)


def _gap(critic: Critic, a: Array, b: Array) -> Array:
    scores = critic(jnp.concatenate([a, b]))
    return scores[len(a) :].mean() - scores[: len(a)].mean()


def _slopes(critic: Critic, a: Array, b: Array, mix: Array) -> Array:
    gradients = jax.grad(lambda f: critic(f).sum())(mix * a + (1 - mix) * b)
    return safe_sqrt(jnp.sum(gradients**2, axis=1))


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    return jnp.maximum(z, 0) + jnp.log(1 + jnp.exp(-jnp.abs(z)))


# Through tanh, both derivatives cost a fraction of those of `jax.nn.softplus`.
_softplus.defjvps(lambda tangent, _, z: tangent * (1 + jnp.tanh(z / 2)) / 2)


def _score(layers: Layers, f: Array) -> Array:
    with precise_products():
        for kernel, bias in layers[:-1]:
            f = _softplus(few_rows_product(f, kernel) + bias)
        return f @ layers[-1][0][:, 0]


class CriticState(NamedTuple):
    layers: Layers
    optimizer: PyTree


@saved()
class Wasserstein(Distance):
    """The 1-Wasserstein distance, estimated by a softplus critic with a gradient penalty.

    The penalty is soft, so the critic's slope settles above 1; the distance that is reported
    is the critic's gap divided by its mean slope.

    Args:
        num_critic_steps: Critic updates before each update of the prior.
        restart: Whether the critic starts afresh each time, as the paper's authors had it.
        penalty: The weight of the gradient penalty.
        hidden: The critic's hidden widths.
        learning_rate: Of the critic's Adam.
        optimizer: An Optax optimiser to use in place of that Adam.
    """

    learns: ClassVar[bool] = True
    _: dataclasses.KW_ONLY
    num_critic_steps: int = static(default=15)
    restart: bool = static(default=False)
    penalty: ArrayLike = 10.0
    hidden: tuple[int, ...] = static(default=(200, 200))
    learning_rate: ArrayLike = 0.02
    optimizer: optax.GradientTransformation | None = static(default=None)

    def __post_init__(self) -> None:
        checks.count("num_critic_steps", self.num_critic_steps)
        self._set(
            penalty=checks.positive("penalty", self.penalty),
            hidden=tuple(checks.count("each width in hidden", width) for width in self.hidden),
            learning_rate=checks.positive("learning_rate", self.learning_rate),
        )

    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer or optax.adam(self.learning_rate, b1=0.5, b2=0.9)

    def init(self, key: Key, target: Any, size: int) -> CriticState:
        shapes = list(itertools.pairwise((size, *self.hidden, 1)))
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        noise = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
        layers: Layers = [
            (z.reshape(shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
            for z, shape in zip(noise, shapes, strict=True)
        ]
        return CriticState(layers, self._optimizer().init(layers))

    def train(self, key: Key, state: PyTree, draws: Array, target_draws: Array) -> CriticState:
        a, b = as_vectors(draws, target_draws)
        if self.restart:
            key, restart_key = jax.random.split(key)
            state = self.init(restart_key, None, a.shape[1])

        def step(state: CriticState, mix: Array) -> tuple[CriticState, None]:
            def loss(layers: Layers) -> Array:
                return _penalised(partial(_score, layers), a, b, mix, self.penalty)

            updates, optimizer = self._optimizer().update(
                jax.grad(loss)(state.layers), state.optimizer, state.layers
            )
            return CriticState(optax.apply_updates(state.layers, updates), optimizer), None

        # If the critic scores the wrong set higher, its negative is better. Gradient steps
        # would not find that, because the penalty forbids the flat critics in between.
        kernel, bias = state.layers[-1]
        sign = jnp.where(_gap(partial(_score, state.layers), a, b) < 0, -1, 1)
        state = state._replace(layers=[*state.layers[:-1], (sign * kernel, bias)])
        mixes = jax.random.uniform(key, (self.num_critic_steps, len(a), 1))
        return jax.lax.scan(step, state, mixes)[0]

    def loss(
        self, state: PyTree, draws: Array, target_draws: Array, target: Any, x: Array
    ) -> tuple[Array, Array]:
        a, b = as_vectors(draws, target_draws)
        critic = partial(_score, state.layers)
        gap, mix = _gap(critic, a, b), jnp.linspace(0, 1, len(a))[:, None]
        return gap, gap / jnp.maximum(_slopes(critic, a, b, mix).mean(), 1e-12)


def wasserstein(
    key: Key, draws: ArrayLike, target_draws: ArrayLike, *, num_steps: int = 300
) -> Array:
    """Estimate the 1-Wasserstein distance between the laws of two equally large sets of draws.

    A critic trains for `num_steps` on half of each set and is scored on the other half, so
    the estimate errs low.
    """
    a, b = as_vectors(draws, target_draws)
    tables.same_length("draws", a, "target_draws", b)
    return _estimate(
        checks.key(key), Wasserstein(num_critic_steps=num_steps, learning_rate=1e-3), a, b
    )


@jax.jit
def _estimate(key: Key, distance: Wasserstein, a: Array, b: Array) -> Array:
    init_key, key = jax.random.split(key)
    state = distance.train(key, distance.init(init_key, None, a.shape[1]), a[::2], b[::2])
    return distance.loss(state, a[1::2], b[1::2], None, a)[1]
