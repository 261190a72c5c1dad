"""The tables in the docs, as functions of the committed results. `report.py` writes them in."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from _results import RESULTS, Results, mean_and_error

TABLES: dict[str, Callable[[], str]] = {}


def table(make: Callable[[], str]) -> Callable[[], str]:
    TABLES[make.__name__] = make
    return make


def read(name: str) -> Results:
    return Results(RESULTS / f"{name}.jsonl")


def mean(rows: list[dict[str, Any]], score: str) -> float:
    return statistics.fmean(row[score] for row in rows)


def markdown(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def pair(rows: list[dict[str, Any]]) -> str:
    return f"{mean(rows, 'nll'):.2f} / {mean(rows, 'rmse'):.3g}"


def grouped(runs: list[dict[str, Any]], field: str) -> dict[Any, list[dict[str, Any]]]:
    return {run[field]: [own for own in runs if own[field] == run[field]] for run in runs}


def span(values: Iterable[float], form: str) -> str:
    ordered = sorted(values)
    return f"{ordered[0]:{form}} to {ordered[-1]:{form}}"


def mean_of(values: Iterable[float]) -> str:
    """With its standard error."""
    return mean_and_error([{"value": value} for value in values], "value")
