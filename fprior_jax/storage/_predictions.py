"""Predictions in pickles of version 2, which held their distributions as tuples of arrays."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fprior_jax import distributions
from fprior_jax._core.component import Component, static
from fprior_jax._core.types import Array, Params
from fprior_jax.prediction import ShapedPrediction


class Support:
    """It only receives the fields of what is now a `Warping`."""


class Law(NamedTuple):
    log_weights: Array  # these three broadcast to (components, chains, draws, points, targets)
    means: Array
    log_scales: Array
    df: Array | None
    correlation: Array | None
    support: Any


class Latent(NamedTuple):
    centre: Array  # (chains, draws, points)
    scale: Array
    cuts: Array  # (chains, draws, outcomes - 1)


class StoredMixture(Component):
    """It stands for the likelihood, which was not kept. Its outputs are the arrays of a `Law`."""

    df: Array | None
    num_components: int = static()

    def distribution(self, params: Params, outputs: Array) -> distributions.Distribution:
        log_weights, means, log_scales = (
            jnp.split(part, self.num_components, axis=-1) for part in jnp.split(outputs, 3, axis=-1)
        )
        parts = tuple(
            distributions.Normal(mean, log_scale=log_scale)
            if self.df is None
            else distributions.StudentT(mean, log_scale=log_scale, df=self.df)
            for mean, log_scale in zip(means, log_scales, strict=True)
        )
        mixture = distributions.Mixture(parts, jnp.stack(log_weights))
        return distributions.Copula(mixture, params["correlation"]) if params else mixture


def prediction_fields(old: dict[str, Any]) -> dict[str, Any]:
    """Today's, from those of a prediction of any version."""
    new = {name: value for name, value in old.items() if name not in ("_law", "_latent")}
    if "_law" in old:
        return new | _shaped(old["_law"])
    return new | _ordinal(old["_latent"]) if "_latent" in old else new


def _shaped(law: Law) -> dict[str, Any]:
    arrays, warping = jnp.broadcast_arrays(*law[:3]), None
    if (old := law.support) is not None:
        same = {name: getattr(old, name) for name in ("low", "high", "origin", "shift", "scale")}
        warping = distributions.Warping(softness=np.where(old.bends, old.knee, 0), **same)
    outputs = jnp.concatenate([part for array in arrays for part in array], axis=-1)
    params = {} if law.correlation is None else {"correlation": law.correlation}
    stored = StoredMixture(law.df, len(arrays[0]))
    made = ShapedPrediction.of(stored, params, outputs, False, warping=warping)
    return {"_source": made._source, "_warping": warping}


def _ordinal(latent: Latent) -> dict[str, Any]:
    loc, scale = (part[..., None] for part in jnp.broadcast_arrays(latent.centre, latent.scale))
    places = jnp.arange(latent.cuts.shape[-1] + 1)
    return {"_places": distributions.Ordinal(loc, scale, latent.cuts[..., None, None, :], places)}
