"""Chains that go on until their predictions agree."""

import numpy as np
import pytest
from helpers import KEY, LIKELIHOOD, LINEAR, X, Y, assert_same, assert_trees_close

import fprior_jax as fp
from fprior_jax.sampling._run import _Carry
from fprior_jax.storage.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
EASY, SLOW, STUCK = (fp.samplers.SGHMC(*own) for own in [(0.1, 0.15), (0.015, 0.05), (1e-5, 0.05)])


def fit(sampler, **options):
    parts = {"network": LINEAR, "likelihood": LIKELIHOOD, "match": False, "sampler": sampler}
    return fp.fit(KEY, X, Y, progress=False, **parts | {"num_burnin": 500} | options)


def thinning_of(model):
    return model.posterior.report["thinning"]


def test_easy_chains_stop_at_once_and_slow_ones_as_soon_as_they_meet_the_goal():
    easy, slow = fit(EASY), fit(SLOW)
    assert (thinning_of(easy), easy.posterior.state.step) == (30, 3500)
    assert 30 < thinning_of(slow) < slow.recipe.solver.max_thinning
    assert slow.posterior.state.step == 500 + 100 * thinning_of(slow)
    assert max(easy.diagnostics.rhat, slow.diagnostics.rhat) <= 1.01
    assert fit(SLOW, thinning=thinning_of(slow) // 2).diagnostics.rhat > 1.01


@pytest.mark.parametrize("num_draws", [8, 9])
def test_at_the_cap_there_is_a_warning_and_the_draws_are_those_of_that_thinning(num_draws):
    with pytest.warns(fp.FitWarning, match="chains disagree"):
        capped = fit(STUCK, num_draws=num_draws)
    assert thinning_of(capped) == capped.recipe.solver.max_thinning == 240
    fixed = fit(STUCK, num_draws=num_draws, thinning=240)
    assert_same(capped.posterior, fixed.posterior)


def test_a_given_thinning_is_obeyed_and_effort_scales_the_cap():
    assert fit(STUCK, thinning=7).posterior.state.step == 500 + 700
    assert fit(STUCK, effort=0.1).posterior.state.step == 500 + 8 * 300


@pytest.mark.parametrize("stop", [3500, 3501, 6501], ids=["at a check", "after one", "after two"])
def test_a_run_resumes_in_whichever_round_it_stopped(stop, tmp_path, monkeypatch):
    offer, path = Checkpoint.offer, tmp_path / "run.npz"

    def interrupted(self, done, snapshot):
        offer(self, done, snapshot)
        if done >= stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fit(SLOW, checkpoint=path)
    resumed, unbroken = fit(SLOW, checkpoint=path), fit(SLOW)
    assert thinning_of(resumed) == thinning_of(unbroken)
    assert_trees_close(resumed.posterior, unbroken.posterior, 0)
    assert_trees_close(fit(SLOW, checkpoint=path).posterior, unbroken.posterior, 0)


def test_divergent_transitions_stay_with_the_next_draw_that_is_kept():
    halved = _Carry(None, np.arange(1, 6)[None], np.array([[1, 2, 4, 8, 16]])).halved()
    assert halved.draws.tolist() == [[2, 4, 0, 0, 0]]
    assert halved.divergent.tolist() == [[3, 12, 16, 0, 0]]


def test_draws_too_few_to_check_run_to_the_cap_and_few_good_ones_get_no_warning():
    assert thinning_of(fit(EASY, num_draws=3)) == 240
    assert not fit(EASY, num_draws=4).diagnostics.problems()


def test_however_short_a_refit_is_it_warns_of_chains_that_are_far_apart():
    refitted = fit(STUCK).refit(KEY, X, Y, effort=0.1, progress=False)
    assert refitted.diagnostics.max_rhat == 1.5
    assert "chains disagree" in refitted.diagnostics.problems()[0]


class Own(fp.likelihoods.Gaussian):
    pass


def test_own_code_is_known_again_after_a_doubling(tmp_path):
    options = {"likelihood": Own(1.0), "num_burnin": 0, "effort": 0.1, "checkpoint": tmp_path / "a"}
    assert_same(fit(STUCK, **options).posterior.params, fit(STUCK, **options).posterior.params)


def test_a_thinning_of_none_is_refused_by_name():
    with pytest.raises((TypeError, ValueError), match="thinning"):
        fit(EASY, thinning=None)
