"""The calls behind the samples of each format version."""

import contextlib
import itertools
import time
from unittest import mock

import jax
import numpy as np
import pandas as pd
from scipy import stats
from tqdm import tqdm

import fprior_jax as fp

KEY = jax.random.key(0)
_random = np.random.RandomState(0)  # its stream is frozen, unlike default_rng's
X, IMAGES = _random.normal(size=(200, 3)), _random.normal(size=(12, 4, 4))
Y = np.sin(1.5 * X[:, 0]) + 0.3 * _random.normal(size=200)
MANY = _random.normal(size=(2100, 1))
FRAME = pd.DataFrame(X, columns=["size", "age", "depth"])
LABELS = np.array(["cat", "ant", "bee"])[X.argmax(axis=1)]
TABLE = FRAME.assign(
    firm=[f"firm {row % 70}" for row in range(200)],
    colour=LABELS,
    day=pd.date_range("2020-01-01", periods=200),
    depth=FRAME["depth"].where(X[:, 1] < 1),
)
COUNTS = np.round(np.exp(Y[:12]))
NETWORK = fp.networks.mlp(3, ())
PARTS = NETWORK, fp.priors.gaussian(NETWORK, 0.7), fp.likelihoods.Gaussian(), X, Y
BRIEF = {"num_chains": 2, "num_burnin": 20, "num_draws": 4, "thinning": 10, "progress": False}
NUTS = fp.samplers.from_blackjax("nuts", max_num_doublings=2)


def _mean(result, x=X):
    return result.predict(x[:5]).functions.mean(axis=(0, 1))


def summaries(prediction, y):
    found = prediction.log_prob(y), prediction.cdf(y), prediction.crps(y), prediction.interval()
    return np.concatenate([np.ravel(part) for part in (*found, prediction.std())])


def _match(**options):
    target, distance = fp.targets.GP(fp.kernels.Linear()), fp.distances.Energy()
    matched = fp.match_prior(
        KEY, *PARTS[:2], target, X[:9], distance=distance, num_steps=60, **options
    )
    return matched.history


# Each run takes 60 steps, except that NUTS counts only the 40 after its burn-in, and HMC takes 270.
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
_STATED = {"target": fp.targets.GP(fp.kernels.RBF(2.0), 1.0), "progress": False}
_COUNTED = _STATED | {"likelihood": fp.likelihoods.Poisson(), "num_chains": 1, "num_draws": 40}
# Version 1 has none of these.
RUNS |= {
    "fit_table": lambda x=TABLE, **o: _mean(fp.fit(KEY, x, Y, hidden=(4,), **BRIEF | o), TABLE),
    "fit_wild": lambda **o: _mean(fp.fit(KEY, X, np.r_[1e3, Y[1:]], hidden=(4,), **BRIEF | o)),
    "fit_target": lambda **o: _mean(fp.fit(KEY, X, Y, hidden=(4,), **_STATED | BRIEF | o)),
    "fit_counts": lambda **o: _mean(fp.fit(KEY, X[:12], COUNTS, **_COUNTED | o)),
}


def line(params, x):
    return x @ params["w"]


def ramp(key, x):
    return jax.random.normal(key) * x[:, 0]


OWN_PARTS = {
    "network": fp.networks.from_function(line, {"w": np.ones(3)}, X),
    "target": fp.targets.from_sampler(ramp),
}


def slope(parameters, x):
    return parameters["rate"] * x[:, 0]


LAW = fp.targets.from_parameters(slope, rate=stats.norm())


def composed_means(models):
    return {name: _mean(own, TABLE[list(own.scaler.columns)]) for name, own in models.items()}


@contextlib.contextmanager
def interrupted(after):
    """Cut runs into short calls, and press Ctrl-C once a bar that counts a run's steps is there."""
    steps, clock = [], itertools.count()

    def update(bar, more=1):
        if bar.total in (40, 60, 270):
            steps.append(more)
            if sum(steps) >= after:
                raise KeyboardInterrupt

    with (
        mock.patch.object(tqdm, "update", update),
        mock.patch.object(time, "perf_counter", clock.__next__),
    ):
        yield steps


ODD_CELLS = pd.DataFrame(
    {
        "pain": ["none", "mild", None, "severe"] * 15,
        "region": ["NA", "EU", "APAC"] * 20,
        "customer": [123456789012345678, 223456789012345678] * 30,
        "hour": pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Madrid"),
    }
)
