"""The multilayer perceptron, written in Flax."""

import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from fprior_jax import _checks
from fprior_jax._component import Array
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._network import Network
from fprior_jax.networks._products import few_rows_product, transposed

Activation = str | Callable[[Array], Array]
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "sigmoid": jax.nn.sigmoid,
    "sin": jnp.sin,
}


class Dense(nn.Module):
    """`flax.linen.Dense`, with the same parameters, for points in rows or in columns."""

    features: int
    columns: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[0 if self.columns else 1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.columns:
            return transposed(kernel) @ x + bias[:, None]
        return few_rows_product(x, kernel) + bias


class MLP(nn.Module):
    hidden: tuple[int, ...]
    num_outputs: int
    activation: Activation

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Products are fastest with the longest axis last, and only small matrices transposed.
        columns = len(x) > max(self.hidden, default=0)
        activate = self.activation if callable(self.activation) else _ACTIVATIONS[self.activation]
        x = x.T if columns else x
        for width in self.hidden:
            x = activate(Dense(width, columns)(x))
        x = Dense(self.num_outputs, columns)(x)
        return x.T if columns else x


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
        activation: A function, or one of tanh, relu, leaky_relu, elu, gelu, silu, softplus,
            sigmoid and sin.
    """
    _checks.instance("hidden", hidden, Sequence, "(100, 100)")
    if not callable(activation):
        _checks.one_of("activation", activation, _ACTIVATIONS)
    widths = tuple(_checks.count("each width in hidden", width) for width in hidden)
    module = MLP(widths, _checks.count("num_outputs", num_outputs), activation)
    return _describe(module, _checks.count("num_inputs", num_inputs))


@functools.lru_cache(maxsize=64)
def _describe(module: MLP, num_inputs: int) -> Network:
    def leaf(path: str, shape: tuple[int, ...]) -> Leaf:
        is_weight = path.endswith("kernel")
        return Leaf(path, shape, "weight", shape[0]) if is_weight else Leaf(path, shape, "bias")

    x = jax.ShapeDtypeStruct((1, num_inputs), _checks.float_type())
    params = jax.eval_shape(lambda x: module.init(jax.random.key(0), x), x)
    width = num_inputs + 3 * sum(module.hidden) + module.num_outputs
    return Network(module, (num_inputs,), module.num_outputs, Layout.of(params, leaf), {}, width)
