"""The paper's figure 1: deep tanh networks under N(0, 1), beside GPs and the matched priors."""

import jax
import numpy as np
from _methods import CRITIC
from _results import FIGURES, RESULTS, Results
from matplotlib.figure import Figure

import fprior_jax as fp

DEPTHS = (2, 4, 8)
KERNELS = {"RBF": fp.kernels.RBF(1.0), "Matern 3/2": fp.kernels.Matern32(1.0)}
GRID = np.linspace(-4, 4, 161)


def main() -> None:
    path, rows = RESULTS / "figure1.jsonl", []
    if len(Results(path).rows) == len(DEPTHS) * (1 + len(KERNELS)):
        return print(f"Every run is in {path}; delete it to redo them")
    match_key, draw_key, target_key = jax.random.split(jax.random.key(0), 3)
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    axes = figure.subplots(3, 4, sharex=True, sharey=True)
    targets = {name: fp.targets.GP(kernel) for name, kernel in KERNELS.items()}
    wanted = {name: target.sample(target_key, GRID, 1000) for name, target in targets.items()}

    for row, name in enumerate(targets, 1):
        ax = fp.plots.functions(
            GRID, wanted[name], num_lines=5, color=fp.plots.COLORS[2], ax=axes[row, 3]
        )
        ax.set_title(f"GP, {name}")
    for column, depth in enumerate(DEPTHS):
        network = fp.networks.mlp(1, (50,) * depth)
        fixed, points = fp.priors.gaussian(network), fp.measurement.fixed(GRID[::4])
        # Under N(0, 1) a deep network ignores its input, which leaves matching no gradient.
        start = fp.priors.gaussian(
            network, {p: 1.5 if "kernel" in p else 0.2 for p in fixed.scales}
        )
        options = {
            "distance": CRITIC,
            "num_steps": 150,
            "learning_rate": 0.8 / depth,
            "progress": True,
        }
        priors = {"N(0, 1)": fixed} | {
            f"matched to {name}": fp.match_prior(
                match_key, network, start, target, points, **options, check=False
            ).prior
            for name, target in targets.items()
        }
        for row, (name, prior) in enumerate(priors.items()):
            draws = fp.sample_functions(draw_key, network, prior, GRID, 1000)
            color = fp.plots.COLORS[min(row, 1)]
            ax = fp.plots.functions(GRID, draws, num_lines=5, color=color, ax=axes[row, column])
            ax.set_title(f"{depth} layers, {name}")
            flat = float(draws.mean(axis=1).var() / draws.var())
            gaps = {kernel: float(fp.distances.energy(draws, wanted[kernel])) for kernel in wanted}
            rows.append({"depth": depth, "prior": name, "flat_share": flat, **gaps})

    for ax in axes.flat:
        ax.label_outer()
    axes[0, 3].axis("off")
    note = "Five draws in each panel,\nover the band that holds\n90% of 1,000 draws"
    axes[0, 3].text(0.5, 0.5, note, ha="center", va="center", transform=axes[0, 3].transAxes)
    figure.savefig(FIGURES / "figure1.png", dpi=100)
    path.unlink(missing_ok=True)
    for scores in rows:  # last, so that recorded runs always have their picture
        Results(path).add(**scores)


if __name__ == "__main__":
    main()
