"""Fan-ins read from a network's computation, since a weight's shape alone may not tell."""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import PyTree
from fprior_jax.networks._bare import Bare
from fprior_jax.networks._layout import by_path

_REARRANGING = {
    *("broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"),
    *("reshape", "rev", "slice", "split", "squeeze", "transpose"),
}


def traced(network: Bare, params: PyTree) -> dict[str, int]:
    """For each leaf that enters a product or a convolution, how many terms one output sums."""
    dtype = np.int32 if network._tokens else float_type()
    x = jax.ShapeDtypeStruct((2, *network.input_shape), dtype)
    program, found = jax.make_jaxpr(network._forward)(params, x).jaxpr, dict[str, int]()
    _follow(program, [[path] for path in by_path(params)[0]], found)
    return found


def _follow(program: Jaxpr, inputs: list[list[str]], found: dict[str, int]) -> None:
    """Walk a program whose first inputs hold these leaves, perhaps rearranged."""
    holds: dict[Any, list[str]] = dict(zip(program.invars, inputs, strict=False))
    for equation in program.eqns:
        held = [holds.get(v, []) if isinstance(v, Var) else [] for v in equation.invars]
        name, options = equation.primitive.name, equation.params
        shapes = [getattr(v.aval, "shape", ()) for v in equation.invars]
        if name in _REARRANGING:
            holds |= {v: [path for paths in held for path in paths] for v in equation.outvars}
        elif name == "dot_general":
            terms = math.prod(shapes[0][axis] for axis in options["dimension_numbers"][0][0])
            found |= {path: terms for path in held[0] + held[1] if path not in found}
        elif name == "conv_general_dilated":
            terms = math.prod(shapes[1]) // shapes[1][options["dimension_numbers"].rhs_spec[0]]
            found |= {path: terms for path in held[1] if path not in found}
        for inner in jaxprs_in_params(options):  # as of jit, remat and scan
            if len(inner.invars) == len(held):
                _follow(inner, held, found)
