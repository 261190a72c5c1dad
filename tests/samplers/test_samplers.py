from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    KEY,
    LONG,
    SHORT,
    X,
    Y,
    assert_mean,
    assert_moments,
    assert_trees_close,
    coefficients,
    exact_posterior,
    sample,
)

import fprior_jax as fp
from fprior_jax._run import driver
from fprior_jax.samplers import HMC, SGHMC, Gradient, from_blackjax

PRECISION = np.linspace(1, 30, 48, dtype=np.float32)


def gradient(position):
    return -PRECISION * position


@pytest.mark.optimised
@pytest.mark.parametrize("noise_every", [1, SGHMC().noise_every])
@pytest.mark.parametrize("temperature", [1.0, 0.25])
def test_exact_mean_and_variance_on_a_conjugate_model(noise_every, temperature):
    sampler = SGHMC(temperature=temperature, noise_every=noise_every)
    mean, covariance = exact_posterior()
    assert_moments(sample(sampler=sampler, **LONG), mean, temperature * covariance)


@pytest.mark.optimised
def test_exact_with_minibatches():
    assert_moments(
        sample(batch_size=12, sampler=SGHMC(0.01, 0.03, memory=None), **LONG | {"thinning": 200}),
        *exact_posterior(),
    )


@pytest.mark.optimised
def test_exact_with_the_clipping_that_fit_uses():
    assert_moments(sample(sampler=SGHMC(clip=10), **LONG), *exact_posterior())


@pytest.mark.optimised
def test_no_chain_resonates_with_the_noise_on_a_sharp_posterior():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = x @ [1.0, -0.5] + 0.1 * random.normal(size=300)
    options = {"num_chains": 32, "num_draws": 200, "batch_size": None}
    posterior = sample(likelihood=fp.likelihoods.Gaussian(0.1), x=x, y=y, **options)
    mean, covariance = exact_posterior(x, y, 0.1)
    assert_moments(posterior, mean, covariance)
    # Each chain alone, allowing for an ESS of a quarter of its draws.
    spreads = coefficients(posterior.params).std(axis=1) / np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(spreads, 1, atol=4 / np.sqrt(2 * 50))


def test_a_subclass_goes_on_from_the_state_of_sghmc_with_the_same_steps():
    class Own(SGHMC):
        pass

    options = SHORT | {
        "num_chains": 2,
        "num_burnin": 0,
        "state": sample(num_chains=2, **SHORT).state,
    }
    ours, own = (sample(sampler=kind(), **options) for kind in (SGHMC, Own))
    assert_trees_close(own.params, ours.params, 1e-3)


def test_a_guard_saves_a_chain_whose_posterior_grows_stiffer():
    def variance(sampler, key):
        def step(state, key):
            stiffness = jnp.where(state.count < 500, 1, 400)
            return (
                new := sampler.step(key, state, lambda x: stiffness * gradient(x))
            ), new.position

        state = sampler.tune(key, sampler.init(key, jnp.zeros(48)), gradient, 500)
        state, draws = jax.lax.scan(step, state, jax.random.split(key, 6000))
        # A stable step of s gives 1 / (1 - s^2 precision / 4) times the true variance.
        kicks = 400 * PRECISION * state.scale**2 / 4
        return 400 * jnp.mean(PRECISION * draws[3000:] ** 2 * (1 - kicks)), kicks.max()

    each = jax.jit(jax.vmap(variance, (None, 0)))
    sampler, keys = SGHMC(0.05, clip=10, guard=1e9), jax.random.split(KEY, 16)
    assert np.all(each(sampler, keys)[1] > 1)
    variances, kicks = each(sampler.replace(guard=6.0), keys)
    assert_mean(variances, 1, precision=0.1)
    assert np.all(kicks < 0.25)


def test_hmc_is_exact_and_goes_on_with_other_data():
    options = LONG | {"sampler": HMC(), "num_burnin": 150, "num_draws": 300, "thinning": 1}
    posterior = sample(**options)
    assert_moments(posterior, *exact_posterior())
    assert not posterior.sample_stats["diverging"].any()
    options |= {"num_burnin": 0, "y": Y + 0.3, "state": posterior.state}
    assert_moments(sample(**options), *exact_posterior(X, Y + 0.3))


