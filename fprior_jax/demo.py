"""Watch the method work on data with a gap: `python -m fprior_jax.demo`."""

import argparse
import importlib.util
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np

import fprior_jax as fp
from fprior_jax._core.types import Array

__all__ = ["main"]

_NOISE = 0.1
_GAP = 1.0  # there are no data between -_GAP and _GAP
_GRID = np.linspace(-3, 3, 121)
_FIXED, _CORRECTED, _EXACT = "network, N(0, 1)", "network, GP prior", "exact GP"


class _Column(NamedTuple):
    prior_draws: Array
    prediction: fp.RegressionPrediction


def _data() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.uniform(_GAP, 2.7, 40) * np.tile([-1, 1], 20)
    return x, np.sin(2.5 * x) + 0.4 * np.cos(1.3 * x) + _NOISE * random.normal(size=len(x))


class _Residual(nn.Module):
    """A network such as a user might bring, which is nothing like a GP."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        h = nn.Dense(32)(x)
        for _ in range(2):
            h = h + nn.Dense(32)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(h))))
        return nn.Dense(1)(nn.LayerNorm()(h))


def _compare(x: np.ndarray, y: np.ndarray, progress: bool) -> dict[str, _Column]:
    fit_key, draw_key = jax.random.split(jax.random.key(0))
    target = fp.targets.GP(fp.kernels.RBF(lengthscale=0.5))
    network, noise = fp.networks.from_flax(_Residual(), x[:, None]), fp.likelihoods.Gaussian(_NOISE)
    fixed = fp.priors.gaussian(network)
    plain = fp.sample_posterior(fit_key, network, fixed, noise, x, y, progress=progress)
    model = fp.fit(
        fit_key, x, y, network=network, target=target, likelihood=noise, progress=progress
    )

    columns = {
        name: _Column(
            fp.sample_functions(draw_key, network, prior, _GRID, 1000), own.predict(_GRID)
        )
        for name, prior, own in ((_FIXED, fixed, plain), (_CORRECTED, model.prior, model))
    }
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
    """Fit a network under N(0, 1) and under a GP's prior, and compare both with the exact GP."""
    parser = argparse.ArgumentParser("python -m fprior_jax.demo", description=main.__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    parser.add_argument("--quiet", action="store_true", help="no progress bars")
    args = parser.parse_args(argv)
    if not args.output.parent.is_dir():
        parser.error(f"--output: the folder {args.output.parent} does not exist; create it first")

    print("A residual network with LayerNorm, and an RBF kernel, on 40 points with a gap.")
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
