"""`fit` on regression tables."""

import math
import statistics
from collections.abc import Iterable

import _raw
import _tables
import labels as labelled
from _results import mean_and_error

import tables
from tables import markdown, mean, pair, read, table


@table
def fit() -> str:
    def row(name: str) -> list[object]:
        runs = read("fit").find(dataset=name, method="fit")
        scores = [mean_and_error(runs, score) for score in ("nll", "gaussian_nll", "rmse")]
        return [name, len(runs), *scores, f"{mean(runs, 'coverage'):.1%}"]

    header = ["table", "splits", "NLL", "Gaussian NLL", "RMSE", "90% intervals cover"]
    return markdown(header, map(row, _tables.SOURCES))


@table
def published() -> str:
    columns = {
        "deep ensemble": tables.PUBLISHED_ENSEMBLE,
        "best by 2024": tables.PUBLISHED_BEST,
        "TabPFN v2": tables.PUBLISHED_TABPFN,
        "other later work": tables.PUBLISHED_OTHERS,
    }
    rows = ([name, *(own.get(name, "") for own in columns.values())] for name in _tables.SOURCES)
    return markdown(["NLL / RMSE", *columns], rows)


@table
def ablation() -> str:
    def row(name: str) -> list[object]:
        splits = [run["split"] for run in results.find(dataset=name, method="unmatched")]
        runs = (results.find(dataset=name, method=method) for method in methods)
        return [
            name,
            len(splits),
            *(pair([r for r in own if r["split"] in splits]) for own in runs),
        ]

    results, methods = read("prior_ablation"), ("unmatched", "matched", "inferred", "fit")
    names = [name for name in _tables.SOURCES if results.find(dataset=name, method="unmatched")]
    header = ["NLL / RMSE", "splits", "N(0, 1)", "matched", "inferred", "both: `fit`"]
    return markdown(header, map(row, names))


@table
def peers() -> str:
    def row(name: str) -> list[str]:
        ours = [run for run in read("fit").find(dataset=name, method="fit") if run["split"] < 5]
        cells = [name, pair(ours)]
        for method in ("bde", "gp", "ngboost"):
            runs = read("peers").find(dataset=name, method=method)
            cells.append(f"{pair(runs)} ({statistics.median(r['seconds'] for r in runs):.0f} s)")
        return cells

    return markdown(["NLL / RMSE", "fit", "bde", "exact GP", "NGBoost"], map(row, _tables.SMALL))


@table
def race() -> str:
    def row(run: dict) -> list[str]:
        cells = (f"{run[fit]:.0f} s ({run[fit] / run['bde']:.2f}x)" for fit in ("first", "second"))
        return [run["dataset"], f"{run['bde']:.0f} s", *cells]

    return markdown(["", "bde", "first fit", "later fit"], map(row, read("race").rows))


@table
def other_tables() -> str:
    def row(name: str) -> list[str]:
        ours, gp = (results.find(dataset=name, method=method) for method in ("fit", "gp"))
        return [name, pair(ours), pair(gp), f"{mean(ours, 'coverage'):.1%}"]

    results = read("other_tables")
    names = dict.fromkeys(run["dataset"] for run in results.rows)
    return markdown(["NLL / RMSE", "fit", "exact GP", "fit's intervals cover"], map(row, names))


@table
def raw_tables() -> str:
    """Each score is set against the peer that is best at it."""

    def row(name: str) -> list[str]:
        ours, *peers = (results.find(dataset=name, method=method) for method in methods)
        losses = [mean(runs, "loss") if runs else math.inf for runs in peers]
        ratios.append(mean(ours, "loss") / min(losses))
        shown = mean(ours, "loss"), min(losses[:2]), losses[2]
        cells = [name, f"{ours[0]['rows']:,}", *(f"{loss:,.4g}" for loss in shown)]
        cells += [f"{ratios[-1] - 1:+.0%}", "", ""]
        if "rmse" in ours[0]:
            error = mean(ours, "rmse") / min(mean(runs, "rmse") for runs in peers)
            cells[-2:] = f"{error - 1:+.0%}", f"{mean(ours, 'coverage'):.1%}"
        return cells

    results, rows = read("raw_tables"), []
    methods = "fit", "catboost", "catboost quantiles", "histogram"
    for half, names in {"development": _raw.DEVELOPMENT, "held back": _raw.HELD_BACK}.items():
        ratios: list[float] = []
        rows += map(row, names)
        rows.append(
            [f"**median, {half}**", *[""] * 4, f"**{statistics.median(ratios) - 1:+.0%}**", "", ""]
        )
    header = ["table", "rows", "`fit`", "CatBoost", "histogram", "loss", "RMSE", "90% cover"]
    return markdown(header, rows)


