"""Rows shared out along a mesh's axis "rows"."""

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    LONG,
    NOISE,
    PRIOR,
    SHORT,
    X,
    Y,
    assert_moments,
    assert_trees_close,
    exact_posterior,
    lane,
    sample,
)

import fprior_jax as fp

WHOLE = SHORT | {"batch_size": None}
RANDOM = np.random.default_rng(1)


def rows_mesh(names=("rows",)):
    shape = [3 if name == "rows" else 1 for name in names]
    return jax.make_mesh(shape, names, devices=jax.devices("cpu")[:3])


def test_full_batches_give_the_draws_of_one_device_whatever_the_rows_carry():
    options = WHOLE | {"x": X[:23], "y": Y[:23], "likelihood": fp.likelihoods.Gaussian()}
    options |= {"mask": np.arange(23) % 5 > 0, "sample_weight": RANDOM.uniform(0.5, 2, 23)}
    options |= {"censored": np.arange(23) % 4 == 0, "y_std": RANDOM.uniform(0, 0.3, 23)}
    options["prior"] = fp.priors.hierarchical(LINEAR, gibbs_every=25)
    found = sample(mesh=rows_mesh(("rows", "chains")), **options)
    assert_trees_close(found, sample(**options), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
def test_minibatches_are_exact_even_if_the_shares_disagree(is_weighted):
    x = RANDOM.normal(size=(200, 2))
    y = x @ [1.0, -0.5] + 2 * (np.arange(200) % 3) + NOISE * RANDOM.normal(size=200)
    weights = RANDOM.choice([0, 1, 1, 5], 200) if is_weighted else np.ones(200)
    options = LONG | {"num_burnin": 4000, "num_draws": 300, "batch_size": 16}
    options |= {"sample_weight": weights} if is_weighted else {}
    posterior = sample(x=x, y=y, mesh=rows_mesh(), **options)
    assert_moments(
        posterior, *exact_posterior(*(np.repeat(a, weights.astype(int), 0) for a in (x, y)))
    )


@pytest.mark.slow
def test_nuts_is_exact_on_rows_that_do_not_divide():
    options = {"num_chains": 12, "num_burnin": 150, "num_draws": 600, "thinning": 1}
    nuts = fp.samplers.from_blackjax("nuts")
    posterior = sample(x=X[:22], y=Y[:22], sampler=nuts, mesh=rows_mesh(), **options)
    assert_moments(posterior, *exact_posterior(X[:22], Y[:22]))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_share_may_be_empty_and_a_batch_that_holds_a_share_takes_it_whole(shuffle):
    mask = np.isin(np.arange(24), (7, 20))
    found = sample(mask=mask, shuffle=shuffle, mesh=rows_mesh(), **SHORT)
    assert_trees_close(found.params, sample(mask=mask, shuffle=shuffle, **SHORT).params, 1e-3)


@pytest.mark.slow
def test_rows_are_shared_under_jit_vmap_and_set_mesh():
    def params(x, mask, mesh):
        return sample(x=x, mask=mask, mesh=mesh, **WHOLE).params

    mask, jitted = np.arange(24) > 3, jax.jit(params, static_argnums=2)
    keyed = jax.vmap(lambda key: sample(key, mask=mask, mesh=rows_mesh(), **WHOLE).params)
    found = [jitted(X, mask, rows_mesh()), lane(jax.device_get(keyed(KEY[None])), 0)]
    with jax.set_mesh(rows_mesh()):
        found += jax.device_get([params(X, mask, rows_mesh()), jitted(X, mask, rows_mesh())])
    assert_trees_close(found, [params(X, mask, None)] * 4, 1e-3)


@pytest.mark.parametrize(("batch_size", "expected"), [(None, 201), (30, 10)])
def test_a_device_computes_only_its_share_of_the_features_and_of_a_batch(batch_size, expected):
    featured, stepped = set(), set()

    class Watched(fp.networks.Wrapper):
        def features(self, x):
            featured.add(len(x))
            return super().features(x)

        def outputs(self, params, features):
            stepped.add(len(features))
            return super().outputs(params, features)

    x, options = RANDOM.normal(size=(601, 2)), SHORT | {"batch_size": batch_size}
    parts = Watched(LINEAR), PRIOR, LIKELIHOOD, x, x[:, 0]
    fp.sample_posterior(KEY, *parts, mesh=rows_mesh(), **options)
    assert max(featured) == 201
    assert expected in stepped
    assert max(stepped) == 201  # which a check traces


def test_a_likelihood_that_needs_every_row_is_refused():
    class ByRow(fp.likelihoods.Likelihood):
        def log_prob(self, params, outputs, y):
            return -np.linspace(1, 2, 24) * (outputs - y)[:, 0] ** 2

    with pytest.raises(ValueError, match=r'mesh has an axis "rows".*another name'):
        sample(likelihood=ByRow(), mesh=rows_mesh(), **WHOLE)
