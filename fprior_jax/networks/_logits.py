"""The check that a classifier returns logits, and not probabilities."""

from typing import Any

import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import float_type, inside_transformation
from fprior_jax._core.types import Array, ArrayLike, Flat
from fprior_jax.networks._bare import Bare
from fprior_jax.networks._network import Network

_NUM_ROWS, _SCALE = 16, 10.0


def check_logits(network: Network, x: Array) -> None:
    """Under large weights logits are large, but a softmax or a sigmoid keeps within 0 and 1."""
    bare = network.find(Bare)
    if bare is None or bare.is_builtin or inside_transformation(network, x):
        return
    random, x = np.random.default_rng(0), x[np.linspace(0, len(x) - 1, _NUM_ROWS).astype(int)]
    leaves: Any = {
        leaf.path: random.normal(0, _SCALE / leaf.fan_in**0.5, leaf.shape).astype(float_type())
        for leaf in network.layout.sampled
    }
    outputs = np.concatenate([_outputs(network._uncut(), leaves, sign, x) for sign in (1, -1)])
    outputs = outputs[np.isfinite(outputs).all(axis=1)]
    if not (outputs.size and np.ptp(outputs) > 0 and 0 <= outputs.min() <= outputs.max() < 1.001):
        return
    is_softmax = np.allclose(outputs.sum(axis=1), 1, atol=0.01)
    if is_softmax or outputs.max() > 0.99:
        raise ValueError(
            f"network seems to end in a {'softmax' if is_softmax else 'sigmoid'}: its outputs lie "
            "between 0 and 1, however large its weights. The likelihood applies its own, after "
            "which no prediction could be confident. Remove that last step, and return the logits."
        )


@jit_if_large
def _outputs(network: Network, leaves: Flat, sign: ArrayLike, x: Array) -> Array:
    leaves = {path: sign * leaf for path, leaf in leaves.items()}
    params = network.layout.unflatten(leaves | network.fixed)
    return network.outputs(params, network._features(x))
