"""Draws of a last layer, which predict with one pass over the basis."""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp

from fprior_jax._core.component import static
from fprior_jax._core.numerics import in_pieces, matmul, safe_sqrt
from fprior_jax._core.records import saved
from fprior_jax._core.types import Array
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
        if self._law is not None:
            moments = Moments(moments[0][0], moments[1][0], self._law[2][:, None])
        elif self.exact and outputs.shape[1] >= _MIN_GROUP:
            moments = self._grouped(outputs)
        outputs, sampled = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), (outputs, sampled))
        return Outputs(outputs, moments, sampled)

    def _moments(self, design: Design) -> tuple[Array, Array] | None:
        if self._law is None:
            return None
        residual = jnp.sum(design.residual**2, axis=1, keepdims=True)
        variances = matmul(design.values**2, self._law[1]) + residual
        return design.mean + matmul(design.values, self._law[0]), safe_sqrt(variances)

    def _grouped(self, outputs: Array) -> Moments:
        """Under each kernel the function is Gaussian, and its draws are centred on its mean."""
        draws = outputs.reshape(*self.shape, *outputs.shape[2:])[:, :, :1]
        noise = cast(Any, self.likelihood.predict(self.likelihood_params, draws, False)).noise
        noise = jnp.broadcast_to(noise, draws.shape).reshape(*outputs.shape[:2], 1, -1)
        spreads = safe_sqrt(outputs.var(axis=1))
        return Moments(outputs.mean(axis=1), spreads, jnp.sqrt(jnp.mean(noise**2, axis=1)))
