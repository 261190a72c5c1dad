"""The tables in the docs, as functions of the committed results. `report.py` writes them in."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from _results import RESULTS, Results

# NLL and RMSE. Deep ensembles: Lakshminarayanan et al. (2017), as quoted by Matsubara (2024).
# The best by 2024: Han et al. (2022) and Matsubara (2024).
PUBLISHED_ENSEMBLE = {
    "boston": "2.41 / 3.28",
    "concrete": "3.06 / 6.03",
    "energy": "1.38 / 2.09",
    "kin8nm": "-1.20 / 0.09",
    "naval": "-5.63 / under 0.005",
    "power": "2.79 / 4.11",
    "protein": "2.83 / 4.71",
    "wine": "0.94 / 0.64",
    "yacht": "1.18 / 1.58",
}
PUBLISHED_BEST = {
    "boston": "2.32 / 2.62",
    "concrete": "2.83 / 4.15",
    "energy": "0.53 / 0.42",
    "kin8nm": "-1.31 / 0.064",
    "naval": "-6.49 / 0.0002",
    "power": "2.60 / 3.19",
    "protein": "2.47 / 3.71",
    "wine": "0.87 / 0.61",
    "yacht": "0.16 / 0.48",
}
# TabPFN v2 and XGBoost: the README of ayhamo/Probabilistic_Point_Estimations.
# TabResFlow: ECAI 2025.
PUBLISHED_TABPFN = {
    "concrete": "2.21 / 3.86",
    "energy": "0.15 / 0.42",
    "kin8nm": "-1.27 / 0.070",
    "naval": "-7.33 / 0.0001",
    "power": "2.28 / 3.00",
    "protein": "1.73 / 3.53",
    "wine": "RMSE 0.63",
    "yacht": "-0.73 / 0.42",
}
PUBLISHED_OTHERS = {
    "energy": "XGBoost, RMSE 0.32",
    "power": "XGBoost, RMSE 3.07",
    "protein": "TabResFlow, NLL 1.95; XGBoost, RMSE 3.36",
    "wine": "XGBoost, RMSE 0.56",
}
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
