"""All that a choice of the recipe may depend on."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fprior_jax._core.tracing import on_accelerator
from fprior_jax._data.columns import signs_of
from fprior_jax._data.dataset import Dataset
from fprior_jax.matching import can_correct
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import Regime, for_images, for_table
from fprior_jax.model._pilot import Pilot, pilot
from fprior_jax.networks import Network, Tabular
from fprior_jax.targets import is_vague

# There a step takes about as long with more chains and more rows, up to these many.
_ACCELERATOR_CHAINS, _ACCELERATOR_BATCH = 16, 16_384


@dataclasses.dataclass(frozen=True)
class Case:
    data: Dataset
    given: Arguments
    is_term: bool = False  # of a sum, whose other terms are stated in y's own units

    @property
    def has_labels(self) -> bool:
        return self.data.classes is not None

    @property
    def has_error_bars(self) -> bool:
        return getattr(self.data.marks, "errors", None) is not None

    @property
    def has_images(self) -> bool:
        return self.data.x.ndim > 2

    @property
    def regime(self) -> Regime:
        regime = (for_images if self.has_images else for_table)(len(self.data.x), self.has_labels)
        if not on_accelerator():
            return regime
        batch_size = regime.batch_size if self.has_images else _ACCELERATOR_BATCH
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
    def pilot(self) -> Pilot:
        """Nothing is looked for where the user had a say in the function."""
        given = self.given
        shapes_y = given.likelihood is None and not self.directions and not self.has_labels
        # A warped y would not be in the units of a stated term, nor in those of its error bars.
        shapes_y &= not self.is_term and not self.has_error_bars
        if self.data.encoder is None:
            return Pilot()
        if given.states_no_function and given.match:
            return pilot(self.data, shapes_y)
        # The network of an earlier fit may have the further output that `Semicontinuous` takes.
        network: Any = given.network or getattr(given.source, "network", None)
        is_earlier = network is not None and network.find(Tabular) is not None
        if shapes_y and is_earlier and network.num_outputs % (3 * self.data.num_targets) == 0:
            found = pilot(self.data, shapes_y)
            return dataclasses.replace(found, leanings=None, margins=found.margins or {})
        return Pilot()

    def corrects(self, network: Network | None) -> bool:
        """Whether a correction follows the matching of this network."""
        given = self.given
        is_stated = given.match and given.target is not None and not is_vague(given.target)
        if not (is_stated and network and can_correct(network)):
            return False
        # A cold posterior favours the kernel's remainder, though a CNN's predicts better.
        usually = given.return_to_prior and self.regime.temperature == 1
        return bool(usually if given.correct is None else given.correct)

    @property
    def belief(self) -> Any:
        """The stated target, if nothing asks for another network than its own, or for matching."""
        given = self.given
        parts = given.network, given.hidden, given.prior, given.distance
        is_free = given.match and all(part is None for part in parts) and not self.directions
        return given.target if is_free else None
