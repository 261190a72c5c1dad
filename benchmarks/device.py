"""The exactness tests and the samplers' speed, on whatever device JAX finds. It needs no network.

It needs the extra "dev", and takes a few minutes.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import speed
from _results import RESULTS, Results
from _timing import hardware

TESTS = ["tests/last_layer/test_exact.py", "tests/samplers", "tests/sampling", "-k", "exact"]


def exactness() -> dict[str, object]:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", *TESTS]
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
    found = exactness()  # first, so that this process holds none of the device's memory yet
    results.add(section="exactness", **found, hardware=hardware())
    for section in ("minibatch", "full_batch"):
        for row in speed.SECTIONS[section](0.4):
            results.add(section=section, **row, hardware=hardware())
            print(results.rows[-1], flush=True)
    sys.exit(0 if found["passed"] else 1)


if __name__ == "__main__":
    main()
