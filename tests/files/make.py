"""Write the samples of a format version: `python tests/files/make.py tests/files/version3`.

Files that exist are kept, so that a released version's samples never change.
"""

import contextlib
import json
import pickle
import sys
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
import samples
from samples import BRIEF, FRAME, KEY, LABELS, PARTS, X, Y

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorClassifier, FunctionalPriorRegressor


def results():
    """Every kind of result, with what some of them predict."""
    key, random = jax.random.key(0), np.random.default_rng(0)
    x, images = random.normal(size=(12, 2)), random.normal(size=(6, 4, 4))
    tiny = {"num_chains": 2, "num_burnin": 200, "num_draws": 2, "thinning": 10, "progress": False}
    network = fp.networks.mlp(2, (3,), 2, "learned")
    noise = fp.likelihoods.Heteroscedastic(df=5.0)
    frame = pd.DataFrame(x, columns=["size", "age"])
    regressor = fp.fit(key, frame, 10 + x[:, 0], network=network, likelihood=noise, **tiny)
    cnn = fp.networks.cnn((4, 4), 3, channels=(2,), hidden=())
    classifier = fp.fit(
        key, images, ["cat", "ant", "bee"] * 2, task="classification", network=cnn, **tiny
    )
    makers = fp.priors.gaussian, fp.priors.laplace, fp.priors.hierarchical, fp.priors.uniform
    priors = [*(make(network) for make in makers), fp.priors.flow(key, network, per_input=True)]
    critic = fp.distances.Wasserstein(hidden=(2,), num_critic_steps=1)
    target = fp.targets.vague_gp(2)
    return {
        "regressor": regressor,
        "classifier": classifier,
        "priors": priors,
        "matched": fp.match_prior(
            key, network, priors[0], target, x[:3], distance=critic, num_steps=2
        ),
        "likelihoods": [
            fp.likelihoods.Gaussian(0.5),
            fp.likelihoods.StudentT(),
            fp.likelihoods.Bernoulli(),
        ],
        "x": x,
        "images": images,
        "interval": np.array(regressor.predict(x).interval()),
        "probs": classifier.predict(images).probs(),
        "log_probs": np.array([prior.log_prob(regressor.posterior.draw()) for prior in priors]),
    }


def defaults():
    """What the default calls return, with their predictions."""
    regressor = fp.fit(KEY, FRAME, Y, **BRIEF)
    classifier = fp.fit(KEY, X, LABELS, task="classification", **BRIEF)
    posterior = fp.sample_posterior(KEY, *PARTS, **BRIEF)
    continued = fp.sample_posterior(KEY, *PARTS, state=posterior.state, **BRIEF)
    return {
        "regressor": regressor,
        "interval": np.array(regressor.predict(X[:5]).interval()),
        "classifier": classifier,
        "probs": classifier.predict(X[:5]).probs(),
        "posterior": posterior,
        "continued": continued.predict(X[:5]).mean(),
        "nuts": fp.sample_posterior(KEY, *PARTS, sampler=samples.NUTS, **BRIEF),
    }


def beliefs():
    """A model of each kind that a stated belief gives, with its draws' mean at some points."""
    x, y, grid = X[:8, 0], Y[:8], np.linspace(-4, 4, 9)
    kernel, few = fp.kernels.RBF(3.0) * fp.kernels.Periodic(9.0), {"num_chains": 1, "num_draws": 4}
    pinned = fp.targets.GP(kernel, 5.0).condition([0.0], [5.0], 1e-3)
    curves = fp.targets.from_examples(grid, np.sin(np.outer([0.5, 1, 1.5], grid)))
    counts = {"likelihood": fp.likelihoods.NegativeBinomial(), "exposure": 2.0}
    calls = {
        "pinned": (y + 5, {"target": pinned}),
        "hierarchical": (y, {"target": fp.targets.HierarchicalGP(kernel).condition([0], [0], 0.1)}),
        "curves": (np.exp(y), {"target": curves, "likelihood": fp.likelihoods.LogNormal()}),
        "counts": (np.arange(8), {"target": fp.targets.GP(kernel), **counts}),
        "framed": (y + 5, {"target": pinned, "hidden": (3,), **BRIEF}),
        "monotone": (1e3 * y, {"monotonic": {0: 1}, "hidden": (3,), **BRIEF}),
    }
    models = {
        name: fp.fit(KEY, x, targets, standardize=False, **few | options)
        for name, (targets, options) in calls.items()
    }
    means = {name: model.predict(2 * grid).functions.mean((0, 1)) for name, model in models.items()}
    return {"models": models, "x": 2 * grid, "means": means}


