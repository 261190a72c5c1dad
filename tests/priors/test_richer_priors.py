"""Flows, tuned hierarchies, scales for each input, and learned activations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    LONG,
    NOISE,
    X,
    Y,
    assert_mean,
    coefficients,
    design,
    sample,
)
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import fprior_jax as fp
from fprior_jax.networks import _activations

ENERGY = {"distance": fp.distances.Energy(), "num_samples": 256, "num_steps": 200}
POINTS = fp.measurement.fixed(np.random.default_rng(0).normal(size=(8, 2)))
WIDE = fp.networks.mlp(1, (200,), activation="learned")


def bent(prior, seed=0):
    """A prior with every tunable number moved at random."""
    generator = np.random.default_rng(seed)
    free = jax.tree.map(lambda v: v + generator.normal(size=np.shape(v)), prior._free())
    return prior._with_free(free)


@pytest.mark.parametrize("seed", range(2))
def test_a_flows_density_is_that_of_its_change_of_variables(seed, monkeypatch):
    network = fp.networks.mlp(4, (), 5)
    prior = bent(fp.priors.flow(KEY, network, per_input=True), seed)
    assert list(prior.spreads) == ["Dense_0/kernel"]
    noise = np.random.default_rng(seed).normal(size=25).astype(np.float32)

    def draw(noise):
        monkeypatch.setattr(jax.random, "normal", lambda *_: noise)
        return prior.sample(KEY)

    jacobian = jax.jit(jax.jacfwd(lambda noise: ravel_pytree(draw(noise))[0]))(noise)
    expected = stats.norm.logpdf(noise).sum() - np.linalg.slogdet(np.asarray(jacobian, float))[1]
    assert jax.jit(lambda z: prior.log_prob(draw(z)))(noise) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "prior",
    [
        bent(fp.priors.flow(KEY, LINEAR)),
        fp.priors.hierarchical(LINEAR, shape=1.5, rate=0.05, per_input=True, gibbs_every=1),
    ],
    ids=["flow", "variance for each input"],
)
@pytest.mark.slow
def test_the_posterior_is_the_one_that_importance_sampling_gives(prior):
    draws = coefficients(jax.jit(jax.vmap(prior.sample))(jax.random.split(KEY, 300_000)))
    weights = special.softmax(stats.norm(draws @ design(X[:8]).T, NOISE).logpdf(Y[:8]).sum(axis=1))
    assert 1 / np.sum(weights**2) > 10_000
    posterior = sample(prior=prior, x=X[:8], y=Y[:8], sampler=fp.samplers.SGHMC(0.03), **LONG)
    found = coefficients(posterior.params)
    assert_mean(found.mean(axis=1), weights @ draws, precision=0.05)
    assert_mean((found**2).mean(axis=1), weights @ draws**2, precision=0.1)


def test_a_variance_for_each_input_makes_each_row_a_t():
    network = fp.networks.mlp(2, (), 3)
    prior = fp.priors.hierarchical(network, rate={"Dense_0/kernel": [1.0, 4.0]}, per_input=True)
    params = fp.priors.gaussian(network).sample(KEY)
    layer = params["params"]["Dense_0"]
    rows = zip([*layer["kernel"], layer["bias"]], (0.5, 2, 1), strict=True)
    expected = sum(stats.multivariate_t(shape=s * np.eye(3), df=2).logpdf(w) for w, s in rows)
    assert prior.log_prob(params) == pytest.approx(expected, rel=1e-5)


def test_matching_recovers_a_scale_for_each_input():
    target = fp.targets.GP(fp.kernels.Linear([0.5, 2.0], 0.5) + 1)
    prior = fp.priors.gaussian(LINEAR, per_input=True)
    matched = fp.match_prior(KEY, LINEAR, prior, target, POINTS, **ENERGY).prior
    # The last steps pool about 10 x 256 draws a side, and the smaller scale shows the less.
    np.testing.assert_allclose(matched.scales["Dense_0/kernel"], [[2], [0.5]], atol=8 / 2560**0.5)
    again = fp.priors.gaussian(LINEAR, matched.scales)
    assert again.log_prob(prior.sample(KEY)) == pytest.approx(matched.log_prob(prior.sample(KEY)))


@pytest.mark.parametrize("kind", ["hierarchical", "flow"])
@pytest.mark.slow
def test_matching_finds_heavy_tails_that_a_gaussian_cannot_have(kind):
    target = fp.targets.from_sampler(lambda key, x: jnp.full(len(x), jax.random.t(key, 3.0)))
    start = (
        fp.priors.flow(KEY, LINEAR) if kind == "flow" else fp.priors.hierarchical(LINEAR, shape=9)
    )
    matched = fp.match_prior(KEY, LINEAR, start, target, np.zeros((1, 2)), **ENERGY).prior
    sizes = np.abs(fp.sample_functions(KEY, LINEAR, matched, np.zeros((1, 2)), 20_000))
    middle, far = np.quantile(sizes, [0.5, 0.98])
    assert middle == pytest.approx(stats.t(3).ppf(0.75), rel=4 * 1.2 * (2 / 2560) ** 0.5)
    assert far / middle > (3.45 + 5.94) / 2  # nearer to the t's ratio than to the Gaussian's


def test_the_learned_family_is_its_formula():
    z, weights = np.linspace(-40, 40, 1001), np.random.default_rng(0).normal(size=7)
    waves = [np.cos(k * z) + np.sin(k * z) for k in (1, 2, 3, 4)]
    expected = weights @ [z / 8, np.tanh(z), z.clip(0) / 8, *waves] / np.linalg.norm(weights)
    with jax.enable_x64():
        np.testing.assert_allclose(_activations.learned(z, weights), expected, atol=1e-7)


def learned(kernel):
    parts = fp.priors.gaussian(WIDE), fp.targets.GP(kernel), fp.measurement.uniform(-3, 3)
    return fp.match_prior(KEY, WIDE, *parts, distance=fp.distances.GaussianWasserstein()).prior


@pytest.mark.slow
@pytest.mark.parametrize("kind", [fp.kernels.RBF, fp.kernels.Matern32])
def test_a_learned_activation_gives_the_targets_covariance(kind):
    grid = np.linspace(-3, 3, 50)
    for kernel in (kind(0.4), kind(1.0)):
        draws = fp.sample_functions(jax.random.key(1), WIDE, learned(kernel), grid, 10_000)
        error = np.linalg.norm(np.cov(draws[..., 0].T) - kernel(grid))
        assert error < 0.15 * np.linalg.norm(kernel(grid))


@pytest.mark.slow
def test_a_periodic_target_carries_a_season_three_periods_past_the_data():
    def season(x):
        return np.sin(2 * np.pi * x) + 0.5 * np.cos(4 * np.pi * x)

    x, later = np.linspace(-3, 0, 60), np.linspace(2, 3, 40)
    y, prior = (
        season(x) + 0.1 * np.random.default_rng(0).normal(size=60),
        learned(fp.kernels.Periodic()),
    )
    parts = WIDE, prior, fp.likelihoods.Gaussian(0.1)
    posterior = fp.sample_posterior(KEY, *parts, x, y, batch_size=None, num_chains=2)
    assert fp.metrics.rmse(posterior.predict(later), season(later)) < 0.1  # the noise's size
    coefficients = posterior.params["params"]["Activate_0"]["coefficients"]
    assert np.all(coefficients == prior.sample(KEY)["params"]["Activate_0"]["coefficients"])
    assert not np.allclose(coefficients, _activations.FIRST_COEFFICIENTS)


def test_a_comparison_gives_the_closed_forms_and_a_plot():
    target = fp.targets.GP(fp.kernels.Linear(variance=0.5) + 1)
    priors = {"same": fp.priors.gaussian(LINEAR), "$double$": fp.priors.gaussian(LINEAR, 2.0)}
    result = fp.compare_priors(KEY, LINEAR, priors, target, POINTS, num_samples=300, num_sets=10)
    error = 4.5 / np.sqrt(3000)
    assert result["$double$"]["std_ratio"] == pytest.approx(2, rel=error)
    assert result["$double$"]["covariance_error"] == pytest.approx(3, rel=3 * error)
    assert result["same"]["std_ratio"] == pytest.approx(1, rel=error)
    assert abs(result["same"]["energy"]) < 0.05 * result["$double$"]["energy"]
    assert "target itself" in repr(result)
    assert len(result.plot().collections) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.priors.gaussian(LINEAR, per_input="head"), "per_input must be one of"),
        (lambda: fp.priors.gaussian(fp.networks.cnn((8, 8)), per_input=True), "Give their path"),
        (lambda: fp.priors.laplace(LINEAR, {"Dense_0/kernel": [1, 2, 3]}, per_input=True), "2 inp"),
        (lambda: fp.priors.flow(LINEAR, LINEAR), "key must be"),
        (lambda: fp.map_estimate(KEY, WIDE, fp.priors.flow(KEY, WIDE), LIKELIHOOD, Y, Y), "pole"),
        (lambda: fp.compare_priors(KEY, LINEAR, {}, None, POINTS), "at least one prior"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
