"""What inference returns: finitely many values, each with a probability."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fprior_jax import plots
from fprior_jax._core import checks
from fprior_jax._core.types import Key
from fprior_jax.programs._errors import InferenceError
from fprior_jax.programs._runtime import Table
from fprior_jax.programs._weights import Weight, normalised_weights, total_weight

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 20
_SIMPLE = frozenset((bool, int, float, str))


def plain(value: Any) -> Any:
    """A value with Python numbers in place of arrays that hold one number, in tuples too."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value if value.ndim else value.item()
    if isinstance(value, tuple) and not _SIMPLE.issuperset(map(type, value)):
        return getattr(value, "_make", tuple)(map(plain, value))
    return value


def generator(key: Key) -> np.random.Generator:
    """Random numbers on the host, seeded by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(checks.key(key))))


def add(groups: dict[Any, list[Weight]], value: Any, log_weight: Weight) -> None:
    try:
        groups.setdefault(plain(value), []).append(log_weight)
    except TypeError as error:
        raise InferenceError(
            f"A value must be hashable to have a probability, but {value!r:.60} is not ({error}). "
            "Return a tuple or a NamedTuple; for sampled results, use .marginal(fn) first."
        ) from None


def normalised(groups: Mapping[Any, Sequence[Weight]]) -> tuple[list[Any], list[float], float]:
    """The values, sorted if they can be; their log probabilities; and the total log weight."""
    values = list(groups)
    with contextlib.suppress(TypeError):
        values = sorted(values)
    return values, *normalised_weights([total_weight(groups[value]) for value in values])


class Distribution:
    """The law of a program's return value. Another program can `sample` or `observe` it.

    Attributes:
        log_evidence: The log of the total weight before normalising: of the probability, or the
            density, of everything that was conditioned on and observed.
    """

    def __init__(self, values: Sequence[Any], logs: Sequence[float], log_evidence: Any) -> None:
        self._values, self._logs, self.log_evidence = values, logs, log_evidence

    def _table(self) -> Table:
        return self._values, self._logs

    @functools.cached_property
    def _by_value(self) -> dict[Any, float]:
        merged = self.marginal(lambda value: value)
        return dict(zip(merged._values, merged._logs, strict=True))

    @property
    def support(self) -> list[Any]:
        """The values whose probability is above zero, sorted if they can be."""
        return list(self._by_value)

    def items(self) -> list[tuple[Any, float]]:
        """Each value of the support with its probability."""
        return [(value, math.exp(log)) for value, log in self._by_value.items()]

    def prob(self, value: Any) -> float:
        """The probability of a value; 0 if it is absent."""
        return math.exp(self.log_prob(value))

    def log_prob(self, value: Any) -> float:
        """Its logarithm, which holds probabilities too small for a float."""
        known = self._by_value
        try:
            return known.get(plain(value), -math.inf)
        except TypeError:
            raise TypeError(
                f"value must be one hashable value, but got {value!r:.60}. Use a tuple for a "
                "sequence, and observe several values one at a time."
            ) from None

    def mode(self) -> Any:
        """The most probable value."""
        return max(self._by_value, key=self._by_value.__getitem__)

    def entropy(self) -> float:
        """The entropy, in nats."""
        return abs(math.fsum(math.exp(log) * log for log in self._by_value.values()))

    def expectation(self, fn: Callable[[Any], Any] | None = None) -> Any:
        """The mean of the value, or of `fn(value)`: a number, an array, or a pytree of them."""
        probs = np.exp(self._logs)

        def mean(*leaves: Any) -> Any:
            if any(leaf is None for leaf in leaves):
                raise ValueError("The value is sometimes None. Pass an fn that makes it a number.")
            return plain(np.tensordot(probs, checks.numeric("fn(value)", np.asarray(leaves)), 1))

        return jax.tree.map(
            mean, *(map(fn, self._values) if fn else self._values), is_leaf=lambda v: v is None
        )

    def marginal(self, fn: Callable[[Any], Any] | int | str) -> "Distribution":
        """The law of `fn(value)`, or of one part of the value, named by its index or its key."""

        def part(value: Any) -> Any:
            field = isinstance(fn, str) and not isinstance(value, Mapping)
            return getattr(value, str(fn)) if field else value[fn]

        groups: dict[Any, list[Weight]] = {}
        for value, log in zip(self._values, self._logs, strict=True):
            add(groups, fn(value) if callable(fn) else part(value), (0, log))
        return self._like(*normalised(groups)[:2])

    def _like(self, values: Sequence[Any], logs: Sequence[float]) -> "Distribution":
        return Distribution(values, logs, self.log_evidence)

    def sample(self, key: Key, num_samples: int | None = None) -> Any:
        """One value, or a list of so many, outside any program."""
        size, probs = (
            checks.count("num_samples", 1 if num_samples is None else num_samples),
            np.exp(self._logs),
        )
        values = [self._values[i] for i in generator(key).choice(len(probs), size, p=probs)]
        return values[0] if num_samples is None else values

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Bars of probability, or a histogram if the values are many numbers."""
        return plots.probabilities(dict(self.items()), ax=ax)

    def __repr__(self) -> str:
        items = self.items()
        if len(items) > _SHOWN:
            items = sorted(items, key=lambda item: -item[1])[:_SHOWN]
        rest = len(self.support) - len(items)
        return "\n".join([*_rows(items), *([f"... and {rest:,} less probable"] if rest else [])])


