"""A corrected network has the target's mean and covariance, and the exact GP's posterior."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import KEY, LEVELS, TIMES, assert_mean, assert_trees_close, draws_of, stated
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as known

import fprior_jax as fp
from fprior_jax.kernels import RBF, Matern32

NETWORK = fp.networks.mlp(1, (8,))
PRIOR = fp.priors.gaussian(NETWORK, 2.0)
TARGET, KERNEL = fp.targets.GP(Matern32(2.0, 4.0), 3.0), 4.0 * known.Matern(2.0, nu=1.5)
POINTS, NOISE = fp.measurement.around_data(TIMES), fp.likelihoods.Gaussian(0.1)
NEW = np.array([0.3, 1.1, 5.0, 9.4, 12.0, 500.0])  # in the data, in the gap, and beyond
BRIEF = {"num_chains": 2, "num_burnin": 50, "num_draws": 4, "thinning": 5}
quiet = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x):
        h = nn.Dense(8, name="inlet")(x)
        return nn.Dense(1, name="outlet")(nn.LayerNorm()(h + nn.gelu(nn.Dense(8)(h))))


@pytest.fixture(scope="module")
def corrected():
    return fp.correct_prior(KEY, NETWORK, PRIOR, TARGET, POINTS)


def assert_moments(found, x, mean, covariance, outputs=slice(None)):
    """The correction took 16,384 draws, so its own error is a third of this test's."""
    draws = fp.sample_functions(jax.random.key(1), found.network, found.prior, x, 2000)
    centred = np.asarray(draws[..., outputs], float).reshape(2000, -1) - mean
    size = np.sqrt(np.diag(covariance))
    assert_mean(centred / size, 0, precision=0.15)
    products = centred[:, :, None] * centred[:, None]
    assert_mean(products / np.outer(size, size), covariance / np.outer(size, size), precision=0.3)


def test_the_moments_are_the_targets_in_the_data_in_a_gap_and_far_away(corrected):
    assert_moments(corrected, NEW, 3.0, KERNEL(NEW[:, None]))
    assert 0.1 < corrected.share < 0.9


def test_the_share_is_the_variance_that_the_networks_own_weights_explain():
    """A line carries all of a linear kernel that it may, and a hundredth of that if it is faint."""
    line, target = fp.networks.mlp(1, ()), fp.targets.GP(fp.kernels.Linear() + 1.0)
    shares = [
        fp.correct_prior(KEY, line, fp.priors.gaussian(line, scale), target, POINTS).share
        for scale in (3.0, 0.1)
    ]
    np.testing.assert_allclose(shares, [0.9, 0.01], rtol=4.5 * (2 / 16_384) ** 0.5)


class Leaning:
    """A user's prior, whose functions have a mean of their own."""

    def sample(self, key):
        return jax.tree.map(lambda leaf: leaf + 1, PRIOR.sample(key))

    def log_prob(self, params):
        return PRIOR.log_prob(jax.tree.map(lambda leaf: leaf - 1, params))


def _frozen():
    network = fp.networks.freeze(NETWORK, PRIOR.sample(KEY), sample="Dense_1")
    return network, fp.priors.laplace(network)


def _nnx():
    rngs = nnx.Rngs(0)
    module = nnx.Sequential(nnx.Linear(1, 8, rngs=rngs), jnp.sin, nnx.Linear(8, 1, rngs=rngs))
    network = fp.networks.from_flax(module, TIMES[:, None])
    return network, fp.priors.hierarchical(network, shape=8.0, rate=8.0)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [lambda: (NETWORK, Leaning()), _frozen, _nnx])
def test_any_network_and_prior_serve_and_keep_their_own_tree(parts):
    network, prior = parts()
    found = fp.correct_prior(KEY, network, prior, TARGET, POINTS)
    assert_moments(found, NEW, 3.0, KERNEL(NEW[:, None]))
    posterior = fp.sample_posterior(KEY, found.network, found.prior, NOISE, TIMES, LEVELS, **BRIEF)
    own = found.network.own(posterior.draw())
    assert jax.tree.structure(own) == jax.tree.structure(prior.sample(KEY))
    assert np.isfinite(network.apply(own, NEW)).all()


class Walks:
    """Two Brownian motions of other sizes, with a correlation of 0.6. It can only be drawn from."""

    def sample(self, key, x, num_samples, num_outputs=1):
        factor = jnp.linalg.cholesky(1 + jnp.minimum(x, x.T) + 1e-4 * jnp.eye(len(x)))
        walks = factor @ jax.random.normal(key, (num_samples, len(x), 2))
        return walks @ jnp.array([[1.0, 6.0], [0.0, 8.0]]) + jnp.array([0.0, 20.0])


