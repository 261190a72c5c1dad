"""The classes that a file can hold.

Their names and fields are part of the file format. Changing one takes a new format version, and a
step in `storage/_migrations.py`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Kind = TypeVar("Kind", bound=type)
# What a file keeps of a field that holds an object of a user's class, or of another library's:
#   "part": its arrays, which `load` puts into an instance that it asks for;
#   "state": its arrays, which the loop that takes the state puts back;
#   "optional": only its class's name, because no prediction needs it.
Foreign = Literal["part", "state", "optional"]


class Record(NamedTuple):
    name: str
    fields: tuple[str, ...]
    foreign: dict[str, Foreign]


RECORDS: dict[type, Record] = {}


def saved(**foreign: Foreign) -> Callable[[Kind], Kind]:
    """Let files hold a component or a named tuple. Keywords name fields that may be foreign."""

    def register(kind: Any) -> Any:
        is_tuple = issubclass(kind, tuple)
        fields = kind._fields if is_tuple else [field.name for field in dataclasses.fields(kind)]
        if (name := kind.__name__.lstrip("_")) in {record.name for record in RECORDS.values()}:
            raise TypeError(f"Files already hold another class named {name}. Rename this one.")
        RECORDS[kind] = Record(name, tuple(fields), foreign)
        return kind

    return register


def kind_named(name: str) -> Any:
    """The class of a record, for code below the layer that defines it."""
    return {record.name: kind for kind, record in RECORDS.items()}[name]
