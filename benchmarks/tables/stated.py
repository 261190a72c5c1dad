"""Stated beliefs, and optimisation by `suggest`."""

import statistics

from _results import mean_and_error

from tables import markdown, mean, read, table


def _by(section: str, field: str = "case") -> dict[str, list[dict]]:
    runs = read("beliefs").find(section=section)
    return {run[field]: [other for other in runs if other[field] == run[field]] for run in runs}


@table
def exactness() -> str:
    def row(name: str, runs: list[dict]) -> list[str]:
        errors = (max(max(run[score]) for run in runs) for score in ("mean_error", "width_error"))
        units = ", ".join(f"{run['units']:,}" for run in runs)
        return [name, f"{runs[0]['rows']:,}", units, *map(str.format, ("{:.5f}", "{:.2%}"), errors)]

    rows = (row(*pair) for pair in _by("exact").items())
    return markdown(["case", "rows", "inducing points", "mean's error", "width's error"], rows)


@table
def mauna_loa() -> str:
    (run,) = read("beliefs").find(section="forecast")
    rows = (
        [
            label,
            f"{run[name]['rmse']:.3f}",
            f"{run[name]['nll']:.2f}",
            f"{run[name]['coverage']:.0%}",
        ]
        for name, label in (("fit", "`fit`"), ("exact", "exact GP"))
    )
    return markdown(["", "RMSE", "NLL", "90% intervals cover"], rows)


@table
def guessed() -> str:
    rows = (
        [f"{factor} times the truth", *(mean_and_error(runs, s) for s in ("fixed", "hierarchical"))]
        for factor, runs in _by("hierarchical", "factor").items()
    )
    return markdown(["the guess", "`GP`", "`HierarchicalGP`"], rows)


@table
def many_rows() -> str:
    formats = {"rows": ",", "units": ",", "seconds": ".0f", "gigabytes": ".1f", "coverage": ".1%"}
    rows = (
        [run["case"], *(format(run[name], form) for name, form in formats.items())]
        for run in read("beliefs").find(section="scale")
    )
    return markdown(
        ["kernel", "rows", "inducing points", "seconds", "GB", "90% intervals cover"], rows
    )


@table
def sparse_gp() -> str:
    formats = {"dataset": "", "rows": ",", "method": "", "nll": ".2f", "rmse": ".2f"}
    rows = (
        [format(run[name], form) for name, form in (formats | {"seconds": ".0f"}).items()]
        for run in read("sparse_gp").rows
    )
    return markdown(["table", "rows", "", "NLL", "RMSE", "seconds"], rows)


@table
def visits() -> str:
    (run,) = read("beliefs").find(section="counts")
    scores = (f"{run[name]:.3f}" for name in ("nll", "regression", "error"))
    header = ["", "`fit`", "statsmodels' regression", "standard error of the difference"]
    return markdown(header, [["test NLL", *scores]])


@table
def suggest() -> str:
    def row(name: str, runs: list[dict]) -> list[str]:
        def cell(method: str) -> str:
            return f"{mean(runs, method):.2g} / {statistics.median(r[method] for r in runs):.2g}"

        programs = sum(run["programs"] for run in runs)
        return [name, cell("suggest"), cell("exact GP"), f"{mean(runs, 'seconds'):.2f}", programs]

    header = ["mean / median", "`suggest`", "exact GP", "seconds a round", "programs compiled"]
    return markdown(header, (row(*pair) for pair in _by("suggest").items()))
