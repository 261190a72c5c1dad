"""The prediction of any likelihood that has a distribution."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import in_pieces, safe_sqrt
from fprior_jax._core.tracing import precise, traced
from fprior_jax._core.types import Array, ArrayLike, Key, Params
from fprior_jax._data.columns import position_of
from fprior_jax._data.outcomes import tolerance
from fprior_jax._data.scaler import Scaler
from fprior_jax.distributions import Copula, Distribution, Support, Warped, Warping
from fprior_jax.prediction._crps import by_quadrature, crps
from fprior_jax.prediction._draws import DRAWS, OneTarget, OverDraws
from fprior_jax.prediction._mixture import PIECE, quantile
from fprior_jax.prediction._regression import RegressionPrediction


class _Source(Component):
    """What makes each draw's distribution. The draws of all chains are on the first axis."""

    likelihood: Any
    params: Params
    outputs: Array
    place: int | None = static(default=None)  # of the one target that is wanted

    def under(self, params: Params, outputs: Array) -> Distribution:
        whole = self.likelihood.distribution(params, outputs)
        return whole if self.place is None else OneTarget(whole, self.place)

    def each(self, summary: Callable[[Distribution], Any], out_axes: int | None = 0) -> Any:
        def one(params: Params, outputs: Array) -> Any:
            return summary(self.under(params, outputs))

        return jax.vmap(one, out_axes=out_axes, axis_name=DRAWS)(self.params, self.outputs)


