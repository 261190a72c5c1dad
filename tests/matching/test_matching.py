import warnings
from typing import NamedTuple

import _methods
import jax
import numpy as np
import optax
import pytest
from helpers import KEY, LINEAR, PRIOR, assert_trees_close, lane

import fprior_jax as fp
from fprior_jax.distances import KL, Energy, GaussianWasserstein, Wasserstein

# A linear network with weight scale 2 and bias scale 0.5 is exactly this GP.
TARGET = fp.targets.GP(fp.kernels.Linear(variance=2.0**2 / 2) + 0.5**2)
POINTS = fp.measurement.fixed(np.random.default_rng(0).uniform(-0.7, 0.7, size=(8, 2)))
SMALL_CRITIC = Wasserstein(hidden=(16,), num_critic_steps=2)


def match(key=KEY, prior=PRIOR, target=TARGET, points=POINTS, **options):
    defaults = {"distance": SMALL_CRITIC, "num_steps": 10, "check": False}
    return fp.match_prior(key, LINEAR, prior, target, points, **defaults | options)


@pytest.mark.parametrize(
    "distance",
    [pytest.param(Wasserstein(), marks=pytest.mark.slow), Energy(), GaussianWasserstein()],
    ids=type,
)
def test_recovers_a_linear_networks_known_scales(distance):
    matched = match(distance=distance, num_steps=200, num_samples=128)
    # The last steps pool about 10 x 128 draws, and a standard deviation from n has a relative
    # error of 1 / sqrt(2 n) on each side.
    margin = 4 * np.sqrt(2 / (2 * 10 * 128))
    assert_trees_close(matched.prior.scales["Dense_0/kernel"] / 2.0, 1.0, margin / 2)
    assert_trees_close(matched.prior.scales["Dense_0/bias"] / 0.5, 1.0, margin / 2)
    assert matched.history.shape == (200,)
    assert matched.history[-20:].mean() < matched.history[0] / 2


def test_the_exp_link_reaches_far_scales():
    target = fp.targets.GP(fp.kernels.Linear(variance=200.0**2 / 2) + 50.0**2)
    prior = fp.priors.gaussian(LINEAR, link="exp")
    scales = match(
        prior=prior, target=target, distance=Energy(), num_steps=200, num_samples=128
    ).prior.scales
    np.testing.assert_allclose(list(scales.values()), [50, 200], rtol=4 * np.sqrt(1 / 1280))


def test_the_same_key_repeats_and_new_values_do_not_recompile(compiled):
    first, other_key = match(), jax.random.key(1)
    compiled.clear()
    assert_trees_close(match(), first, 0)
    other = match(
        other_key,
        fp.priors.gaussian(fp.networks.mlp(2, ()), 3),
        fp.targets.GP(fp.kernels.Linear(2, 3) + 1),
        fp.measurement.fixed(np.ones((8, 2))),
        learning_rate=0.01,
        num_steps=30,
    )
    assert compiled["programs"] == 0
    assert not np.allclose(np.asarray(other.history)[:10], first.history)


def test_runs_under_jit_and_vmap_over_keys_lengthscales_and_data():
    def run(key, lengthscale, x):
        target = fp.targets.GP(fp.kernels.RBF(lengthscale))
        result = match(
            key, target=target, points=fp.measurement.around_data(x, size=6), num_steps=3
        )
        return result.prior.scales, result.history

    args = (
        jax.random.split(KEY),
        np.array([0.3, 1.0]),
        np.random.default_rng(0).normal(size=(2, 9, 2)),
    )
    batched = jax.jit(jax.vmap(run))(*args)
    assert_trees_close(lane(batched, 1), run(*lane(args, 1)), 2e-3)


def test_runs_in_float64_with_an_old_style_key():
    with jax.enable_x64():
        matched = match(jax.random.PRNGKey(0), num_steps=10)
        assert {leaf.dtype.name for leaf in jax.tree.leaves((matched.prior, matched.history))} == {
            "float64"
        }
        assert matched.prior.scales["Dense_0/kernel"] > 0.7


def test_the_authors_schedule_continues_from_a_state_as_if_unbroken():
    distance = Wasserstein(
        hidden=(8,), num_critic_steps=3, restart=True, optimizer=optax.adagrad(0.02)
    )
    options = {"distance": distance, "optimizer": optax.rmsprop(0.05)}
    half = match(**options)
    assert_trees_close(
        match(state=half.state, **options).prior, match(num_steps=20, **options).prior, 0
    )
    with pytest.raises(ValueError, match="state comes from a run with other settings"):
        match(state=half.state)


def test_init_and_step_are_the_loop():
    matcher = fp.Matcher(LINEAR, PRIOR, TARGET, POINTS, distance=SMALL_CRITIC)
    state, step = jax.jit(matcher.init)(KEY), jax.jit(matcher.step)
    for number in range(10):
        state, _ = step(jax.random.fold_in(KEY, number + 2), state, number / 10)
    assert_trees_close(matcher.tuned_prior(state), match().prior, 1e-3)


