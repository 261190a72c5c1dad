"""Our speed beside our peers', measured in turn in one run. Keep the machine quiet.

PyTorch's row needs `pip install ".[speed]"`, and is left out without it.
"""

import argparse
import compileall
import functools
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import _loops
import _nuts
import _tables
import jax
import jax.numpy as jnp
import numpy as np
import optax
from _methods import energy_to_target
from _results import Results
from _timing import compiling, hardware, in_fresh_process, in_turn, seconds

import fprior_jax as fp

Rows = Iterator[dict[str, Any]]
ROOT, FIRST_RELEASE = Path(__file__).resolve().parents[1], "0ae063e"
PEER_STEP_SIZES = (1.5e-4, 3e-4, 5e-4)
AUTHORS = {
    "num_steps": 200,
    "num_samples": 128,
    "optimizer": optax.rmsprop(0.05),
    "distance": fp.distances.Wasserstein(
        num_critic_steps=200, restart=True, optimizer=optax.adagrad(0.02)
    ),
}


def quality(problem: _loops.Problem, params: Any) -> dict[str, float]:
    """The median ESS and spread of the function at 50 new points."""
    x = np.random.default_rng(1).normal(size=(50, problem.num_inputs))
    values = jax.vmap(jax.vmap(lambda draw: problem.network.apply(draw, x)))(params)
    prediction = fp.RegressionPrediction(values, _loops.NOISE)
    return {
        "ess": float(np.median(prediction.ess())),
        "spread": float(np.median(prediction.epistemic_std())),
    }


def samplers(problem: _loops.Problem, steps: int, with_pytorch: bool, scale: float) -> Rows:
    """Steps a second, then the ESS of a longer run. A peer gets its best step size."""
    steps = max(1, round(steps * scale / 50)) * 50
    loops = {
        "fprior_jax": (_loops.ours(problem), steps),
        "gradient and update only": (_loops.ours(problem, _loops.Bare), steps),
        "blackjax.sghmc": (_loops.stock(problem), steps),
    }
    if with_pytorch:
        loops["posteriors (PyTorch)"] = _loops.pytorch(problem), steps // 50
    works = {
        name: functools.partial(loop, 1e-4, 1, length) for name, (loop, length) in loops.items()
    }
    matrix, square = jnp.ones((1024, 1024)), jax.jit(lambda a: a @ a)
    works["product"] = lambda: [square(matrix) for _ in range(10)]
    in_turn(works, 1)  # compiles
    times = in_turn(works, max(1, round(9 * scale)))
    peak = 20 * 1024**3 / statistics.median(times["product"])

    num_draws, reference = max(4, round(50 * scale)), None
    for name, (loop, length) in loops.items():
        rate = problem.num_chains * length / statistics.median(times[name])
        pairs = zip(times[name], times["fprior_jax"], strict=True)
        row = {
            "name": name,
            "steps_per_second": rate,
            "time_ratio": statistics.median(a / length / (b / steps) for a, b in pairs),
            "gflops": rate * problem.flops_per_step / 1e9,
            "product_gflops": peak / 1e9,
        }
        if name != "gradient and update only":
            sizes = {"fprior_jax": (0.01,), "blackjax.sghmc": PEER_STEP_SIZES}.get(name, (1.5e-4,))
            runs = [quality(problem, loop(h, num_draws, 100)) | {"step_size": h} for h in sizes]
            reference = reference or runs[0]["spread"]
            # A step so large that it inflates the posterior would buy ESS with a wrong answer.
            sound = [run for run in runs if run["spread"] < 1.25 * reference] or runs[:1]
            best = max(sound, key=lambda run: run["ess"])
            row |= best | {
                "ess_per_second": best["ess"] * rate / (problem.num_chains * num_draws * 100)
            }
        yield row


def minibatch(scale: float) -> Rows:
    return samplers(
        _loops.Problem(), 5000, importlib.util.find_spec("posteriors") is not None, scale
    )


def full_batch(scale: float) -> Rows:
    return samplers(_loops.Problem(927, 8, 32, 927, 8), 500, False, scale)


