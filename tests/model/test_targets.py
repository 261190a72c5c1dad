"""`fit` suits its likelihood to y, drops no row, and rules out no value."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY
from scipy import stats
from sklearn import ensemble

import fprior_jax as fp
from fprior_jax.likelihoods import Correlated, Mixture, Semicontinuous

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
    """The classes of the default likelihood and of all that it wraps."""
    found, part = set(), fp.choose_recipe(x, y, **options).likelihood
    while part is not None:
        found, part = found | {type(part)}, getattr(part, "noise", None)
    return found & {Correlated, Mixture, Semicontinuous}


def outcomes_of(y):
    likelihood = fp.choose_recipe(X[: len(y)], y).likelihood
    return getattr(likelihood, "outcomes", np.zeros(0)).tolist()


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_gets_what_it_needs_and_nothing_else(name):
    expected = {name: {Semicontinuous} for name in ("rating", "step", "amount", "zeros")}
    expected |= {"modes": {Mixture}, "correlated": {Correlated}}
    assert needs(X[TRAIN], TARGETS[name][TRAIN]) == expected.get(name, set())


def test_nothing_is_found_that_would_alter_a_direction_or_a_part_that_was_passed():
    for options in ({"monotonic": {1: 1}}, {"target": fp.targets.vague_gp(2), "hidden": (8,)}):
        for name in ("amount", "modes"):
            assert not needs(X[TRAIN], TARGETS[name][TRAIN], **options)


def test_rare_values_are_filled_in_and_carried_on_but_not_below_zero():
    assert outcomes_of(np.repeat([1, 2, 3, 4, 6], [2, 40, 30, 10, 1])) == list(range(8))
    assert outcomes_of(np.repeat([1, 2, 3], 40)) == [1, 2, 3]
    assert outcomes_of(np.repeat([0, 2.5, 10], 9)) == [0, 2.5, 10]
    assert outcomes_of(np.r_[np.zeros(190), np.exp(NOISE[:10, 0])]) == [0]


@pytest.mark.slow
def test_a_ceiling_that_was_only_inferred_can_be_passed():
    t = np.arange(120.0)
    y = np.r_[100 + 2 * t[:-5] + NOISE[:115, 0], [330.4] * 5]
    prediction = fp.fit(KEY, t, y, progress=False).predict([120.0])
    low, high = prediction.interval(0.95)
    assert low <= 330.4 < 340 < high
    assert prediction.log_prob([340.0]) > -6


@pytest.mark.slow
def test_a_count_beyond_those_seen_has_about_its_chance_and_a_third_value_nearly_none():
    counts = np.repeat([0, 1, 2], [89, 26, 5])  # as from Poisson(0.3)
    prediction = fitted("plain", slice(120), counts).predict(X[TEST])
    chance = np.mean(np.exp(prediction.log_prob(np.full(1000, 3))))
    assert stats.poisson(0.3).pmf(3) / 5 < chance < 1 / 120
    assert np.isfinite(prediction.log_prob(np.full(1000, 9.5))).all()
    prediction = fitted("plain", slice(120), 1 * (np.arange(120) < 3)).predict(X[TEST])
    assert prediction.outcomes.tolist() == [0, 1]
    assert 0.998 < prediction.probs().sum(axis=1).mean() < 1


@pytest.mark.slow
def test_amounts_that_are_rarely_above_zero_get_the_samples_mean():
    y = (NOISE[:1000, 1] > 1.645) * np.exp(7 + 1.5 * NOISE[:1000, 0])
    prediction = fitted("zeros", slice(1000), y).predict(X[1000:])
    assert abs(prediction.mean().mean() - y.mean()) < 2 * stats.sem(y)
    assert not prediction.quantile([0.001, 0.5]).any()


@pytest.mark.slow
def test_large_claims_count_in_the_mean_and_the_far_tail_and_nowhere_else():
    centre = 1000 + 200 * SIGNAL[:120]
    y = centre + 100 * NOISE[:120, 0]
    y[[5, 50, 90]] = 50_000, 70_000, 100_000
    with pytest.warns(fp.FitWarning, match="mask= with False in its row: 5, 50, 90"):
        prediction = fitted("plain", slice(120), y).predict(X[:120])
    assert abs(prediction.mean().sum() - y.sum()) < 220_000 / 3**0.5  # the error of three rows
    assert np.std(prediction.quantile(0.5) - centre) < 50
    assert np.mean(np.diff(prediction.interval(0.8), axis=0)) == pytest.approx(256, rel=0.25)
    assert np.median(prediction.quantile(0.995)) > 50_000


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
    prediction = fitted("rating").predict(X[TEST])
    probs = prediction.probs()[:, np.isin(prediction.outcomes, range(1, 6))]
    assert_honest(probs, np.diff(below), TARGETS["rating"])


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
    assert np.sqrt(np.mean((model.predict(X[TEST]).quantile(0.5) - SIGNAL[TEST]) ** 2)) < 0.03


def test_rounding_splits_no_value_and_a_repeated_best_point_is_no_limit():
    base = RANDOM.uniform(size=300)
    two = (base + RANDOM.choice([0.1, 0.2], 300)) - base
    assert len(fp.choose_recipe(X[TRAIN], two).likelihood.outcomes) == 2
    y = 0.3 + np.maximum(TARGETS["amount"][TRAIN] / 1e4 - 1, 0)
    y[np.argmin(y)] = 0.1 + 0.2
    likelihood = fp.choose_recipe(X[TRAIN], y).likelihood.replace(noise=fp.likelihoods.Gaussian())
    terms = jax.jit(type(likelihood).log_prob)(
        likelihood, likelihood.init(1), np.zeros((300, 2)), y[:, None]
    )
    assert np.all(terms[y < 0.3 + 1e-9] == terms[np.argmin(y)])
    assert np.isfinite(terms).all()
    rows = np.r_[np.arange(30), [SIGNAL[:30].argmax()] * 4]
    assert not needs(X[rows], SIGNAL[rows])


def test_a_typo_among_ratings_is_named_and_is_no_outcome():
    y = np.r_[55, TARGETS["rating"][1:300]]
    with pytest.warns(fp.FitWarning, match="mask= with False in its row: 0"):
        likelihood = fp.choose_recipe(X[TRAIN], y).likelihood
    assert likelihood.outcomes.tolist() == outcomes_of(TARGETS["rating"][TRAIN])
    assert likelihood.outliers.tolist() == [55]


def test_a_refund_leaves_an_amount_its_shape_but_noise_around_zero_gets_none():
    clean, y = TARGETS["amount"][TRAIN], np.r_[-0.01, TARGETS["amount"][1:300]]
    one, other = (fp.choose_recipe(X[TRAIN], own).likelihood for own in (clean, y))
    assert other.knee == pytest.approx(one.knee, rel=0.2)
    assert other.outliers.tolist() == [-0.01]
    assert not needs(X[TRAIN], 2 + NOISE[TRAIN, 0])


@pytest.mark.parametrize(("weight", "rows"), [(1, 200), (0.001, 200), (1, 20)])
def test_the_rare_part_starts_at_its_share_of_the_weight(weight, rows):
    y, weights = np.r_[1e4, 100 + NOISE[1:rows, 0]], np.r_[weight, np.ones(rows - 1)]
    likelihood = Semicontinuous(outliers=[1e4]).for_targets(y, weights)
    outputs = np.zeros((1, likelihood.num_outputs(1)))
    chance = likelihood.distribution(likelihood.init(1), outputs).survival(np.array([[1e3]]))
    assert chance == pytest.approx(weight / max(rows, 40), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [lambda a: np.maximum(a + 1, 0), lambda a: a.round().clip(-2, 2)])
def test_a_target_with_point_masses_keeps_its_correlation(shape):
    y = np.c_[shape(SIGNAL + TIED[:, 0]), X[:, 1] + TIED[:, 1]]
    prediction = fitted("plain", y=y[TRAIN]).predict(X[TEST])
    assert prediction.correlation()[0, 1] == pytest.approx(0.85, abs=4.5 * (1 - 0.85**2) / 200**0.5)
    assert np.std(prediction.mean()[:, 1] - X[TEST, 1]) < 0.2


@pytest.mark.slow
def test_counts_that_grow_can_pass_all_that_were_seen():
    t = np.arange(200.0)
    y = np.random.default_rng(2).poisson(0.8 * np.exp(t / 60))
    prediction = fp.fit(KEY, t, y, progress=False).predict([240.0])
    assert prediction.interval(0.98)[1] > 0.8 * np.exp(4) > y.max() + 10
