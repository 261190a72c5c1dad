"""`save` and `load`."""

from typing import Any

from fprior_jax._core import checks
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import PathLike
from fprior_jax.networks import Network, checked_network
from fprior_jax.storage import _archive
from fprior_jax.storage._archive import FileError
from fprior_jax.storage._decoding import Decoder
from fprior_jax.storage._encoding import Encoder


def save(path: PathLike, result: Any) -> None:
    """Write a model, a posterior, a prior, a result of `match_prior` or a loop's state.

    A dictionary, list or tuple of these, and of arrays, works too. The file is replaced in one
    step, so a save that fails leaves the old one whole. It holds no code.

    Args:
        path: The file, such as "model.npz". Its name is used as given.
        result: What to save.

    Example:
        ```python
        fp.save("model.npz", model)
        print(fp.load("model.npz").predict(x[:3]).mean())
        ```
    """
    path = checks.path("path", path)
    if traced(result):
        raise TypeError("result is traced. Return it from jit or vmap, and then save it.")
    encoder = Encoder()
    content = {"object": encoder.encode(result), "own_network": encoder.own_network is not None}
    _archive.write(path, content, encoder.arrays)


def load(
    path: PathLike,
    *,
    network: Network | None = None,
    prior: Any = None,
    likelihood: Any = None,
    target: Any = None,
    max_bytes: int = _archive.MAX_BYTES,
) -> Any:
    """Read what `save` wrote. Built-in parts need no other argument.

    A file holds numbers and no code, so a part of your own must be passed again. It is checked
    leaf by leaf, and its numbers are replaced by the file's.

    Args:
        path: The file.
        network: Your own network or wrapper, or a built-in one with your own activation.
        prior: An instance of your own class of prior.
        likelihood: An instance of your own class of likelihood.
        target: A target that holds code of your own: a kernel, a mean function or a simulator.
            It is asked for only if predictions run that code.
        max_bytes: A file that declares more than this, 4 GiB by default, is refused unread.

    Returns:
        What was saved, in the classes of this version.

    Raises:
        FileError: If the file is damaged, foreign, newer or too large, or a part does not fit.
    """
    path = checks.path("path", path)
    if network is not None:
        checked_network(network)
    header, arrays = _archive.read(path, checks.count("max_bytes", max_bytes))
    if "checkpoint" in header:
        raise FileError(f"{path} is a checkpoint. Pass it as checkpoint= to the call that made it.")
    parts = {"network": network, "prior": prior, "likelihood": likelihood, "target": target}
    with _archive.reporting_damage(path):
        decoder = Decoder(path, arrays, header["version"], parts, header["own_network"])
        return decoder.decode(header["object"])
