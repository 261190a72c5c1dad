"""The waits that a user meets. Each runs as a process of its own, and prints its findings as JSON.

It imports no more than a user's script would.
"""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import fprior_jax as fp

Found = dict[str, float]


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def _fit(x: np.ndarray, y: np.ndarray, **options: Any) -> fp.Model:
    return fp.fit(jax.random.key(0), x, y, progress=False, **options)


def _sine(num_rows: int = 100, **options: Any) -> fp.Model:
    x = np.linspace(-3, 3, num_rows)
    return _fit(x, np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=num_rows), **options)


def _table(num_rows: int, num_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.normal(size=(num_rows, num_inputs))
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.3 * random.normal(size=num_rows)


def default(**options: Any) -> Found:
    prediction = _sine(**options).predict([0.0, 5.0])
    jax.block_until_ready((prediction.mean(), prediction.std(), prediction.interval(0.9)))
    return {}


def stated(**options: Any) -> Found:
    return default(target=fp.targets.GP(fp.kernels.Periodic(period=2 * np.pi)), **options)


def network() -> Found:
    return stated(network=fp.networks.mlp(1, hidden=(32, 32)))


def kernels() -> Found:
    stated()
    others = fp.kernels.RBF(), fp.kernels.Matern32(), fp.kernels.RBF() + fp.kernels.Periodic(6.0)
    times = [_seconds(partial(default, target=fp.targets.GP(kernel))) for kernel in others]
    return {"further": statistics.fmean(times)}


def classifier() -> Found:
    x, y = _table(500, 3)
    target = fp.targets.GP(fp.kernels.RBF(1.0, 4.0))
    model = _fit(x[:, :2], 1 * (y > 0), target=target, task="classification")
    jax.block_until_ready(model.predict(x[:100, :2]).probs())
    return {}


def uci(name: str, again: bool = False) -> Found:
    """With `again`, the effective draws a second of a second fit, which compiles nothing."""
    import _tables

    data = _tables.split(*_tables.load(name, _tables.DEFAULT_DIR), 0)
    prediction = _fit(data.x, data.y).predict(data.x_test)
    jax.block_until_ready(prediction.interval(0.9))
    found = {"nll": float(fp.metrics.nll(prediction, data.y_test))}
    if again:
        found["ess"] = float(np.median(prediction.ess()))
        found["ess_rate"] = found["ess"] / _seconds(lambda: _fit(data.x, data.y))
    return found


def later() -> Found:
    """After a first fit. A prediction is timed once anything that it needs has compiled."""

    def typical(work: Callable[[], Any]) -> float:
        return statistics.median(_seconds(work) for _ in range(100))

    model, row = _sine(), np.array([0.5])
    compiled = jax.jit(lambda model, x: model.predict(x).interval(0.9))
    return {
        "fit": statistics.median(_seconds(partial(_sine, count)) for count in range(101, 105)),
        "interval": typical(lambda: model.predict(row).interval(0.9)),
        "compiled": typical(lambda: compiled(model, row)),
    }


def synthetic(num_rows: int, num_inputs: int, again: bool = True, **options: Any) -> Found:
    """The seconds of a first fit and of a second. The noise alone gives an RMSE of 0.3."""
    from _timing import peak_gigabytes, timed

    x, y = _table(num_rows + 2000, num_inputs)
    work = partial(_fit, x[2000:], y[2000:], **options)
    first, model = timed(work)
    found = {"first": first, "rmse": float(fp.metrics.rmse(model.predict(x[:2000]), y[:2000]))}
    return found | {"gigabytes": peak_gigabytes()} | ({"second": _seconds(work)} if again else {})


WORKS: dict[str, Callable[[], Found]] = {
    **{work.__name__: work for work in (default, stated, network, kernels, classifier, later)},
    "concrete": partial(uci, "concrete"),
    "concrete draws": partial(uci, "concrete", True),
    "power draws": partial(uci, "power", True),
    "100 rows": partial(synthetic, 100, 3),
    "1,000 rows": partial(synthetic, 1000, 8),
    "100,000 rows": partial(synthetic, 100_000, 20),
    "2,000 rows, wide": partial(synthetic, 2000, 20, hidden=(256, 256), thinning=30),
    "1,000,000 rows": partial(synthetic, 1_000_000, 50, False),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.FitWarning)
    print(json.dumps(WORKS[sys.argv[1]]()))
