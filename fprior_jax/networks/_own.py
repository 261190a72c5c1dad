"""A user's own architecture as a network, whole or with some leaves frozen."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.types import Array, ArrayLike, PyTree
from fprior_jax._data import tables
from fprior_jax.networks import _fan_in, _roles
from fprior_jax.networks._bare import Bare
from fprior_jax.networks._layout import Layout, by_path
from fprior_jax.networks._network import Network, checked_network
from fprior_jax.networks._roles import Roles

_Kind = TypeVar("_Kind", bound=Network)
_EVALUATION = {
    "train": False,
    "training": False,
    "is_train": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)  # a module need not be hashable
class _Linen:
    module: nn.Module
    options: dict[str, Any]

    def __call__(self, params: PyTree, x: Array) -> Array:
        with nn.intercept_methods(_evaluating):
            return cast(Array, self.module.apply(params, x, **self.options))

    def init(self, x: Array) -> PyTree:
        with nn.intercept_methods(_evaluating):
            return nn.unbox(self.module.init(jax.random.key(0), x, **self.options))


def _evaluating(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Turn dropout off and use BatchNorm's running statistics, whatever the module asks for."""
    layers = nn.Dropout, nn.BatchNorm, nn.MultiHeadDotProductAttention
    if context.method_name != "__call__" or not isinstance(context.module, layers):
        return call(*args, **kwargs)
    flag = "use_running_average" if isinstance(context.module, nn.BatchNorm) else "deterministic"
    # Flax wants the flag in one place only. This layer is a bound copy, and not the user's.
    object.__setattr__(context.module, flag, None)
    arguments = inspect.signature(context.orig_method).bind(*args, **kwargs)
    arguments.arguments[flag] = True
    return call(*arguments.args, **arguments.kwargs)


def from_flax(
    module: Any,
    x: ArrayLike,
    *,
    params: PyTree | None = None,
    sample: str | Sequence[str] | None = None,
    roles: Roles | None = None,
    tokens: int | None = None,
    **options: Any,
) -> Network:
    """A linen or NNX module as a network, with dropout off and BatchNorm's statistics frozen.

    The module is not changed. For linen, a draw is the variables that `module.apply` takes. For
    NNX it is a state, for `nnx.update(module, draw)`.

    Args:
        module: It maps a batch of inputs to (points, outputs) or (points,).
        x: Some inputs, with rows first. They show the shape, and whether inputs are tokens.
        params: Values for the leaves that are not sampled, such as a pretrained model's
            variables. By default they are an NNX module's own, or a linen module's initial ones.
        sample: Sample only these leaves or layers, as for `freeze`.
        roles, tokens: As for `from_function`.
        **options: Keywords for each call of the module. Arguments such as `train`, `training`
            and `deterministic` are set for evaluation.
    """
    # NNX is slow to import, and whoever has one of its modules has imported it.
    if not isinstance(module, (nn.Module, getattr(sys.modules.get("flax.nnx"), "Module", ()))):
        got = f"the class {module.__name__}" if isinstance(module, type) else type(module).__name__
        raise TypeError(
            f"module must be an instance of a linen or NNX module, but got {got}. "
            "For a plain function, use fp.networks.from_function(apply, params)."
        )
    shape = tables.rows("x", x).shape[1:]
    accepted = inspect.signature(type(module).__call__).parameters
    options = {name: value for name, value in _EVALUATION.items() if name in accepted} | options
    if isinstance(module, nn.Module):
        forward = _Linen(module, options)
        if params is None:
            dtype = np.int32 if tokens or _holds_integers(x) else np.float32
            params = jax.jit(forward.init)(np.zeros((1, *shape), dtype))
        params = nn.unbox(params if "params" in params else {"params": params})
        frozen = list(by_path({k: v for k, v in params.items() if k != "params"})[0])
    else:
        from fprior_jax.networks import _nnx

        forward, params, frozen = _nnx.split(module, params, options)
    return _network(forward, params, x, frozen, roles, sample, tokens)


