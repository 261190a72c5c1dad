"""A long run's progress on disk, so that the same call carries on after a kill."""

import contextlib
import functools
import io
import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from fprior_jax import priors
from fprior_jax._core import checks
from fprior_jax._core.records import kind_named
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import ArrayLike, PathLike, PyTree
from fprior_jax._run.hosts import Hosts
from fprior_jax.storage import _archive, _version1, _version2
from fprior_jax.storage._archive import FileError
from fprior_jax.storage._decoding import Decoder
from fprior_jax.storage._encoding import Encoder
from fprior_jax.storage._identity import TOLERANCE, agree, identity
from fprior_jax.storage._identity import digest as digest
from fprior_jax.storage._migrations import VERSION
from fprior_jax.storage._upgrades import built

Arguments = Callable[[], dict[str, Any]]
Value = TypeVar("Value")
# Version 1's probe includes an exact sampler's whole adaptation, which amplifies rounding.
_ADAPTED_TOLERANCE = 0.05


class Checkpoint:
    """The file of one run. With no path it does nothing.

    The outermost call says which arguments the run is known by: here, or as the first to `open`.

    Attributes:
        done: The steps that the file held when it was opened.
    """

    def __init__(
        self, path: PathLike | None, seconds: ArrayLike = 10.0, arguments: Arguments | None = None
    ) -> None:
        self.path = None if path is None else checks.path("checkpoint", path)
        self.seconds = checks.real("checkpoint_seconds", seconds, 0, closed=True)
        self.done = 0
        self._arguments = arguments
        self._hosts = Hosts()
        self._given: dict[str, Any] = {}
        self._has_own_code = False
        self._identity: dict[str, Any] = {"probe": None}
        self._kept: dict[str, Any] = {}
        self._computed: Callable[[], PyTree] = lambda: None
        self._unsaved: tuple[int, Callable[[], PyTree]] | None = None
        self._saved_at = -math.inf

    @classmethod
    def of(cls, checkpoint: "PathLike | Checkpoint | None") -> "Checkpoint":
        return checkpoint if isinstance(checkpoint, Checkpoint) else cls(checkpoint)

    @contextlib.contextmanager
    def shared(self, mesh: Mesh | None) -> Iterator["Checkpoint"]:
        """A block that the mesh's hosts run together. Only the first reads and writes the file."""
        hosts = Hosts.of(mesh)
        with hosts.together():
            if hosts.several and not self._hosts.several:
                self._hosts = hosts
                hosts.check_same({"checkpoint": self.path is None})
                self._file  # noqa: B018, as every host must ask for it at the same point
            yield self

    def _read(self) -> tuple[dict[str, Any], list[Any]] | None:
        if (path := self.path) is None:
            return None
        is_here = self._hosts.is_first and path.is_file()
        if not self._hosts.several:
            return _archive.read(path) if is_here else None
        if not self._hosts.agreed("whether there is a file", is_here):
            return None
        content = self._hosts.broadcast("the file", path.read_bytes() if is_here else b"")
        return _archive.parse(io.BytesIO(content), str(path), math.inf)

    @functools.cached_property
    def _file(self) -> tuple[dict[str, Any], Decoder]:
        """What was there at the start. Version 2 kept only a recipe beside its progress."""
        if (content := self._read()) is None:
            return {}, Decoder(self.path, [], VERSION)
        header, arrays = content
        if "checkpoint" not in header:
            raise FileError(f"{self.path} holds a saved result. Give checkpoint another path.")
        found = {"began": header["version"], "kept": {}} | header["checkpoint"]
        if found.get("recipe"):
            found["kept"] = {"recipe": found["recipe"]}
        return found, Decoder(self.path, arrays, header["version"])

    @property
    def is_resumed(self) -> bool:
        return bool(self._file[0])

    @property
    def _is_earlier(self) -> bool:
        return self._file[0].get("began", VERSION) < 3

    def refuse(self, where: str) -> None:
        if self.path is not None:
            raise ValueError(f"checkpoint cannot be used {where}. Use state= and fp.save there.")

    def reject(self, difference: str = "another key, other data or other settings") -> NoReturn:
        raise FileError(
            f"{self.path} is the checkpoint of a run with {difference}. "
            "Repeat that call exactly, or delete the file, or name another."
        )

    def open(self, arguments: Arguments, later: Collection[str] = ()) -> None:
        """Check that the file's call had these arguments, but for those that `check` gets later."""
        if self.path is None or self._given:
            return
        if self._hosts.is_first:
            _archive.check_writable(self.path)
        self._given = (self._arguments or arguments)() | {"precision": float_type().name}
        if self._is_earlier and "sampler" in self._given:
            self._given["sampler"] = _uncorrected(self._given["sampler"])
        self._identity["call"], self._has_own_code = identity(self._given)
        self.supply(self._given)
        self.done = self._file[0].get("done", 0)
        self._compare(later)

    def check(self, digests: dict[str, str]) -> None:
        """Add those of the data to the arguments."""
        self._identity["call"] |= digests
        self._compare(())

    def _compare(self, skipped: Collection[str]) -> None:
        (found, decoder), call = self._file, self._identity["call"]
        saved = found.get("call", call)  # version 1 has none
        if decoder.version == 2:  # where this was the default
            saved = {"standardize": call.get("standardize") or None} | saved
        for name in call | saved:
            if name not in skipped and not agree(call.get(name), saved.get(name)):
                self.reject(f"another {name}")

    def supply(self, parts: dict[str, Any]) -> None:
        """The user's own code, which the file cannot hold, by the name of its argument."""
        self._file[1].parts |= parts

    def note_computed(self, numbers: Callable[[], PyTree]) -> None:
        """Add to the probe what the user's code gives in an earlier stage of the run."""
        self._computed = numbers

    def check_code(self, probe: Callable[[], PyTree]) -> None:
        """Functions cannot be compared between processes, so compare what they compute."""
        if self._has_own_code:
            sums = self._identity["probe"] = _sums((self._computed(), probe()))
            if "call" in (found := self._file[0]) and not agree(sums, found["probe"]):
                self.reject("other settings in your own code")

    def kept(self, name: str, compute: Callable[[], Value]) -> Value:
        """What the run computed under this name when it began, whatever it would compute now."""
        if self.path is None:
            return compute()
        if name not in self._kept:
            stored = self._file[0].get("kept", {})
            self._kept[name] = self._decoded(stored[name]) if name in stored else compute()
        return self._kept[name]

    def recipe(self, x: ArrayLike, y: ArrayLike, by_row: dict[str, Any]) -> Any:
        """That of the `fit` which left the file, or None. The arguments are its data."""
        found, decoder = self._file
        if not found or decoder.version == VERSION:
            return self.kept("recipe", lambda: self.reject()) if found else None
        if decoder.version == 1:
            recipe = _version1.recipe(
                x, y, by_row, {k: v for k, v in self._given.items() if v is not None}
            )
        else:
            recipe = self.kept("recipe", lambda: self.reject())
        if recipe.network is None:  # it was shaped, and version 2 kept the basis in the recipe
            basis = self._decoded(found["recipe"]["record"][1]["network"])
            prior = priors.gaussian(basis).replace(_frame=basis)
            self._kept["matched"] = built(
                "Matched", network=basis, prior=prior, history=None, fidelity=None, reversion=None
            )
        else:
            recipe = recipe.replace(solver=recipe.solver.replace(init=self._given.get("init")))
        self._kept["recipe"] = recipe
        return recipe

    def targets(self, recipe: Any, x: ArrayLike, y: ArrayLike, by_row: dict[str, Any]) -> Any:
        """y as the release in which this run began would have fitted it."""
        if self._file[0].get("began") != 2 or recipe.scaler.classes is not None:
            return y
        return _version2.trimmed(x, y, by_row, recipe.given)

    def matched_as(self, target: Any, prior: Any) -> dict[str, Any]:
        """Any settings of `Matcher` that differed in the release in which this run began."""
        began = self._file[0].get("began", VERSION)
        if began == 1:
            return {"target": _version1.unsorted(target), "frame": False}
        return {"frame": False} if began == 2 and not isinstance(prior, priors.Prior) else {}

    def sampled_as(self, options: dict[str, Any]) -> dict[str, Any]:
        """`sample_posterior`'s options, as the release in which this run began understood them."""
        if not self._is_earlier:
            return options
        size, burnin = options["batch_size"], options["num_burnin"]
        return options | {
            "sampler": _uncorrected(options["sampler"]),
            "batch_size": 32 if isinstance(size, str) else size,
            "num_burnin": 2000 if burnin is None else burnin,
        }

    def progress(self, begun: Callable[[], tuple[PyTree, PyTree]]) -> PyTree:
        """The last snapshot.

        Version 1 holds only its leading arrays, and is known by the outcome of its run's first
        steps. For it, `begun` gives a snapshot of the right shapes, and that outcome.
        """
        found, decoder = self._file
        if decoder.version > 1:
            return self._decoded(found["progress"])
        (like, probe), arrays = begun(), decoder.arrays
        (leaves, structure), ours = jax.tree.flatten(like), _sums(probe)
        is_adapted = getattr(self._given.get("sampler"), "exact", False)
        if (
            len(ours) != len(found["probe"])
            or len(arrays) < len(leaves) - 1
            or [array.shape for array in arrays]
            != [np.shape(leaf) for leaf in leaves[: len(arrays)]]
            or not np.allclose(
                ours, found["probe"], _ADAPTED_TOLERANCE if is_adapted else TOLERANCE, 0
            )
        ):
            self.reject()
        return jax.tree.unflatten(structure, [*arrays, *leaves[len(arrays) :]])

    def _decoded(self, node: Any) -> Any:
        with _archive.reporting_damage(self.path):
            return self._file[1].decode(node)

    def offer(self, done: int, snapshot: Callable[[], PyTree]) -> None:
        self._unsaved = done, snapshot
        if time.monotonic() - self._saved_at >= self.seconds:
            self.flush()

    def flush(self) -> None:
        if self.path is not None and self._unsaved is not None and self._hosts.is_first:
            (done, snapshot), encoder = self._unsaved, Encoder()
            stored = {
                "began": self._file[0].get("began", VERSION),
                "done": done,
                "progress": encoder.encode(snapshot()),
                "kept": {name: encoder.encode(value) for name, value in self._kept.items()},
            }
            _archive.write(self.path, {"checkpoint": self._identity | stored}, encoder.arrays)
        self._unsaved, self._saved_at = None, time.monotonic()


def _uncorrected(sampler: Any) -> Any:
    return sampler.replace(corrected=False) if isinstance(sampler, kind_named("SGHMC")) else sampler


def _sums(tree: PyTree) -> list[float]:
    return [float(np.abs(np.asarray(leaf, float)).sum()) for leaf in jax.tree.leaves(tree)]