def composed():
    """A model of each kind that composed beliefs give, with its draws' mean at some rows."""
    kernels, targets, few = fp.kernels, fp.targets, {"num_chains": 1, "num_draws": 4}
    x, y = samples.TABLE[["size", "depth", "colour"]][:24], Y[:24]
    known = targets.GP(kernels.RBF({"depth": 9.0}) + kernels.Same().on("colour"))
    grid, rates = np.linspace(-4, 4, 9), np.linspace(0.5, 1.5, 1000)
    calls = {
        "columns": (x, {"target": known}),
        "unknown": (x, {"target": known + targets.unknown(), "hidden": (2,), **BRIEF}),
        "runs": (
            x[["size"]],
            {"target": targets.from_examples(grid[::4], np.outer(rates, [1, 0, 2]))},
        ),
        "mixture": (
            x[["size"]],
            {"target": targets.from_examples(grid, np.sin(np.outer(rates[::25], grid)))},
        ),
        "law": (x[["size"]], {"target": samples.LAW + targets.GP(kernels.Linear())}),
    }
    models = {name: fp.fit(KEY, own, y, **few | options) for name, (own, options) in calls.items()}
    for likelihood in (fp.likelihoods.Weibull(), fp.likelihoods.Beta()):
        options = {"likelihood": likelihood, "hidden": (2,), "match": False, **BRIEF}
        models[type(likelihood).__name__] = fp.fit(KEY, x, (y + 2) / 4, censored=y > 1, **options)
    return {"models": models, "means": samples.composed_means(models)}


