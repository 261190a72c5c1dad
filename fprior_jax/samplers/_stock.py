"""BlackJAX's own kernels behind the `Sampler` interface.

BlackJAX is imported inside functions, because importing it starts a backend.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax.samplers._base import GradFn, Sampler, log_density_of

_MAX_STUCK = 30  # a step far too large is rejected every time, which leaves all numbers finite


@saved(inner="state")
class StockState(NamedTuple):
    position: PyTree
    inner: Any = None  # BlackJAX's state, which caches the log density and its gradient
    settings: Any = None  # what adaptation found
    stuck: Any = None  # how many steps in a row have been rejected


@saved()
class StockSGLD(Sampler):
    _step_power: ClassVar[float] = 1.0  # its step size is a squared length
    step_size: ArrayLike = 1e-4
    temperature: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._set(
            step_size=checks.positive("step_size", self.step_size),
            temperature=checks.positive("temperature", self.temperature),
        )

    def _algorithm(self, estimator: Callable[..., PyTree]) -> Any:
        import blackjax

        return blackjax.sgld(estimator)

    def init(self, key: Key, position: PyTree) -> StockState:
        return StockState(position)

    def step(self, key: Key, state: StockState, grad_fn: GradFn) -> StockState:
        # The stock SGHMC's own temperature misses the momentum that it redraws, so temper the
        # density instead, and scale the step to keep its size in the narrower posterior.
        def estimator(position: PyTree, _: None) -> PyTree:
            return jax.tree.map(lambda g: g / self.temperature, grad_fn(position))

        step_size = self.step_size * self.temperature**self._step_power
        with jax.disable_jit(False):  # BlackJAX's noise fails without it
            return StockState(self._algorithm(estimator).step(key, state.position, None, step_size))


@saved()
class StockSGHMC(StockSGLD):
    _step_power: ClassVar[float] = 0.5
    step_size: ArrayLike = 1e-3
    num_integration_steps: int = static(default=10)
    alpha: ArrayLike = 0.01
    beta: ArrayLike = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("num_integration_steps", self.num_integration_steps, 2)  # 1 has no drift
        self._set(
            alpha=checks.positive("alpha", self.alpha),
            beta=checks.real("beta", self.beta, 0, closed=True),
        )

    def _algorithm(self, estimator: Callable[..., PyTree]) -> Any:
        import blackjax

        return blackjax.sghmc(estimator, self.num_integration_steps, self.alpha, self.beta)


class _Exact(Sampler):
    """A full-batch kernel. `step_size` is where its adaptation starts."""

    exact: ClassVar[bool] = True
    step_size: ArrayLike = 0.01

    def __post_init__(self) -> None:
        self._set(step_size=checks.positive("step_size", self.step_size))

    @property
    def _least_burnin(self) -> int:
        return 150  # on fewer steps, adaptation can end on one far too large

    def _algorithm(self, log_density: Callable[[PyTree], Array], settings: dict[str, Array]) -> Any:
        raise NotImplementedError

    def _adapt(
        self, key: Key, state: StockState, log_density: Callable[[PyTree], Array], num_steps: int
    ) -> tuple[Any, dict[str, Array]]:
        raise NotImplementedError

    def init(self, key: Key, position: PyTree) -> StockState:
        mass = jnp.ones_like(ravel_pytree(position)[0])
        step_size = jnp.asarray(self.step_size, mass.dtype)
        settings = {"step_size": step_size, "inverse_mass_matrix": mass}
        return StockState(position, None, settings, jnp.int32(0))

    def _adapted_to(self, state: StockState, precisions: PyTree) -> StockState:
        mass = {"inverse_mass_matrix": 1 / ravel_pytree(precisions)[0]}
        return state._replace(settings=state.settings | mass)

    def tune(self, key: Key, state: StockState, grad_fn: GradFn, num_burnin: int) -> StockState:
        log_density, (init_key, key) = log_density_of(grad_fn), jax.random.split(key)
        # Start afresh even when continuing, since the data behind a cached gradient may be new.
        inner = self._algorithm(log_density, state.settings).init(state.position, init_key)
        state = state._replace(inner=inner)
        if num_burnin == 0:
            return state
        if num_burnin < 20:
            raise ValueError(f"num_burnin is {num_burnin}, but adaptation needs at least 20 steps.")
        inner, settings = self._adapt(key, state, log_density, num_burnin)
        settings = {name: settings[name] for name in state.settings}
        return StockState(inner.position, inner, settings, jnp.int32(0))

    def step(self, key: Key, state: StockState, grad_fn: GradFn) -> StockState:
        return self._transition(key, state, grad_fn)[0]

    def _transition(self, key: Key, state: StockState, grad_fn: GradFn) -> tuple[StockState, Any]:
        if state.inner is None:
            raise ValueError("state is not ready: call sampler.tune between init and step.")
        algorithm = self._algorithm(log_density_of(grad_fn), state.settings)
        inner, info = algorithm.step(key, state.inner)
        old, new = (ravel_pytree(position)[0] for position in (state.position, inner.position))
        stuck = jnp.where(jnp.all(old == new), state.stuck + 1, 0)
        is_divergent = self._counts_divergences and info.is_divergent
        return StockState(inner.position, inner, state.settings, stuck), is_divergent

    def diverged(self, state: StockState) -> Array:
        return state.stuck >= _MAX_STUCK


@saved()
class StockNUTS(_Exact):
    _counts_divergences: ClassVar[bool] = True
    target_acceptance_rate: ArrayLike = 0.8
    max_num_doublings: int = static(default=10)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("max_num_doublings", self.max_num_doublings)
        rate = checks.real("target_acceptance_rate", self.target_acceptance_rate, 0, 1)
        self._set(target_acceptance_rate=rate)

    def _algorithm(self, log_density: Callable[[PyTree], Array], settings: dict[str, Array]) -> Any:
        import blackjax

        return blackjax.nuts(log_density, max_num_doublings=self.max_num_doublings, **settings)

    def _adapt(
        self, key: Key, state: StockState, log_density: Callable[[PyTree], Array], num_steps: int
    ) -> tuple[Any, dict[str, Array]]:
        import blackjax

        adaptation = blackjax.window_adaptation(
            blackjax.nuts,
            log_density,
            initial_step_size=state.settings["step_size"],
            target_acceptance_rate=self.target_acceptance_rate,
            adaptation_info_fn=lambda *_: None,
            max_num_doublings=self.max_num_doublings,
        )
        return adaptation.run(key, state.position, num_steps)[0]


@saved()
class StockMCLMC(_Exact):
    desired_energy_var: ArrayLike = 5e-4
    diagonal_preconditioning: bool = static(default=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(desired_energy_var=checks.positive("desired_energy_var", self.desired_energy_var))

    def init(self, key: Key, position: PyTree) -> StockState:
        state = super().init(key, position)
        length = jnp.sqrt(state.settings["inverse_mass_matrix"].sum())
        return state._replace(settings=state.settings | {"L": length})

    def _algorithm(self, log_density: Callable[[PyTree], Array], settings: dict[str, Array]) -> Any:
        import blackjax

        return blackjax.mclmc(log_density, **settings)

    def _adapt(
        self, key: Key, state: StockState, log_density: Callable[[PyTree], Array], num_steps: int
    ) -> tuple[Any, dict[str, Array]]:
        import blackjax
        from blackjax.adaptation.mclmc_adaptation import MCLMCAdaptationState

        inner, settings, _ = blackjax.mclmc_find_L_and_step_size(
            blackjax.mclmc.build_kernel(),
            num_steps,
            state.inner,
            key,
            logdensity_fn=log_density,
            frac_tune1=0.5,
            frac_tune2=0.3,
            frac_tune3=0.1,  # with the third that BlackJAX adds to the second, these sum to 1
            desired_energy_var=self.desired_energy_var,
            diagonal_preconditioning=self.diagonal_preconditioning,
            params=MCLMCAdaptationState(**state.settings),
        )
        return inner, settings._asdict()


_STOCK = {"sghmc": StockSGHMC, "sgld": StockSGLD, "nuts": StockNUTS, "mclmc": StockMCLMC}


def from_blackjax(algorithm: Any, **options: Any) -> Sampler:
    """One of BlackJAX's stock kernels, as a sampler.

    NUTS and MCLMC use every row at every step, and adapt their step size and mass matrix over
    the burn-in, in one compiled call that the progress bar does not cover. NUTS warns of
    divergent transitions, and marks them in `posterior.sample_stats`. One step of the
    stock SGHMC is L = `num_integration_steps` gradients on one batch, and inflates variances by
    about L / (L - 1) however small its step size.

    Args:
        algorithm: `blackjax.sghmc`, `blackjax.sgld`, `blackjax.nuts` or `blackjax.mclmc`, or
            its name.
        **options: BlackJAX's settings. All four take `step_size`. SGLD adds `temperature`;
            SGHMC `temperature`, `num_integration_steps`, `alpha` and `beta`; NUTS
            `target_acceptance_rate` and `max_num_doublings`; MCLMC `desired_energy_var` and
            `diagonal_preconditioning`.
    """
    import blackjax

    name = next((name for name in _STOCK if algorithm is getattr(blackjax, name)), algorithm)
    checks.one_of("algorithm", name, list(_STOCK))
    known = [field.name for field in dataclasses.fields(_STOCK[name])]
    for option in options:
        checks.one_of(f"each option of {name}", option, known)
    return _STOCK[name](**options)
