"""ResNet-18 (He et al. 2016) as a plain JAX function, with timm's ImageNet weights (Apache 2.0)."""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import disable_progress_bars
from safetensors.numpy import load_file

_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def weights() -> dict[str, np.ndarray]:
    """47 MB, downloaded once."""
    disable_progress_bars()
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


@jax.jit
def encode(weights: dict[str, jax.Array], images: jax.Array) -> jax.Array:
    """512 numbers for each grey image (rows, height, width) of values from 0 to 1."""

    def layer(x: jax.Array, convolution: str, norm: str, stride: int = 1) -> jax.Array:
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        # XLA's CPU convolution is 100 times slower on a tiny image if it does the padding itself.
        margin, axes = (len(kernel) // 2,) * 2, ("NHWC", "HWIO", "NHWC")
        x = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), margin, margin, (0, 0)]))
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=axes)
        x = (x - weights[f"{norm}.running_mean"]) / jnp.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = (jax.image.resize(images, (len(images), 64, 64), "linear")[..., None] - _MEAN) / _STD
    x, padding = jax.nn.relu(layer(x, "conv1", "bn1", 2)), [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        change = jax.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        if stride == 2:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = jax.nn.relu(x + layer(change, f"{block}.conv2", f"{block}.bn2"))
    return x.mean(axis=(1, 2))


def embeddings(images: np.ndarray) -> np.ndarray:
    """The same for any number of images, 100 at a time."""
    own = jax.device_put(weights())
    padded = np.pad(images, [(0, -len(images) % 100), (0, 0), (0, 0)])
    parts = [encode(own, part) for part in np.split(padded, len(padded) // 100)]
    return np.concatenate(parts)[: len(images)]
