"""A mixture of any distributions."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from fprior_jax._core.numerics import safe_sqrt
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax.distributions._base import Distribution, FromTails, Support


class Mixture(FromTails):
    """Each target follows one of several distributions, whichever the other targets follow.

    Args:
        components: The distributions, all continuous or all discrete. Where one has a point mass,
            the densities of the others count for nothing.
        log_weights: Their log probabilities, along the first axis. Each broadcasts against y.
    """

    components: tuple[Distribution, ...]
    log_weights: Array

    def __post_init__(self) -> None:
        self._set(components=tuple(self.components), log_weights=jnp.asarray(self.log_weights))
        if self.log_weights.shape[:1] != (len(self.components),):
            raise ValueError(
                f"log_weights has shape {self.log_weights.shape}, but there are "
                f"{len(self.components)} components. Give one for each, along the first axis."
            )
        if len({part.support.discrete for part in self.components}) > 1:
            raise ValueError("components must be all continuous or all discrete, but are both.")

    @property
    def support(self) -> Support:
        supports = [part.support for part in self.components]
        xp: Any = jnp if traced(supports) else np
        low = functools.reduce(xp.minimum, (own.low for own in supports))
        high = functools.reduce(xp.maximum, (own.high for own in supports))
        found: list[Any] = [own.atoms for own in supports if own.atoms is not None]
        if len(found) > 1:
            values, tolerances = (jnp.vstack(own) for own in zip(*found, strict=True))
            order = values.argsort(axis=0)
            found = [tuple(jnp.take_along_axis(own, order, 0) for own in (values, tolerances))]
        return supports[0].replace(low=low, high=high, atoms=found[0] if found else None)

    def has_mass(self, y: Array) -> Array:
        return functools.reduce(operator.or_, (part.has_mass(y) for part in self.components))

    def log_prob(self, y: Array) -> Array:
        terms = self._counted(y, (part.log_prob(y) for part in self.components), -jnp.inf)
        terms = (self.log_weights[k] + term for k, term in enumerate(terms))
        return logsumexp(jnp.stack(jnp.broadcast_arrays(*terms)), axis=0)

    def density(self, y: Array) -> Array:
        return self._average(self._counted(y, (part.density(y) for part in self.components), 0))

    def _counted(self, y: Array, values: Iterable[Array], nothing: float) -> Iterable[Array]:
        """The components' values, less those of densities at another's point mass."""
        if not traced(anywhere := self.has_mass(y)) and not np.ndim(anywhere):
            return values
        pairs = zip(self.components, values, strict=True)
        return (jnp.where(part.has_mass(y) == anywhere, own, nothing) for part, own in pairs)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        return self._average(part.tail(y, upper) for part in self.components)

    def moments(self) -> tuple[Array, Array]:
        return self._pooled([part.moments() for part in self.components])

    def _pooled(self, moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        mean = self._average(own for own, _ in moments)
        return mean, safe_sqrt(self._average(std**2 + (own - mean) ** 2 for own, std in moments))

    def _average(self, values: Iterable[Array]) -> Array:
        terms = (jnp.exp(self.log_weights[k]) * value for k, value in enumerate(values))
        return functools.reduce(jnp.add, terms)
