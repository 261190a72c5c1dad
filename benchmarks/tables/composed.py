"""Beliefs built from parts."""

import statistics

from _results import mean_and_error

from tables import markdown, mean, read, table


def _by_case(section: str) -> dict[str, list[dict]]:
    runs = read("composed").find(section=section)
    return {run["case"]: [own for own in runs if own["case"] == run["case"]] for run in runs}


def _gains(runs: list[dict], ours: str, theirs: str) -> str:
    return mean_and_error([{"gain": run[ours] - run[theirs]} for run in runs], "gain")


@table
def by_column() -> str:
    rows = (
        [f"{run['rows']:,}", f"{run['gaps']:.0%}"]
        + [f"{abs(own):.0e}" for own in (*run["whole"], *run["terms"], run["evidence"])]
        for run in read("composed").find(section="columns")
    )
    header = "mean's error", "width's error", "the same for the worst term", "and its width"
    return markdown(["rows", "gaps", *header, "log evidence's error"], rows)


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
    header = "`fit`", "mixed model around a line", "around a quartic", "`fit`'s 90% intervals cover"
    return markdown(["NLL", *header], rows)


@table
def seasons() -> str:
    def cell(run: dict, method: str) -> str:
        share = run.get(f"{method} coverage")
        return f"{run[method]:.3g}" + ("" if share is None else f" ({share:.0%})")

    methods = "sum", "GP", "default", "CatBoost", "Prophet"
    rows = (
        [run["case"], run["rows"], *(cell(run, method) for method in methods)]
        for run in read("composed").find(section="series")
    )
    header = "season + `unknown`", "the GP alone", "default `fit`", "CatBoost", "Prophet"
    return markdown(["CRPS (coverage)", "rows", *header], rows)


@table
def simulators() -> str:
    def cell(runs: list[dict], method: str) -> str:
        text = f"{mean(runs, method) ** 0.5:.4f}"
        if f"{method} coverage" not in runs[0]:
            return text
        return f"{text} ({mean(runs, f'{method} coverage'):.0%})"

    def seconds(runs: list[dict]) -> str:
        each = ([run[f"{kind} seconds"] for run in runs] for kind in ("simulator", "curves"))
        return ", ".join(f"{statistics.median(own):.2f}" for own in each)

    methods = "GP", "simulator", "curves", "importance"
    rows = (
        [name, *(cell(runs, method) for method in methods), seconds(runs)]
        for name, runs in _by_case("simulator").items()
    )
    header = "one Gaussian", "`from_sampler`", "`from_examples`", "importance sampling"
    return markdown(["RMSE (coverage)", *header, "seconds for a further subject"], rows)


@table
def collections() -> str:
    formats = {"curves": "", "fit": ".2f", "Gaussian": ".2f", "error": ".2f", "mixtures": ".0%"}
    rows = (
        [
            run["case"],
            *(format(run[k], form) for k, form in (formats | {"coverage": ".0%"}).items()),
        ]
        for run in read("composed").find(section="curves")
    )
    header = "`fit`", "one Gaussian", "standard error of the difference", "fits with a mixture"
    return markdown(["NLL", "curves", *header, "90% intervals cover"], rows)


@table
def laws() -> str:
    formats = {"mean": ".2f", "width": ".0%", "evidence": ".2f", "seconds": ".1f"}
    rows = (
        [name, *(format(max(run[k] for run in runs), form) for k, form in formats.items())]
        for name, runs in _by_case("laws").items()
    )
    return markdown(["law", "mean's error", "width's", "log evidence's", "seconds"], rows)


@table
def lifetimes() -> str:
    def row(name: str, runs: list[dict], kind: str) -> list[str]:
        return [
            name,
            kind,
            f"{mean(runs, f'{kind} nll'):.3f}",
            _gains(runs, f"{kind} nll", "log-normal nll"),
            f"{mean(runs, f'{kind} concordance'):.3f}",
            _gains(runs, f"{kind} concordance", "Cox concordance"),
            f"{mean(runs, f'{kind} coverage'):.0%}",
        ]

    cases = _by_case("lifetimes").items()
    rows = (row(*case, kind) for case in cases for kind in ("default", "Weibull"))
    header = "NLL", "less the log-normal regression's", "concordance", "less Cox's", "coverage"
    return markdown(["table", "likelihood", *header], rows)
