"""Bayesian linear regression on the host, by which `fit` takes a first look at a table."""

import numpy as np

_RATIOS = np.logspace(-6, 4, 41)  # the noise's variance over the weights'


class Ridge:
    """For one table of features, and any targets (rows, targets). The noise is the likeliest."""

    def __init__(self, features: np.ndarray) -> None:
        features = features - features.mean(axis=0)
        is_wide = features.shape[1] > len(features)
        sizes, axes = np.linalg.eigh(features @ features.T if is_wide else features.T @ features)
        kept = sizes > 1e-11 * sizes[-1]
        self._sizes, axes = sizes[kept], axes[:, kept]
        self._axes = axes if is_wide else features @ (axes / np.sqrt(self._sizes))

    def _evidences(self, y: np.ndarray) -> np.ndarray:
        """(ratios, targets)"""
        y, odds = y - y.mean(axis=0), self._sizes / _RATIOS[:, None]
        total = np.sum(y**2, axis=0)
        misfit = np.maximum(total - odds / (1 + odds) @ (self._axes.T @ y) ** 2, 1e-12 * total)
        volume = np.log1p(odds).sum(axis=1, keepdims=True)
        return -(len(y) * np.log(misfit / len(y) + 1e-300) + volume) / 2

    def evidence(self, y: np.ndarray) -> float:
        """The log marginal likelihood, up to a constant that depends only on y's shape."""
        return float(self._evidences(y).max(axis=0).sum())

    def errors(self, y: np.ndarray) -> np.ndarray:
        """Each row's error when it is left out of the fit."""
        shares = self._sizes / (self._sizes + _RATIOS[self._evidences(y).argmax(axis=0), None])
        y = y - y.mean(axis=0)
        fitted = self._axes @ (shares.T * (self._axes.T @ y))
        return (y - fitted) / np.maximum(1 - self._axes**2 @ shares.T - 1 / len(y), 1e-13)
