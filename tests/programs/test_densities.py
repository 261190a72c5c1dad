"""The density that a program gives each of NumPyro's distributions, and a user's own."""

import inspect
import re

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import KEY
from scipy import stats

from fprior_jax.programs import choice, infer, observe, sample

VECTOR, MATRIX = np.array([0.2, 0.3, 0.5]), np.eye(3) + 0.2
NORMAL, GAMMA, ROOT = dist.Normal(), dist.Gamma(2.0), np.linalg.cholesky(MATRIX)
# By the name of a required argument; any other is 2.5. Then what some families need instead.
USUAL = {"probs": 0.3, "gate": 0.3, "base_dist": NORMAL, "dimension": 3, "low": 0.5}
SPECIAL = {
    "BetaProportion": {"mean": 0.3},
    "CAR": {"loc": VECTOR, "correlation": 0.5, "adj_matrix": 1 - np.eye(3)},
    "CirculantNormal": {"loc": VECTOR, "covariance_row": MATRIX[0]},
    "EulerMaruyama": {"t": VECTOR, "sde_fn": lambda x, t: (-x, 1 + 0 * x), "init_dist": NORMAL},
    "GaussianCopula": {"marginal_dist": dist.Gamma(2 * VECTOR), "correlation_matrix": MATRIX / 1.2},
    "GaussianCopulaBeta": {"correlation_matrix": MATRIX / 1.2},
    "GaussianStateSpace": {"num_steps": 2, "transition_matrix": MATRIX, "scale_tril": ROOT},
    "Independent": {"base_dist": dist.Normal(VECTOR), "reinterpreted_batch_ndims": 1},
    "IntervalCensoredDistribution": {"base_dist": GAMMA, "left_censored": 0, "right_censored": 0},
    "LowerTruncatedPowerLaw": {"alpha": -2.5},
    "LowRankMultivariateNormal": {"loc": VECTOR, "cov_factor": MATRIX, "cov_diag": VECTOR},
    "MaskedDistribution": {"mask": True},
    "MatrixNormal": {"loc": MATRIX, "scale_tril_row": ROOT, "scale_tril_column": ROOT},
    "MixtureGeneral": {"component_distributions": [NORMAL] * 3},
    "MixtureSameFamily": {"component_distribution": dist.Normal(VECTOR)},
    "MultivariateNormal": {"covariance_matrix": MATRIX},
    "MultivariateStudentT": {"scale_tril": ROOT},
    "OrderedLogistic": {"cutpoints": VECTOR},
    "SineBivariateVonMises": {"correlation": 0.1},
    "SineSkewed": {"base_dist": dist.VonMises(VECTOR, 1.0).to_event(), "skewness": VECTOR / 2},
    "TransformedDistribution": {
        "base_distribution": NORMAL,
        "transforms": dist.transforms.ExpTransform(),
    },
    "ZeroSumNormal": {"event_shape": (3,)},
}
BY_PART_OF_NAME = {
    "Categorical|Multinomial[PL]": {"probs": VECTOR, "logits": VECTOR},
    "Dirichlet|ProjectedNormal": {"concentration": 9 * VECTOR},
    "Hurdle[PL]|ZeroInflated[PL]": {"base_dist": dist.Poisson(2.0)},
    "Mixture": {"mixing_distribution": dist.Categorical(VECTOR)},
    "TruncatedGamma": {"base_dist": GAMMA, "low": 0.5, "high": 3.0},
    "Wishart": {"concentration": 5.0, "scale_matrix": MATRIX},
}
VALUES = {"IntervalCensoredDistribution": np.array([[1.0, 2], [0.5, 4]])}
VALUES |= dict.fromkeys(["GaussianCopula", "GaussianCopulaBeta"], VECTOR)  # which cannot be drawn
ABSTRACT = "Distribution", "ImproperUniform", "Unit"
FAMILIES = [
    name
    for name in dist.__all__
    if isinstance(getattr(dist, name), type) and issubclass(getattr(dist, name), dist.Distribution)
]


def example(name):
    accepted = inspect.signature(getattr(dist, name)).parameters
    given = {n: USUAL.get(n, 2.5) for n, own in accepted.items() if own.default is own.empty}
    for pattern, own in BY_PART_OF_NAME.items():
        given |= own if re.search(pattern, name) else {}
    given |= SPECIAL.get(name, {})
    return getattr(dist, name)(**{n: value for n, value in given.items() if n in accepted})


def evidence(distribution, value):
    return infer(lambda: observe(distribution, value)).log_evidence


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*FAMILIES} - {*ABSTRACT}))
def test_every_family_has_its_own_log_prob(name):
    distribution = example(name)
    values = VALUES[name] if name in VALUES else distribution.sample(KEY, (2,))
    expected = np.asarray(distribution.log_prob(values))
    assert np.isfinite(expected).all()
    assert evidence(distribution, values) == pytest.approx(expected.sum(), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("ends", "is_left"), [([3.0, 4], 0), ([0.0, 1], 0), ([-np.inf, 1], 1)])
def test_an_interval_has_its_probability(ends, is_left):
    def program():
        rate = choice([0.2, 2.0])
        observe(
            dist.IntervalCensoredDistribution(dist.Exponential(rate), is_left, 0), np.array(ends)
        )
        return rate

    slow, fast = (np.diff(stats.expon.cdf(ends, scale=1 / rate))[0] for rate in (0.2, 2))
    assert infer(program).prob(2.0) == pytest.approx(fast / (slow + fast), rel=1e-3)


class Shifted(dist.Normal):
    shift = 0.0

    def __init__(self, loc, shift):
        super().__init__(loc, 1.0)
        self.shift = shift

    def log_prob(self, value):
        return super().log_prob(value - self.shift)

    def sample(self, key, sample_shape=()):
        return super().sample(key, sample_shape) + self.shift


def test_a_subclass_keeps_its_attributes_alone_or_inside_another():
    doubled = dist.TransformedDistribution(Shifted(1.0, 2.0), dist.transforms.AffineTransform(0, 2))
    assert evidence(Shifted(1.0, 2.0), 0.5) == pytest.approx(stats.norm.logpdf(0.5, 3), rel=1e-5)
    assert evidence(doubled, 0.5) == pytest.approx(stats.norm.logpdf(0.5, 6, 2), rel=1e-5)
    drawn = infer(lambda: sample(Shifted(1.0, 9.0)), method="importance", key=KEY, num_samples=100)
    assert drawn.expectation() == pytest.approx(10, abs=0.45)


def test_large_counts_keep_their_precision():
    assert evidence(dist.Poisson(4e7), 40_010_000) == pytest.approx(
        stats.poisson.logpmf(40_010_000, 4e7), abs=1e-3
    )


@pytest.mark.filterwarnings("error")
def test_nuts_resolves_a_binomial_of_forty_million_trials():
    def program():
        chance = sample(dist.Uniform(0, 1))
        observe(dist.Binomial(40_000_000, chance), 12_000_000)
        return chance

    found, exact = infer(program, method="nuts", key=KEY), stats.beta(12e6 + 1, 28e6 + 1)
    scores = (np.array(found.values) - exact.mean()) / exact.std()
    assert abs(scores.mean()) < 4.5 / found.ess**0.5
    assert abs(scores.std() - 1) < 4.5 / found.ess**0.5