def tables():
    """A model of a raw table under each shape of likelihood, with its intervals at some rows."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.uniform(size=160), "firm": np.arange(160) % 80})
    frame = frame.astype({"firm": "category"}).assign(day=pd.date_range("2020-01-01", periods=160))
    y, shapes = np.sin(40 * frame["a"].to_numpy()), fp.likelihoods
    noise = shapes.Bounded(shapes.Correlated(shapes.Mixture(2)), low=[0, -np.inf], knee=1.0)
    calls = {
        "detail": (frame[["a"]], y, {}),
        "amounts": (frame[["a"]], np.r_[900, y[1:].clip(0)], {}),
        "ordinal": (frame, y.round(), {"match": False, "likelihood": shapes.Ordinal([-1, 0, 1])}),
        "shaped": (frame, np.c_[y.clip(0), y + 2], {"match": False, "likelihood": noise}),
    }
    found = {}
    for name, (x, targets, options) in calls.items():
        model = fp.fit(KEY, x, targets, hidden=(2,), **BRIEF | options).conformalize(x, targets)
        rows = x[:4].assign(a=[0.1, 0.5, 2, np.nan])
        found[name] = model, rows.to_csv(index=False), np.array(model.predict(rows).interval())
    return found


def others():
    """The remaining kinds of result, some with code of the user's, and their draws' means."""
    x, y, own = X[:20], Y[:20], samples.OWN_PARTS
    prior = fp.priors.gaussian(own["network"])
    few = {"num_chains": 1, "num_draws": 4, "prior_only": True}  # a fitted one takes 4 MB
    small = {"hidden": (3,), **BRIEF}
    fitted = {
        "laplace": fp.laplace_posterior(KEY, own["network"], prior, PARTS[2], x, y, num_draws=4),
        "ensemble": fp.deep_ensemble(KEY, samples.NETWORK, PARTS[2], x, y, num_steps=5),
        "simulator": fp.fit(KEY, x, y, target=own["target"], standardize=False, **few),
        "own network": fp.fit(KEY, x, y, network=own["network"], **BRIEF),
        "prior only": fp.fit(KEY, x, y, prior_only=True, **small),
        "refitted": fp.fit(KEY, x[:15], y[:15], **small).refit(KEY, x, y),
        "calibrated": fp.fit(
            KEY, *[np.r_[part, part + 0.1] for part in (X, Y)], calibrate=True, **small
        ),
    }
    means = {name: one.predict(2 * X[:5]).functions.mean((0, 1)) for name, one in fitted.items()}
    return {"fitted": fitted, "means": means}


def estimators():
    small = {"effort": 0.02, "num_chains": 1, "random_state": 0}
    parts = {
        "network": fp.networks.mlp(3, (2,)),
        "target": fp.targets.GP(fp.kernels.RBF(30.0) + fp.kernels.Linear()),
        "likelihood": fp.likelihoods.StudentT(),
    }
    regressor = FunctionalPriorRegressor(**small, **parts).fit(FRAME, Y)
    classifier = FunctionalPriorClassifier(**small, hidden=(2,)).fit(X, LABELS)
    return {
        "regressor": regressor,
        "mean": regressor.predict(FRAME[:5]),
        "classifier": classifier,
        "probs": classifier.predict_proba(X[:5]),
    }


def pickled(path):
    model = fp.fit(KEY, X, Y, network=samples.NETWORK, match=False, **BRIEF)
    path.write_bytes(pickle.dumps({"model": model, "mean": model.predict(X[:5]).mean()}))


def unsaved(path):
    """What no file holds but a pickle may: predictions, with their summaries, and other objects."""
    shapes, x = fp.likelihoods, X[:20]
    two = np.c_[Y[:20].clip(0), Y[:20] + 2]
    tied = shapes.Bounded(shapes.Correlated(shapes.Mixture(2)), low=[0, -np.inf], knee=[1.0, 0.0])
    calls = {
        "tied": (two, tied),
        "mixture": (Y[:20], shapes.Mixture(2, df=5.0)),
        "bounded": (two[:, 0], shapes.Bounded(shapes.Gaussian(), low=0.0)),
        "ordinal": (Y[:20].round().clip(-1, 1), shapes.Ordinal([-1, 0, 1])),
        "counts": (samples.COUNTS, shapes.NegativeBinomial()),
        "student": (Y[:20], shapes.StudentT()),
    }
    predictions = {}
    for name, (y, likelihood) in calls.items():
        options = {"likelihood": likelihood, "hidden": (2,), "match": False, **BRIEF}
        model = fp.fit(KEY, x[: len(y)], y, **options)
        predictions[name] = model.predict(x[:3]), y[:3]
    predictions["one target"] = predictions["tied"][0].target(0), two[:3, 0]
    matcher = fp.Matcher(*PARTS[:2], fp.targets.GP(fp.kernels.Linear()), X[:9])
    saved = {
        "predictions": predictions,
        "summaries": {name: samples.summaries(*own) for name, own in predictions.items()},
        "novelty": model.novelty(9 * x[:2]),
        "matcher": matcher,
    }
    path.write_bytes(pickle.dumps(saved))


def odd_cells():
    """A scaler of cells that releases read differently, and what it makes of them."""
    told = {"pain": ["none", "mild", "severe"], "customer": "category"}
    table, y = samples.ODD_CELLS, np.sin(np.arange(60))
    scaler = fp.fit(KEY, table, y, columns=told, hidden=(), match=False, prior_only=True).scaler
    return {"scaler": scaler, "inputs": scaler.transform_x(table)}


def checkpoint(path):
    with samples.interrupted(30), contextlib.suppress(KeyboardInterrupt):
        samples.RUNS[path.stem](checkpoint=path)


def outcomes():
    """Of the same runs, unbroken."""
    return {name: np.asarray(run()).tolist() for name, run in samples.RUNS.items()}


def write_json(path, entries):
    lines = (json.dumps({name: entry})[1:-1] for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


WRITERS = {
    "results.npz": lambda path: fp.save(path, results()),
    "defaults.npz": lambda path: fp.save(path, defaults()),
    "beliefs.npz": lambda path: fp.save(path, beliefs()),
    "composed.npz": lambda path: fp.save(path, composed()),
    "tables.npz": lambda path: fp.save(path, tables()),
    "others.npz": lambda path: fp.save(path, others()),
    "cells.npz": lambda path: fp.save(path, odd_cells()),
    "estimators.joblib": lambda path: joblib.dump(estimators(), path),
    "model.pickle": pickled,
    "unsaved.pickle": unsaved,
    **{f"checkpoints/{name}.npz": checkpoint for name in samples.RUNS},
    "checkpoints/outcomes.json": lambda path: write_json(path, outcomes()),
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        if not (path := Path(sys.argv[1], name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
