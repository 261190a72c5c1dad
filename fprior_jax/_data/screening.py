"""Which few columns of a wide table matter, if a few do."""

import numpy as np

from fprior_jax._data.ridge import Ridge

_MIN_INPUTS, _MAX_CHOSEN = 20, 30
_MARGIN = 0.7  # the few must leave at most this share of the error that all of them leave


def screened(inputs: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """The inputs that forward selection keeps, or None if the table is not wide and sparse.

    Each input and its square are candidates, and the extended BIC (Chen and Chen 2008) says how
    many to keep. Ridge regression on every input is the rival, which wins if many matter a little.
    """
    varies = np.flatnonzero(np.ptp(inputs, axis=0) > 0)
    count, y = len(inputs), y - y.mean(axis=0)
    if len(varies) < max(_MIN_INPUTS, count / 2) or count < 12 or not y.any():
        return None
    standard = (inputs[:, varies] - inputs[:, varies].mean(axis=0)) / inputs[:, varies].std(axis=0)
    candidates = np.hstack([standard, standard**2 - 1])
    left, chosen, scores = y, list[int](), [np.log(np.sum(y**2))]
    cost = (np.log(count) + 2 * np.log(candidates.shape[1])) / count
    for _ in range(min(_MAX_CHOSEN, count // 4)):
        sizes = np.maximum(np.sum(candidates**2, axis=0), 1e-6 * count)
        chosen.append(int(np.argmax(np.sum((candidates.T @ left) ** 2, axis=1) / sizes)))
        axis = candidates[:, chosen[-1], None] / np.sqrt(sizes[chosen[-1]])
        left, candidates = (part - axis @ (axis.T @ part) for part in (left, candidates))
        scores.append(np.log(np.sum(left**2) + 1e-10 * np.sum(y**2)) + cost * len(chosen))
    if not (chosen := chosen[: int(np.argmin(scores))]):
        return None
    few = np.hstack([standard, standard**2])[:, chosen]
    sparse, dense = (np.sum(Ridge(table).errors(y) ** 2) for table in (few, standard))
    return np.unique(varies[np.array(chosen) % len(varies)]) if sparse < _MARGIN * dense else None
