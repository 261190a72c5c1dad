"""A conjugate linear model, whose posterior is known, and statistical assertions."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

import fprior_jax as fp

ROOT = Path(__file__).resolve().parents[1]
KEY = jax.random.key(0)
NOISE, SCALE = 0.8, 0.7
SHORT = {"num_burnin": 60, "num_draws": 5, "thinning": 30, "batch_size": 8}
LONG = {"num_chains": 24, "num_burnin": 1000, "num_draws": 600, "thinning": 100}

_random = np.random.default_rng(0)
X = _random.normal(size=(24, 2)) @ [[1.0, 0.4], [0.0, 0.8]] + 0.3
Y = X @ [1.0, -0.5] + 0.4 + NOISE * _random.normal(size=24)
LINEAR = fp.networks.mlp(2, hidden=())
PRIOR = fp.priors.gaussian(LINEAR, SCALE)
LIKELIHOOD = fp.likelihoods.Gaussian(NOISE)
PRIOR_VARIANCE = SCALE**2 * np.array([0.5, 0.5, 1.0])  # two weights, then the bias


def design(x):
    return np.column_stack([x, np.ones(len(x))])


def exact_posterior(x=X, y=Y, noise=NOISE, prior_variance=PRIOR_VARIANCE):
    covariance = np.linalg.inv(design(x).T @ design(x) / noise**2 + np.diag(1 / prior_variance))
    return covariance @ design(x).T @ y / noise**2, covariance


def coefficients(params):
    """A linear network's weights and bias, along the last axis."""
    layer = params["params"]["Dense_0"]
    return np.concatenate([np.asarray(layer["kernel"])[..., 0], layer["bias"]], axis=-1).astype(
        float
    )


def sample(key=KEY, prior=PRIOR, likelihood=LIKELIHOOD, x=X, y=Y, **options):
    return fp.sample_posterior(key, LINEAR, prior, likelihood, x, y, **options)


SMALL_FIT = {"network": LINEAR, "likelihood": LIKELIHOOD, "match": False, "progress": False}
SMALL_FIT |= SHORT | {"num_chains": 4}


def small_fit(x=X, y=Y, **options):
    """A fit that takes no time once its shapes have compiled, as they have for most callers."""
    return fp.fit(KEY, x, y, **SMALL_FIT | options)


def assert_mean(values, expected, *, precision=None):
    """That independent `values` average to `expected`, within 4.5 standard errors.

    `precision` bounds that margin, so that a noisy estimate cannot pass by being noisy.
    """
    values = np.asarray(values, float)
    margin = 4.5 * values.std(axis=0, ddof=1) / np.sqrt(len(values))
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected), margin + 1e-12)
    if precision is not None:
        np.testing.assert_array_less(margin, np.broadcast_to(precision, margin.shape))


def assert_moments(posterior, mean, covariance):
    """That a linear model's draws have this mean and covariance. Chains are the replicates."""
    white = (coefficients(posterior.params) - mean) @ np.linalg.inv(
        np.linalg.cholesky(covariance)
    ).T
    assert_mean(white.mean(axis=1), 0, precision=0.15)
    second = np.einsum("cdi,cdj->cij", white, white) / white.shape[1]
    assert_mean(second, np.eye(len(mean)), precision=0.15)


def assert_trees_close(actual, expected, tolerance=1e-4):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def lane(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


TIMES = np.sort(np.r_[_random.uniform(0, 4, 15), _random.uniform(6, 10, 15)])
LEVELS = np.sin(TIMES) + 0.1 * _random.normal(size=30)
QUERIES = np.r_[np.linspace(0, 10, 20), np.linspace(10.5, 14, 6), -3, -50, 100, 1e4]
SMOOTH = fp.targets.GP(fp.kernels.RBF(1.5))


def stated(target=SMOOTH, x=TIMES, y=LEVELS, **options):
    """A fit to a belief in raw units, on a series with a gap. QUERIES reach far beyond it."""
    return fp.fit(KEY, x, y, target=target, **{"progress": False} | options)


def draws_of(prediction):
    """(draws, points) of the first output."""
    functions = np.asarray(prediction.functions, float)[..., 0]
    return functions.reshape(-1, functions.shape[-1])


def assert_gaussian(draws, mean, covariance):
    """That independent draws (draws, points) have these moments."""
    centred = draws - mean
    assert_mean(centred, 0)
    assert_mean(centred[:, :, None] * centred[:, None], covariance)


def encoded(x, y, **options):
    """The rows in their own units."""
    return fp.tables.encode(x, y, standardize=False, **options)


def encoded_for(x, y, **options):
    """The same, as `fit` reads them under these options."""
    return fp.choose_recipe(x, y, standardize=False, **options).encode(x, y)


def shop(count=300, seed=0):
    """A raw table, and a y that is linear in its price, its colour and its size."""
    random = np.random.default_rng(seed)
    colours, sizes = random.integers(3, size=(2, count))
    frame = pd.DataFrame(
        {
            "price": random.normal(10, 2, count),
            "stock": pd.array(random.integers(50, size=count), "Int64"),
            "colour": pd.Categorical(np.array(["red", "green", "None"])[colours]),
            "size": pd.Categorical.from_codes(sizes, ["S", "M", "L"], ordered=True),
            "code": np.array(["007", "A1", "B2", "12"])[random.integers(4, size=count)],
            "sale": pd.array(random.random(count) < 0.5, "boolean"),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(999, size=count), "D"),
            "wait": pd.to_timedelta(random.integers(200_000, size=count), "s"),
            "order_id": np.arange(count) + 1000,
            "note": [f"row {seed} {row}" for row in range(count)],
            "empty": np.nan,
            "shop": "north",
        }
    )
    y = frame["price"] + np.array([0, 4, -4])[colours] + sizes + random.normal(0, 0.5, count)
    for first, name in enumerate(["stock", "sale", "day", "wait"]):
        frame.loc[first::10, name] = None
    return frame, y.to_numpy()


def inputs(table, rows):
    return rows.scaler.transform_x(table)
