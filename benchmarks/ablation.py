"""What each of `fit`'s findings contributes, on a table where it makes that finding.

Scores are on validation rows cut from the training rows, or on a development table, or on a
draw of a generated table that no other benchmark uses.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import _raw
import _tables
import jax
import other_tables
from _results import RESULTS, Results

import fprior_jax as fp

Change = Callable[[fp.Recipe, _tables.Split], fp.Recipe]


def as_chosen(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return recipe


def numbers_only(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return fp.choose_recipe(data.x, data.y, columns=dict.fromkeys(range(data.x.shape[1]), "number"))


def no_cosines(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    count, network = len(recipe.scaler.x_scale), recipe.network
    return recipe.replace(
        network=fp.networks.mlp(count, network.module.hidden, network.num_outputs),
        scales=recipe.scales.replace(input_factors=recipe.scales.input_factors[:count]),
    )


def plain_noise(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    noise = fp.likelihoods.Heteroscedastic(sensitivity=0.3, df=8.0)
    return fp.choose_recipe(data.x, data.y, likelihood=noise)


def one_component(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    if not isinstance(recipe.likelihood, fp.likelihoods.Bounded):
        return plain_noise(recipe, data)
    noise = fp.likelihoods.Heteroscedastic(sensitivity=0.3, df=8.0)
    return fp.choose_recipe(data.x, data.y, likelihood=recipe.likelihood.replace(noise=noise))


def sampled(shuffle: bool = True, **settings: float) -> Change:
    def change(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
        sampler = recipe.solver.sampler.replace(**settings)
        return recipe.replace(solver=recipe.solver.replace(sampler=sampler, shuffle=shuffle))

    return change


def perceptron(recipe: fp.Recipe, data: _tables.Split) -> fp.Recipe:
    return fp.choose_recipe(data.x, data.y, hidden=(32, 32))


# The change that switches each part off, and the tables to try that on.
PARTS: dict[str, tuple[Change, list[str]]] = {
    "numbers as labels": (numbers_only, ["power"]),
    "cosines": (no_cosines, ["concrete"]),
    "shape of y": (plain_noise, ["yacht", "mpg"]),
    "mixture": (one_component, ["insurance"]),
    "small steps": (sampled(step_size=0.005, momentum_decay=0.002), ["naval"]),
    "shuffled passes": (sampled(shuffle=False, momentum_decay=0.01), ["power"]),
    "low friction": (sampled(momentum_decay=0.01), ["power"]),
    "a GP": (perceptron, ["Friedman 1"]),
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
            if name in _raw.DEVELOPMENT:
                data = _raw.folds(name, seed=1)[0]
            elif name in other_tables.TABLES:
                x, y = other_tables.TABLES[name](10)
                data = _tables.Split(x[:400], y[:400], x[400:], y[400:])
            else:
                data = _tables.validation(_tables.split(*_tables.load(name, args.data_dir), 0))
            results.ensure({"dataset": name, "without": "nothing"}, measure, data, as_chosen)
            results.ensure({"dataset": name, "without": part}, measure, data, change)


if __name__ == "__main__":
    main()
