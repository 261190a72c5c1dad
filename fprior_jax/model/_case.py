"""All that a choice of the recipe may depend on."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fprior_jax import kernels, targets
from fprior_jax._core.tracing import on_accelerator
from fprior_jax._data.columns import signs_of
from fprior_jax._data.dataset import Dataset
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import IMAGES, LARGE, MAX_SMALL_ROWS, SMALL, Regime
from fprior_jax.model._findings import Findings, findings

# There a step takes about as long with more chains and more rows, up to these many.
_ACCELERATOR_CHAINS, _ACCELERATOR_BATCH = 16, 16_384


@dataclasses.dataclass(frozen=True)
class Case:
    data: Dataset
    given: Arguments

    @property
    def has_labels(self) -> bool:
        return self.data.classes is not None

    @property
    def has_images(self) -> bool:
        return self.data.x.ndim > 2

    @property
    def is_large(self) -> bool:
        return len(self.data.x) > MAX_SMALL_ROWS

    @property
    def regime(self) -> Regime:
        regime = IMAGES if self.has_images else LARGE if self.is_large else SMALL
        if not on_accelerator():
            return regime
        batch_size = None if len(self.data.x) <= _ACCELERATOR_BATCH else _ACCELERATOR_BATCH
        batch_size = regime.batch_size if self.has_images else batch_size
        return dataclasses.replace(regime, num_chains=_ACCELERATOR_CHAINS, batch_size=batch_size)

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
        """Nothing is looked for where the user had a say in the function."""
        given = self.given
        if self.data.encoder is None or not (given.states_no_function and given.match):
            return Findings()
        found = findings(self.data, shapes_y=given.likelihood is None and not self.directions)
        return Findings(found.lengthscales) if self.directions else found

    @functools.cached_property
    def belief(self) -> Any:
        """The target that may shape the network, if nothing asks for another or for matching.

        It is the one that was stated, or else a vague GP if the table suits one.
        """
        given = self.given
        parts = given.network, given.hidden, given.prior, given.distance
        if not given.match or any(part is not None for part in parts) or self.directions:
            return None
        if given.target is not None:
            return given.target
        if not (self.findings.is_smooth and given.standardizes and given.points is None):
            return None
        inputs = self.data.x.shape[1]
        kernel = targets.vague_gp(inputs).kernel + kernels.Linear(variance=1 / inputs)
        return targets.HierarchicalGP(kernel, spread=2.0, standardized=True)
