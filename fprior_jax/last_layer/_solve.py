"""The solvers of a shaped network: infer the kernel if it is unknown, then draw the weights."""

import dataclasses
import math
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.memory import check_fits
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import Key, PathLike, PyTree
from fprior_jax._gp.evidence import draw_shocks, log_marginal
from fprior_jax._gp.pilot import Pilot, Rows, pilot
from fprior_jax._run.process import check_not_forked
from fprior_jax.last_layer._exact import Drawn, draw_exactly, log_slopes, standard_draws
from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._whitened import draw_by_chains
from fprior_jax.networks.basis import RESIDUAL, SHOCKS, WEIGHTS, Basis, KernelBasis
from fprior_jax.posterior import Posterior
from fprior_jax.priors import is_standard
from fprior_jax.samplers import HMC, SGHMC, scaled_burnin
from fprior_jax.sampling import Chains, Problem, SamplingState, Solver, digests
from fprior_jax.storage.checkpoint import Checkpoint
from fprior_jax.targets import by_path


def default_chains() -> Chains:
    return Chains(HMC(), num_chains=4, num_burnin=150, num_draws=100, thinning=3)


@saved()
class Exact(Solver):
    """Exact draws of a network from `networks.from_target`, under Gaussian or log-normal noise.

    The predictions' moments are exact too. An unknown noise and a `HierarchicalGP`'s parameters are
    inferred. Like `Whitened` it is host code, and `posterior.report` has the "missed_variance".

    Args:
        num_chains, num_draws: The shape of the draws, which are independent.
    """

    _: dataclasses.KW_ONLY
    num_chains: int = static(default=8)
    num_draws: int = static(default=50)

    def solve(self, key: Key, problem: Problem) -> LastLayerPosterior:
        if not problem.likelihood._is_exact(problem.marks):
            marked = ", with censored rows or error bars" * (problem.marks is not None)
            raise TypeError(
                f"likelihood is {type(problem.likelihood).__name__}{marked}, under which there are "
                "no exact draws. Use Gaussian or LogNormal, or the solver fp.solvers.Whitened()."
            )
        shape = (
            checks.count("num_chains", self.num_chains),
            checks.count("num_draws", self.num_draws),
        )
        return _solve(key, problem, shape, None, {})


@saved()
class Whitened(Solver):
    """Chains on a network from `networks.from_target`, whitened by a Gaussian approximation.

    They start at its centre. It serves any likelihood.

    Args:
        chains: How to run them; by default `HMC`, for 4 chains of 100 draws.
    """

    chains: Chains = dataclasses.field(default_factory=default_chains)

    def solve(
        self,
        key: Key,
        problem: Problem,
        *,
        checkpoint: PathLike | Checkpoint | None = None,
        mesh: Mesh | None = None,
        progress: bool = False,
    ) -> LastLayerPosterior:
        """The options are those of `sample_posterior`."""
        shape = int(self.chains.num_chains or 4), int(self.chains.num_draws)
        saver, parts = Checkpoint.of(checkpoint), {"key": key, "solver": self}
        parts |= {"network": problem.network, "likelihood": problem.likelihood}
        with saver.shared(mesh):
            saver.open(lambda: parts | digests(problem))
            options = {"checkpoint": saver, "mesh": mesh, "progress": progress}
            return _solve(key, problem, shape, self.chains, options)

    def continued(self, posterior: Posterior, effort: float) -> Self:
        """It starts afresh at the new centre, so only its lengths change."""
        chains = self.chains
        num_burnin = scaled_burnin(chains.sampler, chains.num_burnin, effort)
        thinning = math.ceil(chains.thinning * effort)
        return self.replace(chains=chains.replace(num_burnin=num_burnin, thinning=thinning))


def checked_basis(key: Key, problem: Problem) -> Basis:
    check_not_forked()
    if not isinstance(problem.network, Basis):
        raise TypeError(
            "network must be what fp.networks.from_target returns. For any other, use "
            "sample_posterior or fp.solvers.Chains."
        )
    if inside_transformation(checks.key(key), problem):
        raise TypeError(
            "A last layer's solver is host code. Under jit or vmap, use sample_posterior."
        )
    if not is_standard(problem.prior):
        raise ValueError(
            "prior must be fp.priors.gaussian(network), under which a shaped network is its "
            "target. Change the target, or use fp.solvers.Chains."
        )
    return problem.network


def rows_of(problem: Problem) -> Rows:
    return Rows.of(
        problem.x, problem.y, problem.offset, problem.weights, problem.marks, problem.mask
    )


