"""The paper's experiments."""

import _tables
import numpy as np
from _methods import LABELS
from _results import mean_and_error
from boston_notebook import PUBLISHED
from figure2 import CHECKPOINTS, DISTANCES, STOPPED
from scipy import stats

from tables import PUBLISHED_ENSEMBLE, markdown, mean, read, table


def paper_scores(score: str) -> str:
    results, rows, ranks = read("paper"), [], []
    for name in _tables.SOURCES:
        groups = [results.find(dataset=name, method=method) for method in LABELS]
        ranks.append(stats.rankdata([mean(group, score) for group in groups]))
        cells = [mean_and_error(group, score) for group in groups]
        best = int(ranks[-1].argmin())
        rows.append([name, *cells[:best], f"**{cells[best]}**", *cells[best + 1 :]])
    rows.append(["average rank", *(f"{rank:.1f}" for rank in np.mean(ranks, axis=0))])
    return markdown([score.upper(), *LABELS.values()], rows)


@table
def paper_nll() -> str:
    return paper_scores("nll")


@table
def paper_rmse() -> str:
    return paper_scores("rmse")


@table
def paper_pairs() -> str:
    """On how many tables one method beats another by two standard errors of the paired splits."""
    results = read("paper")

    def tally(first: str, second: str, score: str) -> str:
        signs = []
        for name in _tables.SOURCES:
            a, b = (
                {row["split"]: row[score] for row in results.find(dataset=name, method=method)}
                for method in (first, second)
            )
            gains = [b[split] - a[split] for split in a]
            signs.append(np.sign(np.mean(gains)) * (abs(np.mean(gains)) > 2 * stats.sem(gains)))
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
def ensembles() -> str:
    def row(name: str) -> list[str]:
        runs = read("paper").find(dataset=name, method="ensemble")
        return [
            name,
            f"{mean(runs, 'gaussian_nll'):.2f} / {mean(runs, 'rmse'):.3g}",
            PUBLISHED_ENSEMBLE[name],
        ]

    return markdown(["NLL / RMSE", "ours", "published"], map(row, _tables.SOURCES))


@table
def boston_notebook() -> str:
    def row(method: str) -> list[str]:
        runs, (nll, rmse) = read("boston_notebook").find(method=method), PUBLISHED[method]
        ours = mean_and_error(runs, "gaussian_nll"), mean_and_error(runs, "rmse")
        return [LABELS[method], ours[0], f"{nll:.3f}", ours[1], f"{rmse:.3f}"]

    return markdown(
        ["prior", "our NLL", "their NLL", "our RMSE", "their RMSE"], map(row, PUBLISHED)
    )


@table
def figure1() -> str:
    return markdown(
        [
            "layers",
            "prior",
            "share of variance that is a flat offset",
            "energy distance to RBF",
            "to Matern 3/2",
        ],
        (
            [
                row["depth"],
                row["prior"],
                f"{row['flat_share']:.0%}",
                f"{row['RBF']:.2f}",
                f"{row['Matern 3/2']:.2f}",
            ]
            for row in read("figure1").rows
        ),
    )


@table
def figure2() -> str:
    results, last = read("figure2"), CHECKPOINTS[-1]
    groups = {
        "no matching": results.find(method="KL", step=0),
        STOPPED: results.find(method=STOPPED),
    }
    groups |= {
        f"{method}, {last} steps": results.find(method=method, step=last) for method in DISTANCES
    }
    return markdown(
        ["", "energy distance", "test NLL", "test RMSE"],
        (
            [name, *(mean_and_error(runs, s) for s in ("energy", "nll", "rmse"))]
            for name, runs in groups.items()
        ),
    )
