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
        row("the energy distance, 100 steps", "energy"),
    ]
    return markdown(["schedule", "seconds", "speed beside the authors'", "energy distance"], rows)


def _duration(seconds: float) -> str:
    unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1])
    return f"{seconds / size:.3g} {unit}"


@table
def answers() -> str:
    def row(words: str, name: str, score: str = "seconds") -> list[str]:
        runs = read("speed").find(section="answers", name=name)
        return [words, _duration(statistics.median(run[score] for run in runs))]

    rows = [
        row("`import jax`", "jax"),
        row("`import fprior_jax`", "fprior_jax"),
        row("a stated GP on the README's 100 rows", "stated"),
        row("the same on the README's network", "network"),
        row("a default fit to those rows", "default"),
        row("a GP classifier on 500 rows", "classifier"),
        row("a default fit to concrete's 927 rows", "concrete"),
        row("then: each further kernel on the 100 rows", "kernels", "further"),
        row("then: a default fit to one more row", "later", "fit"),
        row("then: one row's interval", "later", "interval"),
        row("then: the same under `jax.jit`", "later", "compiled"),
    ]
    return markdown(["work", "wait"], rows)


@table
def large() -> str:
    runs = {run["name"]: run for run in read("speed").find(section="tables")}
    rows = [
        [
            f"effective draws a second, {name}",
            f"{runs[name + ' draws']['ess_rate']:.3g}",
        ]
        for name in ("concrete", "power")
    ]
    for run in read("speed").find(section="million"):
        cost = f"{run['first']:.0f} s, {run['gigabytes']:.1f} GB, RMSE {run['rmse']:.3f}"
        rows.append(["a million rows of 50 inputs, whose noise is 0.3", cost])
    for run in read("speed").find(section="race"):
        ratio = f"{run['ours']:.1f} s beside {run['seconds']:.0f} s"
        rows.append(["a new process on concrete, beside `sklearn-contrib-bde`", ratio])
    return markdown(["default fit", ""], rows)


@table
def summaries() -> str:
    runs = read("speed").find(section="summaries")
    return markdown(
        ["likelihood", "seconds", "beside Gaussian noise"],
        (
            [run["name"], f"{run['seconds']:.2f}", f"{run['seconds'] / runs[0]['seconds']:.1f}x"]
            for run in runs
        ),
    )