def _targets():
    x, slopes = TIMES[::6], np.random.default_rng(0).normal(size=300)
    lengthscales = 2 * np.exp(0.5 * stats.norm.ppf((np.arange(999) + 0.5) / 999))
    averaged = np.mean([known.RBF(own)(x[:, None]) for own in lengthscales], axis=0)
    pinned = GaussianProcessRegressor(known.RBF(2.0), alpha=0.01, optimizer=None).fit([[5]], [2])
    return {
        "outputs": (TARGET, 2, 3.0, np.kron(KERNEL(x[:, None]), np.eye(2))),
        "tied outputs": (
            Walks(),
            2,
            np.tile([0, 20], len(x)),
            np.kron(1 + np.minimum.outer(x, x), [[1, 6], [6, 100]]),
        ),
        "hierarchical": (
            fp.targets.HierarchicalGP(RBF(2.0), spread={"lengthscale": 0.5}),
            1,
            0.0,
            averaged,
        ),
        "known value": (
            fp.targets.GP(RBF(2.0)).condition([5.0], [2.0], 0.1),
            1,
            *pinned.predict(x[:, None], return_cov=True),
        ),
        "curves": (
            fp.targets.from_examples(TIMES, np.outer(slopes, 1 + TIMES)),
            1,
            slopes.mean() * (1 + x),
            slopes.var() * np.outer(1 + x, 1 + x),
        ),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", _targets())
def test_any_target_with_two_moments_serves(name):
    target, count, mean, covariance = _targets()[name]
    network = fp.networks.mlp(1, (8,), count + 1)  # the last output, for the noise, is left alone
    prior = fp.priors.gaussian(network)
    found = fp.correct_prior(KEY, network, prior, target, TIMES, num_outputs=count)
    assert_moments(found, TIMES[::6], mean, covariance, slice(count))
    params = found.prior.sample(KEY)
    both = found.network.apply(params, NEW), network.apply(found.network.own(params), NEW)
    np.testing.assert_allclose(both[0][:, -1], both[1][:, -1], atol=1e-5)


def test_the_density_is_that_of_the_draws(corrected):
    """Stein's identity: under its own draws, a density's slope along the draw averages -size."""
    prior = corrected.prior

    def slope(key):
        params = prior.sample(key)
        products = jax.tree.map(jnp.vdot, jax.grad(prior.log_prob)(params), params)
        return jnp.array([sum(jax.tree.leaves(products[part])) for part in products])

    slopes = jax.jit(jax.vmap(slope))(jax.random.split(KEY, 4000))
    added = corrected.network.layout.size - NETWORK.layout.size
    assert_mean(slopes, [-added, -NETWORK.layout.size], precision=3)


def test_it_passes_through_jit_vmap_and_files_under_the_networks_own_names(corrected, tmp_path):
    @jax.jit
    def draw(found, key):
        return fp.sample_functions(key, found.network, found.prior, NEW, 2)

    keys = jax.random.split(KEY)
    expected = jax.vmap(draw, (None, 0))(corrected, keys)[1]
    fp.save(tmp_path / "found.npz", corrected)
    for found in (fp.load(tmp_path / "found.npz"), pickle.loads(pickle.dumps(corrected))):
        np.testing.assert_allclose(draw(found, keys[1]), expected, atol=1e-4)
    # The prior brings its correction to the network that it was made from.
    alone = fp.sample_functions(keys[1], NETWORK, corrected.prior, NEW, 2)
    np.testing.assert_allclose(alone, expected, atol=1e-4)
    params = corrected.prior.sample(KEY)
    assert params["params"]["Dense_0"]["kernel"].shape == (1, 8)
    assert_trees_close(corrected.prior.scales, PRIOR.scales)


def assert_near_the_gp(prediction, x=TIMES, y=LEVELS, at=NEW):
    """The mean within 0.2 standard deviations, and the width within 15%, as root mean squares."""
    exact = GaussianProcessRegressor(KERNEL, alpha=0.01, optimizer=None).fit(x[:, None], y - 3)
    mean, std = exact.predict(at[:, None], return_std=True)
    draws = draws_of(prediction)
    assert np.sqrt(np.mean(((draws.mean(axis=0) - 3 - mean) / std) ** 2)) < 0.2
    assert np.sqrt(np.mean((draws.std(axis=0) / std - 1) ** 2)) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "solve",
    [
        lambda *parts: fp.sample_posterior(*parts, num_draws=100),
        lambda *parts: fp.sample_posterior(*parts, num_draws=100, batch_size=10),
        lambda *parts: fp.laplace_posterior(*parts, num_draws=400),
    ],
    ids=["SGHMC", "minibatches", "Laplace"],
)
def test_the_posterior_is_the_exact_gps(corrected, solve):
    parts = corrected.network, corrected.prior, NOISE, TIMES, LEVELS
    assert_near_the_gp(solve(KEY, *parts).predict(NEW))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