def from_function(
    apply: Callable[[PyTree, Array], Array],
    params: PyTree,
    x: ArrayLike | None = None,
    *,
    sample: str | Sequence[str] | None = None,
    roles: Roles | None = None,
    tokens: int | None = None,
) -> Network:
    """Any function of a parameter tree and a batch of inputs, as a network.

    A leaf's name gives its role, and so its prior under a `scale` of s:

    | role | names | prior |
    |---|---|---|
    | weight | kernel, weight, w, lora_a, lora_b | mean 0, standard deviation s / sqrt(fan-in) |
    | bias | bias, b, beta, offset | mean 0, s |
    | gain | scale, gain, gamma | mean 1, s / 4 |
    | embedding | any with "embed" | mean 0, s |
    | frozen | BatchNorm statistics, PReLU's slope, integers | stays as it is |
    | tuned | | set by `match_prior`, then stays |

    Args:
        apply: `apply(params, x)` returns (points, outputs) or (points,), each row from one point.
        params: One parameter tree. Leaves that are not sampled keep these values.
        x: Some inputs, with rows first. Without them, shapes are found from the data later.
        sample: Sample only these leaves or layers, as for `freeze`.
        roles: Roles that the names do not give, by path: `{"*/alpha": "gain"}`, or with a
            fan-in `{"mix": ("weight", 64)}`. A weight's fan-in follows from the bias beside it,
            or else from how it is applied to x, or else its outputs lie along the last axis.
        tokens: If inputs are token numbers, how many kinds there are. By default that is the
            size of the embedding, if there is one and x holds integers below that. 0 is for none.
    """
    if not callable(apply):
        raise TypeError(f"apply must be a function (params, x), but got {type(apply).__name__}.")
    return _network(apply, params, x, [], roles, sample, tokens)


def freeze(network: Network, params: PyTree, *, sample: str | Sequence[str]) -> Network:
    """The same network with only some leaves sampled. A posterior stores the others once.

    Args:
        network: The network.
        params: A parameter tree, such as `fp.map_estimate(...).draw()`, for the other leaves.
        sample: Paths of leaves or of whole layers, as printing the network shows them:
            `"Dense_2"`, or `["head", "*/bias"]`.
    """
    if checked_network(network).find(Bare) is None:
        raise TypeError("network is shaped by a target, and has no layers to freeze. Use it whole.")
    layout = network.layout
    chosen = _chosen(sample, [leaf.path for leaf in layout.leaves])
    leaves = (leaf if chosen(leaf.path) else leaf._replace(role="frozen") for leaf in layout.leaves)
    return _holding(network, Layout(tuple(leaves), layout.structure), params)


def _holds_integers(x: ArrayLike) -> bool:
    return np.asarray(x).dtype.kind in "iu"


def _shown(network: Bare, x: ArrayLike | None, tokens: int | None) -> Bare:
    """The network, once it has seen what its inputs are like."""
    if tokens is not None:
        network = network.replace(_num_tokens=checks.count("tokens", tokens, 0))
    elif x is not None and _holds_integers(x) and np.max(np.asarray(x)) < network.layout.vocabulary:
        network = network.replace(_num_tokens=network.layout.vocabulary)
    return network if x is None else network._for(tables.rows("x", x).shape[1:])


def _chosen(sample: str | Sequence[str], paths: list[str]) -> Callable[[str], bool]:
    patterns = [sample] if isinstance(sample, str) else list(sample)
    _roles.check_patterns("sample", patterns, paths)
    return lambda path: any(map(partial(_roles.matches, path), patterns))


def _network(
    forward: Any,
    params: PyTree,
    x: ArrayLike | None,
    frozen: list[str],
    roles: Roles | None,
    sample: str | Sequence[str] | None,
    tokens: int | None,
) -> Network:
    paths = list(by_path(params)[0])
    chosen = _chosen(paths if sample is None else sample, paths)
    left_out = dict.fromkeys((path for path in paths if not chosen(path)), "frozen")
    checks.instance("roles", roles or {}, dict, "{'*/alpha': 'gain'}")
    _roles.check_patterns("roles", list(roles or {}), paths)
    roles = {**dict.fromkeys(frozen, "frozen"), **(roles or {}), **left_out}
    layout = _roles.layout(params, roles)
    network = _shown(_holding(Bare(forward, layout, {}), layout, params), x, tokens)
    if x is None:
        return network
    return network.replace(_layout=_roles.layout(params, roles, _fan_in.traced(network, params)))


def _holding(network: _Kind, layout: Layout, params: PyTree) -> _Kind:
    if not layout.sampled:
        raise ValueError(
            "The network has no leaf left to sample. It needs a weight or a bias that is a float, "
            "is not frozen by roles, and is named in sample if that is given."
        )
    flat = layout.flatten(params)
    fixed = {leaf.path: jnp.asarray(flat[leaf.path]) for leaf in layout.fixed}
    return network._with_bare(lambda bare: bare.replace(_layout=layout, _fixed=fixed))
