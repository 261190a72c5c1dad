"""The kernel protocol, and what builds one kernel from others: sums, products and columns."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, assembled, static
from fprior_jax._core.numerics import in_pieces, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data import tables
from fprior_jax._data.columns import plain, position_of
from fprior_jax._data.stated import Input, Inputs, Use, needs_reading


class Kernel(Component):
    """A covariance function. A subclass declares its fields and implements `evaluate`."""

    def evaluate(self, x: Array, z: Array) -> Array:
        """The covariance of one pair of points, each of shape (inputs,)."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike, z: ArrayLike | None = None) -> Array:
        """The (n, m) covariance between x (n, inputs) and z (m, inputs), which defaults to x."""
        if needs_reading(x):
            inputs = Inputs.read(x, self._uses())
            return self._bound(inputs)(inputs.x, None if z is None else inputs.known("z", z))
        x = _points("x", x)
        z = x if z is None else _points("z", z)
        if x.shape[1] != z.shape[1]:
            raise ValueError(
                f"x has {x.shape[1]} inputs but z has {z.shape[1]}; give both the same columns."
            )
        pairs = jax.vmap(jax.vmap(self.evaluate, (None, 0)), (0, None))
        return in_pieces(lambda rows: pairs(rows, z), x, z.size)

    def diagonal(self, x: ArrayLike) -> Array:
        """The variance at each of x (n, inputs)."""
        if needs_reading(x):
            inputs = Inputs.read(x, self._uses())
            return self._bound(inputs).diagonal(inputs.x)
        x = _points("x", x)
        return jax.vmap(self.evaluate)(x, x)

    def on(self, *columns: Hashable) -> "Kernel":
        """The same kernel, which sees only these columns, given by name or by position.

        Example:
            ```python
            kernel = fp.kernels.RBF(2.0).on(0) * fp.kernels.Same().on(1)
            print(kernel([[0.0, 1], [1.0, 1], [1.0, 2]]))
            ```
        """
        if len(columns) == 1 and not isinstance(columns[0], Hashable):
            columns = tuple(columns[0])
        columns = plain(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f'on needs different columns, as in on("date"), but got {columns}.')
        return self._map(lambda factor: factor._on(columns))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, int) and other == 0:  # where Python's `sum` starts
            return self
        if hasattr(other, "sample"):
            raise TypeError("A kernel cannot be added to a target. Wrap it: GP(kernel) + target.")
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def _map(self, change: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        """With each kernel changed that the sums and products are made of."""
        return change(self)

    def _factors(self) -> list["Kernel"]:
        """Those same kernels."""
        return [self]

    def _terms(self) -> list[tuple[str, "Kernel"]]:
        """For each term of a sum, its name and this same sum with the others multiplied by 0."""
        return [(self._name(), self)]

    def _name(self) -> str:
        return type(self).__name__

    def _on(self, columns: tuple[Hashable, ...]) -> "Kernel":
        return On(self, columns)

    def _use(self) -> Use | None:
        """What it takes of a table."""
        return Use(self._name())

    def _uses(self) -> list[Use]:
        return [use for factor in self._factors() if (use := factor._use()) is not None]

    def _bound(self, inputs: Inputs) -> "Kernel":
        """As a function of these inputs, which were read from a table."""
        has_dates, uses = "date" in inputs.encoder.kinds, self._uses()
        if inputs.is_plain and not any(
            u.columns or u.compares or (u.pivots and has_dates) for u in uses
        ):
            return self
        return self._map(lambda factor: factor._placed(inputs))

    def _placed(self, inputs: Inputs) -> "Kernel":
        return On(self, None)._placed(inputs)

    def _resolving(self, inputs: tuple[Input, ...]) -> "Kernel":
        """For points of these inputs."""
        return self

    def _discrete_inputs(self) -> list[int]:
        """Those that hold levels or mark gaps, so that only their rows' own values have a sense."""
        return sorted({place for factor in self._factors() for place in factor._discrete()})

    def _discrete(self) -> list[int]:
        return []


def _points(name: str, x: ArrayLike) -> Array:
    x = tables.working(name, tables.rows(name, x))
    return jnp.asarray(x.reshape(len(x), -1))


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def _map(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        return self.replace(left=self.left._map(change), right=self.right._map(change))

    def _factors(self) -> list[Kernel]:
        return self.left._factors() + self.right._factors()


@saved()
class Sum(_Pair):
    """`left + right`: the sum of two independent processes."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.left.evaluate(x, z) + self.right.evaluate(x, z)

    def _terms(self) -> list[tuple[str, Kernel]]:
        nil = assembled(Constant, {"variance": np.zeros(())})
        first = [(name, own + self.right * nil) for name, own in self.left._terms()]
        return first + [(name, self.left * nil + own) for name, own in self.right._terms()]

    def _name(self) -> str:
        return f"({self.left._name()} + {self.right._name()})"


@saved()
class Product(_Pair):
    """`left * right`: points are alike only where both kernels say so."""

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.left.evaluate(x, z) * self.right.evaluate(x, z)

    def _name(self) -> str:
        named = [own._name() for own in (self.left, self.right) if not isinstance(own, Constant)]
        return " * ".join(named) or "Constant"


@saved()
class Constant(Kernel):
    """`variance`: an unknown offset."""

    variance: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._set(variance=checks.positive("variance", self.variance))

    def evaluate(self, x: Array, z: Array) -> Array:
        return jnp.asarray(self.variance, x.dtype)

    def _on(self, columns: tuple[Hashable, ...]) -> Kernel:
        return self

    def _use(self) -> None:
        """None, as it takes no column."""

    def _placed(self, inputs: Inputs) -> Kernel:
        return self


@saved(_kernel="part")
class On(Kernel):
    """What `kernel.on(*columns)` returns.

    A training row with a gap in one of the columns stands at that column's median. It has a
    variance of its own, by as much as the function would change over the column's other values.
    """

    _kernel: Kernel
    columns: tuple[Hashable, ...] | None = static()  # None for all those of a table
    _inputs: tuple[Input, ...] | None = static(default=None)  # once it has met the table
    _in_days: tuple[bool, ...] | None = static(default=None)  # which scales were lengths of time

    def __getattr__(self, name: str) -> Any:
        """Its kernel's numbers."""
        if name.startswith("_") or name not in vars(self._kernel):
            raise AttributeError(name)
        return getattr(self._kernel, name)

    def evaluate(self, x: Array, z: Array) -> Array:
        covariance = self._kernel.evaluate(self._selected(x), self._selected(z))
        if not (flags := [own.flag for own in self._inputs or () if own.flag is not None]):
            return covariance
        is_one_row = jnp.all(jnp.round(x[np.array(flags)]) == jnp.round(z[np.array(flags)]))
        return covariance + is_one_row * self._doubt(x) * self._doubt(z)

    def _places(self, count: int) -> np.ndarray:
        """Of its columns among so many inputs."""
        if self._inputs is not None:
            return np.array([own.place for own in self._inputs])
        name = f"{self._kernel._name()}.on"
        return np.array([position_of(name, own, (), count) for own in self.columns or range(count)])

    def _selected(self, x: Array) -> Array:
        x = x[..., self._places(x.shape[-1])]
        if any(origins := [own.origin for own in self._inputs or ()]):
            x = x - np.array(origins)
        is_code = np.array([own.is_code for own in self._inputs or ()], bool)
        return jnp.where(is_code, jnp.round(x), x) if is_code.any() else x

    def _doubt(self, x: Array) -> Array:
        """The root mean square change of the function as a row's gaps take other values."""
        inputs: Any = self._inputs
        here, evaluate = self._selected(x), self._kernel.evaluate
        is_gap = jnp.array([own.flag is not None and x[own.flag] > 0.5 for own in inputs])
        values = np.transpose(np.broadcast_arrays(*(own.values or (0.0,) for own in inputs)))

        def change(there: Array) -> Array:
            return evaluate(here, here) - 2 * evaluate(here, there) + evaluate(there, there)

        return is_gap.any() * safe_sqrt(jax.vmap(change)(jnp.where(is_gap, values, here)).mean())

    def _name(self) -> str:
        names = ", ".join(map(str, self.columns or ()))
        return self._kernel._name() + f"({names})" * bool(names)

    def _on(self, columns: tuple[Hashable, ...]) -> Kernel:
        if self.columns is not None and {*columns} != {*self.columns}:
            raise ValueError(
                f"{self._name()} has its columns already, and cannot be put on {list(columns)}. "
                "Call on once for each kernel, before adding or multiplying it."
            )
        return self.replace(columns=self.columns or columns, _inputs=None)

    def _use(self) -> Use | None:
        use = self._kernel._use()
        return use and use._replace(columns=self.columns, in_days=self._in_days or ())

    def _placed(self, inputs: Inputs) -> Kernel:
        own = inputs.taken_by(self._use() or Use(self._name(), self.columns))
        return self.replace(_kernel=self._kernel._resolving(own), _inputs=own)

    def _discrete(self) -> list[int]:
        compares, inputs = getattr(self._use(), "compares", False), self._inputs or ()
        levels = [own.place for own in inputs if compares or own.is_code]
        return levels + [own.flag for own in inputs if own.flag is not None]

    def __repr__(self) -> str:
        names = ", ".join(map(repr, self.columns or ()))
        return repr(self._kernel) + f".on({names})" * bool(names)
