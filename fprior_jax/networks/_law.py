"""The network whose only weights are a law's parameters, and those of any discrepancy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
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
    """

    law: Any
    discrepancy: Basis | None
    num_inputs: int = static()
    num_targets: int = static()
    categories: tuple[tuple[int, str], ...] = static(default=())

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
        values = self.law.values(params["params"]["Law"]["shocks"], features[0])
        for place, _ in self.categories:  # under `jit`, where `_check_reach` cannot
            values = jnp.where(features[0][:, place, None] < 0, np.nan, values)
        if self.discrepancy is None:
            return values
        return values + self.discrepancy.outputs(params, features[1])

    def _features(self, x: Array) -> PyTree:
        basis = self.discrepancy
        return x, None if basis is None else basis.design(x - basis.origin)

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
            self.discrepancy._check_reach(x - self.discrepancy.origin)
