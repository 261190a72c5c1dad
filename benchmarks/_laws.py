"""Three laws with named parameters, whose posteriors importance sampling can give."""

import _simulators
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from _timing import timed
from scipy import stats
from scipy.special import logsumexp

import fprior_jax as fp


def absorbed(p, x):
    """One compartment. Swapping the two rates gives the same curves, so there are two modes."""
    fall = jnp.exp(-p["out"] * x[:, 0]) - jnp.exp(-p["into"] * x[:, 0])
    return p["dose"] * p["into"] * fall / (p["into"] - p["out"])


def ringing(p, x):
    return p["height"] * jnp.exp(-p["damping"] * x[:, 0]) * jnp.cos(p["frequency"] * x[:, 0])


def infected(p, x):
    def slope(state, _):
        infections = p["contact"] * state[0] * state[1]
        return jnp.array([infections - p["recovery"] * state[0], -infections])

    return _simulators.solved(slope, [0.005, 0.995], x)


# The medians and the spreads of log-normal priors, the truth, the times and the noise.
LAWS = {
    "epidemic": (
        infected,
        {"contact": (0.4, 0.5, 0.5), "recovery": (0.1, 0.5, 0.12)},
        np.linspace(2, 30, 12),
        0.02,
    ),
    "absorption, two modes": (
        absorbed,
        {"dose": (10, 0.7, 9), "into": (0.6, 1, 1.2), "out": (0.3, 1, 0.25)},
        np.geomspace(0.3, 12, 10),
        0.4,
    ),
    "oscillator, aliased": (
        ringing,
        {"height": (1, 0.3, 1.1), "damping": (0.1, 0.5, 0.08), "frequency": (3, 0.5, 2.2)},
        np.arange(1.0, 13),
        0.1,
    ),
}


def against_importance(name, seed):
    """Up to four million draws of the prior, which weigh the known noise exactly."""
    (law, priors, t, noise), random = LAWS[name], np.random.default_rng(seed)
    values = jax.jit(jax.vmap(lambda p: law(p, jnp.asarray(t)[:, None])))
    y = values({k: np.array([float(v[2])]) for k, v in priors.items()})[0] + random.normal(
        0, noise, len(t)
    )
    target = fp.targets.from_parameters(
        law, **{k: dist.LogNormal(np.log(m), s) for k, (m, s, _) in priors.items()}
    )
    options = {"target": target, "likelihood": fp.likelihoods.Gaussian(noise), "progress": False}
    seconds, model = timed(lambda: fp.fit(jax.random.key(0), t, y, **options))
    count = 4_000_000 if len(priors) > 2 else 400_000
    draws = {
        k: m * np.exp(s * random.normal(size=(20, count // 20))) for k, (m, s, _) in priors.items()
    }
    fits = (
        np.asarray(values({k: v[i] for k, v in draws.items()}) - y, float) / noise
        for i in range(20)
    )
    logs = np.nan_to_num(np.concatenate([-np.sum(own**2, axis=1) / 2 for own in fits]), nan=-np.inf)
    weights, errors = np.exp(logs - logsumexp(logs)), []
    for key, own in draws.items():
        mean, ours = weights @ own.ravel(), model.hyperparameters[key]
        std = np.sqrt(weights @ (own.ravel() - mean) ** 2)
        errors.append([abs(ours.mean() - mean) / std, abs(ours.std() / std - 1)])
    evidence = logsumexp(logs) - np.log(count) + len(t) * stats.norm(0, noise).logpdf(0)
    found = dict(zip(("mean", "width"), np.max(errors, axis=0).tolist(), strict=True))
    found |= {"evidence": float(abs(model.log_evidence - evidence)), "seconds": seconds}
    return found | {"effective": float(1 / np.sum(weights**2))}