def test_hmc_finds_scales_that_differ_widely_and_crosses_a_narrow_ridge():
    spreads, sampler = np.array([0.01, 1.0, 1.0, 5.0]), HMC()
    correlations = np.eye(4) + 0.99 * np.diag([0, 1, 0], 1) + 0.99 * np.diag([0, 1, 0], -1)
    precision = np.linalg.inv(correlations) / spreads / spreads[:, None]
    grad_fn = Gradient(lambda theta: -theta @ precision @ theta / 2)

    def chain(key):
        def step(state, key):
            return (new := sampler.step(key, state, grad_fn)), new.position

        state = sampler.tune(key, sampler.init(key, jnp.zeros(4)), grad_fn, 150)
        return jax.lax.scan(step, state, jax.random.split(key, 350))[1][150:]

    draws = jax.jit(jax.vmap(chain))(jax.random.split(KEY, 96)) / spreads
    assert_mean(draws.mean(axis=1), 0, precision=0.1)
    assert_mean(np.einsum("cdi,cdj->cij", draws, draws) / 200, correlations, precision=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (from_blackjax(blackjax.sgld, step_size=3e-4), {"thinning": 300}),
        (
            from_blackjax(blackjax.sghmc, step_size=2.3e-3, num_integration_steps=60),
            {"thinning": 3, "num_burnin": 100},
        ),
        (from_blackjax(blackjax.nuts), {"thinning": 1}),
        (from_blackjax("mclmc", desired_energy_var=1e-4), {"thinning": 5}),
    ],
    ids=["sgld", "sghmc", "nuts", "mclmc"],
)
def test_stock_kernels_are_exact_on_a_conjugate_model(sampler, options):
    posterior = sample(sampler=sampler, **LONG | {"num_burnin": 3000} | options)
    mean, covariance = exact_posterior()
    assert_moments(posterior, mean, covariance)
    if not sampler.exact:
        cold = sample(
            sampler=sampler.replace(temperature=0.25), **LONG | {"num_burnin": 3000} | options
        )
        assert_moments(cold, mean, 0.25 * covariance)
    else:  # adapted, and ready to go on with other data
        assert np.all(posterior.state.sampler.settings["step_size"] > 0.05)
        options = LONG | options | {"num_burnin": 0, "y": Y + 0.3, "state": posterior.state}
        assert_moments(sample(sampler=sampler, **options), *exact_posterior(X, Y + 0.3))


@pytest.mark.parametrize("k", [1, 3])
def test_steps_agree_with_the_equations_in_numpy(k):
    h, a, temperature, num_burnin = 0.05, 0.1, 0.5, 4
    sampler = SGHMC(h, a, temperature, noise_every=k, memory=None)
    theta = np.linspace(-1, 2, 48)
    state = sampler.tune(KEY, sampler.init(KEY, jnp.asarray(theta)), gradient, num_burnin)
    step = jax.jit(lambda key, state: sampler.step(key, state, gradient))
    v, tau, mean, square, s = 0.0, 1.0, 1.0, 1.0, h

    for number, key in enumerate(jax.random.split(KEY, 8)):
        g, z = gradient(theta), np.asarray(jax.random.normal(key, (48,)))
        if k == 1:
            v = (1 - a) * v + np.sqrt(2 * a * temperature) * s * z
        elif number % k == 0:
            rho = (1 - a) ** k
            v = rho * v + np.sqrt(temperature * (1 - rho**2)) * s * z
        if number < num_burnin:
            r, tau = 1 / (tau + 1), tau + 1 - tau * mean**2 / square
            mean, square = mean + r * (g - mean), square + r * (g**2 - square)
            s = h * square**-0.25
        v = v + s**2 * g
        theta = theta + v
        state = step(key, state)
        np.testing.assert_allclose(state.position, theta, atol=1e-5)
        np.testing.assert_allclose(state.velocity, v, atol=1e-5)


def test_the_fast_loop_equals_repeated_steps_even_when_lanes_differ():
    sampler, keys = SGHMC(noise_every=(2, 6)), jax.random.split(KEY, 30)

    def both(count, num_burnin):
        state = sampler.init(KEY, jnp.ones(48))._replace(count=count, num_burnin=num_burnin)
        slow = jax.lax.fori_loop(2, 29, lambda i, s: sampler.step(keys[i], s, gradient), state)
        return slow, sampler._run(keys, state, lambda i: gradient, 2, 29)

    assert_trees_close(*jax.jit(jax.vmap(both))(np.array([0, 1, 6]), np.array([9, 0, 19])), 1e-5)


