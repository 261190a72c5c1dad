import numpy as np
from scipy import stats

import fprior_jax as fp

OUTPUTS, Y = np.split(np.random.default_rng(0).normal(size=(5, 6)), [4], axis=1)


def test_gaussian_noise_can_differ_by_output():
    log_prob = fp.likelihoods.Gaussian([0.5, 2.0]).log_prob({}, OUTPUTS[:, :2], Y)
    np.testing.assert_allclose(
        log_prob, stats.norm(OUTPUTS[:, :2], [0.5, 2]).logpdf(Y).sum(1), rtol=1e-5
    )


def test_heteroscedastic_takes_means_first_and_predicts_what_it_scores():
    likelihood, offsets = (
        fp.likelihoods.Heteroscedastic(sensitivity=0.5, min_std=0.2),
        np.array([-1.0, 0.5]),
    )
    std = np.hypot(0.2, np.exp(offsets + 0.5 * OUTPUTS[:, 2:]))
    expected = stats.norm(OUTPUTS[:, :2], std).logpdf(Y).sum(axis=1)
    np.testing.assert_allclose(
        likelihood.log_prob({"log_noise": offsets}, OUTPUTS, Y), expected, rtol=1e-5
    )
    prediction = likelihood.predict({"log_noise": offsets[None, None]}, OUTPUTS[None, None], False)
    assert prediction.functions.shape == (1, 1, 5, 2)
    np.testing.assert_allclose(prediction.log_prob(Y), expected, rtol=1e-5)
