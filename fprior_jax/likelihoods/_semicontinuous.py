"""The likelihood for targets that repeat some values, are never negative, or are rarely extreme."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid

from fprior_jax import distributions
from fprior_jax._core import checks
from fprior_jax._core.component import assembled, static
from fprior_jax._core.numerics import noise_log_prob
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax.distributions import Copula, Distribution, PointMasses, Warped, Warping
from fprior_jax.likelihoods._base import Likelihood
from fprior_jax.likelihoods._margins import NONE, Margins, margins_of
from fprior_jax.likelihoods._noise import per_target
from fprior_jax.likelihoods._shaped import _Around, check_noise
from fprior_jax.prediction import Prediction, SemicontinuousPrediction

_LOG_ESCAPE = float(np.log(1e-5))  # of the chance that a warped y is negative after all
# Its parameters are the standard normal rows of one leaf: these, and then one for each outcome.
_OWN, _HURDLE, _RARITY, _LIMIT, _SHARES = "parts", slice(4), slice(4, 6), 6, slice(7, None)


class _Parts(NamedTuple):
    """Which components there are, for any target."""

    is_bent: bool
    is_limited: bool
    has_outcomes: bool
    has_outliers: bool


class _Laplace(Distribution):
    """Around zero. Unlike Student's t, it takes no time to compile."""

    scale: Array

    def log_prob(self, y: Array) -> Array:
        return -jnp.abs(y) / self.scale - jnp.log(2 * self.scale)

    def cdf(self, y: Array) -> Array:
        return self.tail(y, False)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        beyond = jnp.exp(-jnp.abs(y) / self.scale) / 2
        return jnp.where((y > 0) == upper, beyond, 1 - beyond)

    def moments(self) -> tuple[Array, Array]:
        return 0 * self.scale, 2**0.5 * self.scale


