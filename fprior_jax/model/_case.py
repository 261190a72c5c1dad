"""All that a choice of the recipe may depend on."""

import dataclasses
import functools

from fprior_jax._data.dataset import Dataset
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import Defaults, Regime
from fprior_jax.networks._monotone import signs_of


@dataclasses.dataclass(frozen=True)
class Case:
    data: Dataset
    given: Arguments
    defaults: Defaults

    @property
    def has_labels(self) -> bool:
        return self.data.classes is not None

    @property
    def has_images(self) -> bool:
        return self.data.x.ndim > 2

    @property
    def is_large(self) -> bool:
        return len(self.data.x) > self.defaults.max_small_rows

    @property
    def regime(self) -> Regime:
        if self.has_images:
            return self.defaults.images
        return self.defaults.large if self.is_large else self.defaults.small

    @functools.cached_property
    def directions(self) -> tuple[int, ...]:
        """1, -1 or 0 for each input; empty if there is no direction to keep."""
        if self.given.monotonic is None:
            return ()
        signs = signs_of("monotonic", self.given.monotonic, self.data.columns, self.data.x[0].size)
        return signs if any(signs) else ()

    @property
    def may_shape(self) -> bool:
        """Whether a target is stated, and nothing asks for another network or for matching."""
        given = self.given
        parts = given.network, given.hidden, given.prior, given.distance
        is_plain = given.match and all(part is None for part in parts) and not self.directions
        return self.defaults.honours_beliefs and given.target is not None and is_plain
