"""The paper's figure 2: matching by KL and by Wasserstein on boston, with a plain GP target."""

import argparse
from pathlib import Path

import _methods
import _tables
import jax
import numpy as np
from _results import FIGURES, RESULTS, Results
from matplotlib.figure import Figure

import fprior_jax as fp

NUM_STEPS = 150
CHECKPOINTS = (0, 2, 5, 10, 20, 50, 150)
DISTANCES = {"Wasserstein": _methods.CRITIC, "KL": fp.distances.KL(patience=None)}
STOPPED = "KL, stopped early"
# The median of the paper's hierarchical target.
TARGET = fp.targets.GP(fp.kernels.RBF(np.sqrt(2 * 13), np.exp(0.1)))
PANELS = {"energy": "energy distance to the target", "nll": "test NLL", "rmse": "test RMSE"}
step = jax.jit(fp.Matcher.step)


def measure(run: _methods.Run, results: Results) -> None:
    network, points = run.network(), fp.measurement.around_data(run.standardised()[1])
    parts = network, fp.priors.gaussian(network), TARGET, points

    def record(method: str, number: int, prior: fp.priors.Prior) -> None:
        if results.find(split=run.index, method=method, step=number):
            return
        prediction, _ = run.sample(prior)
        results.add(
            split=run.index,
            method=method,
            step=number,
            energy=_methods.energy_to_target(network, prior, TARGET, points),
            nll=float(fp.metrics.nll(prediction, run.data.y_test)),
            rmse=float(fp.metrics.rmse(prediction, run.data.y_test)),
        )
        print(results.rows[-1], flush=True)

    # The same keys as in `match_prior`, so that the early stop lies on the KL curve.
    for method, distance in DISTANCES.items():
        matcher = fp.Matcher(*parts, distance=distance, learning_rate=0.1)
        state = matcher.init(run.key)
        for number in range(NUM_STEPS + 1):
            if number in CHECKPOINTS:
                record(method, number, matcher.tuned_prior(state))
            state, _ = step(
                matcher, jax.random.fold_in(run.key, number + 2), state, number / NUM_STEPS
            )
    stopping = fp.distances.KL()
    matched = fp.match_prior(
        run.key, *parts, distance=stopping, num_steps=NUM_STEPS, learning_rate=0.1, check=False
    )
    record(STOPPED, max(int(matched.state.step) - stopping.patience, 0), matched.prior)


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for ax, (score, title) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for method, color, style in zip(DISTANCES, fp.plots.COLORS, ("o-", "s--"), strict=False):
            rows = [results.find(method=method, step=number) for number in CHECKPOINTS]
            means = [np.mean([row[score] for row in group]) for group in rows]
            ax.plot(CHECKPOINTS, means, style, color=color, label=method)
        stopped = results.find(method=STOPPED)
        place = [np.mean([row[name] for row in stopped]) for name in ("step", score)]
        ax.plot(*place, "*", color="black", markersize=12, label=STOPPED)
        ax.set_xscale("symlog", linthresh=2, linscale=0.3)
        ax.minorticks_off()
        ax.set_xticks(CHECKPOINTS, map(str, CHECKPOINTS))
        ax.set(xlabel="matching step", ylabel=title, xlim=(-0.5, 190))
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--output", type=Path, default=RESULTS / "figure2.jsonl", help="resumed")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for index in range(args.splits):
        if not results.find(split=index, method=STOPPED):
            measure(_methods.Run("boston", index, args.data_dir), results)
    draw(results, FIGURES / "figure2.png")


if __name__ == "__main__":
    main()
