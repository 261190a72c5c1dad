"""Rewrite the tables in the docs from the results in `benchmarks/results`.

A table lies between `<!-- table: name -->` and `<!-- end -->`, and name is a function in `tables`.
"""

import re

from _results import FIGURES
from tables import (  # noqa: F401 (they register)
    TABLES,
    accuracy,
    away,
    composed,
    correction,
    paper,
    performance,
    stated,
)


def refreshed(text: str) -> str:
    """A page with each of its tables made anew."""
    pattern = r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}{TABLES[m[2]]()}\n{m[3]}", text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in sorted(FIGURES.parent.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if (new := refreshed(text)) != text:
            page.write_text(new, encoding="utf-8")