@table
def labels() -> str:
    def losses(name: str) -> list[float]:
        return [mean(results.find(dataset=name, method=own), "loss") for own in labelled.METHODS]

    def row(title: str, size: str, losses: list[float]) -> list[str]:
        changes = (f"{losses[0] / loss - 1:+.0%}" for loss in losses[1:])
        return [title, size, *(f"{loss:.3f}" for loss in losses), *changes]

    def overall(title: str, names: Iterable[str]) -> list[str]:
        means = [*map(statistics.geometric_mean, zip(*map(losses, names), strict=True))]
        return row(f"**geometric mean, {title}**", "", means)

    results, rows = read("labels"), []
    sizes = {run["dataset"]: run["rows"] for run in results.rows}
    for half, names in {
        "development": labelled.DEVELOPMENT,
        "held back": labelled.HELD_BACK,
    }.items():
        rows += [
            *(row(name, f"{sizes[name]:,}", losses(name)) for name in names),
            overall(half, names),
        ]
    rows += [overall("over 2,000 rows", [name for name in sizes if sizes[name] > 2000])]
    header = ["table", "rows", "`fit`", "CatBoost", "RealMLP", "beside CatBoost", "beside RealMLP"]
    return markdown(header, [*rows, overall("all", sizes)])


@table
def forecasts() -> str:
    def row(run: dict) -> list[str]:
        errors = (f"{run[score]:.3g}" for score in ("width", "error", "naive error"))
        return [run["series"], str(run["rows"]), f"{run['coverage']:.0%}", *errors]

    header = ["series", "rows", "90% intervals cover", "their width", "error", "the last value's"]
    return markdown(header, map(row, read("forecasts").rows))


@table
def wide() -> str:
    def row(rows: int) -> list[str]:
        runs = results.find(rows=rows)
        sizes = (f"{runs[0][size]:g}" for size in ("rows", "columns", "used", "noise"))
        errors = (f"{mean(runs, score):.3g}" for score in ("rmse", "lasso"))
        return [*sizes, *errors, f"{mean(runs, 'coverage'):.0%}"]

    results = read("wide")
    header = ["rows", "columns", "that matter", "noise", "RMSE", "the lasso's", "90% cover"]
    return markdown(header, map(row, dict.fromkeys(run["rows"] for run in results.rows)))


@table
def findings() -> str:
    def row(run: dict) -> list[str]:
        both = *read("ablation").find(dataset=run["dataset"], without="nothing"), run
        scores = (f"{pair([one])} ({one['steps']:,}; {one['rhat']:.2f})" for one in both)
        return [run["without"], run["dataset"], *scores]

    runs = [run for run in read("ablation").rows if run["without"] != "nothing"]
    return markdown(["NLL / RMSE (steps; R-hat)", "table", "with it", "without"], map(row, runs))


@table
def table_scale() -> str:
    def row(run: dict) -> list[str]:
        sizes = (f"{run[size]:,}" for size in ("rows", "columns", "levels"))
        costs = f"{run['seconds']:.0f}", f"{run['gigabytes']:.1f}"
        return [*sizes, *costs, f"{run['rmse']:.2f}", f"{run['coverage']:.1%}"]

    header = ["rows", "columns", "levels", "seconds", "GB", "RMSE", "90% intervals cover"]
    return markdown(header, map(row, read("table_scale").rows))


@table
def minibatches() -> str:
    runs, cases = read("minibatches"), [(0.01, False), (0.1, False), (1.0, False), (0.1, True)]

    def row(call: str, rows: int) -> list[str]:
        found = (runs.find(call=call, rows=rows, noise=n, weighted=w)[0] for n, w in cases)
        return [
            f"`{call}`",
            f"{rows:,}",
            *(f"{r['variance']:.2f} ± {r['error']:.2f}" for r in found),
        ]

    header = ["", "rows", "noise 1%", "10%", "100%", "10%, with weights"]
    return markdown(
        header, (row(*pair) for pair in sorted({(r["call"], r["rows"]) for r in runs.rows}))
    )
