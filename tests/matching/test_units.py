"""Matching in the user's own units, and the check of how near it came."""

import numpy as np
import pytest
from helpers import KEY, LEVELS, SHORT, TIMES, assert_mean, draws_of, stated

import fprior_jax as fp
from fprior_jax import kernels as k
from fprior_jax.matching import Fidelity
from fprior_jax.targets import GP

NETWORK = fp.networks.mlp(1, (30,))


@pytest.mark.parametrize(
    ("shift", "scale", "mean", "size"), [(0, 0.3, 3.0, 0.5), (1e6, 100, -2e4, 3e3)]
)
def test_a_matched_prior_has_the_targets_mean_and_size(shift, scale, mean, size, tmp_path):
    x, target = shift + scale * (TIMES - 5), GP(k.RBF(4 * scale, size**2), mean)
    parts = NETWORK, fp.priors.gaussian(NETWORK), target, fp.measurement.around_data(x)
    fp.save(tmp_path / "prior", fp.match_prior(KEY, *parts, distance=fp.distances.Energy()).prior)
    draws = fp.sample_functions(KEY, NETWORK, fp.load(tmp_path / "prior"), x, 2000)[..., 0]
    assert_mean(draws, mean, precision=0.15 * size)
    assert np.std(draws) == pytest.approx(size, rel=0.15)
    near, far = np.corrcoef(np.transpose(draws))[0, [1, -1]]
    assert near > 0.95
    assert abs(far) < 0.4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(chain|underfits)")
def test_fit_warns_of_a_prior_that_misses_its_target_and_not_of_one_that_meets_it(recwarn):
    seasonal = GP(k.RBF(50.0, 100.0) + k.Periodic(1.0))
    with pytest.warns(fp.FitWarning) as caught:
        model = stated(seasonal, network=NETWORK, correct=False, **SHORT)
    assert "The prior misses the target" in str(caught[0].message)
    assert "on fresh points, the mean is off by" in model.summary()
    met = stated(seasonal, network=NETWORK, **SHORT)
    assert not met.diagnostics.fidelity.misses


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_a_known_value_pins_the_draws_of_the_users_own_network():
    model = stated(GP(k.RBF(3.0)).condition([5.0], [2.0], 1e-3), network=NETWORK, **SHORT)
    assert np.abs(draws_of(model.predict([5.0])) - 2).max() < 5e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*chain")
def test_the_default_model_fits_raw_units_that_are_far_from_one():
    model = stated(None, 1e6 + 30 * TIMES, 5e4 + 2e3 * LEVELS, effort=0.3)
    assert fp.metrics.rmse(model.predict(1e6 + 30 * TIMES), 5e4 + 2e3 * np.sin(TIMES)) < 200


def test_fidelity_sees_a_wrong_mean_a_wrong_size_and_a_missing_detail():
    wanted, draws = np.random.default_rng(0).normal(size=(2, 20_000, 3)) * [10, 3, 0.5]
    assert not Fidelity.of(draws, wanted).misses
    shifted, doubled = Fidelity.of(draws + 3, wanted), Fidelity.of(2 * draws, wanted)
    assert shifted.mean_error == pytest.approx(np.sqrt(27 / 109.25), rel=0.05)
    assert doubled.covariance_error == pytest.approx(3, rel=0.05)
    blurred = Fidelity.of(draws * [1, 1, 0.2], wanted)
    assert blurred.covariance_error < 0.05
    assert blurred.detail == pytest.approx(0.04, rel=0.1)
    assert all(fidelity.misses for fidelity in (shifted, doubled, blurred))
