import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_trees_close

import fprior_jax as fp


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in (6, 5):
            x = jnp.tanh(nn.Dense(width)(x))
        return nn.Dense(2)(x)


@pytest.mark.parametrize("num_points", [4, 30])  # points lie in rows, or in columns
def test_mlp_and_its_derivatives_equal_plain_flax(num_points):
    network = fp.networks.mlp(3, (6, 5), 2)
    params = fp.priors.gaussian(network).sample(KEY)
    x = np.random.default_rng(0).normal(size=(num_points, 3)).astype(np.float32)

    def derivatives(apply):
        gradients = jax.grad(lambda *args: jnp.sum(apply(*args) ** 2), (0, 1))(params, x)
        return gradients, jax.jvp(apply, (params, x), (params, x))

    assert_trees_close(
        *(jax.jit(derivatives, static_argnums=0)(m.apply) for m in (network, Plain()))
    )


@pytest.mark.parametrize(
    ("activation", "expected"), [("relu", lambda z: z.clip(0)), (jnp.cos, np.cos)]
)
def test_activation_is_a_name_or_a_function(activation, expected):
    network = fp.networks.mlp(1, (4,), activation=activation)
    params = jax.device_get(fp.priors.gaussian(network).sample(KEY))
    first, last = params["params"].values()
    x = np.array([-1.0, 2.0])
    wanted = expected(x[:, None] @ first["kernel"] + first["bias"]) @ last["kernel"] + last["bias"]
    np.testing.assert_allclose(network.apply(params, x), wanted, atol=1e-5)


def test_printing_lists_the_leaves():
    text = repr(fp.networks.mlp(13))
    assert "11,601 parameters" in text
    assert "Dense_0/kernel (13, 100) weight 13" in " ".join(text.split())


def test_another_networks_parameters_are_refused():
    params = fp.priors.gaussian(fp.networks.mlp(1, (4,))).sample(KEY)
    with pytest.raises(ValueError, match=r"'Dense_0/bias' is \(4,\) and should be \(5,\)"):
        fp.networks.mlp(1, (5,)).apply(params, [0.0])


@pytest.mark.parametrize("shape", [(8, 6), (7, 5, 3)])
def test_cnn_equals_flaxs_convolutions(shape):
    class Convolutional(nn.Module):
        @nn.compact
        def __call__(self, x):
            for channels in (3, 4):
                padding = [(1, 1 + size % 2) for size in x.shape[1:3]]
                x = nn.relu(nn.Conv(channels, (4, 4), 2, padding)(x))
            return nn.Dense(2)(x.reshape(len(x), -1))

    network = fp.networks.cnn(shape, 2, channels=(3, 4), hidden=())
    params = jax.jit(fp.priors.gaussian(network).sample)(KEY)
    x = np.random.default_rng(0).normal(size=(5, *shape))
    expected = jax.jit(Convolutional().apply)(params, x.reshape(5, *shape[:2], -1))
    np.testing.assert_allclose(jax.jit(network.apply)(params, x), expected, atol=1e-5)
