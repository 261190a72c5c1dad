import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, SHORT, draws_of

import fprior_jax as fp
from fprior_jax.targets import GP

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"price": RANDOM.uniform(5, 50, 80), "heat": RANDOM.normal(20, 5, 80)})
TRUTH = 100 / (1 + (FRAME.price / 20) ** 2) + 10 * np.sin(FRAME.heat / 3)
DEMAND = TRUTH + 2 * RANDOM.normal(size=80)
FAR = np.sinh(np.linspace(-9, 9, 61))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_any_weights_keep_each_direction_and_leave_the_rest_free(activation):
    plain = fp.networks.mlp(3, (9, 8), 2, activation)
    network = fp.networks.monotone(plain, {0: 1, 2: -1}, num_outputs=1)
    lines = RANDOM.normal(size=(3, 1, 3)) + FAR[:, None] * np.eye(3)[:, None]
    prior = fp.priors.gaussian(plain, 2.0)
    draws = jax.jit(fp.sample_functions, static_argnums=4)(
        KEY, network, prior, lines.reshape(-1, 3), 200
    )
    draws = np.reshape(draws, (200, 3, 61, 2))
    steps = np.diff(draws, axis=2) / (1 + np.abs(draws[:, :, 1:]))
    assert steps[:, 0, :, 0].min() > -1e-6
    assert steps[:, 2, :, 0].max() < 1e-6
    for free in (steps[:, 1, :, 0], steps[:, 0, :, 1]):
        assert np.mean((free.min(axis=1) < -1e-3) & (free.max(axis=1) > 1e-3)) > 0.3


@pytest.mark.slow
def test_a_direction_by_name_holds_far_outside_the_data_and_still_fits(tmp_path):
    fp.save(tmp_path / "m", fp.fit(KEY, FRAME, DEMAND, monotonic={"price": -1}, progress=False))
    model = fp.load(tmp_path / "m")
    for heat in (20, -500):
        draws = draws_of(model.predict(pd.DataFrame({"heat": heat, "price": 25 + FAR})))
        assert np.diff(draws).max() < 1e-4
    assert fp.metrics.rmse(model.predict(FRAME), TRUTH) < 2
    assert "every draw falls with price" in model.summary()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_a_direction_combines_with_known_values_and_with_counts():
    x, pins, values = np.linspace(0, 10, 40), [0.0, 5.0, 12.0], [0.0, 2.0, 3.0]
    target = GP(fp.kernels.RBF(4.0, 2.0), 1.5).condition(pins, values, 1e-3)
    counts = RANDOM.poisson(np.exp(np.interp(x, pins, values)))
    options = {"likelihood": fp.likelihoods.Poisson(), "standardize": False, "progress": False}
    model = fp.fit(KEY, x, counts, target=target, monotonic={0: 1}, **options, **SHORT)
    draws = draws_of(model.predict(np.r_[pins, FAR]))
    assert np.abs(draws[:, :3] - values).max() < 1e-3
    assert np.diff(draws[:, 3:]).min() > -1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic": {"cost": 1}}, r"names 'cost', but x has the columns \['price', 'heat'\]"),
        ({"monotonic": {2: 1}}, "position from 0 to 1"),
        ({"monotonic": {"price": 2}}, "Use 1 to rise"),
        ({"monotonic": {"price": 1, 0: -1}}, "two directions"),
        ({"monotonic": ["price"]}, "monotonic"),
    ],
)
def test_a_direction_that_makes_no_sense_is_refused_before_anything_compiles(
    options, message, compiled
):
    with pytest.raises((TypeError, ValueError), match=message):
        fp.fit(KEY, FRAME, DEMAND, **options)
    assert compiled["programs"] == 0


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (GP(fp.kernels.RBF()).condition([0, 1], [1, 0], 1e-3), "go against monotonic"),
        (GP(fp.kernels.RBF(), lambda x: -x[:, 0]), "mean goes against monotonic"),
        (GP(fp.kernels.RBF()).condition([0, 0], [1, 0], 1e-3), "different values at one point"),
    ],
)
def test_a_belief_that_contradicts_itself_is_refused(target, message):
    with pytest.raises(ValueError, match=message):
        fp.fit(KEY, FRAME.price, DEMAND, target=target, monotonic={0: 1}, standardize=False)
