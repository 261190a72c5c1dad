"""The numbers behind `fit`'s choices, by kind of data. docs/method.md gives the reason for each."""

import dataclasses

MAX_SMALL_ROWS = 2000  # up to here full batches, and so exact gradients, are affordable
NOISE_DF = 8.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regime:
    """The defaults for one kind of data."""

    hidden: tuple[int, ...]
    lengthscale_divisor: float  # many rows can resolve finer detail than the vague GP has
    target_spread: float  # of the logarithm of each of the target's kernel parameters
    logit_variance: float  # logits must range more widely than standardised targets do
    max_label_rank: int  # that variance is for each direction in which classes can differ
    num_points: int
    uniform_share: float
    step_size: float
    least_step_share: float  # of that, where the noise is small
    mixture_step_share: float  # the same under a mixture, whose components can grow narrow
    anneal: float
    momentum_decay: float
    least_label_decay: float
    label_temperature: float
    batch_size: int | None
    num_chains: int = 4
    num_burnin: int
    least_burnin_share: float  # of that, where the noise is large
    num_draws: int
    thinning: int  # at first
    max_doublings: int  # of the thinning, while R-hat is above its goal
    rhat_goal: float


SMALL = Regime(
    hidden=(32, 32),
    lengthscale_divisor=1,
    target_spread=1.0,
    logit_variance=100.0,
    max_label_rank=6,
    num_points=100,
    uniform_share=0.3,
    step_size=0.01,
    least_step_share=0.7,
    mixture_step_share=0.4,
    anneal=3,
    momentum_decay=0.003,
    least_label_decay=0.02,
    label_temperature=1.0,
    batch_size=None,
    num_burnin=5000,
    least_burnin_share=0.4,
    num_draws=100,
    thinning=30,
    max_doublings=3,
    rhat_goal=1.05,
)
LARGE = dataclasses.replace(
    SMALL,
    hidden=(64, 64, 64),
    lengthscale_divisor=3,
    step_size=0.005,
    least_step_share=0.4,
    mixture_step_share=1.0,
    anneal=6,
    momentum_decay=0.002,
    least_label_decay=0.03,
    batch_size=128,
    num_burnin=25_000,
    least_burnin_share=1.0,
    num_draws=50,
    thinning=300,
    max_doublings=2,
    rhat_goal=1.1,
)
IMAGES = dataclasses.replace(
    LARGE,
    hidden=(32,),
    lengthscale_divisor=1,
    target_spread=0.3,
    logit_variance=300.0,
    max_label_rank=1,
    num_points=32,
    uniform_share=0.0,  # uniform noise is nowhere near any image
    step_size=0.02,
    least_step_share=1.0,
    anneal=2,
    momentum_decay=0.01,
    least_label_decay=0.0,
    label_temperature=0.1,  # at 1, a classifier of images is underconfident
    batch_size=64,
    num_burnin=1500,
    thinning=30,
)
