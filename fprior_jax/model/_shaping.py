"""The step of a recipe that builds the network whose prior is its target."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np

from fprior_jax import measurement, priors
from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import saved
from fprior_jax._core.types import Key
from fprior_jax._gp import pilot
from fprior_jax.kernels import On
from fprior_jax.likelihoods import Gaussian, Likelihood
from fprior_jax.model._frames import linked, target_shift
from fprior_jax.model._law import law_network, law_starts
from fprior_jax.model._matching import Matched, needed_outputs
from fprior_jax.networks import Law, Network, Stated, Summed
from fprior_jax.networks.basis import (
    MAX_SIZE,
    Basis,
    can_shape,
    formula_and_known,
    kernel_basis,
    sample_basis,
    summed_basis,
    with_inducing_points,
)
from fprior_jax.tables import Rows
from fprior_jax.targets import (
    GP,
    Belief,
    HierarchicalGP,
    Parametric,
    split_unknown,
    terms_of,
    vague_gp,
)

_NOISE_MARGIN = 9  # an inferred noise's variance may prove this much smaller than the pilot's
_MAX_SAMPLED_SIZE = 20_000_000  # rows times basis functions, if their weights need a Markov chain
_MAX_BESIDE = 512  # inducing points of a kernel whose weights are sampled beside others
_NUM_PROBED = 128


@saved(target="optional", points="optional")
class Shaping(Component):
    """Build the network whose basis functions are the target's, as `networks.from_target` does.

    Args:
        target: A GP, a law, stored curves, a simulator, or a sum of those.
        points: Where the basis must hold besides the rows, if anywhere.
        max_size: The most inducing points. By default 2,048, or fewer for many rows under a
            likelihood that has no exact draws, or 512 beside a law or an unknown part.
    """

    target: Any
    _: dataclasses.KW_ONLY
    points: Any = None
    max_size: int | None = None

    def run(
        self,
        key: Key,
        network: Network | None,
        prior: Any,
        likelihood: Likelihood,
        rows: Rows,
        *,
        progress: bool = False,
    ) -> Matched:
        """The network and the prior must be None, as it makes both."""
        if network is not None or prior is not None:
            raise ValueError(
                "Shaping builds its own network and prior, but the recipe has one. Set both to "
                "None, or use Matching."
            )
        target, count = rows._bound(self.target), needed_outputs(likelihood, rows)
        points = None if self.points is None else measurement.typical(self.points)
        sizes = rows.num_functions(count), count
        if (belief := Belief.of(target)) is not None:
            network = self._of_kernel(belief, likelihood, rows, sizes, points)
        else:
            network = sample_basis(target, rows.x, *sizes, points)
            network = network or self._of_terms(target, rows, sizes, MAX_SIZE)
        frame = network if isinstance(network, Basis) else None
        return Matched(network, priors.gaussian(network).replace(_frame=frame))

    def added_to(self, key: Key, free: Matched, likelihood: Likelihood, rows: Rows) -> Matched:
        """The network of a sum's unknown part, with the sum's other terms added."""
        target, x = rows._bound(split_unknown(self.target)[0]), rows._stated_x
        count = rows.num_functions(free.network.num_outputs)
        target = _settled(target, linked(likelihood, rows), rows)
        shaped = self._of_terms(target, rows, (count, count), _MAX_BESIDE)
        # The free network is framed around y's own level, so the stated one gives up its own.
        centre = shaped.layout.unflatten({p.path: np.zeros(p.shape) for p in shaped.layout.leaves})
        probes = x[np.linspace(0, len(x) - 1, _NUM_PROBED).astype(int)]
        level = np.asarray(_applied(shaped, centre, shaped._inputs(probes))).mean(axis=0)
        is_levelled = rows.scaler.classes is None and free.network._origin is not None
        level, starts = level * is_levelled, None
        if isinstance(shaped, Law):
            starts = law_starts(key, shaped, likelihood, rows, level if is_levelled else None)
        shift = rounded(rows.scaler.x_shift[-x.shape[1] :])
        network = Summed(free.network, Stated(shaped, shift, level, rows.x.shape[1], starts))
        if not isinstance(free.prior, priors.GaussianPrior):
            raise ValueError("A target with unknown() needs a Gaussian prior. Leave prior out.")
        prior = priors.gaussian(network, dict(free.prior.scales))
        reversion = free.reversion and free.reversion.replace(
            weights=np.pad(free.reversion.weights, (0, x.shape[1])),
            range_weights=np.pad(free.reversion.range_weights, (0, x.shape[1])),
        )
        return free.replace(network=network, prior=prior, reversion=reversion)

    def _of_terms(self, target: Any, rows: Rows, sizes: tuple[int, int], limit: int) -> Network:
        x, terms = rows._stated_x, terms_of(target)
        if not can_shape(target, x):
            raise TypeError(
                "No network can be built from this target. Shaping takes a GP, a law, stored "
                "curves, a simulator of one function, or their sum; for any other, use Matching."
            )
        law = next((term for term in terms if isinstance(term, Parametric)), None)
        others = [term for term in terms if term is not law]
        limit = min(limit, _MAX_BESIDE) if law else limit
        limit = checks.count("max_size", int(limit if self.max_size is None else self.max_size))
        if law is None:
            return summed_basis(others, x, *sizes, limit)
        network = law_network(law, sizes, rows)
        return network.replace(
            discrepancy=summed_basis(others, x, *sizes, limit) if others else None
        )

    def _of_kernel(
        self,
        belief: Belief,
        likelihood: Likelihood,
        rows: Rows,
        sizes: tuple[int, int],
        points: Any,
    ) -> Network:
        x, y = rows.x, rows.y.reshape(len(rows), -1)
        basis = kernel_basis(belief, x, *sizes, target_shift(rows))
        relative = rounded(x.reshape(len(x), -1) - basis.origin)
        offset = likelihood._offset(rows.exposure, x)
        seen = pilot.Rows.of(relative, y, offset, rows.sample_weight, rows._marks)
        first = pilot.pilot(basis, likelihood, seen)
        noise_variance = first.noise_variance / (1 if first.evidence is None else _NOISE_MARGIN)
        limit = MAX_SIZE if likelihood._is_exact(seen.marks) else _MAX_SAMPLED_SIZE // len(x)
        limit = np.clip(limit, 64, MAX_SIZE) if self.max_size is None else self.max_size
        return with_inducing_points(
            pilot.at_mode(basis, first.mode, seen.x),
            x,
            noise_variance / seen.weights.mean(),
            checks.count("max_size", int(limit)),
            points,
        )


def _settled(target: Any, y: np.ndarray | None, rows: Rows) -> Any:
    """A `HierarchicalGP` at its most probable parameters, as a vague GP stands for the unknown."""
    if not isinstance(target, HierarchicalGP) or y is None:
        return target
    x, others = rows._stated_x, rows._without_stated().x
    own, count = range(x.shape[1]), others.shape[1]
    kernel = target.kernel._map(lambda part: part if isinstance(part, On) else part._on((*own,)))
    vague = vague_gp(count).kernel.replace(variance=y.var(axis=0).mean() / 4 or 1.0)
    rest = HierarchicalGP(vague.on(*range(len(own), len(own) + count)))
    both: Any = target.replace(kernel=kernel, mean=0.0) + rest
    y = y - pilot.raw_mean(formula_and_known(Belief(target, None), x[0], y.shape[1])[0], x)
    x, y = np.hstack([x, others]), y - y.mean(axis=0)
    basis = kernel_basis(Belief(both, None), x, y.shape[1], y.shape[1])
    seen = pilot.Rows.of(rounded(x - basis.origin), y, None, rows.sample_weight)
    noise = Gaussian()._sized(np.where(y.std(axis=0) > 0, y.std(axis=0), 1))
    found = pilot.at_mode(basis, pilot.pilot(basis, noise, seen).mode, seen.x).kernel_at(None)
    return GP(jax.device_get(cast(Any, found).left), target.mean)


_applied = jit_if_large(lambda network, params, x: network.outputs(params, network._features(x)))
