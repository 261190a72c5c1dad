"""One contract for every distribution, built in or a user's own, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_mean
from scipy import special, stats

from fprior_jax import distributions as d

LEVELS = np.array([0.003, 0.11, 0.37, 0.62, 0.91, 0.998])[:, None]
LOC = np.array([0.4, -0.7])  # two targets
CUTS, OUTCOMES = np.array([-1.0, 0.2, 1.5]), np.array([-1.0, 0.5, 2.0, 7.0])
WEIGHTS, CORRELATION = np.array([0.3, 0.7]), np.array([[1, 0.6], [0.6, 1]])


class Gumbel(d.Distribution):
    loc: jax.Array
    scale: jax.Array

    def log_prob(self, y):
        z = (y - self.loc) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)

    def cdf(self, y):
        return jnp.exp(-jnp.exp((self.loc - y) / self.scale))

    def moments(self):
        return self.loc + np.euler_gamma * self.scale, self.scale * np.pi / 6**0.5


class Geometric(d.Distribution):
    chance: jax.Array
    support = d.Support(low=1.0, discrete=True)

    def log_prob(self, y):
        return (y - 1) * jnp.log1p(-self.chance) + jnp.log(self.chance)

    def cdf(self, y):
        return 1 - (1 - self.chance) ** jnp.floor(y)

    def moments(self):
        return 1 / self.chance, jnp.sqrt(1 - self.chance) / self.chance


def mixed(first, second):
    def average(method):
        return lambda self, y: WEIGHTS @ [getattr(own, method)(y) for own in (first, second)]

    if hasattr(first, "pmf"):
        counts = np.arange(200)
        return stats.rv_discrete(values=(counts, average("pmf")(None, counts)))()
    return type("Mixed", (stats.rv_continuous,), {"_pdf": average("pdf"), "_cdf": average("cdf")})()


class Softplus:
    """`clip(2 * softplus(z), low, high)`, by the change of variables."""

    def __init__(self, base, low=0.0, high=np.inf):
        self.base, self.low, self.high = base, low, high

    def support(self):
        return self.low, self.high

    def to_y(self, z):
        return np.clip(2 * np.logaddexp(z, 0), self.low, self.high)

    def ppf(self, level):
        return self.to_y(self.base.ppf(level))

    def cdf(self, y):
        return np.where(y >= self.high, 1, self.base.cdf(np.log(np.expm1(y / 2))))

    def logpdf(self, y):
        z = np.log(np.expm1(y / 2))
        others = self.base.pdf(z) / (2 * special.expit(z))
        masses = [self.base.cdf(z), self.base.sf(z)]
        return np.log(np.select([y == self.low, y == self.high], masses, others))

    def stats(self):
        z = np.linspace(-60, 60, 240_001)
        weights, y = self.base.pdf(z), self.to_y(z)
        mean = np.average(y, weights=weights)
        return mean, np.average((y - mean) ** 2, weights=weights)


def ordered_logit(loc):
    shares = np.diff(np.r_[0, stats.logistic(loc, 0.8).cdf(CUTS), 1])
    return stats.rv_discrete(values=(OUTCOMES, shares))


def two_modes(loc):
    return d.Mixture([d.Normal(loc, 0.5), Gumbel(loc + 2, 0.8)], np.log(WEIGHTS))


def scipy_modes(loc):
    return mixed(stats.norm(loc, 0.5), stats.gumbel_r(loc + 2, 0.8))


# Each makes ours and SciPy's from a location.
CASES = {
    "normal": (lambda m: d.Normal(m, 0.8), lambda m: stats.norm(m, 0.8)),
    "log scale": (lambda m: d.Normal(m, log_scale=np.log(0.8)), lambda m: stats.norm(m, 0.8)),
    "t": (lambda m: d.StudentT(m, 0.8, df=7.0), lambda m: stats.t(7, m, 0.8)),
    "log-normal": (lambda m: d.LogNormal(m, 0.4), lambda m: stats.lognorm(0.4, 0, np.exp(m))),
    "weibull": (lambda m: d.Weibull(m, 1.7), lambda m: stats.weibull_min(1.7, 0, np.exp(m))),
    "sharp weibull": (lambda m: d.Weibull(m, 30.0), lambda m: stats.weibull_min(30, 0, np.exp(m))),
    "beta": (lambda m: d.Beta(3 + m, 4.0), lambda m: stats.beta(3 + m, 4)),
    "poisson": (lambda m: d.Poisson(log_mean=m + 1), lambda m: stats.poisson(np.exp(m + 1))),
    "negative binomial": (
        lambda m: d.NegativeBinomial(log_mean=m + 4, log_dispersion=np.log(0.25)),
        lambda m: stats.nbinom(4, 4 / (4 + np.exp(m + 4))),
    ),
    "ordinal": (lambda m: d.Ordinal(m, 0.8, CUTS, OUTCOMES), ordered_logit),
    "own": (lambda m: Gumbel(m, 0.8), lambda m: stats.gumbel_r(m, 0.8)),
    "own counts": (
        lambda m: Geometric(jax.nn.sigmoid(m - 1)),
        lambda m: stats.geom(special.expit(m - 1)),
    ),
    "mixture": (two_modes, scipy_modes),
    "mixed counts": (
        lambda m: d.Mixture([d.Poisson(log_mean=m), d.Poisson(log_mean=m + 3)], np.log(WEIGHTS)),
        lambda m: mixed(stats.poisson(np.exp(m)), stats.poisson(np.exp(m + 3))),
    ),
    "copula": (lambda m: d.Copula(Gumbel(m, 0.8), CORRELATION), lambda m: stats.gumbel_r(m, 0.8)),
    "warped": (
        lambda m: d.Warped(d.StudentT(m, 0.8, df=7.0), d.Warping(softness=2.0)),
        lambda m: Softplus(stats.t(7, m, 0.8)),
    ),
    "clipped": (
        lambda m: d.Warped(Gumbel(m, 0.8), d.Warping(softness=2.0, low=0.75, high=4.0)),
        lambda m: Softplus(stats.gumbel_r(m, 0.8), 0.75, 4.0),
    ),
}


def test_the_cases_cover_every_public_distribution():
    public = {getattr(d, name) for name in d.__all__} - {d.Distribution, d.Support, d.Warping}
    public -= {d.PointMasses}  # which is tested inside a mixture
    assert public <= {type(make(LOC)) for make, _ in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_a_distribution_agrees_with_scipy(name):
    make, reference = CASES[name]
    laws = [reference(loc) for loc in LOC]
    y = np.stack([law.ppf(LEVELS[:, 0]) for law in laws], axis=1)

    def expected(method):
        return np.stack([getattr(law, method)(y[:, j]) for j, law in enumerate(laws)], axis=1)

    @jax.jit  # as an argument, so that every field is traced
    def summaries(own):
        quantiles = own.quantile(LEVELS + 0 * LOC), own.quantile(1 - LEVELS + 0 * LOC, True)
        at_y = own.log_prob(y), own.density(y), own.cdf(y), own.survival(y)
        return at_y, quantiles, own.moments(), own.sample(KEY, (4000, 2))

    own = make(LOC)
    (log_prob, density, cdf, survival), quantiles, (mean, std), draws = summaries(own)
    assert own.support.discrete == hasattr(laws[0], "pmf")
    logs = expected("logpmf" if own.support.discrete else "logpdf")
    np.testing.assert_allclose([log_prob, np.log(density)], [logs, logs], atol=1e-4)
    np.testing.assert_allclose([cdf, 1 - survival], [expected("cdf")] * 2, atol=1e-4)
    np.testing.assert_allclose(quantiles, [y, y], atol=1e-4, rtol=1e-4)
    means, variances = np.transpose([law.stats() for law in laws])
    np.testing.assert_allclose(mean + 0 * LOC, means, rtol=1e-3)
    np.testing.assert_allclose(std + 0 * LOC, np.sqrt(variances), rtol=1e-3)
    low, high = laws[0].support()
    assert np.all(own.support.low == low)
    assert np.all(own.support.high == high or name == "mixed counts")  # SciPy's is cut off
    assert not own.support.excludes(np.asarray(draws)).any()
    assert_mean(draws[:, None] <= y[1:-1].astype(draws.dtype), expected("cdf")[1:-1])


@pytest.mark.parametrize("name", CASES)
def test_a_missing_target_leaves_the_other_with_its_own_density_and_gradient(name):
    make, reference = CASES[name]
    law, step = reference(LOC[1]), 1e-4
    y = np.array([[np.nan, law.ppf(0.62)]])
    score = jax.jit(jax.value_and_grad(lambda loc: make(loc).joint_log_prob(y)[0]))
    value, gradient = score(LOC)
    method = "logpmf" if hasattr(law, "pmf") else "logpdf"
    below, at, above = (getattr(reference(LOC[1] + k * step), method)(y[0, 1]) for k in (-1, 0, 1))
    np.testing.assert_allclose(value, at, atol=1e-4)
    np.testing.assert_allclose(gradient, [0, (above - below) / (2 * step)], atol=1e-3)


def test_point_masses_in_a_mixture_make_a_hurdle():
    masses = d.PointMasses(np.array([[0.0], [2.0]]), np.log([[[0.25]], [[0.75]]]), 1e-6)
    own, law = d.Mixture([masses, d.Normal(1.0, 1.0)], np.log([0.4, 0.6])), stats.norm(1)
    y, below = np.array([-1, 0, 0.5, 2, 3]), np.array([0, 0.1, 0.1, 0.4, 0.4])
    expected = np.where(y % 2 == 0, [0, 0.1, 0, 0.3, 0], 0.6 * law.pdf(y))
    np.testing.assert_allclose(own.log_prob(y[:, None])[:, 0], np.log(expected), atol=1e-5)
    np.testing.assert_allclose(own.cdf(y[:, None])[:, 0], below + 0.6 * law.cdf(y), atol=1e-6)
    levels = below + 0.6 * law.cdf(y) - 0.05 * (y % 2 == 0)
    np.testing.assert_allclose(own.quantile(levels[:, None])[:, 0], y, atol=1e-4)
    np.testing.assert_allclose(np.ravel(own.moments()), [1.2, np.sqrt(1.2 + 1.2 - 1.44)], 1e-5)


def test_a_copula_of_normals_is_the_multivariate_normal():
    own, law = d.Copula(d.Normal(LOC, 0.8), CORRELATION), stats.multivariate_normal
    y = np.asarray(own.sample(KEY, (4000, 2)))
    assert_mean(np.prod(y - LOC, axis=1), 0.64 * 0.6)
    expected = law(LOC, 0.64 * CORRELATION).logpdf(y[:50])
    np.testing.assert_allclose(own.joint_log_prob(y[:50]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Normal(0.0), "either scale or log_scale"),
        (lambda: d.Distribution().cdf(0.0), r"has no cdf. Give it the method cdf\(self, y\)"),
        (lambda: d.Warped(Geometric(0.5), d.Warping()), "base is discrete"),
        (lambda: d.Copula(Geometric(0.5), CORRELATION), "base is discrete"),
        (lambda: d.Mixture([Geometric(0.5), Gumbel(0, 1)], [0, 0]), "all continuous or all"),
        (lambda: d.Mixture([Gumbel(0, 1)], [0, 0]), "there are 1 components"),
        (lambda: d.Normal(np.ones(3), 1.0).joint_log_prob(np.ones((3, 1))), r"outputs\[:, :1\]"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        make()
