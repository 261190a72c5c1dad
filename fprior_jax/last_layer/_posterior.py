"""Draws of a last layer, which predict with one pass over the basis."""

import dataclasses
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.component import static
from fprior_jax._core.numerics import in_pieces, matmul, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
from fprior_jax._data.encoder import NUM_MIXED, Unknowns
from fprior_jax.networks.basis import RESIDUAL, SHOCKS, WEIGHTS, Basis, Design
from fprior_jax.posterior import Outputs, Posterior
from fprior_jax.prediction import Moments

_MIN_GROUP = 4  # draws from which a Gaussian's spread can be judged


@saved(likelihood="part")
class LastLayerPosterior(Posterior):
    """What `last_layer_posterior` returns.

    Attributes:
        kernel_params: Under a `HierarchicalGP`, draws (chains, draws, ...) of the kernel's
            parameters by name, such as "lengthscale" or "left.period". The function's draws
            share up to 25 of them.
        exact: Whether the weights were drawn exactly, and not by a Markov chain.
    """

    _: dataclasses.KW_ONLY
    kernel_params: dict[str, Array]
    exact: bool = static()
    _num_kernels: int = static()  # equal runs of consecutive draws, each with one kernel
    # Of exact draws under a known kernel, for each of some noise levels: the weights' means and
    # variances (levels, functions, outputs), and that level (levels, outputs).
    _law: tuple[Array, Array, Array] | None
    _group_size: int | None = static(default=None)  # of the draws from one Gaussian of a mixture

    def _parameters(self) -> dict[str, Array]:
        return self.kernel_params

    def _outputs_over(self, x: Array, unknowns: Unknowns) -> Outputs:
        """The basis is computed once for each stand-in, and exact moments stay exact."""
        stand_ins, total = unknowns.stand_ins[:NUM_MIXED], math.prod(self.shape)
        count = len(stand_ins)

        def own(values: Array, size: int) -> Array:
            """(points, size, outputs), in which each entry has its turn at the stand-ins."""
            values = values.reshape(len(values), -1, count, values.shape[-1]).swapaxes(0, 1)
            return values[:, np.arange(size) % values.shape[1], np.arange(size) % count]

        def piece(rows: tuple[Array, Array]) -> Any:
            points = jnp.where(rows[1][:, None], stand_ins, rows[0][:, None])
            values, moments, sampled = self._outputs(points.reshape(-1, x.shape[1]))
            pair = None if moments is None or self._law is None else moments[:2]
            pair = jax.tree.map(lambda part: own(part, count), pair)
            return *jax.tree.map(lambda part: own(part, total), (values, sampled)), pair

        found = in_pieces(piece, (x, unknowns.where), count * total)
        values, sampled, pair = jax.tree.map(lambda part: part.swapaxes(0, 1), found)
        if self._law is None:
            return Outputs(values, self._grouped(values), sampled)
        noise = self._law[2][np.arange(count) % len(self._law[2]), None]
        return Outputs(values, Moments(pair[0], pair[1], noise), sampled)

    def _outputs(self, x: Array) -> Outputs:
        basis, count = cast(Basis, self.network), self._num_kernels
        groups = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[2:]), self._draws)

        def under_one_kernel(draws: dict[str, Array]) -> tuple[Array, Any, Any]:
            def piece(x: Array) -> tuple[Array, Any, Any]:
                design = basis.design(x, draws[SHOCKS][0] if SHOCKS in draws else None)
                outputs = basis.combined(design, draws[WEIGHTS], draws[RESIDUAL])
                bare = design._replace(residual=design.residual[:, :0])
                sampled = basis.combined(bare, draws[WEIGHTS], draws[RESIDUAL][:, :0])
                parts = outputs, self._moments(design), None if self.exact else sampled
                return jax.tree.map(lambda a: a.swapaxes(0, 1), parts)

            # Each piece factorises the inducing points' covariance again, so pieces are large.
            pieces = in_pieces(piece, x, self.network._width + len(draws[WEIGHTS]))
            return jax.tree.map(lambda a: a.swapaxes(0, 1), pieces)

        outputs, moments, sampled = jax.lax.map(under_one_kernel, groups)
        outputs, sampled = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), (outputs, sampled))
        if self._law is None:
            return Outputs(outputs, self._grouped(outputs), sampled)
        return Outputs(
            outputs, Moments(moments[0][0], moments[1][0], self._law[2][:, None]), sampled
        )

    def _moments(self, design: Design) -> tuple[Array, Array] | None:
        if self._law is None:
            return None
        lacking = jnp.sum(design.residual**2, axis=1) if design.lacking is None else design.lacking
        variances = matmul(design.values**2, self._law[1]) + lacking[:, None]
        return design.mean + matmul(design.values, self._law[0]), safe_sqrt(variances)

    def _grouped(self, outputs: Array) -> Moments | None:
        """In each group the function is Gaussian, and its draws are centred on its mean."""
        size = self._group_size or len(outputs) // self._num_kernels
        if not self.exact or size < _MIN_GROUP:
            return None
        draws = outputs.reshape(*self.shape, *outputs.shape[1:])[:, :, :1]
        outputs = outputs.reshape(-1, size, *outputs.shape[1:])
        noise = cast(Any, self.likelihood.predict(self.likelihood_params, draws, False)).noise
        noise = jnp.broadcast_to(noise, draws.shape).reshape(*outputs.shape[:2], 1, -1)
        spreads = safe_sqrt(outputs.var(axis=1))
        return Moments(outputs.mean(axis=1), spreads, jnp.sqrt(jnp.mean(noise**2, axis=1)))
