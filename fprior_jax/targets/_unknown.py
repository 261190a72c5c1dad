"""The term of a sum that stands for what is not known."""

from collections.abc import Hashable
from typing import Any

from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, Key
from fprior_jax._data.columns import plain
from fprior_jax._data.stated import Use
from fprior_jax.targets._base import Target, TargetSum, terms_of


@saved()
class Unknown(Target):
    """What `unknown` returns."""

    columns: tuple[Hashable, ...] = static()

    @property
    def use(self) -> Use:
        return Use("unknown", self.columns or None, is_kernel=False)

    def _uses(self) -> list[Use]:
        return []

    def _merged(self, other: Target) -> None:
        if isinstance(other, Unknown):
            raise ValueError("A sum may have only one unknown(). Give that one all the columns.")

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        raise ValueError(
            "The target has an unknown() term, which takes its size from the data, so only fit can "
            "use it. To draw from it, call fit with prior_only=True."
        )

    def __repr__(self) -> str:
        return f"unknown({', '.join(map(repr, self.columns))})"


def unknown(*columns: Hashable) -> Target:
    """A term that leaves some columns to `fit`'s default network. Add it to what you know.

    Both parts get one joint posterior. Away from the data, the stated part goes on as stated, and
    this one returns to its prior.

    Args:
        *columns: By name or by position. By default, those that no kernel of the sum is on; or if
            that leaves none, all.

    Example:
        ```python
        season = fp.targets.GP(fp.kernels.Periodic(2.0).on(0))
        table = np.c_[x, np.random.default_rng(0).normal(size=len(x))]
        model = fp.fit(key, table, y, target=season + fp.targets.unknown(), effort=0.2)
        print(model.components(table)["unknown"].interval(0.9))
        ```
    """
    if len(columns) == 1 and not isinstance(columns[0], Hashable):
        columns = tuple(columns[0])
    return Unknown(plain(columns))


def split_unknown(target: Any) -> tuple[Any, Unknown | None]:
    """The stated part of a target, and its unknown term. Either may be None."""
    terms = terms_of(target)
    stated = tuple(term for term in terms if not isinstance(term, Unknown))
    if len(stated) == len(terms):
        return target, None
    (rest,) = (term for term in terms if isinstance(term, Unknown))
    return TargetSum(stated) if len(stated) > 1 else next(iter(stated), None), rest
