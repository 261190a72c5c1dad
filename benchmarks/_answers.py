"""The waits that a user meets. Each is a process of its own, which prints its findings as JSON.

They use only names of the first release, so that `speed.py` can run them on either version.
"""

import json
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

import _tables
import jax
import numpy as np
from _timing import compiling, peak_gigabytes, seconds, timed

import fprior_jax as fp

KEY = jax.random.key(0)
Found = dict[str, float]


def _sine(num_rows: int = 100, **options: Any) -> fp.Model:
    x = np.linspace(-3, 3, num_rows)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=num_rows)
    return fp.fit(KEY, x, y, progress=False, **options)


def _example(**options: Any) -> Found:
    model = _sine(**options)
    prediction = model.predict([0.0, 5.0])
    jax.block_until_ready((prediction.mean(), prediction.std(), prediction.interval(0.9)))
    model.summary()
    return {}


def stated() -> Found:
    return _example(target=fp.targets.GP(fp.kernels.Periodic(period=2 * np.pi)), standardize=False)


def concrete() -> Found:
    data = _tables.split(*_tables.load("concrete", _tables.DEFAULT_DIR), 0)
    prediction = fp.fit(KEY, data.x, data.y, progress=False).predict(data.x_test)
    return {"nll": float(fp.metrics.nll(prediction, data.y_test))}


def later() -> Found:
    """After a first fit: each kind of call is timed once its programs have compiled."""

    def summaries(count: int) -> float:
        x = np.linspace(-3, 3, count)
        prediction = model.predict(x)
        return seconds(lambda: (prediction.interval(0.9), prediction.crps(np.sin(x))))

    def typical(work: Callable[[], Any]) -> float:
        return statistics.median(seconds(work) for _ in range(100))

    model = _sine()
    before = peak_gigabytes()
    with compiling() as total:
        refits = [seconds(lambda count=count: _sine(count)) for count in range(101, 105)]
    found = {"refit": statistics.median(refits), "programs": total["programs"] / 4}
    found["megabytes"] = 1000 * (peak_gigabytes() - before) / 4
    found["mean"] = typical(lambda: model.predict([0.5]).mean())
    found["interval"] = typical(lambda: model.predict([0.5]).interval(0.9))
    found["summaries"] = summaries(5000)
    if found["summaries"] < 10:  # then compiling is a part of it that matters
        found |= {"summaries": summaries(5000), "many summaries": summaries(200_000)}
    return found


def million() -> Found:
    random = np.random.default_rng(0)
    x = random.normal(size=(1_002_000, 50))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.3 * random.normal(size=len(x))
    elapsed, model = timed(lambda: fp.fit(KEY, x[2000:], y[2000:], progress=False))
    rmse = float(fp.metrics.rmse(model.predict(x[:2000]), y[:2000]))
    return {"fit": elapsed, "gigabytes": peak_gigabytes(), "rmse": rmse}


WORKS = {"example": _example} | {work.__name__: work for work in (stated, concrete, later, million)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.FitWarning)
    print(json.dumps(WORKS[sys.argv[1]]()))
