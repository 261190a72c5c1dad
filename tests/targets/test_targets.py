import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_mean
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

import fprior_jax as fp
from fprior_jax.kernels import RBF, Linear, Matern32, Periodic

POINTS = np.array([[0.0, 0.0], [0.5, 1.0], [2.0, -1.0], [-3.0, 0.5]])


def products(draws):
    draws = np.asarray(draws).reshape(len(draws), -1)
    return draws[:, :, None] * draws[:, None, :]


def test_gp_draws_have_the_stated_mean_and_covariance_in_independent_outputs():
    target = fp.targets.GP(Matern32(1.5, 2.0), mean=lambda x: 2 * x[:, 0])
    residuals = target.sample(KEY, POINTS, 20_000, num_outputs=2) - 2 * POINTS[:, :1]
    assert residuals.shape == (20_000, 4, 2)
    assert_mean(residuals, 0)
    assert_mean(products(residuals), np.kron(2 * reference.Matern(1.5, nu=1.5)(POINTS), np.eye(2)))


@pytest.mark.parametrize("draws_per_kernel", [1, 4])
def test_vague_gp_has_the_covariance_of_the_papers_hyperpriors(draws_per_kernel):
    target = fp.targets.vague_gp(2).replace(draws_per_kernel=draws_per_kernel)
    # Each input's factor of the RBF kernel, averaged over its lengthscale by quadrature.
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    gaps = POINTS[:, None, :, None] - POINTS[None, :, :, None]
    factors = np.exp(-0.5 * (gaps / (2 * np.exp(nodes))) ** 2) @ weights / weights.sum()
    independent_blocks = products(target.sample(KEY, POINTS, 48_000)).reshape(-1, 8, 4, 4).mean(1)
    assert_mean(independent_blocks, np.exp(0.1 + 0.5) * factors.prod(axis=-1), precision=0.2)


def test_spread_by_name_holds_the_other_parameters_fixed():
    target = fp.targets.HierarchicalGP(RBF(variance=2.0), spread={"lengthscale": 1.0})
    draws = target.sample(KEY, POINTS, 20_000)
    assert_mean(draws**4, 3 * 2.0**2, precision=2)  # Gaussian marginals


@pytest.mark.parametrize(
    "kernel", [RBF(), RBF(1e4, 1e6), RBF(0.01, 1e-8), Periodic(), Linear(), Linear() * RBF(10.0)]
)
def test_draws_are_finite_and_smooth_in_float32_on_close_and_repeated_points(kernel):
    x = np.repeat(np.linspace(0, 1, 250), 2)
    draws = np.asarray(fp.targets.GP(kernel).sample(KEY, x, 50))
    assert draws.dtype == np.float32
    assert np.isfinite(draws).all()
    # Jitter may be as large as the factorisation's own rounding error, about n^1.5 eps.
    jitter = 500**1.5 * np.finfo(np.float32).eps * np.mean(kernel.diagonal(x))
    assert np.var(draws[:, ::2] - draws[:, 1::2]) < 2 * jitter


def test_two_batched_targets_in_one_program_do_not_deadlock():
    def draw(lengthscale):
        x = np.linspace(0, 1, 100)
        return [fp.targets.GP(kind(lengthscale)).sample(KEY, x, 2) for kind in (RBF, Matern32)]

    batched = jax.jit(jax.vmap(draw))(np.linspace(0.1, 1, 64))
    np.testing.assert_allclose(batched[1][0], draw(0.1)[1], atol=0.01)


def test_a_kernel_that_is_no_covariance_is_reported():
    class Distance(fp.kernels.Kernel):
        def evaluate(self, x, z):
            return 1 + jnp.sum((x - z) ** 2)

    with pytest.raises(ValueError, match="positive definite"):
        fp.targets.GP(Distance()).sample(KEY, POINTS, 2)


def test_log_prob_agrees_with_scipy():
    functions = np.random.default_rng(0).normal(size=(3, 4, 2))
    normal = stats.multivariate_normal(np.full(4, 0.5), reference.RBF()(POINTS))
    expected = normal.logpdf(functions.swapaxes(1, 2)).sum(axis=1)
    np.testing.assert_allclose(
        fp.targets.GP(RBF(), 0.5).log_prob(POINTS, functions), expected, rtol=1e-4
    )


def test_exact_regression_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 2)), random.normal(size=30)
    theirs = GaussianProcessRegressor(1.5 * reference.RBF(0.8), alpha=0.09, optimizer=None).fit(
        x, y
    )
    mean, covariance = theirs.predict(POINTS, return_cov=True)
    normal = stats.norm(mean, np.sqrt(np.diag(covariance) + 0.09))

    ours = fp.targets.GP(RBF(0.8, 1.5)).condition(x, y, noise_std=0.3)
    prediction = ours.predict(POINTS)
    np.testing.assert_allclose(prediction.mean(), mean, atol=1e-3)
    np.testing.assert_allclose(prediction.epistemic_std(), np.sqrt(np.diag(covariance)), atol=1e-3)
    np.testing.assert_allclose(prediction.std(), normal.std(), atol=1e-3)
    np.testing.assert_allclose(prediction.interval(0.8), normal.interval(0.8), atol=1e-3)
    np.testing.assert_allclose(prediction.log_prob(y[:4]), normal.logpdf(y[:4]), rtol=2e-3)
    assert_mean(products(ours.sample(KEY, POINTS, 10_000) - mean[:, None]), covariance)

    def evidence(logs):
        kernel = RBF(jnp.exp(logs[1]), jnp.exp(logs[0]))
        return fp.targets.GP(kernel).condition(x, y, 0.3).log_evidence()

    value, gradient = jax.jit(jax.value_and_grad(evidence))(theirs.kernel_.theta)
    expected = theirs.log_marginal_likelihood(theirs.kernel_.theta, eval_gradient=True)
    np.testing.assert_allclose([value, *gradient], [expected[0], *expected[1]], rtol=2e-3)


@pytest.mark.parametrize(
    "fn",
    [
        lambda key, x, **unused: jax.random.normal(key) * x[:, 0],
        lambda key, x, num_samples: jax.random.normal(key, (num_samples, 1)) * x[:, 0],
    ],
)
def test_from_sampler_draws_outputs_independently(fn):
    draws = fp.targets.from_sampler(fn).sample(KEY, [1.0, 2.0], 5000, num_outputs=2)
    assert_mean(products(draws), np.kron([[1, 2], [2, 4]], np.eye(2)))


def test_from_sampler_checks_the_shape():
    with pytest.raises(ValueError, match="fn gave draws of shape"):
        fp.targets.from_sampler(lambda key, x: x[0]).sample(KEY, POINTS, 3)


def test_exact_regression_stays_exact_where_float32_could_not():
    x = np.linspace(0, 100, 400)
    theirs = GaussianProcessRegressor(
        reference.DotProduct(0, "fixed") + reference.RBF(3.0), alpha=0.05**2, optimizer=None
    )
    _, std = theirs.fit(x[:, None], np.sin(x)).predict(x[::9, None], return_std=True)
    ours = fp.targets.GP(Linear() + RBF(3.0)).condition(x, np.sin(x), 0.05)
    np.testing.assert_allclose(ours.predict(x[::9]).epistemic_std(), std, rtol=1e-3)
    assert_mean(
        (ours.sample(KEY, x[::9], 2000) - ours.predict(x[::9]).functions[0]) ** 2, std[:, None] ** 2
    )
