"""Watch the method work on data with a gap: `python -m fprior_jax.demo`."""

import argparse
import importlib.util
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import fprior_jax as fp
from fprior_jax._core.types import Array

__all__ = ["main"]

_NOISE = 0.1
_GAP = 1.0  # there are no data between -_GAP and _GAP
_GRID = np.linspace(-3, 3, 121)
_EXACT = "exact GP"


class _Column(NamedTuple):
    prior_draws: Array
    prediction: fp.RegressionPrediction


def _data() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.uniform(_GAP, 2.7, 40) * np.tile([-1, 1], 20)
    return x, np.sin(2.5 * x) + 0.4 * np.cos(1.3 * x) + _NOISE * random.normal(size=len(x))


def _compare(x: np.ndarray, y: np.ndarray, progress: bool) -> dict[str, _Column]:
    match_key, draw_key, sample_key = jax.random.split(jax.random.key(0), 3)
    target = fp.targets.GP(fp.kernels.RBF(lengthscale=0.5))
    network = fp.networks.mlp(1, hidden=(100,), activation="sin")
    fixed, points = fp.priors.gaussian(network), fp.measurement.fixed(_GRID[::3])
    matched = fp.match_prior(match_key, network, fixed, target, points, progress=progress)

    columns = {}
    for name, prior in (("fixed N(0, 1) prior", fixed), ("matched prior", matched.prior)):
        posterior = fp.sample_posterior(
            sample_key,
            network,
            prior,
            fp.likelihoods.Gaussian(_NOISE),
            x,
            y,
            num_burnin=4000,
            num_draws=100,
            batch_size=None,
            progress=progress,
        )
        draws = fp.sample_functions(draw_key, network, prior, _GRID, 1000)
        columns[name] = _Column(draws, posterior.predict(_GRID))
    exact = target.condition(x, y, _NOISE).predict(_GRID)
    return columns | {_EXACT: _Column(target.sample(draw_key, _GRID, 1000), exact)}


def _table(columns: dict[str, _Column]) -> str:
    exact, gap = columns[_EXACT], np.abs(_GRID) < _GAP
    lines = [
        f"{'':21}{'prior: energy':>18}{'posterior mean: RMS':>22}{'posterior: std':>17}",
        f"{'':21}{'distance to GP':>18}{'distance to GP':>22}{'in the gap':>17}",
    ]
    for name, (draws, prediction) in columns.items():
        energy = max(float(fp.distances.energy(draws, exact.prior_draws)), 0)
        error = fp.metrics.rmse(prediction, exact.prediction.mean())
        spread = prediction.epistemic_std()[gap].mean()
        lines.append(f"{name:21}{energy:18.2f}{error:22.2f}{spread:17.2f}")
    return "\n".join(lines)


def _draw(columns: dict[str, _Column], x: np.ndarray, y: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.1), layout="constrained")
    axes = figure.subplots(2, 3, sharex=True, sharey="row")
    for (name, column), (top, bottom), color in zip(
        columns.items(), axes.T, fp.plots.COLORS, strict=False
    ):
        fp.plots.functions(_GRID, column.prior_draws, num_lines=5, color=color, ax=top)
        fp.plots.predictive(_GRID, column.prediction, data=(x, y), color=color, ax=bottom)
        top.set(title=name, ylabel="prior draws, 90% band")
        bottom.set(ylabel="posterior")
    for ax in axes.flat:
        ax.label_outer()
    for ax in axes[1]:
        ax.get_legend().remove()
    figure.legend(
        *axes[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)


def main(argv: list[str] | None = None) -> None:
    """Match a prior, sample with it and with N(0, 1), and compare both with the exact GP."""
    parser = argparse.ArgumentParser("python -m fprior_jax.demo", description=main.__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    parser.add_argument("--quiet", action="store_true", help="no progress bars")
    args = parser.parse_args(argv)
    if not args.output.parent.is_dir():
        parser.error(f"--output: the folder {args.output.parent} does not exist; create it first")

    print("A network of 100 sine units, and a GP with an RBF kernel, on 40 points with a gap.")
    x, y = _data()
    columns = _compare(x, y, progress=not args.quiet)
    print(f"\n{_table(columns)}\n")
    if importlib.util.find_spec("matplotlib") is None:
        print("Install matplotlib to get the picture too.")
    else:
        _draw(columns, x, y, args.output)
        print(f"Saved the picture as {args.output}")


if __name__ == "__main__":
    main()
