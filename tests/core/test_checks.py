"""Bad input gets an error that names it, before anything compiles."""

import numpy as np
import pandas as pd
import pytest
from helpers import KEY, LIKELIHOOD, LINEAR, PRIOR, X, Y, sample

import fprior_jax as fp

TARGET, POINTS = fp.targets.GP(fp.kernels.RBF()), fp.measurement.fixed(X)
ENTRIES = {
    "fit": lambda x, y: fp.fit(KEY, x, y),
    "sample_posterior": lambda x, y: sample(x=x, y=y),
    "map_estimate": lambda x, y: fp.map_estimate(KEY, LINEAR, PRIOR, LIKELIHOOD, x, y),
    "deep_ensemble": lambda x, y: fp.deep_ensemble(KEY, LINEAR, LIKELIHOOD, x, y),
    "tempered_posterior": lambda x, y: fp.tempered_posterior(KEY, LINEAR, PRIOR, LIKELIHOOD, x, y),
    "condition": lambda x, y: TARGET.condition(x, y, 0.1),
}


def spoiled(array, value):
    array = array.copy()
    array[3] = value
    return array


def frame(column):
    return pd.DataFrame({"size": X[:, 0], "odd": column})


BAD_DATA = {
    "y has .* infinite value in row 3": (X, spoiled(Y, -np.inf)),
    "x has 24 rows but y has 23": (X, Y[1:]),
    "x has shape .* no rows": (X[:0], Y[:0]),
    r"y must be \(rows,\)": (X, Y[:, None, None]),
    "y must be real numbers": (X, None),
    "x must be real numbers": ([[1, 2], [3]], [1, 2]),
    "x has .* infinite value in row 3": (spoiled(X, np.inf), Y),
}
RAW_DATA = {  # only fit reads these
    "x has a NaN .* row 3": (spoiled(X, np.nan), Y),
    "x has a NaN .missing. .* row 3": (np.ma.masked_equal(spoiled(X, -999), -999), Y),
    "column 'odd' of x must be real.*text": (frame(["a"] * 24), Y),
    "column 'odd' of x must be real.*holds text": (frame(["02139"] * 24), Y),
    "column 'odd' of x must be real.*dates": (frame(pd.date_range("2020", periods=24)), Y),
    "column 'odd' of x must be real.*elapsed": (
        frame(pd.date_range("2020", periods=24, tz="UTC")),
        Y,
    ),
    "row 3, column 'odd'": (frame(spoiled(Y, np.nan)), Y),
    "column 'odd'": (frame(pd.array([None] + [1] * 23, dtype="Int64")), Y),
}
BAD_SETTINGS = {
    "The draws would take .* GB.*num_draws": lambda: sample(num_chains=10**6, num_draws=10**6),
    "lengthscale must be finite and positive": lambda: fp.kernels.RBF([1.0, 0.0]),
    "variance must be finite and positive": lambda: fp.kernels.Matern32(variance=-1),
    "period must be finite and positive": lambda: fp.kernels.Periodic(period=np.nan),
    "scale must be finite and positive": lambda: fp.priors.gaussian(LINEAR, 0.0),
    "each key of scale must be one of": lambda: fp.priors.gaussian(LINEAR, {"kernel": 1.0}),
    "rate must be finite and positive": lambda: fp.priors.hierarchical(LINEAR, rate=-1),
    "noise_std must be finite and positive": lambda: fp.likelihoods.Gaussian(0),
    "noise_std has 2 entries": lambda: sample(likelihood=fp.likelihoods.Gaussian([1, 2])),
    "step_size must be finite and positive": lambda: fp.samplers.SGHMC(np.inf),
    "momentum_decay must be between 0 and 1": lambda: fp.samplers.SGHMC(momentum_decay=1.5),
    "temperature must be finite and positive": lambda: fp.samplers.SGHMC(temperature=0),
    "activation must be one of": lambda: fp.networks.mlp(1, activation="tan"),
    "hidden must be a Sequence": lambda: fp.networks.mlp(1, 100),
    "low must not exceed high": lambda: fp.measurement.uniform(1, 0),
    "size is 100,000": lambda: fp.measurement.around_data(X, size=100_000),
    "x has 1 inputs per row, but the network takes 2": lambda: sample(x=X[:, 0]),
    "x has 2 inputs per row, but the network takes 3": lambda: fp.fit(
        KEY, X, Y, network=fp.networks.mlp(3)
    ),
    "points has 1 inputs per row": lambda: fp.match_prior(
        KEY, LINEAR, PRIOR, TARGET, fp.measurement.fixed(Y)
    ),
    "lengthscale has 3 entries": lambda: fp.match_prior(
        KEY, LINEAR, PRIOR, fp.targets.vague_gp(3), POINTS
    ),
    "prior has nothing to tune": lambda: fp.match_prior(
        KEY, LINEAR, fp.priors.uniform(LINEAR), TARGET, POINTS
    ),
    "target must have the methods sample": lambda: fp.match_prior(
        KEY, LINEAR, PRIOR, TARGET.kernel, POINTS
    ),
    "target must have the methods": lambda: fp.fit(KEY, X, Y, target=PRIOR.scales),
    "prior was made for another network": lambda: sample(
        prior=fp.priors.gaussian(fp.networks.mlp(2))
    ),
    "Build the network with num_outputs=2": lambda: sample(
        likelihood=fp.likelihoods.Heteroscedastic()
    ),
    "got the class Gaussian": lambda: sample(likelihood=fp.likelihoods.Gaussian),
    "sampler is the class SGHMC": lambda: sample(sampler=fp.samplers.SGHMC),
    "key must be one JAX random key": lambda: fp.fit(0, X, Y),
    "thinning must be at least 1": lambda: fp.fit(KEY, X, Y, thinning=0),
    "num_draws must be a Python integer": lambda: sample(num_draws=1e3),
    "each other option of fit .* 'chains'": lambda: fp.fit(KEY, X, Y, chains=2),
    "effort must be finite and positive": lambda: fp.fit(KEY, X, Y, effort=0),
    "mask leaves no rows": lambda: sample(mask=np.zeros(24, bool)),
    "not row numbers": lambda: sample(mask=np.arange(24)),
    "but mask has 3": lambda: sample(mask=[True] * 3),
    "x has values too large for float32": lambda: sample(x=1e200 * X),
    "x has so large an offset": lambda: fp.kernels.RBF(30.0)(1.7e9 + 30 * np.arange(5)),
    "summarise it inside the vmap": lambda: fp.RegressionPrediction(
        np.ones((3, 1, 2, 4, 1)), 1.0
    ).mean(),
    "noise_every must be at least 5": lambda: fp.samplers.SGHMC(noise_every=(5, 2)),
    "mesh must be a Mesh": lambda: sample(mesh=4),
}


READ_TABLES = "fit", "condition"


@pytest.mark.parametrize(
    ("entry", "message"),
    [(e, m) for e in ENTRIES for m in BAD_DATA | RAW_DATA if m in BAD_DATA or e not in READ_TABLES],
)
def test_bad_data(entry, message, compiled):
    with pytest.raises(ValueError, match=message):
        ENTRIES[entry](*(BAD_DATA | RAW_DATA)[message])
    assert compiled["programs"] == 0


@pytest.mark.parametrize("message", BAD_SETTINGS)
def test_bad_settings(message, compiled):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_SETTINGS[message]()
    assert compiled["programs"] == 0


@pytest.mark.parametrize("entry", ["sample_posterior", "map_estimate", "condition"])
def test_columns_are_matched_by_name_below_fit_too(entry):
    table = frame(X[:, 1])
    result = ENTRIES[entry](table, Y)
    np.testing.assert_array_equal(*(result.predict(t).mean() for t in (table[["odd", "size"]], X)))
    with pytest.raises(ValueError, match="fitted on"):
        result.predict(table.rename(columns={"odd": "even"}))
