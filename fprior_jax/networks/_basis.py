"""Networks of one hidden layer whose units are shaped by a target.

    f(x) = mean(x) + units(x) w + residual(x) v,    with N(0, 1) on every entry of w and v.

The data inform w. The residual is the part of the target that the units cannot carry: it is nil at
the data, and takes over where the units fade.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import matmul
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._network import Network
from fprior_jax.networks._stage import Forward, Stage, widened

WEIGHTS, RESIDUAL, SHOCKS = "Dense_0/kernel", "Residual/kernel", "Target/shocks"


class Design(NamedTuple):
    """The three terms at some points."""

    mean: Array  # (points, targets)
    units: Array  # (points, units)
    residual: Array  # (points, residual units)


class Basis(Stage):
    """The hidden layer.

    Attributes:
        gains: A factor for each output. It is 1 for a target, and gives any other output, such as
            that for the noise, a size of about 1.
        rotation: An orthogonal mixing of the units, or None. It leaves the prior as it is, and is
            chosen so that the weights are independent under the posterior, which suits a sampler.
    """

    gains: Array
    rotation: Array | None
    num_targets: int = static()

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of units, of residual units, and of the kernel's unknown parameters."""
        raise NotImplementedError

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        """`shocks` are the kernel's unknown parameters, scaled so that their prior is N(0, 1)."""
        raise NotImplementedError

    def informed(self, x: Array, shocks: Array | None = None) -> tuple[Array, Array, Array]:
        """The mean, the units and the residual's variance: all that the data see."""
        mean, units, residual = self.design(x, shocks)
        return mean, units, jnp.sum(residual**2, axis=1)

    def features(self, x: Array) -> PyTree:
        return x if self.sizes[2] else self.design(x)

    def encoded(self, features: PyTree, encode: Any) -> PyTree:
        return features

    def outputs(self, forward: Forward, params: PyTree, features: PyTree) -> Array:
        layers = params["params"]
        design = self.design(features, layers["Target"]["shocks"]) if self.sizes[2] else features
        return self.combined(design, layers["Dense_0"]["kernel"], layers["Residual"]["kernel"])

    def combined(self, design: Design, weights: Array, residual: Array) -> Array:
        """(..., points, outputs), from weights (..., units, outputs)."""
        products = _product(design.units, weights) + _product(design.residual, residual)
        return widened(design.mean, len(self.gains)) + self.gains * products

    def network(self, input_shape: tuple[int, ...]) -> Network:
        (units, residual, unknown), outputs = self.sizes, len(self.gains)
        leaves = [
            Leaf(WEIGHTS, (units, outputs), "weight"),
            Leaf(RESIDUAL, (residual, outputs), "weight"),
            *[Leaf(SHOCKS, (unknown,), "bias")] * bool(unknown),
        ]
        tree = {layer: {name: 0} for layer, name in (leaf.path.split("/") for leaf in leaves)}
        layout = Layout(tuple(leaves), jax.tree.structure({"params": tree}))
        width = math.prod(input_shape) + units + residual
        return Network(no_layers, layout, {}, input_shape, outputs, width, _stage=self)

    def _rotated(self, units: Array) -> Array:
        return units if self.rotation is None else matmul(units, self.rotation)


def no_layers(params: PyTree, x: Array) -> Array:
    """Stands in the place of a network's code, as the basis does all the work."""
    raise NotImplementedError


def _product(units: Array, weights: Array) -> Array:
    return jnp.einsum("pu,...uo->...po", units, weights, precision=jax.lax.Precision.HIGHEST)


def basis_of(network: Network) -> Basis | None:
    return network._stage if isinstance(network._stage, Basis) else None