class ShapedPrediction(RegressionPrediction):
    """The mixture over draws of a likelihood's `distribution`, continuous or discrete.

    It is what `Mixture`, `Bounded`, `Correlated` and your own likelihoods predict. `functions`
    holds each draw's mean of y, and `noise` its standard deviation about that mean. At a limit,
    `log_prob` is the logarithm of the probability there, and an interval includes it.
    """

    _: dataclasses.KW_ONLY
    _source: _Source
    _warping: Warping | None = None

    @classmethod
    def of(
        cls,
        likelihood: Any,
        params: Params,
        outputs: Array,
        flat: bool,
        *,
        warping: Warping | None = None,
    ) -> Self:
        """From the arguments of `Likelihood.predict`.

        With a `warping`, the likelihood describes z. The map between z and y is then applied on
        the host, in float64, so that a limit comes back exactly.
        """
        lead = outputs.shape[:2]
        rows = jax.tree.map(lambda a: _along_draws(a, lead), (params, outputs))
        source, unit = _Source(likelihood, *rows), 1 if warping is None else warping.unit

        def moments(own: Distribution) -> list[jax.Array]:
            mean, std = (own if warping is None else Warped(own, warping)).moments()
            return jnp.broadcast_arrays(mean / unit, std / unit, outputs[0, 0, :, :1])[:2]

        mean, std = (part.reshape(*lead, *part.shape[1:]) for part in source.each(moments))
        units: Any = None if warping is None else (0 * unit, unit)
        return cls(mean, std, flat=flat, units=units, _source=source, _warping=warping)

    def correlation(self) -> Array:
        """The posterior mean of the correlations in the targets' noise, (targets, targets)."""
        draws = self._source.each(lambda own: self._of_y(own).correlations())
        return np.eye(self._shape()[3]) if draws is None else draws.mean(axis=0)

    def _log_tail(self, y: Array, upper: Array) -> Array:
        return self._mixed_log_tail(self._to_standard(y) if self._warping is None else y, upper)

    @jit_if_large
    def _mixed_log_tail(self, y: Array, upper: Array) -> Array:
        def under(own: Distribution) -> Array:
            own = self._of_y(own)
            is_outside = (y < own.support.low) | (y > own.support.high)
            outside = jnp.where((y < own.support.low) == upper, 0, -jnp.inf)
            return jnp.where(is_outside, outside, own.log_tail(y, upper))

        terms = self._source.each(under)
        return logsumexp(terms, axis=0) - np.log(len(terms))

    def _log_density(self, y: ArrayLike) -> Array:
        if (warping := self._warping) is None:
            y = self._to_standard(y, gaps=True)
            return self._density_in_units(self._log_prob(y), y)
        y = self._observed(y, gaps=True)
        return precise(self._log_prob(*warping.to_latent(y), warping.sides(y), y == y))

    def cdf(self, y: ArrayLike) -> Array:
        y = self._everywhere_or_each(y)
        if (warping := self._warping) is None:
            return self._shaped(self._mixed(OverDraws.cdf, self._to_standard(y)))
        y = self._observed(y)
        below = self._mixed(OverDraws.cdf, warping.to_latent(y)[0])
        below = jnp.where(warping.is_under(y), 0, below)
        return self._shaped(jnp.where(warping.is_top(y), 1, below))

    def _quantile(self, q: Array) -> Array:
        return self._to_y(self._mixed(quantile, self._tails(q)))

    def crps(self, y: ArrayLike) -> Array:
        if (warping := self._warping) is None:
            return self._shaped(self._stretch(self._mixed(crps, self._to_standard(y))))
        y = self._observed(y)
        xp: Any = jnp if traced(self, y) else np
        least = xp.where(warping.softness > 0, warping.origin + 1e-6 * warping.softness, -np.inf)
        inner = xp.clip(y, xp.maximum(warping.low, least), warping.high)
        scores = self._mixed(by_quadrature, warping.to_latent(inner)[0], warping)
        return self._shaped(self._stretch(scores) + abs(y - inner))

    def sample(self, key: Key, num_samples: int = 1) -> Array:
        pick_key, key = jax.random.split(checks.key(key))
        shape, (chains, draws, _, _) = (checks.count("num_samples", num_samples),), self._shape()
        picks = jax.random.randint(pick_key, shape, 0, chains * draws)
        return self._shaped(self._to_y(self._new(key, picks)))

    def target(self, name: Any) -> Self:
        place = position_of("name", name, self.columns, count := self._shape()[3], "y")
        source = self._source if count == 1 else self._source.replace(place=place)
        # The source stays whole, since a likelihood's arrays need not have an axis of targets.
        return (
            super(ShapedPrediction, self.replace(_source=None)).target(name).replace(_source=source)
        )

    def _observe(self, key: Key) -> Array:
        shape = self._shape()
        new = self._new(key, np.arange(shape[0] * shape[1]))
        return self._shaped(self._to_y(new.reshape(shape)))

    def _narrowest_level(self, y: ArrayLike) -> Array:
        if (warping := self._warping) is None:
            return self._shaped(self._mixed(_narrowest_level, self._to_standard(y)))
        y = self._observed(y)
        below, sides = self._mixed(OverDraws.cdf, warping.to_latent(y)[0]), warping.sides(y)
        levels = jnp.where(sides, jnp.maximum(sides * (2 * below - 1), 0), abs(2 * below - 1))
        return self._shaped(jnp.where(sides == 2, 1, levels))

    def _decoded(self, scaler: Scaler) -> RegressionPrediction:
        if self._warping is None:
            return super()._decoded(scaler)
        return self.replace(columns=scaler.y_columns)

    def _possible(self, low: Array, high: Array) -> tuple[Array, Array]:
        support = self._support()
        low, high = low.clip(self._to_y(support.low)), high.clip(None, self._to_y(support.high))
        is_whole = support.discrete and support.outcomes is None
        return (0 - -low // 1, high // 1) if is_whole else (low, high)

    def _to_y(self, z: Array) -> Array:
        return self._from_standard(z) if self._warping is None else self._warping.to_y(precise(z))

    def _of_y(self, own: Distribution) -> Distribution:
        return own if self._warping is None else Warped(own, self._warping)

    @jit_if_large
    def _support(self) -> Support:
        return self._source.each(lambda own: OverDraws(own).support, None)

    @jit_if_large
    def _log_prob(self, y: Array, *about_y: Array) -> Array:
        def under(own: Distribution) -> Array:
            if self._warping is not None:
                return Warped(own, self._warping).latent_log_prob(y, *about_y)
            if own.support.is_real_line:
                return own.joint_log_prob(y)
            is_possible = ~own.support.excludes(y).any(axis=-1)
            return jnp.where(is_possible, own.joint_log_prob(y), -jnp.inf)

        terms = self._source.each(under)
        return logsumexp(terms, axis=0) - np.log(len(terms))

    @partial(jit_if_large, static_argnums=1)
    def _mixed(self, summary: Callable[..., Array], argument: Array, *shared: Any) -> Array:
        """A summary of the mixture over all draws, before any warping, in pieces of points."""
        self._shape()

        def piece(rows: tuple[Array, Array, Any]) -> Array:
            source = self._source.replace(outputs=rows[0].swapaxes(0, 1))
            return source.each(lambda own: summary(OverDraws(own, rows[2]), rows[1], *shared), None)

        outputs, known = self._source.outputs.swapaxes(0, 1), None
        if self._warping is None:
            means, stds = self._components()
            known = means.mean(axis=0), safe_sqrt(means.var(axis=0) + jnp.mean(stds**2, axis=0))
        return in_pieces(piece, (outputs, argument, known), outputs[0].size, 2 * PIECE)

    @jit_if_large
    def _new(self, key: Key, picks: Array) -> Array:
        """An observation under each of these draws, before any warping."""
        source, shape = self._source, self._shape()[2:]

        def under(draw: tuple[Key, Array]) -> Array:
            own = source.under(*jax.tree.map(lambda a: a[draw[1]], (source.params, source.outputs)))
            if self._warping is None:
                return own.sample(draw[0], shape)
            # As `Warped.sample` does, short of its last step.
            tied = self._of_y(own).correlations()
            return Distribution.sample(own if tied is None else Copula(own, tied), draw[0], shape)

        return jax.lax.map(under, (jax.random.split(key, len(picks)), picks))


def _along_draws(leaf: Array, lead: tuple[int, ...]) -> Array:
    rest = jnp.shape(leaf)[2:]
    return jnp.broadcast_to(leaf, (*lead, *rest)).reshape(lead[0] * lead[1], *rest)


def _narrowest_level(mixture: Distribution, y: Array) -> Array:
    """A value with a probability of its own is in every interval that reaches into that mass."""
    support = mixture.support
    if support.is_real_line:
        return abs(2 * mixture.cdf(y) - 1)
    if support.discrete:
        step = 0.5 if support.outcomes is None else 2 * tolerance(support.outcomes)
    else:
        step = 1e-6 * (jnp.abs(y) + mixture.moments()[1])
    return jnp.maximum(jnp.maximum(2 * mixture.cdf(y - step) - 1, 1 - 2 * mixture.cdf(y)), 0)
