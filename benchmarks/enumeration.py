"""The speed of exact inference on the lecture's gacha, with and without @marginal."""

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import _timing
from _results import RESULTS, Results

from fprior_jax.programs import condition, flip, infer, marginal


def gacha(decorate: Callable) -> Callable[[int], bool]:
    """Is the rate 8% or 10%, if a fifth of the pulls won? After five misses, a pull wins."""

    @decorate
    def wins(pulls: int, rate: float, misses: int) -> int:
        if pulls == 0:
            return 0
        if misses == 5 or flip(rate):
            return 1 + wins(pulls - 1, rate, 0)
        return wins(pulls - 1, rate, misses + 1)

    def model(pulls: int) -> bool:
        low = flip(0.2)
        condition(wins(pulls, 0.08 if low else 0.1, 0) == pulls // 5)
        return low

    return model


@functools.cache
def size(pulls: int, misses: int = 0) -> tuple[int, int]:
    """At one rate: the number of paths, and of draws on them all."""
    if pulls == 0:
        return 1, 0
    if misses == 5:
        return size(pulls - 1)
    (a, draws_a), (b, draws_b) = size(pulls - 1), size(pulls - 1, misses + 1)
    return a + b, draws_a + draws_b + a + b


def measure(method: str, pulls: int, rounds: int) -> dict[str, float]:
    model = gacha(marginal if method == "@marginal" else lambda fn: fn)
    runs = [_timing.timed(lambda: infer(model, pulls, max_paths=10**7)) for _ in range(rounds)]
    paths, draws = size(pulls)
    return {
        "seconds": statistics.median(seconds for seconds, _ in runs),
        "paths": 2.0 * paths,
        "draws": 2.0 * (draws + paths),
        "answer": runs[0][1].prob(True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=RESULTS / "enumeration.jsonl", help="resumed"
    )
    results = Results(parser.parse_args().output)
    for method, pulls, rounds in [("plain", 20, 1), ("@marginal", 20, 9), ("@marginal", 200, 3)]:
        results.ensure({"method": method, "pulls": pulls}, measure, method, pulls, rounds)


if __name__ == "__main__":
    main()
