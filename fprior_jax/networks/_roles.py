"""Which role each leaf of a parameter tree has, judged by its path. Its rank does not tell."""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import PyTree
from fprior_jax.networks._layout import ROLES, Layout, Leaf, by_path

Roles = Mapping[str, str | tuple[str, int]]
Shapes = dict[str, tuple[int, ...]]

_CONSTANTS = ("negative_slope", "running_mean", "running_var")
_WEIGHT, _BIAS = "kernel|weights?|w|lora_[ab]", "bias(?:es)?|b|beta|offset"
_NAMES = {  # a name may have a prefix or a suffix, as in w1, b_out and head_bias
    "embedding": r"\w*embed(?!\w*(?:kernel|bias))\w*",
    "weight": _WEIGHT,
    "bias": _BIAS,
    "gain": "scale|gain|gamma",
}


def matches(path: str, pattern: str) -> bool:
    """Whether a pattern, which may hold wildcards, names the leaf or a layer that holds it."""
    return path == pattern or any(fnmatchcase(path, pattern + tail) for tail in ("", "/*"))


def check_patterns(name: str, patterns: list[str], paths: list[str]) -> None:
    for pattern in patterns:
        if not (isinstance(pattern, str) and any(matches(path, pattern) for path in paths)):
            raise ValueError(
                f"{name} names {pattern!r}, which matches no leaf. The leaves are {paths}."
            )


def layout(params: PyTree, roles: Roles, traced: Mapping[str, int] | None = None) -> Layout:
    """The tree's layout. The last pattern of `roles` that matches a leaf overrides the rule.

    `traced` holds the fan-ins that the network's computation shows.
    """
    flat, structure = by_path(params)
    shapes = {path: tuple(np.shape(value)) for path, value in flat.items()}

    def describe(path: str) -> Leaf:
        given = [role for pattern, role in roles.items() if matches(path, pattern)]
        role = given[-1] if given else _role(path, jnp.result_type(flat[path]), shapes)
        if not given and role == "bias" and path in (traced or {}) and _is_matrix(shapes[path]):
            role = "weight"  # as the B of a product A B
        role, fan_in = role if isinstance(role, tuple) else (role, None)
        checks.one_of("each role in roles", role, ROLES)
        if fan_in is None:
            fan_in = _fan_in(path, shapes, traced or {}) if role == "weight" else 1
        return Leaf(path, shapes[path], role, checks.count("each fan-in in roles", fan_in))

    return Layout(tuple(map(describe, flat)), structure)


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return sum(size > 1 for size in shape) > 1


def _named(name: str, words: str) -> re.Match[str] | None:
    return re.fullmatch(rf"(?!log_)(\w+_)?(?:{words})(\d*|_\w+)", name, re.IGNORECASE)


def _role(path: str, dtype: np.dtype, shapes: Shapes) -> str:
    layer, _, name = path.rpartition("/")
    constant = path.startswith("batch_stats/") or name in _CONSTANTS
    if constant or not jnp.issubdtype(dtype, jnp.floating):
        return "frozen"
    if name == "weight":  # PyTorch's name for gains and embeddings too
        kind = layer.rpartition("/")[2].lower()
        if re.search(r"norm|(\b|_)[lbg]n(\d|_|$)", kind):
            return "gain"
        if "embed" in kind and len(shapes[path]) == 2 and f"{layer}/bias" not in shapes:
            return "embedding"
    for role, words in _NAMES.items():
        if _named(name, words):
            return role
    raise ValueError(
        f"The leaf {path!r} has no known role, so it cannot be given a prior. State one of "
        f"{list(ROLES)}, as in roles={{{path!r}: 'weight'}}."
    )


def _fan_in(path: str, shapes: Shapes, traced: Mapping[str, int]) -> int:
    """How many of a weight's numbers feed one output."""
    (layer, _, name), shape = path.rpartition("/"), shapes[path]
    weight, size = _named(name, _WEIGHT), math.prod(shape)
    # A layer has a bias for each output, whichever axes those lie along.
    for other, bias_shape in shapes.items():
        other_layer, _, other_name = other.rpartition("/")
        bias, outputs = _named(other_name, _BIAS), math.prod(bias_shape)
        paired = weight and bias and other_layer == layer and weight.groups() == bias.groups()
        paired = paired and not _named(other_name, _WEIGHT)
        if paired and size % outputs == 0 and (outputs > 1 or len(shape) < 2 or 1 in shape):
            return size // outputs
    if path in traced:
        return traced[path]
    if len(shape) == 3 and layer.rpartition("/")[2] in ("query", "key", "value"):
        return shape[0]  # (inputs, heads, features of a head)
    return math.prod(shape[:-1]) if len(shape) > 1 else size
