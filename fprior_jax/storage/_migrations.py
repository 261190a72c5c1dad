"""How the records of each format version become those of the next.

To let a saved class gain, lose or rename a field, append a version to `MIGRATIONS`. Files, pickles
and checkpoints all pass through it. A step never looks inside a field's value, so it serves both
a file's JSON and the live objects of a pickle from the first release. Where new fields depend on
the old values, `_upgrades.py` finishes the work once those are decoded.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]  # by name, without any leading underscore
Step = Callable[[Fields], Fields]


def gain(name: str, value: bool | float | str | None) -> Step:
    return lambda fields: {name: value} | fields


def lose(name: str) -> Step:
    return lambda fields: {field: value for field, value in fields.items() if field != name}


def rename(old: str, new: str) -> Step:
    return lambda fields: lose(old)(fields) | {new: fields[old]}


_PRIORS = "Gaussian", "Laplace", "Flat", "Hierarchical", "Flow"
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
        **{f"{kind}Prior": [gain("frame", None)] for kind in _PRIORS},
        **{kind: [gain("unit", None)] for kind in ("Gaussian", "StudentT", "Heteroscedastic")},
    },
    {  # from version 2 to 3
        "Frame": [gain("network", None), rename("pins", "known"), lose("detail")],
        "Detail": [lose("origin"), gain("network", None), gain("num_inputs", 0)],
        "KernelUnits": [
            rename("pins", "known"),
            rename("anchors", "inducing_points"),
            gain("input_shape", None),
        ],
        "StoredUnits": [gain("input_shape", None), gain("curve_weights", None)],
        "SimulatedUnits": [gain("input_shape", None), gain("numbers", None)],
        "Extent": [rename("anchors", "landmarks")],
        "Scaler": [gain("raw", False)],
        "Diagnostics": [gain("log_evidence", None)],
        "Encoder": [gain("coded", False), gain("stated", None)],
        "ConditionedGP": [gain("encoder", None)],
        "Recipe": [gain("options", None), gain("stated", None)],
        "Mixture": [gain("noise", None)],
        "SGHMC": [gain("corrected", False), gain("guard", None)],
        "Posterior": [gain("report", None)],
        "LastLayerPosterior": [gain("report", None), gain("group_size", None)],
        **{f"{kind}Prior": [gain("source", None)] for kind in _PRIORS},
    },
]
VERSION = len(MIGRATIONS) + 1
_BASES = {
    "KernelUnits": "KernelBasis",
    "StoredUnits": "CurveBasis",
    "SimulatedUnits": "SimulatorBasis",
}
RENAMED = {
    2: {"Frame": "Framed", "Detail": "Cosines", "Pins": "KnownValues", **_BASES}
}  # after these


def migrated_record(name: str, fields: Fields, version: int) -> tuple[str, Fields]:
    """The name and the fields that a record of this version has today."""
    for number, steps in enumerate(MIGRATIONS[version - 1 :], version):
        for step in steps.get(name, ()):
            fields = step(fields)
        name = RENAMED.get(number, {}).get(name, name)
    return name, fields


def migrated(node: Any, version: int) -> Any:
    """A file's JSON with every record in it brought up to date."""
    if isinstance(node, list):
        return [migrated(item, version) for item in node]
    if not isinstance(node, dict):
        return node
    if version < 3 and node.keys() == {"network"}:
        node = _as_wrappers(node["network"])
    node = {key: migrated(value, version) for key, value in node.items()}
    if node.keys() == {"record"}:
        name, fields = node["record"]
        return {"record": list(migrated_record(name, fields, version))}
    return node


def _as_wrappers(network: Fields) -> Any:
    """Version 2 kept a network's frame, cosines or basis as its "stage", and had a "centre"."""
    bare = {key: value for key, value in network.items() if key not in ("stage", "centre")}
    node: Any = {"network": bare}
    stage: Any = network.get("stage", {"record": [None, {}]})
    name, fields = stage["record"]
    if name in _BASES:
        is_vector = len(bare["input_shape"]["tuple"]) == 1
        node = {
            "record": [name, fields | {"input_shape": None if is_vector else bare["input_shape"]}]
        }
    if cosines := stage if name == "Detail" else fields.get("detail"):
        width = next(leaf[1][0] for leaf in bare["layout"]["leaves"] if leaf[0] == "Dense_0/kernel")
        around = {"network": {"network": bare | {"input_shape": {"tuple": [width]}}}}
        around["num_inputs"] = bare["input_shape"]["tuple"][0]
        node = {"record": ["Detail", cosines["record"][1] | around]}
    if name == "Frame":
        node = {"record": [name, fields | {"network": node}]}
    if "centre" in network:
        node = {"record": ["Linearised", {"network": node, "centre": network["centre"]}]}
    return node
