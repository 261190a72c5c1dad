"""The default likelihood, from what was found out about y."""

from typing import Any

import numpy as np

from fprior_jax import likelihoods
from fprior_jax._data.ties import noise_floor
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._case import Case
from fprior_jax.model._defaults import NOISE_DF
from fprior_jax.networks import Network

_LEAST_TIED_FLOOR = 0.02  # under the noise, as a share of y's spread


def default_likelihood(
    case: Case, y: np.ndarray, network: Network | None, shaped: bool
) -> Likelihood:
    """For numbers, input-dependent noise, unless the network has no outputs for it."""
    outputs, found = None if network is None else network.num_outputs, case.findings
    if case.data.classes is not None:
        one_logit = len(case.data.classes) == 2 and outputs in (None, 1)
        return likelihoods.Bernoulli() if one_logit else likelihoods.Categorical()
    count, rest = found.num_components, 0
    if outputs is not None:  # a mixture of k components takes 3k - 1 for each target
        count, rest = divmod(outputs + case.data.num_targets, 3 * case.data.num_targets)
    if shaped or rest or not count:
        return likelihoods.Gaussian()
    # At full sensitivity, the noise output of a small table explains away its hardest rows.
    y, sensitivity = y.reshape(len(y), -1), 0.7 if case.is_large else 0.3
    if found.outcomes is not None:
        return likelihoods.Ordinal(found.outcomes, sensitivity=sensitivity)

    bounded, inside = None, ~np.isnan(y)
    if found.bounds is not None:
        bounded = likelihoods.Bounded(**found.bounds)._adapted(y, case.data.weights)
        y, inside = bounded._linked(y, None), inside & (bounded.warping(y.shape[1]).sides(y) == 0)
    floors = [
        noise_floor(column[own], float(np.nanstd(column)) or 1, _LEAST_TIED_FLOOR)
        for column, own in zip(y.T, inside.T, strict=True)
    ]
    settings: dict[str, Any] = {
        "sensitivity": sensitivity,
        "min_std": floors,
        "df": NOISE_DF,
    }
    noise: Likelihood = likelihoods.Heteroscedastic(**settings)
    if count > 1:
        noise = likelihoods.Mixture(count, **settings)
    noise = likelihoods.Correlated(noise) if found.correlated else noise
    return noise if bounded is None else bounded.replace(noise=noise)
