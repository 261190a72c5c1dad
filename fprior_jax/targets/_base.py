"""What every target offers, and sums of targets."""

from functools import partial
from typing import Any

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import frames, tables
from fprior_jax._data.stated import Inputs, Use, needs_reading


class Target(Component):
    """A distribution over functions. Any object with this `sample` method can stand in.

    `a + b` is the sum of two independent targets. That of two GPs is a GP.
    """

    def sample(self, key: Key, x: ArrayLike, num_samples: int, num_outputs: int = 1) -> Array:
        """Function values at x (points, inputs), of shape (samples, points, outputs)."""
        target, x = self._at(x)
        x = tables.working("x", x)
        checks.num_points("the number of points in x", len(x))
        sizes = checks.count("num_samples", num_samples), checks.count("num_outputs", num_outputs)
        draws = _sample(target, checks.key(key), x, *sizes)
        if not traced(draws) and not np.isfinite(draws).all():
            point = np.asarray(x)[np.isfinite(draws).all(axis=(0, 2)).argmin()]
            raise ValueError(
                f"The target's draws are not finite at x = {point}. Check that its mean or sampler "
                "is defined there, and that its kernel is positive definite. With "
                "standardize=True, fit gives it standardised inputs."
            )
        return draws

    def __add__(self, other: "Target") -> "Target":
        if isinstance(other, int) and other == 0:  # where Python's `sum` starts
            return self
        example = "GP(kernel, mean), which makes one of a kernel or of a level"
        checks.instance("what is added to a target", other, Target, example)
        terms = list(self._terms())
        for new in other._terms():
            merged = [old._merged(new) for old in terms]
            place = next((i for i, own in enumerate(merged) if own is not None), len(terms))
            terms[place : place + 1] = [[*merged, new][place] or new]
        return TargetSum(tuple(terms)) if len(terms) > 1 else terms[0]

    __radd__ = __add__

    def _terms(self) -> tuple["Target", ...]:
        return (self,)

    def _merged(self, other: "Target") -> "Target | None":
        """Their sum as one term, if it can be one."""
        return None

    def _uses(self) -> list[Use] | None:
        """What it takes of a table; or None for the inputs that a network would get."""
        return None

    def _bound(self, inputs: Inputs) -> Any:
        """As a distribution over functions of these inputs, which were read from a table."""
        return self

    def _at(self, x: ArrayLike) -> tuple[Any, Array]:
        """Itself for the rows x, and their inputs."""
        if (uses := self._uses()) is None or not needs_reading(x):
            return self, tables.rows("x", x)
        inputs = Inputs.read(x, uses)
        return self._bound(inputs), inputs.x

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        raise NotImplementedError

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        """That any table inside it has the data's columns in the data's order."""

    def _for_matching(self) -> "Target":
        """The same law for each draw, but cheaper if draws may depend on one another."""
        return self


@saved()
class TargetSum(Target):
    """What `+` makes of targets of different kinds.

    Attributes:
        terms: The targets, which are independent.
    """

    terms: tuple[Target, ...]

    def _terms(self) -> tuple[Target, ...]:
        return self.terms

    def _uses(self) -> list[Use]:
        every = [Use("the target", is_kernel=False)]
        found = (term._uses() for term in self.terms)
        return [use for own in found for use in (every if own is None else own)]

    def _bound(self, inputs: Inputs) -> Target:
        return TargetSum(tuple(term._bound(inputs) for term in self.terms))

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        pairs = zip(self.terms, jax.random.split(key, len(self.terms)), strict=True)
        first, *others = (term._draw(own, x, num_samples, num_outputs) for term, own in pairs)
        return sum(others, first)

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        for term in self.terms:
            term._check_columns(columns, y_columns)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


@partial(jit_if_large, static_argnums=(3, 4))
def _sample(target: Target, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
    return target._draw(key, x, num_samples, num_outputs)


def terms_of(target: Any) -> tuple[Any, ...]:
    """Those of a sum, or else the target itself, if there is one."""
    return target._terms() if isinstance(target, Target) else (target,) * (target is not None)


def bound(target: Any, inputs: Inputs) -> Any:
    """The target as a distribution over functions of these inputs."""
    return target._bound(inputs) if isinstance(target, Target) else target


def for_columns(target: Any, x: ArrayLike) -> Any:
    """With its kernels' names looked up in x, for code that takes a frame as plain numbers."""
    uses = target._uses() if isinstance(target, Target) and frames.is_table(x) else None
    return target._bound(Inputs.read(x, [])) if any(use.columns for use in uses or ()) else target


def check_columns(target: Any, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
    if isinstance(target, Target):
        target._check_columns(columns, y_columns)
