"""Save results to one .npz file, and load them in any later version. See docs/files.md."""

from typing import Any

from fprior_jax import _archive, _checks, _encoding
from fprior_jax._archive import FileError, PathLike
from fprior_jax.networks import Network
from fprior_jax.networks._network import check_network

__all__ = ["FileError", "load", "save"]


def save(path: PathLike, result: Any) -> None:
    """Write a model, a posterior, a prior, a result of `match_prior` or a loop's state.

    A dictionary, list or tuple of these, and of arrays, works too. The file is replaced in one
    step, so a save that fails leaves the old one whole. It holds no code.

    Args:
        path: The file, such as "model.npz". Its name is used as given.
        result: What to save.
    """
    path = _archive.checked_path("path", path)
    if _checks.traced(result):
        raise TypeError("result is traced. Return it from jit or vmap, and then save it.")
    encoder = _encoding.Encoder()
    content = {"object": encoder.encode(result), "own_network": encoder.own_network is not None}
    _archive.write(path, content, encoder.arrays)


def load(
    path: PathLike,
    *,
    network: Network | None = None,
    prior: Any = None,
    likelihood: Any = None,
    max_bytes: int = _archive.MAX_BYTES,
) -> Any:
    """Read what `save` wrote. Built-in parts need no other argument.

    A file holds numbers and no code, so a part of your own must be passed again. It is checked
    leaf by leaf, and its numbers are replaced by the file's.

    Args:
        path: The file.
        network: Your own network, or a built-in one whose activation is your own function.
        prior: An instance of your own class of prior.
        likelihood: An instance of your own class of likelihood.
        max_bytes: A file that declares more than this, 4 GiB by default, is refused unread.

    Raises:
        FileError: If the file is damaged, foreign, newer or too large, or a part does not fit.
    """
    path = _archive.checked_path("path", path)
    if network is not None:
        check_network(network)
    header, arrays = _archive.read(path, _checks.count("max_bytes", max_bytes))
    if "checkpoint" in header:
        raise FileError(f"{path} is a checkpoint. Pass it as checkpoint= to the call that made it.")
    parts = {"prior": prior, "likelihood": likelihood}
    try:
        decoder = _encoding.Decoder(path, arrays, network, parts, header["own_network"])
        return decoder.decode(header["object"])
    except FileError:
        raise
    except (*_archive.DAMAGE, RecursionError) as error:
        raise _archive.damaged(path, error) from error
