"""A stated GP under Gaussian noise, against scikit-learn's exact one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import (
    KEY,
    LEVELS,
    QUERIES,
    SMOOTH,
    TIMES,
    assert_gaussian,
    assert_mean,
    assert_same,
    draws_of,
    stated,
)
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import fprior_jax as fp
from fprior_jax import kernels as k
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import GP

pytestmark = pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
NOISE = Gaussian(0.1)


class Brownian(k.Kernel):
    def evaluate(self, x, z):
        return jnp.prod(jnp.minimum(jnp.abs(x), jnp.abs(z)) * (x * z > 0))


def brownian(x, z, gamma):
    return np.prod(np.minimum(abs(x), abs(z)) * (x * z > 0))


KERNELS = {
    "RBF": (k.RBF(1.5), sk.RBF(1.5)),
    "Matern12": (k.Matern12(2.0, 3.0), 3.0 * sk.Matern(2.0, nu=0.5)),
    "Matern32 + Linear": (k.Matern32() + k.Linear(), sk.Matern(nu=1.5) + sk.DotProduct(0, "fixed")),
    "Matern52 x RationalQuadratic + Constant": (
        k.Matern52(3.0) * k.RationalQuadratic(2.0, alpha=0.5) + 2.0,
        sk.Matern(3.0, nu=2.5) * sk.RationalQuadratic(2.0, 0.5) + 2.0,
    ),
    "own": (Brownian(), sk.PairwiseKernel(metric=brownian)),
    "RBF x Periodic": (k.RBF(20.0) * k.Periodic(6.0), sk.RBF(20.0) * sk.ExpSineSquared(1.0, 6.0)),
}


def reference(kernel, x=TIMES, y=LEVELS, noise=0.1):
    regressor = GaussianProcessRegressor(kernel, alpha=noise**2, optimizer=None)
    return regressor.fit(x.reshape(len(x), -1), y)


def assert_exact(prediction, mean, spread):
    """The promise: the mean within 0.1 standard deviations, and the width within 5%."""
    assert np.sqrt(np.mean(((prediction.mean() - mean) / spread) ** 2)) < 0.1
    np.testing.assert_allclose(prediction.epistemic_std(), spread, rtol=0.05)


@pytest.fixture(scope="module")
def model():
    return stated(likelihood=NOISE)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("RBF", "own") else pytest.param(name, marks=pytest.mark.slow)
        for name in KERNELS
    ],
)
def test_the_posterior_is_the_exact_gps_in_the_data_in_a_gap_and_far_away(name):
    (ours, theirs), queries = KERNELS[name], QUERIES + 0.01
    prediction = stated(GP(ours, 0.5), likelihood=NOISE).predict(queries)
    mean, spread = reference(theirs, y=LEVELS - 0.5).predict(queries[:, None], return_std=True)
    assert_exact(prediction, mean + 0.5, spread)
    exact = stats.norm(mean + 0.5, np.hypot(spread, 0.1))
    np.testing.assert_allclose(prediction.cdf(exact.ppf(0.9)), 0.9, atol=0.01)
    assert_mean(((draws_of(prediction) - mean - 0.5) / spread) ** 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "inputs"), [("RBF", 5), ("Matern12", 2), ("own", 3)])
def test_it_is_exact_on_two_thousand_rows_of_several_inputs(name, inputs):
    random, (ours, theirs) = np.random.default_rng(inputs), KERNELS[name]
    x = random.uniform(0.5, 4, (300 if name == "own" else 2000, inputs))
    y, queries = np.sin(x).sum(axis=1), random.uniform(-2, 8, (100, inputs))
    prediction = stated(GP(ours), x, y, likelihood=NOISE).predict(queries)
    assert_exact(prediction, *reference(theirs, x, y).predict(queries, return_std=True))


def test_whole_draws_have_the_exact_gps_covariance_in_a_gap_and_a_forecast(model):
    rows = [8, 9, 10, 11, 20, 21, 23]
    exact = reference(sk.RBF(1.5)).predict(QUERIES[rows, None], return_cov=True)
    assert_gaussian(draws_of(model.predict(QUERIES))[:, rows], *exact)


@pytest.mark.parametrize(
    ("shift", "scale", "level", "size"), [(1e6, 1.0, 1e7, 1.0), (1e-3, 1e-4, 0.0, 1e-5)]
)
def test_the_units_do_not_matter(shift, scale, level, size):
    x, y = shift + scale * TIMES, level + size * LEVELS
    target = GP(k.RBF(1.5 * scale, size**2), level)
    prediction = stated(target, x, y, likelihood=Gaussian(0.1 * size)).predict(
        shift + scale * QUERIES
    )
    mean, spread = reference(sk.RBF(1.5)).predict(QUERIES[:, None], return_std=True)
    assert_exact(prediction, level + size * mean, size * spread)


def test_with_standardize_it_is_the_gp_on_the_standardised_data():
    x, y = 50 + 7 * TIMES, 300 + 20 * LEVELS
    model = stated(GP(k.RBF(0.4)), x, y, likelihood=NOISE, standardize=True)
    prediction = model.predict(50 + 7 * QUERIES)
    exact = reference(sk.RBF(0.4 * TIMES.std()), y=(y - y.mean()) / y.std())
    mean, spread = exact.predict(QUERIES[:, None], return_std=True)
    assert_exact(prediction, y.mean() + y.std() * mean, y.std() * spread)


@pytest.mark.parametrize("size", [1.0, 1e4])
def test_an_inferred_noise_has_the_posterior_of_a_quadrature(size):
    model = stated(GP(k.RBF(1.5, size**2)), y=size * LEVELS)
    assert type(model.recipe.likelihood) is Gaussian
    logs = np.linspace(-5, 1, 200)
    evidence = [reference(sk.RBF(1.5), noise=s).log_marginal_likelihood() for s in np.exp(logs)]

    def log_prior(log):
        return model.recipe.likelihood.log_prior({"log_noise": jnp.array([log])})

    weights = np.exp(np.array(evidence) + jax.vmap(log_prior)(logs + np.log(size)))
    found = np.log(model.hyperparameters["noise_std"].ravel() / size)
    assert_mean(found, np.average(logs, weights=weights), precision=0.05)


def test_a_known_value_pins_every_draw_and_the_rest_is_the_exact_gp():
    model = stated(SMOOTH.condition([5.0, 12.0], [-0.7, 2.0], 1e-3), likelihood=NOISE)
    queries = np.r_[5.0, 12.0, QUERIES[2:]]
    for prediction in (model.predict(queries), model.prior_predictive(KEY, queries)):
        assert np.abs(draws_of(prediction)[:, :2] - [-0.7, 2]).max() < 5e-3
    noise = np.r_[1e-3, 1e-3, np.full(30, 0.1)]
    exact = reference(sk.RBF(1.5), np.r_[5, 12, TIMES], np.r_[-0.7, 2, LEVELS], noise)
    assert_exact(model.predict(queries), *exact.predict(queries[:, None], return_std=True))


def test_a_mean_function_and_several_targets():
    def mean(x):
        return jnp.hstack([3 * x, -x])

    y = np.column_stack([LEVELS + 3 * TIMES, 2 * LEVELS - TIMES])
    prediction = stated(GP(k.RBF(1.5), mean), y=y, likelihood=NOISE).predict(QUERIES)
    centre, spread = reference(sk.RBF(1.5)).predict(QUERIES[:, None], return_std=True)
    expected = np.column_stack([centre + 3 * QUERIES, 2 * centre - QUERIES])
    assert_exact(prediction, expected, np.column_stack([spread, spread]))


def test_where_the_inducing_points_run_out_the_user_is_told_and_intervals_still_cover():
    random, x = np.random.default_rng(0), np.random.default_rng(1).uniform(0, 50, 600)
    f = np.linalg.cholesky(sk.Matern(nu=0.5)(x[:, None])) @ random.normal(size=600)
    y = f + 0.1 * random.normal(size=600)
    recipe = fp.choose_recipe(x[:300], y[:300], target=GP(k.Matern12()), likelihood=NOISE)
    recipe = recipe.replace(matching=recipe.matching.replace(max_size=20))
    with pytest.warns(fp.FitWarning) as caught:
        model = fp.fit(KEY, x[:300], y[:300], recipe=recipe)
    assert "The inducing points ran out" in str(caught[0].message)
    assert fp.metrics.coverage(model.predict(x[300:]), y[300:]) > 0.9 - 3 * np.sqrt(0.09 / 300)


def test_what_too_few_inducing_points_miss_counts_as_noise():
    network = fp.networks.from_target(GP(k.Matern12()), TIMES, noise_std=0.1, max_units=3)
    basis, kernel = network, sk.Matern(nu=0.5)
    basis = basis.replace(inducing_points=basis.inducing_points[:3])
    points = np.asarray(basis.origin + basis.inducing_points, float)
    cross = kernel(TIMES[:, None], points)
    carried = cross @ np.linalg.solve(kernel(points), cross.T)
    expected = carried @ np.linalg.solve(carried + np.diag(1.01 - np.diag(carried)), LEVELS)
    posterior = fp.last_layer_posterior(KEY, basis, NOISE, TIMES, LEVELS)
    np.testing.assert_allclose(posterior.predict(TIMES).mean(), expected, atol=1e-4)


def test_a_smoother_kernel_needs_fewer_inducing_points_and_the_summary_says_what_was_done(model):
    sizes = [
        fp.networks.from_target(GP(k.RBF(scale)), TIMES, noise_std=0.1).sizes[0]
        for scale in (5.0, 1.5)
    ]
    assert sizes[0] < sizes[1] / 2
    summary = " ".join(model.summary().split())
    assert f"{sizes[1]} basis functions shaped by the target's kernel" in summary
    assert "the draws are exact" in summary


def test_a_draw_is_one_function_whatever_is_predicted_with_it(model):
    forward, backward = (draws_of(model.predict(x)) for x in (QUERIES, QUERIES[::-1] * 1.0))
    np.testing.assert_allclose(forward, backward[:, ::-1], atol=1e-5)
    alone = model.network.apply(model.posterior.draw(0, 0), QUERIES[:, None])
    np.testing.assert_allclose(alone[:, 0], forward[0], atol=1e-4)


def test_it_predicts_under_jit_vmap_and_grad(model):
    @jax.jit
    def slope(model, time):
        return jax.grad(lambda time: model.predict(time[None]).mean()[0])(time)

    exact = reference(sk.RBF(1.5))
    above, below = (exact.predict(QUERIES[:, None] + step) for step in (1e-5, -1e-5))
    slopes = jax.vmap(slope, (None, 0))(model, QUERIES)
    np.testing.assert_allclose(slopes, (above - below) / 2e-5, atol=2e-3)


def test_it_saves_and_pickles_whole(model, tmp_path):
    fp.save(tmp_path / "model.npz", model)
    assert_same(fp.load(tmp_path / "model.npz"), model)
    assert_same(pickle.loads(pickle.dumps(model)), model)


def test_load_asks_for_a_target_of_the_users_own_that_prediction_needs(tmp_path):
    target = GP(Brownian(), 0.5)
    model = stated(target, likelihood=NOISE)
    fp.save(tmp_path / "model.npz", model)
    with pytest.raises((TypeError, ValueError), match="target="):
        fp.load(tmp_path / "model.npz")
    loaded = fp.load(tmp_path / "model.npz", target=target)
    np.testing.assert_array_equal(loaded.predict(QUERIES).mean(), model.predict(QUERIES).mean())


def test_what_released_programs_read_of_a_model_is_there(model):
    assert model.history[-1] < model.history[0] / 100
    assert all(scale == 1 for scale in model.prior.scales.values())
    assert np.isfinite(model.prior.log_prob(model.posterior.draw()))
    assert all(leaf.shape[:2] == (8, 50) for leaf in jax.tree.leaves(model.posterior.params))
    assert not model.posterior.diverged.any()
    rows = QUERIES[[0, 2, 9, 21, 28]]
    draws = fp.sample_functions(KEY, model.network, model.prior, rows, 2000)[..., 0]
    assert_gaussian(np.asarray(draws)[:, :4], 0, sk.RBF(1.5)(rows[:4, None]))
    assert_mean(draws[:, 4] ** 2, 1)


@pytest.mark.slow
def test_sghmc_continues_from_the_exact_draws_and_keeps_their_law(model):
    parts = model.network, model.prior, NOISE, TIMES, LEVELS
    options = {"state": model.posterior.state, "batch_size": None, "thinning": 500}
    functions = np.asarray(fp.sample_posterior(KEY, *parts, **options).predict(QUERIES).functions)
    mean, spread = reference(sk.RBF(1.5)).predict(QUERIES[:, None], return_std=True)
    scores = (functions[..., 0] - mean) / spread
    assert_mean(scores.mean(axis=(1, 2)), 0, precision=0.2)
    assert_mean(np.mean(scores**2, axis=(1, 2)), 1, precision=0.2)


def test_the_parts_alone_give_what_fit_gives(model):
    network = fp.networks.from_target(SMOOTH, TIMES, noise_std=0.1)
    prediction = fp.last_layer_posterior(KEY, network, NOISE, TIMES, LEVELS).predict(QUERIES)
    np.testing.assert_allclose(prediction.mean(), model.predict(QUERIES).mean(), atol=1e-4)
    with pytest.raises(TypeError, match="from_target"):
        fp.last_layer_posterior(KEY, fp.networks.mlp(1), NOISE, TIMES, LEVELS)


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        (lambda x, z: jnp.sum(jnp.abs(x - z)), "not positive semi-definite"),
        (lambda x, z: jnp.exp(-jnp.sum((x - 2 * z) ** 2)), "not symmetric"),
        (lambda x, z: jnp.sqrt(jnp.sum(x * z) - 30), "not finite"),
    ],
)
def test_a_kernel_that_is_no_covariance_is_refused(evaluate, message):
    class Wrong(k.Kernel):
        def evaluate(self, x, z):
            return evaluate(x, z)

    with pytest.raises(ValueError, match=message):
        stated(GP(Wrong()), likelihood=NOISE)


@pytest.mark.slow
def test_mauna_loa_is_forecast_as_the_exact_gp_forecasts_it():
    import beliefs

    x, y, target, noise = beliefs.mauna_loa()
    known = x[:, 0] < 1992
    ours = stated(target, x[known], y[known]).predict(x[~known])
    exact = target.condition(x[known], y[known], noise).predict(x[~known])
    assert fp.metrics.rmse(ours, y[~known]) == pytest.approx(0.79, abs=0.01)
    scores = [float(fp.metrics.nll(own, y[~known])) for own in (ours, exact)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_models_prior_serves_another_fit_and_matching(model):
    again = stated(None, prior=model.prior, match=False, prior_only=True)
    assert_mean(draws_of(again.predict(QUERIES)) ** 2, 1)
    options = {"distance": fp.distances.Energy(), "num_steps": 30}
    larger, points = GP(k.RBF(1.5, 4.0)), fp.measurement.fixed(TIMES)
    matched = fp.match_prior(KEY, model.network, model.prior, larger, points, **options)
    assert matched.prior.scales["Dense_0/kernel"] == pytest.approx(2, rel=0.2)


def test_noiseless_data_give_no_warning_and_a_forgotten_mean_gives_one():
    for target in (SMOOTH, fp.targets.HierarchicalGP(SMOOTH.kernel)):
        assert fp.metrics.rmse(stated(target, y=np.sin(TIMES)).predict(TIMES), np.sin(TIMES)) < 1e-4
    with pytest.warns(fp.FitWarning, match="target's mean"):
        stated(y=300 + LEVELS)


FRAME = pd.DataFrame({"a": TIMES, "b": LEVELS})
SWAPPED = FRAME[["b", "a"]]


@pytest.mark.parametrize(
    "options",
    [
        {"target": SMOOTH.condition(SWAPPED[:1], [1.0], 1e-3)},
        {"target": SMOOTH.condition(FRAME[:1], SWAPPED[:1], 1e-3), "y": FRAME},
        {"target": fp.targets.vague_gp(2).condition(SWAPPED[:1], [1.0], 1e-3)},
        {"target": fp.targets.from_examples(SWAPPED, np.eye(5, 30))},
        {"points": SWAPPED},
    ],
)
def test_a_beliefs_columns_in_another_order_are_refused(options):
    with pytest.raises(ValueError, match="in the same order"):
        stated(x=FRAME, **options)


def test_a_bare_kernel_and_a_numpy_mean_get_their_remedies():
    with pytest.raises(TypeError, match=r"GP\(kernel\)"):
        stated(k.RBF())
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        stated(GP(k.RBF(), np.sin))


@pytest.mark.parametrize("standardize", [False, True])
def test_encoded_times_keep_their_detail_under_jit(standardize):
    times, target = 1.7e9 + 60 * TIMES, GP(k.RBF(0.5 if standardize else 90.0))
    model = stated(target, times, standardize=standardize)
    found = jax.jit(lambda model, codes: model.predict(codes).mean())(model, model.encode(times))
    np.testing.assert_allclose(found, model.predict(times).mean(), atol=1e-4)
