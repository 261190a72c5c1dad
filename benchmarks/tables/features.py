"""Priors and distances, classification, and decisions."""

import classification
import decisions
from _results import mean_and_error

from tables import markdown, mean, read, table


@table
def priors() -> str:
    def row(run: dict) -> list[str]:
        scores = f"{run['energy']:.3f}", f"{run['covariance_error']:.0%}"
        gap, seconds = f"{run['posterior_gap']:.2f}", f"{run['seconds']:.1f}"
        return [run["prior"], run["distance"], *scores, gap, seconds if run["seconds"] else ""]

    header = ["prior", "matched by", "energy distance", "covariance error", "posterior gap"]
    return markdown([*header, "seconds"], map(row, read("priors").find(section="pairs")))


@table
def learned() -> str:
    runs = {kind: read("priors").find(kernel=kind) for kind in ("RBF", "Matern32")}
    rows = ([kind, *(f"{run['error']:.1%}" for run in own)] for kind, own in runs.items())
    return markdown(["lengthscale", *(run["lengthscale"] for run in runs["RBF"])], rows)


@table
def classifiers() -> str:
    def row(name: str, runs: list[dict]) -> list[object]:
        scores = (f"{mean(runs, s):.3f}" for s in ("nll", "calibration_error", "auroc_entropy"))
        information = "" if "MAP" in name else f"{mean(runs, 'auroc_mutual_information'):.3f}"
        return [name, len(runs), f"{mean(runs, 'accuracy'):.1%}", *scores, information]

    results = read("classification")
    rows = [row("digits, `fit`", results.find(data="digits"))]
    for size in (500, 5000):
        for method in classification.METHODS:
            rows.append(row(f"{size:,} images, {method}", results.find(size=size, method=method)))
    header = ["", "seeds", "accuracy", "NLL", "calibration error"]
    return markdown([*header, "AUROC: entropy", "AUROC: mutual information"], rows)


@table
def abstention() -> str:
    def row(name: str, **fields: object) -> list[str]:
        runs = [run["answered"] for run in read("classification").find(**fields)]
        return [name, *(f"{sum(column) / len(column):.1%}" for column in zip(*runs, strict=True))]

    rows = [row("digits", data="digits")]
    rows += [row(f"{size:,} images", size=size, method="matched prior") for size in (500, 5000)]
    return markdown(["accuracy when answering", *(f"{s:.0%}" for s in classification.SHARES)], rows)


@table
def active_learning() -> str:
    def row(kind: str, rule: str) -> list[str]:
        runs = read("decisions").find(prior=kind, rule=rule)
        last = [{score: run[score][-1] for score in ("rmse", "nll")} for run in runs]
        return [kind, rule, mean_and_error(last, "rmse"), mean_and_error(last, "nll")]

    rows = (row(*learner) for learner in decisions.LEARNERS)
    return markdown(["prior", "picks by", "test RMSE", "test NLL"], rows)


@table
def optimisation() -> str:
    def cell(name: str, method: str) -> str:
        runs = read("decisions").find(function=name, method=method)
        return mean_and_error([{"last": run["regret"][-1]} for run in runs], "last")

    names = decisions.FUNCTIONS
    rows = ([method, *(cell(name, method) for name in names)] for method in decisions.OPTIMISERS)
    return markdown(["best value less the minimum", *names], rows)
