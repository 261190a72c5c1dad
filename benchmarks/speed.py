"""Our speed beside our peers', measured in turn in one run. Keep the machine quiet.

PyTorch's row needs `pip install ".[speed]"`, and is left out without it.
"""

import argparse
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
import jax
import jax.numpy as jnp
import numpy as np
import optax
from _methods import energy_to_target
from _results import Results
from _timing import hardware, in_turn, seconds

import fprior_jax as fp

Rows = Iterator[dict[str, Any]]
HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
WAITS = "stated", "kernels", "default", "network", "classifier", "concrete", "later"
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
        yield row("energy", seed, num_steps=100, distance=fp.distances.Energy())
        if seed == 1:
            yield row("authors' schedule", seed, **AUTHORS)


def _process(*arguments: Any, settings: dict[str, str] | None = None) -> tuple[float, str]:
    # Without byte code, every import would compile its source.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    output = subprocess.check_output(arguments, env=environment | (settings or {}), text=True)
    return time.perf_counter() - start, output


def answer(work: str, settings: dict[str, str] | None = None) -> dict[str, float]:
    """The seconds of a whole process that does one of the works in `_answers`, and its findings."""
    elapsed, output = _process(sys.executable, HERE / "_answers.py", work, settings=settings)
    return {"seconds": elapsed, **json.loads(output)}


def answers(scale: float) -> Rows:
    answer("stated")  # which writes the byte code
    for _ in range(3 if scale == 1 else 1):
        for module in ("jax", "fprior_jax"):
            yield {"name": module, "seconds": _process(sys.executable, "-c", f"import {module}")[0]}
        for work in WAITS[: None if scale == 1 else 1]:
            yield {"name": work} | answer(work)


def tables(scale: float) -> Rows:
    for work in ("concrete draws", "power draws") * (scale == 1):
        yield {"name": work} | answer(work)


def million(scale: float) -> Rows:
    if scale == 1:
        yield answer("1,000,000 rows")


def race(scale: float) -> Rows:
    """bde and then `fit` on concrete, if bde has the environment that `peers.py` describes."""
    if scale == 1 and (python := ROOT / ".venv-peers" / "bin" / "python").exists():
        with tempfile.TemporaryDirectory() as folder:
            options = ["--dataset", "concrete", "--method", "bde", "--splits", "1", "--output"]
            elapsed = _process(python, HERE / "peers.py", *options, Path(folder) / "bde.jsonl")[0]
        yield {"library": "bde", "seconds": elapsed, "ours": answer("concrete")["seconds"]}


def summaries(scale: float) -> Rows:
    """Means and intervals from 400 draws near one network, under each default likelihood."""
    kinds, random = fp.likelihoods, np.random.default_rng(0)
    x, y = random.normal(size=(round(10_000 * scale), 8)), random.lognormal(size=500)
    noise = kinds.Heteroscedastic(sensitivity=0.3, df=8)
    likelihoods = {
        "Gaussian": kinds.Gaussian(),
        "Student's t that varies": noise,
        "with a knee": kinds.Semicontinuous(noise, knee=1.0).for_targets(y),
        "and zeros": kinds.Semicontinuous(noise, knee=1.0, outcomes=[0]).for_targets(y * (y > 0.5)),
        "and a ceiling": kinds.Semicontinuous(noise, knee=1.0, outcomes=[0, 3]).for_targets(
            np.minimum(y * (y > 0.5), 3)
        ),
        "a mixture of four": kinds.Mixture(4, sensitivity=0.3, df=8),
    }

    def work(likelihood: Any) -> Any:
        network = fp.networks.mlp(8, (32, 32), likelihood.num_outputs(1))
        prior, keys = fp.priors.gaussian(network), jax.random.split(jax.random.key(0), (4, 100))
        parts = prior.sample(jax.random.key(1)), jax.vmap(jax.vmap(prior.sample))(keys)
        draws = jax.tree.map(lambda centre, shock: 2 * centre + 0.15 * shock, *parts)
        own = jax.tree.map(lambda a: np.broadcast_to(a, (4, 100, *a.shape)), likelihood.init(1))
        posterior = fp.Posterior.from_draws(network, likelihood, draws, own)
        return lambda: ((prediction := posterior.predict(x)).mean(), prediction.interval(0.9))

    works = {name: work(likelihood) for name, likelihood in likelihoods.items()}
    in_turn(works, 1)  # compiles
    for name, times in in_turn(works, 3).items():
        yield {"name": name, "seconds": statistics.median(times)}


SECTIONS = {
    section.__name__: section
    for section in (answers, race, minibatch, full_batch, summaries, tables, matching, million)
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
