"""Exact inference: run the program once for each path, replaying the draws that paths share."""

import contextlib
import functools
import math
import random
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fprior_jax._core import checks
from fprior_jax.programs import _distribution
from fprior_jax.programs._densities import table_of
from fprior_jax.programs._distribution import Distribution
from fprior_jax.programs._errors import Impossible, InferenceError
from fprior_jax.programs._handlers import unweighted
from fprior_jax.programs._runtime import Handler, Table, current, handling
from fprior_jax.programs._weights import Weight, weight_of

_FORECAST_AT = 10_000  # paths after which a hopeless enumeration is given up early
_NESTED_MARGINALS, _MAX_MARGINALS = 30, 50_000
UNBOUNDED = (
    "The program's recursion or loop seems to have no end{}. Give it a bound, as an argument that "
    'counts down; or use infer(..., method="importance", key=key), which takes one path at a time.'
)


class _Enumeration(Handler):
    """A depth-first walk. Draw i of the present path took `values[i]`."""

    def __init__(self, max_paths: float, max_depth: int) -> None:
        self.limits, self.max_depth = (max_paths, max_depth), max_depth
        self.values: list[Any] = []
        self.nodes: list[
            list[Any]
        ] = []  # [table, index taken, both parts of the log weight before]
        self.position = 0  # draws made in this run
        self.known = 0  # draws that this run replays; `log_weight` has all up to the last of them
        self.whole, self.log_weight = 0, 0.0  # the two parts of a `Weight`

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        position = self.position
        self.position = position + 1
        if position < self.known:
            return self.values[position]
        if position == self.max_depth:
            detail = f": one path has {position:,} draws (if that is right, raise max_depth)"
            raise InferenceError(UNBOUNDED.format(detail))
        if handlers := self._surroundings():
            unweighted(handlers)
        values, logs = options = table(*args)
        self.nodes.append([options, 0, self.whole, self.log_weight])
        self.values.append(values[0])
        self.log_weight += logs[0]
        return values[0]

    def draw(self, distribution: Any) -> Any:
        value = self.pick(self._table_of, distribution)
        return value.copy() if isinstance(value, np.ndarray) else value  # it will be replayed

    def _table_of(self, distribution: Any) -> Table:
        return table_of(unweighted(self._surroundings(), distribution))

    def weigh(self, log_weights: Callable[..., Any], *args: Any) -> None:
        if self.position >= self.known:
            whole, rest = weight_of(log_weights(self._surroundings(), *args))
            self.whole, self.log_weight = self.whole + whole, self.log_weight + rest

    def advance(self) -> bool:
        """Turn to the next path, if there is one."""
        if self.position < self.known:
            raise InferenceError(
                "The program took another course on the same draws. It must have no randomness or "
                "changing state of its own: draw with flip, choice, binomial and sample."
            )
        nodes = self.nodes
        while nodes:
            node = nodes[-1]
            (values, logs), index, whole, before = node
            if (index := index + 1) < len(values):
                node[1], self.values[-1] = index, values[index]
                self.whole, self.log_weight = whole, before + logs[index]
                self.position, self.known = 0, len(nodes)
                return True
            nodes.pop()
            self.values.pop()
        return False


class _Probe(_Enumeration):
    """One random path. The product of its draws' options has the number of paths for its mean."""

    def __init__(self, seed: int, *limits: Any) -> None:
        super().__init__(*limits)
        self.random, self.estimate = random.Random(seed), 1.0

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        values, _ = table(*args)
        self.estimate *= len(values)
        return super().pick(lambda: ([self.random.choice(values)], [0.0]))


def _hopeless(run: Callable[[], Any], max_paths: float, max_depth: int) -> bool:
    """Knuth's estimate (1975). By Markov's inequality, a false alarm has odds of 1e-8."""
    far = 0
    for probe in (_Probe(seed, max_paths, max_depth) for seed in range(5)):
        with handling(probe), contextlib.suppress(Impossible):
            run()
        far += probe.estimate > 1000 * max_paths
    return far >= 3


def exact(
    run: Callable[[], Any], max_paths: float = 1_000_000, max_depth: int = 1000
) -> Distribution:
    if max_paths != math.inf:
        checks.real("max_paths", max_paths, 1, closed=True)
    walk, num_paths = _Enumeration(max_paths, checks.count("max_depth", max_depth)), 0
    groups: dict[Any, list[Weight]] = {}
    with handling(walk):
        while True:
            try:
                value = run()
                _distribution.add(groups, value, (walk.whole, walk.log_weight))
            except Impossible:
                pass
            if not walk.advance():
                break
            num_paths += 1
            hopeless = num_paths == _FORECAST_AT and _hopeless(run, max_paths, max_depth)
            if hopeless or num_paths >= max_paths:
                raise InferenceError(
                    f"The program {'seems to have far' if hopeless else 'has'} more than "
                    f"max_paths={max_paths:,.0f} paths. Put @marginal on its recursive functions, "
                    'use infer(..., method="importance", key=key), or raise max_paths.'
                )
    if not groups:
        raise InferenceError(
            "The program's conditions are impossible: every path has probability zero. "
            "Check each condition and observe, or soften one with factor."
        )
    return Distribution(*_distribution.normalised(groups))


class _Deferred(BaseException):
    """Carries a call that is nested too deeply for Python's stack back to the outermost one."""


_nested = ContextVar("nested marginals", default=0)


def marginal(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make a stochastic function draw from its exact law, found once for each set of arguments.

    A recursion over a few states then takes polynomial time, to a depth of 50,000. The law is
    that of a nested `infer`, so a condition inside it shapes only its own value. Arguments must
    be hashable, and hold every outer draw that `fn` depends on. Laws are remembered until the
    outermost `infer` ends.
    """
    if not callable(fn):
        raise TypeError(f"marginal decorates a function, but got {fn!r}.")

    @functools.wraps(fn)
    def drawing(*args: Any, **kwargs: Any) -> Any:
        return current.get().pick(_table, fn, args, kwargs)

    return drawing


def _table(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Table:
    args, named = _distribution.plain(args), _distribution.plain(tuple(kwargs.items()))
    call, memory = (fn, args, named, tuple(map(type, args))), current.get().memory
    try:
        known = call in memory
    except TypeError as error:
        raise TypeError(
            f"The arguments of @marginal function {fn.__name__} must be hashable ({error}). "
            "Pass tuples in place of lists and arrays."
        ) from None
    if known:
        return memory[call]
    if _nested.get() >= _NESTED_MARGINALS:
        raise _Deferred(call)
    if _nested.get():
        return _solve(call, memory)
    # The outermost call keeps a stack of its own. Once a deferred call is remembered, the one
    # that it interrupted starts again and gets further.
    waiting = {call: None}
    while waiting:
        try:
            _solve(next(reversed(waiting)), memory)
            waiting.popitem()
        except _Deferred as deferred:
            if deferred.args[0] in waiting or len(waiting) * _NESTED_MARGINALS > _MAX_MARGINALS:
                raise InferenceError(UNBOUNDED.format(f" in {fn.__name__}")) from None
            waiting[deferred.args[0]] = None
    return memory[call]


def _solve(call: tuple[Any, ...], memory: dict[Any, Table]) -> Table:
    fn, args, named, _ = call
    token = _nested.set(_nested.get() + 1)
    try:
        limits = getattr(current.get(), "limits", ())
        memory[call] = exact(functools.partial(fn, *args, **dict(named)), *limits)._table()
    finally:
        _nested.reset(token)
    return memory[call]
