"""Write docs/api.md from the docstrings of every public name."""

import dataclasses
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
PARTS = "kernels", "targets", "measurement", "networks", "priors", "distances", "likelihoods"
PARTS += ("distributions", "tables")
TOOLS = "samplers", "solvers", "metrics", "acquisition", "plots", "programs", "estimators"
RESULTS = "model", "matching", "sampling", "classification", "comparison", "tempering"
RESULTS += ("coverage", "prediction", "last_layer")
MODULES = "", *PARTS, *TOOLS, *RESULTS
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Warns|References):\n((?:    .*\n?)+)", re.M)
EXAMPLE = re.compile(r"^Example:\n(    ```python\n.*?```)", re.MULTILINE | re.DOTALL)
SETTING = """The examples assume this:

```python
import jax
import jax.numpy as jnp
import numpy as np

import fprior_jax as fp

key, x = jax.random.key(0), np.linspace(-3, 3, 50)
y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=50)
network = fp.networks.mlp(1, hidden=(16,))
prior = fp.priors.gaussian(network)
model = fp.fit(key, x, y, effort=0.2)
```"""


class Shown(str):
    __repr__ = str.__str__


def signature(value: Any) -> str:
    """Without types, which the descriptions give better; empty if a user never calls it."""
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    parameters = [p for p in parameters if not (p.name.startswith("_") and p.default is None)]
    if any(parameter.name.startswith("_") for parameter in parameters):
        return ""
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return re.sub(r"=<.*?>(?=[,)])", "=...", str(inspect.Signature(bare)))


def text(doc: str) -> str:
    def as_list(match: re.Match) -> str:
        entries = [" ".join(entry.split()) for entry in re.split(r"\n    (?! )", match[2])]
        items = (re.sub(r"^([\w*, ]+): ", r"`\1`: ", entry.removeprefix("- ")) for entry in entries)
        return f"{match[1]}:\n\n" + "".join(f"- {item}\n" for item in items)

    doc = EXAMPLE.sub(
        lambda match: f"Example:\n\n{textwrap.dedent(match[1])}", inspect.cleandoc(doc)
    )
    return SECTION.sub(as_list, doc).strip()


def members(kind: type, public: set[Any]) -> Iterator[str]:
    """Its documented methods, with those of bases that have no entry of their own."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("fprior_jax")]
    own = {}
    for base in (base for base in bases if base is kind or base not in public):
        own = dict(vars(base)) | own
    for name, member in own.items():
        is_property = isinstance(member, property | functools.cached_property)
        if name[0] != "_" and (is_property or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_property else signature(getattr(kind, name))
            summary, _, rest = text(member.__doc__).partition("\n\n")
            details = "".join(f"\n  {line}".rstrip(" ") for line in f"\n{rest}".split("\n") if rest)
            if not name.endswith("_request"):  # scikit-learn adds these
                yield f"- `.{name}{call}`: {summary}{details}"


def entry(name: str, value: Any, public: set[Any]) -> list[str]:
    doc = text(value.__doc__)
    if not isinstance(value, type):
        return [f"### {name}", f"`{name}{signature(value)}`", doc]
    made_by_users = dataclasses.is_dataclass(value) and not doc.startswith("What ")
    call, listed = signature(value) if made_by_users else "", "\n".join(members(value, public))
    return [f"### {name}", call and f"`{name}{call}`", doc, listed and "Members:", listed]


def page() -> str:
    public: set[Any] = set()
    entries = {}
    for module in (importlib.import_module(f"fprior_jax.{name}".rstrip(".")) for name in MODULES):
        named = {name: getattr(module, name) for name in module.__all__}
        entries[module] = {n: v for n, v in named.items() if callable(v) and v not in public}
        public |= set(entries[module].values())
    links = " ·\n".join(f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in entries)
    parts = ["# API reference", "`python docs/make_api.py` writes this from the docstrings.", links]
    parts.append(SETTING)
    for module, named in entries.items():
        parts += [f"## {module.__name__}", text(module.__doc__)]
        parts += [part for name, value in named.items() for part in entry(name, value, public)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
