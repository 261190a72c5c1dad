"""`Matcher`, `match_prior` under `jit`, and a user's own prior all keep the target's mean."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_mean

import fprior_jax as fp

NETWORK, POINTS = fp.networks.mlp(1, (16,)), np.linspace(-2, 2, 8)[:, None]
PRIOR, TARGET = fp.priors.gaussian(NETWORK), fp.targets.GP(fp.kernels.RBF(), mean=3.0)
OPTIONS = {"distance": fp.distances.Energy()}


class Isotropic(fp.Component):
    log_scale: float = 0.0

    def sample(self, key):
        return jax.tree.map(lambda leaf: jnp.exp(self.log_scale) * leaf, PRIOR.sample(key))

    def log_prob(self, params):
        standard = jax.tree.map(lambda leaf: leaf / jnp.exp(self.log_scale), params)
        return PRIOR.log_prob(standard) - NETWORK.layout.size * self.log_scale


def called(prior=PRIOR, target=TARGET, points=POINTS):
    return fp.match_prior(KEY, NETWORK, prior, target, points, **OPTIONS).prior


def stepped():
    matcher = fp.Matcher(NETWORK, PRIOR, TARGET, POINTS, **OPTIONS)
    state, step = matcher.init(KEY), jax.jit(matcher.step)
    for number in range(100):
        state = step(jax.random.fold_in(KEY, number + 2), state, number / 100)[0]
    return matcher.tuned_prior(state)


FORMS = {
    "stepped": stepped,
    "closed over": jax.jit(called),
    "traced": lambda: jax.jit(called)(PRIOR, TARGET, POINTS),
    "own prior": lambda: called(Isotropic()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_targets_mean_and_the_spread_of_the_plain_call(form):
    found, plain = (
        fp.sample_functions(KEY, NETWORK, p, POINTS, 2000) for p in (FORMS[form](), called())
    )
    assert_mean(found, 3, precision=0.15)
    if form == "own prior":  # its one scale cannot follow the other's four
        assert 0.8 < found.std() < 1.2
    else:
        np.testing.assert_allclose(found, plain, atol=0.01)


def test_a_distance_that_takes_a_key_gets_a_new_one_at_each_step():
    class Noisy(fp.distances.Distance):
        def loss(self, state, draws, wanted, target, x, *, key):
            return jnp.mean(draws**2), jax.random.uniform(key)

    history = fp.match_prior(
        KEY, NETWORK, PRIOR, TARGET, POINTS, distance=Noisy(), num_steps=50
    ).history
    assert len(np.unique(history)) == 50
    assert_mean(history, 0.5)
