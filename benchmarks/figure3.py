"""The paper's figure 3: its five methods on five splits of the nine UCI tables.

Runs whatever `results/paper.jsonl` lacks, then draws the figure. Delete that file to redo it all.
"""

import argparse
import sys

import _tables
import numpy as np
import uci
from _results import FIGURES, RESULTS, Results
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats
from tables.paper import LABELS

import fprior_jax as fp

PATH = RESULTS / "paper.jsonl"
OPTIONS = "--dataset all --method paper --splits 5"


def scores(results: Results, score: str) -> dict[str, list[list[float]]]:
    """For each method and table, the score on each split."""
    return {
        label: [
            [row[score] for row in results.find(dataset=name, method=method, effort=1.0)]
            for name in _tables.SOURCES
        ]
        for method, label in LABELS.items()
    }


def draw(results: Results) -> None:
    figure = Figure(figsize=(12, 8.4), layout="constrained")
    halves = figure.subfigures(2, 1)
    for half, score in zip(halves, ("nll", "rmse"), strict=True):
        half.suptitle(f"test {score.upper()}: mean and standard error over splits; lower is better")
        table, axes = scores(results, score), half.subplots(2, 5).ravel()
        for column, (ax, name) in enumerate(zip(axes, _tables.SOURCES, strict=False)):
            for row, (splits, color) in enumerate(
                zip(table.values(), fp.plots.COLORS, strict=False)
            ):
                values = splits[column]
                ax.errorbar(
                    np.mean(values), row, xerr=stats.sem(values), fmt="o", color=color, capsize=3
                )
            ax.set_yticks(range(len(table)), table if column % 5 == 0 else [""] * len(table))
            ax.set(title=name, ylim=(len(table) - 0.5, -0.5))
            ax.xaxis.set_major_locator(MaxNLocator(3))
            ax.spines[["top", "right"]].set_visible(False)
        means = {label: [np.mean(values) for values in splits] for label, splits in table.items()}
        fp.plots.ranks(means, ax=axes[-1]).set_title("all nine")
    figure.savefig(FIGURES / "figure3.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    _tables.add_data_argument(parser)
    parser.parse_args()
    uci.main([*OPTIONS.split(), "--output", str(PATH), *sys.argv[1:]])
    draw(Results(PATH))
