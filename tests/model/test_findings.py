"""`fit` finds what a table needs, and no more; and its defaults then predict well."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY
from scipy import stats
from sklearn import datasets, ensemble, linear_model

import fprior_jax as fp
from fprior_jax._data import ties
from fprior_jax.likelihoods import Bounded, Correlated, Mixture, Ordinal
from fprior_jax.networks import Cosines

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(-2, 2, (1300, 2)), RANDOM.normal(size=(1300, 3))
SIGNAL, TRAIN, TEST = np.sin(X[:, 0]) + X[:, 1] / 2, slice(300), slice(300, None)
TIED = NOISE @ np.linalg.cholesky(0.15 * np.eye(3) + 0.85).T
TARGETS = {
    "plain": SIGNAL + 0.2 * NOISE[:, 0],
    "far from zero": 100 + SIGNAL + 0.2 * NOISE[:, 0],
    "heavy tails": SIGNAL + 0.1 * RANDOM.standard_t(3, 1300),
    "amount": 1e4 * np.exp(SIGNAL + 0.5 * NOISE[:, 0]),
    "zeros": np.maximum(SIGNAL + 0.3 * NOISE[:, 0], 0),
    "rating": np.clip(np.round(3 + SIGNAL + 0.5 * NOISE[:, 0]), 1, 5),
    "step": 3.0 * (X[:, 0] > 0),
    "modes": SIGNAL + np.sign(NOISE[:, 1]) + 0.1 * NOISE[:, 0],
    "detail": np.sin(12 * X[:, 0]) + X[:, 1] + 0.1 * NOISE[:, 0],
    "independent": SIGNAL[:, None] * [1, -1, 2] + 0.5 * NOISE,
    "correlated": SIGNAL[:, None] * [1, -1, 2] + 0.5 * TIED,
}
MARGIN = 4.5 * np.sqrt(0.09 * (1 / 1000 + 1 / 300))  # of a 90% interval's coverage


def fitted(name, rows=TRAIN, y=None, **options):
    y = TARGETS[name][rows] if y is None else y
    return fp.fit(KEY, X[rows], y, **{"effort": 0.4, "num_chains": 4, "progress": False} | options)


def needs(x, y, **options):
    """The classes of the default likelihood and of all that it wraps, and of any cosines."""
    recipe = fp.choose_recipe(x, y, **options)
    found, part = {type(recipe.network.find(Cosines))}, recipe.likelihood
    while part is not None:
        found, part = found | {type(part)}, getattr(part, "noise", None)
    return found & {Bounded, Correlated, Cosines, Mixture, Ordinal}


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_gets_what_it_needs_and_nothing_else(name):
    expected = {"rating": {Ordinal}, "step": {Ordinal}, "amount": {Bounded}, "zeros": {Bounded}}
    expected |= {"modes": {Mixture}, "detail": {Cosines}, "correlated": {Correlated}}
    assert needs(X[TRAIN], TARGETS[name][TRAIN]) == expected.get(name, set())


def test_a_large_pile_at_zero_counts_in_the_choice_of_a_knee():
    """The values above zero are skewed in both, but only in the second do effects multiply."""
    added, multiplied = SIGNAL + NOISE[:, 0], np.exp(SIGNAL + 0.3 * NOISE[:, 0]) - 0.3
    assert fp.choose_recipe(X, np.maximum(added, 0)).likelihood.knee == 0
    assert fp.choose_recipe(X, np.maximum(multiplied, 0)).likelihood.knee > 0


def test_a_boundary_between_classes_is_not_taken_for_detail():
    assert not needs(X[TRAIN], X[TRAIN, 0] > 0, task="classification")


def test_nothing_is_found_that_would_alter_a_direction_or_a_part_that_was_passed():
    for options in ({"monotonic": {1: 1}}, {"target": fp.targets.vague_gp(2), "hidden": (8,)}):
        for name in ("amount", "detail", "modes"):
            assert not needs(X[TRAIN], TARGETS[name][TRAIN], **options)


def test_a_gp_is_chosen_only_for_smooth_functions_with_even_noise():
    x, y = datasets.make_friedman1(300, noise=1, random_state=0)
    assert isinstance(fp.choose_recipe(x, y).matching, fp.model.Shaping)
    assert fp.choose_recipe(x, y, hidden=(8,)).network.module.hidden == (8,)
    assert fp.choose_recipe(x, y + 4 * x[:, 0] ** 2 * NOISE[TRAIN, 0]).network is not None


def test_rare_values_are_filled_in_and_carried_on_but_not_below_zero():
    counts = np.repeat([1, 2, 3, 4, 6], [2, 40, 30, 10, 1])
    assert ties.outcomes_of(counts).tolist() == list(range(10))
    assert ties.outcomes_of(np.repeat([0, 2.5, 10], 9)).tolist() == [0, 2.5, 10]
    assert ties.outcomes_of(np.repeat([0, 1, np.pi], [20, 20, 1])) is None


@pytest.mark.slow
def test_an_amount_stays_positive_with_finite_moments_and_the_right_density():
    model, y = fitted("amount"), TARGETS["amount"][TEST]
    prediction, far = model.predict(X[TEST]), model.predict(1e3 * X[TEST])
    assert abs(fp.metrics.coverage(prediction, y) - 0.9) < MARGIN
    best = -stats.lognorm(0.5, scale=1e4 * np.exp(SIGNAL[TEST])).logpdf(y).mean()
    assert fp.metrics.nll(prediction, y) < best + 0.1
    assert np.median(prediction.mean() / (1e4 * np.exp(SIGNAL[TEST] + 0.125))) == pytest.approx(
        1, abs=4.5 * 0.5 / 300**0.5
    )
    assert np.all(far.quantile(1e-3) > 0)
    assert np.isfinite(far.std()).all()
    np.testing.assert_allclose(
        prediction.functions.mean(axis=(0, 1))[:, 0], prediction.mean(), rtol=1e-4
    )
    traced = jax.jit(lambda model, x: model.predict(x).interval())(model, X[TEST])
    np.testing.assert_allclose(traced, prediction.interval(), rtol=1e-3)


@pytest.mark.slow
def test_a_pile_at_zero_and_ratings_get_honest_probabilities():
    def assert_honest(probs, truth, labels):
        """Right on average, and nearer to the truth at each row than boosting is."""
        assert np.all(
            np.abs(np.mean(probs - truth, 0)) < 4.5 * np.sqrt(np.mean(truth * (1 - truth), 0) / 300)
        )
        boosting = ensemble.HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        theirs = boosting.fit(X[TRAIN], labels[TRAIN]).predict_proba(X[TEST])
        assert np.mean((probs - truth) ** 2) < np.mean((theirs[:, : truth.shape[1]] - truth) ** 2)

    prediction = fitted("zeros").predict(X[TEST])
    assert_honest(
        prediction.cdf(0.0)[:, None],
        stats.norm.cdf(-SIGNAL[TEST, None] / 0.3),
        TARGETS["zeros"] > 0,
    )
    assert prediction.quantile(0.001).min() == 0
    below = stats.norm.cdf(np.r_[-np.inf, 1.5:5, np.inf], 3 + SIGNAL[TEST, None], 0.5)
    assert_honest(fitted("rating").predict(X[TEST]).probs(), np.diff(below), TARGETS["rating"])


@pytest.mark.slow
def test_rare_and_skewed_claims_get_the_right_mean():
    y = (NOISE[:, 1] > 0.4) * np.exp(SIGNAL / 2 + NOISE[:, 0])
    mean = fitted("zeros", y=y[TRAIN]).predict(X[TEST]).mean().mean()
    truth = stats.norm.sf(0.4) * np.exp(SIGNAL[TEST] / 2 + 0.5).mean()
    assert abs(mean - truth) < 4.5 * y.std() / 300**0.5


@pytest.mark.slow
def test_a_noiseless_step_is_sharp_and_its_chains_continue_on_other_rows():
    model, clear = fitted("step"), np.abs(X[:, 0]) > 0.2
    prediction, y = model.predict(X[clear]), TARGETS["step"][clear]
    np.testing.assert_array_equal(prediction.interval(0.9), [y, y])
    assert -0.05 < prediction.log_prob(y).mean() <= 0
    recipe = model.recipe.replace(solver=model.recipe.solver.replace(thinning=1, max_thinning=None))
    more = fp.fit(KEY, X[TEST], TARGETS["step"][TEST], recipe=recipe, state=model.posterior.state)
    assert more.posterior.state.step == model.posterior.state.step + 100


@pytest.mark.slow
def test_two_modes_are_both_predicted_with_nothing_between_them(tmp_path):
    fp.save(tmp_path / "model.npz", fitted("modes"))
    prediction = fp.load(tmp_path / "model.npz").predict(X[TEST])
    best = np.log(2) + stats.norm(0, 0.1).entropy()
    assert fp.metrics.nll(prediction, TARGETS["modes"][TEST]) < best + 0.25
    assert np.mean(prediction.cdf(SIGNAL[TEST] + 0.5) - prediction.cdf(SIGNAL[TEST] - 0.5)) < 0.03


@pytest.mark.slow
def test_fine_detail_is_resolved_and_its_parts_serve_again(tmp_path):
    fp.save(tmp_path / "model.npz", fitted("detail"))
    model = fp.load(tmp_path / "model.npz")
    assert fp.metrics.rmse(model.predict(X[TEST]), TARGETS["detail"][TEST]) < 0.25
    assert "cosines of the rank of input 0, input 1" in model.summary()
    parts = {"prior": model.prior}, {"network": model.network}
    for part in parts:
        again = fitted("plain", match=False, effort=0.01, **part)
        assert again.network.layout == model.network.layout


@pytest.mark.slow
def test_correlated_targets_with_gaps_are_covered_and_picked_by_name():
    y = pd.DataFrame(TARGETS["correlated"], columns=["a", "b", "c"])
    model = fitted("correlated", slice(100), y[:100].mask(RANDOM.random((100, 3)) < 0.1))
    prediction = model.predict(X[TEST])
    assert np.abs(prediction.correlation()[0, 1:] - 0.85).max() < 4.5 * (1 - 0.85**2) / 80**0.5
    for name in y:
        assert 0.85 < fp.metrics.coverage(prediction.target(name), y[name][TEST]) < 0.96
    np.testing.assert_allclose(prediction.target("b").mean(), prediction.mean()[:, 1], atol=1e-5)
    assert fp.acquisition.expected_improvement(prediction.target("c"), 0.0).shape == (1000,)


@pytest.mark.slow
def test_wild_values_do_not_spoil_the_other_rows():
    x, y = X[:200].copy(), SIGNAL[:200] + 0.03 * NOISE[:200, 0]
    x[3, 0], y[7] = 1e9, 1e6
    model = fp.fit(KEY, x, y, effort=0.4, num_chains=4, progress=False)
    assert fp.metrics.rmse(model.predict(X[TEST]), SIGNAL[TEST]) < 0.03


@pytest.mark.slow
def test_a_wide_table_comes_near_the_lasso():
    random = np.random.default_rng(0)
    x = random.normal(size=(550, 500))
    y = x[:, :3] @ [2, -1.5, 1] + 0.1 * random.normal(size=550)
    lasso = linear_model.LassoCV().fit(x[:50], y[:50]).predict(x[50:])
    prediction = fp.fit(KEY, x[:50], y[:50], progress=False).predict(x[50:])
    assert fp.metrics.rmse(prediction, y[50:]) < 1.5 * np.sqrt(np.mean((lasso - y[50:]) ** 2))


def test_rounding_splits_no_value_and_a_repeated_best_point_is_no_limit():
    base = RANDOM.uniform(size=300)
    two = (base + RANDOM.choice([0.1, 0.2], 300)) - base
    assert len(fp.choose_recipe(X[TRAIN], two).likelihood.outcomes) == 2
    y = 0.3 + np.maximum(TARGETS["amount"][TRAIN] / 1e4 - 1, 0)
    y[np.argmin(y)] = 0.1 + 0.2
    likelihood = fp.choose_recipe(X[TRAIN], y).likelihood.replace(noise=fp.likelihoods.Gaussian())
    terms = jax.jit(type(likelihood).log_prob)(
        likelihood, likelihood.init(1), np.zeros((300, 1)), y[:, None]
    )
    assert np.all(terms[y < 0.3 + 1e-9] == terms[np.argmin(y)])
    assert np.isfinite(terms).all()
    rows = np.r_[np.arange(30), [SIGNAL[:30].argmax()] * 4]
    assert Bounded not in needs(X[rows], SIGNAL[rows])
