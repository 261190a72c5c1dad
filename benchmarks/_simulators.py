"""Two ODEs with random parameters, and forecasts from twelve early observations of each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint

import fprior_jax as fp


def solved(slope, start, x):
    """The first variable at the times x, from time 0."""
    times = jnp.concatenate([jnp.array([-1e-6]), x[:, 0]])
    return odeint(slope, jnp.array(start), times, rtol=1e-6, atol=1e-6)[1:, 0]


def oscillator(key, x):
    factors = jnp.exp(jnp.array([0.15, 0.3, 0.2]) * jax.random.normal(key, (3,)))
    frequency, damping, height = jnp.array([2.0, 0.25, 1.0]) * factors

    def slope(state, _):
        return jnp.array([state[1], -2 * damping * state[1] - frequency**2 * state[0]])

    return solved(slope, [height, 0.0], x)


def epidemic(key, x):
    """The share that is infected, in an SIR model."""
    factors = jnp.exp(jnp.array([0.2, 0.25, 0.5]) * jax.random.normal(key, (3,)))
    contact, recovery, first = jnp.array([0.4, 0.1, 0.005]) * factors

    def slope(state, _):
        infections = contact * state[0] * state[1]
        return jnp.array([infections - recovery * state[0], -infections])

    return solved(slope, [first, 1 - first], x)


# The simulator, the last observation's time, the forecast's end, and the noise.
PROBLEMS = {"oscillator": (oscillator, 4.0, 10.0, 0.05), "epidemic": (epidemic, 20.0, 60.0, 0.01)}


@functools.cache
def simulator(name):
    return fp.targets.from_sampler(PROBLEMS[name][0])


def forecasts(name, seed):
    """Each method's mean squared error on the true curve, and its intervals' coverage of new y."""
    (_, last, end, noise), random = PROBLEMS[name], np.random.default_rng(seed)
    keys, target = jax.random.split(jax.random.key(seed), 4), simulator(name)
    times = np.r_[random.uniform(0, last, 12), np.linspace(last, end, 40)]
    truth = np.asarray(target.sample(keys[0], times, 1), float)[0, :, 0]
    y = truth + noise * random.normal(size=len(times))

    runs = np.asarray(target.sample(keys[1], times, 50_000), float)[..., 0]
    mean, covariance = runs.mean(axis=0), np.cov(runs.T)
    gain = np.linalg.solve(covariance[:12, :12] + noise**2 * np.eye(12), covariance[:12, 12:])
    logs = -np.sum((runs[:, :12] - y[:12]) ** 2, axis=1) / (2 * noise**2)
    means = {
        "GP": mean[12:] + (y - mean)[:12] @ gain,
        "importance": np.average(runs[:, 12:], axis=0, weights=np.exp(logs - logs.max())),
    }

    grid, found = np.linspace(0, end, 100), {}
    stored = fp.targets.from_examples(grid, target.sample(keys[2], grid, 200)[..., 0])
    for kind, belief in (("simulator", target), ("curves", stored)):
        prediction = fp.fit(keys[3], times[:12], y[:12], target=belief).predict(times[12:])
        means[kind] = prediction.mean()
        found[f"{kind} coverage"] = float(fp.metrics.coverage(prediction, y[12:]))
    return found | {kind: float(np.mean((m - truth[12:]) ** 2)) for kind, m in means.items()}
