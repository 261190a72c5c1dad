"""The numbers behind `fit`'s choices, by kind of data."""

import dataclasses
import math

import numpy as np

NOISE_DF = 8.0
FEW_ROWS, MANY_ROWS = 2000, 10_000  # up to the first, full batches are affordable
_THREE_LAYERS, _WIDEST = 3000, 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regime:
    """The defaults for one kind of data."""

    hidden: tuple[int, ...] = (32,)
    lengthscale_divisor: float = 1.0  # many rows can resolve finer detail than the vague GP has
    target_spread: float = 1.0  # of the logarithm of each of the target's kernel parameters
    logit_variance: float = 25.0  # logits must range more widely than standardised targets do
    num_points: int = 100
    uniform_share: float = 0.3
    # At full sensitivity, the noise output of a small table explains away its hardest rows.
    sensitivity: float = 0.3
    step_size: float
    least_step_share: float = 1.0  # of that, where the noise is small
    most_step_share: float = 1.0  # where a pilot finds much noise, and little detail
    mixture_step_share: float = 1.0  # the same under a mixture, whose components can grow narrow
    anneal: float
    momentum_decay: float
    temperature: float = 1.0
    batch_size: int  # the least
    num_chains: int = 4
    num_burnin: int
    num_draws: int
    thinning: int  # at first
    max_doublings: int  # of the thinning, while R-hat is above its goal
    rhat_goal: float


# For tables, the first of a pair holds up to `FEW_ROWS`, and the second from `MANY_ROWS`.
_NUMBERS = (
    Regime(
        step_size=0.01,
        least_step_share=0.4,
        most_step_share=2.0,
        mixture_step_share=0.5,
        anneal=3.0,
        momentum_decay=0.003,
        batch_size=FEW_ROWS,
        num_burnin=2500,
        num_draws=100,
        thinning=30,
        max_doublings=2,
        rhat_goal=1.05,
    ),
    Regime(
        lengthscale_divisor=3.0,
        sensitivity=0.7,
        step_size=0.01,
        most_step_share=1.5,
        anneal=3.0,
        momentum_decay=0.002,
        batch_size=128,
        num_burnin=25_000,
        num_draws=50,
        thinning=300,
        max_doublings=1,
        rhat_goal=1.1,
    ),
)
_LABELS = (
    Regime(
        step_size=0.02,
        anneal=1.5,
        momentum_decay=0.01,
        batch_size=FEW_ROWS,
        num_burnin=1000,
        num_draws=100,
        thinning=25,
        max_doublings=2,
        rhat_goal=1.05,
    ),
    Regime(
        step_size=0.008,
        anneal=2.0,
        momentum_decay=0.01,
        batch_size=512,
        num_burnin=4000,
        num_draws=50,
        thinning=100,
        max_doublings=1,
        rhat_goal=1.1,
    ),
)
_IMAGES = Regime(
    target_spread=0.3,
    logit_variance=300.0,
    num_points=32,
    uniform_share=0.0,  # uniform noise is nowhere near any image
    step_size=0.02,
    anneal=2.0,
    momentum_decay=0.01,  # with less, the noise of minibatches heats a chain that should be cold
    batch_size=64,
    num_burnin=1500,
    num_draws=50,
    thinning=30,
    max_doublings=2,
    rhat_goal=1.1,
)


def for_images(num_rows: int, has_labels: bool) -> Regime:
    """At a temperature of 1, a classifier of images is underconfident."""
    sensitivity = _between(*_NUMBERS, num_rows).sensitivity
    return dataclasses.replace(
        _IMAGES, sensitivity=sensitivity, temperature=0.1 if has_labels else 1.0
    )


def for_table(num_rows: int, has_labels: bool) -> Regime:
    """It changes gradually with the rows, so that one more makes no other model."""
    regime = _between(*(_LABELS if has_labels else _NUMBERS), num_rows)
    width = 8 * round(4 * max(num_rows / FEW_ROWS, 1) ** 0.45)
    return dataclasses.replace(
        regime,
        hidden=(min(width, _WIDEST),) * (2 + (num_rows >= _THREE_LAYERS)),
        num_draws=round(regime.num_draws, -1),
    )


def _between(few: Regime, many: Regime, num_rows: int) -> Regime:
    """Each number is a power of the number of rows, rounded so that fits share programs."""
    share = round(np.clip(math.log(num_rows / FEW_ROWS, MANY_ROWS / FEW_ROWS), 0, 1) * 16) / 16

    def mixed(low: float, high: float) -> float:
        value = low * (high / low) ** share
        return round(value) if isinstance(low, int) else float(f"{value:.3g}")

    pairs = {name: (low, vars(many)[name]) for name, low in vars(few).items() if name != "hidden"}
    return dataclasses.replace(few, **{name: mixed(*pair) for name, pair in pairs.items()})  # type: ignore[arg-type]
