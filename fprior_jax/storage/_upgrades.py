"""Today's fields for the records of versions 1 and 2 that were restructured, from decoded values.

The classes that they build are defined in higher layers, and are found by their names in a file.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fprior_jax._core.component import Component, assembled
from fprior_jax._core.records import RECORDS, kind_named, saved
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array
from fprior_jax._data.cells import reads_as_gap
from fprior_jax._data.text import value_of
from fprior_jax.networks import Framed, unconstrained
from fprior_jax.storage._migrations import Fields
from fprior_jax.targets import HierarchicalGP, is_vague


@saved()
class Stretch(Component):
    """The calibration of a version 1 model: one factor, about the mean."""

    factor: Array | float

    def interval(self, prediction: Any, level: Array) -> tuple[Array, Array]:
        mean = prediction.replace(flat=False).mean()
        low, high = (prediction._quantile((1 + sign * level) / 2) for sign in (-1, 1))
        more = self.factor - 1
        return low + more * (low - mean), high + more * (high - mean)

    def __repr__(self) -> str:
        return f"widths times {np.round(self.factor, 2)}"


def built(name: str, **fields: Any) -> Any:
    """A record with all of its fields given, so that no later default can change it."""
    kind = kind_named(name)
    return assembled(kind, {field: fields[field.lstrip("_")] for field in RECORDS[kind].fields})


def upgraded(name: str, fields: Fields, version: int) -> Fields:
    return fields | _UPGRADES[name](fields) if version < 3 and name in _UPGRADES else fields


def _hierarchical_gp(old: Fields) -> Fields:
    """`vague_gp` is known by its variance."""
    variance = getattr(old["kernel"], "variance", 0)
    return {"standardized": bool(np.allclose(variance, math.exp(0.1), 1e-6, 0))}


def _reversion(old: Fields) -> Fields:
    return {"weights": old["extent"].weights, "range_weights": old["extent"].range_weights}


def _encoder(old: Fields) -> Fields:
    """A gap in an ordered column was its first level like "none", and naive times were UTC.

    Integers went through floats, so levels that floats cannot hold came from text.
    """
    lost = tuple(
        next((place for place, level in enumerate(levels) if reads_as_gap(level)), None)
        if kind == "ordered"
        else None
        for kind, levels in zip(old["kinds"], old["levels"], strict=True)
    )
    long = ([v for v in map(value_of, own) if isinstance(v, int)] for own in old["levels"])
    rounded = tuple(bool(own) and all(float(value) == value for value in own) for own in long)
    return {"lost_levels": lost, "rounded": rounded, "clocks": (None,) * len(lost)}


def _model(old: Fields) -> Fields:
    new, recipe, prior = {}, old["recipe"], old["prior"]
    if old["conformal"] is None and np.any(old["stretch"] != 1):
        new["conformal"] = Stretch(old["stretch"])
    if recipe is None:
        return new
    new["scaler"] = old["scaler"].replace(raw=recipe.scaler.raw)
    posterior = old["posterior"]
    if old["diagnostics"].rhat is None is posterior.state:
        new["recipe"] = recipe.replace(
            solver=built("PriorOnly", num_chains=posterior.shape[0], num_draws=posterior.shape[1])
        )
    if recipe.matching is not None:
        network = None if "network" in recipe.given else recipe.network
        network = network.network if isinstance(network, Framed) else network
        reversion = None if isinstance(recipe.return_to_prior, bool) else recipe.return_to_prior
        source = built(
            "Source",
            scaler=new["scaler"],
            network=network and unconstrained(network),
            reversion=reversion,
        )
        if not hasattr(prior, "_source"):
            layout, fixed = posterior.network.layout, posterior.network.fixed
            prior = built(
                "OwnPrior",
                layout=layout,
                fixed=fixed,
                frame=None,
                source=None,
                own=adopt("prior", prior),
            )
        new["prior"] = assembled(type(prior), vars(prior) | {"_source": source})
    return new


def recipe_fields(old: Fields) -> Fields:
    """From those of version 2, which had every number of every step side by side."""
    given, target = old["given"], old["target"]
    raw, is_shaped = "standardize" in given, target is not None and not old["matching_steps"]
    if isinstance(target, HierarchicalGP) and ("target" not in given or raw):
        target = assembled(HierarchicalGP, vars(target) | {"standardized": "target" not in given})
    matching = (
        built("Shaping", target=target, points=old["points"], max_size=None) if is_shaped else None
    )
    if old["matching_steps"]:
        has_frame = not ("target" in given and is_vague(target))
        steps = {"target": target, "num_steps": old["matching_steps"], "frame": has_frame}
        steps["correct"] = False
        matching = built("Matching", **old | steps)
    calibration = None
    if old["num_held_out"]:
        held = {"among": old["num_first_rows"], "always": "calibrate" in given}
        calibration = built("Calibration", num_held_out=old["num_held_out"], **held)
    return {
        "scaler": old["scaler"].replace(raw=raw),
        "network": None if is_shaped else old["network"],
        "solver": _solver(old, is_shaped),
        "matching": matching,
        "prior": old["prior"] if "prior" in given else None,
        "scales": _scales(old),
        "return_to_prior": old["reversion"] or False,
        "calibration": calibration,
    }


def _solver(old: Fields, is_shaped: bool) -> Any:
    if old["sampler"] is None:
        return built("Exact", **old)
    share = old["length_share"]  # of the first fit's lengths, which a refit's recipe had scaled
    lengths = {
        name: round(old[name] / share) for name in ("num_burnin", "thinning", "max_thinning")
    }
    others = {
        "rhat_goal": 1 + (old["rhat_goal"] - 1) * share,
        "pads_rows": old["pads_rows"] and not is_shaped,
        "init": None,
        "warm_burnin": lengths["num_burnin"] * ("state" in old["given"]),
        "warm_share": 1.0,
    }
    chains = built("Chains", **old | lengths | others)
    return built("Whitened", chains=chains) if is_shaped else chains


def _scales(old: Fields) -> Any:
    if old["input_factors"] is None:
        return None
    shape = other = old["scale_shape"]
    if isinstance(shape, dict):
        shape, other = shape["Dense_0/kernel"], shape["Dense_0/bias"]
    return built("GibbsScales", **old, shape=shape, other_shape=other)


_UPGRADES: dict[str, Callable[[Fields], Fields]] = {
    "Encoder": _encoder,
    "HierarchicalGP": _hierarchical_gp,
    "Model": _model,
    "Recipe": recipe_fields,
    "Reversion": _reversion,
}