def _solve(
    key: Key,
    problem: Problem,
    shape: tuple[int, int],
    chains: Chains | None,
    options: dict[str, Any],
) -> LastLayerPosterior:
    """With no chains, the draws are exact."""
    network, likelihood = checked_basis(key, problem), problem.likelihood
    rows = rows_of(problem)
    check_fits("The draws", 4 * math.prod(shape) * network.layout.size, "Lower num_draws.")
    basis: Any = in_double(network).replace(rotation=None)
    first = pilot(basis, likelihood, rows) if isinstance(basis, KernelBasis) else Pilot(math.inf)
    random, shocks, unknowns = host_generator(key), None, None
    if basis.sizes[2] and first.evidence is not None and first.mode is not None:
        typical = rounded(first.mode[: basis.sizes[2]]).astype(float)
        saver = Checkpoint.of(options.get("checkpoint"))
        basis = basis.replace(typical=saver.kept("typical", lambda: typical))
        unknowns = draw_shocks(key, first.evidence, first.mode)
        shocks = rounded(unknowns[:, : basis.sizes[2]]).astype(float)

    if chains is None:
        parts = basis, likelihood, rows, first.noise_variance, shocks
        drawn = draw_exactly(random, *parts, math.prod(shape))
        if unknowns is not None and first.evidence is not None:
            drawn = drawn._replace(log_evidence=log_marginal(first.evidence, unknowns))
    else:
        drawn = draw_by_chains(key, basis, likelihood, rows, chains, options)
    named = _kernel_params(basis, shocks, math.prod(shape))
    return posterior_of(
        key, random, problem, basis, drawn, shape, chains, named, first.noise_variance
    )


def posterior_of(
    key: Key,
    random: np.random.Generator,
    problem: Problem,
    basis: Basis,
    drawn: Drawn,
    shape: tuple[int, int],
    chains: Chains | None = None,
    named: dict[str, np.ndarray] | None = None,
    noise_variance: float = math.inf,
) -> LastLayerPosterior:
    """Of draws of the weights, to which it adds the residual's. `named` are the kernel's."""
    likelihood, rows = problem.likelihood, rows_of(problem)
    is_exact = chains is None and likelihood._is_exact(rows.marks)
    draws, num_kernels = {WEIGHTS: drawn.weights}, 1 if drawn.shocks is None else len(drawn.shocks)
    size = len(drawn.weights), basis.sizes[1], basis.num_outputs
    num_groups = size[0] // drawn.group_size if drawn.group_size else num_kernels
    draws[RESIDUAL] = standard_draws(random, num_groups, size)
    if drawn.shocks is not None:
        draws[SHOCKS] = np.repeat(drawn.shocks, size[0] // num_kernels, axis=0)
    draws, params, named = jax.tree.map(
        lambda leaf: rounded(leaf).reshape(*shape, *leaf.shape[1:]),
        (draws, drawn.likelihood_params, named or {}),
    )
    remaining = np.cumsum(drawn.carried[::-1])[::-1][1:]
    # On noiseless data an inferred noise falls to the size of the basis's rounding errors.
    noise_variance = max(noise_variance, 1e-8 * drawn.carried.sum())
    report: dict[str, Any] = {
        "missed_variance": float(remaining[-1] / noise_variance),
        "history": rounded(np.sqrt(remaining)),
    }
    if drawn.log_evidence is not None:
        report["log_evidence"] = drawn.log_evidence + is_exact * log_slopes(likelihood, rows)
    # The state is for `sample_posterior`: for its default sampler, unless another was chosen.
    is_chosen = chains is not None and repr(chains.sampler) != repr(default_chains().sampler)
    sampler = chains.sampler if chains is not None and is_chosen else SGHMC()
    state = _state(key, sampler, draws, params, drawn, len(rows.x))
    posterior = LastLayerPosterior(
        rounded(basis.replace(rotation=drawn.rotation)),
        likelihood,
        jax.device_put(draws),
        jax.device_put(params),
        jax.device_put(np.zeros(shape[0], bool)),
        state,
        problem.flat,
        report=report,
        sample_stats=drawn.sample_stats,
        kernel_params=named,
        exact=is_exact,
        _num_kernels=num_kernels,
        _law=rounded(drawn.law),
        _group_size=drawn.group_size,
    )
    return problem._named(posterior)


def _kernel_params(basis: Any, shocks: np.ndarray | None, total: int) -> dict[str, np.ndarray]:
    if shocks is None:
        return {}
    logs = basis.spreads * shocks[np.arange(total) * len(shocks) // total]
    named, start = {}, 0
    for name, median in by_path(basis.kernel).items():
        factors = np.exp(logs[:, start : (start := start + median.size)])
        named[name] = median * factors.reshape(total, *median.shape)
    return named


def _state(
    key: Key, sampler: Any, draws: PyTree, params: PyTree, drawn: Drawn, num_rows: int
) -> SamplingState:
    """Chains at the last draws, adapted to the posterior, from which `sample_posterior` goes on."""
    positions = jax.tree.map(lambda leaf: leaf[:, -1], {"network": draws, "likelihood": params})
    precisions = jax.tree.map(lambda leaf: np.full(leaf.shape[1:], num_rows), positions)
    precisions["network"] |= {
        WEIGHTS: drawn.precisions,
        RESIDUAL: np.ones(draws[RESIDUAL].shape[2:]),
    }
    precisions = rounded(jax.tree.map(lambda leaf: leaf.astype(float), precisions))
    return SamplingState.at(key, sampler, positions, precisions)
