"""Any network under a stated GP, from `any_network.py`."""

import numpy as np
from _results import mean_and_error

from tables import grouped, markdown, mean, mean_of, read, span, table


@table
def corrected() -> str:
    def row(network: str, runs: list[dict]) -> list[str]:
        def worst(score: str) -> float:
            return np.max([run[score] for run in runs])

        gaps = [np.subtract(run["coverage"], run["exact_coverage"]) for run in runs]
        costs = results.find(section="costs", network=network)
        return [
            network,
            f"{worst('covariance_error'):.1%}",
            f"{worst('mean_error'):.2f}",
            f"{worst('width_error'):.0%}",
            f"{np.abs(gaps).max():.1%}",
            span((run["share"] for run in runs), ".0%"),
            span((run["ratio"] for run in costs), ".1f"),
        ]

    results = read("any_network")
    rows = (row(*pair) for pair in grouped(results.find(section="posteriors"), "network").items())
    errors = "covariance error", "mean's error", "width's error", "coverage gap"
    return markdown(["network", *errors, "share", "step's cost"], rows)


@table
def uncorrected() -> str:
    def row(name: str, matched: bool) -> list[str]:
        runs = read("any_network").find(section="uncorrected", matched=matched)
        error = np.mean([run["mean_error"] for run in runs])
        held = (f"{share:.0%}" for share in np.mean([run["coverage"] for run in runs], axis=0))
        return [name, f"{mean(runs, 'covariance_error'):.0%}", f"{error:.2f}", ", ".join(held)]

    header = ["prior", "covariance error", "mean's error", "coverage: data, gap, beyond"]
    return markdown(header, [row("N(0, 1)", False), row("matched only", True)])


@table
def corrected_data() -> str:
    plain, own = (read("any_network").find(correct=correct) for correct in (False, True))
    before = {run["split"]: run["nll"] for run in plain}
    added = mean_of(run["nll"] - before[run["split"]] for run in own)
    rows = [["concrete", mean_and_error(plain, "nll"), added]]
    return markdown(["test NLL", "matched only", "the correction adds"], rows)
