"""The network whose only weights are a law's parameters, and those of any discrepancy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.precision import precise_rows
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Flat, PyTree
from fprior_jax.networks._layout import Layout, Leaf
from fprior_jax.networks._network import Network
from fprior_jax.networks.basis import Basis

SHOCKS = "Law/shocks"


@saved(law="part")
class Law(Network):
    """`law(parameters, x) + discrepancy(x)`. Under N(0, 1) weights, its prior is the target's.

    Attributes:
        law: What `targets.from_parameters` returns.
        discrepancy: The basis of the other terms of a sum, if there are any.
        categories: The inputs whose levels the law reads, each with its column's name.
        origin: What is taken from the inputs, so that they keep their detail; None for nothing.
        is_precise: Whether the law is computed in float64, as float32 would blur its inputs.
    """

    law: Any
    discrepancy: Basis | None
    num_inputs: int = static()
    num_targets: int = static()
    categories: tuple[tuple[int, str], ...] = static(default=())
    origin: Array | None = None
    is_precise: bool = static(default=False)

    @property
    def layout(self) -> Layout:
        leaves = () if self.discrepancy is None else self.discrepancy.layout.leaves
        leaves = tuple(sorted((*leaves, Leaf(SHOCKS, (self.law.size,), "bias"))))
        tree = {layer: {name: 0} for layer, name in (leaf.path.split("/") for leaf in leaves)}
        return Layout(leaves, jax.tree.structure({"params": tree}))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.num_inputs,)

    @property
    def num_outputs(self) -> int:
        return self.num_targets

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        values = self.values(params["params"]["Law"]["shocks"], features[0])
        for place, _ in self.categories:  # under `jit`, where `_check_reach` cannot
            values = jnp.where(features[0][:, place, None] < 0, np.nan, values)
        if self.discrepancy is None:
            return values
        return values + self.discrepancy.outputs(params, features[1])

    def values(self, shocks: Array, x: Array) -> Array:
        """The law alone, at inputs less their origin."""
        parts = self.law, shocks, 0.0 if self.origin is None else self.origin
        return precise_rows(_values, parts, x) if self.is_precise else _values(parts, x)

    @property
    def _origin(self) -> Array | None:
        return self.origin

    def _for_basis(self, x: Array) -> Array:
        basis: Any = self.discrepancy
        return x + ((0 if self.origin is None else self.origin) - basis.origin)

    def _features(self, x: Array) -> PyTree:
        return x, None if self.discrepancy is None else self.discrepancy.design(self._for_basis(x))

    @property
    def _width(self) -> int:
        return 16 + (0 if self.discrepancy is None else self.discrepancy._width)

    def _parameters(self, draws: Flat) -> dict[str, Array]:
        return self.law.parameters(draws[SHOCKS])

    def _terms(self) -> list[tuple[str, Network]]:
        others = [] if self.discrepancy is None else self.discrepancy._terms()
        return [("law", self.replace(discrepancy=None)), *others]

    def _check_reach(self, x: Array) -> None:
        for place, name in self.categories:
            if np.any(is_new := x[:, place] < 0):
                raise ValueError(
                    f"Column {name} has a new or a missing level in row {is_new.argmax()}, for "
                    "which the law has no parameter. Mend it, or fit with that level; to let "
                    "levels be new, give them a kernel with Same."
                )
        if self.discrepancy is not None:
            self.discrepancy._check_reach(self._for_basis(x))


def _values(parts: tuple[Any, Array, Any], x: Array) -> Array:
    law, shocks, origin = parts
    return law.values(shocks, x + origin)
