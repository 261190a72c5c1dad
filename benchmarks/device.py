"""Exactness tests, the samplers' speed, and whole fits beside the CPU's, on JAX's first device.

It needs the extra "dev" and no network, and takes under 8 minutes on a GPU. It resumes.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import speed
from _results import RESULTS, Results
from _timing import hardware

TESTS = ["tests/last_layer/test_exact.py", "tests/samplers", "tests/sampling", "-k", "exact"]
FITS = "100 rows", "1,000 rows", "2,000 rows, wide", "100,000 rows"


def exactness() -> dict[str, object]:
    workers = str(min(os.cpu_count() or 1, 8))
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, *TESTS]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=speed.ROOT, stdout=subprocess.PIPE, text=True)
    elapsed = time.perf_counter() - start
    print(done.stdout)
    outcome = done.stdout.strip().splitlines()[-1]
    return {"passed": done.returncode == 0, "outcome": outcome, "seconds": elapsed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS / "device.jsonl")
    results = Results(parser.parse_args().output)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the device
    own = {"hardware": hardware()}
    for name in FITS:
        for platform in dict.fromkeys((jax.default_backend(), "cpu")):
            settings = {"JAX_PLATFORMS": "cpu"} if platform == "cpu" else {}
            run = own | {"section": "fits", "name": name, "platform": platform}
            results.ensure(run, speed.answer, name, settings)
    for section in ("minibatch", "full_batch"):
        if not results.find(section=section, **own):
            for row in list(speed.SECTIONS[section](0.4)):
                results.add(section=section, **row, **own)
                print(results.rows[-1], flush=True)
    if not results.find(section="exactness", passed=True, **own):
        results.add(section="exactness", **exactness(), **own)
    sys.exit(0 if results.find(section="exactness", passed=True, **own) else 1)


if __name__ == "__main__":
    main()
