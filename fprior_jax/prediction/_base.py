"""What all predictive distributions share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.tracing import precise
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.scaler import Scaler
from fprior_jax.prediction._mixing import diagnose


class Prediction(Component):
    """What all predictions share. `values` is (chains, draws, points, outputs).

    A likelihood of your own may return a subclass, with any further fields and summaries. If it
    has `mean()` and `std()`, `fit` checks its residuals too.
    """

    values: Array
    # What `_identified` was before draws of the prior were blended in, if any were.
    _sampled: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    def functions(self) -> Array:
        """The draws' function values, without noise: (chains, draws, points, outputs)."""
        return self.values

    def log_prob(self, y: ArrayLike) -> Array:
        """The mixture's log density (points,) at y."""
        raise NotImplementedError(
            f"{type(self).__name__} has no log_prob. Give it one, which returns (points,)."
        )

    def rhat(self) -> Array:
        """Rank-normalised split R-hat of the function at each point; near 1 if chains agree.

        Like `ess`, it is of the sampled network, before any return to the prior away from the data.
        """
        return self._diagnose("rhat")

    def ess(self, kind: str = "bulk") -> Array:
        """The function's effective sample size at each point, in its "bulk" or its "tail"."""
        checks.one_of("kind", kind, ("bulk", "tail"))
        return self._diagnose(f"ess_{kind}")

    def _diagnose(self, name: str) -> Array:
        if self._shape()[1] < 4:
            raise ValueError(
                f"{name} needs at least 4 draws in each chain, but there are "
                f"{self.values.shape[1]}. Sample with a larger num_draws."
            )
        values = self._identified() if self._sampled is None else self._sampled
        return jax.device_put(self._shaped(diagnose(name, values)))

    def _decoded(self, scaler: Scaler) -> "Prediction":
        """The same prediction in the user's terms: the units, column names or labels of y."""
        if not scaler.rescales_y:
            return self
        return RescaledPrediction(self.values, self, scaler, _sampled=self._sampled)

    def _observe(self, key: Key) -> Array | None:
        """One new y under each draw, (chains, draws, points, ...), if the class can make them."""
        return None

    def _identified(self) -> Array:
        """The values, less any part of them that the data cannot tell."""
        return self.values

    def _shaped(self, values: Array) -> Array:
        return values

    def _shape(self) -> tuple[int, ...]:
        if self.values.ndim != 4:
            raise ValueError(
                f"The prediction's values have shape {self.values.shape}, not (chains, draws, "
                "points, outputs). If it came out of vmap, summarise it inside the vmap."
            )
        return self.values.shape

    def __repr__(self) -> str:
        sizes = "{} chains x {} draws at {} points, {} outputs".format(*self.values.shape[-4:])
        return f"<{type(self).__name__}: {sizes}>"


class RescaledPrediction(Prediction):
    """What `Model.predict` makes of your own class of prediction, if `fit` rescaled y.

    Its `functions`, `mean`, `std`, `quantile`, `interval`, `sample`, `cdf` and `log_prob` are your
    class's, converted to y's units.

    Attributes:
        standardized: Your own prediction, in standard units.
    """

    standardized: Any
    _scaler: Scaler

    @property
    def functions(self) -> Array:
        # Any further outputs, such as those for the noise, are not in y's units.
        return self._located(self.standardized.functions[..., : len(self._scaler.y_scale)])

    def log_prob(self, y: ArrayLike) -> Array:
        y = self._scaler.transform_y(y)
        return self._scaler._density_in_units(self.standardized.log_prob(y), y)

    def cdf(self, y: ArrayLike) -> Array:
        return self.standardized.cdf(self._scaler.transform_y(y))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in ("mean", "quantile", "interval", "sample"):
            convert = self._located
        elif name in ("std", "epistemic_std", "noise_std"):
            convert = self._stretched
        else:
            raise AttributeError(
                f"The units of {name!r} are not known, and y was rescaled. Use "
                f".standardized.{name}, or give the likelihood rescale_y = False."
            )
        summary = getattr(self.standardized, name)
        return lambda *args, **options: jax.tree.map(convert, summary(*args, **options))

    def _identified(self) -> Array:
        return self.standardized._identified()

    def _stretched(self, values: Array) -> Array:
        return precise(values) * self._scaler.y_scale

    def _located(self, values: Array) -> Array:
        return self._stretched(values) + self._scaler.y_shift
