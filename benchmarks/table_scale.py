"""Time and memory of a default fit to a raw table, at ten times its rows, columns and levels.

Each fit runs in a new process, so its time includes compilation.
"""

import argparse
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from _results import RESULTS, Results
from _timing import in_fresh_process, peak_gigabytes

import fprior_jax as fp

BASE = {"rows": 5000, "columns": 10, "levels": 200}


def measure(rows: int, columns: int, levels: int) -> dict[str, float]:
    random, count = np.random.default_rng(0), rows + 1000
    x, level = random.normal(size=(count, columns - 1)), random.integers(levels, size=count)
    y = np.sin(x[:, 0]) + x[:, 1] + random.normal(size=levels)[level] + random.normal(size=count)
    frame = pd.DataFrame(x).rename(columns=str).assign(firm=[f"f{own}" for own in level])
    frame.loc[::20, "2"] = np.nan
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = fp.fit(jax.random.key(0), frame[:rows], y[:rows], progress=False)
    prediction = model.predict(frame[rows:])
    return {
        "rmse": float(fp.metrics.rmse(prediction, y[rows:])),
        "coverage": float(fp.metrics.coverage(prediction, y[rows:])),
        "seconds": time.perf_counter() - start,
        "gigabytes": peak_gigabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS / "table_scale.jsonl")
    results = Results(parser.parse_args().output)
    for size in (BASE, *(BASE | {name: 10 * value} for name, value in BASE.items())):
        results.ensure(size, in_fresh_process, measure, *size.values())


if __name__ == "__main__":
    main()
