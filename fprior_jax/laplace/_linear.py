"""A problem linearised at some weights, in coordinates in which their prior is N(0, I)."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax._core.component import Component
from fprior_jax._core.numerics import in_pieces
from fprior_jax._core.types import Array, Flat, Key, Params, PyTree
from fprior_jax.laplace._curvature import Term, row_pieces
from fprior_jax.laplace._fisher import fisher_roots, whitened
from fprior_jax.laplace._values_prior import ValuesPrior
from fprior_jax.priors import FlatPrior, GaussianPrior, HierarchicalPrior, Prior
from fprior_jax.sampling import Problem

_FLAT_SCALE, _OWN_STEPS, _MAX_PROBED = 1e3, 500, 1000


class Linear(Component):
    problem: Problem
    scales: Flat  # the prior's standard deviations, in the layout's units

    def vector(self, units: Flat) -> Array:
        sampled = self.problem.network.layout.sampled
        return jnp.concatenate([(units[p.path] / self.scales[p.path]).ravel() for p in sampled])

    def units(self, vector: Array) -> Flat:
        return jax.tree.map(jnp.multiply, self.problem.network.layout.split(vector), self.scales)

    def outputs(self, vector: Array, rows: Array) -> Array:
        params = self.problem.params({"network": self.units(vector)})
        return self.problem._batch(rows)._outputs(params)

    def all_outputs(self, vector: Array) -> Array:
        rows = jnp.arange(len(self.problem.x))
        return in_pieces(lambda rows: self.outputs(vector, rows), rows, self.problem._width)

    @property
    def counts(self) -> Array:
        """How many times each row counts."""
        problem = self.problem
        counts = problem.mask if problem.weights is None else problem.weights
        return jnp.ones(len(problem.x)) if counts is None else jnp.asarray(counts, float)

    def fit(self, own: Params, outputs: Array, rows: Array | slice = slice(None)) -> Array:
        """The log likelihood of some rows, from their outputs."""
        parts = self.problem.y, self.problem.marks, self.counts
        y, marks, counts = jax.tree.map(lambda part: jnp.asarray(part)[rows], parts)
        terms = self.problem.likelihood._row_log_probs(own, outputs, y, marks)
        return jnp.sum(jnp.where(counts > 0, counts * terms, 0))

    def best_own(self, outputs: Array) -> Params:
        """The likelihood's own parameters, such as the noise, that best suit some outputs.

        Those are (draws, rows, outputs), and the log likelihood is averaged over the draws.
        """
        likelihood = self.problem.likelihood
        if not (own := likelihood.init(self.problem.y.shape[1])):
            return own
        optimizer = optax.adam(optax.cosine_decay_schedule(0.3, _OWN_STEPS), b2=0.9)

        def loss(own: Params) -> Array:
            return -jax.vmap(self.fit, (None, 0))(own, outputs).mean() - likelihood.log_prior(own)

        def step(_: Array, carry: PyTree) -> PyTree:
            updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
            return optax.apply_updates(carry[0], updates), state

        return jax.lax.fori_loop(0, _OWN_STEPS, step, (own, optimizer.init(own)))[0]

    def roots(self, key: Key, own: Params, outputs: Array) -> Array:
        problem = self.problem
        return fisher_roots(key, problem.likelihood, own, outputs, problem.y, problem.marks)

    def terms(self, roots: Array, rank: int) -> list[Term]:
        """The rows of A: those of the data, and those of a GP at its points."""
        problem, prior = self.problem, self.problem.prior

        def of_data(piece: tuple[Array, Array], vector: Array) -> Array:
            rows, is_real = piece
            counts = (self.counts[rows] * is_real)[:, None]
            values = whitened(roots[rows], self.outputs(vector, rows))
            return (jnp.sqrt(counts) * values).ravel()

        pieces = row_pieces(
            len(problem.x), problem._width + rank * problem.network.num_outputs // 8
        )
        terms = [Term(of_data, pieces, pieces[0].shape[1] * problem._width)]
        if isinstance(prior, ValuesPrior):
            cost = len(prior.whitener) * problem._width
            terms += [Term(lambda _, vector: prior.errors(self.units(vector)), np.zeros(1), cost)]
        return terms

    def overshoot(
        self, centre: Array, own: Params, outputs: Array, roots: Array, steps: Array
    ) -> Array:
        """How much more log likelihood some steps lose, on average, than the curvature says.

        It is nil under Gaussian noise. It is large where a classifier is so sure of its training
        rows that they have no curvature, and yet the steps would change their labels.
        """
        count = min(len(outputs), _MAX_PROBED)
        rows = np.linspace(0, len(outputs) - 1, count).astype(np.int32)
        outputs, roots, counts = outputs[rows], roots[rows], self.counts[rows]

        def excess(step: Array) -> Array:
            def along(rows: Array) -> Array:
                return jax.jvp(lambda at: self.outputs(at, rows), (centre,), (step,))[1]

            change = in_pieces(along, rows, self.problem._width)
            both = self.fit(own, outputs + change, rows) + self.fit(own, outputs - change, rows)
            expected = jnp.sum(counts[:, None] * whitened(roots, change) ** 2) / 2
            return self.fit(own, outputs, rows) - both / 2 - expected

        return jax.lax.map(excess, steps).mean() * len(self.problem.x) / count


def scales_of(key: Key, prior: Prior) -> Flat:
    """Those of a Gaussian in the prior's place."""
    if isinstance(prior, GaussianPrior | HierarchicalPrior):
        return prior.scales
    if isinstance(prior, FlatPrior):
        return {leaf.path: jnp.asarray(_FLAT_SCALE) for leaf in prior._layout.sampled}

    def variances(keys: Key) -> Flat:
        return jax.tree.map(lambda a, b: jnp.mean((a - b) ** 2) / 2, *map(prior._draw, keys))

    count = int(np.clip(2**24 // prior._layout.size, 16, 4096))
    found = jax.lax.map(variances, jax.random.split(key, (count, 2)))
    return jax.tree.map(lambda values: jnp.sqrt(values.mean()), found)
