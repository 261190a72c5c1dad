"""A perceptron whose outputs can only rise, or only fall, along some of its inputs.

Half of each layer's units never see those inputs. The other half reach them only through weights
of the right sign and rising activations, so every draw is monotone everywhere.
"""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.products import many_columns_product
from fprior_jax._core.types import Array
from fprior_jax._data.columns import signs_of
from fprior_jax.networks import _activations
from fprior_jax.networks._bare import Bare
from fprior_jax.networks._builtin import MLP, describe
from fprior_jax.networks._network import Network, checked_network

_RISING = ("tanh", "relu", "leaky_relu", "elu", "softplus", "sigmoid")


class _SignedDense(nn.Module):
    """For points in columns. `signs` is 1 or -1 for each monotone input, and 0 for a free one."""

    signs: tuple[int, ...]
    kinds: tuple[str, ...]  # of each unit: "monotone", "free" (blind to those inputs) or "any"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        signs, kinds = np.array(self.signs)[:, None], np.array(self.kinds)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (len(signs), len(kinds)))
        bias = self.param("bias", nn.initializers.zeros, (len(kinds),))
        # Weights of one sign add up, where those of both cancel to their number's square root.
        gain = signs * (kinds == "monotone") / max(int(np.count_nonzero(signs)), 1) ** 0.5
        kernel = jnp.where((signs == 0) | (kinds == "any"), kernel, gain * jnp.abs(kernel))
        return many_columns_product(kernel, x) + bias[:, None]


class MonotoneMLP(MLP):
    """It has the parameters of the `MLP` with the same sizes."""

    directions: tuple[int, ...]  # for each input
    num_monotone: int  # leading outputs

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, signs, activation = x.T, self.directions, _activations.NAMED[str(self.activation)]
        for depth, width in enumerate(self.hidden):
            count = width if all(self.directions) else (width + 1) // 2
            kinds = ("monotone",) * count + ("free",) * (width - count)
            z = _SignedDense(signs, kinds, name=f"Dense_{depth}")(x)
            # Every other unit is mirrored, or else ReLUs could make only convex functions.
            mirror = (1 - 2 * (np.arange(width) % 2))[:, None].astype(np.float32)
            x, signs = mirror * activation(mirror * z), (1,) * count + (0,) * (width - count)
        kinds = ("monotone",) * self.num_monotone + ("any",) * (
            self.num_outputs - self.num_monotone
        )
        return _SignedDense(signs, kinds, name=f"Dense_{len(self.hidden)}")(x).T


def monotone(
    network: Network, directions: Mapping[int, int], *, num_outputs: int | None = None
) -> Network:
    """The same perceptron, made to rise or fall along some inputs whatever its weights are.

    It has the same parameters, so it takes a prior that was matched on `network`.

    Args:
        network: What `mlp` returns, with an activation that never falls, such as tanh or relu.
        directions: For the position of each such input, 1 to rise or -1 to fall.
        num_outputs: Constrain only this many leading outputs, which leaves noise outputs free.
    """
    checked_network(network)
    module, bare = network.module, network.find(Bare)
    is_widened = bare is not None and bare.input_shape != network.input_shape
    if type(module) is not MLP or is_widened or module.activation not in _RISING:
        raise ValueError(
            "monotonic needs a network from fp.networks.mlp whose activation is one of "
            f"{list(_RISING)}. Pass such a network, or none."
        )
    signs = signs_of("directions", directions, (), network.input_shape[0])
    count = network.num_outputs if num_outputs is None else checks.count("num_outputs", num_outputs)
    checks.one_of("num_outputs", count, range(1, network.num_outputs + 1))
    module = MonotoneMLP(module.hidden, module.num_outputs, module.activation, signs, count)
    return _with_module(network, module)


def unconstrained(network: Network) -> Network:
    """The perceptron that a monotone one was made from; any other network as it is."""
    if not isinstance(module := network.module, MonotoneMLP):
        return network
    plain = MLP(module.hidden, module.num_outputs, module.activation)
    return _with_module(network, plain)


def _with_module(network: Network, module: MLP) -> Network:
    return network._with_bare(
        lambda bare: bare.replace(_forward=describe(module, bare.input_shape)._forward)
    )
