"""How a fit went, in words."""

from typing import Any, cast

import numpy as np

from fprior_jax._core.records import RECORDS
from fprior_jax.model._diagnostics import has_no_chains
from fprior_jax.model._shaping import Shaping
from fprior_jax.model._summary import Lines, numbers
from fprior_jax.networks.basis import Basis
from fprior_jax.posterior import Posterior
from fprior_jax.prediction import Conformal, RegressionPrediction
from fprior_jax.priors import CorrectedPrior, uncorrected
from fprior_jax.sampling.agreement import prediction_at
from fprior_jax.storage import class_name

_UNIT = "Columns/", "Law/", "stated/"  # leaves whose scale is always 1


def pads_rows(posterior: Posterior, recipe: Any) -> bool:
    """Whether checks may repeat rows, and so share their programs with fits of a like size."""
    is_builtin = has_no_chains(posterior) and type(posterior.likelihood) in RECORDS
    solver = getattr(recipe, "solver", None)
    return is_builtin or getattr(posterior, "exact", False) or getattr(solver, "pads_rows", False)


def outcome_lines(model: Any) -> Lines:
    chains, draws = model.posterior.shape
    prediction = prediction_at(
        model.posterior, model._x, None, pads_rows(model.posterior, model.recipe)
    )
    prior = uncorrected(None, model.prior)[1]
    lines = [("prior", f"{class_name(getattr(prior, 'own', prior))}, {_match_in_words(model)}")]
    for path, scale in getattr(model.prior, "scales", {}).items():
        lines += [("", f"  {path:<16} scale {numbers(scale)}")] * (not path.startswith(_UNIT))
    lines += _correction(model)
    if model.diagnostics.fidelity is not None:
        lines.append(("fidelity", f"on fresh points, {model.diagnostics.fidelity}"))
    for name, values in model.posterior._parameters().items():
        low, middle, high = map(numbers, np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 1)))
        lines.append(
            (
                "kernel" if model.network.find(Basis) else "parameter",
                f"{name} {middle} (90%: {low} to {high})",
            )
        )
    if model.scaler.classes is not None:
        lines.append(("classes", ", ".join(map(str, model.scaler.classes))))
    elif isinstance(prediction, RegressionPrediction):
        noise = np.asarray(prediction.replace(flat=False).noise_std())[: len(model._x)]
        noise = np.median(noise, axis=0) * model.scaler.y_scale
        lines.append(("noise", f"median standard deviation {numbers(noise)}"))
        if "ties" in model.posterior.likelihood_params:
            pairs = cast(Any, prediction).correlation()[np.tril_indices(len(noise), -1)]
            lines.append(("", f"correlations {numbers(pairs)}"))
    mixing = "too few draws to check"
    if model.diagnostics.chain_deviations is None and model.recipe is not None:
        mixing = "exact" if model.diagnostics.rhat else "from the prior alone"
        mixing = "resampled" if has_no_chains(model.posterior) else mixing
    elif model.diagnostics.rhat is not None:
        ess = np.median(np.asarray(prediction.ess())[: len(model._x)])
        mixing = f"median R-hat {model.diagnostics.rhat:.2f}, median ESS {ess:.0f}"
    lines.append(("posterior", f"{chains} chains x {draws} draws, {mixing}"))
    if model.log_evidence is not None:
        lines.append(("evidence", f"its logarithm is {model.log_evidence:.1f}"))
    if (calibration := model._conformal) is not None:
        text = repr(calibration)
        if model.classes is not None or isinstance(calibration, Conformal):
            count = len(calibration.scores[0] if model.classes is None else calibration)
            text = f"conformal, on {count:,} held-out rows"
        lines.append(("calibration", text))
    return lines + [("warning", problem) for problem in model.diagnostics.problems()]


def _correction(model: Any) -> Lines:
    if not isinstance(model.prior, CorrectedPrior):
        return []
    weight = np.median(model.prior.network.trust(model.posterior.params))
    text = (
        f"to the target's mean and covariance. The network carries {model.prior.share:.0%} of "
        f"the variance, and the data give its own fine detail a weight of {weight:.2f}"
    )
    return [("corrected", text)]


def _match_in_words(model: Any) -> str:
    if isinstance(getattr(model.recipe, "matching", None), Shaping):
        missed = (
            ""
            if model.history is None
            else f"; its basis misses {model.history[-1]:.2g} at the data"
        )
        return f"under which the network is its target{missed}"
    if model.history is None:
        return "not matched"
    history = np.asarray(model.history)
    last = history[-max(1, len(history) // 5) :].mean()  # a single step's estimate is very noisy
    return f"matched in {len(history)} steps, to a distance of about {max(last, 0):.2g}"
