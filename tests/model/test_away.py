"""Away from the data, `fit`'s draws return to the target's, unless that would break a belief."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, LINEAR, SHORT, X, Y, assert_mean, draws_of
from scipy.spatial.distance import cdist
from sklearn import datasets

import fprior_jax as fp
from fprior_jax._far.extent import Extent
from fprior_jax.kernels import RBF, Linear, Periodic

pytestmark = [
    pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning"),
    pytest.mark.usefixtures("shared_matching"),
]
RANDOM = np.random.default_rng(0)
FRAME, FAR = pd.DataFrame(X, columns=["size", "age"]), np.array([[400.0, 0], [0, -1e9]])
BRIEF = SHORT | {"num_chains": 4, "num_draws": 100, "thinning": 2, "progress": False}


def unfitted(x=X, y=Y, **options):
    """A model of unmatched prior draws, with the return that these options give, if any."""
    recipe = fp.choose_recipe(x, y, **options)
    if isinstance(recipe.matching, fp.model.Matching):
        recipe = recipe.replace(matching=recipe.matching.replace(num_steps=0))
    recipe = recipe.replace(solver=fp.solvers.PriorOnly())
    rows = recipe.encode(x, y)
    matched = recipe.match(KEY, rows)
    posterior = recipe.solve(KEY, matched, rows)
    if matched.reversion is not None:
        posterior = matched.reversion.add_to(KEY, posterior, rows.x)
    return fp.Model.of(rows, matched, posterior)


@pytest.fixture(scope="module")
def model():
    return fp.fit(KEY, FRAME, Y, network=LINEAR, **BRIEF)


def test_far_draws_have_the_targets_moments_and_near_ones_are_the_networks(model):
    draws = (draws_of(model.predict(FAR)) - Y.mean()) / Y.std()
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=1e-4)
    assert_mean(draws[::2] ** 2, np.exp(0.1 + 1 / 2), precision=1.5)  # the vague GP's variance
    x = model.scaler.transform_x(X)
    own = model.network.apply(model.posterior.draw(), x)
    np.testing.assert_allclose(model.posterior.predict(x).functions[0, -1], own, atol=1e-5)


def test_a_draw_is_one_differentiable_function_also_from_a_file(model, tmp_path):
    points, step = np.array([[3.5, 1], [-2, 6]]), np.array([0.01, 0])
    fp.save(tmp_path / "model.npz", model)
    alone = draws_of(fp.load(tmp_path / "model.npz").predict(points))
    np.testing.assert_allclose(
        alone, draws_of(model.predict(np.vstack([X[2:], points])))[:, -2:], atol=1e-4
    )
    assert np.all(model.novelty(points).prior_shares > 0.1)
    slope = jax.jit(jax.grad(lambda x: model.predict(x).functions[0, 0].sum()))
    ahead, behind = (draws_of(model.predict(points + way * step))[0] for way in (1, -1))
    np.testing.assert_allclose(slope(jnp.asarray(points))[:, 0], (ahead - behind) / 0.02, atol=0.01)
    assert np.isfinite(slope(jnp.asarray(np.array([X[0], FAR[1]])))).all()


@pytest.mark.parametrize("saved", [False, True])
def test_a_prior_that_is_used_again_keeps_its_return(model, saved, tmp_path):
    fp.save(tmp_path / "prior.npz", model.prior)
    prior = fp.load(tmp_path / "prior.npz") if saved else model.prior
    again = fp.fit(KEY, FRAME, Y, network=LINEAR, prior=prior, match=False, **BRIEF)
    np.testing.assert_allclose(draws_of(again.predict(FAR)), draws_of(model.predict(FAR)), 1e-4)


def test_novelty_names_the_odd_column(model, linear_model):
    rows = pd.DataFrame({"age": [X[0, 1], 30.0], "size": [X[0, 0], 0.0]})
    found = model.novelty(rows)
    assert found.scores[0] < 1e-3 < 1 < found.scores[1]
    assert found.prior_shares[0] == 0
    assert found["age"][1] > 0.99
    assert "1 of 2 rows" in repr(found)
    assert "age 100%" in repr(found)
    other = linear_model.novelty(rows[["size", "age"]].to_numpy())
    assert other.prior_shares is None
    np.testing.assert_allclose(other.scores[1], found.scores[1], rtol=1e-3)


@pytest.mark.parametrize(("rows", "inputs"), [(500, 2), (500, 300), (5000, 5)])
def test_ordinary_rows_are_within_the_radius_and_one_odd_column_is_not(rows, inputs):
    x, y = RANDOM.normal(size=(rows + 1000, inputs)), RANDOM.normal(size=rows)
    network = fp.networks.mlp(inputs, ())
    model, new = unfitted(x[:rows], y, network=network), x[rows:]
    outside = np.mean(model.novelty(new).prior_shares > 0)
    assert abs(outside - 0.02) < 4.5 * np.sqrt(0.02 * (1 / 1000 + 1 / min(rows, 1500)))
    new[:, 1] = 20
    assert model.novelty(new).prior_shares.min() > 0.9


def test_distances_are_those_of_scipy_and_a_small_cluster_among_many_rows_is_seen():
    x = np.vstack([RANDOM.normal(size=(9000, 3)), [[9.0, -9, 0]], [[-10, 10, 0]], [[10, 10, 0]]])
    extent, new = Extent.of(x, np.ones(3), np.zeros(3), x[:0]), np.vstack([x[-3:], 2 * x[:50]])
    distances = jax.jit(Extent.distances)(extent, new)
    np.testing.assert_allclose(distances, cdist(new, extent.landmarks).min(axis=1), atol=1e-4)
    assert np.all(distances[:3] < 1e-4)


def test_nothing_is_added_to_a_belief_that_lasts_or_that_returns_by_itself():
    for options in (
        {"target": fp.targets.GP(RBF())},
        {"target": fp.targets.GP(RBF() + Linear()), "hidden": (4,)},
        {"target": fp.targets.GP(Periodic()), "hidden": (4,)},
        {"monotonic": {0: 1, 1: -1}},
        {"match": False},
        {"return_to_prior": False},
    ):
        assert unfitted(**options).novelty(FAR).prior_shares is None, options


def test_a_trend_a_known_value_and_a_direction_hold_far_away():
    target = fp.targets.GP(RBF(2.0, 4.0), lambda x: 3 * x[:, 0]).condition([[0, 50.0]], [7.0], 1e-3)
    model, line = unfitted(target=target, hidden=(4,), monotonic={0: 1}), np.linspace(-30, 30, 21)
    np.testing.assert_allclose(draws_of(model.predict([[0, 50.0]])), 7, atol=1e-3)
    for height in (0, 6, 200):
        draws = draws_of(model.predict(np.column_stack([line, np.full(21, height)])))
        assert np.all(np.diff(draws) > 0)
    np.testing.assert_allclose(draws.mean(axis=0), 3 * line, atol=1e-3)
    assert_mean((draws[::2] - 3 * line) ** 2, 4, precision=2.5)


@pytest.mark.slow
def test_two_moons_are_sure_only_near_the_data():
    x, y = datasets.make_moons(1200, noise=0.15, random_state=0)
    options = {"task": "classification", "effort": 0.3, "num_chains": 4, "progress": False}
    model, angles = fp.fit(KEY, x[:200], y[:200], **options), np.linspace(0, 2 * np.pi, 200)
    ring = model.predict(20 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert ring.confidence().max() < 0.6
    assert not ring.abstain(threshold=0.9).answered.any()
    plain = model.replace(posterior=model.posterior.replace(_residual=None))
    with_it, without = (own.predict(x[200:]) for own in (model, plain))
    assert fp.metrics.nll(with_it, y[200:]) < fp.metrics.nll(without, y[200:]) + 0.02
    assert fp.metrics.accuracy(with_it, y[200:]) >= fp.metrics.accuracy(without, y[200:])


def test_rhat_and_ess_are_the_chains_own_however_far_the_point(model):
    plain = model.replace(posterior=model.posterior.replace(_residual=None)).predict(FAR)
    blended = model.predict(FAR)
    np.testing.assert_allclose(blended.rhat(), plain.rhat(), rtol=1e-3)
    np.testing.assert_allclose(blended.ess(), plain.ess(), rtol=1e-2)
    assert np.all(plain.ess() < blended.replace(_sampled=None).ess() / 4)
