"""Optimal experiment design: ask what is expected to teach the most (Ouyang et al. 2018)."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fprior_jax._core import checks
from fprior_jax.programs import _tables
from fprior_jax.programs._distribution import Distribution
from fprior_jax.programs._infer import infer
from fprior_jax.programs._primitives import sample
from fprior_jax.programs._weights import log_sum

Hypotheses = Distribution | Callable[[], Any] | Mapping[Any, float] | Iterable[Any]
Response = Callable[[Any, Any], Any]


class RankedDesign(NamedTuple):
    """A design and its expected information gain, in nats."""

    design: Any
    gain: float


def expected_information_gain(
    hypotheses: Hypotheses, design: Any, response: Response, *, weighting: str = "predictive"
) -> float:
    """The mean over answers of KL(posterior over hypotheses || prior), in nats.

    Args:
        hypotheses: The prior: a result of `infer` (sampled ones too), a program, a dictionary
            of weights, or equally likely values.
        design: The experiment.
        response: The program `response(hypothesis, design)`, which returns an answer, or a
            result of `infer` over answers. It must have finitely many paths.
        weighting: "predictive" weights each answer by its probability, which makes this the
            mutual information. "uniform" weights the possible answers equally.
    """
    checks.one_of("weighting", weighting, ("predictive", "uniform"))
    if not callable(response):
        raise TypeError("response must be a function (hypothesis, design) that returns an answer.")

    def answer(hypothesis: Any) -> Any:
        given = response(hypothesis, design)
        return sample(given) if isinstance(given, Distribution) else given

    by_answer: dict[Any, list[tuple[float, float]]] = {}
    for hypothesis, log_prior in zip(*_law("hypotheses", hypotheses)._table(), strict=True):
        for value, log_likelihood in zip(*infer(answer, hypothesis)._table(), strict=True):
            by_answer.setdefault(value, []).append((log_prior, log_likelihood))
    gain = 0.0
    for pairs in by_answer.values():
        evidence = log_sum([prior + likelihood for prior, likelihood in pairs])
        ratios = [(prior, likelihood - evidence) for prior, likelihood in pairs]
        divergence = math.fsum(math.exp(prior + ratio) * ratio for prior, ratio in ratios)
        gain += divergence * (1 / len(by_answer) if weighting == "uniform" else math.exp(evidence))
    return gain if gain > 1e-14 else 0.0  # what teaches nothing gains exactly nothing


def rank_designs(
    hypotheses: Hypotheses,
    designs: Distribution | Callable[[], Any] | Iterable[Any],
    response: Response,
    *,
    weighting: str = "predictive",
) -> list[RankedDesign]:
    """Every design with its `expected_information_gain`, the best first.

    `designs` lists them, or is a program, or a result of `infer`, whose values they are.
    """
    prior = _law("hypotheses", hypotheses)
    ranked = [
        RankedDesign(
            design, expected_information_gain(prior, design, response, weighting=weighting)
        )
        for design in _law("designs", designs)._table()[0]
    ]
    return sorted(ranked, key=lambda entry: -round(entry.gain, 12))  # ties keep their order


def _law(name: str, given: Hypotheses) -> Distribution:
    if isinstance(given, Distribution):
        return given
    if callable(given):
        return infer(given)
    if not isinstance(given, Iterable) or not (values := list(given)):
        raise ValueError(f"{name} must be a program, a result of infer, or a list with values.")
    weights = list(given.values()) if isinstance(given, Mapping) else None
    return Distribution(*_tables.choice(values, weights), 0.0)
