"""One contract for every likelihood, and a user's noise model inside the built-in wrappers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, X, Y, assert_mean, assert_same, small_fit, stated
from scipy import special, stats

import fprior_jax as fp
from fprior_jax import likelihoods as lk

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


class Logistic(fp.distributions.Distribution):
    loc: jax.Array
    scale: jax.Array

    def log_prob(self, y):
        return jax.scipy.stats.logistic.logpdf(y, self.loc, self.scale)

    def cdf(self, y):
        return jax.nn.sigmoid((y - self.loc) / self.scale)

    def moments(self):
        return self.loc, self.scale * np.pi / 3**0.5


class Own(lk.Likelihood):
    def init(self, num_targets):
        return {"log_scale": jnp.zeros(num_targets)}

    def log_prior(self, params):
        (log_scale,) = params.values()  # a wrapper must not pass on its own parameters
        return jax.scipy.stats.norm.logpdf(log_scale, -1, 2).sum()

    def hyperparameters(self, params):
        return {"scale": jnp.exp(params["log_scale"])}

    def distribution(self, params, outputs):
        return Logistic(outputs, jnp.exp(params["log_scale"]))


class OwnCounts(lk.Likelihood):
    def distribution(self, params, outputs):
        return fp.distributions.Poisson(log_mean=outputs + 1)


def scale_of(params, name="log_noise"):
    return np.exp(params[name])


def semicontinuous(noise, y, **settings):
    return lk.Semicontinuous(noise, **settings).for_targets(y)


AMOUNTS = np.r_[0, 0, 0, np.linspace(0.5, 3.5, 9), 4, 4]
# A likelihood, its number of targets, and SciPy's law under one draw if SciPy has it.
CASES = {
    "gaussian": (lk.Gaussian(), 2, lambda p, f: stats.norm(f, scale_of(p))),
    "t": (lk.StudentT(6.0), 1, lambda p, f: stats.t(6, f, scale_of(p))),
    "heteroscedastic": (
        lk.Heteroscedastic(min_std=0.1),
        1,
        lambda p, f: stats.norm(f[:, :1], np.hypot(0.1, scale_of(p) * np.exp(f[:, 1:]))),
    ),
    "log-normal": (lk.LogNormal(0.4), 1, lambda p, f: stats.lognorm(0.4, 0, np.exp(f))),
    "weibull": (lk.Weibull(2.5), 1, lambda p, f: stats.weibull_min(2.5, 0, np.exp(f))),
    "beta": (lk.Beta(20.0), 1, lambda p, f: stats.beta(*20 * special.expit([f, -f]))),
    "poisson": (lk.Poisson(), 1, lambda p, f: stats.poisson(np.exp(f))),
    "negative binomial": (
        lk.NegativeBinomial(0.5),
        1,
        lambda p, f: stats.nbinom(2, 2 / (2 + np.exp(f))),
    ),
    "ordinal": (lk.Ordinal([0.0, 1.0, 3.0, 4.0]), 1, None),
    "own": (Own(), 2, lambda p, f: stats.logistic(f, scale_of(p, "log_scale"))),
    "own counts": (OwnCounts(), 1, lambda p, f: stats.poisson(np.exp(f + 1))),
    "own bounded": (lk.Bounded(Own(), low=0.5, high=4.0, knee=1.0), 1, None),
    "own correlated": (lk.Correlated(Own()), 2, None),
    "own mixture": (lk.Mixture(2, noise=Own()), 1, None),
    "mixture": (lk.Mixture(2), 1, None),
    "mixed counts": (lk.Mixture(2, noise=OwnCounts()), 1, None),
    "hurdle": (semicontinuous(Own(), AMOUNTS, outcomes=[0, 4], knee=1.0), 1, None),
    "outliers": (semicontinuous(lk.StudentT(), [*AMOUNTS, 15], outliers=[15]), 1, None),
    "few values": (semicontinuous(Own(), AMOUNTS.round(), outcomes=range(6)), 1, None),
    "one of two": (
        semicontinuous(
            lk.Correlated(), np.c_[AMOUNTS, AMOUNTS + 1], outcomes=[[0, np.nan]], knee=[0, 1]
        ),
        2,
        None,
    ),
    "nested": (lk.Bounded(lk.Correlated(lk.Mixture(2, noise=Own())), low=[0, -np.inf]), 2, None),
}
CLASSES = {"bernoulli": (lk.Bernoulli(), 1), "categorical": (lk.Categorical(), 3)}


def test_the_cases_cover_every_public_likelihood():
    public = {getattr(lk, name) for name in lk.__all__} - {lk.Likelihood, lk.ClassLikelihood}
    assert public <= {type(case[0]) for case in (CASES | CLASSES).values()}


@pytest.mark.parametrize("name", CASES)
def test_a_prediction_is_the_mixture_over_draws_of_the_distribution_that_is_scored(name):
    (likelihood, count, reference), random = CASES[name], np.random.default_rng(0)
    params = {
        name: start + random.normal(-0.3, 0.2, (1, 3, *start.shape))
        for name, start in likelihood.init(count).items()
    }
    outputs = random.normal(0.3, 0.5, (1, 3, 4, likelihood.num_outputs(count)))
    draws = jax.tree.map(lambda leaf: leaf[0], (params, outputs))

    def each(summary):
        """In float64, with a leading axis of draws."""
        made = jax.jit(jax.vmap(lambda *draw: summary(likelihood.distribution(*draw), *draw)))
        return jax.tree.map(lambda leaf: np.asarray(leaf, float), made(*draws))

    prediction = likelihood.predict(params, outputs, False)
    samples = np.asarray(prediction.sample(KEY, 2000), float)
    y, quantile = samples[0], np.asarray(prediction.quantile(0.7), float)
    grid = np.arange(-30, 60, 0.005)[:, None, None] + 0.0025 + 0 * y

    def summaries(own, params, outputs):
        moments = jnp.stack(jnp.broadcast_arrays(*own.moments(), y)[:2])
        step = 0.5 if own.support.discrete else 1e-3
        cdfs = own.cdf(np.stack([y, quantile - step, quantile + step]))
        is_below = grid < own.support.low
        scored = own.joint_log_prob(y), likelihood.log_prob(params, outputs, y)
        return *scored, moments, cdfs, jnp.where(is_below, 0, own.cdf(grid))

    joint, scored, moments, cdfs, curves = each(summaries)
    np.testing.assert_allclose(scored, joint, atol=1e-5)
    for k in range(3 if reference else 0):
        law = reference(*jax.tree.map(lambda leaf, k=k: np.asarray(leaf[k]), draws))
        terms = law.logpmf(y) if hasattr(law, "pmf") else law.logpdf(y)
        np.testing.assert_allclose(scored[k], terms.sum(axis=1), atol=1e-4)
        np.testing.assert_allclose(cdfs[k, 0], law.cdf(y), atol=1e-5)
    np.testing.assert_allclose(prediction.log_prob(y), special.logsumexp(scored, 0, 1 / 3), 0, 1e-4)
    at_y, before, after = cdfs.mean(axis=0)
    np.testing.assert_allclose(prediction.cdf(y), at_y, atol=1e-5)
    assert np.all((before < 0.7) & (after > 0.7))
    assert_mean((samples <= quantile + 1e-3).mean(axis=(1, 2)), after.mean())
    means, stds = moments.swapaxes(0, 1)
    np.testing.assert_allclose(prediction.mean(), means.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(prediction.std() ** 2, means.var(0) + np.mean(stds**2, 0), 1e-4)
    assert_mean(samples, means.mean(axis=0))
    score = 0.005 * np.sum((curves.mean(axis=0) - (grid >= y)) ** 2, axis=0)
    np.testing.assert_allclose(prediction.crps(y), score, atol=3e-3)

    def log_density(params, outputs):
        return likelihood.log_prior(params) + likelihood.log_prob(params, outputs, y).sum()

    gradients = jax.jit(jax.vmap(jax.grad(log_density, (0, 1))))(*draws)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    for values in likelihood.hyperparameters(params).values():
        assert (*values.shape[:2], values.shape[-1]) == (1, 3, count)


@pytest.mark.parametrize("name", CLASSES)
def test_a_prediction_of_classes_is_the_mixture_of_what_is_scored(name):
    likelihood, count = CLASSES[name]
    outputs, y = np.random.default_rng(0).normal(size=(1, 3, 4, count)), np.array([0, 1, 1, 0])
    logits = outputs[0] if count > 1 else np.concatenate([0 * outputs[0], outputs[0]], axis=-1)
    expected = special.softmax(logits, axis=-1)[:, np.arange(4), y]
    scored = [likelihood.log_prob({}, draw, y[:, None]) for draw in outputs[0]]
    np.testing.assert_allclose(np.exp(scored), expected, rtol=1e-5)
    found = likelihood.predict({}, outputs, True).log_prob(y)
    np.testing.assert_allclose(np.exp(found), expected.mean(axis=0), rtol=1e-5)


WRAPPED = {
    "bounded": (lambda noise: lk.Bounded(noise, low=0.0), np.maximum(50 * Y, 0), ()),
    "alone": (lambda noise: noise, 1000 + 50 * Y, ()),
    "correlated": (lk.Correlated, np.c_[Y, Y[::-1] + Y], (2,)),
    "mixture": (lambda noise: lk.Mixture(2, noise=noise), 1000 + 50 * Y, (2,)),
}


@pytest.mark.parametrize(
    "name", ["bounded", *(pytest.param(name, marks=pytest.mark.slow) for name in [*WRAPPED][1:])]
)
def test_an_own_noise_that_is_nearly_gaussian_is_fitted_as_gaussian_noise_is(name):
    wrap, y, shape = WRAPPED[name]
    network = fp.networks.mlp(2, (), num_outputs=wrap(Own()).num_outputs(y.size // len(y)))
    options = {"y": y, "network": network, "num_burnin": 2000, "num_draws": 200, "thinning": 300}
    model, plain = (small_fit(likelihood=wrap(n), **options) for n in (Own(), lk.Gaussian()))
    found, expected = model.predict(X), plain.predict(X)
    assert np.all(abs(found.mean() - expected.mean()) < expected.epistemic_std())
    np.testing.assert_allclose(found.std(), expected.std(), rtol=0.25)
    assert model.hyperparameters["scale"].shape == (4, 200, *shape)
    assert "Own" in model.summary()


def test_a_file_asks_for_an_own_noise_model_inside_a_wrapper(tmp_path):
    y, path = np.maximum(50 * Y, 0), tmp_path / "model.npz"
    model = small_fit(y=y, likelihood=lk.Bounded(Own(), low=0.0))
    fp.save(path, model)
    with pytest.raises(fp.FileError, match="your own likelihood, a Own"):
        fp.load(path)
    loaded = fp.load(path, likelihood=lk.Bounded(Own(), low=0.0))
    np.testing.assert_array_equal(loaded.predict(X).log_prob(y), model.predict(X).log_prob(y))


class Labelled(lk.Gaussian):
    def hyperparameters(self, params):
        return {"precision": jnp.exp(-2 * params["log_noise"])}


def test_a_subclass_of_gaussian_keeps_its_exact_draws():
    own, plain = stated(likelihood=Labelled()), stated(likelihood=lk.Gaussian())
    assert_same(own.posterior.params, plain.posterior.params)
    expected = plain.hyperparameters["noise_std"] ** -2
    np.testing.assert_allclose(own.hyperparameters["precision"], expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["distribution", "log_prob", "log_prior"])
def test_a_subclass_with_another_density_or_prior_is_not_conjugate(method):
    assert not type("Changed", (lk.Gaussian,), {method: lambda *_: None})().is_conjugate


class Scored(lk.Likelihood):
    def log_prob(self, params, outputs, y):
        return -abs(y - outputs).sum(axis=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lk.Bounded(Scored()), "Scored, which has no distribution"),
        (lambda: lk.Bounded(OwnCounts()), "a distribution over all numbers"),
        (lambda: lk.Correlated(OwnCounts()), "a continuous distribution"),
        (lambda: lk.Mixture(noise=lk.Bounded()), "cannot go inside Mixture"),
        (lambda: lk.Mixture(noise=Own(), df=5.0), "df is for the default components"),
        (lambda: small_fit(likelihood=OwnCounts()), "OwnCounts needs whole numbers from 0"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
