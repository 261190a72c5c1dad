"""The default likelihood, from what was found out about y."""

from typing import Any

import numpy as np

from fprior_jax import likelihoods
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._case import Case
from fprior_jax.model._ties import noise_floor
from fprior_jax.networks import Network


def default_likelihood(
    case: Case, y: np.ndarray, network: Network | None, shaped: bool
) -> Likelihood:
    """For numbers, input-dependent noise, unless the network has no outputs for it."""
    outputs, found = None if network is None else network.num_outputs, case.findings
    if case.data.classes is not None:
        one_logit = len(case.data.classes) == 2 and outputs in (None, 1)
        return likelihoods.Bernoulli() if one_logit else likelihoods.Categorical()
    if shaped or outputs not in (None, (3 * found.num_components - 1) * case.data.num_targets):
        return likelihoods.Gaussian()
    defaults, y = case.defaults, y.reshape(len(y), -1)
    sensitivity = defaults.large_sensitivity if case.is_large else defaults.small_sensitivity
    if found.outcomes is not None:
        return likelihoods.Ordinal(found.outcomes, sensitivity=sensitivity)

    bounded, inside = None, ~np.isnan(y)
    if found.bounds is not None:
        bounded = likelihoods.Bounded(**found.bounds)._adapted(y, case.data.weights)
        y, inside = bounded._linked(y, None), inside & (bounded._support(y.shape[1]).sides(y) == 0)
    floors = [
        noise_floor(column[own], float(np.nanstd(column)) or 1, defaults.least_tied_floor)
        for column, own in zip(y.T, inside.T, strict=True)
    ]
    settings: dict[str, Any] = {
        "sensitivity": sensitivity,
        "min_std": floors,
        "df": defaults.noise_df,
    }
    noise: Likelihood = likelihoods.Heteroscedastic(**settings)
    if found.num_components > 1:
        noise = likelihoods.Mixture(found.num_components, **settings)
    noise = likelihoods.Correlated(noise) if found.correlated else noise
    return noise if bounded is None else bounded.replace(noise=noise)
