"""A GP whose kernel has unknown parameters."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.stated import Inputs, Use
from fprior_jax.kernels import RBF, Kernel, On
from fprior_jax.targets._base import Target
from fprior_jax.targets._gp import GP, ConditionedGP, KernelTarget, correlate

_NUM_AVERAGED = 64


def perturbed(kernel: Kernel, logs: Array) -> Kernel:
    """The kernel with its numbers, in the order of its leaves, multiplied by `exp(logs)`."""
    medians, structure = jax.tree.flatten(kernel)
    pieces = jnp.split(logs, np.cumsum([jnp.size(median) for median in medians])[:-1])
    pairs = zip(medians, pieces, strict=False)  # a kernel with no numbers still has one piece
    return jax.tree.unflatten(
        structure, [m * jnp.exp(piece.reshape(jnp.shape(m))) for m, piece in pairs]
    )


def by_path(kernel: Kernel) -> dict[str, Array]:
    """Its leaves in that same order, under names such as "left.lengthscale"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("_kernel.", ""): leaf
        for path, leaf in jax.tree.leaves_with_path(kernel)
    }


def _name(path: str) -> str:
    return path.split(".")[-1]


def are_lengthscales(kernel: Kernel) -> np.ndarray:
    """1 or 0 for each of the kernel's numbers, in that same order."""
    leaves = by_path(kernel).items()
    return np.array([float("lengthscale" in _name(p)) for p, v in leaves for _ in np.ravel(v)])


@saved(kernel="part")
class _AveragedKernel(Kernel):
    """The mean of a kernel over these `logs` (kernels, numbers), as `perturbed` takes them."""

    kernel: Kernel
    logs: Array

    def evaluate(self, x: Array, z: Array) -> Array:
        return jax.vmap(lambda logs: perturbed(self.kernel, logs).evaluate(x, z))(self.logs).mean()

    def _name(self) -> str:
        return self.kernel._name()

    def _use(self) -> Use | None:
        return self.kernel._use()


