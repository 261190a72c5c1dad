"""The container of every file that the library writes: an .npz with a JSON header, no pickle."""

import contextlib
import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.types import Array
from fprior_jax.storage._migrations import VERSION, migrated

MAX_BYTES = 2**32
_FORMAT, _MAX_HEADER_BYTES = "fprior_jax", 2**26


class FileError(ValueError):
    """A file is damaged, foreign, too new or too large, or does not fit what it is used with."""


def write(path: Path, content: dict[str, Any], arrays: Sequence[Array]) -> None:
    """Replace the file in one step, so that a failure or a kill leaves the old one whole."""
    check_writable(path)
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            dump(file, content, arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    if not path.parent.is_dir() or path.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise FileNotFoundError(f"Cannot write {path}: {cause}. Name a file in an existing folder.")


def dump(file: BinaryIO, content: dict[str, Any], arrays: Sequence[Array]) -> None:
    packed = [pack(array) for array in arrays]
    header = {"format": _FORMAT, "version": VERSION, "arrays": [entry for entry, _ in packed]}
    members: dict[str, Any] = {str(number): array for number, (_, array) in enumerate(packed)}
    members["header"] = np.frombuffer(json.dumps(header | content).encode(), np.uint8)
    np.savez(file, **members)  # no array holds objects, so nothing is pickled


def pack(array: Array) -> tuple[dict[str, Any], np.ndarray]:
    entry: dict[str, Any] = {"jax": isinstance(array, jax.Array)}
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        entry["key"], array = str(jax.random.key_impl(array)), jax.random.key_data(array)
    array = np.asarray(array)
    entry |= {"shape": array.shape, "dtype": _name(array.dtype)}
    # NumPy's format has no name for a type such as bfloat16, so its bits go as integers.
    return entry, array.view(f"u{array.itemsize}") if _is_added(array.dtype) else array


def _is_added(dtype: np.dtype) -> bool:
    return dtype.isbuiltin == 2


def _name(dtype: np.dtype) -> str:
    return dtype.str if dtype.kind in "US" else dtype.name


def _unpack(entry: dict[str, Any], array: np.ndarray) -> Array:
    dtype = jnp.dtype(entry["dtype"])
    array = array.view(dtype) if _is_added(dtype) else array
    if list(array.shape) != entry["shape"] or _name(array.dtype) != entry["dtype"]:
        raise ValueError(f"an array is {array.dtype}{list(array.shape)}, and not as listed")
    if "key" in entry:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=entry["key"])
    return jax.device_put(array) if entry["jax"] else array


def read(path: Path, max_bytes: float = math.inf) -> tuple[dict[str, Any], list[Array]]:
    """A file's header, with its records brought up to date, and its arrays."""
    with path.open("rb") as file:
        return parse(file, str(path), max_bytes)


def parse(file: BinaryIO, name: str, max_bytes: float) -> tuple[dict[str, Any], list[Array]]:
    if file.read(2) != b"PK":
        raise FileError(f"{name} is empty or is no .npz file, so fp.save did not write it.")
    unreadable = zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, EOFError, OSError
    with reporting_damage(name, *unreadable, RuntimeError), zipfile.ZipFile(file) as archive:
        header = _header(name, archive, max_bytes)
        entries = enumerate(header["arrays"])
        return header, [_unpack(entry, _member(archive, f"{i}.npy")) for i, entry in entries]


@contextlib.contextmanager
def reporting_damage(name: object, *others: type[Exception]) -> Iterator[None]:
    """Turn the errors that a wrong header leads to into a `FileError`."""
    kinds: tuple[type[Exception], ...] = (ValueError, LookupError, TypeError, AttributeError)
    kinds += (RecursionError, *others)
    try:
        yield
    except FileError:
        raise
    except kinds as error:
        message = f"{name} is truncated or damaged ({error}). Copy or save it again."
        raise FileError(message) from error


def _header(name: str, archive: zipfile.ZipFile, max_bytes: float) -> dict[str, Any]:
    def check_size(size: int) -> None:
        if size > max_bytes:
            raise FileError(
                f"{name} declares {size:,} bytes, over the limit of {max_bytes:,}. "
                "If you trust it and have the memory, raise max_bytes."
            )

    foreign = FileError(f"{name} is an archive of another kind, which fp.save did not write.")
    if "header.npy" not in archive.namelist():
        raise foreign
    check_size(sum(member.file_size for member in archive.infolist()))
    # Before anything is parsed. Reading an array checks its sum only if it reaches the member's
    # end, which a damaged length prevents.
    if (member := archive.testzip()) is not None:
        raise ValueError(f"the checksum of {member} is wrong")
    check_size(sum(_declared_bytes(archive, member) for member in archive.infolist()))
    if archive.getinfo("header.npy").file_size > _MAX_HEADER_BYTES:
        raise foreign
    header = json.loads(_member(archive, "header.npy").tobytes())
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise foreign
    if header["version"] > VERSION:
        raise FileError(
            f"{name} has format version {header['version']}, which is newer than this "
            f"fprior_jax reads ({VERSION}). Upgrade fprior_jax."
        )
    return migrated(header, header["version"])


def _opened(archive: zipfile.ZipFile, member: str | zipfile.ZipInfo) -> IO[bytes]:
    """Version 2 let NumPy write float8_e5m2 as "<f1", which it cannot read."""
    with archive.open(member) as file:
        is_unreadable = b"'descr': '<f1'" in file.read(32)
    if is_unreadable:
        return io.BytesIO(archive.read(member).replace(b"<f1", b"|u1", 1))
    return archive.open(member)


def _declared_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    with _opened(archive, member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return math.prod(shape) * dtype.itemsize


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with _opened(archive, name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
