"""The basis of a sum of targets."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax.networks.basis._base import Basis, Design


@saved()
class BasisSum(Basis):
    """The functions of several bases, side by side. Any of curves or runs comes first."""

    parts: tuple[Basis, ...]

    @property
    def sizes(self) -> tuple[int, int, int]:
        return sum(own.sizes[0] for own in self.parts), sum(own.sizes[1] for own in self.parts), 0

    def design(self, x: Array, shocks: Array | None = None) -> Design:
        return self._joined([part.design(self._moved(part, x)) for part in self.parts])

    @property
    def term_names(self) -> list[str]:
        return [name for part in self.parts for name in part.term_names]

    def term(self, index: int, x: Array, shocks: Array | None = None) -> Design:
        designs, lacking = [], None
        for part in self.parts:
            own = Design(*(jnp.zeros((len(x), size)) for size in (1, *part.sizes[:2])))
            if 0 <= index < len(part.term_names):
                own = part.term(index, self._moved(part, x))
                lacking = own.lacking
            designs.append(own)
            index -= len(part.term_names)
        return self._joined(designs)._replace(lacking=lacking)

    def curves_and_probes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        first = self.parts[0]
        found = first.curves_and_probes(self._moved(first, x))
        return found and (found[0], found[1] + (first.origin - self.origin))

    def _check_reach(self, x: Array) -> None:
        for part in self.parts:
            part._check_reach(self._moved(part, x))

    def _moved(self, part: Basis, x: Any) -> Any:
        return x + (self.origin - part.origin)

    def _joined(self, designs: list[Design]) -> Design:
        mean = sum((own.mean for own in designs), jnp.zeros((1, self.num_targets)))
        values = self._rotated(jnp.hstack([own.values for own in designs]))
        return Design(mean, values, jnp.hstack([own.residual for own in designs]))