@saved()
class HierarchicalGP(KernelTarget):
    """A GP in which each function first draws its own kernel parameters.

    Every number in `kernel` is the median of an independent log-normal distribution. As the
    target of `fit` its parameters are inferred, and `model.hyperparameters` holds their draws.

    Args:
        kernel: The median covariance function.
        mean: As for `GP`.
        spread: The standard deviation of each parameter's logarithm. A dictionary such as
            `{"lengthscale": 0.5}` sets it by name, or by a path such as "left.lengthscale", and
            holds the other parameters fixed.
        draws_per_kernel: How many draws share one set of parameters, and so one Cholesky
            factor. Sharing leaves each draw's law unchanged; matching shares at least 4.
        standardized: Whether it describes standardised data, as `vague_gp` does, so that `fit`
            standardises them by default.
    """

    _: dataclasses.KW_ONLY
    spread: ArrayLike | dict[str, ArrayLike] = 1.0
    draws_per_kernel: int = static(default=1)
    standardized: bool = static(default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("draws_per_kernel", self.draws_per_kernel)
        paths = by_path(self.kernel)
        names = dict.fromkeys(map(_name, paths), self.spread)
        spread = self.spread if isinstance(self.spread, dict) else names
        for name in spread:
            checks.one_of("each key of spread", name, names | paths)
        self._set(spread={k: checks.real("spread", v, 0, closed=True) for k, v in spread.items()})

    def _spread(self, path: str) -> ArrayLike:
        return self.spread.get(path, self.spread.get(_name(path), 0.0))

    def _spreads(self) -> Array:
        """The spread of each number in the kernel, in the order that `perturbed` takes."""
        pairs = by_path(self.kernel).items()
        xp: Any = jnp if traced(self.spread) else np
        spreads = [xp.full(np.size(leaf), self._spread(path)) for path, leaf in pairs]
        return xp.concatenate([np.zeros(0), *spreads])

    def _spreads_under(self, prefix: str) -> dict[str, ArrayLike]:
        if self.standardized:
            raise ValueError(
                "A target for standardised data, such as vague_gp, cannot be added to another. For "
                "what is not known, add fp.targets.unknown()."
            )
        return {f"{prefix}.{path}": self._spread(path) for path in by_path(self.kernel)}

    def condition(self, x: ArrayLike, y: ArrayLike, noise_std: ArrayLike) -> Target:
        """The target whose functions, under each kernel, pass within `noise_std` of y at x."""
        median = GP(self.kernel, self.mean).condition(x, y, noise_std)
        return PinnedHierarchicalGP(self.replace(kernel=median.prior.kernel), median)

    def _for_matching(self) -> Target:
        return self.replace(draws_per_kernel=max(4, self.draws_per_kernel))

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        medians, structure = jax.tree.flatten(self.kernel)
        ends = np.cumsum([jnp.size(median) for median in medians])
        shape = (self.draws_per_kernel, num_outputs, len(x))

        def draw(noise: Array) -> Array:
            *shocks, white = jnp.split(noise, ends)
            parameters = [
                median * jnp.exp(self._spread(path) * shock.reshape(jnp.shape(median)))
                for path, median, shock in zip(by_path(self.kernel), medians, shocks, strict=True)
            ]
            return correlate(jax.tree.unflatten(structure, parameters)(x), white.reshape(shape))

        num_kernels = -(-num_samples // self.draws_per_kernel)
        noise = jax.random.normal(key, (num_kernels, ends[-1] + math.prod(shape)))
        if self.draws_per_kernel > 1:  # dependent anyway, so balance the parameters in pairs
            noise = noise.at[1::2, : ends[-1]].set(-noise[:-1:2, : ends[-1]])
        draws = jax.lax.map(draw, noise)
        return self._mean_at(x, num_outputs) + draws.reshape(-1, len(x), num_outputs)[:num_samples]


def vague_gp(num_inputs: int) -> HierarchicalGP:
    """The paper's target for standardised data with D inputs.

    An RBF kernel whose per-input lengthscales are LogNormal(log sqrt(2 D), 1) and whose
    variance is LogNormal(0.1, 1).
    """
    lengthscale = np.full(checks.count("num_inputs", num_inputs), math.sqrt(2 * num_inputs))
    return HierarchicalGP(RBF(lengthscale, math.exp(0.1)), standardized=True)


@saved()
class PinnedHierarchicalGP(Target):
    """What `HierarchicalGP.condition` returns. The values do not inform the kernel's parameters."""

    prior: HierarchicalGP
    _median: ConditionedGP

    def _check_columns(self, columns: tuple[Any, ...], y_columns: tuple[Any, ...] = ()) -> None:
        self._median._check_columns(columns, y_columns)

    def _uses(self) -> list[Use]:
        return self.prior._uses()

    def _bound(self, inputs: Inputs) -> Target:
        return self.replace(prior=self.prior._bound(inputs), _median=self._median._bound(inputs))

    def _at(self, x: ArrayLike) -> tuple[Target, Array]:
        return self.replace(_median=self._median.replace(_encoder=None)), self._median._points(x)

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        spreads = self.prior._spreads()

        def draw(keys: Key) -> Array:
            logs = spreads * jax.random.normal(keys[0], spreads.shape)
            gp = GP(perturbed(self.prior.kernel, logs), self.prior.mean)
            return self._median.replace(prior=gp)._draw(keys[1], x, 1, num_outputs)[0]

        return jax.lax.map(draw, jax.random.split(key, (num_samples, 2)))


class Belief(Component):
    """Any of the targets that have a kernel, taken apart."""

    process: KernelTarget
    known: ConditionedGP | None

    @classmethod
    def of(cls, target: object) -> "Belief | None":
        if isinstance(target, PinnedHierarchicalGP):
            return cls(target.prior, target._median)
        if isinstance(target, ConditionedGP):
            return cls(target.prior, target)
        return cls(target, None) if isinstance(target, KernelTarget) else None

    def averaged(self) -> "Belief":
        """With a plain GP of the same mean and covariance."""
        process = self.process
        if not (isinstance(process, HierarchicalGP) and jax.tree.leaves(process.kernel)):
            return self
        spreads = np.asarray(process._spreads())
        ranks = np.random.default_rng(0).random((_NUM_AVERAGED, len(spreads))).argsort(axis=0)
        logs = list((spreads * scipy.special.ndtri((ranks + 0.5) / _NUM_AVERAGED)).T)

        def averaged(factor: Kernel) -> Kernel:  # they are independent, so each goes by itself
            if isinstance(factor, On):
                return factor.replace(_kernel=averaged(factor._kernel))
            own = [logs.pop(0) for leaf in jax.tree.leaves(factor) for _ in np.ravel(leaf)]
            return _AveragedKernel(factor, np.transpose(own)) if np.any(own) else factor

        return self.replace(process=GP(process.kernel._map(averaged), process.mean))


def is_vague(target: object) -> bool:
    """Whether it says only that standardised functions are of about unit size."""
    if not (isinstance(target, HierarchicalGP) and target.standardized):
        return False
    return not callable(target.mean) and not np.any(target.mean)
