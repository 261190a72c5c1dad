"""Predictions away from the data, and the Laplace approximation."""

import statistics

from tables import grouped, markdown, mean, read, table


@table
def under_shift() -> str:
    def row(name: str, runs: list[dict]) -> list[str]:
        both = (grouped(runs, "method")[method] for method in ("fit", "ensemble"))
        return [name, *(f"{mean(own, 'nll'):.2f} ({mean(own, 'coverage'):.0%})" for own in both)]

    runs = read("shift").rows
    rows = (row(*pair) for pair in (grouped(runs, "dataset") | {"**all**": runs}).items())
    return markdown(["NLL (coverage)", "`fit`", "deep ensemble"], rows)


@table
def strangers() -> str:
    def row(kind: str, method: str, name: str) -> list[str]:
        runs = [run[method] for run in read("strangers").find(inputs=kind) if method in run]
        means = [statistics.fmean(column) for column in zip(*runs, strict=True)]
        seen = ["", ""] if method == "novelty" else [f"{means[0]:.1%}", f"{means[1]:.3f}"]
        areas = ", ".join(f"{run[-3]:.2f}" for run in runs), f"{means[-2]:.2f}", f"{means[-1]:.2f}"
        return [f"{kind}, {name}", *seen, *areas]

    names = {"fit": "`fit`", "ensemble": "ensemble", "novelty": "`novelty`"}
    rows = (row(kind, *pair) for kind in ("pixels", "embeddings") for pair in names.items())
    header = ["", "accuracy", "NLL", "AUROC: held-out classes", "digits", "noise"]
    return markdown(header, rows)


@table
def trained() -> str:
    def row(run: dict) -> list[str]:
        cells = [names[run["library"]], run.get("layers", "")]
        cells += [f"{run['nll']:.2f}", f"{run['accuracy']:.1%}", "", ""]
        if "seconds" in run:
            cells[-2:] = f"{run['seconds']:.1f}", f"{run['gigabytes']:.1f}"
        return cells

    def order(run: dict) -> tuple[str, str]:
        return run.get("layers", ""), run["library"]

    names = {"none": "as trained", "ours": "`laplace_posterior`", "torch": "laplace-torch"}
    header = ["", "layers", "NLL", "accuracy", "seconds", "GB"]
    return markdown(header, map(row, sorted(read("trained").rows, key=order)))