def test_a_coordinate_with_no_gradient_stays_finite():
    sampler = SGHMC(memory=2)
    state = sampler.tune(KEY, sampler.init(KEY, jnp.ones(2)), jnp.zeros_like, 500)
    state = jax.lax.fori_loop(0, 500, lambda _, s: sampler.step(KEY, s, jnp.zeros_like), state)
    assert np.isfinite(state.position).all()


@pytest.mark.slow
def test_a_users_own_sampler_needs_no_base_class():
    class State(NamedTuple):
        position: dict
        key: jax.Array

    class Langevin:
        def init(self, key, position):
            return State(position, key)

        def step(self, key, state, grad_fn):
            sgld = blackjax.sgld(lambda position, _: grad_fn(position))
            return State(sgld.step(key, state.position, None, 3e-4), key)

    assert_moments(sample(sampler=Langevin(), **LONG | {"thinning": 300}), *exact_posterior())


def test_stock_kernels_explain_misuse():
    with pytest.raises(ValueError, match="algorithm must be one of"):
        from_blackjax(blackjax.hmc)
    with pytest.raises(ValueError, match="each option of nuts"):
        from_blackjax("nuts", temperature=0.5)
    nuts = from_blackjax("nuts")
    state = nuts.init(KEY, jnp.ones(2))
    with pytest.raises(TypeError, match=r"fp\.samplers\.Gradient"):
        nuts.tune(KEY, state, gradient, 100)
    with pytest.raises(ValueError, match=r"call sampler\.tune"):
        nuts.step(KEY, state, Gradient(jnp.sum))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_divergent_transitions_are_warned_about_and_exported(monkeypatch):
    def run(step_size, **options):
        sampler = from_blackjax("nuts", step_size=step_size)
        return sample(sampler=sampler, num_burnin=0, num_chains=2, **options)

    with pytest.warns(fp.FitWarning, match="divergent transition before .* target_acceptance_rate"):
        each = run(0.4, num_draws=21, thinning=1).sample_stats["diverging"]
    assert 0 < each.mean() < 1
    monkeypatch.setattr(driver, "_CALL_SECONDS", 0)  # calls then end between two draws
    with pytest.warns(fp.FitWarning):
        thinned = fp.to_arviz(run(0.4, num_draws=7, thinning=3)).sample_stats["diverging"]
    np.testing.assert_array_equal(thinned, each.reshape(2, 7, 3).any(axis=2))
    assert not run(0.01, num_draws=7, thinning=3).sample_stats["diverging"].any()


def test_nuts_that_never_moves_is_reported_as_divergence():
    sampler = fp.samplers.from_blackjax("nuts", step_size=1e3)
    with pytest.raises(fp.DivergenceError, match="step_size"):
        sample(sampler=sampler, num_burnin=0, num_draws=40, thinning=1, num_chains=2)


def test_the_step_shrinks_linearly_through_the_burn_in():
    sampler, steps = SGHMC(0.01, anneal=5.0), []
    state, step = (
        sampler.tune(KEY, sampler.init(KEY, np.ones(48)), gradient, 8),
        jax.jit(SGHMC.step, static_argnums=3),
    )
    for _ in range(10):
        state = step(sampler, KEY, state, gradient)
        steps.append(state.scale[0] * state.moments.square[0] ** 0.25)
    np.testing.assert_allclose(steps, np.r_[np.linspace(0.045, 0.01, 8), 0.01, 0.01], rtol=1e-5)


def test_a_clipped_gradient_moves_as_one_of_the_limits_size_does():
    def moved(sampler, force):
        state = sampler.init(KEY, np.zeros(2, np.float32))
        return sampler.step(KEY, state, lambda _: np.float32(force)).position

    np.testing.assert_allclose(moved(SGHMC(clip=10), [-1e6, 3]), moved(SGHMC(), [-10, 3]))


def test_a_gibbs_step_sees_the_position_that_is_in_step_with_the_velocity():
    sampler = SGHMC()
    before = sampler.init(KEY, np.ones(48, np.float32))
    after = sampler.step(KEY, before, gradient)
    midway = (before.position + after.position) / 2
    np.testing.assert_allclose(sampler._handover(after), midway, atol=1e-6)
