"""Runs that are interrupted or killed, and then resumed."""

import json
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import optax
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    PRIOR,
    ROOT,
    SHORT,
    X,
    Y,
    assert_trees_close,
    sample,
    small_fit,
)

import fprior_jax as fp
from fprior_jax.storage.checkpoint import Checkpoint

TARGET = fp.targets.GP(fp.kernels.Linear())


def match(target=TARGET, **options):
    options = {"distance": fp.distances.Energy(), "num_steps": 12} | options
    matched = fp.match_prior(KEY, LINEAR, PRIOR, target, X, **options)
    return matched.prior, matched.history, matched.state


def draw(**options):
    posterior = sample(**SHORT | options)
    return posterior.params, posterior.state


def done(path):
    with np.load(path) as file:
        return json.loads(file["header"].tobytes())["checkpoint"]["done"]


@pytest.mark.parametrize(("run", "total"), [(match, 12), (draw, 3060)])
def test_ctrl_c_saves_and_the_same_call_finishes_the_same_run(run, total, tmp_path, monkeypatch):
    path, offer, offers = tmp_path / "run.npz", Checkpoint.offer, []
    options = {"checkpoint": path} | ({"num_draws": 100} if run is draw else {})

    def interrupted(self, *args):
        offer(self, *args)
        offers.append(args[0])
        if len(offers) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "offer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(**options)
    assert 0 < done(path) == offers[1] < total
    resumed = run(**options)
    assert offers[2] > offers[1]
    assert done(path) == total
    assert_trees_close(resumed, run(**options | {"checkpoint": None}), 0)
    assert_trees_close(resumed, run(**options), 0)  # a finished run is only read back


def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "run.npz"
    draw(checkpoint=path)
    before = path.read_bytes()
    changes = [
        {"key": jax.random.key(1)},
        {"y": Y + 1e-3 * (np.arange(24) == 23)},
        {"thinning": 31},
        {"sampler": fp.samplers.SGHMC(0.011)},
    ]
    for change in changes:
        with pytest.raises(fp.FileError, match=r"run.npz is the checkpoint of a run with"):
            draw(checkpoint=path, **change)
    with pytest.raises(fp.FileError, match="is a checkpoint"):
        fp.load(path)
    assert path.read_bytes() == before
    fp.save(path, PRIOR)
    with pytest.raises(fp.FileError, match="holds a saved result"):
        draw(checkpoint=path)
    path.unlink()
    with pytest.raises(ValueError, match="checkpoint cannot be used under jit"):
        jax.jit(lambda: draw(checkpoint=path))()


def test_a_setting_hidden_in_a_function_counts_too(tmp_path):
    def target(size):
        return fp.targets.from_sampler(lambda key, x: size * jax.random.normal(key, (len(x),)))

    options = {"checkpoint": tmp_path / "run.npz", "optimizer": optax.sgd(0.01)}
    match(target(1.0), **options)
    with pytest.raises(fp.FileError, match="other settings"):
        match(target(1.5), **options)


def test_a_run_is_known_by_what_was_passed_and_not_by_its_last_bits(tmp_path):
    path = tmp_path / "run.npz"
    first = draw(checkpoint=path)
    rounded = {"y": Y * (1 + 2e-16), "prior": fp.priors.gaussian(LINEAR, 0.7 * (1 + 1e-6))}
    assert_trees_close(draw(checkpoint=path, **rounded), first, 0)
    with pytest.raises(fp.FileError, match="a run with another prior"):
        draw(checkpoint=path, prior=fp.priors.gaussian(LINEAR, 0.71))
    with np.load(path) as file:
        assert b"fprior_jax." not in file["header"].tobytes()


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_a_fit_is_known_by_its_raw_data_its_options_and_its_own_code(tmp_path):
    def network(slope):
        return fp.networks.from_function(lambda p, x: slope * x @ p["w"], {"w": np.ones(2)}, X)

    options = {"checkpoint": tmp_path / "run.npz", "network": network(1.0), "x": X + 1.7e9}
    first = small_fit(**options)
    assert_trees_close(small_fit(**options).predict(X + 1.7e9), first.predict(X + 1.7e9), 0)
    changes = {
        "another x": {"x": X + 1.7e9 + 0.01 * np.eye(24, 2)},
        "another y": {"y": 2 * Y},
        "another batch_size": {"batch_size": None},
        "another standardize": {"standardize": False},
        "your own code": {"network": network(-1.0)},
    }
    for words, change in changes.items():
        with pytest.raises(fp.FileError, match=words):
            small_fit(**options | change)


def test_each_temperature_has_a_checkpoint_of_its_own(tmp_path):
    def run(**options):
        parts = LINEAR, PRIOR, LIKELIHOOD, X, Y
        return fp.tempered_posterior(KEY, *parts, temperatures=(1, 0.1), **SHORT | options)

    expected = run()
    for _ in range(2):
        assert_trees_close(run(checkpoint=tmp_path / "run.npz"), expected, 0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.0.npz", "run.1.npz", "run.npz"]


LONG_RUNS = {
    "draw": "draw(num_draws=400, thinning=5000, num_chains=2",
    "match": "match(num_steps=4000",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stop"), [("draw", signal.SIGKILL), ("match", signal.SIGKILL), ("draw", signal.SIGINT)]
)
def test_a_process_that_is_killed_resumes_to_the_same_result(name, stop, tmp_path):
    path, call = tmp_path / "run.npz", LONG_RUNS[name]
    code = f"""
import signal, conftest
from storage.test_checkpoints import *
signal.signal(signal.SIGINT, signal.default_int_handler)
{call}, checkpoint={str(path)!r}, checkpoint_seconds=0)
"""
    with subprocess.Popen(
        [sys.executable, "-c", f"import sys; sys.path += ['../benchmarks']{code}"],
        cwd=ROOT / "tests",
    ) as child:
        while not (path.exists() and done(path) > 100):
            assert child.poll() is None
            time.sleep(0.02)
        child.send_signal(stop)
    assert child.returncode == -stop
    reached = done(path)
    assert_trees_close(eval(f"{call}, checkpoint=path)"), eval(f"{call})"), 0)
    assert reached < done(path) / 2
