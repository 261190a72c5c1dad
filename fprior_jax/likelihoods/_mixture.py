"""The likelihood for noise with several modes."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import distributions
from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Key, Params
from fprior_jax.likelihoods._noise import Heteroscedastic
from fprior_jax.likelihoods._shaped import check_noise


@saved(noise="part")
class Mixture(Heteroscedastic):
    """Noise with several modes, or a skew: a mixture whose every part depends on the input.

    For each target the network gives a function f, then an offset from f for each further
    component, a noise output for each component, and a logit for each further one's weight.

    Args:
        num_components: At least 2. Components that the data do not need merge or fade.
        sensitivity, min_std, df: Those of each component, as for `Heteroscedastic`.
        noise: In place of those three, any likelihood with a `distribution`. Each component has
            its own copy of the parameters. The first of its outputs for each target is f plus the
            offset, and any others take the place of the noise output.

    References:
        - Bishop (1994), *Mixture Density Networks*.
    """

    num_components: int = static(default=3)
    noise: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("num_components", self.num_components, 2)
        if self.noise is None:
            return
        check_noise(self, "a distribution", lambda support: True)
        for name in ("sensitivity", "min_std", "df"):
            value = getattr(self, name)
            if not traced(value) and not _is_default(value, getattr(Heteroscedastic, name)):
                raise ValueError(
                    f"{name} is for the default components, but noise was given. Leave {name} out, "
                    f"or pass noise=Heteroscedastic({name}=...)."
                )

    @property
    def rescale_y(self) -> bool | None:  # type: ignore[override]
        return self.noise is None or self.noise.rescale_y

    @property
    def _component(self) -> Any:
        """What has one component's `init`, `distribution` and the rest."""
        return super() if self.noise is None else self.noise

    def num_outputs(self, num_targets: int) -> int:
        each = self._component.num_outputs(num_targets)
        if each != num_targets * self._component.num_outputs(1):
            raise ValueError(
                f"noise has {each} outputs for {num_targets} targets, but Mixture needs the same "
                "number for each target. Fit each target alone."
            )
        return self.num_components * (each + num_targets) - num_targets

    def init(self, num_targets: int) -> Params:
        start = self._component.init(num_targets)
        return jax.tree.map(
            lambda leaf: jnp.stack([jnp.asarray(leaf)] * self.num_components), start
        )

    def log_prior(self, params: Params) -> Array:
        if self.noise is None:
            return super().log_prior(params)
        return jax.vmap(self.noise.log_prior, axis_size=self.num_components)(params).sum()

    def hyperparameters(self, params: Params) -> dict[str, Array]:
        return self._component.hyperparameters(params)

    def distribution(self, params: Params, outputs: Array) -> distributions.Mixture:
        count, each = self.num_components, self._component.num_outputs(1)
        f, *parts = jnp.split(outputs, count * (each + 1) - 1, axis=-1)
        unit, components = jnp.exp(self._log_unit()), []
        for k in range(count):
            centre = f + parts[k - 1] * unit if k else f
            others = parts[count - 1 + k : count * each - 1 : count]
            own = {name: leaf[k] for name, leaf in params.items()}
            components.append(
                self._component.distribution(own, jnp.concat([centre, *others], axis=-1))
            )
        logits = jnp.stack([jnp.zeros_like(f), *parts[count * each - 1 :]])
        return distributions.Mixture(tuple(components), jax.nn.log_softmax(logits, axis=0))

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        if self.noise is None:
            return super()._draw_params(key, num_targets)
        keys = jax.random.split(key, self.num_components)
        return jax.vmap(lambda key: self.noise._draw_params(key, num_targets))(keys)

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return self._component._linked(y, offset)

    def _sized(self, unit: np.ndarray) -> Self:
        sized = super()._sized(unit)
        return sized if self.noise is None else sized.replace(noise=self.noise._sized(unit))


def _is_default(value: Array | None, default: float | None) -> bool:
    return value is default if value is None or default is None else np.allclose(value, default)
