import jax
import numpy as np
import pytest
from helpers import KEY, LINEAR, PRIOR, PRIOR_VARIANCE, X, assert_mean, coefficients, design
from scipy import stats

import fprior_jax as fp
from fprior_jax._core import numerics

SCALES = {"Dense_0/kernel": 3.0, "Dense_0/bias": 0.5}
STDS = np.array([3 / 2**0.5, 3 / 2**0.5, 0.5])
# InverseGamma(a, b) variances give a t with 2a degrees of freedom and squared scale b / a.
CASES = {
    "gaussian": (fp.priors.gaussian(LINEAR, SCALES), stats.norm(0, STDS)),
    "laplace": (fp.priors.laplace(LINEAR, SCALES), stats.laplace(0, STDS)),
    "hierarchical": (
        fp.priors.hierarchical(LINEAR, shape=2.0, rate={k: 2 * v**2 for k, v in SCALES.items()}),
        stats.t(4, 0, STDS),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_the_stated_law_per_unit_of_fan_in(name):
    prior, law = CASES[name]
    draws = coefficients(jax.jit(jax.vmap(prior.sample))(jax.random.split(KEY, 5000)))
    assert stats.kstest(law.cdf(draws), "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", CASES)
def test_log_prob_agrees_with_scipy(name):
    prior, law = CASES[name]
    params = PRIOR.sample(KEY)
    values = coefficients(params)
    expected = law.logpdf(values).sum()
    if name == "hierarchical":  # the two weights share a variance
        expected = stats.multivariate_t(shape=np.diag(STDS[:2] ** 2), df=4).logpdf(values[:2])
        expected += law.logpdf(values)[2]
    np.testing.assert_allclose(jax.jit(prior.log_prob)(params), expected, rtol=1e-5)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_a_gibbs_step_draws_from_the_conjugate_inverse_gamma(temperature):
    prior, params = fp.priors.hierarchical(LINEAR, shape=1.5, rate=0.7), PRIOR.sample(KEY)
    draw = jax.jit(jax.vmap(lambda key: prior.conditional(key, params, temperature).scales))
    variances = draw(jax.random.split(KEY, 5000))["Dense_0/kernel"] ** 2
    squares = 2 * np.sum(coefficients(params)[:2] ** 2)  # in units of fan-in
    law = stats.invgamma((1.5 + 1 + 1) / temperature - 1, scale=(0.7 + squares / 2) / temperature)
    assert stats.kstest(variances, law.cdf).pvalue > 1e-3


def test_a_linear_networks_functions_have_the_closed_form_covariance():
    draws = np.asarray(fp.sample_functions(KEY, LINEAR, PRIOR, X[:3], 20_000))
    assert draws.shape == (20_000, 3, 1)
    assert_mean(draws * draws.swapaxes(1, 2), design(X[:3]) * PRIOR_VARIANCE @ design(X[:3]).T)


def test_the_flat_prior_refuses_to_be_drawn_from():
    with pytest.raises(ValueError, match="nothing can be drawn"):
        fp.priors.uniform(LINEAR).sample(KEY)


@pytest.mark.parametrize("budget", [1, 4, 6])
def test_work_in_pieces_has_the_same_value_and_gradient(budget):
    def total(scale, budget):
        parts = numerics.in_pieces(lambda rows: jax.numpy.sin(scale * rows), X[:7], 1, budget)
        return (parts * X[7:14]).sum()

    run = jax.jit(jax.value_and_grad(total), static_argnums=1)
    np.testing.assert_allclose(run(2.0, budget), run(2.0, 100), rtol=1e-5)


def test_a_changed_plain_object_is_not_served_stale_code():
    class Stretched:
        factor = 1.0

        def sample(self, key):
            return jax.tree.map(lambda leaf: self.factor * leaf, PRIOR.sample(key))

        log_prob = None

    prior = Stretched()
    before = fp.sample_functions(KEY, LINEAR, prior, X, 2)
    prior.factor = 5.0
    np.testing.assert_allclose(fp.sample_functions(KEY, LINEAR, prior, X, 2), 5 * before, atol=1e-5)
