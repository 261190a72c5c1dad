"""`check_prior` on a line, whose posterior is known under the right prior and under a wrong one."""

import numpy as np
import pytest
from helpers import KEY
from scipy import stats

import fprior_jax as fp

LINE, X = fp.networks.mlp(1, ()), np.zeros(4)
TARGET, NOISE = fp.targets.GP(fp.kernels.Linear() + 1.0), fp.likelihoods.Gaussian(1.0)
PRIOR = fp.priors.gaussian(LINE)


@pytest.mark.slow
def test_a_prior_that_is_too_narrow_covers_as_seldom_as_theory_says():
    priors = {"right": PRIOR, "narrow": fp.priors.gaussian(LINE, {"Dense_0/kernel": 0.3})}
    at, options = {"data": [0.0], "far": [100.0]}, {"num_datasets": 150, "num_draws": 60}
    found = fp.check_prior(KEY, LINE, priors, TARGET, NOISE, X, at=at, **options)
    # The data say nothing of the slope, so far away the band is the prior's.
    seldom = 2 * stats.norm.cdf(0.3 * stats.norm.ppf(0.95)) - 1
    for name, far in (("right", 0.9), ("exact GP", 0.9), ("narrow", seldom)):
        for place, expected in (("data", 0.9), ("far", far)):
            own = found[name][place]
            assert abs(own["coverage"] - expected) < 4.5 * own["standard_error"] < 0.2
    width = 2 * stats.norm.ppf(0.95) / np.sqrt(5)
    assert found["exact GP"]["data"]["width"] == pytest.approx(width, rel=1e-3)
    assert all(word in repr(found) for word in ("narrow", "far", "90% bands"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "outputs"),
    [(fp.likelihoods.Bernoulli(), 1), (fp.likelihoods.Heteroscedastic(), 2)],
    ids=["labels", "a noise output"],
)
def test_the_right_prior_covers_under_other_likelihoods(likelihood, outputs):
    line = fp.networks.mlp(1, (), outputs)
    parts = line, fp.priors.gaussian(line), TARGET, likelihood, np.linspace(-2, 2, 30)
    own = fp.check_prior(KEY, *parts, num_datasets=60)["prior"]["x"]
    assert abs(own["coverage"] - 0.9) < 4.5 * own["standard_error"] < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": np.zeros((3, 2))}, "at must hold points"),
        ({"num_datasets": 1}, "num_datasets"),
        ({"level": 90}, "level"),
        ({"mask": np.ones(4, bool)}, "takes no mask"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fp.check_prior(KEY, LINE, PRIOR, TARGET, NOISE, X, **options)
