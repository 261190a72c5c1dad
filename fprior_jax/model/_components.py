"""A model's function, taken apart into the terms of its target; and that target's evidence."""

import collections
from typing import Any

import numpy as np

from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import fresh_views, traced
from fprior_jax._core.types import Array, ArrayLike
from fprior_jax._data.encoder import Unknowns
from fprior_jax._data.scaler import log_unit
from fprior_jax.networks import Network, Summed
from fprior_jax.posterior import Outputs, Posterior
from fprior_jax.prediction import TermPrediction
from fprior_jax.tables import Rows


def log_evidence(posterior: Posterior, rows: Rows) -> float | None:
    """The solver's, in y's own units."""
    if (found := (posterior.report or {}).get("log_evidence")) is None:
        return None
    units = log_unit(
        rows.scaler.y_scale, rows.y if rows._marks is None else rows._marks.exact(rows.y)
    )
    return float(found - np.sum(units * (1 if rows.sample_weight is None else rows.sample_weight)))


def components(model: Any, x: ArrayLike) -> dict[str, TermPrediction]:
    scaler, posterior, network = model.scaler, model.posterior, model.network
    if not (terms := network._terms()):
        raise ValueError(
            "The model's function is not a sum of stated terms, so it has no components. Fit it "
            "with a target such as GP(a + b) + unknown(), or use partial_dependence."
        )
    inputs, unknowns = scaler._inputs(x)
    count = terms[0][1].num_outputs if scaler.classes else len(scaler.y_scale)
    found, seen = {}, collections.Counter[str]()
    for name, term in terms:
        seen[name] += 1
        own = posterior.replace(network=term, _residual=None)
        found[f"{name} {seen[name]}" if seen[name] > 1 else name] = _outputs(own, inputs, unknowns)
    rest = "unknown" if isinstance(network, Summed) else network._rest
    if rest is not None:
        whole = _outputs(posterior, inputs, unknowns).values[..., :count]
        found[rest] = Outputs(whole - sum(own.values[..., :count] for own in found.values()))
    shifted = "unknown" if "unknown" in found else "mean"

    def prediction(name: str, own: Outputs) -> TermPrediction:
        values = own.values[..., :count].reshape(*posterior.shape, -1, count)
        units = (scaler.y_shift * (name == shifted), scaler.y_scale) if scaler.rescales_y else None
        options = {"flat": posterior._flat and count == 1, "columns": scaler.y_columns}
        moments = None if name == "mean" else own.moments
        return TermPrediction.of(
            values, moments, units=units or (np.zeros(1), np.ones(1)), **options
        )

    return {name: prediction(name, own) for name, own in found.items()}


def _outputs(posterior: Posterior, x: Array, unknowns: Unknowns | None) -> Outputs:
    network: Network = posterior.network
    if unknowns is not None:
        unknowns = unknowns._replace(stand_ins=network._inputs(unknowns.stand_ins))
    x = network._inputs(x)
    if not traced(x, network):
        network._check_reach(x)
    return _jitted(fresh_views(posterior._bare()), x, unknowns)


@jit_if_large
def _jitted(posterior: Posterior, x: Array, unknowns: Unknowns | None) -> Outputs:
    return posterior._functions(x, unknowns)
