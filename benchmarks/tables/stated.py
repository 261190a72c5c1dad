"""Stated beliefs."""

from _results import mean_and_error

from tables import grouped, markdown, read, table


@table
def exactness() -> str:
    def row(name: str, runs: list[dict]) -> list[object]:
        mean, width = (max(max(run[k]) for run in runs) for k in ("mean_error", "width_error"))
        return [name, len(runs), f"{max(r['rows'] for r in runs):,}", f"{mean:.5f}", f"{width:.2%}"]

    def kind(run: dict) -> str:
        if "inputs" not in run:
            return "real inputs"
        return "a user's kernel" if run["case"].startswith("own") else "built-in kernels"

    runs = [run | {"kind": kind(run)} for run in read("beliefs").find(section="exact")]
    rows = (row(*pair) for pair in grouped(runs, "kind").items())
    return markdown(["", "cases", "most rows", "mean's error", "width's error"], rows)


@table
def guessed() -> str:
    rows = (
        [f"{factor} times the truth", *(mean_and_error(runs, s) for s in ("fixed", "hierarchical"))]
        for factor, runs in grouped(read("beliefs").find(section="hierarchical"), "factor").items()
    )
    return markdown(["the guess", "`GP`", "`HierarchicalGP`"], rows)


@table
def many_rows() -> str:
    formats = {"rows": ",", "units": ",", "seconds": ".0f", "gigabytes": ".1f", "coverage": ".1%"}
    rows = (
        [run["case"], *(format(run[name], form) for name, form in formats.items())]
        for run in read("beliefs").find(section="scale")
    )
    return markdown(["kernel", "rows", "inducing points", "seconds", "GB", "coverage"], rows)
