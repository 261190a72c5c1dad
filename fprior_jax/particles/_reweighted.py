"""The solver that keeps the whole law of a simulator or of stored curves."""

import dataclasses
from typing import Any, Self

from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.errors import warn_unused
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.types import Key, PathLike
from fprior_jax.last_layer import (
    Exact,
    checked_basis,
)
from fprior_jax.particles._curves import under_mixture
from fprior_jax.particles._runs import among_runs, tried_runs
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem, Solver
from fprior_jax.storage.checkpoint import Checkpoint


@saved(otherwise="part")
class Reweighted(Solver):
    """For a network shaped by a simulator or by stored curves: it keeps more than their covariance.

    If enough runs fit the rows, the draws are those runs, by importance sampling. Otherwise the
    prior is a mixture with a Gaussian around each curve, if that forecasts left-out curves better
    than one Gaussian does. `posterior.report` says which it was.

    Args:
        otherwise: The solver for one Gaussian, which also takes several targets or outputs.
        num_chains, num_draws: The shape of the other draws, which are independent.
    """

    otherwise: Any = dataclasses.field(default_factory=Exact)
    _: dataclasses.KW_ONLY
    num_chains: int = static(default=8)
    num_draws: int = static(default=200)

    def solve(
        self,
        key: Key,
        problem: Problem,
        *,
        checkpoint: PathLike | Checkpoint | None = None,
        mesh: Mesh | None = None,
        progress: bool = False,
    ) -> Posterior:
        """The options are for any chains that `otherwise` runs."""
        shape = (
            checks.count("num_chains", self.num_chains),
            checks.count("num_draws", self.num_draws),
        )
        options = {"checkpoint": checkpoint, "mesh": mesh, "progress": progress}
        options = {k: v for k, v in options.items() if checks.accepts(self.otherwise.solve, k)}
        unused = checkpoint is not None and "checkpoint" not in options
        warn_unused(["checkpoint"] * unused, "no chains are needed")
        if checked_basis(key, problem).num_outputs == 1:
            random = host_generator(key)
            if (tried := tried_runs(random, problem)) is not None and tried.suffices:
                return among_runs(random, problem, tried, shape)
            if (found := under_mixture(random, problem, tried, shape)) is not None:
                return found
        return self.otherwise.solve(key, problem, **options)

    def continued(self, posterior: Posterior, effort: float) -> Self:
        return self.replace(otherwise=self.otherwise.continued(posterior, effort))
