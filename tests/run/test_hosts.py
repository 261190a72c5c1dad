"""Two processes on loopback. Each runs the example, and then `on_each_host`."""

import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    ROOT,
    SHORT,
    X,
    Y,
    assert_same,
    assert_trees_close,
    sample,
)

import fprior_jax as fp

PROGRAM = f"""
import runpy
runpy.run_path({str(ROOT / "examples" / "multi_host.py")!r}, run_name="__main__")
import test_hosts
test_hosts.on_each_host()
"""


@pytest.mark.slow
def test_two_hosts_stop_resume_and_fail_together(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-c", PROGRAM, "--coordinator", address, "--num-processes", "2"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(
        map(str, [ROOT, ROOT / "tests", Path(__file__).parent])
    )
    hosts = []
    try:
        for name in "01":  # each in a folder of its own, as if they shared no disk
            (folder := tmp_path / name).mkdir()
            arguments = [*command, "--process-id", name]
            hosts.append(subprocess.Popen(arguments, cwd=folder, env=environment))
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


def fit(step_size=0.015, y=Y, **options):
    parts = {"network": LINEAR, "likelihood": LIKELIHOOD, "match": False, "num_burnin": 500}
    sampler = fp.samplers.SGHMC(step_size, 0.05)
    return fp.fit(KEY, X, y, sampler=sampler, progress=False, **parts | options)


def on_each_host():
    host = jax.process_index()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job lacks
    warnings.simplefilter("ignore", fp.FitWarning)
    chains, rows = (jax.make_mesh((2,), (name,)) for name in ("chains", "rows"))
    clock, path = time.perf_counter, Path("run.npz")
    time.perf_counter = lambda: clock() * (1, 30)[host]  # so each would choose other calls

    alone, unbroken = fit(), fit(mesh=chains)
    assert unbroken.posterior.report["thinning"] == alone.posterior.report["thinning"]
    assert 30 < alone.posterior.report["thinning"] < alone.recipe.solver.max_thinning
    assert_trees_close(unbroken.posterior.params, alone.posterior.params, 1e-3)

    if host == 1:
        path.write_text("not the first host's file")
        readings = iter(range(10**9))

        def interrupting():
            if next(readings) == 12:
                signal.raise_signal(signal.SIGINT)
            return clock()

        time.perf_counter = interrupting
    with pytest.raises(KeyboardInterrupt):
        fit(mesh=chains, checkpoint=path)
    assert path.read_bytes()[:2] == (b"PK", b"no")[host]
    with pytest.raises(fp.FileError, match="another y"):
        fit(y=-Y, mesh=chains, checkpoint=path)
    assert_same(fit(mesh=chains, checkpoint=path).posterior.params, unbroken.posterior.params)

    for options, message in [
        ({"y": (Y, Y[::-1])[host]}, "y on host 1 is not what the first"),
        ({"thinning": 30 + host}, "option for sampling on host 1"),
        ({"checkpoint": (path, None)[host]}, "checkpoint on host 1"),
        ({"checkpoint": "absent/run.npz"}, "its folder does not exist"),
        ({"x": (X, X * np.nan)[host]}, "NaN"),
    ]:
        with pytest.raises((ValueError, RuntimeError, OSError), match=message):
            sample(mesh=chains, **SHORT | options)
    with pytest.raises(fp.DivergenceError):
        fit(100.0, mesh=chains)

    whole = SHORT | {"batch_size": None, "x": X[:23], "y": Y[:23]}
    prior = fp.priors.gaussian(LINEAR, 0.7 + 1e-3 * host)  # as if each had matched its own
    shared = sample(prior=prior, mesh=rows, checkpoint="rows.npz", **whole)
    assert_trees_close(shared.params, sample(**whole).params, 1e-4)
    assert_same(sample(mesh=rows, checkpoint="rows.npz", **whole).params, shared.params)
