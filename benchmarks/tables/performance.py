"""Speed and size."""

import statistics

from _results import mean_and_error

from tables import markdown, mean, read, table


def samplers(section: str) -> str:
    return markdown(
        [
            "loop",
            "steps a second",
            "time beside ours",
            "share of the product rate (GFLOP/s)",
            "ESS a second",
        ],
        (
            [
                row["name"],
                f"{row['steps_per_second']:,.0f}",
                f"{row['time_ratio']:.2f}x",
                f"{row['gflops'] / row['product_gflops']:.0%} of {row['product_gflops']:.0f}",
                f"{row['ess_per_second']:.3g}" if "ess" in row else "no sampler",
            ]
            for row in read("speed").find(section=section)
        ),
    )


@table
def minibatch() -> str:
    return samplers("minibatch")


@table
def full_batch() -> str:
    return samplers("full_batch")


@table
def nuts() -> str:
    def row(run: dict) -> list[str]:
        numbers = run["seconds"], run["ess"], run["ess"] / run["seconds"], run["spread"]
        return [run["name"], *(f"{number:.3g}" for number in numbers)]

    header = ["", "seconds", "ESS", "ESS a second", "the function's spread"]
    return markdown(header, map(row, read("speed").find(section="nuts")))


@table
def matching() -> str:
    def runs(name: str) -> list[dict]:
        return read("speed").find(section="matching", name=name)

    def row(words: str, name: str) -> list[str]:
        seconds = mean(runs(name), "seconds")
        gain = mean(runs("authors' schedule"), "seconds") / seconds
        return [words, f"{seconds:.3g}", f"{gain:.0f}x", mean_and_error(runs(name), "energy")]

    rows = [
        ["none", "", "", f"{mean(runs('unmatched'), 'energy'):.3f}"],
        row("the authors' 200 x 200", "authors' schedule"),
        row("`match_prior`'s default: a critic, 100 steps", "default"),
        row("`fit`'s default: the energy distance, 100 steps", "energy, 100"),
        row("the energy distance, 200 steps", "energy, 200"),
    ]
    return markdown(["schedule", "seconds", "speed beside the authors'", "energy distance"], rows)


@table
def compilation() -> str:
    names = "blackjax.sghmc", "first fit", "second fit"
    groups = [read("speed").find(section="compilation", name=name) for name in names]
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in groups]
    return markdown(
        ["compiling", "programs", "seconds", "beside BlackJAX"],
        (
            [name, runs[0]["programs"], f"{time:.1f}", f"{time / seconds[0]:.1f}x"]
            for name, runs, time in zip(names, groups, seconds, strict=True)
        ),
    )


def _duration(seconds: float) -> str:
    unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1])
    return f"{seconds / size:.3g} {unit}"


@table
def scale() -> str:
    *cases, rows = sorted(read("scale").rows, key=lambda run: run["name"] == "rows")
    lines = [
        [case["name"], _duration(case["seconds"]), f"{case['peak_gb']:.2f} GB"] for case in cases
    ]
    lines.append(
        ["sampling step: 1,000,000 rows beside 10,000, in turn", f"{rows['ratio']:.2f}x", ""]
    )
    return markdown(["work", "time", "peak memory"], lines)


@table
def enumeration() -> str:
    def row(run: dict) -> list[str]:
        each = f"{1e6 * run['seconds'] / run['draws']:.2f} µs" if run["method"] == "plain" else ""
        paths, seconds = f"{run['paths']:.3g}", f"{run['seconds']:.3g}"
        return [run["method"], run["pulls"], paths, seconds, each, f"{run['answer']:.4f}"]

    header = ["", "pulls", "paths", "seconds", "each draw on a path", "P(rate is 8%)"]
    return markdown(header, map(row, read("enumeration").rows))


@table
def answers() -> str:
    def row(words: str, name: str, score: str) -> list[str]:
        old, new = (run[score] for run in read("speed").find(section="answers", name=name))
        return [words, _duration(old), _duration(new), f"{new / old:.2g}x"]

    rows = [
        row("the README's example, in a new process", "stated", "seconds"),
        row("the same with no stated belief", "example", "seconds"),
        row("a default fit and prediction on concrete, in a new process", "concrete", "seconds"),
        row("a later default fit, to one more row", "later", "refit"),
        row("intervals and CRPS at 5,000 points", "later", "summaries"),
        row("predicting one row's mean", "later", "mean"),
        row("predicting one row's interval", "later", "interval"),
    ]
    old, new = read("speed").find(section="answers", name="later")
    rows.append(["intervals and CRPS at 200,000 points", "", _duration(new["many summaries"]), ""])
    for words, score in (("programs compiled", "programs"), ("MB kept", "megabytes")):
        rows.append([f"{words} by a later fit", f"{old[score]:.0f}", f"{new[score]:.0f}", ""])
    return markdown(["", "first release", "today", "ratio"], rows)


@table
def million() -> str:
    (run,) = read("speed").find(section="million")
    cells = f"{run['fit']:.0f}", f"{run['gigabytes']:.1f}", f"{run['rmse']:.3f}"
    return markdown(["seconds", "peak GB", "test RMSE"], [cells])


@table
def refit() -> str:
    def row(name: str) -> list[str]:
        runs = read("refit").find(dataset=name)
        nlls = (statistics.fmean(run[k][0] for run in runs) for k in ("earlier", "fit", "refit"))
        ratio = statistics.fmean(run["refit"][1] / run["fit"][1] for run in runs)
        return [name, *(f"{nll:.2f}" for nll in nlls), f"{ratio:.2f}x"]

    names = dict.fromkeys(run["dataset"] for run in read("refit").rows)
    header = ["test NLL", "before", "a new `fit`", "`refit`", "its time beside `fit`"]
    return markdown(header, map(row, names))