def _rows(items: Iterable[tuple[Any, float]]) -> Iterator[str]:
    named = [(repr(value), prob) for value, prob in items]
    width = max(len(name) for name, _ in named)
    return (f"{name:>{width}}  {p:<10.4g}{'#' * round(30 * p)}".rstrip() for name, p in named)


class Samples(Distribution):
    """Weighted values that approximate a program's law. They need not be hashable.

    Attributes:
        method: The method of `infer` that drew them.
        ess: The effective sample size: of the weights for "importance", and the least over the
            returned numbers for "nuts". Otherwise None.
        log_evidence: An estimate for "importance", a lower bound for "svi", and otherwise None.
        sample_stats: For "nuts", `{"diverging": (chains, samples)}`, which marks the values that
            a divergent transition led to. `fp.to_arviz` exports both. Otherwise None.
    """

    sample_stats: dict[str, np.ndarray] | None = None

    def __init__(
        self,
        values: Sequence[Any],
        logs: Sequence[float],
        log_evidence: float | None,
        method: str,
        ess: float | None = None,
    ) -> None:
        super().__init__(values, logs, log_evidence)
        self.method, self.ess = method, ess

    @property
    def values(self) -> list[Any]:
        """What the program returned in each kept run. "map" has only one."""
        return list(self._values)

    @property
    def weights(self) -> np.ndarray:
        """Their weights, which sum to 1."""
        return np.exp(self._logs)

    def mode(self) -> Any:
        """The most frequent value or, for "map", the value at the posterior's mode."""
        if len(self._values) == 1:
            return self._values[0]
        self._refuse_continuous("mode")
        return super().mode()

    def entropy(self) -> float:
        self._refuse_continuous("entropy")
        return super().entropy()

    def _refuse_continuous(self, name: str) -> None:
        fractions = (isinstance(v, float) and v % 1 != 0 for v in jax.tree.leaves(self.support))
        if len(self.support) > 100 and any(fractions):
            raise InferenceError(
                f"Draws of a continuous value have no {name}. Round them first, as with "
                '.marginal(lambda value: round(value, 1)), or find a mode with method="map".'
            )

    def _like(self, values: Sequence[Any], logs: Sequence[float]) -> "Samples":
        return Samples(values, logs, self.log_evidence, self.method, self.ess)

    def __repr__(self) -> str:
        if self.method == "map":
            return f"map: {self._values[0]!r}"
        title = f"{self.method}: {len(self._values):,} values"
        title += "" if self.ess is None else f", effective sample size {self.ess:,.0f}"
        with contextlib.suppress(InferenceError):
            if len(self.support) <= _SHOWN:
                return f"{title}\n{super().__repr__()}"
        return title
