"""Every choice that `fit` makes, as parts that run."""

from typing import Any, Self

import numpy as np

from fprior_jax import priors
from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import ArrayLike, Key
from fprior_jax._data.dataset import BY_ROW
from fprior_jax._far.reversion import Reversion
from fprior_jax.likelihoods import Likelihood
from fprior_jax.model import _summary
from fprior_jax.model._calibration import Calibration, check_can_calibrate
from fprior_jax.model._frames import offset_apart, unframed
from fprior_jax.model._improbable import warn_if_improbable, warn_if_prior_improbable
from fprior_jax.model._matching import Matched, Matching, Source, needed_outputs
from fprior_jax.model._scales import Scales
from fprior_jax.model._shaping import Shaping
from fprior_jax.networks import Law, Network, checked_network, unconstrained
from fprior_jax.networks.basis import Basis
from fprior_jax.posterior import Posterior
from fprior_jax.priors import as_given, prior_for
from fprior_jax.sampling import Problem
from fprior_jax.tables import Reading, Rows, Scaler
from fprior_jax.targets import Belief, is_vague

_STATED = {"network", "prior", "target"}


@saved(network="part", prior="part", likelihood="part", matching="optional", solver="optional")
class Recipe(Component):
    """The parts of a fit. Print it to read it, and run it by `fit(key, x, y, recipe=recipe)`.

    `recipe.replace(solver=...)` changes one part. Its steps are `encode`, `match` and `solve`.

    Attributes:
        scaler: How each column is read, and the units in which the other parts act.
        network: The network; None if `matching` builds it.
        likelihood: The likelihood.
        solver: One of `fp.solvers`, or any object with `solve`.
        matching: A `Matching`, a `Shaping`, or any object with their `target` and `run`. None
            leaves the prior as it is.
        prior: Where matching starts; None for `priors.gaussian(network)`.
        scales: `Scales` to infer around the matched ones; None holds those.
        return_to_prior: Whether draws give way to the target's away from the data; or the
            `Reversion` by which they do.
        calibration: A `Calibration`, or None to fit every row.
        given: The names of the arguments that were passed to choose it.
        num_rows: How many rows it was chosen for.
        options: The values of those arguments that are no parts, from which `refit` can choose
            again. It is None if the function was stated, or once `replace` has changed the recipe.
        stated: For a target with an `unknown` term, the `Shaping` that adds its other terms. The
            parts above are then those of the unknown one.
    """

    scaler: Scaler
    network: Network | None
    likelihood: Likelihood
    solver: Any
    matching: Any = None
    prior: Any = None
    scales: Scales | None = None
    return_to_prior: Reversion | bool = True
    calibration: Calibration | None = None
    given: tuple[str, ...] = static(default=())
    num_rows: int = 0
    options: tuple[tuple[str, Any], ...] | None = static(default=None)
    stated: Shaping | None = None

    @property
    def target(self) -> Any:
        """What the network is matched to or shaped by, if anything."""
        return getattr(self.stated or self.matching, "target", None)

    @property
    def _corrects(self) -> bool:
        matching, network = self.matching, self.network
        return isinstance(matching, Matching) and network is not None and matching.corrects(network)

    def replace(self, **changes: Any) -> Self:
        """A copy with some parts changed. `target` changes that of `matching`."""
        if "target" in changes and self.stated is not None:
            changes["stated"] = self.stated.replace(target=changes.pop("target"))
        if "target" in changes:
            if not hasattr(matching := changes.get("matching", self.matching), "replace"):
                raise ValueError(
                    "target belongs to the recipe's matching, which it lacks or cannot change. "
                    "Replace that, as in matching=fp.model.Matching(target)."
                )
            changes["matching"] = matching.replace(target=changes.pop("target"))
        return super().replace(**{"options": None} | changes)

    def encode(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Rows:
        """The rows, read by the scaler. The arguments are those of `fit`."""
        checks.instance("recipe.scaler", self.scaler, Scaler, "fp.tables.encode(x, y).scaler")
        reading = Reading(
            self.scaler.classes is not None,
            adapts=not {*_STATED, "points"} & {*self.given},
            like=self.scaler,
        )
        by_row = mask, sample_weight, exposure, censored, y_std
        data = reading.read(x, y, **dict(zip(BY_ROW, by_row, strict=True)))
        scaler = self.scaler.replace(encoder=data.encoder)
        if not scaler.raw or self.target is None or is_vague(self.target) or self.stated:
            return Rows(data, scaler)
        # A raw scaler's shift only saves y's digits, so it follows the rows and the parts.
        if getattr(self.likelihood, "rescale_y", False) and Belief.of(self.target) is not None:
            return Rows(data, offset_apart(scaler, data.y))
        return Rows(data, scaler.replace(y_shift=np.zeros_like(scaler.y_shift), rescales_y=False))

    def held_out(self, rows: Rows) -> np.ndarray:
        """The mask of those that are kept for calibration."""
        if self.calibration is None:
            return np.zeros(len(rows), bool)
        return self.calibration.held_out(len(rows))

    def match(self, key: Key, rows: Rows, *, progress: bool = False) -> Matched:
        """The network and the prior to solve with, from `matching` and then `scales`."""
        if self.stated is not None:
            free = self.replace(stated=None).match(key, rows._without_stated(), progress=progress)
            return self.stated.added_to(key, free, self.likelihood, rows)
        if self.matching is None:
            matched = Matched(*self._unmatched())
            warn_if_prior_improbable(matched.network, matched.prior, self.likelihood, rows)
        else:
            if not is_vague(self.target) and hasattr(self.target, "sample"):
                warn_if_improbable(rows._bound(self.target), self.likelihood, rows)
            parts = self.network, self.prior, self.likelihood
            matched = self.matching.run(key, *parts, rows, progress=progress)
        matched, reversion = self._scaled(matched, rows), None
        network, prior = matched.network, matched.prior
        if isinstance(self.return_to_prior, Reversion):
            reversion = self.return_to_prior
        elif self.return_to_prior:
            reversion = Reversion.of(rows._bound(self.target), network, rows[~self.held_out(rows)])
        source = getattr(self.prior, "_source", None)
        if self.matching is not None or reversion is not None:
            is_own = "network" in self.given or network.find(Basis) or network.find(Law)
            bare = unconstrained(unframed(priors.uncorrected(network, None)[0]))
            source = Source(rows.scaler, None if is_own else bare, reversion)
        prior = as_given(prior_for(network, prior).replace(_source=source))
        return matched.replace(prior=prior, reversion=reversion)

    def solve(self, key: Key, matched: Matched, rows: Rows, **options: Any) -> Posterior:
        """The solver's posterior, with the return to the prior. The options go to the solver."""
        rows = rows if self.calibration is None else rows[~self.held_out(rows)]
        posterior = self.solver.solve(key, self._problem(matched, rows), **options)
        checks.instance("what solver.solve returns", posterior, Posterior, "problem.posterior(...)")
        if matched.reversion is None or (posterior.report or {}).get("ignores_y"):
            return posterior
        return matched.reversion.add_to(key, posterior, rows.x)

    def _unmatched(self) -> tuple[Network, Any]:
        network = checked_network(self.network)
        if isinstance(self.prior, priors.Prior):
            return self.prior.framed(network), self.prior
        return network, priors.gaussian(network) if self.prior is None else self.prior

    def _scaled(self, matched: Matched, rows: Rows) -> Matched:
        if self.scales is None:
            return matched
        network, prior = self.scales.around(matched.network, matched.prior, rows)
        return matched.replace(network=network, prior=prior)

    def _problem(self, matched: Matched, rows: Rows) -> Problem:
        network, prior = matched.network, matched.prior
        return Problem.of(network, prior, self.likelihood, rows.x, rows.y, **rows.by_row)

    def _check(self, rows: Rows, state: Any, mesh: Any = None) -> None:
        """That the parts suit one another, so that a mistake shows before any wait."""
        if self.stated is not None:
            return self.replace(stated=None)._check(rows._without_stated(), None, mesh)
        likelihood, y = self.likelihood, rows.y.reshape(len(rows), -1)
        checks.instance("recipe.likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")
        adopt("recipe.solver", self.solver, "solve")
        if self.scaler.rescales_y and not self.scaler.classes and likelihood.rescale_y is False:
            raise ValueError(
                f"The recipe's scaler rescales y, but {type(likelihood).__name__} takes y as it "
                "is. "
                'Give it the scaler of fp.tables.encode(x, y, standardize="x"), or pass '
                "likelihood= to fit in place of recipe=."
            )
        count = needed_outputs(likelihood, rows)
        likelihood._check(count, y)
        likelihood._offset(rows.exposure, y)
        likelihood._check_marks(rows._marks, y)
        if rows._marks is not None and self.calibration is not None:
            raise ValueError(
                "calibrate needs each y exactly. With censored or y_std, leave it out."
            )
        prediction = likelihood._trial_prediction(count, y)
        if self.calibration is not None:
            check_can_calibrate("calibrate", prediction)
        if self.matching is not None and self.network is not None:
            unmatched = Matched(*self._unmatched())  # which stands for the matched prior
            if isinstance(self.matching, Matching):
                unmatched = self.matching.unmatched(self.network, self.prior, likelihood, rows)
            unmatched = self._scaled(unmatched, rows)
            problem = self._problem(unmatched, rows[~self.held_out(rows)])
            if hasattr(self.solver, "check"):
                options = {"mesh": mesh} if checks.accepts(self.solver.check, "mesh") else {}
                self.solver.check(problem, state, **options)

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.num_rows):
            return "<Recipe>"
        return _summary.formatted(_summary.recipe_lines(self))