def nuts(scale: float) -> Rows:
    if scale == 1:
        yield from _nuts.rates(_tables.split(*_tables.load("concrete", _tables.DEFAULT_DIR), 0), 1)


def matching(scale: float) -> Rows:
    network, target = fp.networks.mlp(13), fp.targets.vague_gp(13)
    points, prior = (
        fp.measurement.around_data(_loops.table(455, 13)[0]),
        fp.priors.gaussian(network),
    )

    def row(name: str, seed: int, **options: Any) -> dict[str, Any]:
        options["num_steps"] = max(1, round(options["num_steps"] * scale))
        match = functools.partial(
            fp.match_prior, jax.random.key(seed), network, prior, target, points, check=False
        )
        match(**options | {"num_steps": min(10, options["num_steps"])})  # compiles
        found = []
        elapsed = seconds(lambda: found.append(match(**options).prior))
        return {
            "name": name,
            "seconds": elapsed,
            "energy": energy_to_target(network, *found, target, points),
        }

    yield {"name": "unmatched", "energy": energy_to_target(network, prior, target, points)}
    for seed in range(4):
        yield row("default", seed, num_steps=100)
        for steps in (100, 200):
            yield row(f"energy, {steps}", seed, num_steps=steps, distance=fp.distances.Energy())
        if seed == 1:
            yield row("authors' schedule", seed, **AUTHORS)


def _compile_times() -> list[dict[str, Any]]:
    problem, key, rows = _loops.Problem(), jax.random.key(0), []
    module, keys = _loops.StockMLP(problem.width), jax.random.split(key, problem.num_chains)
    start = jax.eval_shape(jax.vmap(lambda key: module.init(key, problem.data[0])), keys)
    program = _loops.stock_program(problem)
    fit = functools.partial(fp.fit, key, hidden=(32, 32), effort=0.02, progress=False)
    works = {
        "blackjax.sghmc": lambda: program.lower(start, 1e-3, 30, 200).compile(),
        "first fit": lambda: fit(*problem.data),
        "second fit": lambda: fit(-problem.data[0], problem.data[1]),
    }
    for name, work in works.items():
        with compiling() as total:
            elapsed = seconds(work)
        rows.append({"name": name, "seconds": elapsed, "programs": total["programs"]})
    # What a first fit takes beyond a second is its tracing, lowering and compiling.
    rows[1]["seconds"] -= rows[2]["seconds"]
    rows[2]["seconds"] = float(total["seconds"])
    return rows


def compilation(scale: float) -> Rows:
    for _ in range(max(1, round(3 * scale))):
        yield from in_fresh_process(_compile_times)


def _answer(work: str, source: Path | str) -> dict[str, Any]:
    command = [sys.executable, Path(__file__).with_name("_answers.py"), work]
    options = {"env": os.environ | {"PYTHONPATH": str(source)}, "text": True}
    start = time.perf_counter()
    output = subprocess.check_output(command, **options)
    return {"name": work, "seconds": time.perf_counter() - start, **json.loads(output)}


def answers(scale: float) -> Rows:
    """Whole processes, of this code and of the first release in turn. It needs a git clone."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "fprior_jax"], cwd=ROOT)
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        for source in (folder, ROOT):  # or one of the two would pay for its byte code
            compileall.compile_dir(Path(source) / "fprior_jax", quiet=1)
        for work in ("stated", "example", "concrete", "later")[: 4 if scale == 1 else 1]:
            yield _answer(work, folder) | {"version": FIRST_RELEASE}
            yield _answer(work, ROOT) | {"version": "current"}


def million(scale: float) -> Rows:
    if scale == 1:
        yield _answer("million", ROOT)


SECTIONS = {
    section.__name__: section
    for section in (minibatch, full_batch, nuts, matching, compilation, answers, million)
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--section", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="only check that it all runs")
    parser.add_argument("--output", type=Path, help="record here, and skip what is already there")
    args = parser.parse_args(argv)
    results = Results(args.output)
    for section in args.section:
        if not results.find(section=section):
            for row in list(SECTIONS[section](0.02 if args.quick else 1.0)):
                results.add(section=section, **row, hardware=hardware())
        for row in results.find(section=section):
            print(", ".join(f"{name} {value}" for name, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
