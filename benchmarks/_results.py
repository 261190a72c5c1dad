"""Results on disk: one JSON object a line, written as each run ends, so that runs can resume."""

import json
import math
import os
import statistics
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).resolve().parent / "results"
FIGURES = RESULTS.parents[1] / "docs" / "figures"


class Results:
    """The finished runs in one file. With no path they are only kept in memory."""

    def __init__(self, path: Path | None, *, fresh: bool = False) -> None:
        self.path = path
        resume = path and path.exists() and not fresh
        lines = path.read_text(encoding="utf-8").splitlines() if path and resume else []
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def find(self, **fields: Any) -> list[dict[str, Any]]:
        return [row for row in self.rows if all(row.get(k) == v for k, v in fields.items())]

    def add(self, **row: Any) -> None:
        """Record a run. The file is replaced whole, so a kill cannot leave half a line."""
        self.rows.append({name: _rounded(value) for name, value in row.items()})
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial = self.path.with_suffix(".partial")
            partial.write_text("".join(json.dumps(r) + "\n" for r in self.rows), encoding="utf-8")
            os.replace(partial, self.path)


def mean_and_error(rows: list[dict[str, Any]], score: str) -> str:
    """The mean and its standard error, to two places or the error's first digit."""
    values = [row[score] for row in rows]
    mean = statistics.fmean(values)
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0
    if error == 0:
        return f"{mean:.3g}"
    places = max(2, -math.floor(math.log10(error)))
    return f"{mean:.{places}f} ± {error:.{places}f}"


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
