"""The multilayer perceptron and a small convolutional network, written in Flax."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.products import few_rows_product, many_columns_product
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks import _activations, _roles
from fprior_jax.networks._activations import FIRST_COEFFICIENTS, FREQUENCY, Activation
from fprior_jax.networks._bare import Bare
from fprior_jax.networks._layout import Flat
from fprior_jax.networks._network import Network


class Dense(nn.Module):
    """`flax.linen.Dense`, with the same parameters, for points in rows or in columns.

    With `carrier`, the weights centre on a tuned frequency and not on zero: on plus it and minus
    it in turn, so that a layer's spectrum stays symmetric.
    """

    features: int
    columns: bool
    carrier: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[0 if self.columns else 1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.carrier:
            frequency = self.param("frequency", nn.initializers.zeros, shape[:1])
            kernel += frequency[:, None] * (1 - 2 * (jnp.arange(self.features) % 2))
        if self.columns:
            return many_columns_product(kernel, x) + bias[:, None]
        return few_rows_product(x, kernel) + bias


class Conv(nn.Module):
    """`flax.linen.Conv` with 4 x 4 filters and a stride of 2, as one matrix product.

    XLA's own convolution is many times slower on a CPU, above all in its gradients.
    """

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, colours = x.shape
        shape = (4, 4, colours, self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        # Cut the image into 2 x 2 blocks. A filter then covers four neighbouring blocks.
        x = jnp.pad(x, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0)))
        rows, columns = x.shape[1] // 2, x.shape[2] // 2
        x = x.reshape(-1, rows, 2, columns, 2 * colours).swapaxes(2, 3)
        x = x.reshape(-1, rows, columns, 4 * colours)
        blocks = [x[:, i : rows - 1 + i, j : columns - 1 + j] for i in (0, 1) for j in (0, 1)]
        patches = jnp.concatenate(blocks, axis=-1).reshape(-1, 16 * colours)
        kernel = kernel.reshape(2, 2, 2, 2, -1).swapaxes(1, 2).reshape(-1, self.features)
        return (patches @ kernel + bias).reshape(-1, rows - 1, columns - 1, self.features)


class Activate(nn.Module):
    activation: Activation

    @nn.compact
    def __call__(self, z: Array) -> Array:
        if callable(self.activation):
            return self.activation(z)
        if self.activation != "learned":
            return _activations.NAMED[self.activation](z)
        coefficients = self.param("coefficients", lambda _: jnp.asarray(FIRST_COEFFICIENTS))
        return _activations.learned(z, coefficients)


class MLP(nn.Module):
    hidden: tuple[int, ...]
    num_outputs: int
    activation: Activation

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Products are fastest with the longest axis last, and only small matrices transposed.
        columns = len(x) > max(self.hidden, default=0)
        x = x.T if columns else x
        for depth, width in enumerate(self.hidden):
            carrier = depth == 0 and self.activation == "learned"
            x = Activate(self.activation)(Dense(width, columns, carrier)(x))
        x = Dense(self.num_outputs, columns)(x)
        return x.T if columns else x


class CNN(nn.Module):
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    num_outputs: int
    activation: Activation

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x if x.ndim == 4 else x[..., None]
        for channels in self.channels:
            x = Activate(self.activation)(Conv(channels)(x))
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = Activate(self.activation)(Dense(width, False)(x))
        return Dense(self.num_outputs, False)(x)


@dataclasses.dataclass(frozen=True)
class Builtin:
    """Equal for equal modules, so that building a network again compiles nothing again."""

    module: Any
    is_builtin = True

    def __call__(self, params: PyTree, x: Array) -> Array:
        return self.module.apply(params, x)


def mlp(
    num_inputs: int,
    hidden: Sequence[int] = (100, 100),
    num_outputs: int = 1,
    activation: Activation = "tanh",
) -> Network:
    """A fully connected network.

    Args:
        num_inputs: Columns of the input.
        hidden: The width of each hidden layer; `()` gives a linear model.
        num_outputs: Columns of the output. `Heteroscedastic` noise needs two for each target.
        activation: A function; one of tanh, relu, leaky_relu, elu, gelu, silu, softplus,
            sigmoid and sin; or "learned", a mixture of linear, tanh, relu and periodic shapes
            that `match_prior` tunes and that sampling then holds fixed.
    """
    module = MLP(_sizes("hidden", hidden), *_common(num_outputs, activation))
    return describe(module, (checks.count("num_inputs", num_inputs),))


def cnn(
    input_shape: Sequence[int],
    num_outputs: int = 1,
    *,
    channels: Sequence[int] = (16, 32),
    hidden: Sequence[int] = (64,),
    activation: Activation = "relu",
) -> Network:
    """A small convolutional network: 4 x 4 filters that halve the image, then dense layers.

    Args:
        input_shape: (height, width) or (height, width, colours).
        num_outputs: Columns of the output, such as the number of classes.
        channels: The number of filters in each convolutional layer.
        hidden: The width of each dense hidden layer.
        activation: As for `mlp`.
    """
    shape = _sizes("input_shape", input_shape)
    if len(shape) not in (2, 3):
        raise ValueError(
            f"input_shape must be (height, width) or (height, width, colours), but is {shape}. "
            "Pass x.shape[1:], without the number of images."
        )
    sizes = _sizes("channels", channels), _sizes("hidden", hidden)
    return describe(CNN(*sizes, *_common(num_outputs, activation)), shape)


def _sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    checks.instance(name, sizes, Sequence, "(32, 32)")
    return tuple(checks.count(f"each size in {name}", size) for size in sizes)


def _common(num_outputs: int, activation: Activation) -> tuple[int, Activation]:
    if not callable(activation):
        checks.one_of("activation", activation, [*_activations.NAMED, "learned"])
    return checks.count("num_outputs", num_outputs), activation


@functools.lru_cache(maxsize=64)
def describe(module: MLP | CNN, input_shape: tuple[int, ...]) -> Bare:
    x = jax.ShapeDtypeStruct((1, *input_shape), np.float32)
    params = jax.eval_shape(lambda x: module.init(jax.random.key(0), x), x)
    layout = _roles.layout(params, {"*/coefficients": "tuned", FREQUENCY: "tuned"})
    fixed: Flat = {
        leaf.path: np.zeros(leaf.shape) if leaf.path == FREQUENCY else FIRST_COEFFICIENTS
        for leaf in layout.tuned
    }
    return Bare(Builtin(module), layout, fixed)._for(input_shape)