@saved(noise="part")
class Semicontinuous(_Around):
    """A mixture of a continuous part, of point masses, and of a rare part that is wide.

    It rules out no value, and the weight of each part is inferred and depends on the input. So it
    serves ratings, counts, amounts that are often zero, and targets that seem to have a ceiling.
    For a limit that is certain use `Bounded`, and for a certain set of values `Ordinal`.

    The network has the outputs of `noise`, which describes a standardised number, and then one more
    for each target. The settings are in y's own units. For several targets, `outcomes` and
    `outliers` have a column for each, with NaN where one has fewer.

    Args:
        noise: That of the continuous part, as for `Bounded`.
        outcomes: Values with a probability of their own, whose logarithm `log_prob` gives. If one
            is the least or the greatest y, it takes an inferred share of what would lie beyond it.
        knee: As for `Bounded`. The continuous part is then positive, but for one chance in 100,000.
        outliers: The extreme values around which the rare part lies.

    Example:
        ```python
        likelihood = fp.likelihoods.Semicontinuous(outcomes=[0.0], knee=0.1)
        model = fp.fit(key, x, np.maximum(y, 0), likelihood=likelihood, effort=0.2)
        chance_of_zero = model.predict([-1.0, 1.0]).probs()[:, 0]
        ```

    References:
        - Cragg (1971), *Some Statistical Models for Limited Dependent Variables*.
    """

    rescale_y = False
    _: dataclasses.KW_ONLY
    outcomes: ArrayLike = ()
    knee: ArrayLike = 0.0
    outliers: ArrayLike = ()
    _margins: Margins | None = None
    _parts: tuple[bool, ...] = static(default=())

    def __post_init__(self) -> None:
        check_noise(self, "a distribution over all numbers", lambda support: support.is_real_line)
        self._set(knee=checks.real("knee", self.knee, 0, closed=True, max_ndim=1))
        for name in ("outcomes", "outliers"):
            values = checks.numeric(name, getattr(self, name), "Pass a list of numbers.")
            if values.ndim not in (1, 2) or (not traced(values) and np.isinf(values).any()):
                raise ValueError(
                    f"{name} must be a list of finite numbers, or a table with a column for each "
                    f"target, but is {getattr(self, name)}."
                )
            self._set(**{name: values})

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. New settings leave it to be adapted to y again."""
        is_stale = changes.keys() & {"outcomes", "knee", "outliers"}
        return super().replace(**({"_margins": None, "_parts": ()} if is_stale else {}) | changes)

    def for_targets(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """With its units and its prior weights set from y, which `fit` does by itself."""
        y = np.asarray(checks.numeric("y", y))
        y = y.reshape(len(y), -1)
        per_target("knee", self.knee, y.shape[1])
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        found = margins_of(y, weights, self.outcomes, self.knee, self.outliers)
        parts = found.knee > 0, np.isfinite(found.limits), found.odds > NONE, found.rarity > NONE
        return self.replace(_margins=found, _parts=tuple(bool(own.any()) for own in parts))

    def _adapted(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        return self.for_targets(y, weights) if self._margins is None else self

    @property
    def _known(self) -> Margins:
        if self._margins is None:
            raise ValueError(
                "The Semicontinuous likelihood has not seen y, from which it takes its units. Pass "
                "it to fit, or else use likelihood.for_targets(y)."
            )
        return self._margins

    def _own(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name != _OWN}

    def num_outputs(self, num_targets: int) -> int:
        return self.noise.num_outputs(num_targets) + num_targets

    def init(self, num_targets: int) -> Params:
        count, own = self._known.outcomes.shape
        if own != num_targets:
            raise ValueError(
                f"y has {num_targets} columns, but the likelihood was made for {own}. Use "
                "likelihood.for_targets(y)."
            )
        parts = _Parts(*self._parts)
        is_needed = parts.has_outcomes or parts.has_outliers
        return super().init(own) | (
            {_OWN: jnp.zeros((_SHARES.start + count, own))} if is_needed else {}
        )

    def log_prior(self, params: Params) -> Array:
        own = noise_log_prob(params[_OWN], 0.0).sum() if _OWN in params else 0
        return super().log_prior(params) + own

    def _draw_params(self, key: Key, num_targets: int) -> Params:
        (own_key, key), start = jax.random.split(key), self.init(num_targets)
        own = {_OWN: jax.random.normal(own_key, start[_OWN].shape)} if _OWN in start else {}
        return super()._draw_params(key, num_targets) | own

    def _warping(self, limited: bool = False) -> Warping:
        own = self._known
        low, high = own.limits if limited else (-np.inf, np.inf)
        flags: dict[str, Any] = {"_is_limited": limited, "_is_bent": _Parts(*self._parts).is_bent}
        units = {"softness": own.knee, "shift": own.shift, "scale": own.scale}
        return Warping(low=low, high=high, **units, **flags)

    def distribution(self, params: Params, outputs: Array) -> Distribution:
        own, parts, count = self._known, _Parts(*self._parts), self._known.outcomes.shape[1]
        f, gate = outputs[:, :count], outputs[:, -count:]
        noise = self.noise._distribution(self._own(params), outputs[:, :-count])
        found: list[tuple[Distribution, Array]] = []
        left = jnp.zeros_like(f)

        def add(part: Distribution, log_odds: Array) -> None:
            """It takes this share of what the parts before it have left."""
            nonlocal left
            found.append((part, left + log_sigmoid(log_odds)))
            left += log_sigmoid(-log_odds)

        if parts.has_outcomes:
            level, gain, slope, sharpness = params[_OWN][_HURDLE]
            varying = own.freedom * (3 * jnp.exp(gain) * gate + 2 * slope * f)
            varying -= 2 * (1 - own.freedom) * self._beyond(f)
            add(self._masses(params, f, sharpness), own.odds + level + varying)
        if parts.has_outliers:
            level, gain = params[_OWN][_RARITY]
            kernels = tuple(map(distributions.Normal, own.centres, own.widths))
            rare = distributions.Mixture(kernels, own.log_shares)
            add(rare, own.rarity + level / 2 + gain * gate)
        if parts.is_bent:
            add(_Laplace(own.spread), jnp.asarray(_LOG_ESCAPE))
        if parts.is_limited:
            add(Warped(noise, self._warping(limited=True)), 0.5 + 1.5 * params[_OWN][_LIMIT])
        components, log_weights = zip(*found, (Warped(noise, self._warping()), left), strict=True)
        whole = distributions.Mixture(components, jnp.stack(log_weights))
        return whole if (tied := noise.correlations()) is None else Copula(whole, tied)

    def _beyond(self, f: Array) -> Array:
        """By how many steps f has passed the outcomes. It cannot pass a floor of zero or more."""
        places, lowest = self._known.places, self._known.outcomes[0]
        step = places[min(1, len(places) - 1)] - places[0]
        excess = jnp.maximum(f - places[-1], (places[0] - f) * (lowest < 0)).clip(0)
        return excess / jnp.where(step > 0, step, np.inf)

    def _masses(self, params: Params, f: Array, sharpness: Array) -> PointMasses:
        """The higher f is, the likelier are the higher ones (Goodman's adjacent-category logit)."""
        own = self._known
        logits = own.log_counts + 1.5 * params[_OWN][_SHARES]
        precision = jnp.exp(1 + 2.5 * jnp.minimum(sharpness, 3))
        logits = logits[:, None] - precision / 2 * (own.places[:, None] - f) ** 2
        logits = jnp.where(own.log_counts[:, None] > NONE, logits, -1e30)
        return PointMasses(own.outcomes, jax.nn.log_softmax(logits, axis=0), own.tolerances)

    def predict(self, params: Params, outputs: Array, flat: bool) -> Prediction:
        if not self._inherits(Semicontinuous, "distribution"):
            return super().predict(params, outputs, flat)
        # In a unit of about y's size, no square can overflow.
        scaled = assembled(type(self), vars(self) | {"_margins": self._known.in_unit()})
        return self._exactly(SemicontinuousPrediction.of(scaled, params, outputs, flat))

    def _exactly(self, prediction: Any) -> Prediction:
        if not isinstance(prediction, SemicontinuousPrediction):
            return prediction
        own, xp = self._known, jnp if traced(self) else np
        values = xp.where(own.odds > NONE, own.outcomes, np.nan)
        return prediction.replace(
            units=(0 * own.unit, own.unit),
            _values=(values, own.tolerances),
            _floor=xp.where((own.knee > 0) & (own.centres[0] >= 0), 0, -np.inf),
        )

    def __repr__(self) -> str:
        return Likelihood.__repr__(
            assembled(type(self), {k: v for k, v in vars(self).items() if k[0] != "_"})
        )

    def _support(self, *nums_targets: int) -> None:
        """None, as every number is possible."""

    def _linked(self, y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.where(np.isnan(y), y, self._warping().to_latent(y)[0])

    def _continuous(self, y: np.ndarray) -> np.ndarray:
        """`_linked`, with NaN at each outcome and each outlier."""
        own = self._known
        is_at = np.any(np.abs(y[:, None] - own.outcomes) <= own.tolerances, axis=1)
        return np.where(is_at | np.isin(y, self.outliers), np.nan, self._linked(y, None))
