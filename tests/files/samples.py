"""The calls behind the samples of each format version. They use only what every release has."""

import contextlib
import importlib
import inspect
import itertools
import re
import time
from unittest import mock

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

import fprior_jax as fp

KEY = jax.random.key(0)
_random = np.random.RandomState(0)  # its stream is frozen, unlike default_rng's
X, IMAGES = _random.normal(size=(200, 3)), _random.normal(size=(12, 4, 4))
Y = np.sin(1.5 * X[:, 0]) + 0.3 * _random.normal(size=200)
MANY = _random.normal(size=(2100, 1))
FRAME = pd.DataFrame(X, columns=["size", "age", "depth"])
LABELS = np.array(["cat", "ant", "bee"])[X.argmax(axis=1)]
NETWORK = fp.networks.mlp(3, ())
PARTS = NETWORK, fp.priors.gaussian(NETWORK, 0.7), fp.likelihoods.Gaussian(), X, Y
BRIEF = {"num_chains": 2, "num_burnin": 20, "num_draws": 4, "thinning": 10, "progress": False}
NUTS = fp.samplers.from_blackjax("nuts", max_num_doublings=2)


def _mean(result, x=X):
    return result.predict(x[:5]).functions.mean(axis=(0, 1))


def _match(**options):
    target, distance = fp.targets.GP(fp.kernels.Linear()), fp.distances.Energy()
    matched = fp.match_prior(
        KEY, *PARTS[:2], target, X[:9], distance=distance, num_steps=60, **options
    )
    return matched.history


# Each run takes 60 steps, except that NUTS counts only the 40 after its burn-in.
RUNS = {
    "match_prior": _match,
    "sample_posterior": lambda **o: _mean(fp.sample_posterior(KEY, *PARTS, **BRIEF | o)),
    "nuts": lambda **o: _mean(fp.sample_posterior(KEY, *PARTS, sampler=NUTS, **BRIEF | o)),
    "fit": lambda y=Y, **o: _mean(fp.fit(KEY, X, y, **BRIEF | o)),
    "fit_large": lambda **o: _mean(
        fp.fit(KEY, MANY, np.round(MANY[:, 0]), **BRIEF | {"num_chains": 1} | o), MANY
    ),
    "fit_images": lambda **o: _mean(
        fp.fit(KEY, IMAGES, LABELS[:12], task="classification", **BRIEF | o), IMAGES
    ),
}


@contextlib.contextmanager
def interrupted(after):
    """Cut runs into short calls, and press Ctrl-C once a bar that counts to 60 or 40 is there."""
    steps, clock = [], itertools.count()

    def update(bar, more=1):
        if bar.total in (40, 60):
            steps.append(more)
            if sum(steps) >= after:
                raise KeyboardInterrupt

    with (
        mock.patch.object(tqdm, "update", update),
        mock.patch.object(time, "perf_counter", clock.__next__),
    ):
        yield steps


def public_names():
    """Each public name, and each public member of a class, with its parameters if it has any."""
    root = fp.__name__
    modules = (
        "acquisition classification comparison demo distances estimation estimators export kernels "
        "likelihoods matching measurement metrics model networks plots posterior prediction priors "
        "programs samplers sampling storage targets tempering"
    )
    found = {}
    for module in map(importlib.import_module, [root, *(f"{root}.{m}" for m in modules.split())]):
        for name in getattr(module, "__all__", ["Prediction", "RegressionPrediction"]):
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            found[path] = parameters(value)
            for base in getattr(value, "__mro__", ()):
                if base.__module__.startswith(root):
                    for member in (*vars(base), *vars(base).get("__annotations__", ())):
                        if not member.startswith("_") and not member.endswith("_request"):
                            found[f"{path}.{member}"] = parameters(getattr(value, member, None))
    return dict(sorted(found.items()))


def parameters(value):
    """Those that can be given by position, in order, and those that take only a keyword."""
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    listed = [p for p in listed if not (p.name.startswith("_") and p.default is None)]
    if any(parameter.name.startswith("_") for parameter in listed):
        return None  # a result, which users never construct
    texts = [re.sub("<.*>", "...", str(p.replace(annotation=p.empty))) for p in listed]
    cut = sum(parameter.kind < parameter.KEYWORD_ONLY for parameter in listed)
    return [texts[:cut], texts[cut:]]
