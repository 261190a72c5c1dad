"""All that a choice of the recipe may depend on."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fprior_jax import kernels, targets
from fprior_jax._core.tracing import on_accelerator
from fprior_jax._data.dataset import Dataset
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import Defaults, Regime
from fprior_jax.model._findings import Findings, findings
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
        defaults = self.defaults
        table = defaults.large if self.is_large else defaults.small
        regime = defaults.images if self.has_images else table
        if defaults.accelerator_chains is None or not on_accelerator():
            return regime
        # There a step takes about as long with more chains and more rows, up to these many.
        batch_size = (
            None if len(self.data.x) <= defaults.accelerator_batch else defaults.accelerator_batch
        )
        return dataclasses.replace(
            regime,
            num_chains=defaults.accelerator_chains,
            batch_size=regime.batch_size if self.has_images else batch_size,
        )

    @functools.cached_property
    def directions(self) -> tuple[int, ...]:
        """1, -1 or 0 for each input; empty if there is no direction to keep."""
        if self.given.monotonic is None:
            return ()
        data, encoder = self.data, self.data.encoder
        count = data.x[0].size if encoder is None else len(encoder.kinds)
        signs = signs_of("monotonic", self.given.monotonic, data.columns, count)
        if not any(signs) or encoder is None:
            return signs if any(signs) else ()
        for place in np.flatnonzero(signs):
            if encoder.kinds[place] == "category":
                raise ValueError(
                    f"monotonic names {(data.columns or range(count))[place]!r}, whose levels have "
                    "no order. Give their order as a list in columns=."
                )
        own = [signs[place] for place in encoder.quantities]
        return (*own, *[0] * (len(encoder.sources) - len(own)))

    @functools.cached_property
    def findings(self) -> Findings:
        return findings(self.data, self.given, self.defaults, is_free=not self.directions)

    @functools.cached_property
    def belief(self) -> Any:
        """The target that was stated; or a vague GP if the table suits one; or None."""
        if self.given.target is not None or not self.findings.is_smooth:
            return self.given.target
        inputs = self.data.x.shape[1]
        kernel = targets.vague_gp(inputs).kernel + kernels.Linear(variance=1 / inputs)
        return targets.HierarchicalGP(kernel, spread=self.defaults.gp_spread)

    @property
    def may_shape(self) -> bool:
        """Whether there is a belief, and nothing asks for another network or for matching."""
        given = self.given
        parts = given.network, given.hidden, given.prior, given.distance
        is_plain = given.match and all(part is None for part in parts) and not self.directions
        return self.defaults.honours_beliefs and is_plain and self.belief is not None