@pytest.mark.slow
def test_kl_collapses_unless_it_stops_early():
    start = fp.priors.gaussian(LINEAR, 6.0)
    collapsed = match(prior=start, distance=KL(patience=None), num_steps=400)
    stopped = match(prior=start, distance=KL(), num_steps=150)
    assert collapsed.prior.scales["Dense_0/kernel"] < 0.3
    assert 1 < stopped.prior.scales["Dense_0/kernel"] < 3
    assert stopped.state.step < 150
    assert stopped.history[-1] < collapsed.history[-1] / 2
    narrower = fp.targets.GP(fp.kernels.Linear(variance=0.02) + 0.01)
    again = match(prior=start, target=narrower, distance=KL(), num_steps=150, state=stopped.state)
    assert again.prior.scales["Dense_0/kernel"] < stopped.prior.scales["Dense_0/kernel"] / 2


def test_kl_refuses_a_target_without_a_density():
    with pytest.raises(ValueError, match="HierarchicalGP, which has no density"):
        match(target=fp.targets.vague_gp(2), distance=KL())


def test_a_noise_output_is_left_out():
    network = fp.networks.mlp(2, (), num_outputs=2)
    shapes = []

    class Spy(Energy):
        def loss(self, state, draws, target_draws, target, x):
            shapes.append((draws.shape, target_draws.shape, x.shape))
            return super().loss(state, draws, target_draws, target, x)

    parts = network, fp.priors.gaussian(network), TARGET, fp.measurement.uniform(-1, 1, size=5)
    jax.eval_shape(lambda: fp.match_prior(KEY, *parts, distance=Spy(), num_outputs=1))
    assert set(shapes) == {((64, 5, 1), (64, 5, 1), (5, 2))}  # scalar bounds cover both inputs


def test_a_users_own_prior_and_target_need_no_base_class():
    class Shifted(NamedTuple):
        mean: float

        def sample(self, key):
            return jax.tree.map(lambda leaf: leaf + self.mean, PRIOR.sample(key))

        def log_prob(self, params):
            return PRIOR.log_prob(jax.tree.map(lambda leaf: leaf - self.mean, params))

    class Planes:
        def sample(self, key, x, num_samples, num_outputs=1):
            return fp.sample_functions(key, LINEAR, Shifted(3.0), x, num_samples)

    options = {"distance": Energy(), "num_steps": 100, "frame": False}
    tuned = match(prior=Shifted(0.0), target=Planes(), **options).prior
    assert isinstance(tuned, Shifted)
    assert abs(tuned.mean - 3) < 4 * 0.7 * np.sqrt(2 / 640)


def test_divergence_is_reported():
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        match(
            learning_rate=1e30,
            prior=PRIOR.replace(scales=jax.tree.map(lambda s: s / 10, PRIOR.scales)),
        )


@pytest.mark.slow
def test_tuning_a_hierarchical_prior_moves_it_to_the_target():
    prior = fp.priors.hierarchical(LINEAR)
    tuned = match(prior=prior, distance=Energy(), num_steps=200, num_samples=128).prior
    before, after = (_methods.energy_to_target(LINEAR, p, TARGET, POINTS) for p in (prior, tuned))
    assert after < before / 5
    assert tuned.shapes["Dense_0/bias"] > 1  # lighter tails, as the target is Gaussian


@pytest.mark.slow
@pytest.mark.parametrize("name", ["boston", "concrete"])
def test_default_matching_cuts_the_energy_distance_on_real_inputs(uci, name):
    data = uci(name)
    x = (data.x - data.x.mean(axis=0)) / data.x.std(axis=0)
    network, target = fp.networks.mlp(x.shape[1]), fp.targets.vague_gp(x.shape[1])
    prior, points = fp.priors.gaussian(network), fp.measurement.around_data(x)
    tuned = fp.match_prior(KEY, network, prior, target, points).prior
    before, after = (_methods.energy_to_target(network, p, target, points) for p in (prior, tuned))
    print(f"{name}: {before:.3f} -> {after:.3f}")
    assert after < 0.15 * before


@pytest.mark.slow
def test_a_deep_network_that_stays_flat_is_warned_about_and_the_remedy_works():
    network, target = fp.networks.mlp(1, (8,) * 14), fp.targets.GP(fp.kernels.RBF())
    points, prior = np.linspace(-3, 3, 10), fp.priors.gaussian(network)
    with pytest.warns(RuntimeWarning, match="flat.*1.5 for weights"):
        fp.match_prior(KEY, network, prior, target, points, distance=Energy(), num_steps=20)
    prior = fp.priors.gaussian(network, {p: 0.2 if "bias" in p else 1.5 for p in prior.scales})
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        fp.match_prior(KEY, network, prior, target, points, distance=Energy(), num_steps=20)


def test_a_result_that_is_further_off_than_the_start_gives_way_to_it():
    right = fp.priors.gaussian(LINEAR, {"Dense_0/kernel": 2.0, "Dense_0/bias": 0.5})
    wild = {"prior": right, "distance": Energy(), "num_steps": 1, "learning_rate": 3.0}
    assert abs(match(**wild).prior.scales["Dense_0/kernel"] - 2) > 1
    kept = match(**wild, check=True)
    assert_trees_close(kept.prior.scales, right.scales)
    inside = jax.jit(lambda key: match(key, **wild, check=True).prior.scales)(KEY)
    assert_trees_close(inside, right.scales)


def test_a_miss_gets_a_warning_that_names_the_remedy():
    options = {"distance": Energy(), "num_steps": 100, "check": True}
    with warnings.catch_warnings(action="error"):
        match(**options)
    with pytest.warns(fp.FitWarning, match="misses the target.*correct_prior"):
        match(target=fp.targets.GP(fp.kernels.RBF(0.1)), **options)
