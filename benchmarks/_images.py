"""Fashion-MNIST (Xiao, Rasul and Vollgraf 2017, MIT licence), with three classes held out.

It comes from Debian's package dataset-fashion-mnist, or from --data-dir.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")
SEEN = 7


def renumbered(y: np.ndarray, seed: int) -> np.ndarray:
    """Classes from `SEEN` up are held out: 7 to 9 under seed 0, then 0 to 2, 3 to 5 and so on."""
    return (y.astype(int) - 3 * seed) % 10


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", type=Path, default=FOLDER)


def fashion(folder: Path, part: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        if not (path := folder / f"{part}-{name}-ubyte.gz").is_file():
            raise SystemExit(f"{path} is missing: install dataset-fashion-mnist, or set --data-dir")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), renumbered(read("labels-idx1", 8), seed)
