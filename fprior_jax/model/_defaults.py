"""The numbers behind `fit`'s choices. docs/method.md gives the reason for each."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regime:
    """The defaults for one kind of data."""

    hidden: tuple[int, ...]
    lengthscale_divisor: float  # many rows can resolve finer detail than the vague GP has
    target_spread: float  # of the logarithm of each of the target's kernel parameters
    logit_variance: float  # logits must range more widely than standardised targets do
    max_label_rank: int = 1  # that variance is for each direction in which classes can differ
    num_points: int
    uniform_share: float
    step_size: float
    least_step_share: float  # of that, where the noise is small
    mixture_step_share: float  # the same under a mixture, whose components can grow narrow
    anneal: float
    momentum_decay: float
    label_temperature: float
    # Under ReLU, heat raises inferred scales, whose product steepens the logits and so adds heat.
    label_scale_shape: float | None = None  # for all but the inputs' scales; a large one holds them
    least_label_decay: float = 0.0
    batch_size: int | None
    num_chains: int
    num_burnin: int
    least_burnin_share: float  # of that, where the noise is large
    num_draws: int
    thinning: int  # at first
    max_doublings: int  # of the thinning, while R-hat is above its goal
    rhat_goal: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Defaults:
    small: Regime
    large: Regime
    images: Regime
    max_small_rows: int  # up to here full batches, and so exact gradients, are affordable
    many_rows: int  # from here on, the large network is twice as wide
    channels: tuple[int, ...]
    activation: str
    label_activation: str  # ReLU reaches large logits smoothly, but blows up under a noise output
    noise_df: float
    # At full sensitivity, the noise output of a small table explains away its hardest rows.
    small_sensitivity: float
    large_sensitivity: float
    matching_steps: int
    scale_shape: float
    gibbs_every: int
    clip: float
    burnin_decay: float | None
    shuffles: bool
    few_weights: int  # up to here, `FEW_WEIGHTS` amends the regime
    accelerator_chains: int | None  # None to treat an accelerator as a CPU
    accelerator_batch: int
    last_layer_draws: int  # from all the chains
    nuts_burnin: int  # one step of NUTS is hundreds of gradients
    nuts_thinning: int
    max_held_out: int
    honours_beliefs: bool  # shape the network by its target, or else match in the user's units
    adapts_to_tables: bool  # at all: the next five can each be switched off, for the ablation
    finds_labels: bool  # among numbers that repeat
    finds_detail: bool
    shapes_targets: bool  # as positive, limited or of few values
    num_components: int  # of noise that has several modes
    tries_gp: bool
    gp_spread: float
    quiet_noise: float  # under this share of y's spread, chains need smaller steps, or more
    least_tied_floor: float  # under the noise, as a share of y's spread
    returns_to_prior: bool  # away from the data
    pads_rows: bool
    refit_share: float  # of the burn-in and the thinning, when chains go on with more rows
    max_units: int
    max_sampled_size: int  # rows times units, if the last layer needs a Markov chain
    last_layer_burnin: int


_TABLE = Regime(
    hidden=(32, 32),
    lengthscale_divisor=1,
    target_spread=1.0,
    logit_variance=30.0,
    num_points=100,
    uniform_share=0.3,
    step_size=0.01,
    least_step_share=1.0,
    mixture_step_share=1.0,
    anneal=3,
    momentum_decay=0.01,
    label_temperature=1.0,
    batch_size=None,
    num_chains=8,
    num_burnin=5000,
    least_burnin_share=1.0,
    num_draws=50,
    thinning=200,
    max_doublings=0,
    rhat_goal=1.1,
)

UNSHUFFLED_DECAY = 0.01  # with less friction, batches drawn with replacement heat the chains
FEW_WEIGHTS: dict[str, Any] = {"momentum_decay": 0.01, "rhat_goal": 1.01}
_LABELS: dict[str, Any] = {"logit_variance": 100.0, "max_label_rank": 6, "label_scale_shape": 1e4}

# A version 1 checkpoint holds no recipe, and resumes under these. So they never change.
FIRST_RELEASE = Defaults(
    small=_TABLE,
    large=dataclasses.replace(
        _TABLE,
        hidden=(64, 64, 64),
        lengthscale_divisor=3,
        step_size=0.005,
        least_step_share=0.4,
        anneal=6,
        batch_size=128,
        num_chains=4,
        num_burnin=25_000,
        thinning=300,
    ),
    images=Regime(
        hidden=(32,),
        lengthscale_divisor=1,
        target_spread=0.3,
        logit_variance=300.0,
        num_points=32,
        uniform_share=0.0,  # uniform noise is nowhere near any image
        step_size=0.02,
        least_step_share=1.0,
        mixture_step_share=1.0,
        anneal=2,
        momentum_decay=0.01,
        label_temperature=0.1,  # at 1, a classifier of images is underconfident
        batch_size=64,
        num_chains=4,
        num_burnin=1500,
        least_burnin_share=1.0,
        num_draws=50,
        thinning=30,
        max_doublings=0,
        rhat_goal=1.1,
    ),
    max_small_rows=2000,
    many_rows=2**62,
    channels=(8, 16),
    activation="tanh",
    label_activation="relu",
    noise_df=8.0,
    small_sensitivity=0.3,
    large_sensitivity=0.7,
    matching_steps=100,
    scale_shape=2.0,
    gibbs_every=50,
    clip=10,
    burnin_decay=None,
    shuffles=False,
    few_weights=0,
    accelerator_chains=None,
    accelerator_batch=16_384,
    last_layer_draws=400,
    nuts_burnin=300,
    nuts_thinning=2,
    max_held_out=250,
    honours_beliefs=False,
    adapts_to_tables=False,
    finds_labels=True,
    finds_detail=True,
    shapes_targets=True,
    num_components=4,
    tries_gp=True,
    gp_spread=2.0,
    quiet_noise=0.05,
    least_tied_floor=1e-3,
    returns_to_prior=False,
    pads_rows=False,
    refit_share=0.2,
    max_units=2048,
    max_sampled_size=20_000_000,
    last_layer_burnin=150,
)

CURRENT = dataclasses.replace(
    FIRST_RELEASE,
    small=dataclasses.replace(
        FIRST_RELEASE.small,
        least_step_share=0.7,
        mixture_step_share=0.4,
        momentum_decay=0.003,
        num_chains=4,
        least_burnin_share=0.4,
        num_draws=100,
        thinning=30,
        max_doublings=3,
        rhat_goal=1.05,
        least_label_decay=0.02,
        **_LABELS,
    ),
    large=dataclasses.replace(
        FIRST_RELEASE.large,
        momentum_decay=0.002,
        max_doublings=2,
        least_label_decay=0.03,
        **_LABELS,
    ),
    images=dataclasses.replace(FIRST_RELEASE.images, max_doublings=2),
    burnin_decay=0.01,
    shuffles=True,
    few_weights=100,
    accelerator_chains=16,
    nuts_thinning=1,
    honours_beliefs=True,
    adapts_to_tables=True,
    least_tied_floor=0.02,
    many_rows=20_000,
    returns_to_prior=True,
    pads_rows=True,
)  # change a default here
