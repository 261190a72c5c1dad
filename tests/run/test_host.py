"""The host's side of a run: Ctrl-C, forks, cores, memory, logs and `disable_jit`."""

import io
import os
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from helpers import KEY, LIKELIHOOD, LINEAR, PRIOR, ROOT, SHORT, X, Y, assert_trees_close, sample

import fprior_jax as fp
from fprior_jax._core import memory
from fprior_jax._run import interrupt, parallel, process, progress


@pytest.mark.slow
def test_sampling_without_jit_gives_the_same_draws():
    options = SHORT | {"num_chains": 1, "num_burnin": 2, "num_draws": 2, "thinning": 1}
    with jax.disable_jit():
        eager = sample(**options)
    assert_trees_close(eager.params, sample(**options).params)


def test_compiled_work_ends_once_nobody_waits_for_it(caplog):
    @jax.jit
    def endless(ticket):
        def step(position):
            interrupt.poll(ticket, position)
            return position % 7 + 0.37

        return jax.lax.while_loop(lambda position: position > 0, step, 1.0)

    def run(ticket):
        with pytest.raises(Exception, match="Abandoned"):
            jax.block_until_ready(endless(ticket))

    with interrupt.interruptible() as ticket:
        thread = threading.Thread(target=run, args=[ticket], daemon=True)
        thread.start()
        thread.join(1)
        assert thread.is_alive()
    thread.join()
    assert not caplog.records


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nuts", "mclmc"])
def test_ctrl_c_ends_a_burn_in_that_is_one_compiled_call(name):
    code = f"""
import signal
from helpers import *
from fprior_jax._run import interrupt
signal.signal(signal.SIGINT, signal.default_int_handler)
check, began = interrupt._check, []
interrupt._check = lambda ticket: (began or print(began.append(1), flush=True), check(ticket))[1]
x = np.random.default_rng(0).normal(size=(100_000, 2))
sample(x=x, y=x[:, 0], sampler=fp.samplers.from_blackjax({name!r}), num_burnin=10**6)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT / "tests", **pipes) as child:
        try:
            assert child.stdout.readline()
            child.send_signal(signal.SIGINT)
            errors = child.communicate(timeout=120)[1]  # the whole burn-in would take hours
        finally:
            child.kill()
    assert child.returncode == -signal.SIGINT
    assert errors.count("Traceback") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_to_spawn(linear_model):
    from fprior_jax.estimators import FunctionalPriorRegressor

    calls = [
        lambda: fp.fit(KEY, X, Y),
        lambda: FunctionalPriorRegressor().fit(X, Y),
        lambda: sample(),
        lambda: fp.map_estimate(KEY, LINEAR, PRIOR, LIKELIHOOD, X, Y),
        lambda: fp.match_prior(KEY, LINEAR, PRIOR, fp.targets.vague_gp(2), X),
    ]
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            for call in calls:
                with pytest.raises(RuntimeError, match='"spawn"'):
                    call()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    process.check_not_forked()


def test_threads_are_as_many_as_the_cores_that_the_process_may_use(monkeypatch):
    sizes, pool = [], parallel.ThreadPoolExecutor
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 9}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(parallel, "ThreadPoolExecutor", lambda n: sizes.append(n) or pool(n))
    sample(**SHORT)
    assert set(sizes) == {3}


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/pod/task", "pod/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu:/\n4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_counts(membership, file, tmp_path, monkeypatch):
    (tmp_path / "pod/task").mkdir(parents=True)
    (tmp_path / "pod/task/memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("500000000\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    with pytest.raises(ValueError, match=r"would take 0\.5 GB, over half of the 0\.5 GB"):
        sample(num_draws=10**7, thinning=1)


def huge(*hidden):
    network = fp.networks.mlp(2, hidden)
    return network, fp.priors.gaussian(network)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sample(num_chains=10**6, num_draws=1),
        lambda: fp.deep_ensemble(KEY, LINEAR, LIKELIHOOD, X, Y, num_members=10**7),
        lambda: fp.fit(KEY, X, Y, network=huge(10**6)[0]),
        lambda: fp.map_estimate(KEY, *huge(10**6), LIKELIHOOD, np.ones((9000, 2)), np.ones(9000)),
        lambda: fp.match_prior(KEY, *huge(10**6, 10**6), fp.targets.vague_gp(2), X),
        lambda: fp.sample_functions(KEY, *huge(10**6, 10**6), X, 1),
        lambda: fp.sample_functions(KEY, LINEAR, PRIOR, X, 10**9),
    ],
)
def test_a_million_units_or_chains_are_refused_at_once(call, monkeypatch, compiled):
    monkeypatch.setattr(memory, "memory_limit", lambda: 8e9)
    with pytest.raises(ValueError, match=r"would take .* GB, over half"):
        call()
    assert compiled["programs"] == 0


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_is_redrawn_on_a_terminal_and_not_in_a_log(terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.progress_bar("work", 30) as bar:
        for second in range(1, 31):
            bar._time = lambda second=second: bar.start_t + second
            bar.update()
    assert "30/30" in stream.getvalue()
    assert (stream.getvalue().count("work") > 2) == terminal


def test_progress_needs_no_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert_trees_close(sample(progress=True, **SHORT), sample(**SHORT), 0)


@pytest.mark.parametrize("name", ["nuts", "mclmc"])
def test_nothing_calls_the_host_when_jax_is_denied_the_cpu(name, monkeypatch):
    for module in (interrupt, progress):
        monkeypatch.setattr(module, "has_cpu", lambda: False)
    monkeypatch.delattr(jax.debug, "callback")
    options = {"num_burnin": 151, "num_draws": 7, "thinning": 1, "progress": True}
    posterior = sample(sampler=fp.samplers.from_blackjax(name), **options)
    assert np.isfinite(posterior.predict(X).mean()).all()
