"""Beliefs built from parts."""

import statistics

from tables import grouped, markdown, mean, read, table


def _by_case(section: str) -> dict[str, list[dict]]:
    return grouped(read("composed").find(section=section), "case")


@table
def new_subjects() -> str:
    def pooled(runs: list[dict], score: str) -> float:
        return statistics.fmean([run[score] for run in runs], [run["points"] for run in runs])

    rows = (
        [
            name,
            *(f"{pooled(runs, score):.2f}" for score in ("fit", "line", "quartic")),
            f"{pooled(runs, 'coverage'):.0%}",
        ]
        for name, runs in _by_case("subjects").items()
    )
    header = "`fit`", "mixed model, linear", "quartic", "`fit`'s coverage"
    return markdown(["NLL", *header], rows)


@table
def seasons() -> str:
    def cell(runs: list[dict], method: str) -> str:
        (run,) = grouped(runs, "method")[method]
        return f"{run['crps']:.3g}" + (f" ({run['coverage']:.0%})" if "coverage" in run else "")

    methods = "sum", "GP", "default", "CatBoost", "Prophet"
    rows = (
        [name, *(cell(runs, method) for method in methods)]
        for name, runs in _by_case("series").items()
    )
    header = "season + `unknown`", "season alone", "default `fit`", "CatBoost", "Prophet"
    return markdown(["CRPS (coverage)", *header], rows)


@table
def simulators() -> str:
    def cell(runs: list[dict], method: str) -> str:
        text = f"{mean(runs, method) ** 0.5:.4f}"
        if f"{method} coverage" not in runs[0]:
            return text
        return f"{text} ({mean(runs, f'{method} coverage'):.0%})"

    methods = "GP", "simulator", "curves", "importance"
    rows = (
        [name, *(cell(runs, method) for method in methods)]
        for name, runs in _by_case("simulator").items()
    )
    header = "one Gaussian", "`from_sampler`", "`from_examples`", "importance sampling"
    return markdown(["RMSE (coverage)", *header], rows)


@table
def laws() -> str:
    formats = {"mean": ".2f", "width": ".0%", "evidence": ".2f"}
    rows = (
        [name, *(format(max(run[k] for run in runs), form) for k, form in formats.items())]
        for name, runs in _by_case("laws").items()
    )
    return markdown(["law", "mean's error", "width's", "log evidence's"], rows)
