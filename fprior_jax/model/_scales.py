"""The step of a recipe that leaves the scales of a table's columns and layers to the posterior."""

from typing import Any

from fprior_jax import priors
from fprior_jax._core.component import Component
from fprior_jax._core.records import saved
from fprior_jax.networks import Framed, Network, Tabular
from fprior_jax.tables import Rows


@saved()
class Scales(Component):
    """Infer scales around the matched ones, as a vague target's are unknown too.

    It makes a `networks.Tabular` of the recipe's perceptron.

    Args:
        leanings, amplitude, layer_spread, output_spread: As for `Tabular.of`.
    """

    leanings: Any = 0.0
    amplitude: float = 0.3
    layer_spread: float = 0.8
    output_spread: float = 0.8

    def around(self, network: Network, prior: Any, rows: Rows) -> tuple[Network, priors.Prior]:
        """The network for these rows, and its prior, which keeps the scales of this one."""
        if not isinstance(prior, priors.GaussianPrior):
            raise ValueError("scales needs a Gaussian prior. Set the recipe's scales to None.")
        frame = network if isinstance(network, Framed) else None
        made: Network = Tabular.of(
            network if frame is None else frame.network,
            inner_inputs(network, rows),
            sources=rows._data.sources,
            detailed=rows._data.quantities,
            leanings=self.leanings,
            amplitude=self.amplitude,
            layer_spread=self.layer_spread,
            output_spread=self.output_spread,
        )
        made = made if frame is None else frame.replace(network=made)
        return made, priors.gaussian(made, dict(prior.scales))


def inner_inputs(network: Network, rows: Rows) -> Any:
    """The rows as they are inside any frame."""
    return (rows.x - network.origin) / network.x_scale if isinstance(network, Framed) else rows.x


def following(network: Network, rows: Rows) -> Network:
    """With any curves of ranks spread over these rows, which may reach beyond the earlier ones."""
    if isinstance(network, Tabular):
        return network.ranked_by(rows.x)
    if isinstance(network, Framed) and isinstance(network.network, Tabular):
        return network.replace(network=network.network.ranked_by(inner_inputs(network, rows)))
    return network
