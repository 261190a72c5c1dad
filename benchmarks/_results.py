"""Results on disk: one JSON object a line, written as each run ends, so that runs can resume."""

import functools
import json
import math
import shutil
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).resolve().parent / "results"
FIGURES = RESULTS.parents[1] / "docs" / "figures"


class Results:
    """The finished runs in one file. With no path they are only kept in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        lines = path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def find(self, **fields: Any) -> list[dict[str, Any]]:
        return [row for row in self.rows if all(row.get(k) == v for k, v in fields.items())]

    def ensure(self, run: dict[str, Any], measure: Callable[..., Any], *args: Any) -> None:
        """Record a run with the scores `measure(*args)`, unless it is here already."""
        if not self.find(**run):
            self.add(**run, **measure(*args))
            print(self.rows[-1], flush=True)

    def add(self, **row: Any) -> None:
        """Record a run in a single append, which neither a kill nor another process can spoil."""
        row |= {"commit": _commit()}
        self.rows.append({name: _rounded(value) for name, value in row.items()})
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(self.rows[-1]) + "\n")


def mean_and_error(rows: list[dict[str, Any]], score: str) -> str:
    """The mean and its standard error, to two places or the error's first digit."""
    values = [row[score] for row in rows]
    mean = statistics.fmean(values)
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0
    if error == 0:
        return f"{mean:.3g}"
    places = max(2, -math.floor(math.log10(error)))
    return f"{mean:.{places}f} ± {error:.{places}f}"


@functools.cache
def _commit() -> str | None:
    """The package's last, with a plus if it has changed since; None outside a git clone."""

    def git(*words: str) -> str:
        command = ["git", "-C", str(RESULTS.parents[1]), *words, "--", "fprior_jax"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    if not (shutil.which("git") and (last := git("log", "-1", "--format=%h"))):
        return None
    return last + "+" * bool(git("status", "--porcelain"))


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
