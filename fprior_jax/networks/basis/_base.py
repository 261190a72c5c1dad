"""Networks of one hidden layer, whose basis functions are shaped by a target."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.numerics import matmul, widened
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._network import Network

WEIGHTS, RESIDUAL, SHOCKS = "Dense_0/kernel", "Residual/kernel", "Target/shocks"
_NIL = 1e-11  # a share of the variance, near what float32 can resolve


class Design(NamedTuple):
    """The three terms at some points."""

    mean: Array  # (points, targets)
    values: Array  # of the basis functions, (points, functions)
    residual: Array  # (points, features)
    lacking: Array | None = None  # the residual's variance (points,), if not that of its features


class Basis(Network):
    """`mean(x) + basis(x) w + residual(x) v`, with N(0, 1) on every entry of w and v.

    The data inform w. The residual is the part of the target that the basis cannot carry: it is
    nil at the data, and takes over where the basis fades.

    Attributes:
        gains: A factor for each output. It is 1 for a target, and gives any other output, such as
            that for the noise, a size of about 1.
        rotation: An orthogonal mixing of the basis, or None. It leaves the prior as it is, and is
            chosen so that the weights are independent under the posterior, which suits a sampler.
    """

    origin: Array
    gains: Array
    rotation: Array | None
    num_targets: int = static()
    _input_shape: tuple[int, ...] | None = static(default=None, kw_only=True)  # if not a vector

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of basis functions, of residual features, and of unknown parameters."""
        raise NotImplementedError

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        """`shocks` are the kernel's unknown parameters, scaled so that their prior is N(0, 1)."""
        raise NotImplementedError

    def informed(self, x: Array, shocks: Array | None = None) -> tuple[Array, Array, Array]:
        """The mean, the basis and the residual's variance: all that the data see."""
        mean, values, residual, _ = self.design(x, shocks)
        return mean, values, jnp.sum(residual**2, axis=1)

    @property
    def term_names(self) -> list[str]:
        """Of the terms that its target is the sum of, besides the mean."""
        raise NotImplementedError

    def term(self, index: int, x: Array, shocks: Array | None = None) -> Design:
        """The design of one of those. Under the same weights, they add up to the whole."""
        whole = self.design(x, shocks)
        return whole._replace(mean=0 * whole.mean)

    def curves_and_probes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """If it was made of functions: their leading weights, and points that tell them apart."""
        return None

    def _terms(self) -> list[tuple[str, Network]]:
        own = self.origin, self.gains, None, self.num_targets, self
        places = [*enumerate(self.term_names), (None, "mean")]
        return [
            (name, _Term(*own, index, _input_shape=self._input_shape)) for index, name in places
        ]

    def _trimmed(self, features: PyTree) -> PyTree:
        """The residual is nil at the rows, unless the basis ran out."""
        if self.sizes[2] or traced(features):
            return features
        is_nil = np.square(features.residual).sum() < _NIL * np.square(features.values).sum()
        return features._replace(residual=features.residual[:, :1]) if is_nil else features

    @property
    def layout(self) -> Layout:
        (size, residual, unknown), outputs = self.sizes, self.num_outputs
        leaves = [
            Leaf(WEIGHTS, (size, outputs), "weight"),
            Leaf(RESIDUAL, (residual, outputs), "weight"),
            *[Leaf(SHOCKS, (unknown,), "bias")] * bool(unknown),
        ]
        tree = {layer: {name: 0} for layer, name in (leaf.path.split("/") for leaf in leaves)}
        return Layout(tuple(leaves), jax.tree.structure({"params": tree}))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._input_shape or self.origin.shape[-1:]

    @property
    def num_outputs(self) -> int:
        return self.gains.shape[-1]

    @property
    def _origin(self) -> Array:
        return self.origin

    @property
    def _width(self) -> int:
        return math.prod(self.input_shape) + sum(self.sizes[:2])

    def _features(self, x: Array) -> PyTree:
        return x if self.sizes[2] else self.design(x)

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        layers = params["params"]
        design = self.design(features, layers["Target"]["shocks"]) if self.sizes[2] else features
        return self.combined(design, layers["Dense_0"]["kernel"], layers["Residual"]["kernel"])

    def combined(self, design: Design, weights: Array, residual: Array) -> Array:
        """(..., points, outputs), from weights (..., functions, outputs)."""
        residual = residual[..., : design.residual.shape[1], :]
        products = _product(design.values, weights) + _product(design.residual, residual)
        return widened(design.mean, len(self.gains)) + self.gains * products

    def _rotated(self, values: Array) -> Array:
        return values if self.rotation is None else matmul(values, self.rotation)


class _Term(Basis):
    """One term of a basis, or with no index its mean."""

    whole: Basis
    index: int | None = static()

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.whole.sizes

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        if self.index is not None:
            return self.whole.term(self.index, x, shocks)
        mean, values, residual, _ = self.whole.design(x, shocks)
        return Design(mean, 0 * values, 0 * residual)


def _product(values: Array, weights: Array) -> Array:
    return jnp.einsum("pu,...uo->...po", values, weights, precision=jax.lax.Precision.HIGHEST)
