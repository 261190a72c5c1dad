"""What each of `fit`'s parts contributes, on tables where it uses that part.

Scores are on validation rows cut from the training rows, or on another split of a raw table.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import _raw
import _tables
import jax
from _results import RESULTS, Results

import fprior_jax as fp

Change = Callable[[fp.Recipe, _tables.Split], fp.Recipe]


def as_chosen(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return recipe


def numbers_only(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return fp.choose_recipe(data.x, data.y, columns=dict.fromkeys(range(data.x.shape[1]), "number"))


def no_curves(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return recipe.replace(scales=recipe.scales.replace(amplitude=0.0))


def plain_noise(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    noise = fp.likelihoods.Heteroscedastic(sensitivity=0.3, df=8.0)
    return fp.choose_recipe(data.x, data.y, likelihood=noise)


def one_component(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    if not isinstance(recipe.likelihood, fp.likelihoods.Semicontinuous):
        return plain_noise(recipe, data)
    noise = fp.likelihoods.Heteroscedastic(sensitivity=0.3, df=8.0)
    return fp.choose_recipe(data.x, data.y, likelihood=recipe.likelihood.replace(noise=noise))


def _vega(name: str, columns: list[str], **options: object) -> _raw.Table:
    """The last column is the target. What would tell its groups apart is left out."""
    read = _raw.csv("vega_datasets", f"_data/{name}.csv", usecols=columns, **options)
    return _raw.Table(read, columns[-1])


RAW = _raw.TABLES | {
    "stocks": _vega("stocks", ["date", "price"], parse_dates=["date"]),
    "airports": _vega("airports", ["latitude", "longitude"]),
}
# The change that switches each part off, and the tables to try that on.
PARTS: dict[str, tuple[Change, list[str]]] = {
    "numbers as labels": (numbers_only, ["power", "concrete", "boston"]),
    "curves of ranks": (no_curves, ["concrete", "boston", "meat"]),
    "shape of y": (plain_noise, ["yacht", "boston", "concrete"]),
    "mixture": (one_component, ["insurance", "fair", "stocks", "airports"]),
}


def measure(data: _tables.Split, change: Change) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        recipe = change(fp.choose_recipe(data.x, data.y), data)
        model = fp.fit(jax.random.key(0), data.x, data.y, recipe=recipe, progress=False)
    prediction, scores = model.predict(data.x_test), ("nll", "crps", "rmse")
    found = {score: float(getattr(fp.metrics, score)(prediction, data.y_test)) for score in scores}
    return found | {"rhat": model.diagnostics.rhat, "steps": int(model.posterior.state.step)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--output", type=Path, default=RESULTS / "ablation.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for part in args.part:
        change, names = PARTS[part]
        for name in names:
            if name in RAW:
                data = _raw.folds_of(RAW[name], seed=1)[0]
            else:
                data = _tables.validation(_tables.split(*_tables.load(name, args.data_dir), 0))
            results.ensure({"dataset": name, "without": "nothing"}, measure, data, as_chosen)
            results.ensure({"dataset": name, "without": part}, measure, data, change)


if __name__ == "__main__":
    main()
