"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), from N(0, 1) shocks.

It needs no gradient, which an ODE solver gives slowly if at all. The moves take their scales from
the particles themselves, so they follow several modes, and narrow ones, with no tuning.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from fprior_jax._data.ranks import middle_ranks
from fprior_jax.particles._weights import effective_size, resampled

LogRatio = Callable[[np.ndarray], np.ndarray]  # of the posterior to N(0, 1), for each particle
_KEPT_SHARE = 0.6  # of the effective particles, from one temperature to the next
_LEAST_MOVES, _MOST_MOVES, _MOST_STAGES = 10, 100, 200
_FORGOTTEN = 0.3  # the rank correlation of the particles' fits with those before the moves


class Population(NamedTuple):
    shocks: np.ndarray  # (particles, size)
    log_ratios: np.ndarray
    power: float = 0.0  # to which the ratio is raised
    log_evidence: float = 0.0
    num_stages: int = 0
    has_mixed: bool = True


def tempered(random: np.random.Generator, log_ratio: LogRatio, count: int, size: int) -> Population:
    shocks = random.standard_normal((count, size))
    found = Population(shocks, log_ratio(shocks))
    if not np.isfinite(found.log_ratios).any():
        raise ValueError(
            "The law is not finite at the rows of x, or gives y no chance, under any of "
            f"{count:,} draws of its parameters. Check where it is defined, and its units."
        )
    while found.power < 1:
        is_last = found.num_stages == _MOST_STAGES
        found = _moved(random, log_ratio, _heated(random, found, is_last))
    return found._replace(has_mixed=found.has_mixed and found.num_stages <= _MOST_STAGES)


def _heated(random: np.random.Generator, old: Population, is_last: bool) -> Population:
    """Resampled at the highest power that leaves enough effective particles."""
    enough, step = _KEPT_SHARE * np.isfinite(old.log_ratios).sum(), 1 - old.power
    while not is_last and effective_size(step * old.log_ratios) < enough:
        step *= 0.8
    logs = step * old.log_ratios
    places = resampled(random, logs, len(logs))
    power = 1.0 if step == 1 - old.power else old.power + step
    log_evidence = old.log_evidence + scipy.special.logsumexp(logs) - np.log(len(logs))
    parts = old.shocks[places], old.log_ratios[places], power, log_evidence
    return Population(*parts, old.num_stages + 1)


def _moved(random: np.random.Generator, log_ratio: LogRatio, old: Population) -> Population:
    """By Metropolis steps, until the particles have forgotten how well they fitted."""
    shocks, ratios, ranks = old.shocks, old.log_ratios, middle_ranks(old.log_ratios)
    for move in range(1, _MOST_MOVES + 1):
        new, log_odds = (_by_difference if move % 2 else _by_gaussian)(random, shocks)
        new_ratios = log_ratio(new)
        log_odds += old.power * (new_ratios - ratios) - np.sum(new**2 - shocks**2, axis=1) / 2
        is_taken = -random.standard_exponential(len(shocks)) < log_odds
        shocks = np.where(is_taken[:, None], new, shocks)
        ratios = np.where(is_taken, new_ratios, ratios)
        memory = np.cov(ranks, middle_ranks(ratios))[0, 1] / (len(ranks) ** 2 / 12)
        if move >= _LEAST_MOVES * (3 if old.power == 1 else 1) and memory < _FORGOTTEN:
            break
    return old._replace(shocks=shocks, log_ratios=ratios, has_mixed=bool(memory < 2 * _FORGOTTEN))


def _by_difference(
    random: np.random.Generator, shocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Along the way from one particle to another (ter Braak 2006), which can join two modes."""
    count, size = shocks.shape
    scales = 2.38 / np.sqrt(2 * size) * 10 ** random.uniform(-1.5, 0.1, count)
    scales = np.where(random.random(count) < 0.2, 1, scales)[:, None]
    ways = random.permutation(shocks) - random.permutation(shocks)
    return shocks + scales * ways, np.zeros(count)


def _by_gaussian(random: np.random.Generator, shocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step that keeps the particles' own Gaussian, and so stays long in many dimensions."""
    (count, size), mean = shocks.shape, shocks.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(shocks.T)) + 1e-13 * np.eye(size))
    old = scipy.linalg.solve_triangular(root, (shocks - mean).T, lower=True).T
    steps = np.minimum(10 ** random.uniform(-1.2, 0.3, (count, 1)), 1)
    new = np.sqrt(1 - steps**2) * old + steps * random.standard_normal((count, size))
    return mean + new @ root.T, np.sum(new**2 - old**2, axis=1) / 2
