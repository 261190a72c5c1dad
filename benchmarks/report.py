"""Rewrite the tables in the docs from the results in `benchmarks/results`.

A table lies between `<!-- table: name -->` and `<!-- end -->`, where name is a function here.
"""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import _tables
import numpy as np
from _methods import LABELS
from _results import FIGURES, RESULTS, Results, mean_and_error
from boston_notebook import PUBLISHED
from figure2 import CHECKPOINTS, DISTANCES, STOPPED
from scipy import stats

# NLL and RMSE of Lakshminarayanan et al. (2017), as quoted by Matsubara (2024).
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


@table
def fit() -> str:
    results, rows = read("fit"), []
    for name in dict.fromkeys(row["dataset"] for row in results.rows):
        runs = results.find(dataset=name)
        scores = [mean_and_error(runs, score) for score in ("nll", "rmse")]
        rows.append([name, len(runs), *scores, f"{mean(runs, 'coverage'):.1%}"])
    return markdown(["table", "splits", "NLL", "RMSE", "90% intervals cover"], rows)


@table
def peers() -> str:
    def cell(name: str, method: str) -> str:
        runs = read("peers").find(dataset=name, method=method)
        seconds = statistics.median(run["seconds"] for run in runs)
        return f"{mean(runs, 'nll'):.2f} / {mean(runs, 'rmse'):.2f} ({seconds:.0f} s)"

    names = {"bde": "bde", "gp": "exact GP", "ngboost": "NGBoost"}
    rows = ([name, *(cell(name, method) for method in names)] for name in _tables.SMALL)
    return markdown(["NLL / RMSE", *names.values()], rows)


def samplers(section: str) -> str:
    return markdown(
        [
            "loop",
            "steps a second",
            "time beside ours",
            "share of the product rate (GFLOP/s)",
            "ESS a second",
        ],
        (
            [
                row["name"],
                f"{row['steps_per_second']:,.0f}",
                f"{row['time_ratio']:.2f}x",
                f"{row['gflops'] / row['product_gflops']:.0%} of {row['product_gflops']:.0f}",
                f"{row['ess_per_second']:.3g}" if "ess" in row else "no sampler",
            ]
            for row in read("speed").find(section=section)
        ),
    )


@table
def minibatch() -> str:
    return samplers("minibatch")


@table
def full_batch() -> str:
    return samplers("full_batch")


@table
def matching() -> str:
    unmatched, default, authors = (
        read("speed").find(section="matching", name=name)
        for name in ("unmatched", "default", "authors' schedule")
    )
    ours, theirs = mean(default, "seconds"), mean(authors, "seconds")
    return markdown(
        ["schedule", "seconds", "time beside the default", "energy distance"],
        [
            ["none", "", "", f"{mean(unmatched, 'energy'):.3f}"],
            [
                f"default, {len(default)} keys",
                f"{ours:.1f}",
                "1x",
                mean_and_error(default, "energy"),
            ],
            [
                "the authors' 200 x 200",
                f"{theirs:.0f}",
                f"{theirs / ours:.0f}x",
                f"{mean(authors, 'energy'):.3f}",
            ],
        ],
    )


@table
def compilation() -> str:
    names = "blackjax.sghmc", "first fit", "second fit"
    groups = [read("speed").find(section="compilation", name=name) for name in names]
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in groups]
    return markdown(
        ["compiling", "programs", "seconds", "beside BlackJAX"],
        (
            [name, runs[0]["programs"], f"{time:.1f}", f"{time / seconds[0]:.1f}x"]
            for name, runs, time in zip(names, groups, seconds, strict=True)
        ),
    )


@table
def scale() -> str:
    def duration(seconds: float) -> str:
        unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1])
        return f"{seconds / size:.3g} {unit}"

    *cases, rows = read("scale").rows
    lines = [
        [case["name"], duration(case["seconds"]), f"{case['peak_gb']:.2f} GB"] for case in cases
    ]
    lines.append(
        ["sampling step: 1,000,000 rows beside 10,000, in turn", f"{rows['ratio']:.2f}x", ""]
    )
    return markdown(["work", "time", "peak memory"], lines)


def refreshed(text: str) -> str:
    """A page with each of its tables made anew."""
    pattern = r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}{TABLES[m[2]]()}\n{m[3]}", text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in sorted(FIGURES.parent.glob("*.md")):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
