"""The baseline of Flam-Shepherd et al. (2017): the KL divergence without its entropy."""

import dataclasses
from typing import Any

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax.distances._base import Distance
from fprior_jax.distances._moments import energy


def _check_density(target: Any) -> None:
    if not hasattr(target, "log_prob"):
        raise ValueError(
            f"target is a {type(target).__name__}, which has no density, and KL needs one. "
            "Use a plain fp.targets.GP, or another distance such as Wasserstein."
        )


def cross_entropy(draws: Array, target: Any, x: ArrayLike, *, noise_std: ArrayLike = 0.1) -> Array:
    """The mean negative log density of `draws` under a GP target at x, seen with noise."""
    _check_density(target)
    return -target.log_prob(x, draws, noise_std=noise_std).mean()


@saved()
class KL(Distance):
    """Match by `cross_entropy`, stopping early.

    Without the entropy term the network's functions collapse onto the target's mean. So
    matching watches the energy distance on one fixed set of draws, and returns the prior that
    was nearest. The history holds energy distances too.

    Args:
        patience: Stop after this many steps with no nearer prior. None never stops.
        noise_std: White noise added to the target, whose density is otherwise near singular.
    """

    _: dataclasses.KW_ONLY
    patience: int | None = static(default=10)
    noise_std: ArrayLike = 0.1

    def __post_init__(self) -> None:
        if self.patience is not None:
            checks.count("patience", self.patience)
        self._set(noise_std=checks.positive("noise_std", self.noise_std))

    def init(self, key: Key, target: Any, size: int) -> PyTree:
        _check_density(target)
        return ()

    def loss(
        self, state: PyTree, draws: Array, target_draws: Array, target: Any, x: Array
    ) -> tuple[Array, Array]:
        loss = cross_entropy(draws, target, x, noise_std=self.noise_std)
        return loss, energy(draws, target_draws)
