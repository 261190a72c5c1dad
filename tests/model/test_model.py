"""A fitted model inside the user's own JAX code, and `fit`'s ways to start and to calibrate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, SMALL_FIT, X, Y, assert_same, coefficients, small_fit

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
UNITS = np.array([100.0, 0.5])


@pytest.fixture(scope="module")
def model():
    return small_fit(50 + UNITS * X, 300 + 20 * Y)


def summaries(model, x):
    prediction = model.predict(x)
    return prediction.mean(), *prediction.interval(), prediction.log_prob(jnp.full(len(x), 310.0))


def test_predictions_under_jit_and_vmap_are_in_the_datas_units(model):
    x = 50 + UNITS * X[:4]
    expected = summaries(model, x)
    by_row = jax.vmap(lambda model, row: summaries(model, row[None]), (None, 0))
    np.testing.assert_allclose(np.squeeze(jax.jit(by_row)(model, x)), expected, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(lambda x: model.predict(x).mean())(x), expected[0], 1e-5)


def test_the_gradient_of_a_prediction_is_the_slope_in_the_datas_units(model):
    slopes = jax.grad(lambda x: model.predict(x[None]).mean()[0])(jnp.array([50.0, 50.0]))
    standard = coefficients(model.posterior.params).mean(axis=(0, 1))[:2]
    np.testing.assert_allclose(slopes, standard * 20 * Y.std() / (UNITS * X.std(axis=0)), 1e-4)


def test_another_fit_of_the_same_shapes_does_not_compile_again(linear_model, compiled):
    mean = jax.jit(lambda model, x: model.predict(x).mean())
    mean(linear_model, X)
    other = small_fit(2 * X, -Y)
    compiled.clear()
    found = mean(other, X)
    assert compiled["programs"] == 0
    np.testing.assert_allclose(found, other.predict(X).mean(), atol=1e-5)


def test_traced_inputs_that_float32_blurs_are_warned_about():
    with pytest.warns(RuntimeWarning, match="jax_enable_x64"):
        jax.eval_shape(small_fit(1.7e9 + X).predict, X)


@pytest.mark.parametrize("labels", [False, True])
def test_masked_rows_are_left_out_of_everything(labels):
    y, options = (Y > 0, {"likelihood": fp.likelihoods.Bernoulli()}) if labels else (Y, {})
    mask = np.arange(27) > 2
    padded = np.r_[np.full((3, 2), np.nan), X], [np.nan] * 3 + y.tolist()
    masked, plain = small_fit(*padded, mask=mask, **options), small_fit(y=y, **options)
    assert set(masked.recipe.given) ^ set(plain.recipe.given) == {"mask"}
    assert_same(masked.replace(recipe=masked.recipe.replace(given=plain.recipe.given)), plain)


def test_a_fit_starts_at_init_or_continues_from_a_state(linear_model):
    params = jax.tree.map(lambda leaf: leaf + 5, linear_model.posterior.draw())
    still = small_fit(init=params, sampler=fp.samplers.SGHMC(1e-6, clip=10))
    np.testing.assert_allclose(
        coefficients(still.posterior.params) - coefficients(params), 0, 0, 0.01
    )
    options = {k: v for k, v in SMALL_FIT.items() if k not in ("num_burnin", "num_chains")}
    more = fp.fit(KEY, X, Y, state=linear_model.posterior.state, **options)
    whole = coefficients(small_fit(num_draws=10).posterior.params)
    np.testing.assert_allclose(coefficients(more.posterior.params), whole[:, 5:], atol=1e-5)


def test_a_wrong_start_is_named_before_anything_compiles(linear_model, compiled):
    state, wider = (
        linear_model.posterior.state,
        {"network": fp.networks.mlp(2, (3,)), "match": True},
    )
    params = linear_model.posterior.draw()
    compiled.clear()
    with pytest.raises(ValueError, match="state comes from a run with other settings"):
        small_fit(state=state, **wider)
    with pytest.raises(ValueError, match="init does not fit the network"):
        small_fit(init=params, **wider)
    assert compiled["programs"] == 0


@pytest.mark.parametrize(("distinct", "scale"), [(1, 5), (2, 2.5), (11, 5 / 1024), (40, 5e-9)])
def test_a_target_that_never_varies_is_known_better_with_each_distinct_row(distinct, scale):
    x = np.tile(np.arange(distinct), 3)
    assert fp.model.Scaler.of(x, np.full(len(x), 5.0)).y_scale == pytest.approx(scale)
