"""`fit` on tables."""

import statistics

import _raw
import _tables
from _results import mean_and_error

from tables import grouped, markdown, mean, mean_of, pair, read, table

# The NLL of deep ensembles (Lakshminarayanan et al. 2017, as quoted by Matsubara 2024), the better
# NLL of Han et al. (2022) and Matsubara (2024), TabPFN v2's NLL, and the best RMSE of those and
# XGBoost. TabPFN's and XGBoost's are from the README of ayhamo/Probabilistic_Point_Estimations.
PUBLISHED = {
    "boston": ("2.41", "2.32", "", "2.62"),
    "concrete": ("3.06", "2.83", "2.21", "3.86"),
    "energy": ("1.38", "0.53", "0.15", "0.32"),
    "kin8nm": ("-1.20", "-1.31", "-1.27", "0.064"),
    "naval": ("-5.63", "-6.49", "-7.33", "0.0001"),
    "power": ("2.79", "2.60", "2.28", "3.00"),
    "protein": ("2.83", "2.47", "1.73", "3.36"),
    "wine": ("0.94", "0.87", "", "0.56"),
    "yacht": ("1.18", "0.16", "-0.73", "0.42"),
}


@table
def fit() -> str:
    def row(name: str) -> list[object]:
        runs = read("fit").find(dataset=name, method="fit")
        nll, rmse = (mean_and_error(runs, score) for score in ("nll", "rmse"))
        checks = f"{mean(runs, 'coverage'):.0%}", f"{max(run['rhat'] for run in runs):.2f}"
        *_, tabpfn, best = PUBLISHED[name]
        return [name, len(runs), nll, tabpfn, rmse, best, *checks]

    header = ["table", "splits", "NLL", "TabPFN v2's", "RMSE", "best published"]
    return markdown([*header, "coverage", "worst R-hat"], map(row, _tables.SOURCES))


@table
def published() -> str:
    ours = (mean(read("fit").find(dataset=name), "gaussian_nll") for name in PUBLISHED)
    ensembles, best, *_ = zip(*PUBLISHED.values(), strict=True)
    rows = [["`fit`", *(f"{nll:.2f}" for nll in ours)], ["deep ensemble", *ensembles]]
    return markdown(["Gaussian NLL", *PUBLISHED], [*rows, ["best by 2024", *best]])


@table
def ablation() -> str:
    def nlls(method: str) -> list[float]:
        return [mean(results.find(dataset=name, method=method), "nll") for name in names]

    def row(title: str, method: str) -> list[str]:
        excess = mean_of(a - b for a, b in zip(nlls(method), nlls("fit"), strict=True))
        return [title, *(f"{nll:.2f}" for nll in nlls(method)), "" if method == "fit" else excess]

    results = read("prior_ablation")
    names = [name for name in _tables.SOURCES if results.find(dataset=name)]
    rows = row("N(0, 1)", "unmatched"), row("inferred only", "inferred"), row("`fit`", "fit")
    return markdown(["NLL", *names, "mean excess"], rows)


@table
def peers() -> str:
    def row(name: str) -> list[str]:
        ours = [run for run in read("fit").find(dataset=name, method="fit") if run["split"] < 5]
        theirs = (read("peers").find(dataset=name, method=own) for own in ("bde", "gp", "ngboost"))
        return [name, *map(pair, (ours, *theirs))]

    return markdown(["NLL / RMSE", "`fit`", "bde", "exact GP", "NGBoost"], map(row, _tables.SMALL))


@table
def raw_tables() -> str:
    """Each score is set against the peer that is best at it."""

    def row(name: str) -> list[str]:
        peers = grouped(read("raw_tables").find(dataset=name), "method")
        ours = peers.pop("fit")
        changes = (
            f"{mean(ours, score) / min(mean(runs, score) for runs in peers.values()) - 1:+.0%}"
            for score in ("loss", "rmse")
        )
        return [name, f"{ours[0]['rows']:,}", *changes, f"{mean(ours, 'coverage'):.0%}"]

    return markdown(["table", "rows", "CRPS", "RMSE", "coverage"], map(row, _raw.TABLES))


@table
def labels() -> str:
    def row(title: str, names: list[str]) -> list[object]:
        ours, *theirs = (
            [mean(results.find(dataset=name, method=method), "loss") for name in names]
            for method in ("fit", "catboost", "realmlp")
        )
        ratios = [[a / b for a, b in zip(ours, own, strict=True)] for own in theirs]
        catboost, realmlp = (f"{statistics.geometric_mean(own) - 1:+.0%}" for own in ratios)
        wins = sum(ratio < 1 for ratio in ratios[0])
        return [title, len(names), catboost, wins, f"{max(ratios[0]) - 1:+.0%}", realmlp]

    results = read("labels")
    groups = {
        "development": list(_raw.LABELS_DEVELOPMENT),
        "held back": list(_raw.LABELS_HELD_BACK),
        "over 2,000 rows": [n for n in _raw.LABELS if results.find(dataset=n)[0]["rows"] > 2000],
        "**all**": list(_raw.LABELS),
    }
    header = ["log loss", "tables", "beside CatBoost", "wins", "worst table", "beside RealMLP"]
    return markdown(header, (row(*group) for group in groups.items()))


@table
def minibatches() -> str:
    def row(call: str, runs: list[dict]) -> list[str]:
        ends = (pick(runs, key=lambda run: run["variance"]) for pick in (min, max))
        return [f"`{call}`", *(f"{run['variance']:.2f} ± {run['error']:.2f}" for run in ends)]

    rows = (row(*group) for group in sorted(grouped(read("minibatches").rows, "call").items()))
    return markdown(["variance over the exact one", "lowest", "highest"], rows)
