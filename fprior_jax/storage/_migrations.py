"""How the records of each format version become those of the next.

To let a saved class gain, lose or rename a field, append a version to `MIGRATIONS`. Files, pickles
and checkpoints all pass through it. A step never looks inside a field's value, so it serves both
a file's JSON and the live objects of a pickle from the first release.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]  # by name, without any leading underscore
Step = Callable[[Fields], Fields]


def gain(name: str, value: bool | float | str | None) -> Step:
    return lambda fields: fields | {name: value}


def lose(name: str) -> Step:
    return lambda fields: {field: value for field, value in fields.items() if field != name}


def rename(old: str, new: str) -> Step:
    return lambda fields: lose(old)(fields) | {new: fields[old]}


MIGRATIONS: list[dict[str, list[Step]]] = [
    {  # from version 1 to 2
        "Model": [gain("recipe", None), gain("conformal", None)],
        "Scaler": [gain("rescales_y", True), gain("encoder", None)],
        "Diagnostics": [
            gain("chain_deviations", None),
            gain("num_divergent", 0),
            gain("fidelity", None),
            gain("missed_variance", None),
            gain("max_rhat", 1.5),
        ],
        "SGHMC": [gain("burnin_decay", None)],
        "Posterior": [gain("sample_stats", None), gain("residual", None)],
        **{
            f"{kind}Prior": [gain("frame", None)]
            for kind in ("Gaussian", "Laplace", "Flat", "Hierarchical", "Flow")
        },
        **{kind: [gain("unit", None)] for kind in ("Gaussian", "StudentT", "Heteroscedastic")},
    },
]
VERSION = len(MIGRATIONS) + 1


def migrated_fields(record: str, fields: Fields, version: int) -> Fields:
    """The fields that a record of this version has today."""
    for steps in MIGRATIONS[version - 1 :]:
        for step in steps.get(record, ()):
            fields = step(fields)
    return fields


def migrated(node: Any, version: int) -> Any:
    """A file's JSON with every record in it brought up to date."""
    if isinstance(node, list):
        return [migrated(item, version) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: migrated(value, version) for key, value in node.items()}
    if node.keys() == {"record"}:
        name, fields = node["record"]
        return {"record": [name, migrated_fields(name, fields, version)]}
    return node
