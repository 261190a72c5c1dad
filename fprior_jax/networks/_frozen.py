"""A network's code cut in two: what no sampled weight can change, and the head that follows it.

The cut is found in the traced program, so it needs to know nothing of layers. The program is traced
for one row and mapped over the rest, so that every value at the cut has its rows first.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, primitives

from fprior_jax._core.component import Component, static
from fprior_jax._core.types import Array, PyTree
from fprior_jax.networks._layout import Flat, Layout, by_path

Forward = Callable[[PyTree, Array], Array]


class Encoded(Component):
    """The values at the cut, each with a row for each point."""

    values: list[Array]
    row: jax.ShapeDtypeStruct = static()  # one input
    width: int = static()  # numbers that the head computes for each point


def encoded(forward: Forward, layout: Layout, fixed: Flat, x: Array) -> Encoded | Array:
    """x after the frozen layers; or as it is, if a sampled weight comes before any of them."""
    row = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
    split = _Split(forward, layout, fixed, row)
    if not split.is_useful:
        return x

    def encode(point: Array) -> list[Array]:
        return _evaluated(split.encoder, split.bound(fixed) | {split.x: point}, split.cut)

    return Encoded(jax.vmap(encode)(x), row, split.width)


def head_outputs(forward: Forward, layout: Layout, params: PyTree, x: Encoded | Array) -> Array:
    """`forward`, which goes on from the cut if x is encoded."""
    if not isinstance(x, Encoded):
        return forward(params, x)
    leaves = by_path(params)[0]
    split = _Split(forward, layout, leaves, x.row)

    def head(values: list[Array]) -> Array:
        known = split.bound(leaves) | dict(zip(split.cut, values, strict=True))
        return _evaluated(split.head, known, split.program.jaxpr.outvars)[0]

    return jax.vmap(head)(x.values)


def width_of(features: PyTree, whole: int) -> int:
    """The numbers that are left to compute for each point, of a whole network's."""
    parts = jax.tree.leaves(features, lambda part: isinstance(part, Encoded))
    return next((part.width for part in parts if isinstance(part, Encoded)), whole)


class _Split:
    def __init__(self, forward: Forward, layout: Layout, values: Flat, row: Any) -> None:
        def on_one_row(leaves: list[Array], point: Array) -> Array:
            return forward(layout.structure.unflatten(leaves), point[None]).ravel()

        fixed = {leaf.path: jnp.result_type(values[leaf.path]) for leaf in layout.fixed}
        real = jnp.result_type(float)
        shapes = [jax.ShapeDtypeStruct(p.shape, fixed.get(p.path, real)) for p in layout.leaves]
        nested = jax.make_jaxpr(on_one_row)(shapes, row)
        self.program = jax.make_jaxpr(lambda *inputs: _inlined(nested, inputs))(*shapes, row)
        equations, (*weights, self.x) = self.program.jaxpr.eqns, self.program.jaxpr.invars
        self.weights = dict(zip(layout.leaves, weights, strict=True))

        frozen = {weight for leaf, weight in self.weights.items() if leaf.role == "frozen"}
        changing, varying = _reached(equations, {*weights} - frozen), _reached(equations, {self.x})
        self.encoder = [e for e in equations if changing.isdisjoint(_variables(e.invars))]
        self.head = [
            e
            for e in equations
            if not changing.isdisjoint(e.outvars) or varying.isdisjoint(e.outvars)
        ]
        used = _variables([*(v for e in self.head for v in e.invars), *self.program.jaxpr.outvars])
        self.cut = [v for v in dict.fromkeys(used) if v in varying and v not in changing]
        self.is_useful = not _reached(equations, frozen).isdisjoint(self.cut)
        computed = (v for e in self.head for v in e.outvars if v in varying)
        self.width = sum(getattr(v.aval, "size", 0) for v in (*self.cut, *computed))

    def bound(self, leaves: Flat) -> dict[Any, Array]:
        """The values of the program's constants, and of these weights."""
        known = dict(zip(self.program.jaxpr.constvars, self.program.consts, strict=True))
        return known | {
            weight: jnp.asarray(leaves[leaf.path], weight.aval.dtype)
            for leaf, weight in self.weights.items()
            if leaf.path in leaves
        }


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def _reached(equations: list[JaxprEqn], sources: set[Any]) -> set[Any]:
    """The variables that depend on any of `sources`."""
    reached = set(sources)
    for equation in equations:
        if not reached.isdisjoint(_variables(equation.invars)):
            reached.update(equation.outvars)
    return reached


def _evaluated(equations: list[JaxprEqn], known: dict[Any, Array], wanted: Any) -> list[Array]:
    def read(atoms: Iterable[Any]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in equations:
        primitive, inputs = equation.primitive, read(equation.invars)
        if primitive is primitives.jit_p:  # the cut may lie inside it
            outputs = _inlined(equation.params["jaxpr"], inputs)
        else:
            outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
            outputs = outputs if primitive.multiple_results else [outputs]
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(wanted)


def _inlined(program: ClosedJaxpr, inputs: Iterable[Array]) -> list[Array]:
    variables = [*program.jaxpr.constvars, *program.jaxpr.invars]
    known = dict(zip(variables, [*program.consts, *inputs], strict=True))
    return _evaluated(program.jaxpr.eqns, known, program.jaxpr.outvars)
