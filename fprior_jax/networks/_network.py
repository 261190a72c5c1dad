"""The network object that priors, matching and sampling work with."""

from typing import Any

from fprior_jax import _checks
from fprior_jax._component import Array, ArrayLike, Component, PyTree, static
from fprior_jax.networks._layout import Flat, Layout


class Network(Component):
    """A function of a parameter tree and a batch of inputs. Print it to see its leaves.

    Attributes:
        module: The Flax module.
        input_shape: The shape of one input.
        num_outputs: The number of outputs.
    """

    module: Any = static()
    input_shape: tuple[int, ...] = static()
    num_outputs: int = static()
    _layout: Layout = static()
    _fixed: Flat  # starting values of the leaves that are not sampled
    _width: int = static()  # numbers computed for each point, which bounds memory

    def apply(self, params: PyTree, x: ArrayLike) -> Array:
        """The outputs (points, outputs) of one parameter tree at x (points, inputs)."""
        self._layout.flatten(params)
        return self.module.apply(params, self._inputs(x))

    def _inputs(self, x: ArrayLike, keep: Array | None = None, name: str = "x") -> Array:
        x = _checks.rows(name, x, keep)
        if x.shape[1:] != self.input_shape:
            got, wanted = (" x ".join(map(str, s)) for s in (x.shape[1:], self.input_shape))
            raise ValueError(
                f"{name} has {got} inputs per row, but the network takes {wanted}. "
                f"Pass an array of shape (rows, {wanted}); one point is one row."
            )
        return _checks.working(name, x)

    def __repr__(self) -> str:
        table = [("leaf", "shape", "role", "fan-in")]
        table += [(p.path, str(p.shape), p.role, str(p.fan_in)) for p in self._layout.leaves]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        title = (
            f"Network {self.input_shape} -> {self.num_outputs}, {self._layout.size:,} parameters"
        )
        return "\n".join([title, *lines])


def check_network(network: Any) -> None:
    _checks.instance("network", network, Network, "fp.networks.mlp(num_inputs)")
