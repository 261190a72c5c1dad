"""Likelihoods of a user's own, in `fit`, in predictions and in ArviZ."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, LINEAR, PRIOR, X, Y, small_fit
from scipy import special, stats
from sklearn.linear_model import PoissonRegressor

import fprior_jax as fp

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning", "ignore::FutureWarning")
COUNTS = np.random.default_rng(0).poisson(np.exp(1.6 + 0.5 * X[:, 0]))
LONGER = {"num_burnin": 2000, "num_draws": 200, "thinning": 50}


class Poisson(fp.likelihoods.Likelihood):
    def log_prob(self, params, outputs, y):
        return jax.scipy.stats.poisson.logpmf(y, jnp.exp(outputs)).sum(axis=-1)


class Location(fp.Prediction):
    def mean(self):
        return self.values.mean(axis=(0, 1))[:, 0]

    def std(self):
        return jnp.sqrt(self.values.var(axis=(0, 1))[:, 0] + 0.5)

    def log_prob(self, y):
        terms = jax.scipy.stats.laplace.logpdf(y, self.values[..., 0], 0.5)
        return jnp.log(jnp.exp(terms).mean(axis=(0, 1)))

    def widest(self):
        return self.std().max()


class Laplace(fp.likelihoods.Likelihood):
    def log_prob(self, params, outputs, y):
        return jax.scipy.stats.laplace.logpdf(y, outputs, 0.5).sum(axis=-1)

    def predict(self, params, outputs, flat):
        return Location(outputs)


def test_log_prob_alone_gives_the_rates_their_density_and_leave_one_out(tmp_path):
    import arviz

    model = small_fit(y=COUNTS, likelihood=Poisson(), prior=fp.priors.uniform(LINEAR), **LONGER)
    prediction = model.predict(X)
    log_rates = np.asarray(prediction.functions)[..., 0]
    expected = np.log(PoissonRegressor(alpha=0).fit(X, COUNTS).predict(X))
    # The mean is within a fraction of a posterior standard deviation of the mode.
    assert np.all(np.abs(log_rates.mean(axis=(0, 1)) - expected) < 0.5 * log_rates.std(axis=(0, 1)))
    terms = stats.poisson(np.exp(log_rates)).logpmf(COUNTS)
    mixture = special.logsumexp(terms, axis=(0, 1), b=1 / terms[..., 0].size)
    np.testing.assert_allclose(prediction.log_prob(COUNTS), mixture, rtol=1e-4)
    data = fp.to_arviz(model, X, COUNTS)
    np.testing.assert_allclose(data.log_likelihood["y"], terms, rtol=1e-4)
    with warnings.catch_warnings(action="ignore"):
        score = arviz.loo(data)
    assert (
        mixture.sum() - 9 < getattr(score, "elpd_loo", getattr(score, "elpd", None)) < mixture.sum()
    )
    assert "; x standardised" in model.summary()
    assert model.diagnostics.residual_size is None
    with pytest.raises(AttributeError, match="no 'mean', because its likelihood has only log_prob"):
        prediction.mean()
    with pytest.raises(ValueError, match="y has 3 rows of 1, but the prediction has 24 points"):
        prediction.log_prob(COUNTS[:3])
    fp.save(tmp_path / "model.npz", model)
    loaded = fp.load(tmp_path / "model.npz", likelihood=Poisson())
    np.testing.assert_array_equal(loaded.predict(X).log_prob(COUNTS), prediction.log_prob(COUNTS))


def test_an_own_prediction_that_says_nothing_is_rescaled_with_a_warning_and_converted_back():
    y = 1000 + 50 * Y
    with pytest.warns(fp.FitWarning, match="Laplace does not say.*rescale_y") as caught:
        model = small_fit(y=y, likelihood=Laplace(), **LONGER)
    assert caught[0].filename.endswith("helpers.py")  # where `fit` was called
    prediction = model.predict(X)
    parts = stats.laplace(prediction.functions[..., 0], 0.5 * y.std())
    np.testing.assert_allclose(prediction.mean(), parts.mean().mean(axis=(0, 1)), rtol=1e-6)
    variance = parts.mean().var(axis=(0, 1)) + parts.var().mean()
    np.testing.assert_allclose(prediction.std() ** 2, variance, rtol=1e-5)
    np.testing.assert_allclose(prediction.log_prob(y), np.log(parts.pdf(y).mean((0, 1))), 1e-5)
    np.testing.assert_allclose(fp.to_arviz(model, X, y).log_likelihood["y"], parts.logpdf(y), 1e-5)
    assert abs(np.median(y - prediction.mean())) < 0.5 * y.std()
    assert 0.5 < model.diagnostics.residual_size < 1.5
    assert prediction.standardized.widest() > 0
    with pytest.raises(AttributeError, match=r"Use \.standardized\.widest"):
        prediction.widest()


def test_a_likelihood_can_keep_y_in_its_units_and_then_returns_its_own_class():
    class Fixed(Laplace):
        rescale_y = False

    with warnings.catch_warnings(record=True, action="always") as caught:
        model = small_fit(likelihood=Fixed())
    assert not [warning for warning in caught if "rescale" in str(warning.message)]
    assert type(model.predict(X)) is Location
    assert (model.scaler.y_shift, model.scaler.y_scale) == (0, 1)


def test_arviz_scores_by_log_prob_where_the_prediction_has_another_density(linear_model):
    class Robust(fp.likelihoods.Gaussian):
        log_prob = Laplace.log_prob

    posterior = linear_model.posterior.replace(likelihood=Robust(0.8))
    expected = stats.laplace(posterior.predict(X).functions[..., 0], 0.5).logpdf(Y)
    found = fp.to_arviz(posterior, X, Y).log_likelihood["y"]
    np.testing.assert_allclose(np.exp(found), np.exp(expected), 1e-5)


def test_an_own_likelihood_classifies_labels_of_any_type():
    class Probit(fp.likelihoods.Likelihood):
        def log_prob(self, params, outputs, y):
            return jax.scipy.stats.norm.logcdf((2 * y - 1) * outputs)[:, 0]

    labels = np.where(X[:, 0] > 0.3, "yes", "no")
    prediction = small_fit(y=labels, likelihood=Probit(), task="classification").predict(X)
    expected = stats.norm.cdf(prediction.functions[..., 0]).mean(axis=(0, 1))
    np.testing.assert_allclose(np.exp(prediction.log_prob(["yes"] * 24)), expected, rtol=1e-4)


@pytest.mark.parametrize("reduce", [lambda terms: terms, jnp.sum], ids=["each", "total"])
def test_log_prob_may_give_a_term_for_each_target_or_their_total(reduce):
    class Unsummed(fp.likelihoods.Likelihood):
        def log_prob(self, params, outputs, y):
            return reduce(jax.scipy.stats.norm.logpdf(y, outputs, 0.8))

    params, kinds = PRIOR.sample(KEY), (Unsummed(), fp.likelihoods.Gaussian(0.8))
    values = [fp.log_posterior(LINEAR, PRIOR, kind, 48)(params, (X, Y)) for kind in kinds]
    np.testing.assert_allclose(*values, rtol=1e-5)


class Broadcasting(fp.likelihoods.Likelihood):
    def log_prob(self, params, outputs, y):
        return -((outputs[:, 0] - y) ** 2)


class Bare(Poisson):
    rescale_y = False

    def predict(self, params, outputs, flat):
        return outputs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": fp.likelihoods.Likelihood()}, "has no log_prob. Give it"),
        ({"likelihood": Broadcasting()}, r"returned shape \(400, 400\).*must return \(rows,\)"),
        ({"likelihood": Bare()}, "likelihood.predict returns must be a Prediction"),
        ({"likelihood": Poisson(), "calibrate": True}, "calibrate needs a likelihood"),
    ],
)
def test_mistakes_are_named_before_anything_compiles(options, message, compiled):
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        small_fit(np.resize(X, (400, 2)), np.resize(COUNTS, 400), **options)
    assert compiled["programs"] == 0
