"""The paper's experiments."""

import _tables
import numpy as np
from _results import mean_and_error
from scipy import stats

from tables import grouped, markdown, read, table

LABELS = {"fg": "FG", "fg+ts": "FG+TS", "fh": "FH", "gpig": "GPiG", "ensemble": "ensemble"}
NOTEBOOK = {"gpig": (2.470, 2.797), "fg": (2.567, 3.132)}  # the authors' NLL and RMSE


@table
def paper_pairs() -> str:
    """On how many tables one method beats another in a paired t-test at the 5% level."""
    results = read("paper")

    def tally(first: str, second: str, score: str) -> str:
        signs = []
        for name in _tables.SOURCES:
            a, b = (
                {row["split"]: row[score] for row in results.find(dataset=name, method=method)}
                for method in (first, second)
            )
            gains = [b[split] - a[split] for split in a]
            margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
            signs.append(np.sign(np.mean(gains)) * (abs(np.mean(gains)) > margin))
        return " / ".join(str(signs.count(sign)) for sign in (1, 0, -1))

    pairs = [("gpig", other) for other in LABELS if other != "gpig"] + [("fg+ts", "fg")]
    return markdown(
        ["tables: better / level / worse", "NLL", "RMSE"],
        (
            [f"{LABELS[a]} against {LABELS[b]}", tally(a, b, "nll"), tally(a, b, "rmse")]
            for a, b in pairs
        ),
    )


@table
def boston_notebook() -> str:
    def row(method: str) -> list[str]:
        runs, (nll, rmse) = read("boston_notebook").find(method=method), NOTEBOOK[method]
        ours = mean_and_error(runs, "gaussian_nll"), mean_and_error(runs, "rmse")
        return [LABELS[method], ours[0], f"{nll:.3f}", ours[1], f"{rmse:.3f}"]

    return markdown(["prior", "our NLL", "their NLL", "our RMSE", "their RMSE"], map(row, NOTEBOOK))


@table
def figure1() -> str:
    def row(depth: int) -> list[object]:
        (fixed,), (matched,) = (
            read("figure1").find(depth=depth, prior=name) for name in ("N(0, 1)", "matched to RBF")
        )
        flat = f"{fixed['flat_share']:.0%}", f"{matched['flat_share']:.0%}"
        return [depth, *flat, f"{fixed['RBF']:.2f}", f"{matched['RBF']:.2f}"]

    header = ["layers", "offset's share, N(0, 1)", "matched", "distance, N(0, 1)", "matched"]
    return markdown(header, map(row, grouped(read("figure1").rows, "depth")))


@table
def figure2() -> str:
    results = read("figure2")
    last = max(run["step"] for run in results.rows)
    groups = {
        "no matching": results.find(method="KL", step=0),
        "Wasserstein": results.find(method="Wasserstein", step=last),
        "KL": results.find(method="KL", step=last),
        "KL, stopped early": results.find(method="KL, stopped early"),
    }
    rows = (
        [name, *(mean_and_error(runs, score) for score in ("energy", "nll"))]
        for name, runs in groups.items()
    )
    return markdown(["", "energy distance", "test NLL"], rows)