def test_fit_corrects_a_users_network_and_its_model_goes_on(tmp_path):
    network = fp.networks.from_flax(Normed(), TIMES[:, None])
    model = stated(TARGET, network=network, likelihood=NOISE)
    assert_near_the_gp(model.predict(NEW))
    assert f"carries {model.prior.share:.0%}" in " ".join(model.summary().split())
    assert model.posterior.params["params"]["inlet"]["kernel"].shape[2:] == (1, 8)

    fp.save(tmp_path / "model.npz", model)
    loaded = fp.load(tmp_path / "model.npz", network=network)
    np.testing.assert_allclose(loaded.predict(NEW).mean(), model.predict(NEW).mean(), atol=1e-5)
    x, y = np.r_[TIMES, 499.0, 501.0], np.r_[LEVELS, 7.0, 7.5]
    assert_near_the_gp(loaded.refit(KEY, x, y, progress=False).predict(NEW), x, y)

    again = stated(None, prior=model.prior, match=False, likelihood=NOISE, network=network)
    assert_near_the_gp(again.predict(NEW))
    starts = {"init": model.posterior.draw(), "likelihood": NOISE, "network": network}
    assert_near_the_gp(stated(TARGET, x, y, **starts).predict(NEW), x, y)
    with pytest.warns(fp.FitWarning, match="state"):
        fp.fit(KEY, x, y, recipe=model.recipe, state=model.posterior.state, progress=False)


@pytest.mark.slow
def test_a_corrected_prior_keeps_its_units_in_fit(corrected):
    parts = {"network": NETWORK, "prior": corrected.prior, "likelihood": NOISE}
    assert_near_the_gp(stated(None, **parts, match=False).predict(NEW))


def test_a_corrected_prior_never_replaces_a_different_network(corrected):
    other = fp.networks.mlp(1, (8,), activation="relu")
    recipe = fp.choose_recipe(TIMES, LEVELS, network=other, prior=corrected.prior, target=TARGET)
    assert recipe.network.module.activation == "relu"
    with pytest.raises(ValueError, match="another network"):
        fp.sample_functions(KEY, other, corrected.prior, NEW, 1)
    with pytest.raises(ValueError, match="corrected network"):
        NETWORK.apply(corrected.prior.sample(KEY), NEW)


@pytest.mark.slow
def test_offsets_that_float32_would_blur_change_nothing():
    target = fp.targets.GP(TARGET.kernel, 1e6 + 3)
    model = stated(target, TIMES + 1e7, LEVELS + 1e6, hidden=(8,), likelihood=NOISE)
    prediction = model.predict(NEW + 1e7)
    assert_near_the_gp(prediction.replace(units=None, values=prediction.functions - 1e6))
    assert not model.diagnostics.fidelity.misses


@pytest.mark.slow
@quiet
def test_data_that_the_kernel_cannot_follow_bring_in_the_networks_own_detail():
    x = np.random.default_rng(0).normal(size=(600, 6))
    y = np.sign(x[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=600)
    parts = fp.targets.GP(RBF(3.0)), x[:300], y[:300]
    model, exact = stated(*parts, hidden=(16, 16)), stated(*parts)
    assert np.median(model.network.trust(model.posterior.params)) > 0.5
    gains = model.predict(x[300:]).log_prob(y[300:]) - exact.predict(x[300:]).log_prob(y[300:])
    assert gains.mean() > 4.5 * gains.std() / np.sqrt(len(gains))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"correct": False}, False),
        ({"return_to_prior": False}, False),
        ({"monotonic": {0: 1}}, False),
        ({"target": fp.targets.vague_gp(1)}, False),
    ],
)
def test_only_a_free_network_under_a_stated_target_is_corrected(options, expected):
    recipe = fp.choose_recipe(TIMES, LEVELS, **{"target": TARGET, "hidden": (4,)} | options)
    assert ("correction" in repr(recipe)) == expected


def test_mistakes_are_named():
    monotone = fp.networks.monotone(NETWORK, {0: 1})
    with pytest.raises(ValueError, match=r"monotone.*matched prior"):
        fp.correct_prior(KEY, monotone, fp.priors.gaussian(monotone), TARGET, POINTS)
    with pytest.raises(TypeError, match="host code"):
        jax.jit(lambda key: fp.correct_prior(key, NETWORK, PRIOR, TARGET, POINTS))(KEY)
    with pytest.raises(ValueError, match="num_outputs is 2"):
        fp.correct_prior(KEY, NETWORK, PRIOR, TARGET, POINTS, num_outputs=2)
    with pytest.warns(fp.FitWarning, match="correct"):
        fp.choose_recipe(TIMES, LEVELS, target=TARGET, correct=True, monotonic={0: 1})
