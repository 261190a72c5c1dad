"""The default likelihood, from what the pilot found out about y."""

from typing import Any

import numpy as np

from fprior_jax import likelihoods
from fprior_jax._data.ties import noise_floor
from fprior_jax._data.wild import tamed
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model._case import Case
from fprior_jax.model._defaults import NOISE_DF
from fprior_jax.networks import Network

_LEAST_TIED_FLOOR = 0.02  # under the noise, as a share of y's spread


def default_likelihood(
    case: Case, y: np.ndarray, network: Network | None, shaped: bool
) -> Likelihood:
    """For numbers, input-dependent noise, unless the network has no outputs for it."""
    outputs, found = None if network is None else network.num_outputs, case.pilot
    if case.data.classes is not None:
        one_logit = len(case.data.classes) == 2 and outputs in (None, 1)
        return likelihoods.Bernoulli() if one_logit else likelihoods.Categorical()
    count, rest, y = found.num_components, 0, y.reshape(len(y), -1)
    if outputs is not None:  # a mixture of k components takes 3k - 1 for each target
        count, rest = divmod(outputs + y.shape[1] * (found.margins is None), 3 * y.shape[1])
    if shaped or rest or not count:
        return likelihoods.Gaussian()

    around = None
    if found.margins is None:
        y = tamed(y, case.data.cells)
    else:
        around = likelihoods.Semicontinuous(**found.margins).for_targets(y, case.data.weights)
        y = around._continuous(y)
    columns = (own[~np.isnan(own)] for own in y.T)
    floors = [
        noise_floor(own, 1 if around or not len(own) else float(own.std()) or 1, _LEAST_TIED_FLOOR)
        for own in columns
    ]
    settings: dict[str, Any] = {
        "sensitivity": case.regime.sensitivity,
        "min_std": floors,
        "df": None if case.has_error_bars else NOISE_DF,
    }
    noise: Likelihood = likelihoods.Heteroscedastic(**settings)
    if count > 1:
        noise = likelihoods.Mixture(count, **settings)
    noise = likelihoods.Correlated(noise) if found.correlated else noise
    return noise if around is None else around.replace(noise=noise)
