"""Predictions away from the data, and the Laplace approximation."""

import statistics

import shift

from tables import markdown, mean, read, table


@table
def moons() -> str:
    def row(name: str, prefix: str) -> list[str]:
        sure, accuracy, nll = (run[prefix + score] for score in ("sure", "accuracy", "nll"))
        return [name, f"{sure:.0%}", f"{accuracy:.1%}", f"{nll:.3f}"]

    (run,) = read("shift").find(dataset="moons")
    header = ["", "ring over 90% sure", "test accuracy", "test NLL"]
    return markdown(header, [row("`fit`", ""), row("plain", "plain_")])


@table
def usual_rows() -> str:
    runs = [run for run in read("shift").find(part="usual") if run["dataset"] != "moons"]
    costs = {run["dataset"]: run["nll"] - run["plain_nll"] for run in runs}
    worst = max(costs, key=costs.__getitem__)
    cells = len(costs), f"{statistics.median(costs.values()):.4f}", f"{costs[worst]:.3f} ({worst})"
    return markdown(["tables", "median cost in test NLL", "largest"], [cells])


@table
def under_shift() -> str:
    def row(name: str, **fields: str) -> list[str]:
        def cell(method: str, prefix: str = "") -> str:
            runs = results.find(method=method, **fields)
            return f"{mean(runs, prefix + 'nll'):.2f} ({mean(runs, prefix + 'coverage'):.0%})"

        return [name, cell("fit"), cell("fit", "plain_"), cell("ensemble")]

    results = read("shift")
    names = dict.fromkeys(run["dataset"] for run in results.find(part="top"))
    rows = [row(name, dataset=name) for name in names]
    rows += [row(f"all, {part}", part=part) for part in shift.SHARES]
    header = ["NLL (90% intervals cover)", "`fit`", "plain", "deep ensemble"]
    return markdown(header, [*rows, row("**all**")])


@table
def strangers() -> str:
    def row(kind: str, method: str, name: str) -> list[str]:
        runs = [run[method] for run in read("strangers").find(inputs=kind) if method in run]
        means = [statistics.fmean(column) for column in zip(*runs, strict=True)]
        seen = ["", ""] if method == "novelty" else [f"{means[0]:.1%}", f"{means[1]:.3f}"]
        areas = (", ".join(f"{run[index]:.2f}" for run in runs) for index in (-3, -2, -1))
        return [f"{kind}, {name}", *seen, *areas]

    names = {"fit": "`fit`", "plain": "plain", "ensemble": "ensemble", "novelty": "`novelty`"}
    rows = (row(kind, *pair) for kind in ("pixels", "embeddings") for pair in names.items())
    header = ["", "accuracy", "NLL", "AUROC: held-out classes", "digits", "noise"]
    return markdown(header, rows)


@table
def trained() -> str:
    def row(run: dict) -> list[str]:
        cells = [f"{run['weights']:,}", names[run["library"]], run.get("layers", "")]
        cells += [f"{run['nll']:.2f}", f"{run['accuracy']:.1%}", "", ""]
        if "seconds" in run:
            cells[-2:] = f"{run['seconds']:.1f}", f"{run['gigabytes']:.1f}"
        return cells

    names = {"none": "as trained", "ours": "`laplace_posterior`", "torch": "laplace-torch"}
    header = ["weights", "", "layers", "NLL", "accuracy", "seconds", "GB"]
    return markdown(header, map(row, read("trained").rows))
