"""Any network under a stated GP, from `any_network.py`."""

import statistics
from typing import Any

from tables import markdown, mean, read, table


def _percents(values: list[float]) -> str:
    return ", ".join(f"{100 * value:.0f}" for value in values)


@table
def corrected() -> str:
    def row(run: dict[str, Any]) -> list[str]:
        return [
            *(run[name] for name in ("likelihood", "network", "kernel", "inputs")),
            f"{run['share']:.0%}",
            f"{run['covariance_error']:.1%}",
            f"{max(run['mean_error']):.2f}",
            f"{max(run['width_error']):.0%}",
            _percents(run["coverage"]),
            _percents(run["exact_coverage"]),
        ]

    header = ["likelihood", "network", "kernel", "inputs", "share", "covariance error"]
    header += ["mean's error", "width's error", "90% bands hold, in %", "the exact GP's"]
    return markdown(header, map(row, read("any_network").find(section="posteriors")))


@table
def uncorrected() -> str:
    def row(distance: str) -> list[str]:
        own = [run for run in runs if run["distance"] == distance]
        places = zip(*(run["coverage"] for run in own), strict=True)
        error = statistics.fmean(value for run in own for value in run["mean_error"])
        held = _percents([statistics.fmean(place) for place in places])
        return [
            distance,
            f"{mean(own, 'covariance_error'):.0%}",
            f"{error:.2f}",
            held,
            f"{mean(own, 'share'):.0%}",
        ]

    runs = read("any_network").find(section="distances")
    header = ["matched by", "covariance error", "mean's error", "90% bands hold, in %", "share"]
    return markdown(header, map(row, dict.fromkeys(run["distance"] for run in runs)))


@table
def step_costs() -> str:
    runs = read("any_network").find(section="costs")
    ratios = {(run["network"], run["rows"], run["kernel"]): run["ratio"] for run in runs}
    rows = (
        [network, f"{count:,}", *(f"{ratios[network, count, k]:.2f}x" for k in ("RBF", "Matern32"))]
        for network, count in dict.fromkeys(key[:2] for key in ratios)
    )
    return markdown(["network", "rows", "RBF, 1 input", "Matern32, 3 inputs"], rows)


@table
def corrected_data() -> str:
    def row(data: str) -> list[Any]:
        plain, own = (results.find(data=data, correct=correct) for correct in (False, True))
        gaps = [a["nll"] - b["nll"] for a, b in zip(own, plain, strict=True)]
        error = f" ± {statistics.stdev(gaps) / len(gaps) ** 0.5:.3f}" if len(gaps) > 1 else ""
        scores = f"{mean(plain, 'nll'):.3f}", f"{statistics.fmean(gaps):+.3f}{error}"
        return [data, len(gaps), *scores, f"{mean(own, 'share'):.0%}", f"{mean(own, 'trust'):.2f}"]

    results = read("any_network")
    header = ["", "splits", "test NLL, uncorrected", "the correction adds", "share", "trust"]
    return markdown(header, map(row, ("concrete", "Fashion-MNIST")))
